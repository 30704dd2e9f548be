import shutil

import pytest

from speakergraph.speaker.verifier import SpeakerVerifier
from tests.speaker.voices import write_voices


@pytest.fixture(scope="session")
def voices(tmp_path_factory):
    """The manifest of 12 generated speakers to train on, and s12 to s14 to test."""
    return write_voices(tmp_path_factory.mktemp("voices"))


@pytest.fixture(scope="session")
def trained_system(voices, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "system"
    SpeakerVerifier(encoder="none").fit(voices).save(folder)
    return folder


@pytest.fixture
def system(trained_system, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(trained_system, tmp_path / "system")
