"""The utterance graph for other tools, as GraphML."""

import re

import networkx as nx
import numpy as np

from speakergraph.corpus.corpus import Corpus
from speakergraph.corpus.splits import class_table
from speakergraph.graph.data import UtteranceGraph
from speakergraph.storage import StrPath, atomic_file

_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


def to_networkx(data: UtteranceGraph, corpus: Corpus) -> nx.DiGraph:
    """Return a node for each row of ``corpus``, and an edge from each neighbour to its listener.

    A node is named by its row's id, or where ids repeat by ``<row>:<id>``. It carries ``row`` (from 0),
    ``steps``, and whichever of ``speaker``, ``split``, ``emotion`` and ``note`` are known, as text. An edge
    carries ``weight``, which sums to 1 over a listener, and the cosine ``similarity``.

    Args:
        data: The graph of the rows of ``corpus`` that have any input. The others become nodes with no edges.
        corpus: The corpus.
    """
    table = corpus.table[["id", "speaker", "split", "note"]].assign(emotion=_emotion_names(corpus))
    table = table.map(lambda text: _NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], text))
    names = table.pop("id").to_numpy(object)
    if len(set(names)) < len(names):
        names = np.array([f"{row}:{name}" for row, name in enumerate(names)], object)

    graph = nx.DiGraph()
    for row, (name, record) in enumerate(zip(names, table.to_dict("records"), strict=True)):
        known = {str(key): text for key, text in record.items() if text}
        graph.add_node(name, row=row, steps=int(corpus.lengths[row]), **known)
    neighbours, listeners = names[corpus.lengths > 0][data.edge_index.numpy()]
    weights, similarities = (
        values.double().round(decimals=7).tolist() for values in (data.edge_weight, data.similarity)
    )
    graph.add_edges_from(
        (neighbour, listener, {"weight": weight, "similarity": similarity})
        for neighbour, listener, weight, similarity in zip(
            neighbours, listeners, weights, similarities, strict=True
        )
    )
    return graph


def write_graphml(graph: nx.DiGraph, path: StrPath) -> None:
    """Write ``graph`` atomically; compressed if ``path`` ends in ``.gz``."""
    with atomic_file(path) as partial:
        nx.write_graphml(graph, partial, named_key_ids=True)


def _emotion_names(corpus: Corpus) -> list[str]:
    shown = class_table(corpus)
    return [", ".join(corpus.emotions[column] for column in np.flatnonzero(row)) for row in shown]
