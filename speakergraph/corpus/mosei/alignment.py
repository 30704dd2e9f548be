"""Alignment by time, as the CMU Multimodal SDK defines it, in the form of one sparse matrix."""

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


def usable_values(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ``frames`` as float32 with 0 for each infinite, NaN or overflowing value, and their mask."""
    with np.errstate(over="ignore", invalid="ignore"):
        frames = frames.astype(np.float32, copy=False)
        unusable = ~(np.abs(frames) <= LARGEST_VALUE)
    return (np.where(unusable, np.float32(0), frames) if unusable.any() else frames), unusable


def mean_frames(matrix: sparse.csr_array, frames: np.ndarray, unusable: np.ndarray) -> np.ndarray:
    """Average the usable values of each row's frames, giving 0 where there is none.

    Args:
        matrix: From :func:`overlaps`, ``[R, F]``.
        frames: ``[F, width]``, from :func:`usable_values`.
        unusable: ``[F, width]``, from the same.

    Returns:
        float32 ``[R, width]``.
    """
    totals = matrix @ frames
    counts = np.diff(matrix.indptr).astype(np.float32)[:, None]
    means = totals / np.maximum(counts, 1)
    spoilt = np.flatnonzero(unusable.any(axis=0))
    means[:, spoilt] = totals[:, spoilt] / np.maximum(counts - matrix @ unusable[:, spoilt], 1)
    return means
