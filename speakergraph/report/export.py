"""A report's tables as files for a paper: numbers in CSV, and a booktabs ``tabular`` in LaTeX."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from speakergraph.corpus.table_writing import write_table
from speakergraph.storage import atomic_file

_LATEX = str.maketrans(
    {
        **{mark: f"\\{mark}" for mark in "#$%&_{}"},
        **{mark: f"{{{mark}}}" for mark in "[]*"},  # at the start of a row they would be read as options
        **{mark: f"${mark}$" for mark in "<>|"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "±": r"$\pm$",
    }
)


@dataclass(frozen=True)
class Number:
    """A table's cell: a ``value`` with its ``deviation`` if it has one, or a range from it to ``high``."""

    value: float
    form: str
    deviation: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        if self.high is not None:
            return f"{self.value:{self.form}} to {self.high:{self.form}}"
        return f"{self.value:{self.form}}" + (
            "" if self.deviation is None else f" ± {self.deviation:{self.form}}"
        )

    def columns(self, name: str) -> dict[str, float]:
        named = {
            name if self.high is None else f"{name} low": self.value,
            f"{name} high": self.high,
            f"{name} deviation": self.deviation,
        }
        return {key: round(value, 6) for key, value in named.items() if value is not None}


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write ``frame``, with a column for each number of a :class:`Number`."""
    columns = [
        pd.DataFrame([cell.columns(str(name)) if isinstance(cell, Number) else {} for cell in cells])
        if any(isinstance(cell, Number) for cell in cells)
        else cells.reset_index(drop=True).to_frame()
        for name, cells in frame.items()
    ]
    write_table(pd.concat(columns, axis=1), path)


def write_latex(rows: Sequence[Sequence[str]], strong: Sequence[tuple[int, int]], path: Path) -> None:
    """Write a header and ``rows`` of text. The cells at ``strong``, counted below the header, are bold."""
    header, *body = (
        " & ".join(
            f"\\textbf{{{cell.translate(_LATEX)}}}" if (row, column) in strong else cell.translate(_LATEX)
            for column, cell in enumerate(cells)
        )
        + r" \\"
        for row, cells in enumerate(rows, start=-1)
    )
    start = f"\\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    lines = [r"% Needs \usepackage{booktabs}", start, r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
    with atomic_file(path, durable=False) as partial:
        partial.write_text("\n".join([*lines, r"\end{tabular}", ""]), encoding="utf-8")
