"""Writing a table in the format that its name says, so that users' text stays text."""

import csv
import gzip
import io
import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from speakergraph.corpus.tables import FORMULA, JSON_LINES_SUFFIXES, NUMBER, table_suffix
from speakergraph.errors import InputError
from speakergraph.storage import StrPath, atomic_file

_SUFFIXES = ("", ".csv", ".txt", ".tsv", ".json", *JSON_LINES_SUFFIXES, ".xlsx")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_MOST_SHEET_ROWS = 2**20 - 1


def check_table_name(path: StrPath) -> None:
    if table_suffix(path) not in _SUFFIXES or str(path).lower().endswith(".xlsx.gz"):
        raise InputError(
            f"{path} is no kind of table that can be written. "
            "End its name in .csv, .tsv, .json or .jsonl, with .gz to compress it, or in .xlsx."
        )


def write_table(frame: pd.DataFrame, path: StrPath | None) -> None:
    """Write ``frame`` atomically; with None, as CSV to stdout.

    In CSV and TSV, an apostrophe goes before text that a spreadsheet would run as a formula. The other
    formats are exact.
    """
    # float32 goes by way of its shortest text, so that 0.1 does not become 0.10000000149.
    singles = {name: str for name, dtype in frame.dtypes.items() if dtype == np.float32}
    cells = (
        frame.astype(singles).astype(dict.fromkeys(singles, float)).astype(object).where(frame.notna(), None)
    )
    if path is None:
        _print(_as_text(cells, ".csv"))
        return
    check_table_name(path)
    with atomic_file(path) as partial:
        if table_suffix(path) != ".xlsx":
            content = _as_text(cells, table_suffix(path)).encode(errors="backslashreplace")
            partial.write_bytes(gzip.compress(content) if partial.suffix.lower() == ".gz" else content)
        elif len(cells) > _MOST_SHEET_ROWS:
            raise InputError(f"{path} cannot hold {len(cells):,} rows. End its name in .csv.")
        else:
            _write_workbook(cells, partial)


def _write_workbook(cells: pd.DataFrame, path: Path) -> None:
    import xlsxwriter

    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.add_write_handler(str, type(sheet).write_string)  # or it would run "=1" and "{=1}"
        for number, row in enumerate([cells.columns, *cells.itertuples(index=False)]):
            sheet.write_row(number, 0, row)


def _as_text(cells: pd.DataFrame, suffix: str) -> str:
    if suffix == ".json":
        return json.dumps(cells.to_dict("records"), ensure_ascii=False, indent=1) + "\n"
    if suffix in JSON_LINES_SUFFIXES:
        return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in cells.to_dict("records"))
    rows = [list(cells.columns), *cells.itertuples(index=False)]
    return "".join(_delimited(row, "\t" if suffix == ".tsv" else ",") for row in rows)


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
        f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell
    )
