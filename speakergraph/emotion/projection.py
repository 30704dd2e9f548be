"""Flat pictures of the graph and of the memory, as JSON: the SaGMN paper's Figure 2 and its setting."""

from typing import Any

import numpy as np
import torch

from speakergraph.graph.data import UtteranceGraph
from speakergraph.graph.knn import nearest_neighbours

MOST_PROJECTED = 1500
DRAWN_SPEAKERS, DRAWN_PER_SPEAKER = 10, 20
MOST_VOICES, NEAREST_VOICES = 150, 3
NEAREST_MEMORIES = 10


def target_of(graph: UtteranceGraph) -> int:
    """The utterance that the pictures are centred on: the first of the speaker who has most."""
    return int(graph.speaker.bincount()[graph.speaker].argmax())


def project_memory(memory: np.ndarray, graph: UtteranceGraph) -> dict[str, Any]:
    """Return a t-SNE of ``[N, width]`` memories, or of a fixed sample of them, with the target first.

    ``similarity`` is each point's voice against the target's. ``same_speaker`` is the share of each memory's
    ten nearest that are of its own speaker, which does not depend on the projection.
    """
    from sklearn.manifold import TSNE
    from sklearn.neighbors import NearestNeighbors

    target, speaker = target_of(graph), graph.speaker.numpy()
    order = np.random.default_rng(0).permutation(len(memory))
    rows = np.append(target, order[order != target])[:MOST_PROJECTED]
    # A random start, because PCA's divides by zero when all memories are alike.
    points = TSNE(perplexity=min(30, (len(rows) - 1) / 3), init="random", random_state=0).fit_transform(
        memory[rows]
    )
    nearest = NearestNeighbors(n_neighbors=min(NEAREST_MEMORIES, len(memory) - 1)).fit(memory).kneighbors()[1]
    return {
        "points": points.astype(float).round(2).tolist(),
        "similarity": (graph.embedding[rows] @ graph.embedding[target]).double().round(decimals=3).tolist(),
        "same_speaker": float((speaker[nearest] == speaker[:, None]).mean()),
    }


def graph_sample(graph: UtteranceGraph, names: list[str]) -> dict[str, Any]:
    """Return a part of the graph that is small enough to draw, around the target.

    Args:
        graph: The utterances.
        names: Each utterance's speaker's name.

    Returns:
        ``speakers``: names, the most similar to the target first. ``utterances``: the place in ``speakers``
        of each drawn utterance, and ``edges`` among those. ``voice_edges``: from each speaker to the most
        similar others, or None without voices. An edge is two places and a similarity.
    """
    speaker = graph.speaker.numpy()
    first = np.unique(speaker, return_index=True)[1]
    voices = graph.embedding[first] if "embedding" in graph else None
    closeness = (
        np.bincount(speaker) if voices is None else (voices @ graph.embedding[target_of(graph)]).numpy()
    )
    chosen = np.argsort(-closeness, kind="stable")[:MOST_VOICES]
    groups = [np.flatnonzero(speaker == number)[:DRAWN_PER_SPEAKER] for number in chosen[:DRAWN_SPEAKERS]]
    place = np.full(len(speaker), -1)
    place[np.concatenate(groups)] = np.arange(sum(map(len, groups)))
    ends = place[graph.edge_index.numpy()]
    inside = (ends >= 0).all(axis=0)
    return {
        "speakers": [names[first[number]] or f"voice {number + 1}" for number in chosen],
        "utterances": [number for number, group in enumerate(groups) for _ in group],
        "edges": list(zip(*ends[:, inside].tolist(), graph.similarity[inside].tolist(), strict=True)),
        "voice_edges": None if voices is None else _voice_edges(voices[chosen]),
    }


def _voice_edges(voices: torch.Tensor) -> list[tuple[int, int, float]]:
    similarities, others = nearest_neighbours(voices, min(NEAREST_VOICES, len(voices) - 1))
    return [
        (speaker, other, similarity)
        for speaker in range(len(voices))
        for other, similarity in zip(others[speaker].tolist(), similarities[speaker].tolist(), strict=True)
        if similarity > 0
    ]
