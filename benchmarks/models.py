"""Training and inference against MMSA's models: 64 generated utterances, the paper's widths, float32."""

import itertools
from collections.abc import Callable
from functools import partial

import torch
from torch.nn import functional

import speakergraph as sg
from benchmarks.peers import mmsa_model
from benchmarks.timing import Row, against_peer, race
from benchmarks.workloads import LONGEST, PAPER_HIDDEN, PAPER_WIDTHS, mosei_like_lengths, padded_batch
from speakergraph.matmul import linear

PAPER_MEMORY = {"graph_channels": 256, "memory_channels": 128, "head_channels": (128, 64)}
CONTESTS = {
    "SaGMN": (sg.SaGMN, "MFN"),
    "SaGMN with the paper's memory sizes": (partial(sg.SaGMN, **PAPER_MEMORY), "MFN"),
    "MFN": (sg.MFN, "MFN"),
    "GraphMFN": (sg.GraphMFN, "Graph_MFN"),
}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def finished(work: Callable[[], object]) -> Callable[[], None]:
    def wait() -> None:
        work()
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    return wait


def steps(model: torch.nn.Module, forward: Callable, batches: list) -> dict[str, Callable[[], None]]:
    """Training and inference, each on the next of ``batches``, so that shapes change as they do in use."""
    optimizer = torch.optim.Adamax(model.parameters(), 1e-4, foreach=True)
    training, inference = itertools.cycle(batches), itertools.cycle(batches)

    def train() -> None:
        batch, y = next(training)
        optimizer.zero_grad()
        functional.cross_entropy(forward(model, batch), y).backward()
        optimizer.step()

    infer = torch.no_grad()(lambda: forward(model, next(inference)[0]))
    return {"training step": finished(train), "inference": finished(infer)}


def useful_operations(model: torch.nn.Module, data: sg.UtteranceGraph) -> float:
    """Floating-point operations of the forward pass's products, from the weights' sizes."""
    per_step = sum(
        p.numel() for name, p in model.named_parameters() if p.dim() == 2 and not name.startswith("head")
    )
    return 2.0 * per_step * int(data.lengths.sum())


def bfloat16(graphs: list[sg.UtteranceGraph], rounds: int) -> list[Row]:
    """SaGMN under autocast, against itself in float32."""
    model, batches = sg.SaGMN(PAPER_WIDTHS, 6, PAPER_HIDDEN).to(DEVICE), [(data, data.y) for data in graphs]
    half = steps(model, torch.autocast(DEVICE, torch.bfloat16)(sg.SaGMN.__call__), batches)
    full = steps(model, sg.SaGMN.__call__, batches)
    rows = []
    for task in full:
        seconds = race({"half": half[task], "full": full[task]}, rounds, warm_up=len(batches))
        rows.append(against_peer(f"SaGMN {task} in bfloat16, {DEVICE}", "float32", *seconds.values()))
    return rows


def run(quick: bool) -> list[Row]:
    torch.manual_seed(0)
    size, count, rounds = (4, 1, 1) if quick else (64, 5, 15)
    square = torch.randn(256 if quick else 2048, 256 if quick else 2048, device=DEVICE)
    peak = 2 * len(square) ** 3 / race({"product": finished(partial(linear, square, square))})["product"]
    shapes = {
        "MOSEI-like lengths": [mosei_like_lengths(size, seed) for seed in range(count)],
        "no padding": [torch.full((size,), LONGEST)],
    }
    rows = []
    for shape, lengths in shapes.items():
        batches = [(padded, data.to(DEVICE)) for padded, data in map(padded_batch, lengths)]
        for name in CONTESTS if shape != "no padding" else ["SaGMN"]:
            build, peer = CONTESTS[name]
            model = build(PAPER_WIDTHS, 6, PAPER_HIDDEN).to(DEVICE)
            ours = steps(model, lambda model, data: model(data), [(data, data.y) for _, data in batches])
            theirs = steps(
                mmsa_model(peer, PAPER_WIDTHS, PAPER_HIDDEN, 6, DEVICE),
                lambda model, padded: model(*padded)["M"],
                [([x.to(DEVICE) for x in padded.values()], data.y) for padded, data in batches],
            )
            operations = sum(useful_operations(model, data) for _, data in batches) / len(batches)
            first_layer = (
                sum(2.0 * lstm.weight_ih.numel() for lstm in model.lstms)
                * torch.cat(lengths).sum()
                / len(lengths)
            )
            # The backward pass costs two forward passes, less the gradient of the inputs.
            for task, work in {
                "training step": 3 * operations - float(first_layer),
                "inference": operations,
            }.items():
                seconds = race({"ours": ours[task], "peer": theirs[task]}, rounds, warm_up=count)
                row = against_peer(f"{name} {task}, {shape}, {DEVICE}", f"MMSA {peer}", *seconds.values())
                rows.append(
                    row | {"share_of_matrix_rate": work / seconds["ours"] / peak, "matrix_gflops": peak / 1e9}
                )
    graphs = [padded_batch(lengths)[1].to(DEVICE) for lengths in shapes["MOSEI-like lengths"]]
    return rows + bfloat16(graphs, rounds)
