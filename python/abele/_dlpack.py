"""The arrays of other libraries as NumPy's, over the same memory."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._errors import InvalidError, UnsupportedError


class SupportsDLPack(Protocol):
    """An array of PyTorch, JAX or any other library that speaks DLPack."""

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...


def is_array(value: object) -> bool:
    """Whether it is an array of any library. A NumPy scalar is not."""
    return hasattr(type(value), "__dlpack__") and not isinstance(value, np.generic)


def as_array(value: Any) -> NDArray[Any]:
    """`np.asarray` that takes any DLPack array, and does not copy one."""
    if isinstance(value, np.ndarray) or not is_array(value):
        return np.asarray(value)
    # PyTorch exports no tensor that has a gradient, and would drop a pending negation.
    if hasattr(value, "resolve_neg"):
        value = value.detach().resolve_neg()
    export = _Export(value)
    try:
        array = np.from_dlpack(export)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        return _without_dlpack(value, error)
    return array.view(_bfloat16()) if export.is_bfloat16 else array


class _Export:
    """Shows bfloat16, which NumPy refuses, as uint16."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self.is_bfloat16 = False

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any:
        capsule = self._array.__dlpack__(*args, **kwargs)
        self.is_bfloat16 = _core.relabel_bfloat16(capsule)
        return capsule


def _without_dlpack(value: Any, error: Exception) -> NDArray[Any]:
    """Some libraries give NumPy a copy of what they cannot share."""
    try:
        array = np.asarray(value)
        if not array.dtype.hasobject:
            array = array.view()
            array.flags.writeable = False  # its owner might not see what is written
            return array
    except (RuntimeError, TypeError, ValueError):
        pass
    kind = type(value).__name__
    raise InvalidError(f"this {kind} is not a dense array in the CPU's memory: {error}") from error


def _bfloat16() -> Any:
    try:
        import ml_dtypes
    except ImportError:
        raise UnsupportedError("a bfloat16 array needs the package ml_dtypes") from None
    return ml_dtypes.bfloat16
