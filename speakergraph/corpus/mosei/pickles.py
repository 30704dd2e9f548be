"""Sentences from the padded arrays that MultiBench, MulT and MMSA publish."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speakergraph.corpus.mosei.alignment import usable_frames
from speakergraph.corpus.mosei.labels import match_labels, named_scores, read_labels, split_key
from speakergraph.corpus.mosei.sentences import EMOTIONS, Sentence, Source, Tally, feature_width
from speakergraph.corpus.mosei.unpickling import load_pickle
from speakergraph.corpus.mosei.voices import voice_terms
from speakergraph.corpus.splits import PARTS
from speakergraph.errors import InputError, some

KEYS = {"text": "text", "visual": "vision", "audio": "audio"}
_NAMES = {
    ("text", 300): "GloVe",
    ("text", 768): "BERT",
    ("visual", 711): "OpenFace",
    ("visual", 35): "FACET",
    ("audio", 74): "COVAREP",
}
_MMSA_ID = re.compile(r"(.+)\$_\$(\d+)")


def open_pickle(path: Path, labels: Path | None, wanted: Collection[str] | None, tally: Tally) -> Source:
    """Load a pickle of ``train``, ``valid`` and ``test`` arrays.

    Args:
        path: The file.
        labels: A label file from which to join the emotions.
        wanted: The feature sets that a trained run reads. With None, all.
        tally: Counts what is dropped and filled.
    """
    label_table = read_labels(labels) if labels else None
    content = load_pickle(path)
    if not isinstance(content, dict) or not all(isinstance(content.get(name), dict) for name in PARTS):
        raise InputError(
            f"{path} has no train, valid and test parts, so it is not MultiBench's, MulT's or MMSA's."
        )
    parts = [
        _Part(content[name], name, path) for name in PARTS if np.asarray(content[name].get("id"), object).size
    ]
    if not parts or len({(*part.widths.items(), *part.ids, part.scores.shape[1]) for part in parts}) > 1:
        raise InputError(f"{path}: its parts are empty, or differ in their widths, labels or form of id.")

    table = pd.concat([part.ids.assign(split=part.name) for part in parts], ignore_index=True)
    scores = np.concatenate([part.scores for part in parts])
    # Where a label file gives the emotions, only the sentiment is read here, to check the join.
    own = scores[:, :1] if label_table is not None and scores.shape[1] == 7 else scores
    table = table.join(named_scores(own, [], path))
    if label_table is not None:
        table = _with_emotions(table, label_table, tally, f"{path} and {labels}")

    names = {key: _NAMES.get((key, width), f"{width}-wide {key}") for key, width in parts[0].widths.items()}
    feature_sets = {key: name for key, name in names.items() if wanted is None or name in wanted}
    sentences = (sentence for part in parts for sentence in part.sentences(feature_sets, tally))
    widths = {modality: parts[0].widths[modality] for modality in feature_sets}
    has_words = all(part.words is not None for part in parts)
    return Source(table.drop(columns="clip", errors="ignore"), feature_sets, widths, has_words, sentences)


class _Part:
    """One of a pickle's three parts, checked."""

    def __init__(self, content: dict[Any, Any], name: str, path: Path) -> None:
        self.content, self.name = content, name
        self._where = f"{path}, part {name}"
        if "id" not in content:
            raise InputError(
                f"{self._where} has no ids, so its videos are unknown. Use a file that has them."
            )
        try:
            self.ids = _parse_ids(content["id"])
        except (ValueError, TypeError) as error:
            raise InputError(f"{self._where}: its ids cannot be read: {error}.") from error
        self.arrays = {modality: self._numbers(key, 3) for modality, key in KEYS.items()}
        self.widths = {modality: feature_width(array.shape[2]) for modality, array in self.arrays.items()}
        self.scores = self._numbers("labels" if "labels" in content else "regression_labels")
        self.scores = self.scores.reshape(len(self.ids), -1)
        self.mask = self._numbers("text_bert", 3)[:, 1:2] if "text_bert" in content else None
        self.lengths = {
            modality: self._numbers(f"{key}_lengths", 1)
            for modality, key in KEYS.items()
            if f"{key}_lengths" in content
        }
        words = np.asarray(content.get("raw_text"), object)
        self.words = words if words.shape == (len(self.ids),) else None

    def sentences(self, feature_sets: dict[str, str], tally: Tally) -> Iterator[Sentence]:
        for row, name in enumerate(self.ids["id"]):
            spans = self._spans(row)
            features = {}
            for modality, feature_set in feature_sets.items():
                frames = usable_frames(self.arrays[modality][row, spans[modality], -self.widths[modality] :])
                tally.add_unusable(feature_set, name, frames.unusable)
                features[modality] = frames.values
            covarep = feature_sets.get("audio") == "COVAREP"
            yield Sentence(
                features,
                words="" if self.words is None else _text(self.words[row]),
                steps=len(self.arrays["text"][row, spans["text"]]),
                voice=voice_terms(features["audio"]).sum(axis=0) if covarep else None,
            )

    def _spans(self, row: int) -> dict[str, slice]:
        """Return the steps of each modality that are not padding."""
        steps = {modality: array.shape[1] for modality, array in self.arrays.items()}
        in_step = [modality for modality in steps if steps[modality] == steps["text"]]
        filled = {modality: (array[row] != 0).any(axis=1) for modality, array in self.arrays.items()}
        if self.mask is not None:
            # BERT's states are not zero in the padding. The first and last tokens are its markers, not words.
            tokens = np.arange(steps["text"])
            filled |= dict.fromkeys(in_step, (tokens > 0) & (tokens < np.count_nonzero(self.mask[row]) - 1))
        elif "start" in self.ids:
            # MulT's steps are words in every modality, and an unknown word or an unseen face is zero.
            filled |= dict.fromkeys(in_step, np.any([filled[modality] for modality in in_step], axis=0))
        else:
            # MultiBench drops pauses from the text alone, so the other modalities can be longer.
            filled |= {modality: filled[modality] | filled["text"] for modality in in_step}
        filled |= {
            modality: np.arange(steps[modality]) < count[row] for modality, count in self.lengths.items()
        }
        return {modality: _extent(marks) for modality, marks in filled.items()}

    def _numbers(self, key: str, dimensions: int | None = None) -> np.ndarray:
        if key not in self.content:
            raise InputError(f"{self._where} has no {key!r}; it has {some(self.content, 12)}.")
        try:
            array = np.asarray(self.content[key])
        except ValueError as error:
            raise InputError(f"{self._where}: {key!r} is ragged, but padded arrays are expected.") from error
        right_shape = array.size and array.shape[:1] == (len(self.ids),) and dimensions in (None, array.ndim)
        if array.dtype.kind not in "fiu" or not right_shape:
            raise InputError(
                f"{self._where}: {key!r} is {array.dtype} of shape {array.shape}, but numbers for each of "
                f"{len(self.ids):,} ids are expected."
            )
        return array


def _extent(marks: np.ndarray) -> slice:
    places = np.flatnonzero(marks)
    return slice(places[0], places[-1] + 1) if len(places) else slice(0)


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _parse_ids(ids: Any) -> pd.DataFrame:
    """Read ``video[k]``, MMSA's ``video$_$clip`` or MulT's (video, start, end)."""
    cells = np.asarray(ids, object)
    rows = [[_text(cell) for cell in row] for row in cells.reshape(len(cells), -1)]
    if len(rows[0]) == 3:
        return pd.DataFrame(
            [(f"{video}@{start}", video, float(start), float(end)) for video, start, end in rows],
            columns=["id", "video_id", "start", "end"],
        )
    names = [name for (name,) in rows]
    clips = [match for name in names if (match := _MMSA_ID.fullmatch(name))]
    if len(clips) == len(names):
        return pd.DataFrame(
            [(clip[0], clip[1], clip[2]) for clip in clips], columns=["id", "video_id", "clip"]
        )
    return pd.DataFrame({"id": names, "video_id": [split_key(name)[0] for name in names]})


def _with_emotions(table: pd.DataFrame, labels: pd.DataFrame, tally: Tally, source: str) -> pd.DataFrame:
    """Join the emotions. A matched sentence also takes its times, and the id that all other forms give it."""
    rows = match_labels(table, labels)
    if 2 * (rows >= 0).sum() < len(rows):
        raise InputError(
            f"{source} agree on the id and sentiment of only {(rows >= 0).sum():,} of {len(rows):,} "
            f"sentences (not on {some(table['id'][rows < 0], 3)}). The two files must be of one corpus."
        )
    for name in table["id"][rows < 0]:
        tally.add("Sentences with no certain match in the label file, left unlabelled", name)
    matched = (
        labels.reindex(rows).reset_index(drop=True).filter(["id", "start", "end", "sentiment", *EMOTIONS])
    )
    return matched.combine_first(table.drop(columns=list(EMOTIONS), errors="ignore"))
