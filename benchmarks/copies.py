"""How often a resampled, lossy or quieter copy of a clip gets the same emotion from the shipped run."""

import tempfile
from pathlib import Path

import av
import numpy as np
import pandas as pd
import soundfile
import soxr

from benchmarks.timing import Row
from speakergraph.audio.clip import SAMPLE_RATE
from speakergraph.audio.decoding import decode
from speakergraph.corpus.generated import generate_recordings
from speakergraph.corpus.manifest import read_manifest
from speakergraph.emotion.recognizer import EmotionRecognizer

# Name: suffix, sample rate, gain, and for FFmpeg the codec and bit rate.
COPIES: dict[str, tuple[str, int, float, tuple[str, int] | None]] = {
    "FLAC": (".flac", 16_000, 1, None),
    "WAV, 12 dB quieter": (".wav", 16_000, 0.25, None),
    "WAV, 44.1 kHz": (".wav", 44_100, 1, None),
    "WAV, 8 kHz": (".wav", 8_000, 1, None),
    "MP3, 44.1 kHz, 128 kbit/s": (".mp3", 44_100, 1, ("libmp3lame", 128_000)),
    "MP3, 16 kHz, 32 kbit/s": (".mp3", 16_000, 1, ("libmp3lame", 32_000)),
    "AAC, 44.1 kHz, 96 kbit/s": (".m4a", 44_100, 1, ("aac", 96_000)),
    "Ogg Vorbis, 16 kHz": (".ogg", 16_000, 1, None),
    "Opus, 48 kHz, 32 kbit/s": (".opus", 48_000, 1, ("libopus", 32_000)),
}


def run(quick: bool, corpus: Path | None = None) -> list[Row]:
    """Each clip is predicted alone. They are 200 of a manifest's valid part, or else generated ones."""
    recognizer, rows = EmotionRecognizer.load(), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        manifest = read_manifest(corpus or generate_recordings(folder))
        table = (
            manifest.table.query("split == 'valid'")
            if "valid" in set(manifest.table["split"])
            else manifest.table
        )
        chosen = np.random.default_rng(0).permutation(table.index)[: 1 if quick else 200]
        clips = [(decode(manifest.clips[row]).clip(-1, 1) * 32767).round() / 32768 for row in chosen]

        def probabilities(label: str, *form) -> np.ndarray:
            paths = [
                _write(folder / f"{label}-{n}{form[0]}", clip, *form[1:]) for n, clip in enumerate(clips)
            ]
            return recognizer.probabilities(pd.DataFrame({"path": paths}), alone=True)

        original = probabilities("original", ".wav", SAMPLE_RATE, 1, None)
        for number, (case, form) in enumerate(COPIES.items()):
            copy = probabilities(str(number), *form)
            rows.append(
                {
                    "case": case,
                    "clips": f"{len(clips)} {f'of {corpus}' if corpus else 'generated'}",
                    "same_emotion": float((copy.argmax(axis=1) == original.argmax(axis=1)).mean()),
                    "largest_change": float(np.nanmax(np.abs(copy - original))),
                }
            )
    return rows


def _write(path: Path, samples: np.ndarray, rate: int, gain: float, codec: tuple[str, int] | None) -> Path:
    samples = (samples if rate == SAMPLE_RATE else soxr.resample(samples, SAMPLE_RATE, rate)) * gain
    if codec is None:
        soundfile.write(path, (samples * 32768).round().clip(-32768, 32767).astype(np.int16), rate)
        return path
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec[0], rate=rate, layout="mono", bit_rate=codec[1])
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), format="fltp", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path
