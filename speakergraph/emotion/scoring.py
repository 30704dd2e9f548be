"""Which rows of a corpus a run is scored on, and their labels in the run's terms."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from speakergraph.corpus.corpus import Corpus
from speakergraph.corpus.splits import PARTS
from speakergraph.errors import InputError, some

logger = logging.getLogger(__name__)


def scored_rows(corpus: Corpus, split: str, seen_speakers: Sequence[str]) -> Corpus:
    """Select one part. A corpus with no parts at all is a test set."""
    if split not in (*PARTS, "all"):
        raise InputError(f"There is no split '{split}'. Choose one of {', '.join(PARTS)} or all.")
    parts = corpus.table["split"]
    everything = split == "all" or (split == "test" and not parts.isin(PARTS).any())
    chosen = corpus.select((parts != "none" if everything else parts == split).to_numpy())
    if not len(chosen):
        raise InputError(f"{corpus.source} has no {split} rows. Choose another split, or all.")
    if split in ("test", "all") and (seen := sorted(set(chosen.table["speaker"]) & set(seen_speakers))):
        logger.warning(
            "The run learnt from speakers named %s; if they are the same, the score flatters it.", some(seen)
        )
    return chosen


def relabelled(corpus: Corpus, emotions: Sequence[str], multi_label: bool) -> Corpus:
    """Match labels to the run's ``emotions`` by name. What the run does not know becomes unlabelled."""
    if corpus.y is None or (corpus.y.ndim == 2) != multi_label:
        wanted = "a numeric column for each emotion" if multi_label else "an emotion column"
        raise InputError(f"To be scored against this run, {corpus.source} needs {wanted}.")
    if unknown := [name for name in corpus.emotions if name not in emotions]:
        logger.warning("The run does not know %s, which is not scored.", some(unknown))
    if multi_label:
        columns = dict(zip(corpus.emotions, corpus.y.T, strict=True))
        y = np.stack(
            [columns.get(name, np.full(len(corpus), np.nan, np.float32)) for name in emotions], axis=1
        )
    else:
        y = np.array([*(emotions.index(name) if name in emotions else -1 for name in corpus.emotions), -1])[
            corpus.y
        ]
    corpus = replace(corpus, y=y, emotions=list(emotions))
    if not (corpus.labelled & (corpus.lengths > 0)).any():
        raise InputError(
            f"No scored row of {corpus.source} has both an input and one of the labels {some(emotions, 12)}."
        )
    return corpus
