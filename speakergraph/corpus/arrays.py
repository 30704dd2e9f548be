"""A corpus from features that the user has already made."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speakergraph.corpus.corpus import Corpus, CorpusWriter
from speakergraph.corpus.manifest import Labels, manifest_from_table
from speakergraph.corpus.ratings import Ratings
from speakergraph.errors import InputError
from speakergraph.storage import StrPath

_SOURCE = "the arrays"


def corpus_from_arrays(
    features: Any,
    *,
    emotion: Any = None,
    ratings: Any = None,
    speaker: Any = None,
    split: Any = None,
    ids: Any = None,
    lengths: Any = None,
    voice: Any = None,
    out: StrPath | None = None,
) -> Corpus:
    """Make a corpus of N utterances from arrays, tensors or DataFrames, which are matched by position.

    Args:
        features: ``[N, F]``, ``[N, T, F]`` or a list of ``[steps, F]``; or a dict of those by modality. In a
            list, None is an utterance that lacks the modality. All are stretched to the longest.
        emotion: N class names or numbers, with None or NaN for no label. For multi-label emotions, a dict or
            DataFrame with a column of 0 and 1 for each.
        ratings: In place of ``emotion``, a dict or DataFrame with a column of numbers for each rating. NaN is
            a missing value.
        speaker: N names or numbers.
        split: For each utterance, train, valid, test or none. By default the parts are drawn by speaker.
        ids: N names, which predictions repeat. By default the rows' numbers, from 0.
        lengths: N step counts, for ``[N, T, F]`` features that are padded on the right.
        voice: ``[N, d]`` voice embeddings, from which unnamed speakers are found.
        out: A new folder to store the corpus in, which the commands then take as their input.

    Example:
        >>> corpus_from_arrays(np.ones((3, 88)), emotion=["sad", "calm", None], speaker=[7, 7, 9])
        Corpus(3 utterances, widths={'features': 88}, emotions=['calm', 'sad'])
    """
    given = features if isinstance(features, Mapping) else {"features": features}
    if not given:
        raise InputError("`features` has no modality. Give an array, or a dict of arrays.")
    modalities = {str(name): _utterances(values, f"features {name!r}") for name, values in given.items()}
    count = len(next(iter(modalities.values())))
    label_columns, labels = _label_columns(emotion, ratings)
    columns = {"id": range(count) if ids is None else ids, "speaker": speaker, "split": split} | label_columns
    columns = {name: _one_each(values, name) for name, values in columns.items() if values is not None}
    sized = {**modalities, **columns, "lengths": lengths, "voice": voice}
    for name, values in sized.items():
        if values is not None and len(values) != count:
            raise InputError(f"{name} has {len(values):,} rows, but the features have {count:,}.")
    # By way of a manifest, so that names, labels and parts follow the same rules as in a table.
    manifest = manifest_from_table(pd.DataFrame(columns).assign(text=""), Path(), _SOURCE, labels)
    with CorpusWriter(out, list(modalities), source=_SOURCE) as writer:
        for row, length in enumerate([None] * count if lengths is None else _one_each(lengths, "lengths")):
            steps = {name: rows[row] for name, rows in modalities.items() if rows[row] is not None}
            longest = max(map(len, steps.values()), default=0)
            if length is not None and length not in range(longest + 1):
                raise InputError(f"`lengths` is {length} in row {row}, which has {longest} steps.")
            length = longest if length is None else int(length)
            writer.add({name: values[:length] for name, values in steps.items()}, length, f"row {row}")
        voice = None if voice is None else _numbers(voice, "voice")
        if voice is not None and (voice.ndim != 2 or not np.isfinite(voice).all()):
            raise InputError("`voice` must be [N, d] finite numbers. Give zeros for an unknown voice.")
        return writer.finish(manifest.table, manifest.identifying, **manifest.labels, voice=voice)


def _label_columns(emotion: Any, ratings: Any) -> tuple[dict[str, Any], Labels]:
    if emotion is not None and ratings is not None:
        raise InputError("Give `emotion` or `ratings`, not both. A run learns one of them.")
    given = emotion if ratings is None else ratings
    if isinstance(given, Mapping | pd.DataFrame):
        columns = {str(name): given[name] for name in given}
        return columns, list(columns) if ratings is None else Ratings.of(list(columns))
    if ratings is not None:
        raise InputError("`ratings` needs a name for each column, as in {'arousal': values}.")
    return {"emotion": emotion}, None


def _one_each(values: Any, name: str) -> list[Any]:
    array = np.asarray(values.tolist() if hasattr(values, "tolist") else values, object)
    if array.ndim != 1:
        raise InputError(
            f"{name} must have one value for each utterance, but has shape {array.shape}. "
            "Give several labels as a dict of columns."
        )
    return array.tolist()


def _numbers(values: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(values.detach().cpu().float() if hasattr(values, "detach") else values, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {name} are not an array of numbers: {error}.") from error


def _utterances(values: Any, name: str) -> list[Any]:
    """Each utterance's ``[steps, F]``, or None."""
    is_ragged = isinstance(values, list | tuple | pd.Series) or getattr(values, "dtype", None) == "O"
    rows = values if is_ragged else np.atleast_1d(_numbers(values, name))
    rows = [None if row is None else _numbers(row, name) for row in rows]
    if not rows or any(row is not None and (row.ndim not in (1, 2) or not row.shape[-1]) for row in rows):
        raise InputError(
            f"The {name} must be [N, F], [N, T, F] or a list of [steps, F], with N and F above 0."
        )
    return [None if row is None else np.atleast_2d(row) for row in rows]
