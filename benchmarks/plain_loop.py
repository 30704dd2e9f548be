"""SaGMN against AMFN in a user's own loop: test UAR in % in each condition, over three seeds.

The loop is ``GraphLoader``, cross-entropy and AdamW at its default rate, on scaled features, with every
argument of the models at its default. With no ``--corpus`` it is the loop of the example, on its generator.
"""

from pathlib import Path

import torch
from torch.nn import functional

import speakergraph as sg
from benchmarks.timing import Row, mean_by_case
from examples import plain_pytorch_loop as example
from speakergraph.emotion.conditions import evaluation_graphs
from speakergraph.emotion.graphs import Utterances, split_corpus
from speakergraph.emotion.normalization import Standardize
from speakergraph.emotion.settings import Settings
from speakergraph.metrics.emotion import uar

EPOCHS = 10


def fit(model: torch.nn.Module, train: sg.UtteranceGraph, epochs: int, rate: float = 1e-3) -> torch.nn.Module:
    optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)
    for _ in range(epochs):
        for batch in sg.GraphLoader(train, 64, shuffle=True):
            optimizer.zero_grad()
            functional.cross_entropy(model(batch), batch.y).backward()
            optimizer.step()
    return model


def scaled_parts(corpus: sg.Corpus) -> tuple[Utterances, Utterances]:
    """The train and test parts of a corpus with one-of-many labels, in memory and scaled by the first."""
    corpus, scaling = split_corpus(corpus), Standardize(corpus.widths, 0).eval()
    usable = corpus.labelled & (corpus.lengths > 0)
    train, test = (
        Utterances.of(corpus.select(usable & (corpus.table["split"] == part))) for part in ("train", "test")
    )
    scaling.fit(train.nodes)
    for part in train, test:
        part.nodes.update(scaling(part.nodes.take(torch.arange(part.nodes.num_nodes))))
    return train, test


def on_corpus(corpus: sg.Corpus, seeds: range, epochs: int) -> list[Row]:
    (train, test), rows = scaled_parts(corpus), []
    for model_class, k in (sg.AMFN, 16), (sg.SaGMN, 16), (sg.SaGMN, 48):
        graphs = evaluation_graphs(test, Settings(k=k))
        call = graphs["one emotion"].batch // 2
        graphs["two emotions"] = test.graph(Settings(k=k), call.numpy())
        for seed in seeds:
            torch.manual_seed(seed)
            model = fit(model_class(corpus.widths, len(corpus.emotions)), train.graph(Settings(k=k)), epochs)
            readings = zip(graphs, model.read(list(graphs.values())), strict=True)
            scores = {name: 100 * uar(test.nodes.y, reading.logits.argmax(1)) for name, reading in readings}
            rows.append({"case": f"{model_class.__name__}, k={k}", **scores})
    return rows


def run(quick: bool, corpus: Path | None) -> list[Row]:
    seeds = range(1 if quick else 3)
    if corpus:
        return mean_by_case(on_corpus(sg.load_corpus(corpus), seeds, 1 if quick else EPOCHS))
    return mean_by_case(
        {"case": f"{model_class.__name__}, generated"}
        | {name: 100 * score for name, score in example.scores(model_class, seed).items()}
        for model_class in (sg.AMFN, sg.SaGMN)
        for seed in seeds
    )
