"""Simulated rooms, microphones and noise: random ones to train on, and fixed ones to test with."""

import zlib

import numpy as np
import torch
from torch import Tensor

from speakergraph.audio.clip import SAMPLE_RATE

ECHO_SAMPLES = 4096
RANDOM_CHANNEL = "random channel"
TEST_CHANNELS = ("300-3400 Hz", "8 kHz", "noise at 15 dB")


def random_channels(waves: Tensor, generator: torch.Generator, echo_share: float = 0.0) -> Tensor:
    """Give each of ``[N, samples]`` a random tone curve, and at random an echo, a narrower band and noise."""

    def uniform(low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(len(waves), 1, generator=generator, device=waves.device)

    size = 1 << (waves.shape[1] - 1).bit_length()
    hertz = torch.fft.rfftfreq(size, 1 / SAMPLE_RATE, device=waves.device) + 1
    position = torch.pi * (1 + hertz / 200).log() / (1 + hertz[-1] / 200).log()
    decibels = sum(uniform(-4, 4) * (ripples * position).cos() for ripples in (1, 2, 3, 4))
    band = _band_pass(hertz, uniform(20, 400), uniform(3000, 7500), uniform(8, 60))
    gain = 10 ** (decibels / 20) * torch.where(uniform(0, 1) < 0.5, band, 1.0)
    seconds = torch.arange(min(size, ECHO_SAMPLES), device=waves.device) / SAMPLE_RATE
    echo = torch.randn(len(waves), len(seconds), generator=generator, device=waves.device)
    echo *= 1e-3 ** (seconds / uniform(0.05, 0.5))
    echo *= uniform(0.1, 1) * (uniform(0, 1) < echo_share) / echo.norm(dim=1, keepdim=True)
    heard = torch.fft.rfft(waves, size) * gain * (1 + torch.fft.rfft(echo, size))
    noise = torch.randn(heard.shape, generator=generator, device=waves.device, dtype=heard.dtype)
    noise = noise * (hertz + 50) ** -uniform(-0.2, 1).clamp(min=0)
    ratio = 10 ** (-uniform(8, 30) / 20) * (uniform(0, 1) < 0.6) * (size / waves.shape[1]) ** 0.5
    heard = heard + noise * ratio * heard.abs().norm(dim=1, keepdim=True) / noise.abs().norm(
        dim=1, keepdim=True
    )
    return torch.fft.irfft(heard)[:, : waves.shape[1]]


def _band_pass(hertz: Tensor, low: Tensor | float, high: Tensor | float, steepness: Tensor | float) -> Tensor:
    return ((1 + (low / hertz) ** 8) * (1 + (hertz / high) ** steepness)).rsqrt()


def through_channel(samples: np.ndarray, channel: str) -> np.ndarray:
    """Return a clip as heard through a named channel. The same clip always gives the same result."""
    generator = torch.Generator().manual_seed(zlib.crc32(samples.tobytes()))
    wave = torch.tensor(samples)
    if channel == RANDOM_CHANNEL:
        return random_channels(wave[None], generator, echo_share=0.4)[0].numpy()
    if channel == "noise at 15 dB":
        return (wave + torch.randn(len(wave), generator=generator) * samples.std() * 10 ** (-15 / 20)).numpy()
    size = 1 << len(wave).bit_length()
    hertz = torch.fft.rfftfreq(size, 1 / SAMPLE_RATE) + 1
    gain = {"300-3400 Hz": _band_pass(hertz, 300, 3400, 24), "8 kHz": hertz < 4000}[channel]
    return torch.fft.irfft(torch.fft.rfft(wave, size) * gain)[: len(wave)].numpy()
