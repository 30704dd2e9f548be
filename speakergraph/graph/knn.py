"""Nearest neighbours by cosine similarity: exact, or approximate within the cells of a FAISS index."""

import math
import sys

import torch
from torch import Tensor
from torch.nn import functional

from speakergraph.matmul import linear

# Up to this many, the search is done before the compiled one would have loaded.
LARGEST_SMALL_SEARCH = 4096
LARGEST_EXACT_SEARCH = 50_000
CELLS_PER_ROOT, FEWEST_PROBES, CELLS_PER_PROBE = 4.0, 6, 500
SAMPLE_PER_CELL, K_MEANS_ROUNDS = 20, 3


def nearest_neighbours(vectors: Tensor, k: int, exact: bool | None = None) -> tuple[Tensor, Tensor]:
    """Find the ``k`` other vectors most similar to each vector.

    Args:
        vectors: Unit vectors, float32, on the CPU, ``[N, d]``.
        k: How many to find; at most ``N - 1`` are returned.
        exact: Whether to compare every pair. By default, up to 50,000 vectors.

    Returns:
        Similarities in falling order and their rows, each ``[N, k]``. Where an approximate search found
        fewer than ``k``, the similarity is ``-inf``.
    """
    k = min(k, len(vectors) - 1)
    if exact is None:
        exact = len(vectors) <= LARGEST_EXACT_SEARCH
    if k == 0:
        return vectors[:, :0], torch.empty(len(vectors), 0, dtype=torch.long)
    if exact and len(vectors) <= LARGEST_SMALL_SEARCH:
        return linear(vectors, vectors).fill_diagonal_(-math.inf).topk(k)
    from speakergraph.graph import compiled_search

    vectors = vectors.float().contiguous()
    # On macOS FAISS and torch each bring an OpenMP, and the second to start aborts the process.
    if exact or sys.platform == "darwin":
        similarity, found = compiled_search.exact(vectors, k)
    else:
        similarity, found = compiled_search.within_cells(vectors, _nearest_cells(vectors, k), k)
    return similarity[:, :k], found[:, :k].long()


def _nearest_cells(vectors: Tensor, k: int) -> Tensor:
    """Divide the vectors' directions from their mean by k-means, and return each one's nearest cells."""
    import faiss

    count, mean = min(int(CELLS_PER_ROOT * math.sqrt(len(vectors))), len(vectors) // k), vectors.mean(0)
    sample = functional.normalize(vectors[:: max(1, len(vectors) // (SAMPLE_PER_CELL * count))] - mean, dim=1)
    k_means = faiss.Kmeans(
        vectors.shape[1], count, niter=K_MEANS_ROUNDS, spherical=True, min_points_per_centroid=1
    )
    k_means.train(sample.numpy())
    probes = min(count, max(FEWEST_PROBES, count // CELLS_PER_PROBE))
    blocks = (k_means.index.search((block - mean).numpy(), probes)[1] for block in vectors.split(1 << 16))
    return torch.cat(list(map(torch.from_numpy, blocks)))
