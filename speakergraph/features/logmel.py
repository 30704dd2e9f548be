"""The audio front end that needs no download."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from speakergraph.audio.clip import SAMPLE_RATE
from speakergraph.audio.level import levelled
from speakergraph.corpus.pooling import window_statistics
from speakergraph.features.spectra import HOP, mel_filters, mel_power

BANDS = 40
LOWEST, HIGHEST = 50.0, 7000.0  # resamplers and lossy codecs each treat the top of the band in their own way
FLOOR = 1e-7  # just above the noise of 16-bit samples
FLOOR_UNDER_PEAK = 1e-6


class LogMelEncoder:
    """The mean and deviation of 40 log mel energies in each ``window`` of seconds.

    Each clip is first brought to the RMS ``level``. With None, the features change with the microphone's
    gain.
    """

    def __init__(self, window: float = 0.1, level: float | None = 0.1) -> None:
        self.window, self.level = window, level

    @property
    def settings(self) -> dict[str, Any]:
        return {"name": "logmel", "window": self.window, "level": self.level}

    def __call__(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """``[steps, 80]`` for each clip."""
        window = max(1, round(self.window * SAMPLE_RATE / HOP))
        return [window_statistics(self._log_energies(clip), window) for clip in clips]

    def _log_energies(self, samples: np.ndarray) -> np.ndarray:
        filters = mel_filters(BANDS, LOWEST, HIGHEST)
        if self.level is None:
            return np.log(mel_power(samples, filters) + FLOOR)
        power = mel_power(levelled(samples, self.level), filters)
        return np.log(
            power + FLOOR + FLOOR_UNDER_PEAK * power.max()
        )  # a quiet copy's rounding stays under it
