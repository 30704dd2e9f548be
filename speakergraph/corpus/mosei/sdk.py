"""Sentences from computational sequences, one step a word, read one video at a time."""

import logging
import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from speakergraph.corpus.mosei.alignment import mean_frames, members, overlaps, usable_frames
from speakergraph.corpus.mosei.labels import read_labels, sequence_labels
from speakergraph.corpus.mosei.sentences import FEATURE_SETS, Sentence, Source, Tally, feature_width
from speakergraph.corpus.mosei.sequences import Sequence, open_sequences
from speakergraph.corpus.mosei.voices import COVAREP_WIDTH, voice_terms
from speakergraph.errors import InputError, some

logger = logging.getLogger(__name__)

PAUSE = "sp"
MOST_THREADS = 4


def open_sdk(
    path: Path,
    files: list[Path],
    labels: Path | None,
    wanted: Collection[str] | None,
    tally: Tally,
    stack: ExitStack,
) -> Source:
    """Open ``files``, which were found at ``path``, until ``stack`` closes.

    Args:
        path: What the user named, for messages.
        files: .csd files, raw or aligned to the sentences, or one HDF5 file of several sequences.
        labels: A label file to use in place of the one among ``files``.
        wanted: The feature sets to read. With None, the best of each modality.
        tally: Counts what is dropped and filled.
        stack: Owns the open files.
    """
    sequences = open_sequences(files, stack)
    if labels is None and "labels" not in sequences:
        raise InputError(
            f"{path} has no label sequence. Give the folder with all the files, or add `labels`."
        )
    table = read_labels(labels) if labels else sequence_labels(sequences["labels"])
    if "words" not in sequences and "GloVe" not in sequences:
        raise InputError(
            f"{path} has no words to align to. Add CMU_MOSEI_TimestampedWords.csd to the folder."
        )

    feature_sets = {}
    for modality, names in FEATURE_SETS.items():
        held = [name for name in names if name in sequences and (wanted is None or name in wanted)]
        if held:
            feature_sets[modality] = held[0]
    used = {name: sequences[name] for name in sequences if name in {"words", *feature_sets.values()}}
    if "words" not in used:
        used["GloVe"] = sequences["GloVe"]
        logger.warning(
            "%s has no words file, so the word vectors that are all zero are taken for pauses.", path
        )
    if len({sequence.aligned for sequence in used.values()}) > 1:
        aligned = some(sequence.path for sequence in used.values() if sequence.aligned)
        raise InputError(
            f"{path} mixes raw files with aligned ones ({aligned}). Keep each kind in its own folder."
        )

    # Aligned features belong to labels from elsewhere only if their times agree.
    reader = _Reader(used, feature_sets, tally, checks_times=bool(labels) or not sequences["labels"].aligned)
    reader.check(table)
    ids, spans = table["id"].to_numpy(), table[["start", "end"]].to_numpy()
    video_of = table["video_id"].to_numpy()
    groups = np.split(np.arange(len(table)), np.flatnonzero(video_of[1:] != video_of[:-1]) + 1)
    videos = (partial(reader.video, video_of[rows[0]], ids[rows], spans[rows]) for rows in groups)
    widths = {modality: feature_width(used[name].width) for modality, name in feature_sets.items()}
    return Source(table, feature_sets, widths, "words" in used, _in_threads(videos, stack))


@dataclass
class _Words:
    """An entry's words. ``spoken`` marks the rows that are no pause."""

    count: int
    spoken: np.ndarray
    times: np.ndarray | None
    text: np.ndarray


class _Reader:
    def __init__(
        self, sequences: dict[str, Sequence], feature_sets: dict[str, str], tally: Tally, checks_times: bool
    ) -> None:
        self.sequences, self.feature_sets, self.tally = sequences, feature_sets, tally
        self.reference = sequences.get("words") or sequences["GloVe"]
        self.checks_times = checks_times

    def check(self, table: pd.DataFrame) -> None:
        """Say, before the long work, what the files do not have in common."""
        keys = set(table["id" if self.reference.aligned else "video_id"])
        for sequence in self.sequences.values():
            if not keys & sequence.widths.keys():
                raise InputError(
                    f"{sequence.path} has none of the labelled ids, such as {min(keys)}; it has "
                    f"{some(sequence.widths, 3)}. The files must be of one corpus."
                )
        for key in self.reference.keys - keys:
            self.tally.add("Entries without labels, left out", key)
        for name in self.feature_sets.values():
            sequence = self.sequences[name]
            odd = [f"{key} ({width})" for key, width in sequence.widths.items() if width != sequence.width]
            if odd:
                logger.warning(
                    "%s is %d columns wide, except in %s. Those sentences are kept without %s.",
                    *(sequence.path, sequence.width, some(odd), name),
                )

    def video(self, video: str, ids: np.ndarray, spans: np.ndarray) -> list[Sentence]:
        """Read one video's sentences, given their ids and their times."""
        if self.reference.aligned:
            return [self._entry(key, span[None])[0] for key, span in zip(ids, spans, strict=True)]
        return self._entry(video, spans)

    def _entry(self, key: str, spans: np.ndarray) -> list[Sentence]:
        """Return the sentences that ``spans`` cut from one entry: a video, or a sentence if it is aligned."""
        if key not in self.reference.widths:
            return [Sentence() for _ in spans]
        words = self._words(key)
        rows_of = self._rows_of_sentences(key, words, spans)
        needed = np.unique(np.concatenate(rows_of))
        places = [np.searchsorted(needed, rows) for rows in rows_of]
        sentences = [Sentence(words=" ".join(words.text[rows]).strip(), steps=len(rows)) for rows in rows_of]

        for modality, name in self.feature_sets.items():
            sequence = self.sequences[name]
            if not len(needed) or sequence.widths.get(key) != sequence.width:
                continue
            matrix = self._frames_of_words(sequence, key, words, needed)
            stored, columns = sequence.features_at(key, matrix.indices)
            matrix = sparse.csr_array((matrix.data, columns, matrix.indptr), (len(needed), len(stored)))
            frames = usable_frames(stored)
            means = mean_frames(matrix, frames)[:, -feature_width(sequence.width) :]
            self.tally.add_unusable(
                name, key, frames.unusable[np.bincount(columns, minlength=len(stored)) > 0]
            )
            self.tally.add(
                f"Words without {name} frames, given zeros", key, (np.diff(matrix.indptr) == 0).sum()
            )
            voices = (
                matrix @ voice_terms(frames.values)
                if (name, sequence.width) == ("COVAREP", COVAREP_WIDTH)
                else None
            )
            for sentence, steps in zip(sentences, places, strict=True):
                sentence.features[modality] = means[steps]
                if voices is not None:
                    sentence.voice = voices[steps].sum(axis=0)
        return sentences

    def _words(self, key: str) -> _Words:
        if "words" in self.sequences:
            text = self.reference.words(key)
            spoken = text != PAUSE
        else:
            spoken = np.count_nonzero(self.reference.features(key), axis=1) > 0
            text = np.full(len(spoken), "")
        return _Words(len(text), spoken, self.reference.intervals(key), text)

    def _rows_of_sentences(self, key: str, words: _Words, spans: np.ndarray) -> list[np.ndarray]:
        if not self.reference.aligned and words.times is not None:
            with self.reference.reading(key):
                with_pauses = members(overlaps(spans, words.times))
        else:
            with_pauses = [np.arange(words.count)]
            start, end = spans[0]
            times = words.times if self.checks_times else None
            if times is not None and (times[:, 1].min() < start or times[:, 0].max() > end):
                raise InputError(
                    f"{self.reference.path}: {key} lies outside its label's time, {start} to {end} s, so the "
                    "file is not aligned to these labels. Give the raw files."
                )
        rows_of = [rows[words.spoken[rows]] for rows in with_pauses]
        self.tally.add(
            "Pauses dropped from all modalities", key, sum(map(len, with_pauses)) - sum(map(len, rows_of))
        )
        return rows_of

    def _frames_of_words(
        self, sequence: Sequence, key: str, words: _Words, needed: np.ndarray
    ) -> sparse.csr_array:
        """Return ``[needed words, frames]``, which says what frames each word has."""
        times, count = sequence.intervals(key), sequence.length(key)
        if count == words.count and (sequence.aligned or np.array_equal(times, words.times)):  # type: ignore[arg-type]
            return sparse.eye_array(count, dtype=np.float32, format="csr")[needed]
        word_times = words.times
        if times is None or word_times is None:
            # With no times to go by, words and frames are spread evenly over the sentence.
            word_times, times = ((np.arange(n)[:, None] + np.arange(2)) / n for n in (words.count, count))
        with sequence.reading(key):
            return overlaps(word_times[needed], times)


def _in_threads(videos: Iterable[Callable[[], list[Sentence]]], stack: ExitStack) -> Iterator[Sentence]:
    """Yield the videos' sentences in order, with only a few videos in memory."""
    threads = min(os.cpu_count() or 1, MOST_THREADS)
    pool = stack.enter_context(ThreadPoolExecutor(threads))
    pending: deque[Future[list[Sentence]]] = deque()
    for video in videos:
        pending.append(pool.submit(video))
        if len(pending) > 2 * threads:
            yield from pending.popleft().result()
    for future in pending:
        yield from future.result()
