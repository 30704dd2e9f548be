"""The folder of an experiment that trains many runs: it belongs to one corpus and one set of settings."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from speakergraph import storage
from speakergraph.corpus.corpus import Corpus
from speakergraph.errors import InputError, some

VERSION = 1


@contextmanager
def claimed(folder: Path, kind: str, corpus: Corpus, settings: Mapping[str, Any]) -> Iterator[None]:
    """Hold ``folder`` for this experiment: a new folder, or one that the same experiment began."""
    storage.refuse_other_contents(folder, kind)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another command is working in {folder}. Wait for it, or choose another name."
        ) from None
    with lock:
        identity = {
            "data": _digest(corpus),
            "release": version("speakergraph"),
            **json.loads(json.dumps(settings)),
        }
        if not (folder / f"{kind}.json").exists():
            storage.write_settings(folder, kind, VERSION, identity)
        held = storage.read_settings(folder, kind, VERSION)
        if other := [name for name in identity if held.get(name) != identity[name]]:
            raise InputError(
                f"{folder} holds a {kind} that differs in {some(other)}, and was left as it is. "
                "Choose another name, or remove it."
            )
        yield


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with storage.atomic_file(path) as partial:
        partial.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def _digest(corpus: Corpus) -> str:
    """Covers all that a result depends on, and not where the files lie."""
    rows = corpus.table[["speaker", "split"]].to_numpy().tolist()
    digest = hashlib.sha256(json.dumps([rows, corpus.emotions, corpus.widths]).encode())
    for values in (corpus.y, corpus.voice, corpus.lengths):
        digest.update(b"" if values is None else values.tobytes())
    for modality in corpus.features:
        for row in range(len(corpus)):
            digest.update(np.ascontiguousarray(corpus.steps(modality, row)).data)
    return digest.hexdigest()
