"""Single files that are published elsewhere, such as a model's weights, known by their SHA-256."""

import http.client
import logging
import os
import shutil
import urllib.request
from pathlib import Path

from speakergraph.errors import InputError
from speakergraph.storage import atomic_file, cache_folder, file_digest

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 20


class UnavailableError(InputError):
    """A published file or model is not on this machine, and cannot be downloaded."""


def is_offline() -> bool:
    """Whether ``HF_HUB_OFFLINE`` is set, as the hub's own client reads it."""
    return os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE")


def fetch_file(url: str, sha256: str, remedy: str) -> Path:
    """The file that ``url`` names: from the folder ``SPEAKERGRAPH_MODELS``, the cache, or one download.

    Raises:
        UnavailableError: It cannot be had. The message ends with ``remedy``.
        InputError: The user's own copy is another file.
    """
    name = url.rpartition("/")[2]
    if (folder := os.environ.get("SPEAKERGRAPH_MODELS")) and (
        own := Path(folder, name).expanduser()
    ).is_file():
        if file_digest(own) != sha256:
            raise InputError(f"{own} is damaged, or is not the published file. Download it again from {url}.")
        return own
    cached = cache_folder() / "downloads" / name
    if cached.is_file() and file_digest(cached) == sha256:
        return cached
    if is_offline():
        raise UnavailableError(f"{name} is not on this machine, and HF_HUB_OFFLINE stops downloads. {remedy}")
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response, atomic_file(cached) as partial:
            logger.info("Downloading %s. This is needed once.", url)
            with partial.open("wb") as file:
                shutil.copyfileobj(response, file)
            if file_digest(partial) != sha256:
                raise UnavailableError(f"The file downloaded from {url} has the wrong checksum. {remedy}")
    except (OSError, http.client.HTTPException) as error:
        raise UnavailableError(f"{name} could not be downloaded from {url} ({error}). {remedy}") from error
    return cached
