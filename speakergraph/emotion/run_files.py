"""A run on disk: its record, its weights, and the sketches of the rows that it learnt from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from speakergraph import storage
from speakergraph.emotion.work_folder import UNFINISHED, VERSION
from speakergraph.errors import InputError

KIND = "run"
WEIGHTS, SPLIT, CHECKPOINT = "weights.safetensors", "split.safetensors", "checkpoint.safetensors"
Arrays = dict[str, np.ndarray]


def is_finished(folder: Path) -> bool:
    return (folder / f"{KIND}.json").exists()


def write_run(folder: Path, record: Mapping[str, Any], weights: Arrays, learnt: Arrays) -> None:
    files = {WEIGHTS: weights, SPLIT: learnt}
    for name, arrays in files.items():
        storage.save_tensors(folder / name, arrays)
    # Written last: a folder without it is not yet a run.
    checksums = {name: storage.tensors_checksum(arrays) for name, arrays in files.items()}
    storage.write_settings(folder, KIND, VERSION, {**record, "checksums": checksums})


def read_run(folder: Path) -> tuple[dict[str, Any], Arrays, Arrays]:
    """Return what :func:`write_run` was given."""
    if (folder / f"{UNFINISHED}.json").exists() and not is_finished(folder):
        raise InputError(f"{folder} is still unfinished. Run the same train command again to resume it.")
    record = storage.read_settings(folder, KIND, VERSION)
    checksums = record.get("checksums", {})  # format 1 has none, and no split
    files = {name: storage.load_tensors(folder / name) for name in {WEIGHTS, *checksums}}
    if foreign := [name for name in checksums if storage.tensors_checksum(files[name]) != checksums[name]]:
        raise storage.damaged(folder, f"{foreign[0]} belongs to another run")
    return record, files[WEIGHTS], files.get(SPLIT, {})
