"""How loud a clip is."""

import numpy as np

from speakergraph.audio.clip import SAMPLE_RATE

_SILENT_SWING = 5e-4  # about -72 dB of full scale: dither, and no more
_SHORTEST_SOUND = 400  # one analysis frame


def is_silent(samples: np.ndarray) -> bool:
    """Whether there is nothing to hear: a flat line, or less than 25 ms."""
    return len(samples) < _SHORTEST_SOUND or float(np.ptp(samples)) < _SILENT_SWING


def levelled(samples: np.ndarray, level: float) -> np.ndarray:
    """Scale a clip so that its sound has the RMS ``level``, whatever the microphone's gain.

    Each 20 ms counts by its own power, so pauses and a longer silent lead-in change nothing.
    """
    size = min(len(samples), SAMPLE_RATE // 50)
    power = samples[: len(samples) // size * size].reshape(-1, size).var(axis=1).astype(float)
    return samples * np.float32(level / np.sqrt(power @ power / power.sum())) if power.any() else samples
