"""Tables on the terminal. Users' text is shown as text: never as markup, never as control codes."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from speakergraph.report.text import printable

METRIC_NAMES = {"uar": "UAR", "accuracy": "accuracy", "weighted_f1": "weighted F1", "f1": "F1"}


def cell_text(value: Any) -> str:
    """Return a table cell's text: a float to one decimal, and a dash for a missing value."""
    if pd.isna(value):
        return "-"
    return f"{value:.1f}" if isinstance(value, float) else printable(value)


def print_table(title: str, frame: pd.DataFrame) -> None:
    """Print ``frame``, without its index, to stdout. Pass strings for other formats than one decimal."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for place, name in enumerate(frame.columns):
        table.add_column(Text(printable(name)), justify="right" if place else "left", overflow="fold")
    for row in frame.itertuples(index=False):
        table.add_row(*(Text(cell_text(value)) for value in row))
    console = Console()
    console.print(Text(printable(title), style="bold"), soft_wrap=True)
    console.print(table)


def print_metrics(result: Mapping[str, Any]) -> None:
    """Print what ``emotion_metrics`` returned, with any ``conditions`` that it carries."""
    systems = {**(result.get("conditions") or {"model": result}), "always the majority": result["majority"]}
    totals = [
        {"": name, **_percentages(scores, METRIC_NAMES), "ECE": _calibration(scores.get("ece"))}
        for name, scores in systems.items()
    ]
    left_out = f"; {result['left_out']:,} more have no label or no input" if result["left_out"] else ""
    print_table(f"Scores in % on {result['count']:,} utterances{left_out}", pd.DataFrame(totals))

    names = {**METRIC_NAMES, "recall": "recall"}
    emotions = [
        {"emotion": name, **_percentages(scores, names), "support": scores["support"]}
        for name, scores in result["per_emotion"].items()
    ]
    print_table("Each emotion against the rest", pd.DataFrame(emotions))

    if isinstance(result["confusion"][0][0], int):
        classes = list(result["per_emotion"])
        rows = [[name, *counts] for name, counts in zip(classes, result["confusion"], strict=True)]
        print_table(
            "Confusion: true in rows, predicted in columns", pd.DataFrame(rows, columns=["", *classes])
        )


def _percentages(scores: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, float | None]:
    return {name: None if scores[key] is None else 100.0 * scores[key] for key, name in names.items()}


def _calibration(ece: float | None) -> str | None:
    return None if ece is None else f"{100 * ece:.1f}"
