"""A run's folder while it is being trained: whose it is, and where its checkpoint lies."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speakergraph import storage
from speakergraph.corpus.corpus import Corpus
from speakergraph.errors import InputError

VERSION = 1
FINISHED, UNFINISHED = "run", "unfinished"
CHECKPOINT = "checkpoint.safetensors"


def rows_digest(corpus: Corpus) -> str:
    """Tells corpora apart by their speakers, labels and lengths, wherever they lie and in any row order."""
    labels = np.zeros((len(corpus), 0)) if corpus.y is None else corpus.y.reshape(len(corpus), -1)
    rows = pd.DataFrame(labels).assign(speaker=corpus.table["speaker"].to_numpy(object), steps=corpus.lengths)
    return hashlib.sha256(
        np.sort(pd.util.hash_pandas_object(rows, index=False).to_numpy()).tobytes()
    ).hexdigest()


def check_usable(folder: Path) -> None:
    storage.refuse_other_contents(folder, FINISHED, UNFINISHED)


def claim(folder: Path, identity: Mapping[str, Any]) -> bool:
    """Take ``folder`` for the run that ``identity`` describes, and say whether it is already finished."""
    check_usable(folder)
    for kind in (FINISHED, UNFINISHED):
        if (folder / f"{kind}.json").exists():
            held = storage.read_settings(folder, kind, VERSION)["identity"]
            if other := [name for name in identity if held.get(name) != identity[name]]:
                raise InputError(
                    f"{folder} holds a run with other {' and '.join(other)}, and was left as it is. "
                    "Choose another name, or remove it."
                )
            return kind == FINISHED
    storage.write_settings(folder, UNFINISHED, VERSION, {"identity": identity})
    return False


def tidy(folder: Path) -> None:
    """Remove what only an unfinished run needs."""
    for path in [folder / CHECKPOINT, folder / f"{UNFINISHED}.json", *folder.glob(".partial-*")]:
        path.unlink(missing_ok=True)


def read(folder: Path) -> dict[str, Any]:
    if (folder / f"{UNFINISHED}.json").exists() and not (folder / f"{FINISHED}.json").exists():
        raise InputError(f"{folder} is still unfinished. Run the same train command again to resume it.")
    return storage.read_settings(folder, FINISHED, VERSION)
