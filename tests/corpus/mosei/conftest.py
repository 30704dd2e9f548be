import shutil

import pytest

from speakergraph.corpus.mosei import folds, read_mosei
from speakergraph.corpus.mosei.generated import generate_sdk_folder, generate_videos


@pytest.fixture(autouse=True)
def no_real_download(monkeypatch, tmp_path):
    monkeypatch.setattr(folds, "SDK_URL", (tmp_path / "nowhere").as_uri())


@pytest.fixture(scope="package")
def videos():
    return list(generate_videos(3, seconds=12))


@pytest.fixture(scope="package")
def clean_folder(tmp_path_factory, videos):
    return generate_sdk_folder(tmp_path_factory.mktemp("csd"), videos)


@pytest.fixture(scope="package")
def clean(clean_folder):
    return read_mosei(clean_folder)


@pytest.fixture
def folder(clean_folder, tmp_path):
    """A copy of the generated files that a test may spoil."""
    return shutil.copytree(clean_folder, tmp_path / "mosei")


@pytest.fixture
def log(caplog):
    caplog.set_level("INFO", "speakergraph")
    return caplog
