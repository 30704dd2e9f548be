"""An LSTM over packed steps that returns every cell state, and attention over time."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from speakergraph.matmul import accumulator, linear, weight_gradient
from speakergraph.nn.dense import tanh
from speakergraph.nn.packing import Packing, by_step

sigmoid_slope = torch.ops.aten.sigmoid_backward
tanh_slope = torch.ops.aten.tanh_backward


def _forward_loop(sizes: list[int], weight: Tensor, gates: Tensor, cells: Tensor, outputs: Tensor) -> None:
    add_recurrent = accumulator(weight, sizes)
    minus_one = gates.new_full((), -1)
    parts = (gates, *gates.chunk(4, 1), cells, outputs)
    last_cell = last_output = None
    for gate, enter, forget, candidate, leave, cell, output in by_step(sizes, *parts):
        size = gate.shape[0]
        if last_output is not None:
            add_recurrent(gate, last_output[:size])
        # Both tanh are spelt as in `dense.tanh`, in place, so that one sigmoid serves all four gates.
        candidate.add_(candidate)
        gate.sigmoid_()
        torch.add(minus_one, candidate, alpha=2, out=candidate)
        torch.mul(enter, candidate, out=cell)
        if last_cell is not None:
            cell.addcmul_(forget, last_cell[:size])
        torch.add(cell, cell, out=output).sigmoid_()
        torch.add(minus_one, output, alpha=2, out=output).mul_(leave)
        last_cell, last_output = cell, output


def _backward_loop(
    sizes: list[int],
    weight: Tensor,
    forgets: Tensor,
    output_slopes: Tensor,
    grad_cells: Tensor,
    grad_outputs: Tensor,
    gate_slopes: Tensor,
) -> None:
    """Turn ``gate_slopes`` into the gradient of the gates' inputs, last step first."""
    add_recurrent = accumulator(weight.T.contiguous(), sizes)
    by_gate = gate_slopes.unflatten(1, (4, -1))
    parts = (forgets, output_slopes, grad_cells, grad_cells[:, None], grad_outputs, gate_slopes)
    steps = by_step(sizes, *parts, by_gate[:, :3], by_gate[:, 3], last_first=True)
    later = None
    for forget, slope, grad_cell, spread, grad_output, gate, cell_gates, leave_gate in steps:
        if later is not None:
            later_forget, later_cell, later_gate = later
            size = later_gate.shape[0]
            add_recurrent(grad_output[:size], later_gate)
            grad_cell[:size].addcmul_(later_cell, later_forget)
        grad_cell.addcmul_(grad_output, slope)
        cell_gates.mul_(spread)
        leave_gate.mul_(grad_output)
        later = forget, grad_cell, gate


class _Recurrence(torch.autograd.Function):
    """The whole recurrence as one autograd node, so that the weight's gradient is one large product."""

    @staticmethod
    def forward(ctx: Any, gates: Tensor, weight: Tensor, packing: Packing) -> tuple[Tensor, Tensor]:
        # `gates` is overwritten: it is a fresh product, whose own backward pass does not read it.
        cells, outputs = (gates.new_empty(len(gates), weight.shape[1]) for _ in range(2))
        _forward_loop(packing.sizes, weight, gates, cells, outputs)
        ctx.packing = packing
        ctx.save_for_backward(weight, gates, cells, outputs)
        return outputs, cells

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_outputs: Tensor, grad_cells: Tensor) -> tuple[Tensor, Tensor, None]:
        weight, gates, cells, outputs = ctx.saved_tensors
        packing: Packing = ctx.packing
        enter, forget, candidate, leave = gates.chunk(4, 1)
        squashed, slopes = tanh(cells), torch.empty_like(gates)
        enter_slope, forget_slope, candidate_slope, leave_slope = slopes.chunk(4, 1)
        sigmoid_slope(candidate, enter, grad_input=enter_slope)
        sigmoid_slope(packing.previous(cells), forget, grad_input=forget_slope)
        tanh_slope(enter, candidate, grad_input=candidate_slope)
        sigmoid_slope(squashed, leave, grad_input=leave_slope)
        grad_cells, grad_outputs = (
            grad.clone(memory_format=torch.contiguous_format) for grad in (grad_cells, grad_outputs)
        )
        _backward_loop(
            packing.sizes, weight, forget, tanh_slope(leave, squashed), grad_cells, grad_outputs, slopes
        )
        return slopes, weight_gradient(slopes[packing.sizes[0] :], packing.earlier(outputs)), None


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
        gates = linear(x, self.weight_ih, self.bias_ih + self.bias_hh)
        # Rounding errors add up over a recurrence, so it stays in the weights' precision under autocast.
        with torch.autocast(x.device.type, enabled=False):
            return _Recurrence.apply(gates.to(self.weight_hh.dtype), self.weight_hh, packing)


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
        count = len(packing.lengths)
        total = weights.new_zeros(count, 1).index_add_(0, packing.node, weights)
        return (
            outputs.new_zeros(count, outputs.shape[1]).index_add_(0, packing.node, outputs * weights) / total
        )
