"""The gated memory of MFN, which is Eq. 5-7 of the SaGMN paper."""

from collections.abc import Sequence

import torch
from torch import Tensor

from speakergraph.matmul import linear
from speakergraph.nn.dense import Linear, perceptron, reset_children, tanh
from speakergraph.nn.packing import Packing
from speakergraph.nn.recurrences import gated_memory


class GatedMemory(torch.nn.Module):
    """``u = keep * u + update * tanh(f(x))``, where two small networks make the gates from ``[x; u]``.

    Only the part of the gates that reads ``u`` is in the step loop; the rest runs on all steps at once.

    Args:
        in_channels: Width of ``x``.
        memory_channels: Width of ``u``.
        proposal_channels: Hidden widths of ``f``.
        gate_channels: Hidden width of each gate's network.

    Shapes:
        - input: ``[steps, in_channels]``, packed
        - output: the memory after each utterance's last step, ``[N, memory_channels]``
    """

    def __init__(
        self,
        in_channels: int,
        memory_channels: int,
        proposal_channels: Sequence[int],
        gate_channels: int = 32,
    ) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.proposal = perceptron(in_channels, *proposal_channels, memory_channels)
        # The first layers of both gates' networks, stacked.
        self.gate_input = Linear(in_channels + memory_channels, 2 * gate_channels)
        self.keep = Linear(gate_channels, memory_channels)
        self.update = Linear(gate_channels, memory_channels)

    def reset_parameters(self) -> None:
        reset_children(self)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        from_input, recurrent = self.gate_input.weight.tensor_split([self.in_channels], 1)
        drive = linear(x, from_input, self.gate_input.bias).to(recurrent.dtype)
        proposals = tanh(self.proposal(x).to(recurrent.dtype))
        outgoing = torch.block_diag(self.keep.weight, self.update.weight)
        bias = torch.cat([self.keep.bias, self.update.bias])
        memories = gated_memory(drive, proposals, recurrent, outgoing, bias, packing.lengths, packing.before)
        return memories[0].index_select(0, packing.last)
