"""The feature cache: one file an entry, named by a digest of all that the features depend on."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from speakergraph.errors import InputError
from speakergraph.storage import cache_folder, load_tensors, save_tensors

logger = logging.getLogger(__name__)

DEFAULT_LIMIT_GB = 10
_FOLDER = "speakergraph-features"  # all that clear() removes, wherever the cache has been pointed
_VERSION = 2  # raise it whenever decoding or an encoder gives other values under the same settings
_LEDGER = "bytes"  # a running total, so that a short command need not look at every entry
_SHARE_LEFT = 0.9


class FeatureCache:
    """The entries of one encoder. Any number of processes may share them."""

    def __init__(self, settings: object) -> None:
        self._folder = cache_folder() / _FOLDER / _digest([_VERSION, settings])[:24]
        self._writable, self._written = True, 0

    def _path(self, content: object) -> Path:
        name = _digest(content)
        return self._folder / name[:2] / f"{name[2:40]}.safetensors"

    def has(self, content: object) -> bool:
        return os.path.isfile(self._path(content))  # noqa: PTH113 (Path.is_file raises on a forbidden folder)

    def get(self, content: object) -> dict[str, np.ndarray] | None:
        """The arrays kept for ``content`` (any JSON value), or None if they are missing or damaged."""
        with suppress(OSError):
            os.utime(self._path(content))  # eviction goes by the time of last use
        try:
            return load_tensors(self._path(content))
        except (InputError, OSError):
            return None

    def put(self, content: object, arrays: Mapping[str, np.ndarray]) -> bool:
        """Keep ``arrays``, and say whether that worked. A full or read-only disk costs only the caching."""
        if self._writable:
            try:
                save_tensors(self._path(content), arrays, durable=False)
            except FileNotFoundError:  # the cache was cleared under us
                return False
            except OSError as error:
                self._writable = False
                logger.warning("Features are not being cached in %s: %s.", cache_folder(), error.strerror)
            self._written += sum(array.nbytes + 200 for array in arrays.values())
        return self._writable

    def settle(self) -> None:
        """When the entries have been used, bring the whole cache back under its limit, oldest first."""
        if not self._written:
            return
        ledger, total, most = cache_folder() / _FOLDER / _LEDGER, None, limit()
        with suppress(OSError, ValueError):
            total = int(ledger.read_text()) + self._written
        with suppress(OSError):
            if total is None or total > most:
                entries = sorted(_entries())
                total = sum(size for _, size, _ in entries)
                for _, size, path in entries if total > most else ():
                    if total > _SHARE_LEFT * most:
                        path.unlink(missing_ok=True)
                        total -= size
            ledger.write_text(str(total))
        self._written = 0


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _entries() -> list[tuple[int, int, Path]]:
    statuses = ((path.stat(), path) for path in (cache_folder() / _FOLDER).glob("*/*/[!.]*"))
    return [(status.st_mtime_ns, status.st_size, path) for status, path in statuses]


def limit() -> float:
    """The most bytes that are kept between commands."""
    try:
        return 1e9 * float(os.environ.get("SPEAKERGRAPH_CACHE_GB") or DEFAULT_LIMIT_GB)
    except ValueError as error:
        raise InputError("SPEAKERGRAPH_CACHE_GB must be a number of gigabytes, such as 2.5.") from error


def usage() -> tuple[int, int]:
    """The number of entries, and their bytes."""
    sizes = [size for _, size, _ in _entries()]
    return len(sizes), sum(sizes)


def clear() -> None:
    shutil.rmtree(cache_folder() / _FOLDER, ignore_errors=True)
