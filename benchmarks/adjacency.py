"""Sparse against dense adjacency, on the same model and weights.

The generated utterances have distinct voices and no speaker ids, which is the hardest case for ``dense``.
With ids it runs over speakers, and ``dot`` has low rank either way.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil
import torch
from torch.nn import functional

import speakergraph as sg
from benchmarks.isolation import isolated, peak_memory
from benchmarks.timing import Row
from benchmarks.workloads import clustered_voices, same_centre_recall
from speakergraph.emotion.graphs import Utterances
from speakergraph.graph.build import unconnected_graph
from speakergraph.graph.data import chunks_by_length, first_rows
from speakergraph.graph.edges import connect
from speakergraph.nn.chunking import Chunking
from speakergraph.nn.packing import Packing

CHANNELS, STEPS = 64, (4, 13)
SIZES = (1_000, 16_000, 64_000, 1_000_000)
MOST_DENSE_OPERATIONS = 1e13
TRAINING_BATCHES = 30


def timed(work: Callable[[], object]) -> tuple[float, object]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def utterances(source: int | Path) -> tuple[sg.UtteranceGraph, torch.Tensor | None, torch.Tensor | None]:
    """Nodes, speakers and voices: of a user's corpus, or generated."""
    if isinstance(source, Path):
        real = Utterances.of(sg.load_corpus(source))
        return (
            real.nodes,
            torch.from_numpy(real.speaker),
            None if real.voice is None else torch.from_numpy(real.voice),
        )
    lengths = torch.randint(*STEPS, (source,))
    nodes = unconnected_graph({"x": torch.randn(int(lengths.sum()), 16)}, first_rows(lengths), lengths)
    return nodes, None, clustered_voices(source)


def measure(source: int | Path, adjacency: str, k: int) -> Row:
    torch.manual_seed(0)
    data, speaker, voices = utterances(source)
    count, steps = len(data.lengths), int(data.lengths.sum())
    sources = count if speaker is None else len(speaker.unique())
    row = {"case": f"{adjacency}{f', k={k}' if k else ''}", "utterances": count}
    summary_bytes = 4 * sources * int(data.lengths.max()) * CHANNELS
    too_large = summary_bytes > psutil.virtual_memory().available / 2
    if adjacency == "dense" and (too_large or 2 * steps * sources * CHANNELS > MOST_DENSE_OPERATIONS):
        return row | {
            "skipped": f"{2 * steps * sources * CHANNELS:.0e} operations, {summary_bytes / 1e9:.1f} GB"
        }
    widths = {name: x.shape[1] for name, x in data.x.items()}
    model = sg.SaGMN(
        widths, 6, 32, graph_channels=CHANNELS, memory_channels=32, adjacency=adjacency, speaker_gate=False
    )
    with peak_memory() as memory:
        row["graph_s"], _ = timed(partial(connect, data, speaker, voices, k))
        first_pass, evidence = timed(partial(model.evidence, data))
        row["inference_s"] = first_pass + timed(partial(model.listen, data, evidence))[0]
    row["peak_mb"] = memory["megabytes"] - memory["before"]
    if k and not isinstance(source, Path):
        row["same_centre_recall"] = same_centre_recall(*data.edge_index)
    chunks = [
        (nodes, Packing(data.lengths[nodes])) for nodes in chunks_by_length(data.lengths, Chunking.max_steps)
    ]

    @torch.no_grad()
    def propagate() -> None:
        linked = model.cell.link(data, evidence.messages)
        for nodes, packing in chunks:
            linked.mix(nodes, packing)

    row["propagation_s"] = min(timed(propagate)[0] for _ in range(3 if count <= 16_000 else 1))
    # What A takes to store. The dense form is in fact made a block of rows at a time.
    stored = {
        "sparse": 20 * data.num_edges,
        "dense": 4 * sources**2,
        "dot": 4 * count * (voices is not None and voices.shape[1]),
    }
    return row | {"adjacency_mb": stored[adjacency] / 1e6, "epoch_s": epoch_seconds(model, data)}


def epoch_seconds(model: sg.SaGMN, data: sg.UtteranceGraph) -> float:
    """Planning an epoch, plus its steps at the pace of the first few."""
    loader, optimizer = (
        sg.GraphLoader(data, 64, shuffle=True),
        torch.optim.AdamW(model.parameters(), fused=True),
    )
    planning, plan = timed(loader.plan)

    def step(nodes: torch.Tensor) -> None:
        optimizer.zero_grad()
        functional.cross_entropy(model(loader.batch(nodes)), nodes % 6).backward()
        optimizer.step()

    paces = sorted(timed(partial(step, nodes))[0] for nodes in plan[:TRAINING_BATCHES])
    return planning + len(plan) * paces[len(paces) // 2]


def run(quick: bool, corpus: Path | None = None) -> list[Row]:
    forms = [("sparse", 16), ("dense", 0), ("dot", 0)]
    if quick:
        return [measure(corpus or 200, *form) for form in forms]
    cases = [(source, *form) for source in ([corpus] if corpus else SIZES) for form in forms]
    cases += [(corpus or 16_000, "sparse", k) for k in (4, 64)]
    return [isolated(measure, *case) for case in cases]


def plot(rows: list[Row], path: Path) -> None:
    from speakergraph.report.plots import drawing

    panels = {
        "graph_s": "building the graph (s)",
        "propagation_s": "propagation (s)",
        "inference_s": "all of inference (s)",
        "epoch_s": "a training epoch (s)",
        "adjacency_mb": "size of the adjacency (MB)",
        "peak_mb": "peak memory (MB)",
    }
    measured = [row for row in rows if "skipped" not in row]
    with drawing(11, 6) as figure:
        for axes, (key, title) in zip(figure.subplots(2, 3).flat, panels.items(), strict=True):
            for case in dict.fromkeys(row["case"] for row in measured):
                points = [(row["utterances"], max(row[key], 1e-3)) for row in measured if row["case"] == case]
                axes.loglog(*zip(*points, strict=True), "o-", label=case)
            axes.set(title=title, xlabel="utterances")
            for axis in (axes.xaxis, axes.yaxis):
                # The usual labels of a log axis are formulas, which our plots never parse.
                axis.set_major_formatter("{x:,.10g}")
                axis.set_minor_formatter("")
        figure.axes[0].legend()
        figure.savefig(path, dpi=90)
