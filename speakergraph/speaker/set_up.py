"""What a clip shows of how it was recorded."""

import numpy as np

from speakergraph.audio.speech import speech_seconds
from speakergraph.features.spectra import mel_filters, mel_power

BANDS, N_FFT = 32, 512
SPEECH_BANDS, BELOW_TELEPHONE_LIMIT, ABOVE_TELEPHONE_LIMIT = slice(3, 24), slice(18, 24), slice(27, 31)
RANGE = 1e-9
# The level above a telephone's band against that just inside it, in wide and in narrow recordings.
WIDE_DB, NARROW_DB = -24.0, -46.0


def band_powers(samples: np.ndarray) -> np.ndarray:
    """``[frames, BANDS]``, without digital silence, so that padding changes nothing."""
    powers = mel_power(samples, mel_filters(BANDS, 20.0, 7600.0, N_FFT))
    return powers[powers.sum(1) > RANGE * powers.sum(1).max()]


def quality(samples: np.ndarray) -> np.ndarray:
    """The seconds of speech, and its narrowness: 0 for wideband sound, and 1 for a telephone's."""
    powers = band_powers(samples).mean(0)
    decibels = 10 * np.log10(
        RANGE + powers[ABOVE_TELEPHONE_LIMIT].mean() / powers[BELOW_TELEPHONE_LIMIT].mean()
    )
    return np.array([speech_seconds(samples), np.interp(decibels, [NARROW_DB, WIDE_DB], [1, 0])], np.float32)


def spectra(samples: np.ndarray) -> np.ndarray:
    """The mean spectra of a clip's background and of its speech, ``[2 * BANDS]``, in dB from the speech.

    The background tells rooms, microphones and codecs apart far better than it does speakers.
    """
    powers = band_powers(samples)
    decibels = 10 * np.log10(powers + RANGE * powers.max())
    level = decibels[:, SPEECH_BANDS].mean(1)
    background = decibels[level.argsort()[: max(3, len(level) // 8)]].mean(0)
    speech = decibels[level >= np.quantile(level, [0.1, 0.95]).mean()].mean(0)
    return np.concatenate([background, speech]) - speech.mean()
