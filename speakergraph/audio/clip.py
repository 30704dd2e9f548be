"""A stretch of audio: in a file, or in memory."""

import os
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from speakergraph.errors import InputError

SAMPLE_RATE = 16_000
MOST_CHANNELS = 64


@dataclass(frozen=True, eq=False)
class Waveform:
    """Float32 ``samples`` of shape ``[n, channels]``, and their ``rate`` in Hz."""

    samples: np.ndarray
    rate: int


@dataclass(frozen=True)
class Clip:
    """A recording, or the part of it from ``start`` to ``end`` seconds.

    Attributes:
        path: The file; for audio in memory, what to call it.
        origin: Where the clip was named, such as a manifest's row, for messages.
        channel: The one channel to hear, counted from 0. By default all are mixed.
        waveform: The recording, if it is in memory.
    """

    path: Path
    start: float | None = None
    end: float | None = None
    origin: str = field(default="", compare=False)
    channel: int | None = None
    waveform: Waveform | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path))

    def __str__(self) -> str:
        return f"{self.origin}: {self.path}" if self.origin else str(self.path)


Audio = str | os.PathLike[str] | Clip | np.ndarray | tuple[Any, int]


def is_in_memory(audio: object) -> bool:
    """Whether ``audio`` is ``(samples, rate)`` or a bare array of samples."""
    if isinstance(audio, tuple):
        return len(audio) == 2 and isinstance(audio[1], Real)
    return (
        hasattr(audio, "__array__") and not hasattr(audio, "iloc") and np.asarray(audio).dtype.kind in "fiu"
    )


def as_clip(audio: Audio, name: str = "the clip") -> Clip:
    """A file, or samples ``[n]`` or ``[n, channels]`` with their rate, as a clip. A bare array is 16 kHz."""
    if isinstance(audio, Clip):
        return audio
    if isinstance(audio, str | os.PathLike):
        return Clip(Path(audio))
    if not is_in_memory(audio):
        raise InputError(f"{name} is a {type(audio).__name__}. Give a file, or (samples, rate).")
    given, rate = audio if isinstance(audio, tuple) else (audio, SAMPLE_RATE)
    samples = np.asarray(given)
    if samples.ndim not in (1, 2) or (samples.ndim == 2 and not 0 < samples.shape[1] <= MOST_CHANNELS):
        raise InputError(f"{name} has shape {samples.shape}. Give samples as [n] or [n, channels].")
    if samples.dtype in (np.int16, np.int32):  # as soundfile and scipy read PCM
        samples = samples / -float(np.iinfo(samples.dtype).min)
    elif samples.dtype.kind != "f":
        raise InputError(f"{name} holds {samples.dtype}. Give floats from -1 to 1, int16 or int32.")
    channels = samples.astype(np.float32, copy=False)
    return Clip(
        Path(name), waveform=Waveform(channels[:, None] if samples.ndim == 1 else channels, round(rate))
    )


def as_clips(audio: Any) -> list[Clip]:
    """One clip or several, each as :func:`as_clip` takes it."""
    is_one = isinstance(audio, str | os.PathLike | Clip) or is_in_memory(audio)
    return [as_clip(item, f"clip {place}") for place, item in enumerate([audio] if is_one else audio, 1)]
