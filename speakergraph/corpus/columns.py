"""Which column of a table is which, and the refusal of those that are not understood and could matter."""

import logging
import re
from collections.abc import Mapping, Sequence

import pandas as pd

from speakergraph.audio.files import is_media
from speakergraph.corpus.headers import OTHER_NAMES, SPLITS, USUAL_EMOTIONS, plain_name
from speakergraph.corpus.tables import CLOCK, Table, column_name
from speakergraph.errors import InputError, some

logger = logging.getLogger(__name__)

Columns = Mapping[str, str | Sequence[str]]
"""For a manifest's column, the header that it has in a table. Under ``ignore``, any headers not to read."""

CHANNELS = {"left": "0", "l": "0", "a": "0", "right": "1", "r": "1", "b": "1"}
FIELDS = (*OTHER_NAMES, "video_id", "sdk_index", "clip_id", "role")
_QUANTITY = rf"[+-]?[\d.,]+(e[+-]?\d+)?|{CLOCK.pattern}|\d+([.,]\d+)? ?m?s|"
_LOOKS_LIKE = {
    "start": r"(^|_)(start|begin|onset)",
    "end": r"(^|_)(end|stop)(_|$|time|frame|sample)",
    "split": r"(^|_)(train|test|split|holdout|held_out)(_|$)",
}


def match_columns(
    table: Table, chosen: Columns | None, labels: Sequence[str]
) -> tuple[dict[str, str], list[str]]:
    """Return the header of each field that the table has, and the headers that nobody has accounted for.

    Args:
        table: The table.
        chosen: What the user has said.
        labels: Headers that the user has named as labels.
    """
    cells, chosen = table.cells, dict(chosen or {})
    ignored = chosen.pop("ignore", [])
    ignored = [column_name(name) for name in (ignored.split(",") if isinstance(ignored, str) else ignored)]
    found = {field: column_name(header) for field, header in chosen.items()}
    if unknown := [field for field in found if field not in FIELDS]:
        raise InputError(
            f"A manifest has no column {some(unknown)}. `column` takes {', '.join(FIELDS)} or ignore."
        )
    if absent := [name for name in [*found.values(), *ignored, *labels] if name not in cells]:
        raise InputError(
            f"{table.source} has no column called {some(absent)}. It has {some(cells.columns, 30)}."
        )
    free = [name for name in cells.columns if name not in [*found.values(), *ignored, *labels]]
    if not labels and "emotion" not in [*found, *free]:
        labels = [name for name in free if name in USUAL_EMOTIONS]
    found = {name: name for name in free if name in FIELDS and _suits(name, cells[name], True)} | found
    for field, pattern in OTHER_NAMES.items():
        free = [name for name in free if name not in [*found.values(), *labels]]
        if field in found or (field == "emotion" and labels):
            continue
        named = [name for name in free if re.fullmatch(pattern, plain_name(name))]
        fitting = [name for name in named if _suits(field, cells[name], name == "fold")]
        if not fitting and field in ("path", "split"):  # their cells give them away
            fitting = [name for name in free if _suits(field, cells[name], False)]
        if field == "path" and len(fitting) > 1:  # a bare file name often stands beside the whole path
            fitting = [name for name in fitting if cells[name].str.contains(r"[/\\]").any()] or fitting
        if len({tuple(cells[name]) for name in fitting}) > 1 and field not in (
            "id",
            "start",
            "end",
            "duration",
        ):
            raise InputError(
                f"{table.source}: {' or '.join(fitting)} could be the {field}. "
                f"Choose with `column` {field}={fitting[0]}."
            )
        if fitting:
            found[field] = fitting[0]
    if "offset" in found:  # it is the end beside an onset, and the start beside a duration
        found.setdefault("end" if "start" in found else "start", found["offset"])
        del found["offset"]
    if "duration" in found and ("end" in found or "start" not in found):
        free.append(found.pop("duration"))
    return found, [name for name in free if name not in [*found.values(), *labels]]


def _suits(field: str, cells: pd.Series, is_certain: bool) -> bool:
    """Whether a column's cells are what ``field`` holds. A name that ``is_certain`` is enough."""
    values = cells.head(1000).str.strip().str.casefold()
    values = values[values != ""]
    if field == "channel":  # and not a broadcaster's
        return bool((values.str.isdigit() | values.isin(CHANNELS)).any())
    if is_certain or values.empty:
        return is_certain
    if field == "path":
        return values.map(is_media).mean() > 0.5
    if field == "text":  # and not a sentence's code
        return values.str.contains(r"\s|[^\x00-\x7f]").mean() > 0.3
    if field == "visual":
        return bool(values.str.endswith((".csv", ".tsv", ".txt", ".npy")).all())
    if field == "split":
        distinct = pd.Series(cells.unique()).str.strip().str.casefold()
        return bool(
            distinct.map(SPLITS).isin(["train", "test"]).any() and distinct.isin(SPLITS).mean() >= 0.5
        )
    return field not in ("start", "end", "duration", "offset") or bool(values.str.fullmatch(_QUANTITY).any())


def check_unused(table: Table, found: Mapping[str, str], unused: list[str]) -> None:
    """List the unused columns, and refuse any that might have changed which audio or part a row is."""
    cells = table.cells
    files = [found[field] for field in ("path", "visual") if field in found]
    for field, pattern in _LOOKS_LIKE.items():
        for name in unused if field not in found and (files or field == "split") else ():
            if re.search(pattern, plain_name(name)) and cells[name].nunique() > 1:
                raise _not_understood(table, [name], f"it seems to give each row's {field}", field)
    if files and unused:
        spans = [
            *files,
            *(found[field] for field in ("start", "end", "duration", "channel") if field in found),
        ]
        twins = cells[(cells[files] != "").any(axis=1) & cells.duplicated(spans, keep=False)]
        quantities = [name for name in unused if twins[name].str.fullmatch(_QUANTITY).all()]
        understood = [name for name in cells if name not in unused]
        for alike, suspects in ((spans, quantities), (understood, unused)):
            differs = twins.groupby(alike)[suspects].transform("nunique") > 1 if suspects else twins[[]]
            if differs.any(axis=None):
                rows = some(differs.index[differs.any(axis=1)], 3)
                cause = f"rows {rows} name the same audio, and differ there"
                raise _not_understood(table, list(differs.columns[differs.any()]), cause, "start")
    if unused:
        logger.info("%s: these columns are not used: %s.", table.source, some(unused, 20))


def _not_understood(table: Table, names: list[str], cause: str, field: str) -> InputError:
    return InputError(
        f"{table.source}: the column {some(names)} is not understood, but {cause}. Say what it is, as in "
        f"`column` {field}={names[0]}, or give `column` ignore={','.join(names)}."
    )
