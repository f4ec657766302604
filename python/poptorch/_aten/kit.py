"""What rules are written with."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from .._capture.elements import numpy_dtype
from .._capture.graph import Value
from .._capture.recorder import recorder
from .._capture.tensor import read, wrap

Number = bool | int | float
Operand = Tensor | Number
Ints = Sequence[int]
Dims = int | Ints | None
Type = torch.dtype | None
Optional = Tensor | None
_Rule = TypeVar("_Rule", bound=Callable[..., Any])


# By an operator's name, or by that and its overload's, as in "max.dim".
RULES: dict[str, Callable[..., Any]] = {}


def rule(*names: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        assert RULES.keys().isdisjoint(names), names
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


# Nodes


def _value(operand: Any) -> Value | None:
    if operand is None or isinstance(operand, Tensor):
        return None if operand is None else read(operand)
    is_array = isinstance(operand, (np.ndarray, np.generic))
    return recorder().graph.constant(np.asarray(operand, None if is_array else np.int64))


def ops(name: str, count: int, *inputs: Any, draws: bool = False, **attrs: Any) -> list[Tensor]:
    """The outputs of an ONNX node. An input is a tensor, an array, int64 numbers or None."""
    values = [_value(operand) for operand in inputs]
    attrs = {key: value for key, value in attrs.items() if value is not None}
    if not torch.is_grad_enabled() and any(
        x and x.varies and x.dtype.is_floating_point for x in values
    ):
        attrs["__no_gradient"] = 1
    return [wrap(y) for y in recorder().graph.emit(name, values, attrs, count, draws=draws)]


def op(name: str, *inputs: Any, **attrs: Any) -> Tensor:
    return ops(name, 1, *inputs, **attrs)[0]


def copy_of(x: Tensor) -> Tensor:
    """The same value in memory of its own."""
    value = read(x)
    return wrap(value if torch.is_grad_enabled() else recorder().graph.without_gradient(value))


def constant(numbers: Any, dtype: torch.dtype) -> Tensor:
    """Integers wrap, as they do in PyTorch's arithmetic."""
    with np.errstate(all="ignore"):
        return wrap(recorder().graph.constant(np.asarray(numbers).astype(numpy_dtype(dtype))))


def full(shape: Ints, number: Number, dtype: torch.dtype) -> Tensor:
    return expand(constant(number, dtype), shape)


def expand(x: Tensor, shape: Ints) -> Tensor:
    """Broadcast, and in memory of its own."""
    return copy_of(x.expand(list(shape)))


def known(x: Tensor) -> Any:
    """The elements as an array. If they depend on data, the model checks them."""
    return recorder().read(read(x))


def surrogate(y: Tensor, stand_in: Tensor) -> Tensor:
    """`y`, with the gradient of `stand_in` wherever that is finite."""
    if not stand_in.requires_grad:
        return y.detach()
    nothing = stand_in - stand_in.detach()
    return y.detach() + torch.where(nothing == 0, nothing, 0)


def exported_as(y: Tensor, in_inference: Tensor) -> Tensor:
    """`y`, the result of a layer in training mode. An export has the other in its place."""
    value, other = read(y), read(in_inference)
    node = recorder().graph.append("Identity", [value], {}, [(value.dtype, value.shape)])
    node.in_export = other
    return wrap(node.outputs[0])


def take(x: Tensor, index: Any, axis: int = 0) -> Tensor:
    """A negative index is an error, where ONNX would count from the end."""
    return op("Gather", x, index, axis=axis, __from_start=1 if isinstance(index, Tensor) else None)


# Element types


def cast(x: Operand, dtype: torch.dtype) -> Tensor:
    if not isinstance(x, Tensor):
        return constant(x, dtype)
    return x if x.dtype == dtype else op("Cast", x, to=numpy_dtype(dtype))


def _category(dtype: torch.dtype) -> int:
    return 2 if dtype.is_floating_point else int(dtype != torch.bool)


def _dtype_of(x: Operand) -> torch.dtype:
    if isinstance(x, complex):
        raise NotImplementedError("complex numbers are not supported")
    if isinstance(x, (bool, int)):
        return torch.bool if isinstance(x, bool) else torch.int64
    return x.dtype if isinstance(x, Tensor) else torch.get_default_dtype()


def _promoted(a: torch.dtype, b: torch.dtype) -> torch.dtype:
    with torch._C._DisableTorchDispatch():
        return a if a == b else torch.promote_types(a, b)


def result_type(*operands: Operand) -> torch.dtype:
    """Tensors with axes decide, then those without, then numbers: the later only by their kind."""
    ranks: list[torch.dtype | None] = [None, None, None]
    for x in operands:
        rank = (x.dim() == 0) if isinstance(x, Tensor) else 2
        ranks[rank] = _promoted(ranks[rank] or _dtype_of(x), _dtype_of(x))
    return max(filter(None, ranks), key=_category)


def float_type(*operands: Operand) -> torch.dtype:
    dtype = result_type(*operands)
    return dtype if dtype.is_floating_point else torch.get_default_dtype()


def wide_type(dtype: torch.dtype) -> torch.dtype:
    """The type that arithmetic is done in."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def promote(*operands: Operand) -> list[Tensor]:
    dtype = result_type(*operands)
    return [cast(x, dtype) for x in operands]


def alike(*tensors: Tensor) -> list[Tensor]:
    """In their common type, whatever their ranks."""
    dtype = functools.reduce(_promoted, (x.dtype for x in tensors))
    return [cast(x, dtype) for x in tensors]


def lowest(dtype: torch.dtype) -> Number:
    if dtype.is_floating_point:
        return -math.inf
    return False if dtype == torch.bool else torch.iinfo(dtype).min


def highest(dtype: torch.dtype) -> Number:
    if dtype.is_floating_point:
        return math.inf
    return True if dtype == torch.bool else torch.iinfo(dtype).max


def computed_in(least: torch.dtype) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """For a real function: its tensors get at least this precision, and its result their own."""

    def decorate(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @functools.wraps(function)
        def widening(*args: Any, **kwargs: Any) -> Tensor:
            dtype = float_type(*(x for x in args if isinstance(x, Tensor)))
            inner = _promoted(dtype, least)
            wide = [cast(x, inner) if isinstance(x, Tensor) else x for x in args]
            return cast(function(*wide, **kwargs), dtype)

        return widening

    return decorate


real = computed_in(torch.float32)
precise = computed_in(torch.float64)


def widened(x: Tensor) -> Tensor:
    return cast(x, wide_type(x.dtype))


def fit_into(target: Tensor, result: Tensor) -> Value:
    """The value that an in-place operator writes."""
    if _category(result.dtype) > _category(target.dtype):
        raise RuntimeError(
            f"result type {result.dtype} can't be cast to the desired output type {target.dtype}"
        )
    if result.shape != target.shape:
        raise RuntimeError(
            f"output with shape {list(target.shape)} doesn't match the broadcast shape "
            f"{list(result.shape)}"
        )
    return read(cast(result, target.dtype))


# Axes


def axis_of(dim: int, rank: int) -> int:
    """A scalar counts as a vector."""
    rank = max(rank, 1)
    if not -rank <= dim < rank:
        raise IndexError(
            f"Dimension out of range (expected to be in range of [{-rank}, {rank - 1}], "
            f"but got {dim})"
        )
    return dim % rank


def axes_of(dims: int | Ints | None, rank: int) -> list[int]:
    """None and no axes stand for all. A scalar has none."""
    listed = [dims] if isinstance(dims, int) else dims or range(rank)
    axes = sorted(axis_of(dim, rank) for dim in listed)
    if len(set(axes)) < len(axes):
        raise RuntimeError(f"a dim appears multiple times in the list of dims {list(listed)}")
    return axes if rank else []


def each_axis(sizes: int | Ints, count: int) -> list[int]:
    """A setting of a window, which may be given once for all axes."""
    listed = [sizes] if isinstance(sizes, int) else list(sizes)
    return listed * count if len(listed) == 1 else listed


def with_an_axis(x: Tensor) -> Tensor:
    return x if x.dim() else x[None]


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector that broadcasts along one axis of a tensor."""
    return vector.reshape([vector.numel(), *[1] * (rank - 1 - axis_of(axis, rank))])


def positions(x: Tensor, axis: int) -> Tensor:
    return along(torch.arange(x.shape[axis]), axis, x.dim())


def batched(x: Tensor, count: int) -> Tensor:
    """Images of `count` spatial axes, with an axis for the batch."""
    if x.dim() not in (count + 1, count + 2):
        raise RuntimeError(f"expected {count + 1}D or {count + 2}D input, but got {list(x.shape)}")
    return x if x.dim() == count + 2 else x[None]


def unbatched(y: Tensor, like: Tensor) -> Tensor:
    return y if y.dim() == like.dim() else y[0]


def broadcast_shape(*tensors: Tensor) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*(x.shape for x in tensors))
    except ValueError:
        shapes = ", ".join(str(list(x.shape)) for x in tensors)
        raise RuntimeError(f"the shapes {shapes} cannot be broadcast together") from None
