"""The HTML report of a comparison."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from speakergraph.report import comparison_tables as tables
from speakergraph.report.comparison_tables import SYSTEM_NAMES, Results
from speakergraph.report.page import Page
from speakergraph.report.plots import COLOURS
from speakergraph.report.terminal import METRIC_NAMES
from speakergraph.storage import StrPath

_COLOUR_OF = dict(zip(reversed(SYSTEM_NAMES), COLOURS, strict=False))
_CONDITIONS = {
    "whole speaker": "all test rows at once",
    "no ids": "the same, with speakers found from their voices",
    "alone": "each utterance by itself",
    "one emotion": "calls in which each speaker shows a single emotion",
    "few mixed": "calls with a random sixth of each speaker's utterances",
}
_CURVES = {"train_loss": "Train loss", "valid_loss": "Valid loss", "valid_uar": "Valid UAR %"}
_MOST_NAMED_VOICES = 40


def write_report(comparison: tuple[Results, Mapping[str, Any]], path: StrPath) -> None:
    """Write what :func:`speakergraph.emotion.comparison.compare` returned as one HTML file."""
    results, pictures = comparison
    seeds = "one seed" if results["seeds"] == 1 else f"mean ± standard deviation of {results['seeds']} seeds"
    test = results["parts"]["test"]
    page = Page(
        f"Emotion recognition on {results['source']}",
        f"{test['utterances']:,} test utterances; {results['preset']} preset; scores in %, {seeds}.",
    )
    headlines = {
        f"{SYSTEM_NAMES[name]} UAR": str(tables.spread(system, "uar"))
        for name, system in reversed(tables.trained(results).items())
        if name in ("amfn", "sagmn")
    }
    if results["gain"]:
        headlines["Gain from the graph"] = f"{100 * results['gain']['estimate']:+.1f}"
    page.headlines({**headlines, "Majority UAR": f"{100 * results['majority']['uar']:.1f}"})
    _models(page, results)
    _conditions(page, results)
    _memory(page, pictures["memory"], has_voices=pictures["graph"]["voice_edges"] is not None)
    _graph(page, results, pictures["graph"])
    _learning_curves(page, results)
    _emotions(page, results)
    _setup(page, results)
    page.write(Path(path))


def _models(page: Page, results: Results) -> None:
    page.section("Models", tables.gain_sentence(results) if results["gain"] else "")
    if results["multi_label"]:
        meaning = "Scores are of present against absent, averaged over emotions. F1 is the present class's."
    else:
        meaning = "UAR is the mean recall of the classes, and F1 their mean F1."
    totals = tables.totals_table(results)
    page.table(
        totals,
        f"{meaning} Accuracy and weighted F1 reward guessing the commonest answer, so compare UAR. "
        "ECE is the expected calibration error; lower is better.",
        _best_cells(totals.drop(columns="ECE")),
    )
    if sentences := tables.not_applicable(results):
        page.note(" ".join(sentences))

    systems = tables.trained(results)
    caption = (
        "Test UAR: a dot for each seed, and a bar at their mean. The dashed line is the majority answer."
    )
    with page.figure(caption, height=0.9 + 0.28 * len(systems)) as figure:
        axes = figure.subplots()
        for place, (name, system) in enumerate(systems.items()):
            scores = [100 * run["scores"]["uar"] for run in system["runs"]]
            axes.plot(scores, [place] * len(scores), "o", color=_COLOUR_OF[name], alpha=0.6, mew=0)
            axes.plot(np.mean(scores), place, "|", color=_COLOUR_OF[name], markersize=14, mew=2)
        axes.axvline(100 * results["majority"]["uar"], color="#8b949e", linestyle="--", linewidth=1)
        axes.set_yticks(range(len(systems)), [SYSTEM_NAMES[name] for name in systems])
        axes.set(xlabel="UAR %", ylim=(len(systems) - 0.5, -0.5))
        axes.grid(axis="y")


def _conditions(page: Page, results: Results) -> None:
    page.section(
        "Conditions",
        "SaGMN's answer depends on what else is predicted in the same call. "
        "A gain on whole speakers is only worth having if the other rows do not fall.",
    )
    table = tables.conditions_table(results)
    if table.empty:
        page.note("Not applicable: neither SaGMN nor AMFN was among the models.")
        return
    shown = list(table["condition"])
    meanings = " ".join(
        f"{name.capitalize()}: {text}." for name, text in _CONDITIONS.items() if name in shown
    )
    page.table(table, f"UAR. {meanings}")
    for name, need in {"no ids": "voice embeddings", "one emotion": "one-of-many labels"}.items():
        if name not in shown:
            page.note(f"The condition “{name}” is not applicable: it needs {need}.")


def _emotions(page: Page, results: Results) -> None:
    page.section("Emotions", "Each emotion against the rest. The best of each column is in bold.")
    support = next(iter(tables.trained(results).values()))["runs"][0]["scores"]["per_emotion"]
    for metric in ("uar", "accuracy", "weighted_f1", "f1"):
        table = tables.emotions_table(results, metric)
        table.columns = pd.Index([METRIC_NAMES[metric], *results["emotions"]])
        page.table(table, strong=_best_cells(table))
    counts = ", ".join(f"{name} {scores['support']:,}" for name, scores in support.items())
    page.text(f"Test utterances that show each emotion: {counts}.")


def _learning_curves(page: Page, results: Results) -> None:
    page.section("Learning curves")
    systems = {
        name: system for name, system in tables.trained(results).items() if "history" in system["runs"][0]
    }
    if not systems:
        page.note("Not applicable: no network was among the models.")
        return
    caption = (
        "A line for each seed. The epoch with the best valid UAR is kept. "
        "Calibration and SaGMN's speaker gate are fitted afterwards, so they do not show here."
    )
    with page.figure(caption, height=3.3) as figure:
        for axes, (key, title) in zip(figure.subplots(1, 3), _CURVES.items(), strict=True):
            for name, system in systems.items():
                for run in system["runs"]:
                    history = pd.DataFrame(run["history"])
                    values = history[key] * (100 if key == "valid_uar" else 1)
                    marker = "." if len(history) < 10 else ""
                    axes.plot(
                        history["epoch"], values, color=_COLOUR_OF[name], lw=1.1, alpha=0.8, marker=marker
                    )
            axes.set(title=title, xlabel="epoch")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            axes.grid(axis="y")
        handles = [Line2D([], [], color=_COLOUR_OF[name], label=SYSTEM_NAMES[name]) for name in systems]
        figure.legend(handles=handles, loc="outside lower center", ncols=len(handles))


def _graph(page: Page, results: Results, sample: Mapping[str, Any]) -> None:
    page.section(
        "Speaker graph",
        "Each utterance listens first to its own speaker's.",
    )
    if not results["settings"]["k"]:
        page.note(
            "This preset's adjacency is dense. The default preset's sparse graph is shown in its place."
        )
    names, speaker_of, voice_edges = sample["speakers"], sample["utterances"], sample["voice_edges"]
    caption = (
        f"Some utterances of {max(speaker_of) + 1} test speakers, coloured by speaker, with their edges."
    )
    if voice_edges is not None:
        caption += f" On the right, {len(names)} test speakers, each joined to the three most similar voices."
    with page.figure(caption, height=4.4) as figure:
        panels = figure.subplots(1, 1 if voice_edges is None else 2, squeeze=False)[0]
        _draw_network(
            panels[0], "Utterances", [COLOURS[speaker] for speaker in speaker_of], sample["edges"], 18
        )
        if voice_edges is not None:
            colours = [
                COLOURS[place] if place <= max(speaker_of) else "#b8c0c8" for place in range(len(names))
            ]
            points = _draw_network(panels[1], "Speakers", colours, voice_edges, 45)
            for name, point in zip(names if len(names) <= _MOST_NAMED_VOICES else [], points, strict=False):
                panels[1].annotate(
                    name[:16], point, (0, 5), textcoords="offset points", ha="center", fontsize=7
                )
    if voice_edges is None:
        page.note("Edges between speakers are not applicable: they need voice embeddings.")
    page.table(tables.graph_table(results["graph"]), "The whole graph of the test part.")


def _draw_network(axes: Axes, title: str, colours: list[str], edges: list[Any], size: float) -> np.ndarray:
    graph = nx.empty_graph(len(colours))
    graph.add_weighted_edges_from(edges)
    # Components are laid out one by one, on a grid: a spring layout would fling them apart.
    components = sorted(nx.connected_components(graph), key=len, reverse=True)
    columns = int(np.ceil(np.sqrt(len(components))))
    points = np.zeros((len(colours), 2))
    for place, nodes in enumerate(components):
        scale = np.sqrt(len(nodes) / len(components[0]))
        centre = (2.5 * (place % columns), -2.5 * (place // columns))
        for node, point in nx.spring_layout(
            graph.subgraph(nodes), scale=scale, center=centre, seed=0
        ).items():
            points[node] = point
    ends = np.array(list(graph.edges), int).reshape(-1, 2)
    opacity = float(np.clip(150 / max(len(ends), 1), 0.15, 0.7))
    axes.add_collection(LineCollection(list(points[ends]), colors="#8b949e", linewidths=0.6, alpha=opacity))
    axes.scatter(points[:, 0], points[:, 1], size, colours, edgecolors="white", linewidths=0.4, zorder=2)
    axes.set_aspect("equal", "datalim")
    _frame(axes, title)
    return points


def _frame(axes: Axes, title: str) -> None:
    """A light box in place of axes whose units mean nothing."""
    axes.set(title=title, xticks=[], yticks=[])
    axes.margins(0.08)
    axes.spines[:].set(visible=True, color="#d8dee4")


def _memory(page: Page, projections: Mapping[str, Any], has_voices: bool) -> None:
    page.section("Memory")
    if not projections:
        need = "AMFN or SaGMN, and five test utterances" if has_voices else "voice embeddings"
        page.note(f"Not applicable: this plot of the memory by voice similarity needs {need}.")
        return
    shares = " and ".join(
        f"{each['same_speaker']:.0%} in {SYSTEM_NAMES[name]}" for name, each in projections.items()
    )
    caption = (
        "t-SNE of the final memory of test utterances (first seed), coloured by the likeness of the voice to "
        f"the red triangle's. Among an utterance's ten nearest memories, its own speaker has {shares}."
    )
    with page.figure(caption, height=4.1) as figure:
        panels = figure.subplots(1, len(projections), squeeze=False)[0]
        for axes, (name, projection) in zip(panels, projections.items(), strict=True):
            points, similarity = np.array(projection["points"]), np.array(projection["similarity"])
            order = similarity.argsort()
            style = {"cmap": "PRGn", "edgecolors": "#59636e", "linewidths": 0.2, "rasterized": True}
            dots = axes.scatter(*points[order].T, s=16, c=similarity[order], **style)
            axes.plot(*points[0], "^", color="#d1242f", markersize=10, markeredgecolor="white")
            _frame(axes, SYSTEM_NAMES[name])
        figure.colorbar(dots, ax=panels, label="voice similarity", shrink=0.7)


def _setup(page: Page, results: Results) -> None:
    features = ", ".join(f"{name} ({width:,} wide)" for name, width in results["widths"].items())
    page.section("Setup", f"Modalities: {features}. The scores of every run are in results.json.")
    parts = [
        [part, f"{size['utterances']:,}", f"{size['speakers']:,}"] for part, size in results["parts"].items()
    ]
    left_out = f"{results['left_out']:,} rows with no input, no label or no part are left out."
    page.table(
        pd.DataFrame(parts, columns=["part", "utterances", "named speakers"]),
        left_out * bool(results["left_out"]),
    )
    page.text(
        "Settings: " + "; ".join(f"{key} = {value}" for key, value in results["settings"].items()) + "."
    )


def _best_cells(table: pd.DataFrame) -> list[tuple[int, int]]:
    """The highest mean of each column but the first."""
    means = table.iloc[:, 1:].map(lambda cell: float(cell.split()[0]) if cell != "n/a" else -1).to_numpy()
    return [(row, column + 1) for row, column in np.argwhere(means == means.max(axis=0)).tolist()]
