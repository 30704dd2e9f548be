import numpy as np
import pandas as pd
import torch

from speakergraph.corpus.generated import generate_corpus
from speakergraph.emotion.conditions import evaluation_graphs
from speakergraph.emotion.graphs import Utterances, corpus_graph
from speakergraph.emotion.settings import Settings


def edge_set(data, names):
    return set(map(tuple, torch.as_tensor(names)[data.edge_index].T.tolist()))


def test_each_condition_is_what_separate_calls_would_give():
    corpus = generate_corpus(8, 24, steps=(1, 2))
    graphs = evaluation_graphs(Utterances.of(corpus), Settings(k=48, between_speakers=True))
    assert graphs["alone"].num_edges == 0
    for name in ("one emotion", "few mixed"):
        calls = [np.flatnonzero(graphs[name].batch == call) for call in graphs[name].batch.unique().tolist()]
        apart = set().union(*(edge_set(corpus_graph(corpus.select(rows)), rows) for rows in calls))
        assert edge_set(graphs[name], range(len(corpus))) == apart
    table = pd.DataFrame({"speaker": corpus.table["speaker"], "y": corpus.y})
    emotions = table.assign(call=graphs["one emotion"].batch.numpy()).groupby(["call", "speaker"])["y"]
    assert (emotions.nunique() == 1).all()
    assert (emotions.first().groupby("call").nunique() > 1).all()
    assert (
        table.assign(call=graphs["few mixed"].batch.numpy()).groupby(["call", "speaker"]).size() == 4
    ).all()
