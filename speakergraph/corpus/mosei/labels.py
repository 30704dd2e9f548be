"""The label rows, and the three ways in which other files name them."""

import itertools
import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from speakergraph.corpus.mosei.sentences import EMOTIONS
from speakergraph.corpus.mosei.sequences import Sequence, open_sequences
from speakergraph.corpus.tables import is_table, open_table
from speakergraph.errors import InputError, some

PUBLISHED_RATES = np.array([12465, 5998, 4997, 2320, 4097, 1913]) / 23259
"""The share of all label rows in which each of ``EMOTIONS`` is present."""

_OTHER_NAMES = {
    "happiness": "happy",
    "sadness": "sad",
    "angry": "anger",
    "video": "video_id",
    "start_time": "start",
    "end_time": "end",
}
_SAME_TIME, _SAME_SENTIMENT = 2e-3, 1e-2


def read_labels(path: Path) -> pd.DataFrame:
    """Read a label file: the SDK's, MultiBench's ``mosei.hdf5``, or a table.

    Returns:
        A row per sentence with ``id`` (``video[k]``), ``video_id``, ``start``, ``end``, and whichever of
        ``sentiment`` and the six emotion scores the file has. A video's rows are in the SDK's order.
    """
    if not path.is_file():
        raise InputError(
            f"{path} is not a file. For CMU-MOSEI, `labels` names CMU_MOSEI_Labels.csd or a table."
        )
    if is_table(path):
        return _table_labels(path)
    with ExitStack() as stack:
        sequences = open_sequences([path], stack)
        if "labels" not in sequences:
            raise InputError(f"{path} holds no labels. Give `labels` the file CMU_MOSEI_Labels.csd.")
        return sequence_labels(sequences["labels"])


def sequence_labels(sequence: Sequence) -> pd.DataFrame:
    """Return the rows of an open label sequence, as :func:`read_labels` does."""
    places, times, scores = [], [], []
    for key, width in sequence.widths.items():
        values, intervals = sequence.features(key), sequence.intervals(key)
        with sequence.reading(key):
            if width != sequence.width or (sequence.aligned and len(values) != 1):
                raise InputError(f"its labels have shape {values.shape}, unlike one row of {sequence.width}")
            places += [split_key(key)] if sequence.aligned else [(key, row) for row in range(len(values))]
        times.append(np.full((1, 2), np.nan) if intervals is None else intervals)
        scores.append(values)
    table = pd.DataFrame(places, columns=["video_id", "sdk_index"])
    table[["start", "end"]] = np.concatenate(times)
    table = table.join(named_scores(np.concatenate(scores), sequence.column_names(), sequence.path))
    return _in_sdk_order(table, sequence.path)


def named_scores(scores: np.ndarray, names: list[str], source: Path) -> pd.DataFrame:
    """Name the columns of ``[N, 1, 6 or 7]`` scores: as the file does, or else in the SDK's order."""
    names = [_OTHER_NAMES.get(name.lower(), name.lower()) for name in names]
    width = scores.shape[1]
    if set(names).intersection(EMOTIONS):
        if len(names) != width or len(set(names)) != width or not set(names).issuperset(EMOTIONS):
            raise InputError(
                f"{source} names its {width} label columns {some(names)}; expected {some(EMOTIONS)}."
            )
    elif width in (1, 6, 7):
        names = ["sentiment"] if width == 1 else ["sentiment", *EMOTIONS][-width:]
        _refuse_other_order(scores[:, -len(EMOTIONS) :], source)
    else:
        raise InputError(f"{source} has {width} label columns. CMU-MOSEI has sentiment and six emotions.")
    with np.errstate(invalid="ignore"):
        table = pd.DataFrame(scores.astype(np.float64), columns=names)
    return table.filter(["sentiment", *EMOTIONS])


def split_key(key: str) -> tuple[str, int]:
    """Split ``video[k]``."""
    match = re.fullmatch(r"([^\[]+)\[([0-9]{1,9})\]", key)
    if not match:
        raise InputError(f"{key!r} is not a sentence id of the form video[k]")
    return match[1], int(match[2])


def match_labels(sentences: pd.DataFrame, labels: pd.DataFrame) -> np.ndarray:
    """Return each sentence's position in ``labels``, or -1 where it has none, or none that is certain.

    Sentences are found by ``start`` and ``end`` (MulT), by ``clip`` number (MMSA), or else by ``id``. Where
    both sides have the sentiment, it must agree.
    """
    rows = np.full(len(sentences), -1)
    rows_of = labels.groupby("video_id").indices
    ours, theirs = (
        table.reindex(columns=["start", "end", "sentiment"]).to_numpy(float) for table in (sentences, labels)
    )
    if "start" not in sentences and "clip" not in sentences:
        rows = pd.Index(labels["id"]).get_indexer(pd.Index(sentences["id"]))
        rows_of = {}
    for video, asked in sentences.groupby("video_id").indices.items():
        if video not in rows_of:
            continue
        asked, held = np.asarray(asked), np.asarray(rows_of[video])
        if "clip" in sentences:
            # The label rows follow the clip numbers sorted as text: 10, 13, 2, 3.
            asked = asked[np.argsort(sentences["clip"].iloc[asked].to_numpy(str))]
            found = _pair_in_order(ours[asked, 2], theirs[held, 2])
        else:
            gaps = np.nan_to_num(np.abs(ours[asked, None, :2] - theirs[held, :2]).max(axis=2), nan=np.inf)
            found = np.where(gaps.min(axis=1) < _SAME_TIME, gaps.argmin(axis=1), -1)
        rows[asked] = np.where(found < 0, -1, held[found])
    return np.where(np.abs(ours[:, 2] - theirs[rows, 2]) > _SAME_SENTIMENT, -1, rows)


def _pair_in_order(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Pair two lists of sentiments in order. Where ours lacks some, keep only the pairs that are certain."""
    differ = np.abs(ours[:, None] - theirs) > _SAME_SENTIMENT

    def earliest(differ: np.ndarray) -> np.ndarray:
        columns = iter(range(len(theirs)))
        return np.array([next(itertools.dropwhile(row.__getitem__, columns), -1) for row in differ])

    first, last = earliest(differ), len(theirs) - 1 - earliest(differ[::-1, ::-1])[::-1]
    return np.where((first == last) & (first >= 0).all(), first, -1)


def _refuse_other_order(scores: np.ndarray, source: Path) -> None:
    """Unnamed columns of the whole corpus give themselves away by how often each emotion is present."""
    if scores.shape[1] == len(EMOTIONS) and len(scores) > 20_000:
        rates = (scores > 0).mean(axis=0)
        if np.allclose(np.sort(rates), np.sort(PUBLISHED_RATES), atol=0.005):
            found = [EMOTIONS[np.abs(PUBLISHED_RATES - rate).argmin()] for rate in rates]
            if found != list(EMOTIONS):
                raise InputError(
                    f"{source}: by their rates, its unnamed label columns are {some(found)}, which is not "
                    "the SDK's order. Give `labels` the SDK's label file, or a table with named columns."
                )


def _table_labels(path: Path) -> pd.DataFrame:
    opened = open_table(path)
    given = opened.cells
    given = given.rename(columns={old: new for old, new in _OTHER_NAMES.items() if new not in given})
    needed = ["video_id", "start", "end", "sentiment", *EMOTIONS * any(name in given for name in EMOTIONS)]
    if missing := [name for name in needed if name not in given]:
        raise InputError(f"{path} has no column {some(missing, 10)}. A label table needs {some(needed, 10)}.")
    if given.empty:
        raise InputError(f"{path} has a header but no rows.")
    table = pd.DataFrame(
        {name: replace(opened, cells=given).numbers(name) for name in needed[1:]}, index=given.index
    )
    table["video_id"] = given["video_id"]
    if "sdk_index" not in given:
        return _in_sdk_order(table.assign(sdk_index=table.groupby("video_id").cumcount()), path)
    if (odd := ~given["sdk_index"].str.fullmatch("[0-9]{1,9}")).any():
        raise InputError(
            f"{path}, row {odd.idxmax()}: sdk_index is not a row number. Mend or remove the column."
        )
    return _in_sdk_order(table.assign(sdk_index=given["sdk_index"].astype(int)), path)


def _in_sdk_order(table: pd.DataFrame, source: Path) -> pd.DataFrame:
    table = table.sort_values(["video_id", "sdk_index"], ignore_index=True)
    table["id"] = [
        f"{video}[{row}]" for video, row in zip(table["video_id"], table["sdk_index"], strict=True)
    ]
    if len(repeated := table["id"][table["id"].duplicated()]):
        raise InputError(f"{source} has more than one row for {some(repeated)}. Keep one of each.")
    return table.drop(columns="sdk_index")
