"""Tensors from numbers and shapes, and numbers from tensors."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .kit import Ints, Number, Operand, Type, cast, constant, full, known, result_type, rule


def _register_filled(stem: str, number: int) -> None:
    @rule(stem)
    def _(size: Ints, *, dtype: Type) -> Tensor:
        return full(size, number, dtype or torch.get_default_dtype())

    @rule(f"{stem}_like")
    def _(x: Tensor, *, dtype: Type) -> Tensor:
        return full(x.shape, number, dtype or x.dtype)

    @rule(f"new_{stem}")
    def _(x: Tensor, size: Ints, *, dtype: Type) -> Tensor:
        return full(size, number, dtype or x.dtype)


_register_filled("empty", 0)
_register_filled("zeros", 0)
_register_filled("ones", 1)


@rule("empty_strided")
def _empty_strided(size: Ints, stride: Ints, *, dtype: Type) -> Tensor:
    span = 1 + sum((n - 1) * step for n, step in zip(size, stride, strict=True))
    return torch.zeros(0 if 0 in size else span, dtype=dtype).as_strided(size, stride)


@rule("empty_permuted")
def _empty_permuted(size: Ints, order: Ints, *, dtype: Type) -> Tensor:
    stored = torch.zeros([size[axis] for axis in order], dtype=dtype)
    return stored.permute(np.argsort(order).tolist())


@rule("new_empty_strided")
def _new_empty_strided(x: Tensor, size: Ints, stride: Ints, *, dtype: Type) -> Tensor:
    return _empty_strided(size, stride, dtype=dtype or x.dtype)


@rule("full")
def _full(size: Ints, number: Number, *, dtype: Type) -> Tensor:
    return full(size, number, dtype or result_type(number))


@rule("full_like")
def _full_like(x: Tensor, number: Number, *, dtype: Type) -> Tensor:
    return full(x.shape, number, dtype or x.dtype)


@rule("new_full")
def _new_full(x: Tensor, size: Ints, number: Number, *, dtype: Type) -> Tensor:
    return full(size, number, dtype or x.dtype)


@rule("scalar_tensor")
def _scalar_tensor(number: Number, *, dtype: Type) -> Tensor:
    return constant(number, dtype or torch.get_default_dtype())


@rule("arange")
def _arange(*numbers: Number, dtype: Type) -> Tensor:
    start, end, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    if step == 0 or not math.isfinite(end - start) or (end - start) * step < 0:
        raise RuntimeError(f"there is no range from {start} to {end} in steps of {step}")
    dtype = dtype or result_type(start, end, step)
    if dtype == torch.int64 and int(step):
        return constant(np.arange(int(start), int(end), int(step)), dtype)
    return constant(start + step * np.arange(math.ceil((end - start) / step)), dtype)


@rule("linspace")
def _linspace(start: Operand, end: Operand, steps: int, *, dtype: Type) -> Tensor:
    """Each half counts from its own end."""
    dtype = dtype or torch.get_default_dtype()
    ends = [cast(x, torch.float64).detach() for x in (start, end)]
    first, last = ends if dtype.is_floating_point else [x.trunc() for x in ends]
    step, at = (last - first) / max(steps - 1, 1), torch.arange(steps)
    rising = at < max(steps // 2, 1)
    return cast(torch.where(rising, first + step * at, last - step * (steps - 1 - at)), dtype)


@rule("logspace")
def _logspace(start: Operand, end: Operand, steps: int, base: float, *, dtype: Type) -> Tensor:
    dtype = dtype or torch.get_default_dtype()
    if not dtype.is_floating_point:
        start, end = cast(start, torch.int64), cast(end, torch.int64)
    return cast(base ** _linspace(start, end, steps, dtype=torch.float64), dtype)


def _register_triangle(name: str, indices: Any) -> None:
    @rule(name)
    def _(rows: int, columns: int, offset: int, *, dtype: Type) -> Tensor:
        return constant(indices(rows, offset, columns), dtype or torch.int64)


_register_triangle("tril_indices", np.tril_indices)
_register_triangle("triu_indices", np.triu_indices)


@rule("eye")
def _eye(rows: int, columns: int | None = None, *, dtype: Type) -> Tensor:
    return constant(np.eye(rows, columns), dtype or torch.get_default_dtype())


@rule("_local_scalar_dense", "item")
def _item(x: Tensor) -> Any:
    if x.numel() != 1:
        raise RuntimeError(f"a Tensor with {x.numel()} elements cannot be converted to Scalar")
    number = known(x).item()
    return float(number) if x.is_floating_point() else number


@rule("is_nonzero")
def _is_nonzero(x: Tensor) -> bool:
    if x.numel() != 1:
        amount = "more than one value" if x.numel() else "no values"
        raise RuntimeError(f"Boolean value of Tensor with {amount} is ambiguous")
    return bool(known(cast(x, torch.bool)))


@rule("equal")
def _equal(x: Tensor, y: Tensor) -> bool:
    return x.shape == y.shape and bool((x == y).all())


@rule("allclose")
def _allclose(x: Tensor, y: Tensor, rtol: float, atol: float, equal_nan: bool) -> bool:
    return bool(torch.isclose(x, y, rtol, atol, equal_nan).all())


@rule("is_same_size")
def _is_same_size(x: Tensor, y: Tensor) -> bool:
    return x.shape == y.shape


rule("_is_all_true")(torch.all)
rule("_is_any_true")(torch.any)


@rule("_assert_async")
def _assert(x: Tensor, message: str = "Expected Tensor with single nonzero value") -> None:
    if not x:
        raise RuntimeError(message)


@rule("_assert_tensor_metadata")
def _assert_metadata(*args: Any, **kwargs: Any) -> None:
    """Exported programs restate what a capture knows."""
