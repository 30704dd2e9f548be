"""Matrix products on the fastest back end at hand.

PyTorch sends float32 products on a CPU to its BLAS, which on some processors runs at under half of
oneDNN's rate. oneDNN has no public entry for float32, so its private one is called here and nowhere else.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_weight

# Below this many multiply-adds, oneDNN's set-up costs more than it saves.
SMALLEST_ONEDNN_PRODUCT = 1 << 20
LARGEST_UNROUNDED_ROWS = 64
HAS_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        not torch.compiler.is_compiling()
        and x.numel() * weight.shape[0] >= SMALLEST_ONEDNN_PRODUCT
        and HAS_ONEDNN
        and bool(torch.backends.mkldnn.enabled)
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    )


def _row_unit(rows: int) -> int:
    """oneDNN compiles a kernel for each new shape, in about a millisecond, and batches of packed steps never
    repeat theirs. So row counts go in units of at most a sixteenth, whose kernels stay in its cache."""
    return 1 << rows.bit_length() - 5 if rows > LARGEST_UNROUNDED_ROWS else 1


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not weight.mT.is_contiguous():
        # It falls back on a very slow reference kernel for a weight with gaps between its rows.
        weight = weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not _suits_onednn(x, weight):
        return functional.linear(x, weight, bias)
    rows = x.reshape(-1, x.shape[-1])
    if spare := -len(rows) % _row_unit(len(rows)):
        rows = torch.cat([rows, rows.new_zeros(spare, rows.shape[1])])
    # Shrunk rather than sliced, since autograd forbids changing a custom function's view in place.
    return _onednn(rows, weight, bias).resize_(*x.shape[:-1], len(weight))


def weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    """Return ``grad.T @ x``, for ``grad`` of shape ``[rows, out]`` and ``x`` of ``[rows, in]``."""
    if not _suits_onednn(grad, x.T):
        return grad.T @ x
    whole = len(x) - len(x) % _row_unit(len(x))
    # As a convolution's gradient over a column of pixels, which needs no transposed copy of either operand.
    images = [rows[None, :whole, None].contiguous().permute(0, 3, 1, 2) for rows in (grad, x)]
    product = conv2d_weight(images[1], (grad.shape[1], x.shape[1], 1, 1), images[0])
    return product.flatten(1).addmm_(grad[whole:].T, x[whole:])


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        wants_x, wants_weight, wants_bias = ctx.needs_input_grad
        rows = grad.reshape(-1, grad.shape[-1])
        return (
            _product(grad, weight.T) if wants_x else None,
            weight_gradient(rows, x.reshape(-1, x.shape[-1])) if wants_weight else None,
            rows.sum(0) if wants_bias else None,
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return ``x @ weight.T + bias``, like :func:`torch.nn.functional.linear`."""
    learns = x.requires_grad or weight.requires_grad or (bias is not None and bias.requires_grad)
    if learns and torch.is_grad_enabled() and _suits_onednn(x, weight):
        return _Linear.apply(x, weight, bias)
    return _product(x, weight, bias)
