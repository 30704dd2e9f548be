"""The step loops of the LSTM and the gated memory, forward and backward, for any device and precision.

Tensors are packed, and ``sizes [T]`` counts the rows of each step.
"""

from collections.abc import Iterator
from itertools import accumulate

import torch
from torch import Tensor

from speakergraph.nn.dense import tanh

# Thousands of live views would set off Python's full garbage collection, which takes longer than the loop.
STEPS_VIEWED_AT_ONCE = 64

sigmoid_slope = torch.ops.aten.sigmoid_backward
tanh_slope = torch.ops.aten.tanh_backward


def by_step(sizes: Tensor, *packed: Tensor, last_first: bool = False) -> Iterator[tuple[Tensor, ...]]:
    """Yield, for each step, a view of its rows in each tensor."""
    counts, order = sizes.tolist(), slice(None, None, -1 if last_first else 1)
    first_row = [0, *accumulate(counts)]
    for step in range(0, len(counts), STEPS_VIEWED_AT_ONCE)[order]:
        block = counts[step : step + STEPS_VIEWED_AT_ONCE]
        rows = slice(first_row[step], first_row[step + len(block)])
        yield from zip(*(values[rows].split_with_sizes(block)[order] for values in packed), strict=True)


def lstm(sizes: Tensor, weight: Tensor, gates: Tensor, cells: Tensor, outputs: Tensor) -> None:
    """Turn ``gates`` from the inputs' share into the gates' values, and fill ``cells`` and ``outputs``."""
    minus_one, weight = gates.new_full((), -1), weight.T
    parts = (gates, *gates.chunk(4, 1), cells, outputs)
    last_cell = last_output = None
    for gate, enter, forget, candidate, leave, cell, output in by_step(sizes, *parts):
        size = gate.shape[0]
        if last_output is not None:
            gate.addmm_(last_output[:size], weight)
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


def lstm_backward(
    sizes: Tensor, weight: Tensor, gates: Tensor, cells: Tensor, grad_outputs: Tensor, grad_cells: Tensor
) -> Tensor:
    """Return the gradient of the gates' inputs."""
    enter, forgets, candidate, leave = gates.chunk(4, 1)
    squashed, slopes = tanh(cells), torch.empty_like(gates)
    enter_slope, forget_slope, candidate_slope, leave_slope = slopes.chunk(4, 1)
    sigmoid_slope(candidate, enter, grad_input=enter_slope)
    # What the forget gate let through is the cell less what entered it.
    torch.mul(cells - enter * candidate, 1 - forgets, out=forget_slope)
    tanh_slope(enter, candidate, grad_input=candidate_slope)
    sigmoid_slope(squashed, leave, grad_input=leave_slope)
    grad_cells, by_gate = grad_cells.clone(), slopes.unflatten(1, (4, -1))
    parts = (
        forgets,
        tanh_slope(leave, squashed),
        grad_cells,
        grad_cells[:, None],
        grad_outputs.clone(),
        slopes,
    )
    steps = by_step(sizes, *parts, by_gate[:, :3], by_gate[:, 3], last_first=True)
    later = None
    for forget, slope, grad_cell, spread, grad_output, gate, cell_gates, leave_gate in steps:
        if later is not None:
            later_forget, later_cell, later_gate = later
            size = later_gate.shape[0]
            grad_output[:size].addmm_(later_gate, weight)
            grad_cell[:size].addcmul_(later_cell, later_forget)
        grad_cell.addcmul_(grad_output, slope)
        cell_gates.mul_(spread)
        leave_gate.mul_(grad_output)
        later = forget, grad_cell, gate
    return slopes


def memory(
    sizes: Tensor,
    recurrent: Tensor,
    outgoing: Tensor,
    bias: Tensor,
    proposals: Tensor,
    hiddens: Tensor,
    gates: Tensor,
    memories: Tensor,
) -> None:
    """Turn ``hiddens`` from the inputs' share into the gates' hidden layer, and fill the last two."""
    recurrent, outgoing = recurrent.T.contiguous(), outgoing.T.contiguous()
    parts = (proposals, hiddens, gates, *gates.chunk(2, 1), memories)
    last = None
    for proposal, hidden, gate, keep, update, now in by_step(sizes, *parts):
        if last is not None:
            last = last[: now.shape[0]]
            hidden.addmm_(last, recurrent)
        torch.addmm(bias, hidden.relu_(), outgoing, out=gate).sigmoid_()
        torch.mul(update, proposal, out=now)
        if last is not None:
            now.addcmul_(keep, last)
        last = now


def memory_backward(
    sizes: Tensor,
    recurrent: Tensor,
    outgoing: Tensor,
    gates: Tensor,
    hiddens: Tensor,
    grad_memories: Tensor,
    grad_hiddens: Tensor,
    slopes: Tensor,
) -> None:
    """Carry ``grad_memories`` back, fill ``grad_hiddens``, and turn the gates' ``slopes`` into gradients."""
    parts = (
        gates.chunk(2, 1)[0],
        hiddens.sign(),
        grad_memories,
        grad_memories[:, None],
        grad_hiddens,
        slopes,
    )
    steps = by_step(sizes, *parts, slopes.unflatten(1, (2, -1)), last_first=True)
    later = None
    for keep, is_active, grad_memory, spread, grad_hidden, gate, gate_pair in steps:
        if later is not None:
            later_keep, later_memory, later_hidden = later
            going_on = grad_memory[: later_keep.shape[0]]
            going_on.addcmul_(later_memory, later_keep).addmm_(later_hidden, recurrent)
        gate_pair.mul_(spread)
        torch.mm(gate, outgoing, out=grad_hidden).mul_(is_active)
        later = keep, grad_memory, grad_hidden
