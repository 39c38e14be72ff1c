"""Passes NumPy arrays and PyTorch tensors to the library, and back."""

import ctypes
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._handles import Handle
from ._library import BF16, F16, F32, F64, I32, I64, Error, StrPath, c, decode, encode, encode_path

Tensors = Mapping[str, object] | StrPath

_DTYPES = {"float32": F32, "bfloat16": BF16, "float16": F16, "int32": I32, "int64": I64, "float64": F64}


def _is_torch(value: object) -> bool:
    # Whoever has a tensor has imported torch.
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def has_torch(tensors: Tensors | None) -> bool:
    return isinstance(tensors, Mapping) and any(map(_is_torch, tensors.values()))


def _elements(value: Any) -> tuple[NDArray[Any], int]:
    if _is_torch(value):
        torch = sys.modules["torch"]
        value = value.detach().cpu().resolve_neg()
        if value.dtype == torch.bfloat16:
            return value.view(torch.int16).numpy(), BF16
        value = value.numpy()
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("its mask would be lost")
    array = np.asarray(value)
    if array.dtype.name in _DTYPES:
        return array, _DTYPES[array.dtype.name]
    if array.dtype.kind not in "biu":
        raise TypeError(f"it has the type {array.dtype}, and needs floats of 16 to 64 bits, integers or booleans")
    if array.dtype.name == "uint64" and array.size and array.max() >= np.uint64(2**63):
        raise ValueError(f"it holds {array.max()}, which is too large for i64")
    # Narrow integers stay apart from plain numbers, since as weights they are a quantized model's codes.
    if array.dtype.kind != "b" and array.dtype.itemsize < 4:
        return array.astype(np.int32), I32
    return array.astype(np.int64), I64


def _add(tensors: Handle, name: str, value: object) -> None:
    try:
        array, dtype = _elements(value)
    except (TypeError, ValueError, RuntimeError) as reason:
        raise Error(f"cannot take the tensor {name}: {reason}") from reason
    array = np.require(array, array.dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"])
    tensors.needs.append(array)
    sizes = (ctypes.c_int64 * array.ndim)(*array.shape)
    c.shardc_tensors_add_memory(tensors, encode(name), dtype, array.ndim, sizes, array.ctypes.data)


def to_library(given: Tensors | None) -> Handle | None:
    if given is None:
        return None
    tensors = Handle(c.shardc_tensors_free)
    c.shardc_tensors_create(tensors.pointer)
    if isinstance(given, str | os.PathLike):
        c.shardc_tensors_add_safetensors(tensors, encode_path(given))
    elif isinstance(given, Mapping):
        for name, value in given.items():
            _add(tensors, name, value)
    else:
        raise TypeError(f"tensors come as a mapping from their names, or as a path, not as a {type(given).__name__}")
    return tensors


def from_library(tensors: Handle, as_torch: bool) -> dict[str, Any]:
    results = {}
    for index in range(c.shardc_tensors_count(tensors)):
        info = c.shardc_tensors_info(tensors, index)
        is_integer = info.dtype in (I32, I64)
        array = np.empty(info.sizes[: info.rank], np.int64 if is_integer else np.float32)
        c.shardc_tensors_read(tensors, info.name, I64 if is_integer else F32, info.elements, array.ctypes.data)
        results[decode(info.name)] = sys.modules["torch"].from_numpy(array) if as_torch else array
    return results
