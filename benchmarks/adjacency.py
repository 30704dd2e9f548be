"""What each form of the adjacency costs, and what it scores.

One small SaGMN is trained in each form, in a plain loop. Generated speakers have ten utterances and a bias of
their own, and only their voices say who they are, which is the hardest case for ``dense``.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import torch

import speakergraph as sg
from benchmarks.isolation import isolated, peak_memory
from benchmarks.plain_loop import fit, scaled_parts
from benchmarks.timing import Row
from benchmarks.workloads import PER_CENTRE, clustered_voices
from speakergraph.graph.build import unconnected_graph
from speakergraph.graph.data import first_rows
from speakergraph.graph.edges import connect
from speakergraph.graph.knn import nearest_neighbours
from speakergraph.metrics.emotion import uar

EMOTIONS, WIDTH, STEPS = 4, 16, (4, 13)
SIZES = (1_000, 16_000, 64_000)
MOST_DENSE_SPEAKERS = 16_000
FORMS = {
    "sparse, k=16": ({}, 16),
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


def parts(source: Sequence[int] | Path) -> Iterator[Part]:
    """What to train on, then what to predict: of a user's corpus, or generated at several sizes."""
    if isinstance(source, Path):
        for part in scaled_parts(sg.load_corpus(source)):
            voices = None if part.voice is None else torch.from_numpy(part.voice)
            yield part.nodes, torch.from_numpy(part.speaker), voices
    else:
        emotions = 0.4 * torch.randn(EMOTIONS, WIDTH)
        yield from (generated(count, emotions) for count in (2 * source[0], *source))


def measure(source: Sequence[int] | Path, form: str, epochs: int) -> list[Row]:
    torch.manual_seed(0)
    (layers, k), (train, *tests), rows = FORMS[form], parts(source), []
    widths = {name: x.shape[1] for name, x in train[0].x.items()}
    model = sg.SaGMN(widths, int(train[0].y.max()) + 1, 32, memory_channels=32, **layers)
    # Batches are made of neighbours in every form, so that each can learn what there is to learn.
    fit(model, connect(*train, 0 if form == "no edges" else 16), epochs, rate=3e-3)
    # Loading the searches is paid once in a process, and is not the cost of a graph.
    nearest_neighbours(clustered_voices(200), k, exact=False)
    for test in tests:
        row = {"case": form, "utterances": test[0].num_nodes}
        if form == "dense" and test[1] is None and row["utterances"] > MOST_DENSE_SPEAKERS:
            continue
        with peak_memory() as memory:
            row["graph_s"], data = timed(partial(connect, *test, k))
            row["inference_s"], output = timed(partial(model.predict, data))
        row["peak_mb"] = memory["megabytes"] - memory["before"]
        rows.append(row | {"uar": 100 * uar(data.y, output.logits.argmax(1))})
    return rows


def run(quick: bool, corpus: Path | None = None) -> list[Row]:
    if quick:
        return [row for form in FORMS for row in measure(corpus or [200], form, 1)]
    return [row for form in FORMS for row in isolated(measure, corpus or SIZES, form, 8)]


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
