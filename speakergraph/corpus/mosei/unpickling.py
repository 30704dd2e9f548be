"""A pickle reader that admits arrays and plain containers, and calls nothing that the file names.

NumPy's own constructors are kept out as well: they accept raw bytes as an array of Python objects.
"""

import math
import pickle
import re
import sys
from collections import OrderedDict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from speakergraph.errors import InputError


def load_pickle(path: Path) -> Any:
    """Return a pickle's dicts, lists, tuples, strings, numbers and NumPy arrays. Arrays are read-only."""
    with path.open("rb") as file:
        try:
            return _unwrap(_Unpickler(file, encoding="latin1").load(), {})
        except InputError as error:
            raise InputError(f"{path} {error}. Save it again with NumPy arrays in dicts and lists.") from None
        except MemoryError:
            raise InputError(f"{path} is damaged, or too large for the free memory.") from None
        except Exception as error:  # The pickle module documents no narrower set for damaged input.
            raise InputError(
                f"{path} is incomplete or not a pickle ({error!r}). Download it again."
            ) from error


class _Dtype:
    """Stands in for ``numpy.dtype``, whose pickled state may claim any layout."""

    def __init__(self, code: str, *flags: object) -> None:
        if not re.fullmatch(r"[biufSUO]\d+", code):
            raise InputError(f"holds an array of type {code!r}, which is neither numbers nor text")
        self.value = np.dtype("O" if code[0] == "O" else code)

    def __setstate__(self, state: tuple) -> None:
        self.value = self.value.newbyteorder(state[1])


class _Array:
    """Stands in for an array, which pickle first creates and then fills."""

    value: np.ndarray

    def __init__(self, *placeholders: object) -> None:
        pass

    def __setstate__(self, state: tuple) -> None:
        shape, dtype, fortran, data = state[-4:]
        self.value = _from_buffer(data, dtype, shape, "F" if fortran else "C")


def _from_buffer(data: Any, dtype: _Dtype, shape: tuple, order: Any, axes: tuple | None = None) -> np.ndarray:
    if dtype.value.hasobject:
        return np.fromiter(map(partial(_unwrap, done={}), data), object).reshape(shape)
    if not math.prod(shape) * dtype.value.itemsize:
        return np.empty(shape, dtype.value)
    values = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype.value)
    if values.dtype.kind == "U" and values.view(f"{values.dtype.byteorder}u4").max() > sys.maxunicode:
        raise ValueError("impossible character")
    return values.reshape(shape, order=order) if axes is None else values.reshape(shape).transpose(axes)


_STAND_INS: dict[str, Any] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype, (), "C").item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "collections.OrderedDict": OrderedDict,
    # Protocol 2 writes bytes through these two.
    "_codecs.encode": lambda text, encoding: text.encode("latin1"),
    "__builtin__.bytes": lambda: b"",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_in = _STAND_INS.get(f"{module.replace('._core', '.core')}.{name}")
        if stand_in is None:
            raise InputError(f"asks for {module}.{name}, which could run code, so it was not loaded")
        # A fresh wrapper, because a pickle can set attributes on what it is handed.
        return lambda *arguments: stand_in(*arguments)


def _unwrap(item: Any, done: dict[int, Any]) -> Any:
    """Replace stand-ins by their arrays. A container that the file shares is visited once."""
    if isinstance(item, _Array):
        return item.value
    if isinstance(item, dict) and id(item) not in done:
        done[id(item)] = {key: _unwrap(value, done) for key, value in item.items()}
    elif isinstance(item, list | tuple) and id(item) not in done:
        done[id(item)] = type(item)(_unwrap(value, done) for value in item)
    return done.get(id(item), item)
