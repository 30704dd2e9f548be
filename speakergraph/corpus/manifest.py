"""The manifest: a table with one utterance a row."""

import os
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speakergraph.audio.clip import Clip, as_clip, is_in_memory
from speakergraph.corpus.columns import CHANNELS, Columns, check_unused, match_columns
from speakergraph.corpus.headers import SPLITS, USUAL_EMOTIONS, seconds_in
from speakergraph.corpus.labels import class_labels, column_labels
from speakergraph.corpus.ratings import Ratings, rating_columns, rating_labels
from speakergraph.corpus.tables import Table, column_name, open_table, refuse_repeated_columns
from speakergraph.errors import InputError, refuse, some
from speakergraph.storage import StrPath

Labels = str | Sequence[str] | Ratings | None

INPUT_COLUMNS = ("path", "text", "visual")
IDENTIFYING_COLUMNS = ("id", "video_id", "sdk_index", "clip_id", "path", "start", "end", "channel", "speaker")
_TOTAL = r"(?i)((grand|sub) ?)?totals?:?|sum:?"
_SPREADSHEET_DAMAGE = r"#(NAME|NOM|NOME|NAAM|¿NOMBRE)\?|#(REF|VALUE|NUM|DIV/0)!|\d[.,]\d+E\+\d\d"


@dataclass(eq=False)
class Manifest:
    """What a manifest says, row by row. No file that it names has been opened.

    Attributes:
        table: As in :class:`~speakergraph.corpus.corpus.Corpus`; so are ``identifying``, ``emotions``, ``y``
            and ``rated``.
        clips: Each row's audio, or None.
        texts: Each row's transcript, or an empty string.
        faces: Each row's stretch of a face table, or None.
        roles: Each row's ``role``, for testing a verifier, or an empty string.
        rows: Each row's number in the file.
    """

    table: pd.DataFrame
    identifying: list[str]
    clips: list[Clip | None]
    texts: list[str]
    faces: list[Clip | None]
    roles: list[str]
    rows: list[int]
    source: str
    emotions: list[str]
    y: np.ndarray | None
    rated: bool = False

    def __len__(self) -> int:
        return len(self.table)

    @property
    def labels(self) -> dict[str, Any]:
        """The fields of a corpus that hold its labels."""
        return {"emotions": self.emotions, "y": self.y, "rated": self.rated}


def read_manifest(path: StrPath, labels: Labels = None, columns: Columns | None = None) -> Manifest:
    """Read a manifest in any format that :func:`~speakergraph.corpus.tables.read_table` takes.

    Args:
        path: The file. Relative paths in it start from its folder.
        labels: The label columns, as a list or joined by commas: numeric ones for multi-label emotions, or
            one of class names. By default, ``emotion``, or else the columns with the usual emotion names.
            Or :class:`Ratings`.
        columns: The headers of columns that go by no usual name, as in ``{"path": "take"}``.
    """
    return _interpret(open_table(path), Path(path).parent, labels, columns, {})


def manifest_from_table(
    frame: pd.DataFrame, folder: StrPath, source: str, labels: Labels = None, columns: Columns | None = None
) -> Manifest:
    """Like :func:`read_manifest`, for a DataFrame whose relative paths start from ``folder``.

    A cell of ``path`` may also be a :class:`Clip`, or ``(samples, rate)``.
    """
    names = [column_name(name) for name in frame.columns]
    refuse_repeated_columns(names, source)
    frame = frame.set_axis(names, axis=1).set_axis(range(1, len(frame) + 1))
    header = column_name((columns or {}).get("path", "path"))
    given = {
        row: as_clip(cell, f"clip {row}")
        for row, cell in enumerate(frame.get(header, ()), 1)
        if isinstance(cell, Clip) or is_in_memory(cell)
    }
    if given:
        frame[header] = [
            str(given[row].path) if row in given else cell for row, cell in enumerate(frame[header], 1)
        ]
        for name in ("start", "end", "channel"):
            values = pd.Series({row: getattr(clip, name) for row, clip in given.items()}, dtype=float)
            if values.notna().any():
                frame[name] = values.combine_first(frame[name]) if name in frame else values
    cells = pd.DataFrame(
        {name: _as_text(frame[name]) for name in frame.columns}, index=frame.index, dtype=str
    )
    return _interpret(Table(cells, source), Path(folder), labels, columns, given)


def _as_text(column: pd.Series) -> list[str]:
    # One gap turns a column of integer ids into floats.
    return [
        "" if missing else str(int(value) if isinstance(value, float) and value.is_integer() else value)
        for value, missing in zip(column, column.isna(), strict=True)
    ]


def _interpret(
    table: Table, folder: Path, labels: Labels, columns: Columns | None, given_clips: Mapping[int, Clip]
) -> Manifest:
    source, asked = table.source, _label_headers(labels, table)
    headers, unused = match_columns(table, columns, asked)
    if not any(name in headers for name in INPUT_COLUMNS):
        raise InputError(
            f"{source} has no column called path, text or visual; "
            f"it has {some(table.cells.columns, 20) or 'none'}. "
            "Say which holds the audio files or the transcripts, as in `column` path=NAME."
        )
    if not len(table.cells):
        raise InputError(f"{source} has a header but no rows.")
    in_order = sorted(headers, key=lambda name: list(table.cells).index(headers[name]))
    given = pd.DataFrame({name: table.cells[headers[name]] for name in in_order})
    _refuse_spreadsheet_damage(table, given)
    check_unused(table, headers, unused)
    blank = pd.Series("", index=given.index, dtype=str)
    text = {name: given.get(name, blank) for name in (*INPUT_COLUMNS, *IDENTIFYING_COLUMNS, "role")}
    places = _places(table, headers)
    if "start" in headers and headers["start"] != "start":
        text["start"] = pd.Series(_as_text(places["start"]), given.index)
    spans = places.reindex(columns=["start", "end", "channel"]).astype(object)
    clips: list[Clip | None] = []
    faces: list[Clip | None] = []
    folder = folder.absolute()
    for row, path, face, (start, end, channel) in zip(
        given.index, text["path"], text["visual"], spans.where(spans.notna(), None).to_numpy(), strict=True
    ):
        origin, channel = f"{source}, row {row}", None if channel is None else int(channel)
        if row in given_clips:
            clips.append(replace(given_clips[row], start=start, end=end, channel=channel))
        else:
            clips.append(Clip(_locate(path, folder), start, end, origin, channel) if path.strip() else None)
        faces.append(Clip(_locate(face, folder), start, end, origin) if face.strip() else None)
    given = given.rename(columns={"duration": "end"}).assign(**places)
    identifying = [name for name in given.columns if name in IDENTIFYING_COLUMNS]
    if not {"id", "video_id", "path"}.intersection(identifying):
        identifying += [name for name in ("visual", "text") if name in given][:1]
    rows = given[identifying].assign(
        id=_ids(text),
        speaker=text["speaker"].where(text["speaker"] != "", text["video_id"]),
        split=_splits(table, headers["split"]) if "split" in headers else "",
        note="",
    )
    if any(clips):
        rows["clip"] = [str(clip.path.absolute()) if clip and not clip.waveform else "" for clip in clips]
    rows = rows.assign(**rating_columns(table, asked if isinstance(labels, Ratings) else [], unused))
    usual = [] if "emotion" in headers else [name for name in table.cells.columns if name in USUAL_EMOTIONS]
    if isinstance(labels, Ratings):
        fields = rating_labels(rows, labels, source)
    else:
        emotions, y = (
            column_labels(table, asked or usual, bool(asked))
            if asked or usual
            else class_labels(given.get("emotion", blank))
        )
        fields = {"emotions": emotions, "y": y}
    texts, roles = list(text["text"].str.strip()), list(text["role"].str.strip().str.casefold())
    return Manifest(
        rows.reset_index(drop=True),
        identifying,
        clips,
        texts,
        faces,
        roles,
        list(given.index),
        source,
        **fields,
    )


def _label_headers(labels: Labels, table: Table) -> list[str]:
    if isinstance(labels, Ratings):
        labels = labels.among(table.cells.columns)
    names = labels.split(",") if isinstance(labels, str) else labels or []
    return list(dict.fromkeys(filter(None, map(column_name, names))))


def _places(table: Table, headers: Mapping[str, str]) -> pd.DataFrame:
    """Whichever of ``start`` and ``end``, in seconds, and ``channel`` the table gives."""
    places = pd.DataFrame(index=table.cells.index)
    for name in filter(headers.__contains__, ("start", "end", "duration")):
        places[name] = table.numbers(headers[name], seconds_in(headers[name]))
    if "duration" in places:
        places["end"] = (places["start"].fillna(0) + places.pop("duration")).round(9)
    if "channel" in headers:
        cells = table.cells[headers["channel"]].str.strip().str.casefold().replace(CHANNELS)
        if (odd := ~cells.str.fullmatch("[0-9]{0,2}")).any():
            raise InputError(
                f"{table.source}, row {odd.idxmax()}: {headers['channel']} is {cells[odd].iloc[0][:60]!r}. "
                f"Write a channel's number, counted from 0, or give `column` ignore={headers['channel']}."
            )
        places["channel"] = pd.to_numeric(cells).astype("Int64")
    return places


def _refuse_spreadsheet_damage(table: Table, given: pd.DataFrame) -> None:
    faults = [
        f"{table.source}, row {row}: {name} is {cell!r}, which a spreadsheet wrote over the real value. "
        "Go back to the original file, and import that column as text."
        for name in ("id", "speaker", "video_id", "path", "visual")
        if name in given
        for row, cell in given[name][given[name].str.fullmatch(_SPREADSHEET_DAMAGE)].items()
    ]
    is_total = table.cells.apply(lambda cells: cells.str.fullmatch(_TOTAL))
    for row in is_total.index[is_total.any(axis=1)]:
        others = table.cells.loc[row][~is_total.loc[row]]
        if len(others) and others.str.fullmatch(r"[\d\s.,:%-]*").all():
            faults.append(f"{table.source}, row {row} is a total, and not an utterance. Remove it.")
    refuse(faults)


def _locate(cell: str, folder: Path) -> Path:
    """The file that a cell means, also when it was written on Windows, or on macOS with accents."""
    written = cell.strip()
    portable = written.replace("\\", "/")
    if portable.startswith("~/"):
        return Path(portable).expanduser()
    if portable != written or not written.isascii():
        for spelling in (written, *(unicodedata.normalize(form, portable) for form in ("NFC", "NFD"))):
            if os.path.exists(folder / spelling):  # noqa: PTH110 (Path.exists raises on a name that is too long)
                return folder / spelling
    return folder / portable


def _ids(text: dict[str, pd.Series]) -> list[str]:
    names = ("id", "video_id", "sdk_index", "path", "start", "channel")
    ids = []
    for number, (given, video, index, path, start, channel) in enumerate(
        zip(*(text[name] for name in names), strict=True), 1
    ):
        recording = (path.replace("\\", "/") or video) + (f"#{channel}" if channel else "")
        if given:
            ids.append(given)
        elif video and index:
            ids.append(f"{video}[{index}]")
        elif recording and start:
            ids.append(f"{recording}@{start.replace(',', '.')}")
        else:
            ids.append(recording if path else str(number))
    return ids


def _splits(table: Table, header: str) -> pd.Series:
    splits = table.cells[header].str.strip().str.casefold().map(SPLITS)
    if len(unknown := table.cells[header][splits.isna()]):
        raise InputError(
            f"{table.source}, row {unknown.index[0]}: "
            f"{header} has the value {some(map(repr, unknown.unique()))}. "
            "Write train, valid, test or none, "
            f"or give `column` ignore={header} to have the parts drawn by speaker."
        )
    return splits
