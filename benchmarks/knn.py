"""Building the graph of distinct, generated 192-wide embeddings, against scikit-learn's search."""

from functools import partial
from pathlib import Path

import torch
from sklearn.neighbors import NearestNeighbors

from benchmarks.timing import Row, against_peer, race
from benchmarks.workloads import clustered_voices, same_centre_recall
from speakergraph import load_corpus
from speakergraph.graph.build import unconnected_graph
from speakergraph.graph.data import UtteranceGraph
from speakergraph.graph.edges import connect
from speakergraph.graph.knn import LARGEST_EXACT_SEARCH, nearest_neighbours

K = 16
# Brute force costs the same for every query, so above this many the peer's time is scaled from a sample.
PEER_QUERIES = 23_000


def nodes(count: int) -> UtteranceGraph:
    return unconnected_graph(
        {"x": torch.randn(count, 1)}, torch.arange(count), torch.ones(count, dtype=torch.long)
    )


def distinct_voices(count: int) -> Row:
    data, voices = nodes(count), clustered_voices(count)
    queries = voices[: max(2000, PEER_QUERIES**2 // count)].numpy()
    contenders = {
        "ours": partial(connect, data, None, voices, K),
        "peer": lambda: NearestNeighbors(n_neighbors=K + 1).fit(voices.numpy()).kneighbors(queries),
    }
    # Loading the compiled search is paid once in a process.
    nearest_neighbours(voices[:5000], K, count <= LARGEST_EXACT_SEARCH)
    seconds = race(contenders, rounds=3 if count <= PEER_QUERIES else 1, warm_up=0)
    peer = "scikit-learn" if len(queries) == count else f"scikit-learn, scaled from {len(queries):,} queries"
    row = against_peer(
        f"graph of {count:,} voices", peer, seconds["ours"], seconds["peer"] * count / len(queries)
    )
    return row | {"same_centre_recall": same_centre_recall(*data.edge_index)}


def one_speaker(count: int) -> Row:
    work = partial(connect, nodes(count), torch.zeros(count, dtype=torch.long), clustered_voices(count), K)
    return {
        "case": f"graph of one speaker with {count:,} utterances",
        "ours_s": race({"ours": work}, 3)["ours"],
    }


def real_voices(corpus: Path) -> Row:
    """How many of the exact neighbours the approximate search finds, were it used on this corpus."""
    voices = torch.from_numpy(load_corpus(corpus).voice)
    voices = voices[voices.any(1)]
    exact, rough = (nearest_neighbours(voices, K, exact)[1] for exact in (True, False))
    recall = float((exact[:, :, None] == rough[:, None]).any(2).float().mean())
    return {"case": f"approximate search of the corpus's {len(voices):,} voices", "recall": recall}


def run(quick: bool, corpus: Path | None) -> list[Row]:
    if corpus:
        return [real_voices(corpus)]
    sizes, speaker_sizes = ([500], [500]) if quick else ([23_000, 230_000, 1_000_000], [10_000, 100_000])
    return [*map(distinct_voices, sizes), *map(one_speaker, speaker_sizes)]
