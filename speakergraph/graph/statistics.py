"""Counts and shares that say what a graph's edges join."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from speakergraph.graph.data import UtteranceGraph


def graph_statistics(data: UtteranceGraph) -> dict[str, Any]:
    """Return counts and shares that say what the edges join. A share that does not apply is None.

    ``same_emotion`` is the share of edges between equal labels, and ``same_emotion_by_chance`` that of all
    pairs.
    """
    nodes, (neighbours, listeners) = len(data.lengths), data.edge_index.numpy()
    adjacency = sparse.coo_array((np.ones(len(listeners)), (neighbours, listeners)), shape=(nodes, nodes))
    speaker = data.speaker.numpy() if "speaker" in data else np.arange(nodes)
    same_emotion = by_chance = None
    if "y" in data:
        labels = pd.DataFrame(data.y.numpy())
        kind = np.where((labels >= 0).all(axis=1), labels.groupby(list(labels), dropna=False).ngroup(), -1)
        labelled = (kind[neighbours] >= 0) & (kind[listeners] >= 0)
        same_emotion = _mean((kind[neighbours] == kind[listeners])[labelled])
        sizes = np.bincount(kind[kind >= 0])
        by_chance = (
            float(sizes @ (sizes - 1) / (sizes.sum() * (sizes.sum() - 1))) if sizes.sum() > 1 else None
        )
    return {
        "utterances": nodes,
        "speakers": len(np.unique(speaker)),
        "edges": len(listeners),
        "without_neighbours": nodes - len(np.unique(listeners)),
        "components": int(sparse.csgraph.connected_components(adjacency, directed=False)[0]),
        "same_speaker": _mean(speaker[neighbours] == speaker[listeners]),
        "same_emotion": same_emotion,
        "same_emotion_by_chance": by_chance,
    }


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None
