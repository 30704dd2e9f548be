"""Atomic writes, and the settings and tensor files that every stored folder is made of."""

import hashlib
import json
import os
import secrets
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors
import safetensors.numpy

from speakergraph.errors import InputError

StrPath = str | os.PathLike[str]


def cache_folder() -> Path:
    """The folder that ``SPEAKERGRAPH_CACHE`` names, or else the user's usual one. It may not exist yet."""
    if named := os.environ.get("SPEAKERGRAPH_CACHE"):
        return Path(named).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("speakergraph")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def nameless_file() -> IO[bytes]:
    """Scratch space that is freed when it is closed or the process dies."""
    # The system's temporary folder is often small, or held in memory; a container's home may be read-only.
    with suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(cache_folder()).free >= min(
            2**30, shutil.disk_usage(tempfile.gettempdir()).free
        ):
            return tempfile.TemporaryFile(dir=cache_folder())
    return tempfile.TemporaryFile()


@contextmanager
def atomic_file(path: StrPath, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that replaces ``path`` when the block succeeds.

    Args:
        path: The file to write. Its folder is made if need be.
        durable: Wait for the disk, so that a power cut cannot leave half a file either.
    """
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{target} is a folder. Give the name of a file to write.")
    if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
        yield target
        return
    suffix, target = target.suffix, target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".partial-{secrets.token_hex(8)}{suffix}")
    try:
        yield partial
        if durable:
            _flush(partial)
        with suppress(FileNotFoundError):
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: StrPath) -> Iterator[Path]:
    """Yield an empty temporary folder that becomes ``path`` when the block succeeds.

    What a killed writer left beside ``path`` is cleared away first.

    Raises:
        InputError: ``path`` is a file, or holds something.
    """
    from filelock import FileLock

    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{target.name}.partial-"
    _clear_abandoned(target, prefix)
    _refuse_to_overwrite(Path(path))
    staging = Path(tempfile.mkdtemp(prefix=prefix, dir=target.parent))
    new = staging / "new"
    try:
        with FileLock(staging / "lock"):
            new.mkdir()
            yield new
            for file in filter(Path.is_file, new.rglob("*")):
                _flush(file)
            _refuse_to_overwrite(Path(path))
            if target.exists():
                target.rmdir()
            new.rename(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _refuse_to_overwrite(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already exists, and was left as it is. Choose another name, or remove it.")
    if os.path.ismount(path) or path.resolve() == Path.cwd():
        raise InputError(f"{path} is in use as a drive or the current folder. Name a new folder inside it.")


def _clear_abandoned(target: Path, prefix: str) -> None:
    from filelock import FileLock

    for staging in target.parent.iterdir():
        # "new" is made under the lock, so a writer that is just starting is never taken for a dead one.
        if staging.name.startswith(prefix) and (staging / "new").exists():
            with suppress(OSError):  # includes the timeout on a live writer's lock
                with FileLock(staging / "lock", timeout=0):
                    pass
                shutil.rmtree(staging, ignore_errors=True)


def _flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def damaged(path: StrPath, cause: object) -> InputError:
    """The error for a stored file that cannot be trusted."""
    return InputError(f"{path} is damaged ({cause}). Restore it from a copy, or make it again.")


def write_settings(folder: StrPath, kind: str, version: int, settings: Mapping[str, Any]) -> None:
    """Write ``<kind>.json``, with the format's version and a checksum."""
    plain = json.loads(json.dumps(settings))  # as it will be read: integer keys become text
    record = {"format": kind, "version": version, "checksum": _settings_checksum(plain), "settings": plain}
    write_json(Path(folder) / f"{kind}.json", record)


def write_json(path: StrPath, content: object) -> None:
    with atomic_file(path) as partial:
        partial.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def read_settings(folder: StrPath, kind: str, version: int) -> dict[str, Any]:
    """Read what :func:`write_settings` wrote, at ``version`` or an earlier one."""
    path = Path(folder) / f"{kind}.json"
    if not path.is_file():
        cause = f"it has no {path.name}" if Path(folder).exists() else "it does not exist"
        raise InputError(
            f"{folder} is not a stored {kind}: {cause}. Give the folder that speakergraph wrote."
        )
    try:
        record = json.loads(path.read_bytes())
        newer = record["version"] > version
        whole = newer or record["checksum"] == _settings_checksum(record["settings"])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(path, f"it is not the JSON of a {kind}") from error
    if newer:
        raise InputError(
            f"{folder} was written by a newer speakergraph (format version {record['version']}; "
            f"this release reads up to {version}). Upgrade speakergraph."
        )
    if not whole:
        raise damaged(path, "its checksum does not match")
    return record["settings"]


def _settings_checksum(settings: object) -> int:
    return zlib.crc32(json.dumps(settings, sort_keys=True).encode())


def save_tensors(path: StrPath, arrays: Mapping[str, np.ndarray], durable: bool = True) -> None:
    """Write ``arrays`` atomically as one safetensors file, with a checksum."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    content = safetensors.numpy.save(contiguous, metadata={"checksum": tensors_checksum(contiguous)})
    with atomic_file(path, durable) as partial:
        partial.write_bytes(content)


def load_tensors(path: StrPath) -> dict[str, np.ndarray]:
    """Read what :func:`save_tensors` wrote, and refuse a file that is missing or has changed."""
    if not Path(path).is_file():
        raise damaged(Path(path).parent, f"{Path(path).name} is missing")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            checksum = (file.metadata() or {}).get("checksum")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except (safetensors.SafetensorError, ValueError, TypeError) as error:
        raise damaged(path, error) from error
    if checksum != tensors_checksum(arrays):
        raise damaged(path, "its checksum does not match")
    return arrays


def tensors_checksum(arrays: Mapping[str, np.ndarray]) -> str:
    checksum = 0
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return str(checksum)
