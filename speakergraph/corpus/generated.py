"""Generated data for the demo, the docs and tests. It says nothing about real speech."""

import wave
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from speakergraph.corpus.corpus import Corpus, CorpusWriter
from speakergraph.corpus.table_writing import write_table
from speakergraph.errors import InputError
from speakergraph.storage import StrPath

EMOTIONS = ("anger", "happy", "neutral", "sad")
RATINGS = ("arousal", "valence")
WIDTHS = {"text": 24, "visual": 16, "audio": 12}
_RATE = 16_000
# Pitch as a multiple of the speaker's own, its glide in octaves, loudness, seconds, and a transcript.
_MANNERS = {
    "anger": (1.3, -0.3, 0.4, 0.7, "I have had enough of {}"),
    "neutral": (1.0, 0.0, 0.15, 0.9, "This is about {}"),
    "sad": (0.88, -0.1, 0.06, 1.1, "I really miss {}"),
}
_TOPICS = ("the garden", "my old job", "the weather", "that song", "the journey", "our house")
_VOWELS = np.array(
    [[730, 1090, 2440], [270, 2290, 3010], [300, 870, 2240], [530, 1840, 2480], [570, 840, 2410]]
)


def generate_corpus(
    speakers: int = 120,
    utterances: int = 20,
    widths: Mapping[str, int] = WIDTHS,
    steps: tuple[int, int] = (4, 12),
    multi_label: bool = False,
    seed: int = 0,
    out: StrPath | None = None,
    rated: bool = False,
) -> Corpus:
    """A corpus in which each speaker shifts every modality along the very directions that emotions do.

    One utterance cannot tell a shift from an emotion, but the speaker's other utterances can.

    Args:
        speakers: How many. They are split 60 : 20 : 20 into train, valid and test.
        utterances: How many each speaker has.
        widths: Each modality's width.
        steps: The fewest and the most steps of an utterance.
        multi_label: Let emotions occur together, in place of one of four.
        seed: Fixes everything.
        out: A folder to store the corpus in.
        rated: Give arousal and valence, on a scale from 1 to 7, in place of emotions.
    """
    generator = np.random.default_rng(seed)
    names = RATINGS if rated else EMOTIONS
    count, classes = speakers * utterances, len(names)
    speaker = np.repeat(np.arange(speakers), utterances)
    y: np.ndarray
    if rated:
        y = generator.uniform(1, 7, (count, classes)).astype(np.float32)
    elif multi_label:
        y = (generator.random((count, classes)) < 0.3).astype(np.float32)
    else:
        y = generator.integers(classes, size=count)
    shown = (y - 4) / 2 if rated else y if multi_label else np.eye(classes)[y]
    shared_shift = generator.normal(0, 0.6, (speakers, classes))
    means = {}
    for name, width in widths.items():
        shift = shared_shift + generator.normal(0, 0.5, (speakers, classes))
        latent = shown + shift[speaker] + generator.normal(0, 0.5, (count, classes))
        means[name] = (latent, generator.normal(0, 0.5, (classes, width)))
    voice = generator.normal(size=(speakers, 32))[speaker] + generator.normal(0, 0.35, (count, 32))
    table = pd.DataFrame(
        {
            "id": [f"s{who:03}-{row % utterances:03}" for row, who in enumerate(speaker)],
            "speaker": [f"s{who:03}" for who in speaker],
            "split": _parts(speakers)[speaker],
            **(dict(zip(names, y.T, strict=True)) if rated else {}),
        }
    )
    with CorpusWriter(out, widths, source="the generated corpus") as writer:
        for row, length in enumerate(generator.integers(steps[0], steps[1] + 1, count)):
            writer.add(
                {
                    name: latent[row] @ directions
                    + generator.standard_normal((length, widths[name]), np.float32)
                    for name, (latent, directions) in means.items()
                }
            )
        return writer.finish(
            table,
            identifying=["id", "speaker"],
            emotions=list(names),
            y=y,
            rated=rated,
            voice=(voice / np.linalg.norm(voice, axis=1, keepdims=True)).astype(np.float32),
            front_end={"generated": dict(widths)},
        )


def _parts(speakers: int) -> np.ndarray:
    held = max(1, speakers // 5) if speakers >= 3 else 0
    return np.repeat(["train", "valid", "test"], [speakers - 2 * held, held, held])


def generate_recordings(folder: StrPath, speakers: int = 12, takes: int = 3, seed: int = 0) -> Path:
    """Write ``manifest.csv`` and ``clips/``: a second of synthetic vowels a clip, in three emotions.

    The manifest has ``path``, ``speaker``, ``emotion``, ``split`` and ``text``. Clips are named like
    ``clips/s01_anger_1.wav``. A speaker is a pitch and a vocal tract. An emotion changes the pitch,
    level and pace.

    Args:
        folder: Where to write.
        speakers: How many.
        takes: Clips for each speaker and emotion.
        seed: Fixes everything.

    Returns:
        The manifest's path.
    """
    manifest = Path(folder) / "manifest.csv"
    if taken := [path for path in (manifest, manifest.with_name("clips")) if path.exists()]:
        raise InputError(f"{taken[0]} already exists, and was left as it is. Choose another folder.")
    manifest.with_name("clips").mkdir(parents=True)
    generator = np.random.default_rng(seed)
    rows = []
    for number, split in enumerate(_parts(speakers), 1):
        pitch, tract = generator.uniform(95, 230), generator.uniform(0.85, 1.2)
        timbre = generator.normal(0, 0.8, 16)
        for emotion, (rise, glide, level, seconds, sentence) in _MANNERS.items():
            for take in range(1, takes + 1):
                jitter = generator.normal(1, [0.03, 0.15, 0.05])
                time = np.linspace(0, 1, int(seconds * jitter[2] * _RATE))
                sound = _vowels(pitch * rise * jitter[0] * 2 ** (glide * time), tract, timbre, generator)
                sound = level * jitter[1] * sound + generator.normal(0, 0.001, len(time))
                path = f"clips/s{number:02}_{emotion}_{take}.wav"
                with wave.open(str(manifest.parent / path), "wb") as file:
                    file.setparams((1, 2, _RATE, 0, "NONE", ""))
                    file.writeframes((sound * 32767).astype("<i2").tobytes())
                rows.append(
                    (path, f"s{number:02}", emotion, split, sentence.format(generator.choice(_TOPICS)))
                )
    write_table(pd.DataFrame(rows, columns=["path", "speaker", "emotion", "split", "text"]), manifest)
    return manifest


def _vowels(
    pitch: np.ndarray, tract: float, timbre: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Three syllables on the contour ``pitch``, with a peak of 1."""
    harmonics = np.arange(1, 7600 // pitch.max())
    hertz = harmonics * pitch.mean()
    colour = np.exp(np.interp(hertz, np.linspace(0, 8000, len(timbre)), timbre)) / harmonics
    syllables = []
    for phase in np.array_split(np.cumsum(2 * np.pi * pitch / _RATE), 3):
        formants = tract * generator.choice(_VOWELS)
        gains = colour * (0.05 + (1 / (1 + ((hertz[:, None] - formants) / 120) ** 2)).sum(axis=1))
        syllables.append(
            np.hanning(len(phase)) ** 0.5 * (np.sin(np.outer(phase, harmonics).astype(np.float32)) @ gains)
        )
    sound = np.concatenate(syllables)
    return sound / np.abs(sound).max()
