"""Reading tables as people save them, and writing tables that are safe to open in a spreadsheet."""

import csv
import io
import json
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from speakergraph.errors import InputError, some
from speakergraph.limits import MAX_TABLE_BYTES
from speakergraph.storage import StrPath, atomic_file

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_LINES_SUFFIXES)
MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null"})

# The line that holds most of these names is the header, whatever stands above it.
_KNOWN_COLUMNS = frozenset(
    {"path", "text", "visual", "id", "speaker", "video_id", "emotion", "split", "fold", "start", "end"}
    | {"frame", "timestamp", "starttime", "endtime"}
)
_DELIMITERS = ",;\t|"
_HEADER_SEARCH_LINES = 40
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Rows(NamedTuple):
    """A delimited file: its column names, its delimiter, and each row's line number and raw cells."""

    columns: list[str]
    delimiter: str
    rows: Iterator[tuple[int, list[str]]]


def column_name(header: object) -> str:
    """A header in the form that readers look for: ``" Video ID"`` gives ``video_id``."""
    return re.sub(r"[\s_-]+", "_", _unguard(str(header).strip()).casefold())


def read_table(path: StrPath) -> pd.DataFrame:
    """Read a CSV, TSV or JSON Lines file as text, indexed by the number of each row's line in the file.

    Column names go through :func:`column_name`. Blank rows, lines above the header and unnamed columns are
    dropped. Delimited cells are stripped, and the guard of :func:`write_table` is taken off.
    """
    if Path(path).suffix.lower() in JSON_LINES_SUFFIXES:
        return _read_json_lines(Path(path))
    columns, delimiter, rows = read_rows(path)
    cells = {line: [_unguard(cell.strip()) for cell in row] for line, row in rows}
    table = pd.DataFrame(list(cells.values()), index=list(cells), columns=columns, dtype=str)
    table.attrs["delimiter"] = delimiter
    return table


def read_rows(path: StrPath) -> Rows:
    """Find a delimited file's header, and return an iterator over the rows below it."""
    lines = _read_lines(Path(path))
    first, delimiter = _find_header(lines)
    parsed = _parse(lines, first, delimiter, path)
    header = [column_name(cell) for cell in next(parsed)[1]]
    named = [position for position, name in enumerate(header) if name]
    columns = [header[position] for position in named]
    refuse_repeated_columns(columns, path)

    def rows() -> Iterator[tuple[int, list[str]]]:
        for line, cells in parsed:
            if not any(map(str.strip, cells)):
                continue
            if any(map(str.strip, cells[named[-1] + 1 :])):
                raise InputError(
                    f"{path}, row {line} has more cells than the header's {named[-1] + 1}. "
                    f"Put quotes around any cell that holds {delimiter!r}, and name every column."
                )
            cells += [""] * (len(header) - len(cells))
            if len(cells) > len(columns):
                cells = [cells[position] for position in named]
            # Joining two files repeats the header.
            if (
                len(cells) == 1
                or column_name(cells[0]) != columns[0]
                or [*map(column_name, cells)] != columns
            ):
                yield line, cells

    if not columns:
        raise InputError(f"{path} has no header. Its first row should name the columns.")
    return Rows(columns, delimiter, rows())


def refuse_repeated_columns(columns: Iterable[str], source: object) -> None:
    if repeated := [name for name, count in Counter(columns).items() if count > 1]:
        raise InputError(f"{source} has more than one column called {some(repeated)}. Rename all but one.")


def _read_lines(path: Path) -> list[str]:
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(
            f"{path} is over the limit of {MAX_TABLE_BYTES // 2**20:,} MB for a table. Split it."
        )
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = file.readlines()
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text. Save it again as "CSV UTF-8".') from error
    if any("\0" in line for line in lines):
        raise InputError(f'{path} holds NUL bytes, so it is damaged or not UTF-8. Save it as "CSV UTF-8".')
    if not any(map(str.strip, lines)):
        raise InputError(f"{path} is empty. It needs a header and at least one row.")
    return lines


def _find_header(lines: list[str]) -> tuple[int, str]:
    """The header's position and the delimiter."""
    top = list(islice(((n, line) for n, line in enumerate(lines) if line.strip()), _HEADER_SEARCH_LINES))
    candidates = []
    for delimiter in _DELIMITERS:
        rows = {n: [cell.strip(' "\n') for cell in line.split(delimiter)] for n, line in top}
        widths = Counter(map(len, rows.values()))
        usual = max(widths, key=lambda width: (widths[width], width))
        for position, cells in rows.items():
            names = [name for name in cells[:1000] if name]
            known = len(_KNOWN_COLUMNS.intersection(column_name(name[:40]) for name in names))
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


def _read_json_lines(path: Path) -> pd.DataFrame:
    records = {}
    for number, line in enumerate(_read_lines(path), 1):
        if not line.strip():
            continue
        try:  # numbers stay as they were written, so that no id is rounded
            record = json.loads(line, parse_int=str, parse_float=str, parse_constant=str)
            names = [column_name(name) for name in record.keys()]  # noqa: SIM118 (fails unless it is an object)
            json.dumps(record, ensure_ascii=False).encode()  # half of a surrogate pair is not text
        except (ValueError, AttributeError, RecursionError) as error:
            raise InputError(
                f"{path}, row {number} is not a JSON object. Write one object on each line."
            ) from error
        refuse_repeated_columns(names, f"{path}, row {number}")
        values = ("" if value is None else str(value) for value in record.values())
        records[number] = dict(zip(names, values, strict=True))
    return pd.DataFrame(list(records.values()), index=list(records), dtype=object).fillna("").astype(str)


def numbers(table: pd.DataFrame, column: str, source: object) -> np.ndarray:
    """A text column as float64, with NaN for its empty cells. Decimal commas are read."""
    cells = table[column].str.strip()
    values = np.full(len(cells), np.nan)
    commas = cells[cells.str.contains(",", regex=False)]
    if len(commas):
        like_thousands = commas.str.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}").all()
        points = cells.str.contains(".", regex=False).any()
        if like_thousands and (points or table.attrs.get("delimiter") != ";"):
            raise InputError(
                f"{source}, row {commas.index[0]}: the comma in {column} {commas.iloc[0]!r} could mark "
                "decimals or thousands. Write it with a decimal point, or without the comma."
            )
    for position, (row, cell) in enumerate(cells.items()):
        if cell.casefold() not in MISSING:
            plain = cell.replace(",", ".")
            if not _NUMBER.fullmatch(plain) or not np.isfinite(value := float(plain)):
                raise InputError(
                    f"{source}, row {row}: {column} is {cell[:60]!r}. Write a plain number, such as 1.5."
                )
            values[position] = value
    return values


def write_table(frame: pd.DataFrame, path: StrPath | None) -> None:
    """Write CSV, or TSV or JSON Lines where the suffix says so, atomically; with None, CSV to stdout.

    In CSV and TSV, an apostrophe goes before text that a spreadsheet would run as a formula.
    JSON Lines is exact.
    """
    suffix = Path(path).suffix.lower() if path else ""
    # float32 goes by way of its shortest text, so that 0.1 does not become 0.10000000149.
    singles = {name: str for name, dtype in frame.dtypes.items() if dtype == np.float32}
    cells = (
        frame.astype(singles).astype(dict.fromkeys(singles, float)).astype(object).where(frame.notna(), None)
    )
    if suffix in JSON_LINES_SUFFIXES:
        text = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in cells.to_dict("records"))
    else:
        rows = [list(frame.columns), *cells.itertuples(index=False)]
        text = "".join(_delimited(row, "\t" if suffix == ".tsv" else ",") for row in rows)
    if path is None:
        _print(text)
        return
    with atomic_file(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def _print(text: str) -> None:
    if sys.stdout.isatty():
        sys.stdout.write(_CONTROL.sub(lambda match: repr(match[0])[1:-1], text))
    elif hasattr(sys.stdout, "buffer"):  # a pipe gets UTF-8 whatever the locale, as a file does
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
    else:
        sys.stdout.write(text)


def _delimited(row: Iterable[object], delimiter: str) -> str:
    line = io.StringIO()
    # The default line end, CRLF, makes the writer quote a cell that holds either character.
    csv.writer(line, delimiter=delimiter).writerow(map(_guard, row))
    return line.getvalue()[:-2] + "\n"


def _guard(cell: object) -> object:
    return (
        f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
    )


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
