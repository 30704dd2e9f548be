"""Linear SVMs on supervectors, solved on their Gram matrix (Campbell et al. 2006)."""

import numpy as np
import torch
from torch import Tensor

from speakergraph.matmul import linear


def cohort_svm(targets: Tensor, cohort: Tensor, cohort_gram: Tensor) -> Tensor:
    """Return the weights and then the bias, ``[d + 1]``, that part ``targets`` from an impostor ``cohort``.

    Args:
        targets: ``[n, d]``.
        cohort: ``[c, d]``.
        cohort_gram: ``cohort @ cohort.T``, which all targets share.
    """
    from sklearn.svm import SVC

    cross = linear(targets, cohort)
    gram = torch.cat([torch.cat([linear(targets, targets), cross], 1), torch.cat([cross.T, cohort_gram], 1)])
    is_target = np.arange(len(gram)) < len(targets)
    machine = SVC(C=1 / max(float(gram.diagonal().mean()), 1e-12), kernel="precomputed").fit(
        gram.numpy(), is_target
    )
    duals = torch.zeros(len(gram))
    duals[machine.support_] = torch.tensor(machine.dual_coef_[0], dtype=torch.float32)
    weights = duals[: len(targets)] @ targets + duals[len(targets) :] @ cohort
    return torch.cat([weights, torch.tensor(machine.intercept_, dtype=torch.float32)])


def fusion_weights(scores: np.ndarray, is_target: np.ndarray) -> np.ndarray:
    """Return the weight of each subsystem, from a linear SVM on trials' scores ``[trials, subsystems]``.

    The weights sum to 1, so a fused score keeps the scale of the normalised scores.
    """
    count = scores.shape[1]
    if count == 1:
        return np.ones(1)
    from sklearn.svm import LinearSVC

    weights = LinearSVC(class_weight="balanced", dual=False).fit(scores, is_target).coef_[0]
    # A subsystem may be ignored, but never read backwards: that could only be a quirk of few speakers.
    weights = weights.clip(min=0)
    return weights / weights.sum() if weights.any() else np.full(count, 1 / count)
