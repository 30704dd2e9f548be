"""The searches of :mod:`speakergraph.graph.knn` for many vectors.

Each vector keeps a sorted list of the best found so far. Scores are made a cache-sized block at a time and
offered to the lists at once, so no matrix of them is ever stored.
"""

import math

import numpy as np
import torch
from numba import prange
from numpy import float32, ndarray
from torch import Tensor

from speakergraph.graph.data import first_rows
from speakergraph.simd import TILE_COLUMNS, compiled, multiply, room_for_sums, spread, threaded

BLOCK_ROWS, BLOCK_COLUMNS = 32, 256
# Many equal vectors fall in one cell, of which only this multiple of the mean size is then offered.
LARGEST_CELL = 8
SHORTEST_LIST, FOLLOWED, FOLLOWING_ROUNDS = 16, 10, 2


@compiled
def _offer(similarity: ndarray, found: ndarray, row: int, other: int, score: float) -> None:
    """Put ``other``, whose score beats the list's last, in its place unless it is there already."""
    place, known = found.shape[1] - 1, other == row
    for at in range(found.shape[1]):
        known |= found[row, at] == other
    if not known:
        while place > 0 and similarity[row, place - 1] < score:
            similarity[row, place], found[row, place] = similarity[row, place - 1], found[row, place - 1]
            place -= 1
        similarity[row, place], found[row, place] = score, other


@compiled
def _gather(block: ndarray, vectors: ndarray, rows: ndarray) -> None:
    for at in range(len(rows)):
        source, target = vectors[rows[at]], block[at]
        for j in range(len(source)):
            target[j] = source[j]


@compiled
def _compare(
    part: int,
    parts: int,
    vectors: ndarray,
    order: ndarray,
    spans: ndarray,
    similarity: ndarray,
    found: ndarray,
) -> None:
    """Within each span of ``order``, offer its first vectors to all whose lists this part owns."""
    width = vectors.shape[1]
    block, matrix = (
        np.zeros((BLOCK_ROWS, width), float32),
        np.zeros((BLOCK_COLUMNS // TILE_COLUMNS, width, TILE_COLUMNS), float32),
    )
    sums, least = room_for_sums(BLOCK_ROWS, matrix), np.empty(BLOCK_COLUMNS, float32)
    flags = np.zeros(BLOCK_COLUMNS, np.uint8)
    words = flags.view(np.uint64)
    for start, stop, offered in spans:
        owned = order[start:stop][order[start:stop] % parts == part]
        for column in range(0, len(owned), BLOCK_COLUMNS):
            listeners, least[:] = owned[column : column + BLOCK_COLUMNS], np.inf
            for at in range(len(listeners)):
                least[at] = similarity[listeners[at], -1]
                for j in range(width):
                    matrix[at // TILE_COLUMNS, j, at % TILE_COLUMNS] = vectors[listeners[at], j]
            used = matrix[: (len(listeners) + TILE_COLUMNS - 1) // TILE_COLUMNS]
            for first in range(start, start + offered, BLOCK_ROWS):
                others = order[first : min(first + BLOCK_ROWS, start + offered)]
                _gather(block, vectors, others)
                multiply(sums, block, used, len(others))
                for at in range(len(others)):
                    for j in range(len(flags)):
                        flags[j] = sums[at, j] > least[j]
                    # Few scores beat a list's last, so their flags are passed over eight at a time.
                    for word in range(len(words)):
                        for j in range(8 * word, 8 * word + 8 if words[word] else 0):
                            if flags[j]:
                                _offer(similarity, found, listeners[j], others[at], sums[at, j])
                                least[j] = similarity[listeners[j], -1]


@compiled
def _follow(
    part: int,
    parts: int,
    vectors: ndarray,
    order: ndarray,
    closest: ndarray,
    similarity: ndarray,
    found: ndarray,
) -> None:
    """Offer each vector its closest neighbours' closest, which mends most misses."""
    candidates, seen = np.empty(closest.shape[1] ** 2, np.int32), np.full(1024, -1, np.int32)
    scores = np.empty(len(candidates), float32)
    for row in order[part * len(order) // parts : (part + 1) * len(order) // parts]:
        count, seen[:] = 0, -1
        for other in found[row]:
            seen[other & 1023] = other
        for middle in closest[row]:
            for other in closest[middle]:
                if seen[other & 1023] != other:
                    seen[other & 1023] = candidates[count] = other
                    count += 1
        for at in range(count):
            score = float32(0)
            for j in range(vectors.shape[1]):
                score += vectors[row, j] * vectors[candidates[at], j]
            scores[at] = score
        for at in range(count):
            if scores[at] > similarity[row, -1]:
                _offer(similarity, found, row, candidates[at], scores[at])


@threaded
def _compare_parts(parts: int, arrays: tuple) -> None:
    for part in prange(parts):
        _compare(np.intp(part), parts, *arrays)


@threaded
def _follow_parts(parts: int, arrays: tuple) -> None:
    for part in prange(parts):
        _follow(np.intp(part), parts, *arrays)


def _empty_lists(count: int, k: int) -> tuple[Tensor, Tensor]:
    return torch.full((count, k), -math.inf, dtype=torch.float32), torch.arange(count, dtype=torch.int32)[
        :, None
    ].repeat(1, k)


def exact(vectors: Tensor, k: int) -> tuple[Tensor, Tensor]:
    count, threads, lists = len(vectors), torch.get_num_threads(), _empty_lists(len(vectors), k)
    spread(
        _compare,
        _compare_parts,
        threads,
        vectors,
        torch.arange(count),
        torch.tensor([[0, count, count]]),
        *lists,
    )
    return lists


def within_cells(vectors: Tensor, cells: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Compare the vectors that share any of their ``cells [N, probes]``, then follow their neighbours."""
    (count, probes), threads = cells.shape, torch.get_num_threads()
    lists, sizes = _empty_lists(count, max(k, SHORTEST_LIST)), cells.flatten().bincount()
    order, offered = (
        cells.flatten().argsort(stable=True) // probes,
        sizes.clamp_max(LARGEST_CELL * cells.numel() // len(sizes)),
    )
    spans = torch.stack([first_rows(sizes), sizes.cumsum(0), offered], 1)
    spread(_compare, _compare_parts, threads, vectors, order, spans, *lists)
    order = cells[:, 0].argsort(stable=True)
    for _ in range(FOLLOWING_ROUNDS):
        spread(_follow, _follow_parts, threads, vectors, order, lists[1][:, :FOLLOWED].clone(), *lists)
    return lists
