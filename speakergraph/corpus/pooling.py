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


def window_statistics(frames: np.ndarray, window: int) -> np.ndarray:
    """The mean and deviation of each ``window`` of ``[T, width]`` frames, as ``[steps, 2 * width]``.

    There are ``round(T / window)`` steps, and at least one. The last takes what remains, so no step
    rests on a sliver of a window.
    """
    whole = max(1, (len(frames) + window // 2) // window) - 1
    width = frames.shape[1]
    statistics = np.empty((whole + 1, 2 * width), np.float32)
    body, tail = frames[: whole * window].reshape(whole, window, width), frames[None, whole * window :]
    for windows, out in ((body, statistics[:whole]), (tail, statistics[whole:])):
        share = np.full(windows.shape[1], 1 / windows.shape[1], np.float32)
        mean = share @ windows
        centred = windows - mean[:, None]
        out[:, :width] = mean
        out[:, width:] = np.sqrt(share @ np.square(centred, out=centred))
    return statistics
