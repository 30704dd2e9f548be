"""The feature cache: one file an entry, named by a digest of all that the features depend on."""

import hashlib
import json
import logging
import shutil
from pathlib import Path

import numpy as np

from speakergraph.errors import InputError
from speakergraph.storage import cache_folder, load_tensors, save_tensors

logger = logging.getLogger(__name__)

_FOLDER = "speakergraph-features"  # all that clear() removes, wherever the cache has been pointed
_VERSION = 1  # raise it whenever decoding or an encoder gives other values under the same settings


class FeatureCache:
    """The entries of one encoder. Any number of processes may share them."""

    def __init__(self, settings: object) -> None:
        self._folder = cache_folder() / _FOLDER / _digest([_VERSION, settings])[:24]
        self._writable = True

    def _path(self, content: object) -> Path:
        name = _digest(content)
        return self._folder / name[:2] / f"{name[2:40]}.safetensors"

    def has(self, content: object) -> bool:
        return self._path(content).is_file()

    def get(self, content: object) -> np.ndarray | None:
        """The features of ``content`` (any JSON value), or None if they are missing or damaged."""
        try:
            return load_tensors(self._path(content))["features"]
        except (InputError, OSError):
            return None

    def put(self, content: object, features: np.ndarray) -> None:
        """Keep ``features``. A full or read-only disk costs only the caching."""
        if not self._writable:
            return
        try:
            save_tensors(self._path(content), {"features": features}, durable=False)
        except FileNotFoundError:  # the cache was cleared under us
            pass
        except OSError as error:
            self._writable = False
            logger.warning("Features are not being cached in %s: %s.", cache_folder(), error.strerror)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def usage() -> tuple[int, int]:
    """The number of entries, and their bytes."""
    sizes = [path.stat().st_size for path in (cache_folder() / _FOLDER).glob("*/*/[!.]*")]
    return len(sizes), sum(sizes)


def clear() -> None:
    shutil.rmtree(cache_folder() / _FOLDER, ignore_errors=True)
