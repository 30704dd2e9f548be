"""The folder of a run or an experiment: it belongs to one corpus and one set of settings."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from speakergraph import storage
from speakergraph.corpus.corpus import Corpus
from speakergraph.corpus.identity import content_digest
from speakergraph.errors import InputError, some

VERSION = 2
UNFINISHED = "unfinished"


def check_usable(folder: Path, kind: str) -> None:
    """Refuse a place to work in, unless it is new, empty, or already a folder of this ``kind``."""
    taken = folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*")))
    if taken and not any((folder / f"{name}.json").exists() for name in (kind, UNFINISHED)):
        raise InputError(
            f"{folder} already exists and is not a {kind}, so it was left as it is. Choose another name."
        )


def identity_of(corpus: Corpus, settings: Mapping[str, Any]) -> dict[str, Any]:
    """All that the work depends on, as JSON."""
    return {"data": content_digest(corpus), "settings": json.loads(json.dumps(settings))}


@contextmanager
def claimed(folder: Path, kind: str, identity: Mapping[str, Any]) -> Iterator[None]:
    """Hold ``folder``: a new one, or one that the same work began.

    ``<kind>.json`` marks the work as finished. If the block does not write it, it is written afterwards.
    """
    check_usable(folder, kind)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another command is working in {folder}. Wait for it, or choose another name."
        ) from None
    with lock:
        if marks := [name for name in (kind, UNFINISHED) if (folder / f"{name}.json").exists()]:
            held = storage.read_settings(folder, marks[0], VERSION).get("identity", {})
            ours, theirs = (
                {"data": each.get("data"), **each.get("settings", {})} for each in (identity, held)
            )
            if other := [name for name in ours if theirs.get(name) != ours[name]]:
                cause = f"that differs in {some(other)}" if "data" in held else "from an earlier release"
                raise InputError(
                    f"{folder} holds a {kind} {cause}, and was left as it is. Choose another name, "
                    "or remove it."
                )
        else:
            storage.write_settings(folder, UNFINISHED, VERSION, {"identity": identity})
        yield
        if not (folder / f"{kind}.json").exists():
            storage.write_settings(folder, kind, VERSION, {"identity": identity})
        for path in [folder / f"{UNFINISHED}.json", *filter(Path.is_file, folder.glob(".partial-*"))]:
            path.unlink(missing_ok=True)
