"""NumPy arrays as the extension takes and gives them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
from numpy.typing import DTypeLike, NDArray

from . import _core
from ._dlpack import SupportsDLPack, as_array
from ._errors import InvalidError, UnsupportedError
from ._records import Port

Array: TypeAlias = NDArray[Any]
ArrayLike: TypeAlias = npt.ArrayLike | SupportsDLPack
Inputs: TypeAlias = Mapping[str, ArrayLike] | Sequence[ArrayLike] | ArrayLike
Path: TypeAlias = str | os.PathLike[str]
TensorIn: TypeAlias = tuple[str | None, int, Array]
TensorOut: TypeAlias = tuple[str, int, list[int], bytearray]
ValueOut: TypeAlias = TensorOut | list[TensorOut] | None

_BFLOAT16 = 16  # NumPy has it once ml_dtypes is imported
_DTYPES: dict[int, np.dtype[Any]] = {
    code: np.dtype(_core.dtype_name(code)) for code in (*range(1, 8), *range(9, 14))
}
_CODES: dict[np.dtype[Any], int] = {dtype: code for code, dtype in _DTYPES.items()}


def code_of(dtype: DTypeLike) -> int:
    """ONNX's number for an element type."""
    if str(dtype) == "bfloat16" or np.dtype(dtype).name == "bfloat16":
        return _BFLOAT16
    dtype = np.dtype(dtype)
    code = _CODES.get(dtype.newbyteorder("="))
    if code is None:
        raise UnsupportedError(f"element type {dtype} is not supported")
    return code


def dtype_of(code: int) -> np.dtype[Any] | str | None:
    """NumPy's element type, the name of one that NumPy lacks, or None for no type."""
    if code in _DTYPES:
        return _DTYPES[code]
    return _core.dtype_name(code) if code else None


def to_tensor(name: str | None, value: ArrayLike) -> TensorIn:
    """Copies only an array that is not dense, aligned and in the machine's byte order."""
    array = np.asarray(value if type(value) is np.ndarray else as_array(value), order="C")
    code = _CODES.get(array.dtype)
    if code is None or not array.flags.aligned:
        if array.dtype.hasobject:
            what = "an array" if name is None else f"array {name!r}"
            raise InvalidError(f"{what} must hold numbers, but this is {value!r:.80}")
        code = code_of(array.dtype)
        array = array.astype(_DTYPES.get(code, array.dtype))
    return name, code, array


def to_tensors(inputs: Inputs) -> list[TensorIn]:
    """A mapping gives arrays by name, a list or tuple by position, and anything else is one."""
    if isinstance(inputs, np.ndarray):
        return [to_tensor(None, inputs)]
    if isinstance(inputs, (list, tuple)):
        return [to_tensor(None, value) for value in inputs]
    if isinstance(inputs, (dict, Mapping)):
        return [to_tensor(name, value) for name, value in inputs.items()]
    return [to_tensor(None, as_array(inputs))]


def to_feeds(inputs: Inputs, ports: Sequence[Port]) -> list[TensorIn]:
    """As `to_tensors`, where a sequence is a list of arrays and an empty optional is None."""
    if isinstance(inputs, Mapping):
        named: Mapping[str, Any] = inputs
    elif isinstance(inputs, (list, tuple)) and len(inputs) <= len(ports):
        named = {port.name: value for port, value in zip(ports, inputs, strict=False)}
    else:
        return to_tensors(inputs)
    sequences = {port.name for port in ports if port.is_sequence}
    optionals = {port.name for port in ports if port.is_optional}
    feeds: list[TensorIn] = []
    for name, value in named.items():
        if value is None and name in optionals:
            continue
        if name not in sequences:
            feeds.append(to_tensor(name, value))
        elif isinstance(value, (list, tuple)):
            feeds += [to_tensor(name, item) for item in value] or [(name, 0, np.zeros(0))]
        else:
            raise InvalidError(f"input {name!r} takes a list of arrays, not {value!r:.80}")
    return feeds


def to_array(tensor: TensorOut) -> Array:
    """An array that owns its data. bfloat16 becomes float32, which holds it exactly."""
    _, code, shape, data = tensor
    if code == _BFLOAT16:
        bits = np.frombuffer(data, np.uint16).astype(np.uint32) << 16
        return bits.view(np.float32).reshape(shape)
    return np.frombuffer(data, _DTYPES[code]).reshape(shape)


def to_arrays(tensors: list[TensorOut]) -> dict[str, Array]:
    return {tensor[0]: to_array(tensor) for tensor in tensors}


def to_value(value: ValueOut) -> Any:
    """An array, a list of arrays for a sequence, or None for an empty optional."""
    if isinstance(value, tuple):
        return to_array(value)
    return None if value is None else [to_array(item) for item in value]
