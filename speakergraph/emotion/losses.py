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
        weight: ``[N]``, how much each utterance counts, where they come from several corpora.
    """

    weights: Tensor

    def __init__(self, y: Tensor, emotions: int, binary: bool, weight: Tensor | None = None) -> None:
        super().__init__()
        self.emotions, self.binary = emotions, binary
        counts = self._indicators(y, weight).sum(0)
        self.register_buffer(
            "weights", len(y) / (counts.clamp_min(1e-3) * (counts > 0).sum(1, True).clamp_min(1))
        )

    def columns(self, y: Tensor) -> Tensor:
        """Return labels as ``[N, C]`` of 0 and 1."""
        return functional.one_hot(y, self.emotions).float() if y.dim() == 1 else y

    def _indicators(self, y: Tensor, weight: Tensor | None) -> Tensor:
        columns = self.columns(y)
        marks = torch.stack([columns == 0, columns == 1], 2).float() if self.binary else columns[:, None]
        return marks if weight is None else marks * weight.to(marks)[:, None, None]

    def targets(self, y: Tensor, weight: Tensor | None = None) -> Tensor:
        """Return the weight that each utterance puts on each class, ``[N, problems, classes]``."""
        return self._indicators(y, weight) * self.weights

    def forward(self, logits: Tensor, targets: Tensor, rivals: Tensor | None = None) -> Tensor:
        """Return each utterance's loss ``[N]``, the mean over the problems, for ``logits [N, C]``.

        An emotion that is not among an utterance's ``rivals [N, C]`` is not taught as absent from it.
        """
        if rivals is not None:
            logits = logits.masked_fill(
                ~rivals & (targets[..., -1] if self.binary else targets[:, 0]).eq(0), -1e4
            )
        scores = torch.stack([torch.zeros_like(logits), logits], 2) if self.binary else logits[:, None]
        return -(scores.log_softmax(2) * targets).sum(2).mean(1)
