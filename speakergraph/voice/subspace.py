"""Directions in which one speaker's vectors vary, and maps that remove or shrink them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speakergraph.matmul import linear, weight_gradient

# Up to this size the Gram matrix is decomposed exactly; beyond it, subspace iteration is far quicker.
LARGEST_EXACT = 1100
MOST_CHANNEL_DIRECTIONS, CHANNEL_SHARE_OF_RANK = 40, 0.04


def group_means(vectors: Tensor, groups: np.ndarray) -> tuple[Tensor, Tensor]:
    """Return each group's mean ``[G, d]``, in the labels' sorted order, and each row's group ``[N]``."""
    index = torch.from_numpy(np.unique(groups, return_inverse=True)[1])
    counts = torch.bincount(index)
    return vectors.new_zeros(len(counts), vectors.shape[1]).index_add_(0, index, vectors) / counts[
        :, None
    ], index


def principal_directions(rows: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Return up to ``rank`` orthonormal directions ``[r, d]`` of uncentred ``rows``, and their mean squares.

    Directions that the rows do not span are left out.
    """
    count = len(rows)
    if min(rows.shape) > max(LARGEST_EXACT, rank + 16):
        sketch = torch.randn(rank + 16, rows.shape[1], generator=torch.Generator().manual_seed(0)).to(rows)
        for _ in range(3):
            sketch = weight_gradient(torch.linalg.qr(linear(rows, sketch))[0], rows)
        rows = sketch
    rows = rows.double()
    is_tall = len(rows) > rows.shape[1]
    values, vectors = torch.linalg.eigh(rows.T @ rows if is_tall else rows @ rows.T)
    kept = values.argsort(descending=True)[: min(rank, int((values > 1e-10 * values[-1]).sum()))]
    values, vectors = values[kept], vectors[:, kept].T
    return (vectors if is_tall else (vectors / values.sqrt()[:, None]) @ rows).float(), (
        values / count
    ).float()


def channel_directions(clean: Tensor, degraded: Tensor) -> Tensor:
    """The directions ``[r, d]`` in which clips ``[N, d]`` move most when heard through another channel.

    Shrinking them is not enough. An enrolment averages its words away but keeps its channel whole, and so
    would match every impostor who shares that channel.
    """
    rank = min(MOST_CHANNEL_DIRECTIONS, int(CHANNEL_SHARE_OF_RANK * min(clean.shape)))
    return principal_directions(degraded - clean, rank)[0] if rank else clean[:0]


def emotion_residuals(
    vectors: Tensor, speakers: np.ndarray, emotions: np.ndarray | None, neutral: str = "neutral"
) -> Tensor:
    """Return ``M_h(s) - M(s)`` of Bao et al.'s Eq. 1, one row for each speaker and emotion.

    ``M(s)`` is the speaker's neutral mean, or their mean over emotions if they have no neutral vector.
    With no emotions, each row is a vector less its speaker's mean, as in NAP.
    """
    owners = np.unique(speakers, return_inverse=True)[1]
    is_neutral = np.zeros(len(vectors), bool)
    if emotions is not None:
        names, codes = np.unique(emotions, return_inverse=True)
        cells = owners * len(names) + codes
        vectors, _ = group_means(vectors, cells)
        owners, codes = np.divmod(np.unique(cells), len(names))
        is_neutral = names[codes] == neutral
    anchors, index = group_means(vectors, owners)
    anchors[owners[is_neutral]] = vectors[is_neutral]
    return vectors - anchors[index]


def project_out(vectors: Tensor, directions: Tensor, share: Tensor | float = 1.0) -> Tensor:
    """Remove ``share`` of each direction ``[r, d]``: Eq. 2's ``(I - v vᵀ) b``, never forming the matrix."""
    return vectors - linear(linear(vectors, directions) * share, directions.T)


@dataclass(frozen=True)
class Whitening:
    """EAP's soft form: shrink each direction by how much one speaker varies along it.

    Args:
        centre: ``[d]``.
        scale: ``[d]``, the divisor of each column.
        directions: ``[r, d]``.
        share: ``[r]``, how much of each direction is removed.
    """

    centre: Tensor
    scale: Tensor
    directions: Tensor
    share: Tensor

    @classmethod
    def fit(
        cls, vectors: Tensor, speakers: np.ndarray, rank: int, ridge: float, standardise: bool
    ) -> "Whitening":
        """Fit on ``[N, d]``. ``ridge`` is added to each variance, as a multiple of their mean."""
        centre = vectors.mean(0)
        scale = torch.ones_like(centre)
        if standardise:
            deviation = vectors.std(0)
            scale = deviation.clamp(min=1e-3 * float(deviation.mean()) + 1e-12)
        residuals = emotion_residuals(functional.normalize((vectors - centre) / scale), speakers, None)
        directions, variances = principal_directions(residuals, rank)
        variances = variances + ridge * residuals.square().mean()
        return cls(centre, scale, directions, 1 - (variances[-1:] / variances).sqrt())

    def __call__(self, vectors: Tensor) -> Tensor:
        """Return unit vectors ``[N, d]``."""
        return functional.normalize(
            project_out((vectors - self.centre) / self.scale, self.directions, self.share)
        )
