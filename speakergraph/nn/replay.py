"""Runs a step loop: directly on a CPU, and as a recorded CUDA graph on a GPU.

A loop of small kernels is bound by the time to launch them. A CUDA graph launches them all at once, but
needs fixed shapes, so the same loop is recorded on padded buffers of a few rounded sizes.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import torch
from torch import Tensor

from speakergraph.nn.packing import Packing

Loop = Callable[..., None]
MOST_RECORDED_ROWS = 1 << 15
MOST_RECORDED_STEPS = 512


def run_loop(
    loop: Loop,
    packing: Packing,
    weights: Sequence[Tensor],
    read: Sequence[Tensor],
    changed: Sequence[Tensor],
) -> None:
    """Call ``loop(sizes, *weights, *read, *changed)``, which works in place on the ``changed`` tensors.

    ``read`` and ``changed`` are packed, ``[steps, width]``. Rows of zeros past an utterance's end must not
    affect its real rows.
    """
    steps, width = _rounded(len(packing.sizes)), _rounded(packing.sizes[0])
    packed = [*read, *changed]
    too_large = steps * width > MOST_RECORDED_ROWS or steps > MOST_RECORDED_STEPS
    if too_large or packed[0].device.type not in RECORDERS:
        loop(packing.sizes, *weights, *packed)
        return
    shapes = (*(weight.shape for weight in weights), *((steps * width, rows.shape[1]) for rows in packed))
    replay, buffers = _recording(loop, steps, width, shapes, packed[0].dtype, packed[0].device)
    places = packing.step * width + packing.rank
    for buffer, weight in zip(buffers, weights, strict=False):
        buffer.copy_(weight)
    for buffer, rows in zip(buffers[len(weights) :], packed, strict=True):
        buffer.zero_().index_copy_(0, places, rows)
    replay()
    for buffer, rows in zip(buffers[-len(changed) :], changed, strict=True):
        torch.index_select(buffer, 0, places, out=rows)


def _rounded(size: int) -> int:
    """Round up to 8, 16, 24, 32, 48, 64, 96 and so on."""
    unit = max(8, 1 << max(0, size.bit_length() - 2))
    return -(-size // unit) * unit


@lru_cache(maxsize=64)
def _recording(
    loop: Loop,
    steps: int,
    width: int,
    shapes: tuple[Sequence[int], ...],
    dtype: torch.dtype,
    device: torch.device,
) -> tuple[Callable[[], None], list[Tensor]]:
    # Buffers made in inference mode could not be refilled during training.
    with torch.inference_mode(False), torch.no_grad():
        buffers = [torch.zeros(tuple(shape), dtype=dtype, device=device) for shape in shapes]
        return RECORDERS[device.type](partial(loop, [width] * steps, *buffers), device), buffers


def _cuda_graph(work: Callable[[], None], device: torch.device) -> Callable[[], None]:
    with torch.cuda.device(device):
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            # cuBLAS sets itself up on first use, which may not happen during a recording.
            work()
            graph.capture_begin(capture_error_mode="thread_local")
            work()
            graph.capture_end()
        torch.cuda.current_stream().wait_stream(stream)
    return graph.replay


RECORDERS = {"cuda": _cuda_graph}
