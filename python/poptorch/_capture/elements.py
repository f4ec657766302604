"""Element types and data, between PyTorch and Abele."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import abele

Array = NDArray[Any]

_NAMES = [
    "bool",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
]
_TO_NUMPY: dict[torch.dtype, np.dtype[Any]] = {
    getattr(torch, name): np.dtype(name) for name in _NAMES
}
_TO_TORCH: dict[str, torch.dtype] = {name: getattr(torch, name) for name in [*_NAMES, "bfloat16"]}


def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype == torch.bfloat16:
        import ml_dtypes

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    if dtype not in _TO_NUMPY:
        raise abele.UnsupportedError(f"the element type {dtype} is not supported")
    return _TO_NUMPY[dtype]


def torch_dtype(dtype: object) -> torch.dtype:
    return _TO_TORCH[str(dtype)]


def to_numpy(tensor: torch.Tensor) -> Array:
    """An ordinary tensor's elements, in its own memory where that is possible."""
    dtype = numpy_dtype(tensor.dtype)
    if tensor.layout != torch.strided or tensor.device.type != "cpu":
        raise abele.UnsupportedError(
            f"a {tensor.layout} tensor on {tensor.device} is not supported"
        )
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        plain = tensor.detach().as_subclass(torch.Tensor).resolve_neg()
        bits = plain.view(torch.int16) if tensor.dtype == torch.bfloat16 else plain
        return bits.numpy().view(dtype)


def to_torch(array: Array) -> torch.Tensor:
    """An ordinary tensor with a copy of the elements."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        if array.dtype.name == "bfloat16":
            return torch.from_numpy(np.array(array).view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(np.array(array))
