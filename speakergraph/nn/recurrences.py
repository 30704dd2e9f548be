"""The two recurrences as custom operators, which ``torch.compile`` and ``torch.export`` pass whole.

Each is one autograd node, so that a weight's gradient is one large product. ``lengths`` and ``before`` are
those of a :class:`~speakergraph.nn.packing.Packing`.
"""

from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from speakergraph.matmul import linear, weight_gradient
from speakergraph.nn import torch_loops
from speakergraph.nn.packing import step_sizes

# A clip or two is done before Numba would have loaded.
FEWEST_COMPILED_ROWS = 256


def _loops(packed: Tensor) -> ModuleType:
    if packed.is_cpu and packed.dtype == torch.float32 and len(packed) >= FEWEST_COMPILED_ROWS:
        return import_module("speakergraph.nn.compiled_loops")
    return torch_loops


@torch.library.custom_op("speakergraph::lstm", mutates_args=())
def lstm(
    x: Tensor, weight_ih: Tensor, bias: Tensor, weight_hh: Tensor, lengths: Tensor, before: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return every step's output, cell state and gates."""
    # Rounding errors add up over a recurrence, so it stays in the weights' precision under autocast.
    gates = linear(x, weight_ih, bias).to(weight_hh.dtype)
    cells, outputs = (gates.new_empty(len(gates), weight_hh.shape[1]) for _ in range(2))
    with torch.autocast(x.device.type, enabled=False):
        _loops(gates).lstm(step_sizes(lengths), weight_hh, gates, cells, outputs)
    return outputs, cells, gates


@torch.library.custom_op("speakergraph::lstm_backward", mutates_args=())
def _lstm_backward(grad_outputs: Tensor, grad_cells: Tensor, saved: list[Tensor]) -> list[Tensor]:
    x, weight_hh, lengths, before, outputs, cells, gates = saved
    with torch.autocast(x.device.type, enabled=False):
        grad = _loops(gates).lstm_backward(
            step_sizes(lengths), weight_hh, gates, cells, grad_outputs, grad_cells
        )
        earlier = outputs.index_select(0, before[len(lengths) :])
        products = weight_gradient(grad, x), weight_gradient(grad[len(lengths) :], earlier)
    return [grad, *(product.contiguous() for product in products)]


@lstm.register_fake
def _(x: Tensor, weight_ih: Tensor, bias: Tensor, weight_hh: Tensor, *_: Tensor) -> tuple[Tensor, ...]:
    width = weight_hh.shape[1]
    return tuple(weight_hh.new_empty(x.shape[0], columns) for columns in (width, width, 4 * width))


@_lstm_backward.register_fake
def _(grad_outputs: Tensor, grad_cells: Tensor, saved: list[Tensor]) -> list[Tensor]:
    x, weight_hh, *_, gates = saved
    shapes = gates.shape, (gates.shape[1], x.shape[1]), weight_hh.shape
    return [gates.new_empty(shape) for shape in shapes]


def _save_lstm(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    x, weight_ih, _, *rest = inputs
    ctx.save_for_backward(weight_ih, x, *rest, *output)
    ctx.set_materialize_grads(False)


def _lstm_gradients(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
    weight_ih, *saved = ctx.saved_tensors
    grad_outputs, grad_cells = (torch.zeros_like(saved[-2]) if grad is None else grad for grad in grads[:2])
    grad, grad_ih, grad_hh = _lstm_backward(grad_outputs, grad_cells, saved)
    return (
        linear(grad, weight_ih.T) if ctx.needs_input_grad[0] else None,
        grad_ih,
        grad.sum(0),
        grad_hh,
        None,
        None,
    )


lstm.register_autograd(_lstm_gradients, setup_context=_save_lstm)


@torch.library.custom_op("speakergraph::gated_memory", mutates_args=())
def gated_memory(
    drive: Tensor,
    proposals: Tensor,
    recurrent: Tensor,
    outgoing: Tensor,
    bias: Tensor,
    lengths: Tensor,
    before: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return every step's memory, the hidden layer of its gates, and its gates."""
    hiddens = drive.clone(memory_format=torch.contiguous_format)
    gates, memories = drive.new_empty(len(drive), len(bias)), drive.new_empty(proposals.shape)
    with torch.autocast(drive.device.type, enabled=False):
        _loops(drive).memory(
            step_sizes(lengths), recurrent, outgoing, bias, proposals, hiddens, gates, memories
        )
    return memories, hiddens, gates


@torch.library.custom_op("speakergraph::gated_memory_backward", mutates_args=())
def _gated_memory_backward(grad: Tensor, saved: list[Tensor]) -> list[Tensor]:
    proposals, recurrent, outgoing, lengths, before, memories, hiddens, gates = saved
    previous = memories.index_select(0, before)
    previous[: len(lengths)] = 0
    slopes = torch_loops.sigmoid_slope(torch.cat([previous, proposals], 1), gates)
    grad, grad_hiddens = grad.clone(memory_format=torch.contiguous_format), torch.empty_like(hiddens)
    with torch.autocast(grad.device.type, enabled=False):
        sizes = step_sizes(lengths)
        _loops(grad).memory_backward(sizes, recurrent, outgoing, gates, hiddens, grad, grad_hiddens, slopes)
        products = weight_gradient(grad_hiddens, previous), weight_gradient(slopes, hiddens)
    grad_proposals = grad.mul_(gates.chunk(2, 1)[1])
    return [grad_hiddens, grad_proposals, *(product.contiguous() for product in products), slopes.sum(0)]


@gated_memory.register_fake
def _(drive: Tensor, proposals: Tensor, *_: Tensor) -> tuple[Tensor, ...]:
    widths = proposals.shape[1], drive.shape[1], 2 * proposals.shape[1]
    return tuple(drive.new_empty(drive.shape[0], width) for width in widths)


@_gated_memory_backward.register_fake
def _(grad: Tensor, saved: list[Tensor]) -> list[Tensor]:
    proposals, recurrent, outgoing, *_, hiddens, gates = saved
    shapes = hiddens.shape, proposals.shape, recurrent.shape, outgoing.shape, gates.shape[1:]
    return [grad.new_empty(shape) for shape in shapes]


def _save_memory(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    _, proposals, recurrent, outgoing, _, lengths, before = inputs
    ctx.save_for_backward(proposals, recurrent, outgoing, lengths, before, *output)
    ctx.set_materialize_grads(False)


def _memory_gradients(ctx: Any, grad: Tensor | None, *_: Tensor | None) -> tuple[Tensor | None, ...]:
    saved = list(ctx.saved_tensors)
    return *_gated_memory_backward(torch.zeros_like(saved[0]) if grad is None else grad, saved), None, None


gated_memory.register_autograd(_memory_gradients, setup_context=_save_memory)
