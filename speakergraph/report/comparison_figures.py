"""The figures of a comparison. Each is added to the page only if it has something to show."""

from collections.abc import Mapping
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from speakergraph.report.comparison_tables import SYSTEM_NAMES, Tables
from speakergraph.report.page import Page
from speakergraph.report.plots import COLOURS
from speakergraph.report.text import printable

_COLOUR_OF = dict(zip(reversed(SYSTEM_NAMES), COLOURS, strict=False))
_CURVES = {
    "train_loss": "Train loss",
    "valid_loss": "Valid loss",
    "valid_uar": "Valid UAR %",
    "valid_correlation": "Valid correlation",
}
_GREY = "#8b949e"
_MOST_NAMED_VOICES, _MOST_CONFUSED_CLASSES, _FEWEST_DRAWN_VOICES = 40, 20, 10


def _short(name: str) -> str:
    return printable(name)[:20]


def models(page: Page, tables: Tables) -> None:
    systems, factor = tables.systems, tables.factor
    if len(systems) < 2:
        return
    caption = (
        f"Test {tables.main_name}, with its 95% interval over speakers, and a cross for each seed if there "
        f"are several. The dashed line is {tables.baseline.lower()}."
    )
    with page.figure(caption, 7, 0.9 + 0.28 * len(systems)) as figure:
        axes = figure.subplots()
        for place, (name, system) in enumerate(systems.items()):
            colour, scores = _COLOUR_OF[name], [factor * run["scores"][tables.main] for run in system["runs"]]
            if interval := tables.interval(system["interval"]):
                axes.plot(np.array([interval.value, interval.high]), [place] * 2, color=colour, lw=1.6)
            axes.plot(np.mean(scores), place, "o", color=colour)
            if len(scores) > 1:
                axes.plot(scores, [place] * len(scores), "x", color=colour, alpha=0.6)
        axes.axvline(factor * tables.rows[tables.baseline]["mean"][tables.main], color=_GREY, ls="--", lw=1)
        axes.set_yticks(range(len(systems)), [SYSTEM_NAMES[name] for name in systems])
        axes.set(xlabel=tables.main_name + " %" * (not tables.rated), ylim=(len(systems) - 0.5, -0.5))
        axes.grid(axis="x")


def confusion(page: Page, tables: Tables) -> None:
    name, system = list(tables.systems.items())[-1]
    classes = list(map(_short, tables.results["emotions"]))
    if tables.results["multi_label"] or len(classes) > _MOST_CONFUSED_CLASSES:
        return
    counts = np.sum([run["scores"]["confusion"] for run in system["runs"]], axis=0)
    shares, side = 100 * counts / counts.sum(axis=1, keepdims=True).clip(1), 1.6 + 0.42 * len(classes)
    caption = f"{SYSTEM_NAMES[name]}'s answers, in % of each true emotion."
    with page.figure(caption, side, side, name="confusion") as figure:
        axes = figure.subplots()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=100)
        for (row, column), share in np.ndenumerate(shares):
            if counts[row, column]:
                colour = "white" if share > 55 else "black"
                axes.text(column, row, f"{share:.0f}", ha="center", va="center", color=colour)
        axes.set_xticks(range(len(classes)), classes, rotation=40, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(classes)), classes)
        axes.set(xlabel="predicted", ylabel="true")


def estimates(page: Page, tables: Tables, pairs: list[Any]) -> None:
    shown = {
        name: np.array(each) for name, each in zip(tables.results["emotions"], pairs, strict=True) if each
    }
    columns = min(3, len(shown))
    rows = -(-len(shown) // columns)
    caption = f"{SYSTEM_NAMES[list(tables.systems)[-1]]}'s estimates against the truth, for the first seed."
    with page.figure(caption, 3.3 * columns, 3.3 * rows, name="estimates") as figure:
        for place, (name, points) in enumerate(shown.items(), start=1):
            axes = figure.add_subplot(rows, columns, place)
            axes.scatter(
                points[:, 0],
                points[:, 1],
                s=10,
                alpha=float(np.clip(200 / len(points), 0.15, 0.7)),
                linewidths=0,
            )
            axes.plot(*[[points.min(), points.max()]] * 2, color=_GREY, ls="--", lw=1)
            axes.set(title=_short(name), xlabel="true", ylabel="estimate", aspect="equal")


def learning_curves(page: Page, tables: Tables) -> None:
    histories = {
        name: pd.DataFrame(epoch for run in system["runs"] for epoch in run["history"])
        for name, system in tables.systems.items()
        if "history" in system["runs"][0]
    }
    if not any(history["epoch"].max() > 1 for history in histories.values()):
        return
    page.section("Learning curves")
    caption = (
        "The mean over runs, and their range. Each run keeps its best epoch on valid. "
        "Calibration and SaGMN's speaker gate are fitted afterwards, so they do not show here."
    )
    with page.figure(caption, height=3.3) as figure:
        keys = [key for key in _CURVES if key in next(iter(histories.values()))]
        for axes, key in zip(figure.subplots(1, 3), keys, strict=True):
            for name, history in histories.items():
                by_epoch = (history[key] * (100 if key == "valid_uar" else 1)).groupby(history["epoch"])
                mean, colour = by_epoch.mean(), _COLOUR_OF[name]
                axes.plot(mean, color=colour, lw=1.3)
                axes.fill_between(mean.index, by_epoch.min(), by_epoch.max(), color=colour, alpha=0.08, lw=0)
            axes.set(title=_CURVES[key], xlabel="epoch")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            axes.grid(axis="y")
        handles = [Line2D([], [], color=_COLOUR_OF[name], label=SYSTEM_NAMES[name]) for name in histories]
        figure.legend(handles=handles, loc="outside lower center", ncols=len(handles))


def graph(page: Page, sample: Mapping[str, Any]) -> None:
    names, speaker_of, voice_edges = sample["speakers"], sample["utterances"], sample["voice_edges"]
    # Without edges between speakers, the utterances would be a row of like balls.
    if any(speaker_of[neighbour] != speaker_of[listener] for neighbour, listener, _ in sample["edges"]):
        caption = (
            f"Some utterances of {max(speaker_of) + 1} test speakers, coloured by speaker, with their edges."
        )
        with page.figure(caption, 6, 4.4, name="utterance-graph") as figure:
            colours = [COLOURS[speaker] for speaker in speaker_of]
            _draw_network(figure.subplots(), "Utterances", colours, sample["edges"], 18)
    if voice_edges and len(names) >= _FEWEST_DRAWN_VOICES:
        caption = f"{len(names)} test speakers, each joined to the three most similar voices."
        with page.figure(caption, 6, 4.4, name="voices") as figure:
            axes = figure.subplots()
            points = _draw_network(axes, "Speakers", [COLOURS[0]] * len(names), voice_edges, 45)
            for name, point in zip(names if len(names) <= _MOST_NAMED_VOICES else [], points, strict=False):
                axes.annotate(
                    _short(name), point, (0, 5), textcoords="offset points", ha="center", fontsize=7
                )


def _draw_network(axes: Axes, title: str, colours: list[str], edges: list[Any], size: float) -> np.ndarray:
    drawn = nx.empty_graph(len(colours))
    drawn.add_weighted_edges_from(edges)
    # Components are laid out one by one, on a grid: a spring layout would fling them apart.
    components = sorted(nx.connected_components(drawn), key=len, reverse=True)
    columns = int(np.ceil(np.sqrt(len(components))))
    points = np.zeros((len(colours), 2))
    for place, nodes in enumerate(components):
        scale = np.sqrt(len(nodes) / len(components[0]))
        centre = (2.5 * (place % columns), -2.5 * (place // columns))
        for node, point in nx.spring_layout(
            drawn.subgraph(nodes), scale=scale, center=centre, seed=0
        ).items():
            points[node] = point
    ends = np.array(list(drawn.edges), int).reshape(-1, 2)
    opacity = float(np.clip(150 / max(len(ends), 1), 0.15, 0.7))
    axes.add_collection(LineCollection(list(points[ends]), colors=_GREY, linewidths=0.6, alpha=opacity))
    axes.scatter(points[:, 0], points[:, 1], size, colours, edgecolors="white", linewidths=0.4, zorder=2)
    axes.set_aspect("equal", "datalim")
    _frame(axes, title)
    return points


def _frame(axes: Axes, title: str) -> None:
    """A light box in place of axes whose units mean nothing."""
    axes.set(title=title, xticks=[], yticks=[])
    axes.margins(0.08)
    axes.spines[:].set(visible=True, color="#d8dee4")


def memory(page: Page, projections: Mapping[str, Any]) -> None:
    if not projections:
        return
    page.section("Memory")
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
