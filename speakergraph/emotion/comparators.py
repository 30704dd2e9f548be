"""Two classical recognisers with no graph, to stand beside the networks in a comparison."""

from typing import Any

import numpy as np

from speakergraph.corpus.corpus import Corpus
from speakergraph.emotion.classical import GMMEmotionClassifier, SupervectorSVMClassifier
from speakergraph.features.encoding import encode_clips
from speakergraph.features.mfcc import MFCC
from speakergraph.metrics.emotion import best_thresholds

COMPARATORS: dict[str, Any] = {"gmm": GMMEmotionClassifier, "supervector-svm": SupervectorSVMClassifier}
WIDEST_FRAMES = 256


def lacks_frames(corpus: Corpus) -> str | None:
    """Say why the comparators cannot be trained on ``corpus``, if they cannot."""
    clips = [clip for clip in corpus.clips() if clip]
    if moved := next((clip for clip in clips if not clip.path.is_file()), None):
        return f"it needs the recordings, and {moved.path.name} is no longer where it was prepared"
    if not clips and not 0 < corpus.widths.get("audio", 0) <= WIDEST_FRAMES:
        return "it needs audio or acoustic frames, and this corpus has neither"
    return None


def comparator_decisions(name: str, corpus: Corpus, seed: int) -> np.ndarray:
    """Train on the train part, and return decisions for the test rows, shaped like their labels.

    The frames are MFCCs of the recordings, or else the corpus's ``audio`` steps. Multi-label thresholds come
    from the valid part. A test row with no audio gets the commonest training label, or the mean rating,
    so that all systems are scored on the same rows.
    """
    y, split = np.asarray(corpus.y), corpus.table["split"].to_numpy()
    frames = _frames(corpus)
    heard = np.array([steps is not None for steps in frames])
    train, valid = ((split == part) & heard & corpus.labelled for part in ("train", "valid"))
    classifier = COMPARATORS[name](rated=corpus.rated, random_state=seed).fit(
        [frames[row] for row in np.flatnonzero(train)], y[train]
    )

    def scores(rows: np.ndarray) -> np.ndarray:
        return classifier.decision_function([frames[row] for row in np.flatnonzero(rows)])

    test = (split == "test") & heard
    if corpus.rated:
        estimates = np.tile(np.nanmean(y[train], axis=0), (len(y), 1))
        if test.any():
            estimates[test] = scores(test).clip(np.nanmin(y[train], axis=0), np.nanmax(y[train], axis=0))
        return estimates[split == "test"]
    decisions = np.empty(y.shape, np.int64)
    decisions[:] = np.bincount(y[train]).argmax() if y.ndim == 1 else np.nanmean(y[train], axis=0) > 0.5
    if test.any() and y.ndim == 1:
        decisions[test] = classifier.classes_[scores(test).argmax(axis=1)]
    elif test.any():
        decisions[test] = scores(test) >= (best_thresholds(y[valid], scores(valid)) if valid.any() else 0)
    return decisions[split == "test"]


def _frames(corpus: Corpus) -> list[np.ndarray | None]:
    clips = corpus.clips()
    if not any(clips):
        return [
            corpus.steps("audio", row) if has else None
            for row, has in enumerate(corpus.present["audio"] & (corpus.lengths > 0))
        ]
    encoded = encode_clips([clip for clip in clips if clip], [MFCC()])
    found = dict(zip((row for row, clip in enumerate(clips) if clip), encoded, strict=True))
    return [sound[0] if (sound := found.get(row)) else None for row in range(len(clips))]
