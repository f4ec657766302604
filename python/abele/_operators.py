"""The operators that models may use, and custom ones."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _core
from ._arrays import Array, TensorOut, code_of, dtype_of, to_array
from ._dlpack import as_array
from ._errors import pending
from ._records import OperatorInfo, Port

_TENSOR, _FLOATS, _INTS = 4, 6, 7  # of abele_attr_type


def operators() -> list[OperatorInfo]:
    """The built-in operators, and then the registered ones."""
    return [
        OperatorInfo(name, family, opset, least, *(None if n < 0 else n for n in limits))
        for name, family, opset, least, *limits in _core.list_operators()
    ]


def register_operator(
    name: str,
    *,
    domain: str,
    kernel: Callable[..., Any],
    shape: Callable[..., Any] | None = None,
    gradient: Callable[..., Any] | None = None,
) -> None:
    """Make an operator known to all models of the process.

    Each function gets the node's attributes as keywords, and returns one result or a list of them.

    - `shape(*ports)` gives a pair (dtype, shape) for each output. By default the outputs are like
      the first input.
    - `kernel(*inputs)` gives the outputs. They must depend on the inputs alone.
    - `gradient(inputs, outputs, output_gradients)` takes three lists, and gives a gradient or None
      for each input. Without it, training through the operator is an error.

    A later operator of the same name replaces this one in programs that are compiled afterwards.
    """
    for role, function in (("kernel", kernel), ("shape", shape), ("gradient", gradient)):
        if not callable(function) and (function is not None or role == "kernel"):
            raise TypeError(f"the {role} of {name} must be a function, not {function!r:.80}")
    _core.register_operator(domain, name, _Adapter(kernel, shape, gradient), gradient is not None)


class _Adapter:
    def __init__(
        self,
        kernel: Callable[..., Any],
        shape: Callable[..., Any] | None,
        gradient: Callable[..., Any] | None,
    ) -> None:
        self.kernel, self.shape, self.gradient = kernel, shape, gradient

    def call(
        self,
        role: str,
        attributes: list[tuple[str, int, Any]],
        inputs: list[TensorOut],
        outputs: list[TensorOut],
        upstream: list[TensorOut],
    ) -> list[Any] | str:
        """The checked results, or a message. No exception can pass through the library."""
        try:
            keywords = {name: _attribute(kind, value) for name, kind, value in attributes}
            if role == "shape":
                return self._shapes(inputs, len(outputs), keywords)
            if role == "kernel":
                return _fitted(self.kernel(*map(to_array, inputs), **keywords), outputs, "output")
            assert self.gradient is not None
            lists = [list(map(to_array, tensors)) for tensors in (inputs, outputs, upstream)]
            return _fitted(self.gradient(*lists, **keywords), inputs, "gradient")
        except BaseException as error:
            pending.error = error
            pending.summary = f"the {role} function raised {type(error).__name__}"
            return f"{pending.summary}: {error}".encode(errors="replace").decode()

    def _shapes(self, inputs: list[TensorOut], count: int, keywords: dict[str, Any]) -> list[Any]:
        ports = [Port(name, dtype_of(code), tuple(shape)) for name, code, shape, _ in inputs]
        if self.shape is None:
            return [(inputs[0][1], inputs[0][2])] * count
        given = self.shape(*ports, **keywords)
        is_one = isinstance(given, tuple) and len(given) == 2 and not isinstance(given[0], tuple)
        pairs = _counted([given] if is_one else given, count, "pairs (dtype, shape)")
        return [(code_of(dtype), list(map(operator.index, shape))) for dtype, shape in pairs]


def _attribute(kind: int, value: Any) -> Any:
    if kind == _TENSOR:
        return to_array(value)
    return to_array(value).tolist() if kind in (_FLOATS, _INTS) else value


def _counted(results: Any, count: int, what: str) -> Sequence[Any]:
    listed = results if isinstance(results, (list, tuple)) else [results]
    if len(listed) != count:
        raise ValueError(f"the node needs {count} {what}, but got {len(listed)}")
    return listed


def _fitted(results: Any, wanted: list[TensorOut], what: str) -> list[Array]:
    """The results as dense arrays of the wanted types."""
    arrays = []
    for i, result in enumerate(_counted(results, len(wanted), what + "s")):
        _, code, shape, _ = wanted[i]
        if result is None and what == "gradient":
            result = np.zeros(shape, bool)
        array = as_array(result)
        if list(array.shape) != shape:
            raise ValueError(f"{what} {i} has the shape {list(array.shape)}, but must have {shape}")
        dtype = dtype_of(code)
        if isinstance(dtype, np.dtype):
            arrays.append(array.astype(dtype, order="C", casting="same_kind", copy=False))
        else:
            arrays.append(_to_bfloat16(array.astype(np.float32, casting="same_kind")))
    return arrays


def _to_bfloat16(array: Array) -> Array:
    """The bits, rounded to the nearest and ties to even."""
    bits = np.ascontiguousarray(array).view(np.uint32)
    rounded = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
    return np.where(np.isnan(array), 0x7FC0, rounded).astype(np.uint16, order="C")
