"""Mel-frequency cepstral coefficients and their deltas."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

import numpy as np

from speakergraph.features.spectra import mel_filters, mel_power, product

LOWEST_HERTZ, HIGHEST_HERTZ = 20.0, 7600.0
RANGE_DB = 80.0


@cache
def _cosines(bands: int, count: int) -> np.ndarray:
    """Terms 1 to ``count`` of the orthonormal DCT-II. Term 0 is only the level."""
    angles = np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(1, count + 1))
    return (np.sqrt(2 / bands) * np.cos(angles)).astype(np.float32)


def deltas(frames: np.ndarray) -> np.ndarray:
    """Return the least-squares slope over five frames of ``[T, D]``, with the end frames repeated."""
    padded = np.concatenate([frames[:1], frames[:1], frames, frames[-1:], frames[-1:]])
    return (padded[3:-1] - padded[1:-3] + 2 * (padded[4:] - padded[:-4])) / 10


@dataclass(frozen=True)
class MFCC:
    """An audio encoder that gives ``[frames, 2 * coefficients]`` for each clip, every 10 ms.

    Args:
        coefficients: Cepstral coefficients. Their deltas follow them.
        bands: Mel bands.
        window: Samples in a frame.
        normalise: Give each column of each clip zero mean and unit variance. That cancels a microphone's
            colour, and with it the speaker's average spectrum.
    """

    coefficients: int = 24
    bands: int = 64
    window: int = 400
    normalise: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        return {"encoder": "mfcc", **asdict(self)}

    def __call__(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [self._frames(samples) for samples in clips]

    def _frames(self, samples: np.ndarray) -> np.ndarray:
        power = mel_power(samples, mel_filters(self.bands, LOWEST_HERTZ, HIGHEST_HERTZ, self.window))
        floor = max(float(power.max()) * 10 ** (-RANGE_DB / 10), 1e-10)
        cepstra = product(10 * np.log10(np.maximum(power, floor)), _cosines(self.bands, self.coefficients))
        frames = np.concatenate([cepstra, deltas(cepstra)], axis=1)
        if self.normalise:
            frames = (frames - frames.mean(0)) / np.maximum(frames.std(0), 1e-3)
        return frames
