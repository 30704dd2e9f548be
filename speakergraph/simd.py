"""What the compiled CPU loops share: a small matrix product, and a way to spread work over torch's threads.

Numba takes a moment to load and compiles on first use, so import this module only for work that repays it.
"""

import os
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor
from torch.nn import functional

# A tile of sums must fit in the processor's vector registers.
TILE_ROWS = 4
TILE_COLUMNS = 64 if binding.get_host_cpu_features().get("avx512f") else 16

_PROCESS, _POOL = os.getpid(), threading.Lock()


def compiled(function: Callable[..., Any], parallel: bool = False) -> Any:
    """Compile ``function`` at its first call, and keep the result on disk if there is anywhere to write."""
    options: dict[str, Any] = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": {"contract", "reassoc", "nsz"},
    }
    try:
        return numba.njit(function, cache=True, parallel=parallel, **options)
    except RuntimeError:
        return numba.njit(function, parallel=parallel, **options)


def threaded(function: Callable[..., Any]) -> Any:
    return compiled(function, parallel=True)


def spread(one: Any, many: Any, parts: int, *arguments: Tensor | int) -> None:
    """Call ``one(part, parts, *arguments)`` for every part, or ``many``, which does that in a ``prange``."""
    arrays = [value.detach().numpy() if isinstance(value, Tensor) else value for value in arguments]
    threads = torch.get_num_threads()
    # Numba ends the process if its pool is entered after a fork, and some of its pools if by two threads.
    if min(threads, parts) > 1 and os.getpid() == _PROCESS and _POOL.acquire(blocking=False):
        try:
            theirs = numba.get_num_threads()
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
            many(parts, tuple(arrays))
            numba.set_num_threads(theirs)
        finally:
            _POOL.release()
            # Starting Numba's pool resets the count of the OpenMP that it may share with torch.
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)
    else:
        for part in range(parts):
            one(part, parts, *arrays)


def panels(matrix: Tensor) -> Tensor:
    """Lay out a ``[K, M]`` matrix for :func:`multiply`, as ``[panels, K, TILE_COLUMNS]``."""
    if spare := -matrix.shape[1] % TILE_COLUMNS:
        matrix = functional.pad(matrix, (0, spare))
    return matrix.unflatten(1, (-1, TILE_COLUMNS)).transpose(0, 1).contiguous()


@intrinsic
def _tile(_: Any, sums: Any, x: Any, matrix: Any, row: Any, panel: Any) -> Any:
    """Set one tile of ``sums``. Plain loops would keep its running totals in memory, at half the speed."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kinds, (row, panel) = signature.args[:3], values[3:]
        arrays = [
            context.make_array(kind)(context, builder, at) for kind, at in zip(kinds, values, strict=False)
        ]
        vector, lanes = (ir.VectorType(kind, TILE_COLUMNS) for kind in (ir.FloatType(), ir.IntType(32)))
        zero = row.type(0)

        def address(array: int, *index: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, kinds[array], arrays[array], index)

        rows = [builder.add(row, row.type(offset)) for offset in range(TILE_ROWS)]
        totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with cgutils.for_range(builder, builder.extract_value(arrays[2].shape, 1)) as loop:
            pointer = builder.bitcast(address(2, panel, loop.index, zero), vector.as_pointer())
            weights = builder.load(pointer, align=4)
            for at, total in zip(rows, totals, strict=True):
                value = builder.insert_element(vector(None), builder.load(address(1, at, loop.index)), zero)
                value = builder.shuffle_vector(value, value, lanes(None))
                product = builder.fmul(value, weights, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for at, total in zip(rows, totals, strict=True):
            pointer = address(0, at, builder.mul(panel, row.type(TILE_COLUMNS)))
            builder.store(builder.load(total), builder.bitcast(pointer, vector.as_pointer()), align=4)

    return numba.void(sums, x, matrix, numba.intp, numba.intp), generate


@compiled
def multiply(sums: np.ndarray, x: np.ndarray, matrix: np.ndarray, rows: int) -> None:
    """Set ``sums[:rows] = x[:rows] @ matrix``, for contiguous float32 arrays and a matrix in panels.

    Whole tiles are read and written, so ``x`` and ``sums`` must have room for them.
    """
    for panel in range(len(matrix)):
        for row in range(0, rows, TILE_ROWS):
            _tile(sums, x, matrix, row, panel)  # type: ignore[call-arg]


@compiled
def room_for_sums(rows: int, matrix: np.ndarray) -> np.ndarray:
    return np.zeros((rows, len(matrix) * TILE_COLUMNS), np.float32)
