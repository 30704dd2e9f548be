"""Who spoke when: errors and speed beside senko, on generated calls and on real talk.

It reads the corpora in the folder that SPEAKERGRAPH_DATA names. senko is left out unless it is installed.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import soundfile
import torch

from benchmarks.calls import MUSIC, mixed, read_clips, splice, with_bleed
from benchmarks.timing import Row, against_peer, race
from speakergraph import EmotionRecognizer, diarise
from speakergraph.audio.clip import SAMPLE_RATE
from speakergraph.corpus.turns import read_turns, write_rttm
from speakergraph.voice.window_clustering import Windows, speaker_centres

# None of these speakers guided a choice.
CORPORA = {"crema-d": ["test"], "emovo": [], "nemo": []}
CALLS, CALLS_FOR_PEER, CALLS_FOR_EMOTION, CALLS_ON_CHANNELS, SOLOS = 18, 3, 6, 6, 12
Call = tuple[np.ndarray, pd.DataFrame]


def run(quick: bool) -> list[Row]:
    rows = [_clustering(100 if quick else 45_000)]
    if quick or "SPEAKERGRAPH_DATA" not in os.environ:
        return rows
    data = Path(os.environ["SPEAKERGRAPH_DATA"])
    for name in CORPORA:
        rows += [*spliced(data, name), solos(data, name), emotion(data, name)]
    return [*rows, *real_talk(data), *speed(data)]


def _clustering(count: int) -> Row:
    rng = np.random.default_rng(0)
    voice = rng.normal(size=(8, 192))[rng.integers(8, size=count)] + rng.normal(size=(count, 192))
    voice = (voice / np.linalg.norm(voice, axis=1, keepdims=True)).astype(np.float32)
    windows = Windows(voice, np.arange(count), np.full(count, 1.5), np.zeros(count))
    seconds = race({"ours": lambda: speaker_centres(windows)}, rounds=1)
    return {"case": f"grouping {count} generated windows", "ours_s": seconds["ours"]}


def calls(data: Path, name: str, count: int) -> Iterator[Call]:
    """Calls of two, three and four speakers in turn, with 6 to 10 turns for each."""
    clips, tunes = read_clips(data / name, CORPORA[name]), sorted(data.glob("non-speech/audio/music-*"))
    for number in range(count):
        rng, speakers = np.random.default_rng(number), 2 + number % 3
        yield splice(
            clips, speakers, rng.integers(6 * speakers, 10 * speakers), tunes[number % len(tunes)], rng
        )


def _mono(channels: np.ndarray) -> np.ndarray:
    return mixed(channels, np.random.default_rng(0))


def error_rate(pairs: Sequence[tuple[pd.DataFrame, pd.DataFrame]]) -> float:
    """Over all pairs of true and found turns, with 0.25 s forgiven round each boundary, and no overlap."""
    from pyannote.core import Annotation, Segment, Timeline
    from pyannote.metrics.diarization import DiarizationErrorRate

    def annotation(turns: pd.DataFrame) -> Annotation:
        spoken = turns[turns["speaker"] != MUSIC].itertuples()
        return Annotation.from_records(
            (Segment(turn.start, turn.end), turn.Index, turn.speaker) for turn in spoken
        )

    metric = DiarizationErrorRate(collar=0.5, skip_overlap=True)
    for pair in pairs:
        metric(*map(annotation, pair), uem=Timeline([Segment(0, max(pd.concat(pair)["end"]))]))
    return abs(metric)


def _scored(case: str, pairs: Sequence[tuple[pd.DataFrame, pd.DataFrame]]) -> Row:
    counts = [len({*truth["speaker"]} - {MUSIC}) == found["speaker"].nunique() for truth, found in pairs]
    row = {"case": case, "recordings": len(pairs), "error": error_rate(pairs), "count_right": np.mean(counts)}
    music = [_overlaps(truth[truth["speaker"] == MUSIC], found).sum() for truth, found in pairs]
    seconds = sum((truth["end"] - truth["start"])[truth["speaker"] == MUSIC].sum() for truth, _ in pairs)
    return row | ({"music_scored": sum(music) / seconds} if seconds else {})


def _overlaps(truth: pd.DataFrame, found: pd.DataFrame) -> np.ndarray:
    (start, end), (first, last) = (turns[["start", "end"]].to_numpy(float).T for turns in (truth, found))
    return (np.minimum(end[:, None], last) - np.maximum(start[:, None], first)).clip(min=0)


def _senko() -> Callable[[np.ndarray], pd.DataFrame] | None:
    if not find_spec("senko"):
        return None
    import senko

    threads, diariser = torch.get_num_threads(), senko.Diarizer(device="cpu", warmup=False)
    diariser.logical_cores = threads
    torch.set_num_threads(threads)

    def turns(samples: np.ndarray) -> pd.DataFrame:
        with TemporaryDirectory() as folder:
            soundfile.write(path := f"{folder}/call.wav", samples, SAMPLE_RATE)
            result = diariser.diarize(path) or {}
        return pd.DataFrame(result.get("merged_segments", []), columns=["start", "end", "speaker"])

    return turns


def spliced(data: Path, name: str) -> Iterator[Row]:
    ours, apart, theirs, peer = [], [], [], _senko()
    for number, (channels, truth) in enumerate(calls(data, name, CALLS)):
        ours.append((truth, diarise(_mono(channels))))
        if number < CALLS_ON_CHANNELS:
            apart.append((truth, diarise(with_bleed(channels, np.random.default_rng(0)))))
        if peer and number < CALLS_FOR_PEER:
            theirs.append((truth, peer(_mono(channels))))
    yield _scored(f"generated calls of {name}", ours)
    yield _scored(f"generated calls of {name}, a party on each channel", apart)
    if peer:
        yield _scored(f"the first calls of {name}", ours[:CALLS_FOR_PEER])
        yield _scored(f"the first calls of {name}, by senko", theirs)


def solos(data: Path, name: str) -> Row:
    """One speaker who goes through every emotion twice."""
    clips, pairs = read_clips(data / name, CORPORA[name]), []
    for number, speaker in enumerate(np.resize(clips["speaker"].unique(), SOLOS)):
        own = clips[clips["speaker"] == speaker]
        channels, truth = splice(own, 1, 2 * own["emotion"].nunique(), None, np.random.default_rng(number))
        pairs.append((truth, diarise(_mono(channels))))
    return _scored(f"generated solos of {name}", pairs)


def emotion(data: Path, name: str) -> Row:
    """The share of speech that the shipped model gets right, of that whose emotion it knows."""
    recognizer, right, total = EmotionRecognizer.load(), np.zeros(2), 0.0
    for channels, truth in calls(data, name, CALLS_FOR_EMOTION):
        with TemporaryDirectory() as folder:
            write_rttm(truth[truth["speaker"] != MUSIC].assign(path="call"), path := f"{folder}/call.rttm")
            results = [recognizer.predict(_mono(channels), turns=turns) for turns in (None, path)]
        known = truth[truth["emotion"].isin(recognizer.emotions_)]
        total += (known["end"] - known["start"]).sum()
        right += [
            _overlaps(known, rows)[known[["emotion"]].to_numpy() == rows["prediction"].to_numpy()].sum()
            for rows in results
        ]
    found, given = right / total
    return {"case": f"emotion on calls of {name}", "found": found, "given": given, "ratio": found / given}


def real_talk(data: Path) -> Iterator[Row]:
    files = sorted(data.glob("conversations/*.flac"))
    recordings = [
        (read_turns(path.with_suffix(".rttm")), soundfile.read(path, dtype="float32")[0]) for path in files
    ]
    for case, find in {"real talk": diarise, "real talk, by senko": _senko()}.items():
        if find:
            yield _scored(case, [(truth, find(samples)) for truth, samples in recordings])


def speed(data: Path) -> Iterator[Row]:
    """Both have their models loaded, and neither has a cache."""
    if peer := _senko():
        samples = _mono(list(calls(data, "crema-d", 3))[-1][0])
        seconds = race({"ours": lambda: diarise(samples), "peer": lambda: peer(samples)}, rounds=2)
        row = against_peer(
            f"a call of {len(samples) // SAMPLE_RATE} s", "senko", seconds["ours"], seconds["peer"]
        )
        yield row | {"times_real_time": len(samples) / SAMPLE_RATE / seconds["ours"]}
