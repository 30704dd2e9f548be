"""Pseudo-speakers from voice embeddings, without being told how many there are."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speakergraph.graph.knn import nearest_neighbours

SAME_VOICE = 0.25
CANDIDATES = 16
PAIRS_AT_ONCE = 1 << 13


def pseudo_speakers(voice: np.ndarray, threshold: float = SAME_VOICE) -> np.ndarray:
    """Group clips by voice, and return each clip's group, int64 ``[N]``.

    This is average-linkage clustering, tried only between near neighbours so that it scales. The groups do
    not depend on the order of the rows. A zero row is an unknown voice, and is a group of its own.

    Args:
        voice: Embeddings ``[N, d]``.
        threshold: Two groups join while the mean cosine between their clips is above this. The default
            suits the shipped encoder, and leans towards joining: one speaker split by emotion does more
            harm than two similar voices joined.
    """
    known = voice.any(axis=1)
    labels = np.zeros(len(voice), np.int64)
    if known.any():
        # Sorting fixes the order in which ties are settled.
        distinct, rows = np.unique(voice[known].astype(np.float32), axis=0, return_inverse=True)
        groups = _Groups(functional.normalize(torch.from_numpy(distinct)))
        while groups.join_neighbours(threshold):
            pass
        labels[known] = groups.labels.numpy()[rows.ravel()]
    labels[~known] = labels[known].max(initial=-1) + 1 + np.arange((~known).sum())
    return labels


class _Groups:
    """The dot product of two groups' means is the mean cosine between their members."""

    def __init__(self, vectors: Tensor) -> None:
        self.means, self.sizes = vectors, torch.ones(len(vectors), 1)
        self.labels = torch.arange(len(vectors))

    def join_neighbours(self, threshold: float) -> bool:
        """Join neighbouring groups until no pair is close enough, and return whether any were."""
        count = len(self.means)
        if count < 2:
            return False
        cosines, nearest = nearest_neighbours(functional.normalize(self.means), CANDIDATES)
        left, right = cosines.isfinite().nonzero()[:, 0], nearest[cosines.isfinite()]
        while True:
            keys = torch.minimum(left, right) * count + torch.maximum(left, right)
            keys = keys[left != right].unique()
            left, right = keys // count, keys % count
            similarity = self._similarities(left, right)
            close = similarity > threshold
            if not close.any():
                return len(self.means) < count
            left, right = left[close], right[close]
            renamed = self._join_mutual_favourites(left, right, similarity[close])
            left, right = renamed[left], renamed[right]

    def _similarities(self, left: Tensor, right: Tensor) -> Tensor:
        chunks = zip(left.split(PAIRS_AT_ONCE), right.split(PAIRS_AT_ONCE), strict=True)
        return torch.cat([(self.means[one] * self.means[other]).sum(1) for one, other in chunks])

    def _join_mutual_favourites(self, left: Tensor, right: Tensor, similarity: Tensor) -> Tensor:
        """Join each pair that is the best of both its groups, and return every group's new number."""
        count = len(self.means)
        rank = torch.empty_like(left).index_copy_(0, similarity.argsort(stable=True), torch.arange(len(left)))
        best = torch.full((count,), -1).scatter_reduce_(0, torch.cat([left, right]), rank.repeat(2), "amax")
        mutual = (best[left] == rank) & (best[right] == rank)
        kept, renamed = (
            torch.arange(count).index_copy_(0, right[mutual], left[mutual]).unique(return_inverse=True)
        )
        sums = torch.zeros(len(kept), self.means.shape[1]).index_add_(0, renamed, self.means * self.sizes)
        self.sizes = torch.zeros(len(kept), 1).index_add_(0, renamed, self.sizes)
        self.means, self.labels = sums / self.sizes, renamed[self.labels]
        return renamed
