"""What a run learns and minimises when its targets are ratings. Models work in standard deviations."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.utils import scatter

from speakergraph.emotion.linear_path import LinearPath
from speakergraph.emotion.network import Network
from speakergraph.emotion.normalization import Standardize
from speakergraph.emotion.settings import Settings
from speakergraph.graph.data import UtteranceGraph
from speakergraph.matmul import weight_gradient
from speakergraph.nn.rating_gate import RatingGate
from speakergraph.nn.utterance_model import Reading

RIDGES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
# Errors beyond this many deviations count by their size and not its square, as a rater's slips should.
HUBER_BEND = 0.5


class RatingLoss(torch.nn.Module):
    """Huber's loss on standardised ratings, in which each rating counts equally however often it is missing.

    Args:
        y: The training ratings ``[N, R]``, with NaN for missing.
        weight: ``[N]``, how much each utterance counts, where they come from several corpora.
    """

    mean: Tensor
    deviation: Tensor
    weights: Tensor

    def __init__(self, y: Tensor, weight: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("mean", y.nanmean(0))
        self.register_buffer("deviation", (y - self.mean).square().nanmean(0).sqrt().clamp_min(1e-12))
        self.register_buffer("weights", len(y) / self._known(y, weight).sum(0).clamp_min(1e-3))

    @staticmethod
    def _known(y: Tensor, weight: Tensor | None) -> Tensor:
        return ~y.isnan() * (1.0 if weight is None else weight.to(y)[:, None])

    def standardized(self, y: Tensor) -> Tensor:
        return (y - self.mean) / self.deviation

    def targets(self, y: Tensor, weight: Tensor | None = None) -> Tensor:
        """Return each weight and weighted rating, ``[N, R, 2]``: a form that mixup can blend."""
        weights = self._known(y, weight) * self.weights
        return torch.stack([weights, weights * self.standardized(y).nan_to_num()], 2)

    def forward(self, outputs: Tensor, targets: Tensor, rivals: None = None) -> Tensor:
        """Return each utterance's loss ``[N]``, the mean over the ratings, for ``outputs [N, R]``."""
        weights, weighted = targets.unbind(2)
        truth = weighted / weights.clamp_min(1e-12)
        return (weights * functional.smooth_l1_loss(outputs, truth, reduction="none", beta=HUBER_BEND)).mean(
            1
        )


class RidgePath(LinearPath):
    """Ridge regression in place of the discriminant. Both graphs' ``y`` must be standardised."""

    @torch.no_grad()
    def fit(self, train: UtteranceGraph, valid: UtteranceGraph, standardize: Standardize) -> None:
        """Solve for each rating on ``train``, with the ridge that correlates best on ``valid``."""
        (x, y, *_), (valid_x, valid_y, *_) = (self._sample(data, standardize) for data in (train, valid))
        spread = x.std(0, correction=0).clamp_min(0.05)
        x, valid_x = x / spread, valid_x / spread
        # Ratings that the same rows have share one decomposition.
        patterns, pattern_of = (~y.isnan()).unique(dim=1, return_inverse=True)
        for pattern, known in enumerate(patterns.T):
            middle = x[known].mean(0).nan_to_num()
            centred = (x[known] - middle) / max(1, int(known.sum())) ** 0.5
            variances, axes = torch.linalg.eigh(weight_gradient(centred, centred).double())
            for at in (pattern_of == pattern).nonzero()[:, 0]:
                along = (y[known, at] @ centred / max(1, len(centred)) ** 0.5).double() @ axes
                choices = ((along / (variances + along.new_tensor(RIDGES)[:, None])) @ axes.T).float()
                weight = choices[correlations(valid_x @ choices.T, valid_y[:, at, None]).argmax()]
                # A strong ridge chooses the direction well, but shrinks the estimates.
                fitted = centred @ weight * max(1, len(centred)) ** 0.5
                weight = weight * (fitted @ y[known, at]) / fitted.square().sum().clamp_min(1e-12)
                self.weight[at], self.bias[at] = weight / spread, -(weight @ middle)
        self.blend.fill_(0.5)


class RatingNetwork(Network):
    """A :class:`Network` that answers on each rating's own scale, within its training range."""

    scale: Tensor

    def __init__(self, settings: Settings, widths: Mapping[str, int], ratings: int) -> None:
        super().__init__(settings, widths, ratings, multi_label=False)
        if self.linear_path is not None:
            self.linear_path = RidgePath(sum(widths.values()), ratings)
        if self.gate is not None:
            self.models[0].gate = RatingGate(ratings)
        self.log_scale = torch.zeros(ratings)
        # Each rating's mean, deviation, least and most in training.
        self.register_buffer("scale", torch.zeros(4, ratings))

    @torch.no_grad()
    def probabilities(self, reading: Reading) -> np.ndarray:
        mean, deviation, least, most = self.scale
        return (mean + deviation * self(reading)).clamp(least, most).cpu().numpy()


def correlations(outputs: Tensor, y: Tensor) -> Tensor:
    """Pearson's correlation of each column with ``y``'s, over the rows that have a rating; 0 if undefined."""
    outputs = outputs + 0 * y
    ours, theirs = ((values - values.nanmean(0)).nan_to_num() for values in (outputs, y))
    return functional.cosine_similarity(ours, theirs, dim=0)


def share_between_speakers(y: Tensor, speaker: Tensor) -> Tensor:
    """The share of each standardised rating's variance that two utterances of one speaker have in common."""
    known, values = (~y.isnan()).float(), y.nan_to_num()
    counts, sums, squares = (scatter(terms, speaker) for terms in (known, values, values.square()))
    pairs = (counts * (counts - 1)).sum(0)
    return ((sums.square() - squares).sum(0) / pairs.clamp_min(1)).clamp(0, 1)
