import os
from pathlib import Path

import pytest
from hypothesis import settings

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
