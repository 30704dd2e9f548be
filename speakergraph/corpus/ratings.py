"""Ratings: numeric targets such as arousal or sentiment, any of which a row may lack."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from speakergraph.corpus.corpus import Corpus
from speakergraph.corpus.tables import Table, column_name
from speakergraph.errors import InputError, some

USUAL_RATINGS = ("arousal", "activation", "valence", "dominance", "sentiment")
LARGEST = 1e12  # its square must fit float32
_TAKEN = {"id", "video_id", "sdk_index", "clip_id", "path", "clip", "text", "visual", "start", "end"}
_TAKEN |= {"channel", "speaker", "split", "note", "part", "prediction"}


@dataclass(frozen=True)
class Ratings:
    """The columns to read as ratings, spelt as predictions will spell them.

    They are not ``required`` of the input to a trained run, which may well be unlabelled.
    """

    names: tuple[str, ...]
    required: bool = True

    @classmethod
    def of(cls, names: "str | Sequence[str] | Ratings") -> "Ratings":
        """Take a list of names, or names joined by commas."""
        if isinstance(names, Ratings):
            return names
        given = [str(name).strip() for name in (names.split(",") if isinstance(names, str) else names)]
        by_column = {column_name(name): name for name in given if name}
        if not by_column:
            raise InputError("`ratings` names no column. Give names such as arousal,valence.")
        if taken := _TAKEN.intersection(by_column):
            raise InputError(f"{some(sorted(taken))} has another meaning, and cannot be a rating. Rename it.")
        return cls(tuple(by_column.values()))

    def among(self, columns: Any) -> list[str]:
        """The names to read from a table that has these ``columns``."""
        return [name for name in self.names if self.required or column_name(name) in columns]


def rating_columns(table: Table, asked: Sequence[str], spare: Sequence[str]) -> dict[str, np.ndarray]:
    """The ``asked`` columns as numbers, and those ``spare`` ones that hold a usual rating.

    A corpus keeps both, so that it need not be prepared again to learn a rating.
    """
    columns = {name: table.numbers(name) for name in asked}
    for name, values in columns.items():
        if (huge := np.abs(values) > LARGEST).any():
            raise InputError(
                f"{table.source}, row {table.cells.index[huge][0]}: {name} is {values[huge][0]:g}, "
                f"and the limit is {LARGEST:g}. Leave the cell empty if it has no rating."
            )
    for name in filter(USUAL_RATINGS.__contains__, spare):
        with suppress(InputError):  # words such as "high" are no rating, and nobody asked for them
            columns[name] = table.numbers(name)
    return columns


def kept_ratings(table: pd.DataFrame) -> list[str]:
    """The columns of a corpus's table that can serve as ratings."""
    return [str(name) for name, dtype in table.dtypes.items() if dtype.kind == "f" and name not in _TAKEN]


def rating_labels(table: pd.DataFrame, ratings: Ratings, source: str) -> dict[str, Any]:
    """The ``emotions``, ``y`` and ``rated`` of a corpus that learns ``ratings`` from its ``table``."""
    kept = kept_ratings(table)
    names = ratings.among(kept)
    if absent := [name for name in names if column_name(name) not in kept]:
        raise InputError(
            f"{source} has no rating called {some(absent)}; it has {some(kept) or 'none'}. "
            "Check the name. A prepared corpus keeps the usual ratings, and those that it was prepared with."
        )
    y = table[list(map(column_name, names))].to_numpy(np.float32)
    return {"emotions": names, "y": None if np.isnan(y).all() else np.array(y, order="C"), "rated": True}


def with_ratings(corpus: Corpus, ratings: Ratings) -> Corpus:
    """Return ``corpus`` with ratings that it has kept in place of its labels."""
    if corpus.rated and tuple(corpus.emotions) == ratings.names:
        return corpus
    return replace(corpus, **rating_labels(corpus.table, ratings, corpus.source))
