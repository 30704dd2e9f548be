import os
import socket
from pathlib import Path

import pytest
from hypothesis import settings

from speakergraph.voice.campplus_encoder import FILE, CAMPlusPlusEncoder

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real corpora."""
    if "SPEAKERGRAPH_DATA" not in os.environ:
        pytest.skip("SPEAKERGRAPH_DATA does not name the folder of real corpora")
    return Path(os.environ["SPEAKERGRAPH_DATA"])


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests' features out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPEAKERGRAPH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_download_of_campplus():
    """Send the download to a closed port of this machine, here and in any process that a test starts."""
    with socket.socket() as closed, pytest.MonkeyPatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        patch.setenv("SPEAKERGRAPH_CAMPPLUS_URL", f"http://127.0.0.1:{closed.getsockname()[1]}/{FILE}")
        yield


@pytest.fixture(scope="session")
def campplus():
    if "SPEAKERGRAPH_MODELS" not in os.environ:
        pytest.skip("SPEAKERGRAPH_MODELS does not name a folder that holds CAM++")
    return CAMPlusPlusEncoder()


@pytest.fixture
def without_campplus(monkeypatch):
    monkeypatch.delenv("SPEAKERGRAPH_MODELS", raising=False)
