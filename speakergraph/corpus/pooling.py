"""Turning frames at any rate into a given number of steps."""

import numpy as np


def pool_steps(frames: np.ndarray, steps: int) -> np.ndarray:
    """Resample ``[T, width]`` frames to ``[steps, width]``, as ``adaptive_avg_pool1d`` does.

    Step ``i`` is the mean of frames ``floor(i T / steps)`` up to ``ceil((i + 1) T / steps)``, so every
    frame counts, and frames are repeated where there are fewer of them than steps.
    """
    count = len(frames)
    if count == steps:
        return frames
    edges = np.arange(steps + 1) * count
    first, stop = edges[:-1] // steps, -(-edges[1:] // steps)
    sums = np.zeros((count + 1, frames.shape[1]))
    np.cumsum(frames, axis=0, dtype=np.float64, out=sums[1:])
    return ((sums[stop] - sums[first]) / (stop - first)[:, None]).astype(np.float32)


def window_means(frames: np.ndarray, window: int) -> np.ndarray:
    """The mean of each ``window`` of ``[T, width]`` frames, as ``[steps, width]``.

    There are ``round(T / window)`` steps, and at least one. The last takes what remains, so no step
    rests on a sliver of a window.
    """
    return np.concatenate([_means(windows) for windows in _windows(frames, window)])


def window_statistics(frames: np.ndarray, window: int) -> np.ndarray:
    """Like :func:`window_means`, with the deviations after the means: ``[steps, 2 * width]``."""
    parts = []
    for windows in _windows(frames, window):
        means = _means(windows)
        parts.append(np.hstack([means, np.sqrt(_means(np.square(windows - means[:, None])))]))
    return np.concatenate(parts)


def _windows(frames: np.ndarray, window: int) -> tuple[np.ndarray, np.ndarray]:
    """The whole windows, and the last one, each as ``[count, frames, width]``."""
    whole = max(1, (len(frames) + window // 2) // window) - 1
    return frames[: whole * window].reshape(whole, window, frames.shape[1]), frames[None, whole * window :]


def _means(windows: np.ndarray) -> np.ndarray:
    # A product is several times as fast as a reduction over a middle axis.
    return np.full(windows.shape[1], 1 / windows.shape[1], np.float32) @ windows
