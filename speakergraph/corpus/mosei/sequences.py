"""Computational sequences: the SDK's .csd files, and MultiBench's HDF5 file that holds several of them."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np

from speakergraph.errors import InputError

logger = logging.getLogger(__name__)

# Parts of root names, in lower-case letters alone, and what they mean. Of two of one kind, the first wins.
KINDS = {
    "alllabels": "labels",
    "emotionlabel": "labels",
    "labelsemotion": "labels",
    "label": "labels",
    "glove": "GloVe",
    "wordvectors": "GloVe",
    "words": "words",
    "covarep": "COVAREP",
    "coavarep": "COVAREP",
    "openface": "OpenFace",
    "facet": "FACET",
}
MOST_VALUES = 500_000_000
"""The limit on one entry: six hours of OpenFace frames."""


class Sequence:
    """One open sequence: for each key, ``features`` ``[n, width]`` and their ``intervals`` ``[n, 2]``.

    A key is a video id, or ``video[k]`` once the sequence is aligned to the sentences.
    """

    def __init__(self, path: Path, group: h5py.Group) -> None:
        self.path = path
        self.name = group.name.lstrip("/")
        self._entries = group.get("data", group)
        self._metadata = group.get("metadata", {})
        self.keys = set(self._entries)
        self.aligned = any(key.endswith("]") for key in self.keys)
        names = re.sub("[^a-z]", "", f"{self._metadata_text('root name')}{self.name}".lower())
        self.rank = next((rank for rank, known in enumerate(KINDS) if known in names), None)

    @cached_property
    def width(self) -> int:
        """The width that most entries have."""
        return Counter(self.widths.values()).most_common(1)[0][0]

    @cached_property
    def widths(self) -> dict[str, int]:
        """The width of each entry that has rows."""
        widths = {key: shape[1] for key, shape in self._shapes.items() if len(shape) == 2 and all(shape)}
        if not widths:
            raise InputError(f"{self.path}: the sequence {self.name!r} is empty. Download the file again.")
        return widths

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = {}
        for key in sorted(self.keys):
            with self.reading(key):
                shapes[key] = self._dataset(key, "features").shape or ()
        return shapes

    def column_names(self) -> list[str]:
        """The metadata's dimension names, which are JSON in some files and bare text in others."""
        with damage_named(self.path):
            return [name.strip() for name in re.findall(r"\w[\w ]*", self._metadata_text("dimension names"))]

    def length(self, key: str) -> int:
        """Return an entry's number of rows."""
        return self._shapes[key][0]

    def intervals(self, key: str) -> np.ndarray | None:
        """Return an entry's times, ``[n, 2]``, or None in an aligned file that has none."""
        with self.reading(key):
            if self.aligned and "intervals" not in self._entries[key]:
                return None
            intervals = self._dataset(key, "intervals")
            rows = self.length(key)
            if intervals.shape != (rows, 2):
                raise InputError(f"it has {rows} rows of features, but intervals of shape {intervals.shape}")
            return intervals[()].astype(np.float64)

    def features(self, key: str) -> np.ndarray:
        """Return an entry's numbers, ``[n, width]``."""
        with self.reading(key):
            return self._numbers(key)[()]

    def features_at(self, key: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a part of an entry's numbers that includes ``rows``, and the places of ``rows`` in it."""
        with self.reading(key):
            first, stop = (rows.min(), rows.max() + 1) if len(rows) else (0, 0)
            return self._numbers(key)[first:stop], rows - first

    def words(self, key: str) -> np.ndarray:
        """Return an entry's words as strings, ``[n]``."""
        with self.reading(key):
            return self._dataset(key, "features").asstr("utf-8", "replace")[:, 0].astype(str)

    @contextmanager
    def reading(self, key: str) -> Iterator[None]:
        """Name the file and the entry in any error raised inside."""
        with damage_named(self.path, f"entry {key!r} of {self.name!r}: "):
            yield

    def _numbers(self, key: str) -> h5py.Dataset:
        dataset = self._dataset(key, "features")
        if dataset.dtype.kind not in "fiu":
            raise InputError(f"it holds {dataset.dtype} in place of numbers")
        return dataset

    def _dataset(self, key: str, name: str) -> h5py.Dataset:
        dataset = self._entries[f"{key}/{name}"]
        if dataset.size and (dataset.ndim != 2 or dataset.size > MOST_VALUES):
            raise InputError(
                f"its {name} have shape {dataset.shape}, not that of a table of up to {MOST_VALUES:,}"
            )
        return dataset

    def _metadata_text(self, key: str) -> str:
        return ",".join(map(str, np.ravel(self._metadata[key].asstr()[()]))) if key in self._metadata else ""


@contextmanager
def damage_named(path: Path, place: str = "") -> Iterator[None]:
    """Turn the many errors that h5py raises on a damaged file into one that names it."""
    try:
        yield
    except (OSError, RuntimeError, LookupError, ValueError, TypeError, AttributeError) as error:
        if str(error).startswith(str(path)):
            raise
        size = path.stat().st_size
        fault = f"{place}{error}" if size else "it is empty"
        raise InputError(
            f"{path} ({size:,} bytes) is incomplete, damaged or not from the CMU Multimodal SDK: {fault}. "
            "Download it again, or move it out of the folder."
        ) from error


def open_sequences(files: list[Path], stack: ExitStack) -> dict[str, Sequence]:
    """Open ``files`` until ``stack`` closes, and return one sequence of each known kind.

    Where a folder holds a sequence both raw and aligned, the raw one is taken.
    """
    found = []
    for path in files:
        with damage_named(path):
            file = stack.enter_context(h5py.File(path, "r"))
            groups = [group for group in file.values() if isinstance(group, h5py.Group)]
            if not groups:
                raise InputError("it holds no sequence")
            found += [Sequence(path, group) for group in groups]

    chosen: dict[str, Sequence] = {}
    kinds = list(KINDS.values())
    for sequence in sorted(found, key=lambda found: (found.rank or 0, found.aligned, len(found.path.parts))):
        if sequence.rank is None or chosen.setdefault(kinds[sequence.rank], sequence) is not sequence:
            logger.info("Not using %r in %s", sequence.name, sequence.path)
    return chosen
