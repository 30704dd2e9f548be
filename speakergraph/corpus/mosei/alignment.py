"""Alignment by time, as the CMU Multimodal SDK defines it, in the form of one sparse matrix."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from speakergraph.errors import InputError

TOUCH = 1e-5
"""Seconds. Intervals that share no more than this only touch."""
LARGEST_VALUE = 1e18
"""Beyond this a square overflows float32. Such values are what is left of an infinity, not measurements."""
MOST_PAIRS = 20_000_000


def overlaps(reference: np.ndarray, intervals: np.ndarray) -> sparse.csr_array:
    """Find which ``intervals`` overlap each row of ``reference``.

    Any real overlap counts in full, and touching does not. Neither input needs to be sorted, and rows may
    overlap each other. A row without duration, or with a time that is NaN, overlaps nothing.

    Args:
        reference: Starts and ends in seconds, ``[R, 2]``.
        intervals: The same, ``[F, 2]``.

    Returns:
        ``[R, F]``, with 1 for an overlap. Each row's ``indices`` are in order of start time.
    """
    reference, intervals = np.asarray(reference, np.float64), np.asarray(intervals, np.float64)
    timed = np.flatnonzero(~np.isnan(intervals).any(axis=1))
    order = timed[np.argsort(intervals[timed, 0], kind="stable")]
    starts, ends = intervals[order].T

    # Candidates lie between the first interval to reach the row's start and the last to begin by its end.
    first = np.searchsorted(np.maximum.accumulate(ends), reference[:, 0] - TOUCH, side="right")
    last = np.searchsorted(starts, reference[:, 1] + TOUCH, side="left")
    with np.errstate(invalid="ignore"):
        counts = np.where(np.abs(reference[:, 1] - reference[:, 0]) >= TOUCH, np.maximum(last - first, 0), 0)
        if counts.sum() > MOST_PAIRS:
            raise InputError(f"its times overlap in more than {MOST_PAIRS:,} pairs, so they cannot be right")
        rows = np.repeat(np.arange(len(reference)), counts)
        columns = np.arange(len(rows)) + np.repeat(first - (np.cumsum(counts) - counts), counts)
        begin, finish = reference[rows].T
        shared = np.minimum(ends[columns], finish) - np.maximum(starts[columns], begin)
        kept = (ends[columns] > begin - TOUCH) & (np.abs(shared) > TOUCH)

    bounds = np.concatenate([[0], np.cumsum(np.bincount(rows[kept], minlength=len(reference)))])
    ones = np.ones(bounds[-1], np.float32)
    return sparse.csr_array((ones, order[columns[kept]], bounds), shape=(len(reference), len(intervals)))


def members(matrix: sparse.csr_array) -> list[np.ndarray]:
    """Return the columns that each row of an overlap matrix holds."""
    return np.split(matrix.indices, matrix.indptr[1:-1])[: matrix.shape[0]]


class Frames(NamedTuple):
    """Frames that are safe to add up.

    Attributes:
        values: float32 ``[F, width]``, with 0 for each infinite, NaN or overflowing value.
        spoilt: The columns that may have had such values.
        unusable: ``[F, len(spoilt)]``, where they were.
    """

    values: np.ndarray
    spoilt: np.ndarray
    unusable: np.ndarray


def usable_frames(stored: np.ndarray) -> Frames:
    """Check ``[F, width]`` numbers of any type. The input is not changed."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = stored.astype(np.float32, copy=False)
        squares = np.einsum("ij,ij->j", values, values)
        spoilt = np.flatnonzero(~(squares < LARGEST_VALUE**2))
        unusable = ~(np.abs(values[:, spoilt]) <= LARGEST_VALUE)
    if len(spoilt):
        values = values.copy()
        values[:, spoilt] = np.where(unusable, 0, values[:, spoilt])
    return Frames(values, spoilt, unusable)


def mean_frames(matrix: sparse.csr_array, frames: Frames) -> np.ndarray:
    """Average the usable values of each row's frames, giving 0 where there is none.

    Args:
        matrix: From :func:`overlaps`, ``[R, F]``.
        frames: ``[F, width]``.

    Returns:
        float32 ``[R, width]``.
    """
    totals = matrix @ frames.values
    counts = np.diff(matrix.indptr).astype(np.float32)[:, None]
    means = totals / np.maximum(counts, 1)
    means[:, frames.spoilt] = totals[:, frames.spoilt] / np.maximum(counts - matrix @ frames.unusable, 1)
    return means
