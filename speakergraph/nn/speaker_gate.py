"""Corrects an utterance's logits for its speaker, as far as the neighbours can be trusted to show them."""

import math

import torch
from torch import Tensor

from speakergraph.nn.adjacency import Adjacency

TINY = 1e-6
TYPICAL_COUNT = 14


def _entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * (probabilities + TINY).log()).sum(1, keepdim=True)


class SpeakerGate(torch.nn.Module):
    """Mixes two readings of what a speaker's other utterances say.

    If they show a range of emotions, their mean logits are the speaker's bias, to be taken off. If they
    agree, the speaker is in one mood, and taking off the mean would call an angry caller neutral. A logistic
    gate on their number and variety moves between the two. With no neighbours the result is the
    utterance's own logits.

    Its few numbers are buffers, which no optimiser moves: only speakers that the model has not learnt can
    show how far to trust neighbours. :class:`speakergraph.EmotionRecognizer` fits them on its valid part.

    Args:
        channels: The number of logits.
    """

    variety: Tensor
    readings: Tensor
    centre: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("variety", torch.empty(2, 4))
        self.register_buffer("readings", torch.empty(2, 4))
        self.register_buffer("centre", torch.empty(channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        # Rounded from fits on held-out CREMA-D speakers, so that a small valid part has little to find.
        self.variety.copy_(torch.tensor([[-13.5, 12.5, 6.0, 0.0], [-3.0, 1.2, 3.0, 5.0]]))
        # One row for neighbours who agree and one for neighbours who vary; the columns follow `terms`.
        self.readings.copy_(torch.tensor([[0.1, 0.6, 0.0, 0.4], [0.5, 0.6, -1.6, -0.4]]))
        self.centre.zero_()

    @staticmethod
    def neighbourhood(alone: Tensor, adjacency: Adjacency) -> Tensor:
        """Sum a count, the logits, the probabilities and their entropy over each node's own speaker."""
        probabilities = alone.softmax(1)
        values = torch.cat([torch.ones_like(alone[:, :1]), alone, probabilities, _entropy(probabilities)], 1)
        return adjacency.sum_over_speaker(values)

    def forward(self, alone: Tensor, together: Tensor, neighbourhood: Tensor) -> Tensor:
        """Return corrected logits ``[N, C]``.

        Args:
            alone: Logits of each utterance by itself, ``[N, C]``.
            together: Logits with the graph memory listening to neighbours, ``[N, C]``.
            neighbourhood: The result of :meth:`neighbourhood`.
        """
        channels = alone.shape[1]
        others, logit_sum, probability_sum, entropy_sum = neighbourhood.split([1, channels, channels, 1], 1)
        count, own = others + 1, alone.softmax(1)
        mixture = (probability_sum + own) / count
        most = math.log(max(2, channels))
        variety = _entropy(mixture) / most
        disagreement = variety - (entropy_sum + _entropy(own)) / (count * most)
        signs = [torch.ones_like(count), variety, disagreement, mixture.amin(1, True) * channels]
        # The same signs say more when there are more utterances behind them.
        slopes = self.variety[0] + self.variety[1] * (count / TYPICAL_COUNT).log()
        trust = (torch.cat(signs, 1) * slopes).sum(1, keepdim=True).sigmoid()
        weights = self.readings[0] + trust * (self.readings[1] - self.readings[0])
        share = others / (others + 2)
        terms = [
            share * alone,
            together - alone,
            (logit_sum - others * self.centre) / (others + 2),
            share * (mixture * channels + 0.01).log(),
        ]
        return alone + (torch.stack(terms, 2) * weights[:, None]).sum(2)
