"""The audio front end that needs no download."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from speakergraph.audio.clip import SAMPLE_RATE
from speakergraph.corpus.pooling import window_statistics
from speakergraph.features.spectra import HOP, mel_filters, mel_power

BANDS = 40
LOWEST, HIGHEST = 50.0, 7000.0  # resamplers and lossy codecs each treat the top of the band in their own way
FLOOR = 1e-7  # just above the noise of 16-bit samples


class LogMelEncoder:
    """The mean and deviation of 40 log mel energies in each ``window`` of seconds."""

    def __init__(self, window: float = 0.1) -> None:
        self.window = window

    @property
    def settings(self) -> dict[str, Any]:
        return {"name": "logmel", "window": self.window}

    def __call__(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """``[steps, 80]`` for each clip."""
        filters, window = mel_filters(BANDS, LOWEST, HIGHEST), max(1, round(self.window * SAMPLE_RATE / HOP))
        return [window_statistics(np.log(mel_power(clip, filters) + FLOOR), window) for clip in clips]
