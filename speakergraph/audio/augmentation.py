"""Copies of a clip as it might have been recorded elsewhere."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import soxr
import torch

from speakergraph.audio.clip import SAMPLE_RATE, Clip
from speakergraph.audio.decoding import decode
from speakergraph.audio.degradation import random_channels
from speakergraph.audio.files import media_files
from speakergraph.audio.level import is_silent, levelled
from speakergraph.errors import InputError
from speakergraph.storage import StrPath, file_digest

# The share of scenes that have each.
_ROOM, _BACKGROUND, _CHANNEL, _TELEPHONE, _CODEC = 0.5, 0.35, 0.7, 0.35, 0.35
_MOST_SPEED_CHANGE = 0.06
_LONGEST_MARGIN = SAMPLE_RATE // 5
_LONGEST_SOUND_SECONDS = 60
_CODECS = (("libopus", 16_000, 12_000), ("libmp3lame", 16_000, 16_000), ("pcm_mulaw", 8_000, 64_000))


@dataclass(frozen=True)
class Augmentation:
    """Puts speech in random scenes: a speed, a room, a background, a microphone, a line, a codec and a level.

    Args:
        rooms: A folder of impulse responses, to use beside generated ones.
        backgrounds: A folder of noise and music to put under the speech, beside generated chords.
    """

    rooms: StrPath | None = None
    backgrounds: StrPath | None = None

    @cached_property
    def _files(self) -> list[list[Path]]:
        files = [media_files(Path(folder)) if folder else [] for folder in (self.rooms, self.backgrounds)]
        for folder, found in zip((self.rooms, self.backgrounds), files, strict=True):
            if folder and not found:
                raise InputError(f"{folder} holds no audio file. Give a folder of recordings.")
        return files

    @cached_property
    def settings(self) -> dict[str, Any]:
        return {
            "version": 1,
            "sounds": [zlib.crc32("".join(map(file_digest, files)).encode()) for files in self._files],
        }

    def __call__(self, samples: np.ndarray, speech: slice, scene: int) -> np.ndarray:
        """The ``speech`` of a clip, with a little of what surrounds it. One ``scene`` is one set-up."""
        setup = np.random.default_rng(scene)
        chance = np.random.default_rng([scene, zlib.crc32(samples.tobytes())])
        first, stop, _ = speech.indices(len(samples))
        before, after = (chance.random(2) ** 2 * _LONGEST_MARGIN).astype(int)
        speed = 1 + _MOST_SPEED_CHANGE * setup.uniform(-1, 1)
        samples = levelled(soxr.resample(samples[max(first - before, 0) : stop + after], speed, 1.0), 0.1)
        in_room, has_background, has_channel, on_telephone, is_coded = setup.random(5) < (
            _ROOM,
            _BACKGROUND,
            _CHANNEL,
            _TELEPHONE,
            _CODEC,
        )
        if in_room:
            samples = levelled(_convolved(samples, self._room(setup)), 0.1)
        if has_background:
            background = self._background(setup)
            background = np.resize(np.roll(background, chance.integers(len(background))), len(samples))
            samples = samples + background * np.float32(10 ** (-setup.uniform(8, 25) / 20))
        if has_channel:
            samples = random_channels(torch.tensor(samples)[None], torch.Generator().manual_seed(scene))[
                0
            ].numpy()
        if on_telephone:
            samples = soxr.resample(soxr.resample(samples, SAMPLE_RATE, 8000), 8000, SAMPLE_RATE)
        samples = levelled(samples, 10 ** setup.uniform(-2, -0.5)).clip(-1, 1)
        if is_coded:
            samples = _coded(samples, *_CODECS[setup.integers(len(_CODECS))])
        return np.round(samples * 32768) / np.float32(32768)

    def _room(self, setup: np.random.Generator) -> np.ndarray:
        if self._files[0] and setup.random() < 0.4:
            response = _sound(self._files[0][setup.integers(len(self._files[0]))])
            response = response[np.abs(response).argmax() :][:SAMPLE_RATE]
        else:
            seconds = np.arange(SAMPLE_RATE) / SAMPLE_RATE
            response = np.convolve(setup.normal(size=SAMPLE_RATE), np.ones(setup.integers(1, 4)), "same")
            response *= 1e-3 ** (seconds / setup.uniform(0.15, 0.8))
        response = response / np.linalg.norm(response)
        response[0] += 10 ** setup.uniform(
            -0.2, 0.7
        )  # the direct sound: a speaker near the microphone or far
        return response.astype(np.float32)

    def _background(self, setup: np.random.Generator) -> np.ndarray:
        if self._files[1]:
            return levelled(_sound(self._files[1][setup.integers(len(self._files[1]))]), 0.1)
        seconds = np.arange(int(setup.uniform(0.2, 0.8) * SAMPLE_RATE), dtype=np.float32) / SAMPLE_RATE
        notes = 110 * 2 ** (setup.integers(0, 30, (6, 3, 1)) / 12) * np.arange(1, 5)
        chords = np.sin(2 * np.pi * notes.astype(np.float32)[..., None] * seconds).sum(axis=(1, 2))
        return levelled((chords * np.exp(-3 * seconds)).ravel(), 0.1)


def _sound(path: Path) -> np.ndarray:
    if is_silent(samples := decode(Clip(path, end=_LONGEST_SOUND_SECONDS))):
        raise InputError(f"{path} is silent, so it cannot be a room or a background. Remove it.")
    return samples


def _convolved(samples: np.ndarray, response: np.ndarray) -> np.ndarray:
    from scipy.signal import fftconvolve

    return fftconvolve(samples, response[: len(samples)])[: len(samples)]


def _coded(samples: np.ndarray, codec: str, rate: int, bits: int) -> np.ndarray:
    """The samples after a trip through a lossy codec."""
    import io

    import av

    file = io.BytesIO()
    with av.open(file, "w", "nut") as container:
        stream: Any = container.add_stream(codec, rate=rate, layout="mono", bit_rate=bits)
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate = SAMPLE_RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])
    file.seek(0)
    resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
    with av.open(file, "r") as container:
        pieces = [piece for frame in container.decode(audio=0) for piece in resampler.resample(frame)]
    return np.concatenate([piece.to_ndarray()[0] for piece in pieces])
