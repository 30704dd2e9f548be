"""``prepare`` on generated .csd files of CMU-MOSEI's widths and rates.

The peer only reads the same files with h5py and aligns nothing, so it is a floor under the official SDK and
under any other tool built on h5py. The values are random and the sentences cover each video, so every chunk
must be inflated, and barely compresses.
"""

import itertools
import shutil
import tempfile
from pathlib import Path

import h5py

from benchmarks.isolation import isolated, peak_memory
from benchmarks.timing import Row, against_peer, race
from speakergraph.corpus.mosei import read_mosei
from speakergraph.corpus.mosei.generated import generate_sdk_folder, generate_videos


def generate(folder: Path, videos: int, seconds: int) -> None:
    """Write three videos and copy their compressed chunks, since compressing is slower than all else here."""
    generate_sdk_folder(folder, generate_videos(3, seconds))
    for path in folder.glob("*.csd"):
        with h5py.File(path, "r+") as file:
            entries = next(iter(file.values()))["data"]
            for number, name in zip(range(3, videos), itertools.cycle(list(entries))):
                entries.copy(name, f"copy{number}")


def read_with_h5py(folder: Path) -> None:
    for path in folder.glob("*.csd"):
        with h5py.File(path) as file:
            for entry in next(iter(file.values()))["data"].values():
                entry["features"][()], entry["intervals"][()]


def megabytes_to_prepare(folder: Path, out: Path) -> float:
    with peak_memory() as peak:
        read_mosei(folder, out)
    return peak["megabytes"]


def run(quick: bool) -> list[Row]:
    videos, seconds = (3, 8) if quick else (60, 110)
    with tempfile.TemporaryDirectory() as scratch:
        folder, out = Path(scratch) / "csd", Path(scratch) / "corpus"
        generate(folder, videos, seconds)

        def prepare() -> None:
            read_mosei(folder, out)
            shutil.rmtree(out)

        times = race({"ours": prepare, "peer": lambda: read_with_h5py(folder)}, rounds=1 if quick else 3)
        case = f"prepare {videos} generated MOSEI videos of {seconds} s"
        row = against_peer(case, "h5py, reading only", times["ours"], times["peer"])
        row["video_seconds_per_second"] = videos * seconds / times["ours"]
        if not quick:
            row["peak_megabytes"] = isolated(megabytes_to_prepare, folder, out)
    return [row]
