"""Cross-entropy in which every class counts equally, as it does in UAR."""

import torch
from torch import Tensor
from torch.nn import functional


class BalancedLoss(torch.nn.Module):
    """One problem of C classes, or C binary ones, with each class weighted by the inverse of its share.

    Args:
        y: The labels that set the weights: ``[N]``, or ``[N, C]`` with NaN for unlabelled.
        emotions: The number C.
        binary: Whether each emotion is a problem of its own, even for one-of-many labels.
    """

    weights: Tensor

    def __init__(self, y: Tensor, emotions: int, binary: bool) -> None:
        super().__init__()
        self.emotions, self.binary = emotions, binary
        counts = self._indicators(y).sum(0)
        self.register_buffer(
            "weights", len(y) / (counts.clamp_min(1) * (counts > 0).sum(1, True).clamp_min(1))
        )

    def columns(self, y: Tensor) -> Tensor:
        """Return labels as ``[N, C]`` of 0 and 1."""
        return functional.one_hot(y, self.emotions).float() if y.dim() == 1 else y

    def _indicators(self, y: Tensor) -> Tensor:
        columns = self.columns(y)
        return torch.stack([columns == 0, columns == 1], 2).float() if self.binary else columns[:, None]

    def targets(self, y: Tensor) -> Tensor:
        """Return the weight that each utterance puts on each class, ``[N, problems, classes]``."""
        return self._indicators(y) * self.weights

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return each utterance's loss ``[N]``, the mean over the problems, for ``logits [N, C]``."""
        scores = torch.stack([torch.zeros_like(logits), logits], 2) if self.binary else logits[:, None]
        return -(scores.log_softmax(2) * targets).sum(2).mean(1)
