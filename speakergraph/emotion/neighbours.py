"""The edges behind each prediction, as a table."""

from dataclasses import replace

import numpy as np
import pandas as pd

from speakergraph.corpus.corpus import Corpus
from speakergraph.emotion.graphs import Utterances
from speakergraph.emotion.settings import Settings

COLUMNS = ["row", "id", "neighbour_row", "neighbour", "same_speaker", "similarity", "weight"]


def neighbour_table(corpus: Corpus, settings: Settings) -> pd.DataFrame:
    """See :meth:`speakergraph.EmotionRecognizer.neighbours`."""
    if settings.model != "sagmn" or not corpus.lengths.any():
        return pd.DataFrame(columns=COLUMNS)
    adjacency = settings.layers.get("adjacency", "sparse")
    if adjacency != "sparse":
        settings = replace(settings, k=Settings.k, between_speakers=True)
    graph = Utterances.of(corpus).graph(settings)
    neighbours, listeners = graph.edge_index
    total = len(graph.lengths) if adjacency == "dot" else 1 + graph.support[listeners]
    rows, ids = np.flatnonzero(corpus.lengths)[graph.edge_index.numpy()], corpus.table["id"].to_numpy()
    same_speaker = (graph.speaker[neighbours] == graph.speaker[listeners]).numpy()
    values = [rows[1], ids[rows[1]], rows[0], ids[rows[0]], same_speaker]
    return pd.DataFrame(
        dict(
            zip(COLUMNS, [*values, graph.similarity.numpy(), (graph.similarity / total).numpy()], strict=True)
        )
    )
