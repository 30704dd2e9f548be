"""The manifest: a table with one utterance a row."""

import math
import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from speakergraph.audio.clip import Clip
from speakergraph.corpus.tables import MISSING, column_name, numbers, read_table, refuse_repeated_columns
from speakergraph.errors import InputError, refuse, some
from speakergraph.storage import StrPath

INPUT_COLUMNS = ("path", "text", "visual")
IDENTIFYING_COLUMNS = ("id", "video_id", "sdk_index", "clip_id", "path", "start", "end", "speaker")
USUAL_EMOTIONS = frozenset(
    "anger angry anxiety bored boredom calm contempt disgust disgusted excited excitement fear fearful "  # noqa: SIM905
    "frustrated frustration happiness happy joy neutral sad sadness surprise surprised".split()
)
SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["valid", "validation", "val", "dev", "devel", "development"], "valid"),
    **dict.fromkeys(["test", "testing"], "test"),
    "none": "none",
    "": "",
}
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_SPREADSHEET_DAMAGE = r"#(NAME|NOM|NOME|NAAM|¿NOMBRE)\?|#(REF|VALUE|NUM|DIV/0)!|\d[.,]\d+E\+\d\d"


@dataclass(eq=False)
class Manifest:
    """What a manifest says, row by row. No file that it names has been opened.

    Attributes:
        table: As in :class:`~speakergraph.corpus.corpus.Corpus`; so are ``identifying``, ``emotions``, ``y``.
        clips: Each row's audio, or None.
        texts: Each row's transcript, or an empty string.
        faces: Each row's stretch of a face table, or None.
        rows: Each row's number in the file.
    """

    table: pd.DataFrame
    identifying: list[str]
    clips: list[Clip | None]
    texts: list[str]
    faces: list[Clip | None]
    emotions: list[str]
    y: np.ndarray | None
    rows: list[int]
    source: str

    def __len__(self) -> int:
        return len(self.table)


def read_manifest(path: StrPath, labels: str | Sequence[str] | None = None) -> Manifest:
    """Read a CSV, TSV or JSON Lines manifest.

    Args:
        path: The file. Relative paths in it start from its folder.
        labels: The label columns, as a list or joined by commas: numeric ones for multi-label emotions, or
            one of class names. By default, ``emotion``, or else the columns with the usual emotion names.
    """
    return _interpret(read_table(path), Path(path).parent, str(path), labels)


def manifest_from_table(
    frame: pd.DataFrame, folder: StrPath, source: str, labels: str | Sequence[str] | None = None
) -> Manifest:
    """Like :func:`read_manifest`, for a DataFrame whose relative paths start from ``folder``."""
    names = [column_name(name) for name in frame.columns]
    refuse_repeated_columns(names, source)
    columns = {name: _as_text(frame.iloc[:, position]) for position, name in enumerate(names)}
    return _interpret(
        pd.DataFrame(columns, index=range(1, len(frame) + 1), dtype=str), Path(folder), source, labels
    )


def _as_text(column: pd.Series) -> list[str]:
    # One gap turns a column of integer ids into floats.
    return [
        "" if missing else str(int(value) if isinstance(value, float) and value.is_integer() else value)
        for value, missing in zip(column, column.isna(), strict=True)
    ]


def _interpret(
    given: pd.DataFrame, folder: Path, source: str, labels: str | Sequence[str] | None
) -> Manifest:
    if not any(name in given for name in INPUT_COLUMNS):
        raise InputError(
            f"{source} has no column called path, text or visual; it has "
            f"{some(given.columns, 20) or 'none'}. "
            "Give the column of audio files the header path, and that of transcripts the header text."
        )
    if not len(given):
        raise InputError(f"{source} has a header but no rows.")
    _refuse_spreadsheet_damage(given, source)
    blank = pd.Series("", index=given.index, dtype=str)
    text = {name: given.get(name, blank) for name in (*INPUT_COLUMNS, *IDENTIFYING_COLUMNS)}
    times = {name: numbers(given, name, source) for name in ("start", "end") if name in given}
    spans = [
        [None if math.isnan(time) else time for time in span]
        for span in pd.DataFrame(times, index=given.index)
        .reindex(columns=["start", "end"])
        .to_numpy()
        .tolist()
    ]
    folder = folder.absolute()
    clips, faces = (
        [
            Clip(_locate(cell, folder), start, end, f"{source}, row {row}") if cell.strip() else None
            for row, cell, (start, end) in zip(given.index, text[name], spans, strict=True)
        ]
        for name in ("path", "visual")
    )
    identifying = [name for name in given.columns if name in IDENTIFYING_COLUMNS]
    if not {"id", "video_id", "path"}.intersection(identifying):
        identifying += [name for name in ("visual", "text") if name in given][:1]
    table = given[identifying].assign(
        **times,
        id=_ids(text),
        speaker=text["speaker"].where(text["speaker"] != "", text["video_id"]),
        split=_splits(given, source),
        note="",
    )
    if any(clips):
        table["clip"] = [str(clip.path) if clip else "" for clip in clips]
    emotions, y = _labels(given, labels, source)
    texts = [transcript.strip() for transcript in text["text"]]
    return Manifest(
        table.reset_index(drop=True), identifying, clips, texts, faces, emotions, y, list(given.index), source
    )


def _refuse_spreadsheet_damage(given: pd.DataFrame, source: str) -> None:
    refuse(
        [
            f"{source}, row {row}: {name} is {cell!r}, which a spreadsheet wrote over the real value. "
            "Go back to the original file, and import that column as text."
            for name in ("id", "speaker", "video_id", "path", "visual")
            if name in given
            for row, cell in given[name][given[name].str.fullmatch(_SPREADSHEET_DAMAGE)].items()
        ]
    )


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
    names = ("id", "video_id", "sdk_index", "path", "start")
    ids = []
    for number, (given, video, index, path, start) in enumerate(
        zip(*(text[name] for name in names), strict=True), 1
    ):
        recording = path.replace("\\", "/") or video
        if given:
            ids.append(given)
        elif video and index:
            ids.append(f"{video}[{index}]")
        elif recording and start:
            ids.append(f"{recording}@{start.replace(',', '.')}")
        else:
            ids.append(recording if path else str(number))
    return ids


def _splits(given: pd.DataFrame, source: str) -> pd.Series | str:
    name = next((name for name in ("split", "fold") if name in given), None)
    if name is None:
        return ""
    splits = given[name].str.strip().str.casefold().map(SPLITS)
    if splits.isna().any():
        unknown = given[name][splits.isna()]
        raise InputError(
            f"{source}, row {unknown.index[0]}: {name} has the value {some(map(repr, unknown.unique()))}. "
            "Write train, valid, test or none, or rename the column to have the parts drawn by speaker."
        )
    return splits


def _labels(
    given: pd.DataFrame, labels: str | Sequence[str] | None, source: str
) -> tuple[list[str], np.ndarray | None]:
    if labels:
        asked = labels.split(",") if isinstance(labels, str) else labels
        names = list(dict.fromkeys(filter(None, map(column_name, asked))))
        if absent := [name for name in names if name not in given]:
            raise InputError(
                f"{source} has no column called {some(absent)}, which --labels names. "
                f"It has {some(given.columns, 30)}."
            )
    else:
        names = ["emotion"] if "emotion" in given else [name for name in given if name in USUAL_EMOTIONS]
    if not names:
        return [], None
    cells = given[names].map(label_name)
    scores = cells.replace(_TRUTH)
    scores.attrs = given.attrs
    first = scores[names[0]][~scores[names[0]].isin(MISSING)]
    if names == ["emotion"] or (len(names) == 1 and not first.str.match(r"[+-]?[.,]?\d").any()):
        return _one_of_many(cells[names[0]])
    values = np.stack([numbers(scores, name, source) for name in names], axis=1)
    if labels and len(names) == 1 and first.str.isdigit().all() and first.nunique() > 2:
        raise InputError(
            f"{source}: {names[0]} could hold class numbers or one emotion's strength. "
            "Call the column emotion if they are classes, or else write them as 0 and 1."
        )
    gaps = np.isnan(values)
    if partial := list(given.index[gaps.any(axis=1) & ~gaps.all(axis=1)]):
        raise InputError(
            f"{source}, row {some(partial)}: some of {some(names)} are empty and some are not. "
            "Write 0 for an emotion that is absent, or leave them all empty for a row with no label."
        )
    return names, None if gaps.all() else np.where(gaps, np.nan, values > 0).astype(np.float32)


def label_name(label: str) -> str:
    """A class name with letter case, letter width and spacing made uniform, and no full stop after it."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(". ")


def _one_of_many(cells: pd.Series) -> tuple[list[str], np.ndarray | None]:
    emotions = sorted(set(cells) - MISSING)
    number = {emotion: position for position, emotion in enumerate(emotions)}
    return emotions, np.array([number.get(cell, -1) for cell in cells], np.int64) if emotions else None
