"""An LSTM over packed steps that returns every cell state, and attention over time."""

import torch
from torch import Tensor

from speakergraph.nn.packing import Packing
from speakergraph.nn.recurrences import lstm


class PackedLSTM(torch.nn.RNNCellBase):
    """An LSTM with the parameters of :class:`torch.nn.LSTMCell`, run over whole packed sequences.

    :class:`torch.nn.LSTM` does not return the cell state of each step, which the memory needs.

    Shapes:
        - input: ``[steps, in_channels]``, packed
        - output: outputs and cell states, each ``[steps, hidden_channels]``, packed
    """

    def __init__(self, in_channels: int, hidden_channels: int) -> None:
        super().__init__(in_channels, hidden_channels, bias=True, num_chunks=4)

    def forward(self, x: Tensor, packing: Packing) -> tuple[Tensor, Tensor]:
        bias = self.bias_ih + self.bias_hh
        return lstm(x, self.weight_ih, bias, self.weight_hh, packing.lengths, packing.before)[:2]


class TemporalAttention(torch.nn.Module):
    """The mean of an utterance's outputs ``h`` weighted by ``softmax(tanh(w . h))`` over its steps.

    Shapes:
        - input: ``[steps, channels]``, packed
        - output: ``[N, channels]``
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.empty(channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = len(self.weight) ** -0.5
        torch.nn.init.uniform_(self.weight, -bound, bound)

    def forward(self, outputs: Tensor, packing: Packing) -> Tensor:
        # tanh bounds the scores, so exp needs no maximum taken off first.
        weights = (outputs @ self.weight).to(outputs).tanh().exp()[:, None]
        return packing.sum(outputs * weights) / packing.sum(weights)
