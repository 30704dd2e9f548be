"""What each form of the adjacency costs, and what it scores.

One small SaGMN is trained in each form, in a plain loop. Generated speakers have ten utterances and a bias of
their own, and only their voices say who they are, which is the hardest case for ``dense``.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

import speakergraph as sg
from benchmarks.isolation import isolated, peak_memory
from benchmarks.plain_loop import fit, scaled_parts
from benchmarks.timing import Row
from benchmarks.workloads import PER_CENTRE, clustered_voices, same_centre_recall
from speakergraph.graph.build import unconnected_graph
from speakergraph.graph.data import first_rows
from speakergraph.graph.edges import connect
from speakergraph.graph.knn import LARGEST_EXACT_SEARCH, LARGEST_SMALL_SEARCH, nearest_neighbours
from speakergraph.metrics.emotion import uar

EMOTIONS, WIDTH, STEPS, TRAINING_UTTERANCES = 4, 16, (4, 13), 2000
SIZES = (1_000, 16_000, 64_000, 1_000_000)
MOST_DENSE_SPEAKERS = 64_000
FORMS = {
    "sparse, k=16": ({}, 16),
    "sparse, k=8": ({}, 8),
    "dense": ({"adjacency": "dense"}, 0),
    "dot": ({"adjacency": "dot"}, 0),
    "dot at each step, as in the paper": ({"adjacency": "dot", "root": False}, 0),
    "no edges": ({}, 0),
}
# Nodes, speakers and voices.
Part = tuple[sg.UtteranceGraph, torch.Tensor | None, torch.Tensor | None]


def timed(work: Callable[[], object]) -> tuple[float, object]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def generated(count: int, emotions: torch.Tensor) -> Part:
    lengths, y = torch.randint(*STEPS, (count,)), torch.randint(EMOTIONS, (count,))
    mood = torch.eye(EMOTIONS)[y] + 0.6 * torch.randn(count, EMOTIONS)[torch.arange(count) // PER_CENTRE]
    x = (mood @ emotions).repeat_interleave(lengths, 0)
    nodes = unconnected_graph({"x": x.add_(torch.randn_like(x))}, first_rows(lengths), lengths)
    nodes.y = y
    return nodes, None, clustered_voices(count)


def parts(source: int | Path) -> list[Part]:
    """What to train on and what to predict: of a user's corpus, or generated."""
    if isinstance(source, Path):
        return [
            (
                part.nodes,
                torch.from_numpy(part.speaker),
                None if part.voice is None else torch.from_numpy(part.voice),
            )
            for part in scaled_parts(sg.load_corpus(source))
        ]
    emotions = 0.4 * torch.randn(EMOTIONS, WIDTH)
    return [generated(count, emotions) for count in (min(TRAINING_UTTERANCES, 2 * source), source)]


def measure(source: int | Path, form: str, epochs: int) -> Row:
    torch.manual_seed(0)
    (layers, k), (train, test) = FORMS[form], parts(source)
    widths = {name: x.shape[1] for name, x in train[0].x.items()}
    model = sg.SaGMN(widths, int(train[0].y.max()) + 1, 32, memory_channels=32, **layers)
    # Batches are made of neighbours in every form, so that each can learn what there is to learn.
    fit(model, connect(*train, 0 if form == "no edges" else k or 16), epochs, rate=3e-3)
    row = {"case": form, "utterances": test[0].num_nodes}
    if k and row["utterances"] > LARGEST_SMALL_SEARCH:
        # Loading the compiled search is paid once in a process, and is not the cost of a graph.
        nearest_neighbours(
            clustered_voices(LARGEST_SMALL_SEARCH + 1), k, row["utterances"] <= LARGEST_EXACT_SEARCH
        )
    with peak_memory() as memory:
        row["graph_s"], data = timed(partial(connect, *test, k))
        row["inference_s"], output = timed(partial(model.predict, data))
    row |= {
        "peak_mb": memory["megabytes"] - memory["before"],
        "uar": 100 * uar(data.y, output.logits.argmax(1)),
    }
    if k == 16 and not isinstance(source, Path):
        row["same_centre_recall"] = same_centre_recall(*data.edge_index)
    return row


def run(quick: bool, corpus: Path | None = None) -> list[Row]:
    if quick:
        return [measure(corpus or 200, form, 1) for form in FORMS]
    cases = [(source, form) for source in ([corpus] if corpus else SIZES) for form in FORMS]
    return [
        isolated(measure, *case, 8)
        for case in cases
        if corpus or case[1] != "dense" or case[0] <= MOST_DENSE_SPEAKERS
    ]


def plot(rows: list[Row], path: Path) -> None:
    from speakergraph.report.plots import drawing

    with drawing(9, 4.5) as figure:
        axes = figure.subplots()
        for case in dict.fromkeys(row["case"] for row in rows):
            points = [row for row in rows if row["case"] == case]
            seconds = [row["graph_s"] + row["inference_s"] for row in points]
            axes.semilogx(seconds, [row["uar"] for row in points], "o-", label=case)
        sizes = "; ".join(f"{count:,}" for count in sorted({row["utterances"] for row in rows}))
        axes.set(
            xlabel=f"seconds to build the graph and predict (points: {sizes} utterances)", ylabel="UAR (%)"
        )
        # The usual labels of a log axis are formulas, which our plots never parse.
        axes.xaxis.set_major_formatter("{x:,.10g}")
        axes.xaxis.set_minor_formatter("")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        figure.savefig(path, dpi=100)
