"""Score normalisation by impostor scores: Z-norm, E-Norm (Wu et al. 2006) and T-norm."""

import torch
from torch import Tensor

FEWEST_IMPOSTORS = 5
SMALLEST_DEVIATION = 1e-6


def _moments(scores: Tensor, dim: int) -> Tensor:
    return torch.stack([scores.mean(dim), scores.std(dim, correction=0).clamp(min=SMALLEST_DEVIATION)], -1)


def impostor_moments(scores: Tensor, emotions: Tensor, count: int) -> Tensor:
    """Return each model's mean and deviation of impostor scores, ``[M, count + 1, 2]``.

    There is one pair for each emotion, and a last one for all. An emotion with few impostors gets the last.

    Args:
        scores: ``[M, C]``, of impostor clips.
        emotions: ``[C]``, from 0 to ``count - 1``, or -1 where unknown.
        count: How many emotions there are.
    """
    chosen = [emotions == emotion for emotion in range(count)]
    groups = [scores[:, rows] if rows.sum() >= FEWEST_IMPOSTORS else scores for rows in chosen]
    return torch.stack([_moments(group, 1) for group in (*groups, scores)], 1)


def e_norm(scores: Tensor, moments: Tensor, emotions: Tensor) -> Tensor:
    """Standardise ``[M, N]`` by the impostors of each probe's emotion, ``[N]``. For -1 this is Z-norm."""
    mean, deviation = moments[:, emotions].unbind(2)
    return (scores - mean) / deviation


def t_norm(scores: Tensor, cohort_scores: Tensor) -> Tensor:
    """Standardise ``[M, N]`` by each probe's scores against other speakers' models, ``[C, N]``."""
    mean, deviation = _moments(cohort_scores, 0).unbind(1)
    return (scores - mean) / deviation
