"""What each part of the default SaGMN is worth: test UAR in % in each condition, over three seeds.

Changes to the edges, the gate and the linear path keep the trained weights and refit what follows them.
With no ``--corpus`` the data is generated.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch_geometric.nn import GCNConv
from torch_geometric.utils import scatter

import speakergraph as sg
from benchmarks.timing import Row, mean_by_case
from speakergraph.corpus.generated import generate_corpus
from speakergraph.emotion.calibration import calibrate
from speakergraph.emotion.conditions import evaluation_graphs
from speakergraph.emotion.graphs import Utterances, speaker_numbers, split_corpus
from speakergraph.emotion.network import Network
from speakergraph.graph.data import first_rows
from speakergraph.graph.tensors import graph_tensors
from speakergraph.metrics.emotion import uar
from speakergraph.nn.adjacency import SparseAdjacency
from speakergraph.nn.speaker_gate import SpeakerGate
from speakergraph.nn.utterance_model import Reading

NO_GATE = {"layers": {"speaker_gate": False}}
TRAINED = {
    "sagmn": {},
    "amfn": {"model": "amfn"},
    "lf-lstm": {"model": "lf-lstm"},
    "the paper's graph": {"layers": {"adjacency": "dot", "root": False, "speaker_gate": False}, "k": 0},
    "no centring": {"layers": {"centre": False}},
    "no mixup": {"mixup": 0.0},
}
REFITTED = {
    "sagmn": {
        "the memory only: no gate or linear path": NO_GATE | {"linear_path": False},
        "no speaker gate": NO_GATE,
        "no linear path": {"linear_path": False},
        "k=16": {"k": 16},
        "edges between speakers": {"between_speakers": True},
    },
    "amfn": {"amfn, no linear path": {"linear_path": False}},
    "lf-lstm": {"lf-lstm with the gate": {}},
}


class GatedLFLSTM(sg.LFLSTM):
    """The speaker gate on a model with no graph of its own."""

    def read(self, graphs: list[sg.UtteranceGraph], *arguments: object) -> Iterator[Reading]:
        conv = GCNConv(1, 1, normalize=False).to(self.gate.centre.device)
        for data, reading in zip(graphs, super().read(graphs, *arguments), strict=True):
            heard = self.gate.neighbourhood(reading.logits, SparseAdjacency(graph_tensors(data), conv))
            yield reading._replace(alone=reading.logits, neighbourhood=heard)


def part_of(corpus: sg.Corpus, name: str) -> sg.Corpus:
    return corpus.select(corpus.labelled & (corpus.lengths > 0) & (corpus.table["split"] == name))


def refitted(trained: sg.EmotionRecognizer, corpus: sg.Corpus, changes: dict) -> sg.EmotionRecognizer:
    other, emotions = copy.copy(trained), len(corpus.emotions)
    layers = {**trained.settings.layers, **changes.get("layers", {})}
    other.settings = replace(trained.settings, **{**changes, "layers": layers})
    network = other._network = Network(other.settings, corpus.widths, emotions, corpus.y.ndim == 2)
    if other.settings.model == "lf-lstm":
        network.members[0] = GatedLFLSTM(corpus.widths, emotions)
        network.members[0].gate = SpeakerGate(emotions)
    network.standardize = trained.network_.standardize
    network.members.load_state_dict(dict(trained.network_.members.named_parameters()), strict=False)
    train, valid = (Utterances.of(part_of(corpus, name)) for name in ("train", "valid"))
    calibrate(network.to(other.device), train.graph(other.settings), valid, other.settings)
    return other


def less_mean(corpus: sg.Corpus, group: torch.Tensor) -> sg.Corpus:
    """The corpus with each group's mean step taken off its features."""
    nodes = Utterances.of(corpus).nodes.take(torch.arange(len(corpus)))
    group = group.unique(return_inverse=True)[1].repeat_interleave(nodes.lengths)
    features = {
        name: (x - scatter(x.float(), group, reduce="mean")[group]).numpy() for name, x in nodes.x.items()
    }
    return replace(corpus, features=features, start=first_rows(nodes.lengths).numpy())


def mean_subtraction(corpus: sg.Corpus, seed: int, epochs: int | None) -> Row:
    """AMFN on features less the mean of whatever it is given of their speaker."""
    heard, test = corpus.select(corpus.lengths > 0), part_of(corpus, "test")
    centred = less_mean(heard, torch.from_numpy(speaker_numbers(heard)))
    recognizer = sg.EmotionRecognizer("amfn", seed=seed, epochs=epochs).fit(centred)
    row: Row = {"case": "amfn on features less the speaker's mean"}
    for name, graph in evaluation_graphs(Utterances.of(test), recognizer.settings).items():
        given = less_mean(test, graph.get("speaker", torch.arange(len(test))))
        row[name] = 100 * float(
            np.mean(uar(test.y, recognizer.decide(recognizer.probabilities(given, alone=True))))
        )
    return row


def one_seed(data: sg.Corpus, seed: int, epochs: int | None, out: Path) -> Iterator[Row]:
    for name, settings in TRAINED.items():
        folder = out / "runs" / f"{name.replace(' ', '-')}-seed{seed}"
        trained = sg.EmotionRecognizer(**settings, seed=seed, epochs=epochs).fit(data, folder)
        for label, changes in {name: None, **REFITTED.get(name, {})}.items():
            conditions = (trained if changes is None else refitted(trained, data, changes)).evaluate(data)[
                "conditions"
            ]
            yield {"case": label} | {key: 100 * scores["uar"] for key, scores in conditions.items()}
    yield mean_subtraction(data, seed, epochs)


def run(quick: bool, corpus: Path | None, out: Path) -> list[Row]:
    data = split_corpus(sg.load_corpus(corpus) if corpus else generate_corpus(*(5, 8) if quick else ()))
    seeds, epochs = (range(1), 1) if quick else (range(3), None)
    return mean_by_case(row for seed in seeds for row in one_seed(data, seed, epochs, out))
