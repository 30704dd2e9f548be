"""A stretch of speech's typical pitch."""

import numpy as np
from scipy import fft

from speakergraph.audio.clip import SAMPLE_RATE

_DECIMATION = 4
_RATE = SAMPLE_RATE // _DECIMATION
_FRAME, _HOP, _N_FFT = _RATE // 20, _RATE // 40, 288
_LAGS = np.arange(_RATE // 500, _RATE // 65)
_WINDOW = np.hanning(_FRAME).astype(np.float32)
_VOICED, _OCTAVE_COST, _LOUD_SHARE = 0.6, 0.04, 0.01


def _autocorrelation(frames: np.ndarray) -> np.ndarray:
    return fft.irfft(np.abs(fft.rfft(frames, _N_FFT)) ** 2)


_TAPER = _autocorrelation(_WINDOW)[_LAGS] / (_WINDOW @ _WINDOW)


def median_octave(samples: np.ndarray) -> float:
    """The median of log2(Hz) over voiced frames, by autocorrelation (Boersma 1993); NaN if there are none."""
    low = samples[: len(samples) // _DECIMATION * _DECIMATION].reshape(-1, _DECIMATION).mean(axis=1)
    if len(low) < _FRAME:
        return np.nan
    frames = np.lib.stride_tricks.sliding_window_view(low, _FRAME)[::_HOP]
    products = _autocorrelation((frames - frames.mean(axis=1, keepdims=True)) * _WINDOW)
    products = products[products[:, 0] > _LOUD_SHARE * products[:, 0].max()]
    strengths = products[:, _LAGS] / products[:, :1] / _TAPER
    best = (strengths - _OCTAVE_COST * np.log2(_LAGS)).argmax(axis=1)[strengths.max(axis=1) > _VOICED]
    return float(np.median(np.log2(_RATE / _LAGS[best]))) if len(best) else np.nan
