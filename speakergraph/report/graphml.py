"""The utterance graph for other tools, as GraphML. It is written piece by piece, so any size will do."""

import gzip
import re
from collections.abc import Iterator
from xml.sax.saxutils import escape, quoteattr

import numpy as np
import torch

from speakergraph.corpus.corpus import Corpus
from speakergraph.corpus.splits import class_table
from speakergraph.graph.data import UtteranceGraph
from speakergraph.storage import StrPath, atomic_file

_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_KEYS = {
    "node": {
        "row": "long",
        "steps": "long",
        **dict.fromkeys(["speaker", "split", "note", "emotion"], "string"),
    },
    "edge": {"weight": "double", "similarity": "double"},
}
_EDGES_AT_ONCE = 1 << 16


def write_graphml(data: UtteranceGraph, corpus: Corpus, path: StrPath) -> None:
    """Write a node for each row of ``corpus``, and an edge from each neighbour to its listener.

    Args:
        data: The graph of the rows of ``corpus`` that have any input. The others become nodes with no edges.
        corpus: The corpus.
        path: The file, which is compressed if its name ends in ``.gz``.
    """
    with atomic_file(path) as partial:
        is_packed = partial.suffix.lower() == ".gz"
        with gzip.open(partial, "wb", compresslevel=3) if is_packed else partial.open("wb") as file:
            file.writelines(piece.encode() for piece in _pieces(data, corpus))


def _pieces(data: UtteranceGraph, corpus: Corpus) -> Iterator[str]:
    shown = class_table(corpus) & (not corpus.rated)
    emotions = [", ".join(corpus.emotions[at] for at in np.flatnonzero(row)) for row in shown]
    table = corpus.table[["id", "speaker", "split", "note"]].assign(emotion=emotions)
    table = table.map(lambda text: _NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], text))
    ids = table.pop("id")
    is_unique = ids.is_unique
    names = [quoteattr(name if is_unique else f"{row}:{name}") for row, name in enumerate(ids)]
    yield '<?xml version="1.0" encoding="utf-8"?>\n<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n'
    for owner, keys in _KEYS.items():
        for key, kind in keys.items():
            yield f'<key id="{key}" for="{owner}" attr.name="{key}" attr.type="{kind}"/>\n'
    yield '<graph edgedefault="directed">\n'
    for row, (name, record) in enumerate(zip(names, table.to_dict("records"), strict=True)):
        known = {"row": str(row), "steps": str(corpus.lengths[row])} | record
        values = "".join(f'<data key="{key}">{escape(text)}</data>' for key, text in known.items() if text)
        yield f"<node id={name}>{values}</node>\n"
    names = [names[row] for row in np.flatnonzero(corpus.lengths)]
    columns = (*data.edge_index, data.edge_weight, data.similarity)
    for part in zip(*(torch.split(column, _EDGES_AT_ONCE) for column in columns), strict=True):
        yield "".join(
            f'<edge source={names[source]} target={names[target]}><data key="weight">{weight:.7g}</data>'
            f'<data key="similarity">{similarity:.7g}</data></edge>\n'
            for source, target, weight, similarity in zip(*(column.tolist() for column in part), strict=True)
        )
    yield "</graph>\n</graphml>\n"
