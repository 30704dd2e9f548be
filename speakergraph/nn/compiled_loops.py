"""The step loops of :mod:`speakergraph.nn.torch_loops`, compiled for float32 on a CPU.

Utterances do not meet inside a recurrence. So they are dealt, longest first, into lanes, and one thread takes
a lane through all its steps with no waiting. ``first[t]`` is the first packed row of step ``t``.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from numpy import float32, ndarray
from torch import Tensor
from torch.nn import functional

from speakergraph.simd import compiled, multiply, panels, room_for_sums, spread, threaded

LANE_ROWS = 32
ZERO, HALF, ONE, SATURATED = float32(0), float32(0.5), float32(1), float32(9)
# A rational function fitted to tanh on [0, 9], with a relative error of 2e-8. Unlike libm's, it vectorises.
P1, P2, P3, P4 = map(float32, (0.133839822, 0.00349899834, 2.06612997e-05, 1.34198732e-08))
Q1, Q2, Q3, Q4 = map(float32, (0.467173037, 0.025890215, 0.000329104207, 7.80475042e-07))

# glibc returns memory to the system whenever twice the largest block yet freed lies unused, and faulting it
# in again can take a third of a training step. Freeing one block of the largest size that counts stops that.
np.empty(31 << 20, np.uint8)


@compiled
def _tanh(x: Any) -> Any:
    x = SATURATED if x > SATURATED else x
    x = -SATURATED if x < -SATURATED else x
    s = x * x
    return (
        x * (ONE + s * (P1 + s * (P2 + s * (P3 + s * P4)))) / (ONE + s * (Q1 + s * (Q2 + s * (Q3 + s * Q4))))
    )


@compiled
def _sigmoid(x: Any) -> Any:
    return HALF + HALF * _tanh(HALF * x)


@compiled
def _going(first: ndarray, step: int, lane: int, lanes: int) -> int:
    """How many of the lane's utterances reach ``step``."""
    return (first[step + 1] - first[step] - lane + lanes - 1) // lanes


@compiled
def _lstm_lane(
    lane: int, lanes: int, first: ndarray, weight: ndarray, gates: ndarray, cells: ndarray, outputs: ndarray
) -> None:
    width = cells.shape[1]
    output, cell = np.zeros((LANE_ROWS, width), float32), np.zeros((LANE_ROWS, width), float32)
    sums = room_for_sums(LANE_ROWS, weight)
    for step in range(len(first) - 1):
        count = _going(first, step, lane, lanes)
        multiply(sums, output, weight, count if step else 0)
        for at in range(count):
            row = first[step] + lane + at * lanes
            for gate in range(4):
                heard = sums[at, gate * width :]
                if gate == 2:
                    for j in range(width):
                        gates[row, gate, j] = _tanh(gates[row, gate, j] + heard[j])
                else:
                    for j in range(width):
                        gates[row, gate, j] = _sigmoid(gates[row, gate, j] + heard[j])
            for j in range(width):
                cell[at, j] = gates[row, 1, j] * cell[at, j] + gates[row, 0, j] * gates[row, 2, j]
                cells[row, j] = cell[at, j]
            for j in range(width):
                outputs[row, j] = output[at, j] = gates[row, 3, j] * _tanh(cell[at, j])


@compiled
def _lstm_backward_lane(
    lane: int,
    lanes: int,
    first: ndarray,
    weight: ndarray,
    gates: ndarray,
    cells: ndarray,
    grad_outputs: ndarray,
    grad_cells: ndarray,
    grad_gates: ndarray,
) -> None:
    width = cells.shape[1]
    slopes, carried = np.zeros((LANE_ROWS, 4, width), float32), np.zeros((LANE_ROWS, width), float32)
    flat, sums = slopes.reshape(LANE_ROWS, 4 * width), room_for_sums(LANE_ROWS, weight)
    for step in range(len(first) - 2, -1, -1):
        count = _going(first, step, lane, lanes)
        for at in range(count):
            row = first[step] + lane + at * lanes
            before, has_past = (row - first[step] + first[step - 1], ONE) if step else (row, ZERO)
            for j in range(width):
                grad, squashed, leave = (
                    grad_outputs[row, j] + sums[at, j],
                    _tanh(cells[row, j]),
                    gates[row, 3, j],
                )
                slopes[at, 3, j] = grad * squashed * leave * (ONE - leave)
                carried[at, j] += grad_cells[row, j] + grad * leave * (ONE - squashed * squashed)
            for j in range(width):
                grad, enter, candidate = carried[at, j], gates[row, 0, j], gates[row, 2, j]
                slopes[at, 0, j] = grad * candidate * enter * (ONE - enter)
                slopes[at, 2, j] = grad * enter * (ONE - candidate * candidate)
            for j in range(width):
                carried[at, j] *= gates[row, 1, j]
                slopes[at, 1, j] = carried[at, j] * has_past * cells[before, j] * (ONE - gates[row, 1, j])
            for j in range(4 * width):
                grad_gates[row, j] = flat[at, j]
        multiply(sums, flat, weight, count if step else 0)


@compiled
def _memory_lane(
    lane: int,
    lanes: int,
    first: ndarray,
    recurrent: ndarray,
    outgoing: ndarray,
    bias: ndarray,
    proposals: ndarray,
    hiddens: ndarray,
    gates: ndarray,
    memories: ndarray,
) -> None:
    width = memories.shape[1]
    memory, hidden = np.zeros((LANE_ROWS, width), float32), room_for_sums(LANE_ROWS, recurrent)
    sums = room_for_sums(LANE_ROWS, outgoing)
    for step in range(len(first) - 1):
        count = _going(first, step, lane, lanes)
        multiply(hidden, memory, recurrent, count)
        for at in range(count):
            row = first[step] + lane + at * lanes
            for j in range(hiddens.shape[1]):
                value = hiddens[row, j] + hidden[at, j]
                hiddens[row, j] = hidden[at, j] = ZERO if value < ZERO else value
        multiply(sums, hidden, outgoing, count)
        for at in range(count):
            row = first[step] + lane + at * lanes
            for j in range(2 * width):
                gates[row, j] = _sigmoid(sums[at, j] + bias[j])
            update = gates[row, width:]
            for j in range(width):
                memories[row, j] = memory[at, j] = (
                    gates[row, j] * memory[at, j] + update[j] * proposals[row, j]
                )


@compiled
def _memory_backward_lane(
    lane: int,
    lanes: int,
    first: ndarray,
    recurrent: ndarray,
    outgoing: ndarray,
    gates: ndarray,
    hiddens: ndarray,
    grad_memories: ndarray,
    grad_hiddens: ndarray,
    slopes: ndarray,
) -> None:
    width = grad_memories.shape[1]
    slope, kept = np.zeros((LANE_ROWS, 2 * width), float32), np.zeros((LANE_ROWS, width), float32)
    hidden, sums = room_for_sums(LANE_ROWS, outgoing), room_for_sums(LANE_ROWS, recurrent)
    for step in range(len(first) - 2, -1, -1):
        count = _going(first, step, lane, lanes)
        for at in range(count):
            row = first[step] + lane + at * lanes
            for j in range(width):
                grad_memories[row, j] += kept[at, j] + sums[at, j]
                kept[at, j] = grad_memories[row, j] * gates[row, j]
            for gate in range(2):
                packed, own = slopes[row, gate * width :], slope[at, gate * width :]
                for j in range(width):
                    packed[j] = own[j] = packed[j] * grad_memories[row, j]
        multiply(hidden, slope, outgoing, count)
        for at in range(count):
            row = first[step] + lane + at * lanes
            for j in range(hiddens.shape[1]):
                grad_hiddens[row, j] = hidden[at, j] = hidden[at, j] if hiddens[row, j] > ZERO else ZERO
        multiply(sums, hidden, recurrent, count)


# Numba cannot cache a function that is handed another, so each loop has a driver of its own.
@threaded
def _lstm_lanes(lanes: int, arrays: tuple) -> None:
    for lane in prange(lanes):
        _lstm_lane(np.intp(lane), lanes, *arrays)


@threaded
def _lstm_backward_lanes(lanes: int, arrays: tuple) -> None:
    for lane in prange(lanes):
        _lstm_backward_lane(np.intp(lane), lanes, *arrays)


@threaded
def _memory_lanes(lanes: int, arrays: tuple) -> None:
    for lane in prange(lanes):
        _memory_lane(np.intp(lane), lanes, *arrays)


@threaded
def _memory_backward_lanes(lanes: int, arrays: tuple) -> None:
    for lane in prange(lanes):
        _memory_backward_lane(np.intp(lane), lanes, *arrays)


def _run(one: Any, many: Any, sizes: Tensor, *tensors: Tensor) -> None:
    count, threads = int(sizes[0]), torch.get_num_threads()
    lanes = min(count, threads * -(-count // (threads * LANE_ROWS)))
    spread(one, many, lanes, functional.pad(sizes.cumsum(0), (1, 0)), *(x.contiguous() for x in tensors))


def lstm(sizes: Tensor, weight: Tensor, gates: Tensor, cells: Tensor, outputs: Tensor) -> None:
    _run(_lstm_lane, _lstm_lanes, sizes, panels(weight.T), gates.unflatten(1, (4, -1)), cells, outputs)


def lstm_backward(
    sizes: Tensor, weight: Tensor, gates: Tensor, cells: Tensor, grad_outputs: Tensor, grad_cells: Tensor
) -> Tensor:
    grad_gates = torch.empty_like(gates)
    tensors = panels(weight), gates.unflatten(1, (4, -1)), cells, grad_outputs, grad_cells, grad_gates
    _run(_lstm_backward_lane, _lstm_backward_lanes, sizes, *tensors)
    return grad_gates


def memory(sizes: Tensor, recurrent: Tensor, outgoing: Tensor, *tensors: Tensor) -> None:
    _run(_memory_lane, _memory_lanes, sizes, panels(recurrent.T), panels(outgoing.T), *tensors)


def memory_backward(sizes: Tensor, recurrent: Tensor, outgoing: Tensor, *tensors: Tensor) -> None:
    _run(_memory_backward_lane, _memory_backward_lanes, sizes, panels(recurrent), panels(outgoing), *tensors)
