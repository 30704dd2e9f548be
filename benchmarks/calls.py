"""Generated calls, spliced from the acted clips of one corpus, with their true turns."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from speakergraph.audio.clip import SAMPLE_RATE, Clip
from speakergraph.audio.decoding import decode
from speakergraph.audio.detection import find_speech
from speakergraph.audio.level import levelled

MUSIC, MUSIC_SECONDS = "music", 15
TURN_SECONDS, GAP_SECONDS = (2, 6), (0.1, 0.8)
BLEED, HISS = 0.05, 3e-4


def read_clips(folder: Path, splits: Sequence[str] = ()) -> pd.DataFrame:
    clips = pd.read_csv(folder / "manifest.csv", dtype=str)
    clips["path"] = [folder / path for path in clips["path"]]
    return clips[clips["split"].isin(splits)] if splits else clips


@lru_cache(maxsize=2000)
def _speech(path: Path) -> np.ndarray:
    samples = decode(Clip(path))
    return samples[find_speech([samples])[0] or slice(0)]


def splice(
    clips: pd.DataFrame, speakers: int, turns: int, music: Path | None, rng: np.random.Generator
) -> tuple[np.ndarray, pd.DataFrame]:
    """Return samples ``[n, speakers]`` with a speaker on each channel, and the turns, the music among them.

    A turn is in one emotion, and each speaker goes through all of theirs in a random order. No clip is used
    twice, so a call ends early if a speaker runs out. The music is on the first channel.
    """
    names = rng.choice(clips["speaker"].unique(), speakers, replace=False)
    unused = [
        [
            (emotion, list(rng.permutation(rows["path"])))
            for emotion, rows in clips[clips["speaker"] == name]
            .sample(frac=1, random_state=rng)
            .groupby("emotion", sort=False)
        ]
        for name in names
    ]
    parts, channel = [], -1
    for turn in range(turns):
        others = [other for other in range(speakers) if other != channel or speakers == 1]
        channel = turn if turn < speakers else rng.choice(others)
        if not unused[channel]:
            break
        (emotion, paths), samples = unused[channel].pop(0), np.zeros(0, np.float32)
        wanted = rng.uniform(TURN_SECONDS[0], TURN_SECONDS[1] - 1.5) * SAMPLE_RATE
        while paths and len(samples) < wanted:
            samples = np.concatenate([samples, _speech(paths.pop())])
        unused[channel] += [(emotion, paths)] if paths else []
        if len(samples) >= TURN_SECONDS[0] * SAMPLE_RATE:
            parts.append((samples[: TURN_SECONDS[1] * SAMPLE_RATE], channel, names[channel], emotion))
    if music:
        first = rng.integers(MUSIC_SECONDS * SAMPLE_RATE)
        tune = levelled(decode(Clip(music))[first : first + MUSIC_SECONDS * SAMPLE_RATE], 0.05)
        parts.insert(len(parts) // 2, (tune, 0, MUSIC, ""))
    blocks, rows, reached = [], [], 0
    for samples, channel, name, emotion in parts:
        gap = round(rng.uniform(*GAP_SECONDS) * SAMPLE_RATE)
        blocks.append(np.zeros((gap + len(samples), speakers), np.float32))
        blocks[-1][gap:, channel] = samples
        start, reached = reached + gap, reached + len(blocks[-1])
        rows.append((start / SAMPLE_RATE, reached / SAMPLE_RATE, name, emotion))
    return np.concatenate(blocks), pd.DataFrame(rows, columns=["start", "end", "speaker", "emotion"])


def mixed(channels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One channel, with a faint hiss."""
    return channels.sum(axis=1) + HISS * rng.standard_normal(len(channels), np.float32)


def with_bleed(channels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each channel also gets the others, 26 dB down, and a faint hiss."""
    others = channels.sum(axis=1, keepdims=True) - channels
    return channels + BLEED * others + HISS * rng.standard_normal(channels.shape, np.float32)
