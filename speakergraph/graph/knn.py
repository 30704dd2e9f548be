"""Nearest neighbours by cosine similarity: exact, or approximate by hashing and following neighbours."""

import math

import torch
from torch import Tensor

from speakergraph.matmul import linear

# Up to this many, the search is done before the compiled one would have loaded.
LARGEST_SMALL_SEARCH = 4096
LARGEST_EXACT_SEARCH = 50_000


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

    search = compiled_search.exact if exact else compiled_search.approximate
    similarity, found = search(vectors.float().contiguous(), k)
    return similarity[:, :k], found[:, :k].long()
