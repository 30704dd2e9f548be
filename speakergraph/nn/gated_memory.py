"""The gated memory of MFN, which is Eq. 5-7 of the SaGMN paper."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from speakergraph.matmul import linear, weight_gradient
from speakergraph.nn.dense import Linear, perceptron, reset_children, tanh
from speakergraph.nn.lstm import sigmoid_slope
from speakergraph.nn.packing import Packing, by_step


def _forward_loop(
    sizes: list[int],
    recurrent: Tensor,
    outgoing: Tensor,
    bias: Tensor,
    proposals: Tensor,
    hiddens: Tensor,
    gates: Tensor,
    memories: Tensor,
) -> None:
    recurrent, outgoing = recurrent.T.contiguous(), outgoing.T.contiguous()
    parts = (proposals, hiddens, gates, *gates.chunk(2, 1), memories)
    last = None
    for proposal, hidden, gate, keep, update, memory in by_step(sizes, *parts):
        if last is not None:
            last = last[: memory.shape[0]]
            hidden.addmm_(last, recurrent)
        torch.addmm(bias, hidden.relu_(), outgoing, out=gate).sigmoid_()
        torch.mul(update, proposal, out=memory)
        if last is not None:
            memory.addcmul_(keep, last)
        last = memory


def _backward_loop(
    sizes: list[int],
    recurrent: Tensor,
    outgoing: Tensor,
    keeps: Tensor,
    active: Tensor,
    grad_memories: Tensor,
    grad_hiddens: Tensor,
    gate_slopes: Tensor,
) -> None:
    """Turn ``gate_slopes`` into the gradient of the gates' inputs, last step first."""
    parts = (keeps, active, grad_memories, grad_memories[:, None], grad_hiddens, gate_slopes)
    steps = by_step(sizes, *parts, gate_slopes.unflatten(1, (2, -1)), last_first=True)
    later = None
    for keep, is_active, grad_memory, spread, grad_hidden, gate, gate_pair in steps:
        if later is not None:
            later_keep, later_memory, later_hidden = later
            grad_memory[: later_keep.shape[0]].addcmul_(later_memory, later_keep).addmm_(
                later_hidden, recurrent
            )
        gate_pair.mul_(spread)
        torch.mm(gate, outgoing, out=grad_hidden).mul_(is_active)
        later = keep, grad_memory, grad_hidden


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        drive: Tensor,
        proposals: Tensor,
        recurrent: Tensor,
        outgoing: Tensor,
        bias: Tensor,
        packing: Packing,
    ) -> Tensor:
        hiddens, gates, memories = (
            drive.clone(),
            drive.new_empty(len(drive), len(bias)),
            torch.empty_like(proposals),
        )
        _forward_loop(packing.sizes, recurrent, outgoing, bias, proposals, hiddens, gates, memories)
        ctx.packing = packing
        ctx.save_for_backward(proposals, recurrent, outgoing, hiddens, gates, memories)
        return memories[packing.last]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_last: Tensor) -> tuple[Tensor | None, ...]:
        proposals, recurrent, outgoing, hiddens, gates, memories = ctx.saved_tensors
        packing: Packing = ctx.packing
        keeps, updates = gates.chunk(2, 1)
        previous = packing.previous(memories)
        slopes = sigmoid_slope(torch.cat([previous, proposals], 1), gates)
        grad_memories = torch.zeros_like(memories).index_copy_(0, packing.last, grad_last)
        grad_hiddens = torch.empty_like(hiddens)
        _backward_loop(
            packing.sizes, recurrent, outgoing, keeps, hiddens.sign(), grad_memories, grad_hiddens, slopes
        )
        return (
            grad_hiddens,
            grad_memories.mul_(updates),
            weight_gradient(grad_hiddens, previous),
            weight_gradient(slopes, hiddens),
            slopes.sum(0),
            None,
        )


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
        with torch.autocast(x.device.type, enabled=False):
            return _Recurrence.apply(drive, proposals, recurrent.contiguous(), outgoing, bias, packing)
