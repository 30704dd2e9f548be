"""Nearest neighbours by cosine similarity: exact by matrix products, and approximate by FAISS."""

import math
import sys

import torch
from torch import Tensor
from torch.nn import functional

from speakergraph.matmul import linear

LARGEST_EXACT_SEARCH = 50_000
SCORES_PER_BLOCK = 1 << 22
COLUMNS_PER_GROUP = 32
FEWEST_PROBED_LISTS, PROBED_SHARE = 48, 0.05
FOLLOWED_NEIGHBOURS = 8


def nearest_neighbours(vectors: Tensor, k: int, exact: bool | None = None) -> tuple[Tensor, Tensor]:
    """Find the ``k`` other vectors most similar to each vector.

    Args:
        vectors: Unit vectors, float32, ``[N, d]``.
        k: How many to find; at most ``N - 1`` are returned.
        exact: Whether to compare every pair. By default, up to 50,000 vectors.

    Returns:
        Similarities in falling order and their rows, each ``[N, k]``. Where an approximate search found
        fewer than ``k``, the similarity is ``-inf``.
    """
    k = min(k, len(vectors) - 1)
    if exact is None:
        exact = len(vectors) <= LARGEST_EXACT_SEARCH
    # On macOS FAISS and torch each bring an OpenMP, and the second to start aborts the process.
    if exact or k == 0 or sys.platform == "darwin":
        return _exact_search(vectors, k)
    return _follow_neighbours(vectors, _faiss_candidates(vectors, k), k)


def _exact_search(vectors: Tensor, k: int) -> tuple[Tensor, Tensor]:
    count = len(vectors)
    columns = functional.pad(vectors, (0, 0, 0, -count % COLUMNS_PER_GROUP))
    similarity, found = vectors.new_empty(count, k), torch.empty(count, k, dtype=torch.long)
    for rows in torch.arange(count).split(max(256, SCORES_PER_BLOCK // count)):
        scores = linear(vectors[rows], columns)
        scores[:, count:] = -math.inf
        scores[torch.arange(len(rows)), rows] = -math.inf
        similarity[rows], found[rows] = _top(scores, k)
    return similarity, found


def _top(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """``topk`` in two rounds: the best ``k`` columns lie in the ``k`` groups with the highest maxima."""
    groups = scores.shape[1] // COLUMNS_PER_GROUP
    if groups <= 2 * k:
        return scores.topk(k)
    best_groups = scores.view(len(scores), COLUMNS_PER_GROUP, groups).amax(1).topk(k, sorted=False).indices
    columns = (best_groups[:, :, None] + groups * torch.arange(COLUMNS_PER_GROUP)).flatten(1)
    values, places = scores.gather(1, columns).topk(k)
    return values, columns.gather(1, places)


def _faiss_candidates(vectors: Tensor, k: int) -> Tensor:
    """Search an inverted file of 4-bit codes. Returns rows ``[N, k + 8]``, with -1 for none."""
    import faiss

    points = functional.pad(vectors, (0, -vectors.shape[1] % 4)).numpy()
    lists = max(1, min(int(2 * math.sqrt(len(points))), len(points) // 40))
    index = faiss.index_factory(points.shape[1], f"IVF{lists},PQ{points.shape[1] // 2}x4fs")
    index.train(points[:: max(1, len(points) // (40 * lists))])
    index.add(points)
    faiss.extract_index_ivf(index).nprobe = max(FEWEST_PROBED_LISTS, round(PROBED_SHARE * lists))
    blocks = [index.search(points[at : at + 16384], k + 8)[1] for at in range(0, len(points), 16384)]
    return torch.cat([torch.from_numpy(block) for block in blocks])


def _follow_neighbours(vectors: Tensor, found: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Score the candidates exactly, with the neighbours' own neighbours, which mend most misses."""
    everyone = torch.arange(len(vectors))
    found = torch.where(found < 0, everyone[:, None], found)
    closest = found[:, :FOLLOWED_NEIGHBOURS].contiguous()
    similarity, best = vectors.new_empty(len(vectors), k), torch.empty(len(vectors), k, dtype=torch.long)
    for rows in everyone.split(128):
        candidates = torch.cat([found[rows], closest[closest[rows]].flatten(1)], 1).sort().values
        gathered = vectors.index_select(0, candidates.flatten()).unflatten(0, candidates.shape)
        scores = gathered.mul_(vectors[rows, None]).sum(2)
        scores[:, 1:].masked_fill_(candidates[:, 1:] == candidates[:, :-1], -math.inf)
        similarity[rows], places = scores.masked_fill_(candidates == rows[:, None], -math.inf).topk(k)
        best[rows] = candidates.gather(1, places)
    return similarity, best
