"""Corrects an utterance's ratings for its speaker, as far as the neighbours can be trusted to show them."""

import math

import torch
from torch import Tensor

from speakergraph.nn.adjacency import Adjacency

# Speakers differ in how much they vary, so a log variance is this unsure however long they talk.
SPEAKERS_DIFFER = 0.05


class RatingGate(torch.nn.Module):
    """:class:`SpeakerGate` for outputs on a scale, each judged by itself.

    If a speaker's estimates spread as widely as is usual, the speaker covers the scale, and their mean is a
    bias. If they spread only as far as the model's errors do, the speaker keeps to one level, which must be
    left as it is. Trust follows the likelihood ratio of the two, given the variance and the count.

    Args:
        channels: The number of ratings.
    """

    variety: Tensor
    readings: Tensor
    log_prior_count: Tensor
    centre: Tensor
    usual: Tensor
    gap: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("variety", torch.empty(4, channels))
        self.register_buffer("readings", torch.empty(2, 3, channels))
        self.register_buffer("log_prior_count", torch.empty(channels))
        # The mean estimate, the variance within a speaker, and the log of that over one level's variance.
        for name in ("centre", "usual", "gap"):
            self.register_buffer(name, torch.empty(channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        # Trust starts low: flattening a real level costs far more than leaving a bias in.
        self.variety.copy_(torch.tensor([-1.5, 1.0, 0.4, 0.0])[:, None])
        self.readings.zero_()
        self.log_prior_count.fill_(math.log(3))
        self.centre.zero_()
        self.usual.fill_(1)
        self.gap.zero_()

    @staticmethod
    def neighbourhood(alone: Tensor, adjacency: Adjacency) -> Tensor:
        """Sum a count, the estimates and their squares over each node's own speaker."""
        return adjacency.sum_over_speaker(
            torch.cat([torch.ones_like(alone[:, :1]), alone, alone.square()], 1)
        )

    @staticmethod
    def moments(alone: Tensor, neighbourhood: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the number of neighbours ``[N, 1]``, and the mean and variance with the utterance itself."""
        others, total, squares = neighbourhood.split([1, alone.shape[1], alone.shape[1]], 1)
        mean = (total + alone) / (others + 1)
        scatter = squares + alone.square() - (others + 1) * mean.square()
        return others, mean, scatter.clamp_min(0) / others.clamp_min(1)

    def forward(self, alone: Tensor, together: Tensor, neighbourhood: Tensor) -> Tensor:
        """Return corrected estimates ``[N, C]``. The arguments are those of :class:`SpeakerGate`."""
        others, mean, variance = self.moments(alone, neighbourhood)
        # Held at the usual, or one outburst would pass for a speaker who covers the scale.
        log_ratio = (variance / self.usual).clamp(0.01, 1.5).log()
        sureness = self.gap * others / (2 + SPEAKERS_DIFFER * others)
        distance = (mean - self.centre).square() / self.usual
        signs = [torch.ones_like(mean), sureness * log_ratio, sureness * self.gap, distance.log1p()]
        trust = (torch.stack(signs, 1) * self.variety).sum(1, keepdim=True).sigmoid()
        # One row for neighbours who agree and one for neighbours who vary.
        weights = self.readings[0] + trust * (self.readings[1] - self.readings[0])
        share = others / (others + self.log_prior_count.exp())
        terms = [share * (mean - self.centre), share * (alone - mean), together - alone]
        return alone + (torch.stack(terms, 1) * weights).sum(1)
