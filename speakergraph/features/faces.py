"""Per-frame face features, such as OpenFace and FACET write, as the visual modality."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from speakergraph.audio.checks import END_SLACK_SECONDS
from speakergraph.audio.clip import Clip
from speakergraph.corpus.corpus import Corpus, CorpusWriter
from speakergraph.corpus.headers import seconds_in
from speakergraph.corpus.tables import MISSING, Table, read_rows
from speakergraph.errors import InputError, some
from speakergraph.limits import MAX_STEPS, MAX_TABLE_BYTES, MAX_WIDTH
from speakergraph.progress import tracked

logger = logging.getLogger(__name__)

_TIMES = ("timestamp", "starttime", "time", "endtime")  # the first that a table has places its rows
_COUNTERS = ("frame", "framenumber", "frameno", "frameid", "frameindex", "faceid")
# What iMotions writes beside FACET's measures: about the session, and not the face.
_SESSION_FIELDS = frozenset(
    "age annotation duration eventsource exportdate frametime gender keystroke livemarker markertext "  # noqa: SIM905
    "mediatime name nooffaces postmarker respondent row samplenumber slidetype stimuliname studyname "
    "utctimestamp".split()
)
_NOT_A_NUMBER = r"(?i)^\s*[+-]?(inf(inity)?|nan(\(\w*\))?|1\.#\w+)\s*$"  # as C libraries print them
_LONGEST_FRAME_SECONDS = 4  # frames further apart than this are timed in milliseconds


@dataclass(frozen=True)
class FaceTable:
    """One file's frames, in order of time.

    Attributes:
        columns: The features' names. A ``.npy`` file's are their positions.
        values: ``[frames, width]``, float32.
        usable: ``[frames]``, false where the tracker failed or a value is not finite.
        times: ``[frames]`` seconds, or None.
    """

    columns: list[str]
    values: np.ndarray
    usable: np.ndarray
    times: np.ndarray | None

    def cut(self, clip: Clip) -> np.ndarray:
        """The frames from the clip's start to its end. The nearest usable frame stands in for each gap."""
        times = np.arange(len(self.values), dtype=float) if self.times is None else self.times
        inside = np.ones(len(times), bool)
        if self.times is not None:
            start, end = clip.start or 0.0, np.inf if clip.end is None else clip.end
            if end <= start:
                raise InputError(f"{clip}: end ({end:g}) is not after start ({start:g}). Correct the times.")
            if max(start, clip.end or 0) > times[-1] + END_SLACK_SECONDS:
                raise InputError(
                    f"{clip} ends at {times[-1]:g} s, "
                    f"but the row goes on to {max(start, clip.end or 0):g} s. "
                    "Give the whole recording's table."
                )
            inside = (times >= start) & (times < end)
        good = np.flatnonzero(inside & self.usable)
        if not len(good):
            return self.values[:0]
        grid = np.linspace(times[inside][0], times[inside][-1], inside.sum())
        return self.values[good[np.searchsorted((times[good][1:] + times[good][:-1]) / 2, grid)]]


def _role(name: str) -> str:
    """A column's name without spacing or a unit of time."""
    return re.sub(r"_\W?(m?s|m?secs?|(milli)?seconds)\W?$|_", "", name.casefold())


def read_face_table(path: Path, wanted: Sequence[str] = ()) -> FaceTable:
    """Read a table with a header, or a ``[frames, width]`` array in ``.npy``. Keep any ``wanted`` column."""
    frame = _read_array(path) if path.suffix.lower() == ".npy" else _read_delimited(path)
    placing = {_role(name): name for name in frame.columns if _role(name) in _TIMES + _COUNTERS}
    if "faceid" in placing and frame[placing["faceid"]].nunique() > 1:
        raise InputError(f"{path} tracks more than one face. Keep only the rows with the speaker's face_id.")
    order = next((placing[name] for name in _TIMES + _COUNTERS[:-1] if name in placing), None)
    if order:
        if not (placed := np.isfinite(frame[order])).all():
            raise InputError(
                f"{path}, row {placed.idxmin()}: {order} has no value. Give one, or remove the row."
            )
        frame = frame.sort_values(order, kind="stable")
    others = {*placing.values(), *(name for name in frame.columns if _role(name) in _SESSION_FIELDS)} - set(
        wanted
    )
    features = frame.drop(columns=list(others))
    if features.notna().any(axis=None):  # an empty column must not make every frame unusable
        features = features.dropna(axis=1, how="all")
    if features.empty:
        raise InputError(f"{path} has no face features. It needs a row for each frame, with numeric columns.")
    with np.errstate(over="ignore"):
        values = features.to_numpy(np.float32)
    usable = np.isfinite(values).all(axis=1)
    if "success" in frame:
        usable &= frame["success"].to_numpy() != 0
    times = frame[order].to_numpy() * seconds_in(order) if order and _role(order) in _TIMES else None
    if times is not None and len(times) > 1 and times[0] == times[-1]:  # OpenFace on a folder of images
        times = None
    if times is not None and len(times) > 1 and np.median(np.diff(np.unique(times))) > _LONGEST_FRAME_SECONDS:
        times = times / 1000
    return FaceTable(list(features.columns), values, usable, times)


def _read_array(path: Path) -> pd.DataFrame:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except Exception as error:  # numpy parses the header as Python, and lets the tokenizer's errors through
        raise InputError(
            f"{path} cannot be read as a NumPy array ({error}). Save it again with numpy.save."
        ) from error
    if array.ndim != 2 or array.dtype.kind not in "fiub":
        raise InputError(
            f"{path} holds {array.dtype} of shape {array.shape}. Save numbers as [frames, width]."
        )
    _check_width(path, array.shape[1])
    if array.size * 4 > MAX_TABLE_BYTES:
        raise InputError(
            f"{path} is over the limit of {MAX_TABLE_BYTES // 2**20:,} MB for a table. Split it."
        )
    return pd.DataFrame(np.array(array, float), columns=[str(column) for column in range(array.shape[1])])


def _check_width(path: Path, width: int) -> None:
    if width > MAX_WIDTH:
        raise InputError(
            f"{path} is {width:,} wide; the limit is {MAX_WIDTH:,}. It needs one row for each frame."
        )


def _read_delimited(path: Path) -> pd.DataFrame:
    columns, delimiter, rows = read_rows(path, case_tells_apart=True)  # OpenFace has both x_0 and X_0
    _check_width(path, len(columns))
    if all(name.lstrip("_")[:1].isdigit() for name in columns) and any("." in name for name in columns):
        raise InputError(
            f"{path} has no header. Add a first row that names the columns, the times among them."
        )
    lines, values, odd = [], [], {}
    for line, cells in rows:
        lines.append(line)
        try:
            values.append(
                np.array(cells if delimiter != ";" else [cell.replace(",", ".") for cell in cells], float)
            )
        except ValueError:
            values.append(np.full(len(columns), np.nan))
            odd[line] = cells
    frame = pd.DataFrame(np.array(values).reshape(-1, len(columns)), index=lines, columns=columns)
    if odd:  # rows with gaps, words or decimal commas take the slow way
        text = pd.DataFrame(list(odd.values()), index=list(odd), columns=columns, dtype=str)
        text = text.replace(_NOT_A_NUMBER, "", regex=True)
        table = Table(text, str(path), delimiter == ";")
        for name in columns:
            numeric = text[name].str.fullmatch(r"[\d\s.,:eE+-]+")
            missing = text[name].str.strip().str.casefold().isin(MISSING)
            is_words = len(odd) == len(lines) and not numeric.any() and not missing.all()
            if is_words or (_role(name) in _SESSION_FIELDS and not (numeric | missing).all()):
                frame = frame.drop(columns=name)  # such as the video's name
            else:
                frame.loc[text.index, name] = table.numbers(name, 1.0 if _role(name) in _TIMES else None)
    return frame


@dataclass(frozen=True)
class Faces:
    """The face frames of a manifest's rows, held on disk.

    Attributes:
        columns: The features' names.
        faults: By row, what is wrong with its table, for the caller to raise together with any other faults.
    """

    columns: list[str]
    faults: dict[int, str]
    _spool: Corpus
    _slots: dict[int, int]
    _seconds: dict[int, float]

    def frames(self, row: int) -> np.ndarray | None:
        usable = row in self._slots and self._spool.lengths[self._slots[row]]
        return self._spool.steps("visual", self._slots[row]) if usable else None

    def seconds(self, row: int) -> float | None:
        """How long the row's frames last, if their table has times."""
        return self._seconds.get(row)


def read_faces(clips: Sequence[Clip | None], columns: list[str] | None = None) -> Faces:
    """Read each table once, and cut it for the rows that name it.

    Args:
        clips: Each row's stretch of a table, or None.
        columns: The features to take, by name. By default those of the first table, which all must share.
    """
    users: dict[Path, dict[int, Clip]] = defaultdict(dict)
    for row, clip in enumerate(clips):
        if clip:
            users[clip.path][row] = clip
    slots: dict[int, int] = {}
    faults: dict[int, str] = {}
    seconds, lost = {}, 0
    fixed = columns is not None
    with CorpusWriter(None, ["visual"]) as writer:
        for path, rows in tracked(users.items(), "Reading face tables"):
            try:
                table = read_face_table(path, columns or ())
                columns = columns or table.columns
                order = _column_order(path, table.columns, columns, fixed)
                if table.times is None and len({(clip.start, clip.end) for clip in rows.values()}) > 1:
                    raise InputError(
                        f"{path} has no times, so start and end cannot cut it. Add a timestamp column."
                    )
            except (InputError, OSError) as error:
                faults |= dict.fromkeys(rows, f"{next(iter(rows.values())).origin}: {error}")
                continue
            lost += int((~table.usable).sum())
            interval = (
                float(np.median(np.diff(table.times)))
                if table.times is not None and len(table.times) > 1
                else 0
            )
            for row, clip in rows.items():
                try:
                    frames = table.cut(clip)[:, order]
                except InputError as error:
                    faults[row] = str(error)
                    continue
                writer.add({"visual": frames}, steps=min(len(frames), MAX_STEPS))
                slots[row] = len(slots)
                if interval:
                    seconds[row] = interval * len(frames)
        spool = writer.finish(pd.DataFrame({"id": list(slots)}))
    if lost:
        logger.info("%d face frames have no face or a missing value: the nearest good frame stands in.", lost)
    return Faces(columns or [], faults, spool, slots, seconds)


def _column_order(path: Path, found: list[str], wanted: list[str], allow_more: bool) -> list[int]:
    position = {name: number for number, name in enumerate(found)}
    lacking, extra = [name for name in wanted if name not in position], sorted(set(found) - set(wanted))
    if lacking or (extra and (not allow_more or extra[0].isdigit())):
        difference = f"lacks {some(lacking)}" if lacking else f"also has {some(extra)}"
        raise InputError(
            f"{path} has {len(found)} features where {len(wanted)} are expected: it {difference}. "
            "Extract all faces with the same tool and settings."
        )
    return [position[name] for name in wanted]
