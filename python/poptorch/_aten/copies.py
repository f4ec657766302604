"""Copies, and writes into copies."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._capture.elements import numpy_dtype
from .._capture.strides import dense
from .._capture.tensor import Traced, element_count, view
from .kit import Ints, cast, copy_of, expand, op, rule


@rule("clone", "lift_fresh_copy")
def _clone(x: Tensor) -> Tensor:
    return copy_of(x)


@rule("contiguous")
def _contiguous(x: Traced) -> Tensor:
    return x if x.is_contiguous() else copy_of(x)


@rule("_to_copy")
def _to_copy(x: Tensor, *, dtype: torch.dtype | None) -> Tensor:
    numpy_dtype(dtype or x.dtype)
    return copy_of(cast(x, dtype or x.dtype))


@rule("copy", "copy_", "fill", "fill_")
def _copy(x: Tensor, source: Any) -> Tensor:
    return expand(cast(source, x.dtype), x.shape)


@rule("zero_", "zero")
def _zero(x: Tensor) -> Tensor:
    return _copy(x, 0)


@rule("resize_")
def _resize(x: Traced, size: Ints) -> Tensor:
    """New elements are zeros."""
    layout = dense(size)._replace(offset=x._layout.offset)
    missing = layout.offset + math.prod(size) - element_count(x)
    if missing <= 0:
        return view(x, layout)
    whole = view(x, dense([element_count(x)]))
    return op("Pad", whole, [0, missing]).as_strided(*layout)


rule("resize_as_")(lambda x, other: _resize(x, other.shape))


@rule("as_strided_scatter")
def _as_strided_scatter(
    x: Traced, source: Tensor, size: Ints, stride: Ints, offset: int | None
) -> Tensor:
    storage = copy_of(view(x, dense([element_count(x)])))
    storage.as_strided(size, stride, x._layout.offset if offset is None else offset).copy_(source)
    return storage.as_strided(*x._layout)


def _register_scatter(name: str, part: Callable[..., Tensor]) -> None:
    @rule(name)
    def _(x: Tensor, source: Tensor, *where: Any) -> Tensor:
        y = copy_of(x)
        target = part(y, *where)
        if target.shape != source.shape:
            raise RuntimeError(
                f"expected src to have the size {list(target.shape)}, but got {list(source.shape)}"
            )
        target.copy_(source)
        return y


_register_scatter("slice_scatter", torch.ops.aten.slice)
_register_scatter("select_scatter", torch.select)
_register_scatter("diagonal_scatter", torch.diagonal)


@rule("set_.source_Tensor")
def _set(x: Tensor, source: Traced) -> Tensor:
    return view(source, source._layout)
