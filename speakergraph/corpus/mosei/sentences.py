"""What every MOSEI reader hands over, whatever the files look like."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from speakergraph.errors import some

logger = logging.getLogger(__name__)

EMOTIONS = ("happy", "sad", "anger", "surprise", "disgust", "fear")
"""In the order of the SDK's label columns, which is neither the CMU-MOSEI paper's nor the SaGMN paper's."""
FEATURE_SETS = {"text": ("GloVe",), "visual": ("OpenFace", "FACET"), "audio": ("COVAREP",)}
"""The SDK's sequences for each modality, the preferred one first."""
OPENFACE_WIDTH = 713
OPENFACE_BOOKKEEPING = 2
"""OpenFace's first columns, the face id and the timestamp, say nothing about the face."""


@dataclass
class Sentence:
    """One sentence.

    Attributes:
        features: ``[frames, width]`` for each modality. One that is missing or all zeros is absent.
        words: The transcript, where the files have it.
        steps: The number of words, to which all modalities are pooled; 0 if it is unknown.
        voice: Sums for the voice embedding, from ``voices.voice_terms``.
    """

    features: dict[str, np.ndarray] = field(default_factory=dict)
    words: str = ""
    steps: int = 0
    voice: np.ndarray | None = None


@dataclass
class Source:
    """A set of MOSEI files whose table is known and whose features are still to be read.

    Attributes:
        table: A row per sentence with ``id`` and ``video_id``; and ``start``, ``end``, ``split``,
            ``sentiment`` and the six emotion scores where they are known.
        feature_sets: The name of each modality's features, such as ``OpenFace``.
        widths: Each modality's width.
        has_words: Whether the sentences come with transcripts.
        sentences: One for each row of the table, in order.
    """

    table: pd.DataFrame
    feature_sets: dict[str, str]
    widths: dict[str, int]
    has_words: bool
    sentences: Iterator[Sentence]


class Tally:
    """Counts what was dropped or filled, and where. Threads may share it."""

    def __init__(self) -> None:
        self._counts: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)

    def add(self, what: str, where: str, count: int | np.integer = 1) -> None:
        if count:
            self._counts[what].append((where, int(count)))

    def add_unusable(self, feature_set: str, where: str, unusable: np.ndarray) -> None:
        self.add(f"Infinite, NaN or overflowing {feature_set} values left out", where, unusable.sum())

    def log(self) -> None:
        for what, counts in sorted(self._counts.items()):
            places = some(sorted({where for where, _ in counts}), 3)
            logger.info("%s: %s (%s)", what, f"{sum(count for _, count in counts):,}", places)


def feature_width(stored_width: int) -> int:
    """Return how many of a file's columns, the last ones, are features."""
    return stored_width - OPENFACE_BOOKKEEPING if stored_width == OPENFACE_WIDTH else stored_width
