"""Conversations through the shipped model: a session's cost, word errors, and a long recording.

It reads the corpora in the folder that SPEAKERGRAPH_DATA names.
"""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import soundfile

from benchmarks.calls import mixed, read_clips, splice
from benchmarks.timing import Row, race
from speakergraph import EmotionRecognizer, summarise
from speakergraph.audio.clip import SAMPLE_RATE, Clip
from speakergraph.audio.decoding import decode

UTTERANCES, TIMED = 500, 15


def run(quick: bool) -> list[Row]:
    starts = np.arange(100.0 if quick else 10_000)
    table = pd.DataFrame(
        {"start": starts, "end": starts + 1, "speaker": (starts % 4).astype(str), "p_sad": 1.0}
    )
    seconds = race({"ours": lambda: summarise(table.assign(prediction="sad"))}, rounds=1)
    rows: list[Row] = [{"case": f"a summary of {len(table)} generated rows", "ours_s": seconds["ours"]}]
    if quick or "SPEAKERGRAPH_DATA" not in os.environ:
        return rows
    data = Path(os.environ["SPEAKERGRAPH_DATA"])
    with TemporaryDirectory() as folder:
        long = [long_recording(write_recording(data, Path(folder), minutes)) for minutes in (10, 60)]
    return [*rows, session(data, named=True), session(data, named=False), *word_errors(data), *long]


def session(data: Path, named: bool) -> Row:
    """The same clips about the 500th place of a session, as a session's first, and alone through predict."""
    table = read_clips(data / "crema-d", ["test"])[:UTTERANCES].sample(frac=1, random_state=0)
    clips = [decode(Clip(path)) for path in table["path"]]
    speakers = ["caller" if named else None] * len(clips)
    recognizer = EmotionRecognizer.load()
    live, fresh, seconds = recognizer.session(), recognizer.session(memory=1), []
    for place, (clip, speaker) in enumerate(zip(clips, speakers, strict=True)):
        began = time.perf_counter()
        last = live.add(clip, speaker)
        if place >= UTTERANCES - TIMED:
            marks = [began, time.perf_counter()]
            fresh.add(clip, speaker)
            marks.append(time.perf_counter())
            recognizer.predict(clip)
            seconds.append(np.diff([*marks, time.perf_counter()]))
    expected = (
        recognizer.predict(pd.DataFrame({"path": clips, "speaker": speakers})).iloc[-1].filter(regex="^p_")
    )
    late, first, lone = np.array(seconds).T
    return {
        "case": f"a session's 500th utterance, {'with' if named else 'without'} its speaker",
        "ours_s": np.median(late),
        "over_first": np.median(late / first),
        "over_predict": np.median(late / lone),
        "difference": float((last[expected.index] - expected).abs().max()),
    }


def word_errors(data: Path) -> Iterator[Row]:
    """On the phone call, less case and punctuation."""
    import jiwer

    def plain(texts: pd.Series) -> str:
        return re.sub(r"[^\w' ]", " ", " ".join(texts).lower())

    lines = (data / "conversations/phone.stm").read_text().splitlines()
    truth = pd.DataFrame([line.split(maxsplit=5)[3:] for line in lines], columns=["start", "end", "text"])
    path, recognizer = data / "conversations/phone.flac", EmotionRecognizer.load()
    for case, rows in {"found": path, "true": truth[["start", "end"]].assign(path=path)}.items():
        words = plain(recognizer.predict(rows, alone=True, transcribe=True)["text"])
        error = jiwer.wer(plain(truth["text"]), words)
        yield {
            "case": f"word errors on {case} turns",
            "words": len(plain(truth["text"]).split()),
            "error": error,
        }


def write_recording(data: Path, folder: Path, minutes: int) -> Path:
    """A generated call of four speakers. After ten minutes their clips run out, and it repeats."""
    rng, path = np.random.default_rng(0), folder / f"{minutes} minutes.flac"
    channels = splice(read_clips(data / "crema-d", ["test"]), 4, 150, None, rng)[0]
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as file:
        for _, minute in zip(range(minutes), cycle(range(len(channels) // (60 * SAMPLE_RATE))), strict=False):
            file.write(mixed(channels[minute * 60 * SAMPLE_RATE :][: 60 * SAMPLE_RATE], rng).clip(-1, 1))
    return path


def long_recording(path: Path) -> Row:
    """The whole command, with an empty cache."""
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "speakergraph", "predict", path, "--out", f"{folder}/out.csv"]
        began = time.perf_counter()
        usage = os.wait4(subprocess.Popen(command, env=os.environ | {"SPEAKERGRAPH_CACHE": folder}).pid, 0)[2]
        seconds, rows = time.perf_counter() - began, pd.read_csv(f"{folder}/out.csv")
    return {
        "case": f"predict on {path.stem}",
        "ours_s": seconds,
        "processor_s": usage.ru_utime + usage.ru_stime,
        "peak_gb": usage.ru_maxrss / 1e6,
        "speakers": rows["speaker"].nunique(),
    }
