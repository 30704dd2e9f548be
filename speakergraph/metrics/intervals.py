"""How far a score would vary with other speakers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Totals = Callable[[np.ndarray], np.ndarray]
"""Sums an ``[N, ...]`` array over its rows: all of them, or each of several sets, along a new first axis."""


def over_all(rows: np.ndarray) -> np.ndarray:
    return rows.sum(axis=0)


class Interval(NamedTuple):
    """An estimate and its 95% interval, which is None with one speaker."""

    estimate: float
    low: float | None
    high: float | None


class Jackknife:
    """Student's interval, with the standard error from leaving out one whole speaker at a time.

    One speaker's errors are not independent, so rows must not be resampled. A percentile bootstrap over a
    handful of speakers is far too narrow.

    Args:
        speakers: ``N`` ids.

    Example:
        >>> jackknife, errors = Jackknife(list("aabbcc")), np.array([1.0, 1, 2, 2, 3, 3])
        >>> np.round(jackknife.interval(jackknife.totals(errors) / jackknife.totals(np.ones(6))), 2).tolist()
        [2.0, -0.48, 4.48]
    """

    def __init__(self, speakers: ArrayLike) -> None:
        self.speakers, self._speaker_of = np.unique(np.asarray(speakers), return_inverse=True)

    def by_speaker(self, rows: np.ndarray) -> np.ndarray:
        """Sum ``rows`` over each speaker."""
        sums = np.zeros((len(self.speakers), *rows.shape[1:]))
        np.add.at(sums, self._speaker_of, rows)
        return sums

    def totals(self, rows: np.ndarray) -> np.ndarray:
        """Sum ``rows`` over everyone, and then over everyone but each speaker."""
        sums = self.by_speaker(rows)
        return np.concatenate([sums.sum(axis=0)[None], sums.sum(axis=0) - sums])

    def interval(self, scores: np.ndarray, least: float = -np.inf, most: float = np.inf) -> Interval:
        """The interval of a score, or of a paired difference, that was taken from :meth:`totals`."""
        from scipy.special import stdtrit

        estimate, others = float(scores[0]), scores[1:][np.isfinite(scores[1:])]
        if len(others) < 2:
            return Interval(estimate, None, None)
        reach = float(stdtrit(len(others) - 1, 0.975) * np.sqrt((len(others) - 1) * others.var()))
        return Interval(estimate, max(least, estimate - reach), min(most, estimate + reach))
