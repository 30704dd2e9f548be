"""Scores of emotion recognition, as fractions.

Labels and decisions come in two forms: one of many, as class numbers ``[N]``, or multi-label, as 0 and 1 in
``[N, C]``. A label of -1 or NaN is not scored. A multi-label score is taken per emotion, present against
absent, and then averaged, as in the SaGMN and CMU-MOSEI papers.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from speakergraph.metrics.intervals import Totals, over_all

CALIBRATION_BINS = 15


def uar(y: ArrayLike, predicted: ArrayLike) -> float:
    """Return the unweighted average recall over the classes that occur in ``y``.

    Example:
        >>> uar([0, 0, 0, 1], [0, 0, 0, 0])
        0.5
    """
    return float(uars(y, predicted, over_all))


def uars(y: ArrayLike, predicted: ArrayLike, totals: Totals) -> np.ndarray:
    """Return the UAR of each set of rows that ``totals`` sums over."""
    return _mean_recall(*map(totals, _outcomes(np.asarray(y), np.asarray(predicted))))


def expected_calibration_error(y: ArrayLike, probabilities: ArrayLike) -> float:
    """Return the mean gap between stated and observed frequency, over 15 bins of equal width.

    One-of-many labels are judged on the most probable class (Guo et al. 2017), and multi-label ones on each
    emotion's probability of being present.

    Args:
        y: Labels, ``[N]`` or ``[N, C]``.
        probabilities: ``[N, C]``.
    """
    y, probabilities = np.asarray(y), np.asarray(probabilities, dtype=np.float64)
    if y.ndim == 1:
        scored = probabilities[y >= 0]
        return _calibration_gap(scored.max(axis=1), scored.argmax(axis=1) == y[y >= 0])
    gaps = [
        _calibration_gap(stated[truth >= 0], truth[truth >= 0])
        for truth, stated in zip(y.T, probabilities.T, strict=True)
        if (truth >= 0).any()
    ]
    return float(np.mean(gaps))


def emotion_metrics(
    y: ArrayLike, predicted: ArrayLike, probabilities: ArrayLike | None, emotions: Sequence[str]
) -> dict[str, Any]:
    """Score decisions, beside those of a system that always gives the commonest answer in ``y``.

    Args:
        y: Labels, ``[N]`` or ``[N, C]``.
        predicted: Decisions in the shape of ``y``.
        probabilities: ``[N, C]``, or None for a system without them. Rows of NaN are not scored.
        emotions: The ``C`` names.

    Returns:
        A dict ready for JSON. ``uar``, ``accuracy``, ``weighted_f1``, ``f1`` (of the present class, averaged
        over emotions) and ``ece`` (None without probabilities) are the totals. ``per_emotion`` maps each name
        to its first four, one against the rest, with ``recall``, ``precision`` and ``support``; an emotion
        that no row shows has None for each, and counts in no total. ``confusion``
        has true classes in rows: ``[C, C]``, or ``[C, 2, 2]`` (absent, present) for multi-label. ``majority``
        holds the commonest answer's scores. ``count`` rows were scored, and ``left_out`` had no label or no
        prediction.
    """
    y, predicted = np.asarray(y), np.asarray(predicted)
    _check_shapes(y, predicted)
    scored = y >= 0 if y.ndim == 1 else (y >= 0).any(axis=1)
    if probabilities is not None:
        probabilities = np.asarray(probabilities)
        scored &= ~np.isnan(probabilities).any(axis=1)
    if not scored.any():
        raise ValueError(
            f"None of the {len(y)} rows has both a label and a prediction, so nothing is scored."
        )
    y, predicted = y[scored], predicted[scored]
    if not np.isin(predicted, range(len(emotions) if y.ndim == 1 else 2)).all():
        raise ValueError("Decisions must be class numbers, or 0 and 1 for multi-label emotions.")

    confusion = _confusion(y, predicted, len(emotions))
    return {
        **_scores(confusion, emotions),
        "ece": None if probabilities is None else expected_calibration_error(y, probabilities[scored]),
        "confusion": confusion.tolist(),
        "majority": _scores(_majority_confusion(confusion), emotions),
        "count": int(scored.sum()),
        "left_out": int((~scored).sum()),
    }


def best_thresholds(y: ArrayLike, probabilities: ArrayLike) -> np.ndarray:
    """Return, for each emotion, the threshold at which ``probability >= threshold`` has the highest UAR.

    It lies midway between two observed probabilities. An emotion that is always or never present gets 0.5.

    Args:
        y: Multi-label truth, ``[N, C]``.
        probabilities: ``[N, C]``.
    """
    y, probabilities = np.asarray(y), np.asarray(probabilities, dtype=np.float64)
    thresholds = np.full(y.shape[1], 0.5)
    for emotion, (truth, stated) in enumerate(zip(y.T, probabilities.T, strict=True)):
        present, absent = (np.sort(stated[(truth == value) & ~np.isnan(stated)]) for value in (1, 0))
        levels = np.union1d(present, absent)
        if len(present) and len(absent) and len(levels) > 1:
            cuts = (levels[:-1] + levels[1:]) / 2
            gain = np.searchsorted(absent, cuts) / len(absent) - np.searchsorted(present, cuts) / len(present)
            thresholds[emotion] = cuts[gain.argmax()]
    return thresholds


def _check_shapes(y: np.ndarray, predicted: np.ndarray) -> None:
    if y.shape != predicted.shape or y.ndim not in (1, 2):
        raise ValueError(
            f"Labels and decisions must both be [N] or [N, C]; got {y.shape} and {predicted.shape}."
        )


def _outcomes(y: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return which class each row got right and which it has, both ``[N, tasks, classes]``."""
    _check_shapes(y, predicted)
    classes = 2
    if y.ndim == 1:
        classes = int(y.max(initial=0)) + 1
        y, predicted = y[:, None], predicted[:, None]
    support = y[..., None] == np.arange(classes)
    return support & (y == predicted)[..., None], support


def _mean_recall(hits: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Average ``[..., tasks, classes]`` counts over the classes that occur, then over the tasks.

    A task whose last class, present, never occurs is left out, unless all are like that.
    """
    is_shown = support[..., -1:] > 0
    is_counted = is_shown | ~is_shown.any(axis=-2, keepdims=True)
    hits, support = hits * is_counted, support * is_counted
    classes = (support > 0).sum(axis=-1)
    per_task = _ratio(_ratio(hits, support).sum(axis=-1), classes)
    with np.errstate(invalid="ignore"):
        return per_task.sum(axis=-1) / (classes > 0).sum(axis=-1)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Divide counts, giving 0 for 0 / 0."""
    return above / np.maximum(below, 1)


def _calibration_gap(stated: np.ndarray, happened: np.ndarray) -> float:
    bins = np.minimum((stated * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, stated - happened)).sum() / len(stated))


def _confusion(y: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    if y.ndim == 2:
        return np.stack([_confusion(truth, said, 2) for truth, said in zip(y.T, predicted.T, strict=True)])
    cells = y[y >= 0].astype(int) * classes + predicted[y >= 0].astype(int)
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def _majority_confusion(confusion: np.ndarray) -> np.ndarray:
    support = confusion.sum(axis=-1, keepdims=True)
    return support * (np.arange(confusion.shape[-1]) == support.argmax(axis=-2, keepdims=True))


def _scores(confusion: np.ndarray, emotions: Sequence[str]) -> dict[str, Any]:
    tables = confusion if confusion.ndim == 3 else _one_against_rest(confusion)
    per_emotion = {name: _binary_scores(table) for name, table in zip(emotions, tables, strict=True)}
    if confusion.ndim == 2:
        totals = _table_scores(confusion)
    else:
        labelled = [scores for scores in per_emotion.values() if scores["support"]]
        labelled = labelled or [_table_scores(table) for table in tables if table.any()]
        totals = {
            metric: float(np.mean([scores[metric] for scores in labelled]))
            for metric in ("uar", "accuracy", "weighted_f1", "f1")
        }
    return {**totals, "per_emotion": per_emotion}


def _one_against_rest(confusion: np.ndarray) -> np.ndarray:
    hit, true, said = np.diag(confusion), confusion.sum(axis=1), confusion.sum(axis=0)
    return np.stack([confusion.sum() - true - said + hit, said - hit, true - hit, hit], axis=1).reshape(
        -1, 2, 2
    )


def _table_scores(confusion: np.ndarray) -> dict[str, float]:
    hit, true, said = np.diag(confusion), confusion.sum(axis=1), confusion.sum(axis=0)
    f1 = _ratio(2 * hit, true + said)
    return {
        "uar": float(_ratio(_ratio(hit, true).sum(), (true > 0).sum())),
        "accuracy": float(_ratio(hit.sum(), true.sum())),
        "weighted_f1": float(_ratio(f1 @ true, true.sum())),
        "f1": float(_ratio(f1.sum(), (true > 0).sum())),
    }


def _binary_scores(table: np.ndarray) -> dict[str, Any]:
    hit, true, said = table[1, 1], table[1].sum(), table[:, 1].sum()
    if not true:
        return dict.fromkeys(["uar", "accuracy", "weighted_f1", "f1", "recall", "precision"]) | {"support": 0}
    return {
        **_table_scores(table),
        "f1": float(_ratio(2 * hit, true + said)),
        "recall": float(_ratio(hit, true)),
        "precision": float(_ratio(hit, said)),
        "support": int(true),
    }
