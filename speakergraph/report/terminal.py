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
RATING_METRIC_NAMES = {"concordance": "concordance", "correlation": "correlation", "mae": "MAE"}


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
    """Print what ``emotion_metrics`` or ``rating_metrics`` returned, with any ``conditions``."""
    left_out = f"; {result['left_out']:,} more have no label or no input" if result["left_out"] else ""
    if "per_rating" in result:
        _print_ratings(result, f"on {result['count']:,} utterances{left_out}")
        return
    systems = {**(result.get("conditions") or {"model": result}), "always the majority": result["majority"]}
    totals = [
        {"": name, **_percentages(scores, METRIC_NAMES), "ECE": _calibration(scores.get("ece"))}
        for name, scores in systems.items()
    ]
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


def _print_ratings(result: Mapping[str, Any], scope: str) -> None:
    systems = {**(result.get("conditions") or {"model": result}), "always the mean": result["always_mean"]}
    for rating, own in result["per_rating"].items():
        if not own["support"]:
            continue
        # Speakers who keep to one level of another rating say little about this one.
        rows = {
            name.removesuffix(f" of {rating}"): scores["per_rating"][rating]
            for name, scores in systems.items()
            if not name.startswith("one level") or name == f"one level of {rating}"
        }
        table = [
            {"": name} | {heading: f"{scores[key]:.3f}" for key, heading in RATING_METRIC_NAMES.items()}
            for name, scores in rows.items()
        ]
        missing = result["count"] - own["support"]
        print_table(
            f"{rating} {scope}" + f"; {missing:,} lack this rating" * bool(missing), pd.DataFrame(table)
        )
        if "mmsa" in own:
            shown = [name for name in rows if name in ("model", "whole speaker", "alone", "always the mean")]
            measures = pd.DataFrame({name: rows[name]["mmsa"] for name in shown}).map("{:.4f}".format)
            print_table("As MMSA prints them", measures.reset_index(names=""))


def _percentages(scores: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, float | None]:
    return {name: None if scores[key] is None else 100.0 * scores[key] for key, name in names.items()}


def _calibration(ece: float | None) -> str | None:
    return None if ece is None else f"{100 * ece:.1f}"
