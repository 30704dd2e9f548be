"""Reading tables as people save them."""

import csv
import gzip
import io
import json
import logging
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from speakergraph.audio.files import is_media
from speakergraph.corpus.headers import is_known
from speakergraph.errors import InputError, some
from speakergraph.limits import MAX_TABLE_BYTES
from speakergraph.storage import StrPath

logger = logging.getLogger(__name__)

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
TURNS_SUFFIXES = (".rttm", ".textgrid", ".srt", ".vtt")
MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null"})
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d+)?)")
FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_OTHER_KINDS = {
    ".rttm": "a list of speaker turns (RTTM)",
    ".textgrid": "a Praat TextGrid",
    ".scp": "a Kaldi list of recordings",
    ".eaf": "an ELAN file",
    **dict.fromkeys([".srt", ".vtt", ".stm", ".ctm"], "a timed transcript"),
    **dict.fromkeys([".numbers", ".parquet", ".feather"], "a table in a format that is not read"),
}
_DELIMITERS = ",;\t|"
_HEADER_SEARCH_LINES = 40


class Rows(NamedTuple):
    """A delimited file: its column names, its delimiter, and each row's line number and raw cells."""

    columns: list[str]
    delimiter: str
    rows: Iterator[tuple[int, list[str]]]


@dataclass(frozen=True)
class Table:
    """Text ``cells``, indexed by their lines in ``source``. Semicolons imply a ``decimal_comma``."""

    cells: pd.DataFrame
    source: str
    decimal_comma: bool = False

    def numbers(self, column: str, clock_unit: float | None = None) -> np.ndarray:
        """A column as float64, with NaN for its empty cells. Decimal commas are read.

        With the seconds in a ``clock_unit``, the column is of times, which may also be written ``1:23.5``.
        """
        cells = self.cells[column].str.strip()
        commas = cells[cells.str.contains(",", regex=False)]
        like_thousands = len(commas) and commas.str.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}").all()
        if like_thousands and (not self.decimal_comma or cells.str.contains(".", regex=False).any()):
            raise InputError(
                f"{self.source}, row {commas.index[0]}: the comma in {column} {commas.iloc[0]!r} could mark "
                "decimals or thousands. Write it with a decimal point, or without the comma."
            )
        values = np.full(len(cells), np.nan)
        for position, (row, cell) in enumerate(cells.items()):
            plain = cell.replace(",", ".")
            if clock_unit and (clock := CLOCK.fullmatch(plain)):
                values[position] = round(3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3]), 9)
            elif NUMBER.fullmatch(plain) and np.isfinite(value := float(plain)):
                values[position] = value if clock_unit in (None, 1) else round(value * (clock_unit or 1), 9)
            elif cell.casefold() not in MISSING:
                raise InputError(
                    f"{self.source}, row {row}: {column} is {cell[:60]!r}. Write a plain number, such as 1.5."
                )
        return values


def table_suffix(path: StrPath) -> str:
    """The suffix that gives a table's format, before any ``.gz``."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def is_table(path: Path) -> bool:
    """Whether a file is named as a table, or as something that people take for one."""
    kinds = (".csv", ".tsv", ".txt", ".json", *JSON_LINES_SUFFIXES, *_WORKBOOKS, *_OTHER_KINDS)
    return table_suffix(path) in kinds and not path.is_dir()


def column_name(header: object, keep_case: bool = False) -> str:
    """A header in the form that readers look for: ``" Video ID"`` gives ``video_id``."""
    name = re.sub(r"[\s_-]+", "_", _unguard(str(header).strip()))
    return name if keep_case else name.casefold()


def read_table(path: StrPath) -> pd.DataFrame:
    """Read CSV, TSV, JSON, JSON Lines or a workbook as text, indexed by each row's line in the file.

    Column names go through :func:`column_name`. Blank rows, lines above the header and unnamed columns are
    dropped. Delimited cells are stripped, and the apostrophe that guards a formula is taken off.
    """
    return open_table(path).cells


def open_table(path: StrPath) -> Table:
    """Like :func:`read_table`, with what it takes to read the table's numbers."""
    if table_suffix(path) in (".json", *JSON_LINES_SUFFIXES):
        return Table(_read_json(Path(path)), str(path))
    columns, delimiter, rows = read_rows(path)
    cells = {line: [_unguard(cell.strip()) for cell in row] for line, row in rows}
    frame = pd.DataFrame(list(cells.values()), index=list(cells), columns=columns, dtype=str)
    return Table(frame, str(path), delimiter == ";")


def read_rows(path: StrPath, case_tells_apart: bool = False) -> Rows:
    """Find a delimited file's header, and return an iterator over the rows below it.

    With ``case_tells_apart``, names that differ in nothing else keep their letter case.
    """
    lines = read_lines(Path(path))
    first, delimiter = _find_header(lines)
    parsed = _parse(lines, first, delimiter, path)
    written = next(parsed)[1]
    counts = Counter(map(column_name, written))
    header = [column_name(cell, case_tells_apart and counts[column_name(cell)] > 1) for cell in written]
    named = [position for position, name in enumerate(header) if name]
    columns, folded = [header[at] for at in named], [header[at].casefold() for at in named]
    refuse_repeated_columns(columns, path)

    def rows() -> Iterator[tuple[int, list[str]]]:
        for line, cells in parsed:
            if not any(map(str.strip, cells)):
                continue
            if cells[0].lstrip().startswith("```") and not any(cells[1:]):
                raise InputError(f"{path}, row {line} is a code fence, and not a row. Remove it.")
            if any(map(str.strip, cells[named[-1] + 1 :])):
                raise InputError(
                    f"{path}, row {line} has more cells than the header's {named[-1] + 1}. "
                    f"Put quotes around any cell that holds {delimiter!r}, and name every column."
                )
            cells += [""] * (len(header) - len(cells))
            if len(cells) > len(columns):
                cells = [cells[position] for position in named]
            # Joining two files repeats the header.
            if len(cells) == 1 or column_name(cells[0]) != folded[0] or [*map(column_name, cells)] != folded:
                yield line, cells

    if not columns:
        raise InputError(f"{path} has no header. Its first row should name the columns.")
    return Rows(columns, delimiter, rows())


def refuse_repeated_columns(columns: Iterable[str], source: object) -> None:
    if repeated := [name for name, count in Counter(columns).items() if count > 1]:
        raise InputError(f"{source} has more than one column called {some(repeated)}. Rename all but one.")


def read_lines(path: Path) -> list[str]:
    kind = "a recording" if is_media(path) else _OTHER_KINDS.get(table_suffix(path))
    if kind and path.is_file():
        hint = " Turns go to `turns`, beside their recording." * (path.suffix.lower() in TURNS_SUFFIXES)
        raise InputError(
            f"{path} is {kind}, where a table belongs. Give a CSV file or workbook: a manifest has the "
            f"columns path, start, end and speaker, and a face table is what OpenFace or FACET writes.{hint}"
        )
    if not (text := read_text(path)).strip():
        raise InputError(f"{path} is empty. It needs a header and at least one row.")
    return io.StringIO(text).readlines()


def read_text(path: Path) -> str:
    """A text file in any usual encoding, or a workbook's sheet, with plain line ends."""
    import ftfy

    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_TABLE_BYTES + 1) if path.stat().st_size <= MAX_TABLE_BYTES else b""
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be unpacked ({error}). Copy it again.") from error
    if max(path.stat().st_size, len(content)) > MAX_TABLE_BYTES:
        raise InputError(
            f"{path} is over the limit of {MAX_TABLE_BYTES // 2**20:,} MB for a table. Split it."
        )
    if table_suffix(path) in _WORKBOOKS:
        text = _sheet_text(content, path)
    else:
        text, encoding = ftfy.guess_bytes(content)
        if not encoding.startswith("utf") and "\0" not in text:
            logger.warning('%s is read as Western European text. If it is not, save it as "CSV UTF-8".', path)
    if "\0" in text:
        raise InputError(f'{path} is damaged, or is not text in a usual encoding. Save it as "CSV UTF-8".')
    return io.StringIO(text.removeprefix("\ufeff"), newline=None).read()


def _sheet_text(content: bytes, path: Path) -> str:
    """A workbook's one table, as CSV."""
    try:
        sheets = pd.read_excel(
            io.BytesIO(content), None, header=None, dtype=str, na_filter=False, engine="calamine"
        )
    except Exception as error:  # each workbook format has errors of its own
        raise InputError(f"{path} is not a workbook that can be read ({error}). Save it again.") from error
    filled = {name: sheet for name, sheet in sheets.items() if sheet.size}
    tables = [
        name
        for name, sheet in filled.items()
        if sheet.head(_HEADER_SEARCH_LINES).map(is_known).any(axis=None)
    ]
    if len(names := tables or list(filled)) > 1:
        raise InputError(f"{path} has tables on the sheets {some(names)}. Put all the rows on one sheet.")
    return "".join(filled[name].to_csv(index=False, header=False) for name in names)


def _find_header(lines: list[str]) -> tuple[int, str]:
    """The position of the line that holds most known names, whatever stands above it, and the delimiter."""
    top = list(islice(((n, line) for n, line in enumerate(lines) if line.strip()), _HEADER_SEARCH_LINES))
    candidates = []
    for delimiter in _DELIMITERS:
        rows = {n: [cell.strip(' "\n') for cell in line.split(delimiter)] for n, line in top}
        widths = Counter(map(len, rows.values()))
        usual = max(widths, key=lambda width: (widths[width], width))
        for position, cells in rows.items():
            names = [name for name in cells[:1000] if name]
            known = sum(map(is_known, set(names)))
            if known:
                rank: tuple[int, ...] = (known, len(names) > 1, len(cells) == usual)
            else:  # the first line that is as full as the rows, by the delimiter that cuts them most evenly
                full = len(cells) >= usual and 2 * len(names) > min(usual, 1000)
                rank = (0, full and usual > 1, widths[usual] if usual > 1 else 0)
            candidates.append((rank, -position, -_DELIMITERS.index(delimiter), delimiter))
    _, position, _, delimiter = max(candidates)
    return -position, delimiter


def _parse(lines: list[str], first: int, delimiter: str, path: StrPath) -> Iterator[tuple[int, list[str]]]:
    body = lines[first:]
    if delimiter == "\t" and len({line.count("\t") for line in body if line.strip()}) == 1:
        # Many TSV files are not quoted at all. There, a transcript's stray quote must not swallow rows.
        for number, line in enumerate(body, first + 1):
            yield number, [_unquote(cell) for cell in line.rstrip("\n").split("\t")]
        return
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = first + 1
    try:
        for cells in reader:
            yield number, cells
            number = first + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number} cannot be read ({error}). "
            'Close its quotes, and write a quote inside them as "".'
        ) from error


def _unquote(cell: str) -> str:
    quoted = re.fullmatch(r' *"((?:[^"]|"")*)" *', cell) if '"' in cell else None
    return quoted[1].replace('""', '"') if quoted else cell


def _read_json(path: Path) -> pd.DataFrame:
    """One object on each line, or a list of objects."""
    text, records = "".join(read_lines(path)), {}
    is_list, number = text.lstrip().startswith("["), 1
    parse = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode  # so no id is rounded
    try:
        for number, item in enumerate(parse(text) if is_list else text.split("\n"), 1):
            if is_list or item.strip():
                record: Any = item if is_list else parse(item)
                json.dumps(record, ensure_ascii=False).encode()  # half of a surrogate pair is not text
                records[number] = [
                    (column_name(name), "" if cell is None else str(cell)) for name, cell in record.items()
                ]
    except (ValueError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path}, row {number} is not a JSON object. Write one object on each line."
        ) from error
    for number, cells in records.items():
        refuse_repeated_columns((name for name, _ in cells), f"{path}, row {number}")
    return pd.DataFrame(map(dict, records.values()), index=list(records), dtype=object).fillna("").astype(str)


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell
