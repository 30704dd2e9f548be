"""Finding speakers from voice embeddings, without being told how many there are."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speakergraph.graph.knn import nearest_neighbours
from speakergraph.matmul import linear, weight_gradient

CANDIDATES = 16
PAIRS_AT_ONCE = 1 << 13
# For other encoders than CAM++. It leans towards joining similar voices, which harms less than splitting one.
SAME_VOICE = 0.25
# The rest are for CAM++; docs/verification-results.md says how they were chosen.
SAME_VOICE_AND_MOOD = 0.5
SAME_SPEAKER, RISE_WITH_CLIPS, LEAST_CENTRE_COSINE = 1.05, 0.05, 0.6
MOST_NEIGHBOURS, LINK_WEIGHT, PRIOR_LINKS = 24, 1.4, 16
CLIP_RELIABILITY = 0.65
RIDGE = 0.5
ROUNDS, MOVES = 5, 3


def find_speakers(voice: np.ndarray, is_campplus: bool = True) -> np.ndarray:
    """Group clips by speaker, and return each clip's group, int64 ``[N]``.

    The groups do not depend on the order of the rows. A zero row is an unknown voice, and a group of its own.

    Args:
        voice: Embeddings ``[N, d]``.
        is_campplus: Whether CAM++ made them. Others get only average linkage, at GhostVLAD's threshold.
    """
    known = voice.any(axis=1)
    labels = np.zeros(len(voice), np.int64)
    if known.any():
        # Sorting fixes the order in which ties are settled.
        distinct, rows = np.unique(voice[known].astype(np.float32), axis=0, return_inverse=True)
        vectors = functional.normalize(torch.from_numpy(distinct))
        groups = average_linkage(vectors, SAME_VOICE_AND_MOOD if is_campplus else SAME_VOICE)
        if is_campplus and groups.any():
            groups = _join_moods(vectors, groups)
        labels[known] = groups.numpy()[rows.ravel()]
    labels[~known] = labels[known].max(initial=-1) + 1 + np.arange((~known).sum())
    return labels


def average_linkage(vectors: Tensor, threshold: float) -> Tensor:
    """Join groups of unit vectors while the mean cosine between their members is above ``threshold``.

    Only near neighbours are tried, so that it scales. Returns each vector's group, ``[N]``.
    """
    groups, count = _Groups(vectors, torch.arange(len(vectors))), math.inf
    while 1 < len(groups.sizes) < count:
        count = len(groups.sizes)
        groups.join(*_links(functional.normalize(groups.means), CANDIDATES), groups.mean_cosine, threshold)
    return groups.labels


def _join_moods(vectors: Tensor, labels: Tensor) -> Tensor:
    """Join the groups that are one speaker in different moods.

    Their cosine alone is no higher than that of two similar voices in one mood. But a speaker's moods shade
    into one another, so their clips are near neighbours; and mood moves all voices in much the same
    directions, which the groups so far reveal.
    """
    count = len(vectors)
    neighbours = min(MOST_NEIGHBOURS, round(1.2 * math.sqrt(count)))
    # The more clips there are, the more voices, and the likelier that two of them are alike.
    threshold = SAME_SPEAKER + RISE_WITH_CLIPS * math.log(min(count, 2000) / 500)
    labels = _moved_to_best_group(vectors, labels, *_links(vectors, neighbours))
    for _ in range(ROUNDS):
        whitened = _whitened(vectors, labels)
        clips, others = _links(whitened, neighbours)
        groups = _Groups(whitened, labels)
        groups.join(labels[clips], labels[others], groups.affinity, threshold)
        labels, before = _moved_to_best_group(whitened, groups.labels, clips, others), labels
        if labels.equal(before):
            break
    return labels


def _links(vectors: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each vector's row, repeated, and those of its nearest neighbours."""
    cosines, nearest = nearest_neighbours(vectors, count)
    return cosines.isfinite().nonzero()[:, 0], nearest[cosines.isfinite()]


def _dots(left: Tensor, left_rows: Tensor, right: Tensor, right_rows: Tensor) -> Tensor:
    chunks = zip(left_rows.split(PAIRS_AT_ONCE), right_rows.split(PAIRS_AT_ONCE), strict=True)
    return torch.cat([(left[one] * right[other]).sum(1) for one, other in chunks])


def _whitened(vectors: Tensor, labels: Tensor) -> Tensor:
    """Shrink the directions in which groups vary within themselves. With few clips the ridge prevails."""
    residuals = vectors - _Groups(vectors, labels).means[labels]
    scatter, directions = torch.linalg.eigh(weight_gradient(residuals, residuals))
    scale = (scatter + scatter.mean() + RIDGE).rsqrt()
    return functional.normalize(linear(vectors, (directions * scale).T))


def _moved_to_best_group(vectors: Tensor, labels: Tensor, clips: Tensor, others: Tensor) -> Tensor:
    """Move each clip to the nearest of its neighbours' groups, if that is nearer than the rest of its own."""
    for _ in range(MOVES):
        groups = _Groups(vectors, labels)
        count, sizes = len(groups.sizes), groups.sizes[labels]
        rest = functional.normalize(groups.means[labels] * sizes[:, None] - vectors)
        best = (rest * vectors).sum(1).clamp(min=SAME_VOICE_AND_MOOD)
        offers = (clips * count + labels[others]).unique()
        rows, offered = offers // count, offers % count
        # Clips of tiny groups only move to larger ones, or two could swap for ever.
        is_open = (offered != labels[rows]) & ((sizes[rows] > 2) | (groups.sizes[offered] > sizes[rows]))
        rows, offered = rows[is_open], offered[is_open]
        cosines = _dots(vectors, rows, functional.normalize(groups.means), offered)
        wins = cosines == best.scatter_reduce_(0, rows, cosines, "amax")[rows]
        moved = labels.scatter_reduce(0, rows[wins], offered[wins], "amin", include_self=False)
        labels = moved.unique(return_inverse=True)[1]
    return labels


class _Groups:
    """Groups of unit vectors, numbered from 0 by ``labels``."""

    def __init__(self, vectors: Tensor, labels: Tensor) -> None:
        self.labels, self.sizes = labels, labels.bincount().float()
        sums = vectors.new_zeros(len(self.sizes), vectors.shape[1]).index_add_(0, labels, vectors)
        self.means = sums / self.sizes[:, None]

    def mean_cosine(self, left: Tensor, right: Tensor, _: Tensor) -> Tensor:
        return _dots(self.means, left, self.means, right)

    def affinity(self, left: Tensor, right: Tensor, links: Tensor) -> Tensor:
        """The cosine of two groups' centres, plus the share of each one's links that lead to the other."""
        # The mean of few clips is noisy, which lowers its cosine with everything. This undoes that.
        reliability = self.sizes / (self.sizes - 1 + 1 / CLIP_RELIABILITY)
        centres = functional.normalize(self.means) * reliability.rsqrt()[:, None]
        cosines = _dots(centres, left, centres, right)
        degrees = (
            torch.full_like(self.sizes, PRIOR_LINKS).index_add_(0, left, links).index_add_(0, right, links)
        )
        shares = links / degrees[left] + links / degrees[right]
        return (cosines + LINK_WEIGHT * shares) * (cosines > LEAST_CENTRE_COSINE)

    def join(self, left: Tensor, right: Tensor, similarity: Callable[..., Tensor], threshold: float) -> None:
        """Join linked groups, best pairs first, while any ``similarity(left, right, links)`` is high."""
        links = torch.ones(len(left))
        while True:
            count = len(self.sizes)
            keys, pair = (left.minimum(right) * count + left.maximum(right)).unique(return_inverse=True)
            left, right, links = (
                keys // count,
                keys % count,
                torch.zeros(len(keys)).index_add_(0, pair, links),
            )
            scores = similarity(left, right, links)
            close = (scores > threshold) & (left != right)
            if not close.any():
                return
            renamed = self._join_mutual_favourites(left[close], right[close], scores[close])
            left, right = renamed[left], renamed[right]

    def _join_mutual_favourites(self, left: Tensor, right: Tensor, similarity: Tensor) -> Tensor:
        """Join each pair that is the best of both its groups, and return every group's new number."""
        count = len(self.means)
        rank = torch.empty_like(left).index_copy_(0, similarity.argsort(stable=True), torch.arange(len(left)))
        best = torch.full((count,), -1).scatter_reduce_(0, torch.cat([left, right]), rank.repeat(2), "amax")
        mutual = (best[left] == rank) & (best[right] == rank)
        kept, renamed = (
            torch.arange(count).index_copy_(0, right[mutual], left[mutual]).unique(return_inverse=True)
        )
        sums = self.means.new_zeros(len(kept), self.means.shape[1])
        sums.index_add_(0, renamed, self.means * self.sizes[:, None])
        self.sizes = torch.zeros(len(kept)).index_add_(0, renamed, self.sizes)
        self.means, self.labels = sums / self.sizes[:, None], renamed[self.labels]
        return renamed
