"""Short-time power spectra and mel filters, shared by the log-mel, Whisper and MFCC front ends."""

from functools import cache

import numpy as np
import torch

from speakergraph.audio.clip import SAMPLE_RATE

HOP = 160  # 10 ms
N_FFT = 400  # 25 ms
_FRAMES_AT_ONCE = 512  # their spectra stay in the processor's cache


@cache
def mel_filters(n_mels: int, fmin: float = 0.0, fmax: float = 8000.0, n_fft: int = N_FFT) -> np.ndarray:
    """``[n_fft // 2 + 1, n_mels]`` triangles of equal area on Slaney's scale, as librosa and Whisper use."""
    step = np.log(6.4) / 27  # the scale is linear up to 1 kHz, which is 15 mel, and logarithmic above

    def mel(hertz: float) -> float:
        return hertz * 0.015 if hertz < 1000 else 15 + np.log(hertz / 1000) / step

    mels = np.linspace(mel(fmin), mel(fmax), n_mels + 2)
    corners = np.where(mels < 15, mels / 0.015, 1000 * np.exp((mels - 15) * step))
    low, peak, high = corners[:-2], corners[1:-1], corners[2:]
    bins = np.fft.rfftfreq(n_fft, 1 / SAMPLE_RATE)[:, None]
    triangles = np.minimum((bins - low) / (peak - low), (high - bins) / (high - peak)).clip(min=0)
    return (triangles * 2 / (high - low)).astype(np.float32)


@cache
def _hann(n_fft: int) -> torch.Tensor:
    return torch.hann_window(n_fft)


def mel_power(samples: np.ndarray, filters: np.ndarray, hop: int = HOP) -> np.ndarray:
    """Power in each band: ``[1 + len(samples) // hop, bands]``, float32.

    Frames are centred, with the ends reflected, under a periodic Hann window as long as the transform.

    Args:
        samples: ``[S]`` at 16 kHz.
        filters: ``[n_fft // 2 + 1, bands]``, such as :func:`mel_filters` gives. It sets the frame length.
        hop: Samples between frames.
    """
    n_fft = 2 * (len(filters) - 1)
    padded = np.pad(np.asarray(samples, np.float32), n_fft // 2, mode="reflect")
    frames = torch.from_numpy(padded).unfold(0, n_fft, hop)
    power = np.empty((len(frames), filters.shape[1]), np.float32)
    for first in range(0, len(frames), _FRAMES_AT_ONCE):
        part = slice(first, first + _FRAMES_AT_ONCE)
        magnitudes = np.abs(torch.fft.rfft(frames[part] * _hann(n_fft)).numpy())
        power[part] = product(np.square(magnitudes, out=magnitudes), filters)
    return power


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """``left @ right`` on torch's threads.

    numpy's BLAS has a pool of its own. Both pools spin between calls, so code that alternates between them
    can wait milliseconds for a core each time.
    """
    return (torch.from_numpy(left) @ torch.from_numpy(right)).numpy()
