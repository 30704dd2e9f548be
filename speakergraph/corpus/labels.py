"""A manifest's labels: one of many emotions, or several at once."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from speakergraph.corpus.ratings import USUAL_RATINGS
from speakergraph.corpus.tables import MISSING, Table
from speakergraph.errors import InputError, some

_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def label_name(label: str) -> str:
    """A class name with letter case, letter width and spacing made uniform, and no full stop after it."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(". ")


def shown_labels(y: np.ndarray, count: int, rated: bool) -> np.ndarray:
    """``[N, count]``, whether each row shows each emotion, or has each rating."""
    if y.ndim == 1:
        return y[:, None] == np.arange(count)
    return ~np.isnan(y) if rated else y > 0


def class_labels(cells: pd.Series) -> tuple[list[str], np.ndarray | None]:
    """The classes in a column, and each row's number among them; -1 for none."""
    names = cells.map(label_name)
    emotions = sorted(set(names) - MISSING)
    return emotions, pd.Index(emotions).get_indexer(pd.Index(names)).astype(np.int64) if emotions else None


def column_labels(table: Table, names: Sequence[str], asked: bool) -> tuple[list[str], np.ndarray | None]:
    """The labels in the columns ``names``: ``[N, C]`` of 0 and 1, unless one column holds class names."""
    names, source = list(names), table.source
    scores = replace(table, cells=table.cells[names].map(label_name).replace(_TRUTH))
    first = scores.cells[names[0]][~scores.cells[names[0]].isin(MISSING)]
    if names == ["emotion"] or (len(names) == 1 and not first.str.match(r"[+-]?[.,]?\d").any()):
        return class_labels(table.cells[names[0]])
    values = np.stack([scores.numbers(name) for name in names], axis=1)
    if asked and len(names) == 1 and first.str.isdigit().all() and first.nunique() > 2:
        raise InputError(
            f"{source}: {names[0]} could hold class numbers or one emotion's strength. "
            "Call the column emotion if they are classes, name it with `ratings` if they lie on a scale, "
            "or else write them as 0 and 1."
        )
    gaps = np.isnan(values)
    if partial := list(table.cells.index[gaps.any(axis=1) & ~gaps.all(axis=1)]):
        raise InputError(
            f"{source}, row {some(partial)}: some of {some(names)} are empty and some are not. "
            "Write 0 for an emotion that is absent, or leave them all empty for a row with no label."
        )
    given = values[~gaps.all(axis=1)]
    if scales := [name for name in names if name in USUAL_RATINGS and len(np.unique(given)) > 2]:
        raise InputError(
            f"{source}: {some(scales)} are on a scale, so they are ratings. Name them with `ratings`."
        )
    if len(given) and (given > 0).all() and len(np.unique(given)) > 1:
        raise InputError(
            f"{source}: {some(names)} are above 0 in every row, so they are ratings, and not emotions that "
            "are present or absent. Name them with `ratings`, or write 0 where one is absent."
        )
    return names, np.where(gaps, np.nan, values > 0).astype(np.float32) if len(given) else None
