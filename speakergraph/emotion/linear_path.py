"""A linear discriminant on each utterance's mean features, beside the recurrent model."""

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.utils import scatter

from speakergraph.emotion.normalization import Standardize
from speakergraph.graph.data import UtteranceGraph, first_rows, spans
from speakergraph.matmul import linear, weight_gradient

WIDEST = 8192
MOST_FITTED_UTTERANCES = 50_000
UTTERANCES_PER_BLOCK = 1024
RIDGES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
LEAST_BETWEEN_SPEAKERS = 0.03


def mean_features(data: UtteranceGraph, nodes: Tensor, standardize: Standardize) -> Tensor:
    """Return the scaled means over time of all modalities, ``[nodes, all widths]``."""
    lengths = data.lengths[nodes]
    rows, ones = spans(data.start[nodes], lengths), torch.ones_like(lengths)
    means = {name: functional.embedding_bag(rows, x, first_rows(lengths)) for name, x in data.x.items()}
    pooled = UtteranceGraph(x=means, start=first_rows(ones), lengths=ones, present=data.present[nodes])
    pooled = standardize.eval()(pooled.to(standardize.mean.device))
    return torch.cat([pooled.x[name] for name in standardize.widths], 1)


class LinearPath(torch.nn.Module):
    """Regularised linear discriminant analysis, solved in closed form, and its blend with a model's logits.

    With a few dozen speakers and strong features it generalises better than a network, which learns the
    speakers by heart. A speaker's bias is also a plain shift of its logits, which suits the speaker gate.
    It is for one-of-many labels: on multi-label CMU-MOSEI it gained nothing. Until it is fitted it leaves
    the model's logits as they are.
    """

    weight: Tensor
    bias: Tensor
    blend: Tensor

    def __init__(self, width: int, emotions: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(emotions, width))
        self.register_buffer("bias", torch.zeros(emotions))
        self.register_buffer("blend", torch.tensor([1.0, 0.0]))

    def forward(self, logits: Tensor, own_logits: Tensor) -> Tensor:
        return self.blend[0] * logits + self.blend[1] * own_logits

    def logits(self, data: UtteranceGraph, standardize: Standardize) -> Tensor:
        blocks = torch.arange(len(data.lengths)).split(UTTERANCES_PER_BLOCK)
        return torch.cat(
            [linear(mean_features(data, nodes, standardize), self.weight, self.bias) for nodes in blocks]
        )

    @torch.no_grad()
    def fit(self, train: UtteranceGraph, valid: UtteranceGraph, standardize: Standardize) -> None:
        """Solve on ``train``, with the ridge whose logits correlate best with the labels of ``valid``."""
        x, y, speaker, share = self._sample(train, standardize)
        spread = x.std(0, correction=0).clamp_min(0.05)
        x = x / spread
        centres = (share * y).T @ x / (share * y).sum(0)[:, None].clamp_min(1e-9)
        residual, middle = x - y @ centres, centres.mean(0)
        if "weight" not in train:  # between corpora and scenes, every difference of speakers is noise
            means = scatter(residual, speaker, reduce="mean")
            residual -= (1 - _label_share_of_speakers(y, speaker) ** 0.5) * means[speaker]
        residual *= share.sqrt()
        variances, axes = torch.linalg.eigh(weight_gradient(residual, residual).double() / len(x))
        contrasts = (centres - middle).double() @ axes
        choices = [((contrasts / (variances + ridge)) @ axes.T).float() for ridge in RIDGES]
        valid_x, valid_y, *_ = self._sample(valid, standardize)
        weight = max(choices, key=lambda weight: _correlation(valid_x @ (weight / spread).T, valid_y))
        self.weight.copy_(weight / spread)
        self.bias.copy_(-(weight * (centres + middle) / 2).sum(1))
        self.blend.copy_(torch.tensor([0.6, 0.3]))

    def _sample(self, data: UtteranceGraph, standardize: Standardize) -> tuple[Tensor, ...]:
        nodes = data.fingerprint.argsort()[:: -(-len(data.lengths) // MOST_FITTED_UTTERANCES)]
        x, y = mean_features(data, nodes, standardize), data.y[nodes]
        share = data.get("weight", torch.ones(len(data.lengths)))[nodes, None].to(x)
        y = functional.one_hot(y, len(self.bias)) if y.dim() == 1 else y
        return x, y.to(x), data.speaker[nodes].to(x.device), share


def _label_share_of_speakers(y: Tensor, speaker: Tensor) -> float:
    """The share of the labels' variance that lies between speakers.

    Differences between speakers count as noise only that far. Where all speakers show all emotions, they
    are a bias that the graph can take off, and the discriminant need not avoid them.
    """
    centred = y - y.mean(0)
    between = scatter(centred, speaker, reduce="mean")[
        speaker
    ].square().sum() / centred.square().sum().clamp_min(1e-9)
    return max(LEAST_BETWEEN_SPEAKERS, float(between))


def _correlation(logits: Tensor, y: Tensor) -> float:
    """The mean over classes of the correlation between probability and label, at one scale of logits."""
    probabilities = (2 * logits / logits.std().clamp_min(1e-12)).softmax(1)
    return float(
        functional.cosine_similarity(probabilities - probabilities.mean(0), y - y.mean(0), dim=0).mean()
    )
