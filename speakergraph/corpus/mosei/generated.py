"""Generated stand-ins for CMU-MOSEI's files: the real layouts, widths and rates, around made-up values."""

import json
import pickle
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import h5py
import numpy as np
import pandas as pd

from speakergraph.corpus.mosei.alignment import mean_frames, members, overlaps, usable_frames
from speakergraph.corpus.mosei.folds import SDK_FILE
from speakergraph.corpus.mosei.labels import PUBLISHED_RATES
from speakergraph.corpus.mosei.sentences import EMOTIONS
from speakergraph.corpus.splits import PARTS
from speakergraph.corpus.table_writing import write_table
from speakergraph.storage import StrPath

FILES = {
    "All Labels": "CMU_MOSEI_Labels.csd",
    "words": "CMU_MOSEI_TimestampedWords.csd",
    "glove_vectors": "CMU_MOSEI_TimestampedWordVectors.csd",
    "OpenFace_2": "CMU_MOSEI_VisualOpenFace2.csd",
    "COVAREP": "CMU_MOSEI_COVAREP.csd",
}
_FRAMES = {"OpenFace_2": (713, 30), "COVAREP": (74, 100)}  # width, and frames a second
# The first six words give away the six emotions.
_WORDS = np.array(
    [
        *("wonderful", "miserable", "furious", "astonishing", "revolting", "terrifying"),
        *("sp", "sp", "the", "film", "was", "and", "it", "really", "story"),
    ]
)
_FOLD_CYCLE = ("train", "valid", "test", "train", "train", "test")
_SENTENCE_SECONDS, _WORD_SECONDS, _PADDED_STEPS = 4.0, 0.35, 50


@dataclass
class Video:
    """A generated video. ``sequences`` maps each root name to its features and intervals."""

    name: str
    fold: str
    clips: list[int]
    sequences: dict[str, tuple[np.ndarray, np.ndarray]]

    def sentences(self, pauses: bool) -> Iterator[dict[str, tuple[np.ndarray, np.ndarray]]]:
        """Yield each label row's sequences, aligned by word."""
        (words, times), (scores, spans) = self.sequences["words"], self.sequences["All Labels"]
        by_word = {"words": words, "glove_vectors": self.sequences["glove_vectors"][0]}
        for root in _FRAMES:
            frames, intervals = self.sequences[root]
            by_word[root] = mean_frames(overlaps(times, intervals), usable_frames(frames))
        for row, steps in enumerate(members(overlaps(spans, times))):
            steps = steps if pauses else steps[words[steps, 0] != b"sp"]
            aligned = {root: (values[steps], times[steps]) for root, values in by_word.items()}
            yield {**aligned, "All Labels": (scores[[row]], spans[[row]])}


def generate_videos(count: int = 12, seconds: float = 16, seed: int = 0) -> Iterator[Video]:
    """Yield videos whose words, faces and voices show their emotions and their speaker.

    As in the real corpus, some ids are all digits or begin with a dash, label rows overlap and are out of
    time order, the first starts below zero, and COVAREP's column 7 holds ``-inf``.
    """
    rng = np.random.default_rng(seed)
    vectors = rng.standard_normal((len(_WORDS), 300), np.float32) * (_WORDS != "sp")[:, None]
    effects = {root: rng.standard_normal((6, width), np.float32) for root, (width, _) in _FRAMES.items()}
    clips = sorted(range(8, 8 + max(1, int(seconds / _SENTENCE_SECONDS))), key=str)
    starts = (np.array(clips) - 8) * _SENTENCE_SECONDS
    spans = np.column_stack([starts - 0.25, starts + _SENTENCE_SECONDS])
    for number in range(count):
        present = rng.random((len(clips), 6)) < PUBLISHED_RATES + 0.1
        sentiment = rng.integers(-9, 10, (len(clips), 1)) / 3
        scores = np.hstack([sentiment, present * rng.integers(1, 10, present.shape) / 3]).astype(np.float32)

        def shown(intervals: np.ndarray, present: np.ndarray = present) -> np.ndarray:
            sentence = np.minimum(intervals[:, 0] // _SENTENCE_SECONDS, len(clips) - 1).astype(int)
            return present[np.argsort(clips)][sentence]

        edges = np.cumsum(rng.uniform(0.5, 1.5, int(seconds / _WORD_SECONDS) + 1))
        times = _intervals((edges - edges[0]) * seconds / (edges[-1] - edges[0]))
        words = rng.integers(6, len(_WORDS), len(times))
        telling = np.arange(len(times)) % 6
        words = np.where(shown(times)[np.arange(len(times)), telling], telling, words)
        sequences = {
            "All Labels": (scores, spans),
            "words": (_WORDS[words, None].astype("S32"), times),
            "glove_vectors": (vectors[words], times),
        }
        for root, (width, rate) in _FRAMES.items():
            intervals = _intervals(np.arange(int(seconds * rate) + 1) / rate)
            frames = rng.standard_normal((len(intervals), width), np.float32)
            frames += 0.2 * (shown(intervals) @ effects[root]) + 0.5 * rng.standard_normal(width, np.float32)
            sequences[root] = frames, intervals
        face, face_times = sequences["OpenFace_2"]
        face[:, 0], face[:, 1] = 0, face_times[:, 0]
        voice = sequences["COVAREP"][0]
        voice[:, 0] = rng.uniform(90, 250) + 10 * voice[:, 0]
        voice[:, 1] = rng.random(len(voice)) < 0.7
        voice[::97, 7] = -np.inf
        name = (f"{100000 + number}", f"-gen_{number:06}", f"gen{number:08}")[number % 3]
        yield Video(name, _FOLD_CYCLE[number % len(_FOLD_CYCLE)], clips, sequences)


def generate_sdk_folder(
    folder: StrPath, videos: Iterable[Video] | None = None, aligned: bool = False
) -> Path:
    """Write five gzipped .csd files and the fold file into ``folder``, and return it.

    Args:
        folder: It is made if need be.
        videos: By default, those of :func:`generate_videos`.
        aligned: Write one entry a sentence, as the SDK does after aligning.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    folds: dict[str, list[str]] = {part: [] for part in PARTS}
    with ExitStack() as stack:
        roots = {
            root: stack.enter_context(h5py.File(folder / name, "x")).create_group(root)
            for root, name in FILES.items()
        }
        for root, group in roots.items():
            group["metadata/root name"] = [json.dumps(root)]
            group["metadata/dataset name"] = [json.dumps("generated")]
        for video in generate_videos() if videos is None else videos:
            folds[video.fold].append(video.name)
            entries = {video.name: video.sequences}
            if aligned:
                entries = {
                    f"{video.name}[{row}]": entry for row, entry in enumerate(video.sentences(pauses=True))
                }
            for key, entry in entries.items():
                for root, (features, intervals) in entry.items():
                    roots[root].create_dataset(f"data/{key}/features", data=features, compression="gzip")
                    roots[root].create_dataset(f"data/{key}/intervals", data=intervals, compression="gzip")
    (folder / SDK_FILE).write_text("".join(f"standard_{part}_fold = {ids}\n" for part, ids in folds.items()))
    return folder


def generate_pickle(path: StrPath, form: Literal["multibench", "mult", "mmsa"] = "multibench") -> Path:
    """Write :func:`generate_videos`' sentences as one project's pickle, and return its path.

    MulT's and MMSA's hold sentiment only; :func:`generate_table` writes their label file.
    """
    rows: dict[str, list[dict[str, Any]]] = {part: [] for part in PARTS}
    for video in generate_videos():
        for index, entry in enumerate(video.sentences(pauses=False)):
            (scores,), (span,) = entry["All Labels"]
            face = entry["OpenFace_2"][0] if form == "multibench" else entry["OpenFace_2"][0][:, -35:]
            steps = {"text": entry["glove_vectors"][0], "vision": face, "audio": entry["COVAREP"][0]}
            count = len(face)
            before = 1 if form == "mmsa" else _PADDED_STEPS - count
            padding = ((before, _PADDED_STEPS - count - before), (0, 0))
            row: dict[str, Any] = {key: np.pad(values, padding) for key, values in steps.items()}
            if form == "multibench":
                row |= {"id": f"{video.name}[{index}]", "labels": scores[None]}
            elif form == "mult":
                row |= {"id": [video.name, *map(str, span)], "labels": scores[None, :1]}
            else:
                mask = np.arange(_PADDED_STEPS) < count + 2
                row |= {
                    "id": f"{video.name}$_${video.clips[index]}",
                    "regression_labels": scores[0],
                    "text": np.pad(row["text"], ((0, 0), (0, 768 - 300)), constant_values=1),
                    "text_bert": np.stack([mask, mask, 0 * mask]),
                    "raw_text": _transcript(entry),
                }
            rows[video.fold].append(row)
    content = {
        part: {key: np.array([row[key] for row in held]) for key in held[0]} for part, held in rows.items()
    }
    with Path(path).open("xb") as file:
        pickle.dump(content, file)
    return Path(path)


def generate_table(path: StrPath) -> Path:
    """Write :func:`generate_videos`' labels, folds and transcripts as a table, and return its path."""
    rows = [
        [
            video.name,
            index,
            *entry["All Labels"][1][0],
            video.fold,
            *entry["All Labels"][0][0],
            _transcript(entry),
        ]
        for video in generate_videos()
        for index, entry in enumerate(video.sentences(pauses=False))
    ]
    columns = ["video_id", "sdk_index", "start", "end", "fold", "sentiment", *EMOTIONS, "text"]
    write_table(pd.DataFrame(rows, columns=columns), path)
    return Path(path)


def _intervals(edges: np.ndarray) -> np.ndarray:
    return np.column_stack([edges[:-1], edges[1:]])


def _transcript(entry: dict[str, tuple[np.ndarray, np.ndarray]]) -> str:
    return b" ".join(entry["words"][0][:, 0]).decode()
