"""Generated voices that are easy to tell apart. The stored samples depend on these exact signals."""

import numpy as np
import pandas as pd
import soundfile

RATE = 16_000
PITCHES = {"neutral": 1.0, "anger": 1.15}


def voice(speaker, take=0, emotion="neutral", seconds=1.0):
    """Bursts of a buzz through the speaker's own filter, between pauses of faint noise."""
    own, rng = np.random.default_rng([1, speaker]), np.random.default_rng([2, speaker, take, len(emotion)])
    time = np.arange(int(seconds * RATE)) / RATE
    pitch = own.uniform(100, 220) * PITCHES[emotion] * rng.uniform(0.97, 1.03)
    buzz = (pitch * time + 2 * np.sin(2 * np.pi * time + rng.uniform(0, 6))) % 1 - 0.5
    hertz = np.fft.rfftfreq(len(time), 1 / RATE)
    colour = np.exp(
        np.interp(hertz, np.linspace(0, 8000, 24), own.normal(0, 1, 24) + rng.normal(0, 0.15, 24))
    )
    sound = np.fft.irfft(np.fft.rfft(buzz) * colour, len(time)) * (np.sin(4 * np.pi * time) + 0.6).clip(0, 1)
    return (0.3 * sound / np.abs(sound).max() + rng.normal(0, 3e-4, len(time))).astype(np.float32)


def write_voices(folder, speakers=15, tested=3, takes=3):
    """Write ``manifest.csv``, with the last ``tested`` speakers as its test split."""
    rows = []
    for speaker in range(speakers):
        for emotion in PITCHES:
            for take in range(takes):
                path = f"{speaker}_{emotion}_{take}.wav"
                soundfile.write(folder / path, voice(speaker, take, emotion), RATE)
                rows.append(
                    (path, f"s{speaker}", emotion, "test" if speaker >= speakers - tested else "train")
                )
    pd.DataFrame(rows, columns=["path", "speaker", "emotion", "split"]).to_csv(
        folder / "manifest.csv", index=False
    )
    return folder / "manifest.csv"
