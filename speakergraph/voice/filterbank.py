"""Kaldi's log-mel filterbank, with its default options and no dither."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from speakergraph.audio.clip import SAMPLE_RATE

BANDS, WINDOW, HOP, N_FFT = 80, 400, 160, 512
LOWEST_HERTZ = 20.0
PRE_EMPHASIS = 0.97


@cache
def _window_and_filters() -> tuple[Tensor, Tensor]:
    """Povey's window, and ``[N_FFT // 2 + 1, BANDS]`` triangles of height 1 that are straight in mel."""
    low, high = np.log1p(np.array([LOWEST_HERTZ, SAMPLE_RATE / 2]) / 700)
    peaks, step = np.linspace(low, high, BANDS + 2, retstep=True)
    bins = np.log1p(np.fft.rfftfreq(N_FFT, 1 / SAMPLE_RATE) / 700)
    filters = (1 - np.abs(bins[:, None] - peaks[1:-1]) / step).clip(min=0)
    return torch.tensor(np.hanning(WINDOW) ** 0.85).float(), torch.tensor(filters).float()


def filterbank(samples: np.ndarray) -> Tensor:
    """Return ``[frames, BANDS]`` for at least ``WINDOW`` samples at 16 kHz, less each band's mean."""
    window, filters = _window_and_filters()
    frames = torch.tensor(np.ascontiguousarray(samples), dtype=torch.float32).unfold(0, WINDOW, HOP)
    frames = frames - frames.mean(1, keepdim=True)
    padded = frames.new_zeros(len(frames), N_FFT)
    # The window is zero at a frame's first sample, so that one needs no pre-emphasis.
    torch.sub(frames[:, 1:], frames[:, :-1], alpha=PRE_EMPHASIS, out=padded[:, 1:WINDOW]).mul_(window[1:])
    spectra = torch.fft.rfft(padded)
    power = spectra.real.square().addcmul_(spectra.imag, spectra.imag)
    bands = (power @ filters).clamp_(min=torch.finfo(torch.float32).eps).log_()
    return bands - bands.mean(0)
