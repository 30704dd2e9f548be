"""The HTML report of a comparison or a cross-validation."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from speakergraph.report import comparison_figures as figures
from speakergraph.report.comparison_tables import SYSTEM_NAMES, Results, Tables, graph_table
from speakergraph.report.export import Number
from speakergraph.report.page import Page
from speakergraph.storage import StrPath

_CONDITIONS = {
    "whole speaker": "all test rows at once",
    "no ids": "the same, with speakers found from their voices",
    "alone": "each utterance by itself",
    "one emotion": "calls in which each speaker shows a single emotion",
    "one level": "calls in which each speaker keeps to a fifth of that rating's values",
    "few mixed": "calls with a random sixth of each speaker's utterances",
}
_LOWER_IS_BETTER = ("ECE", "MAE")
_MOST_LISTED_SPEAKERS = 40


def write_report(comparison: tuple[Results, Mapping[str, Any]], path: StrPath) -> None:
    """Write a ``Comparison`` as one HTML file, and each of its figures and tables as files beside it."""
    results, pictures = comparison
    tables = Tables(results)
    seeds = "one seed" if results["seeds"] == 1 else f"mean ± standard deviation of {results['seeds']} seeds"
    page = Page(
        f"{'Ratings' if tables.rated else 'Emotion recognition'} on {results['source']}",
        f"{tables.protocol()}; {results['preset']} preset; {'scores in %, ' * (not tables.rated)}{seeds}.",
    )
    _headlines(page, tables)
    _models(page, tables)
    _conditions(page, tables)
    if tables.rated:
        _ratings(page, tables, pictures["estimates"])
    else:
        _emotions(page, tables)
    if 1 < len(results["speakers"]) <= _MOST_LISTED_SPEAKERS:
        page.section("Speakers")
        page.table(tables.speakers(), f"The {tables.main_name} of each test speaker's own utterances.")
    figures.memory(page, pictures["memory"])
    _graph(page, results, pictures["graph"])
    figures.learning_curves(page, tables)
    _setup(page, results)
    page.write(path)


def _headlines(page: Page, tables: Tables) -> None:
    names = [name for name in ("sagmn", "amfn") if name in tables.systems] or list(tables.systems)[-1:]
    shown = {
        f"{SYSTEM_NAMES[name]} {tables.main_name}": (tables.systems[name]["interval"], "") for name in names
    }
    if tables.interval(tables.results["gain"]):
        shown["Gain from the graph"] = tables.results["gain"], "+"
    page.headlines(
        {label: str(tables.number(each["estimate"], sign)) for label, (each, sign) in shown.items()}
        | {tables.baseline: str(tables.spread(tables.rows[tables.baseline], tables.main))},
        {
            label: f"95% interval {interval}"
            if (interval := tables.interval(*each))
            else "one speaker: no interval"
            for label, each in shown.items()
        },
    )


def _models(page: Page, tables: Tables) -> None:
    page.section("Models", tables.gain_sentence())
    if tables.rated:
        meaning = (
            "Concordance also falls when estimates are shifted, or spread wrongly. MAE is in the ratings' "
        )
        meaning += "own units, and lower is better." + " Each is the mean over the ratings." * (
            len(tables.results["emotions"]) > 1
        )
    else:
        meaning = (
            "Scores are of present against absent, averaged over emotions. F1 is the present class's."
            if tables.results["multi_label"]
            else "UAR is the mean recall of the classes, and F1 their mean F1."
        )
        meaning += " Accuracy and weighted F1 reward guessing the commonest answer, so compare UAR."
        meaning += " ECE is the expected calibration error; lower is better."
    _ranked(page, tables.totals(), f"{meaning} An interval shows how a score would vary with other speakers.")
    if sentences := tables.not_applicable():
        page.note(" ".join(sentences))
    figures.models(page, tables)


def _conditions(page: Page, tables: Tables) -> None:
    if "sagmn" not in tables.systems:
        return
    page.section(
        "Conditions",
        "SaGMN's answer depends on what else is predicted in the same call. "
        "A gain on whole speakers is only worth having if the other rows do not fall.",
    )
    table = tables.conditions()
    meanings = " ".join(
        f"{name.capitalize()}: {text}."
        for name, text in _CONDITIONS.items()
        if table["condition"].str.startswith(name).any()
    )
    page.table(table, f"Test {tables.main_name}. {meanings}")


def _emotions(page: Page, tables: Tables) -> None:
    support = next(iter(tables.systems.values()))["runs"][0]["scores"]["per_emotion"]
    counts = ", ".join(f"{name} {scores['support']:,}" for name, scores in support.items())
    page.section("Emotions", f"Each emotion against the rest. Test utterances that show each: {counts}.")
    figures.confusion(page, tables)
    for metric in tables.metrics:
        _ranked(page, tables.by_label(metric), name=f"emotions-{metric}")


def _ratings(page: Page, tables: Tables, estimates: list[Any]) -> None:
    page.section("Ratings")
    figures.estimates(page, tables, estimates)
    for metric in tables.metrics if len(tables.results["emotions"]) > 1 else ():
        _ranked(page, tables.by_label(metric), name=f"ratings-{metric}")
    if not (mmsa := tables.mmsa()).empty:
        _ranked(page, mmsa, "The sentiment's measures as MMSA prints them.", "mmsa")


def _graph(page: Page, results: Results, sample: Mapping[str, Any]) -> None:
    others = ", then to those of the most similar voices" * bool(results["settings"]["between_speakers"])
    page.section("Speaker graph", f"Each utterance listens to its own speaker's{others}.")
    if not results["settings"]["k"]:
        page.note(
            "This preset's adjacency is dense. The default preset's sparse graph is shown in its place."
        )
    figures.graph(page, sample)
    page.table(graph_table(results["graph"]).dropna(), "The graph of all test utterances.")


def _setup(page: Page, results: Results) -> None:
    features = ", ".join(f"{name} ({width:,} wide)" for name, width in results["widths"].items())
    page.section(
        "Setup",
        f"Modalities: {features}. The scores of every run are in results.json. "
        "Each figure is also a PDF and a PNG, and each table is CSV and LaTeX, beside this page.",
    )
    parts = [[part, size["utterances"], size["speakers"]] for part, size in results["parts"].items()]
    left_out = f"{results['left_out']:,} rows with no input, no label or no part are left out."
    page.table(
        pd.DataFrame(parts, columns=["part", "utterances", "named speakers"]),
        left_out * bool(results["left_out"]),
    )
    page.text(
        "Settings: " + "; ".join(f"{key} = {value}" for key, value in results["settings"].items()) + "."
    )


def _ranked(page: Page, table: pd.DataFrame, caption: str = "", name: str | None = None) -> None:
    """Add a table of systems, with the best of each column in bold if several were trained."""
    best = []
    for column, (heading, cells) in enumerate(table.items() if len(table) > 2 else ()):
        sign = -1 if heading in _LOWER_IS_BETTER or table.columns[0] in _LOWER_IS_BETTER else 1
        values = {
            row: sign * float(f"{cell.value:{cell.form}}")
            for row, cell in enumerate(cells)
            if isinstance(cell, Number) and cell.high is None
        }
        best += [(row, column) for row, value in values.items() if value == max(values.values())]
    page.table(table, caption, best, name)
