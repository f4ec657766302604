"""Subscripts that hold a 0-d tensor. PyTorch reads it as a number, which would take a guard that
fails on every batch. Here it stays an index, and the result is still a view."""

from typing import Any

import torch

from . import strides
from .graph import Value
from .recorder import recorder
from .tensor import Cell, Traced, read, wrap

_aten: Any = torch.ops.aten


class _Picked(Cell):
    """The part of another tensor that indices pick."""

    __slots__ = ("_indices", "_last", "_whole")

    def __init__(self, whole: torch.Tensor, indices: list[torch.Tensor | None]) -> None:
        self._whole, self._indices = whole, indices
        self._last: tuple[Value, Value] | None = None
        self.graph = recorder().graph

    @property
    def value(self) -> Value:
        whole = read(self._whole)
        if self._last is None or self._last[0] is not whole:
            with torch.enable_grad():
                self._last = whole, read(_aten.index.Tensor(self._whole, self._indices))
        return self._last[1]

    @value.setter
    def value(self, part: Value) -> None:
        with torch.enable_grad():
            _aten.index_put_.default(self._whole, self._indices, wrap(part))

    def assign(self, value: Value) -> None:
        """The write goes to the whole tensor, and a branch learns of it there."""
        self.value = value


def _is_varying(item: Any) -> bool:
    return (
        type(item) is Traced
        and item.dim() == 0
        and item.dtype in (torch.int64, torch.int32)
        and read(item).varies
    )


def _is_basic(item: Any) -> bool:
    return item is None or item is Ellipsis or type(item) in (int, slice)


def view_at(x: torch.Tensor, subscript: Any) -> torch.Tensor | None:
    """`x[subscript]`, or None unless that has such a tensor and otherwise only plain items."""
    items = subscript if isinstance(subscript, tuple) else (subscript,)
    if not any(map(_is_varying, items)) or not all(_is_varying(i) or _is_basic(i) for i in items):
        return None
    skipped = x.dim() - sum(item is not None and item is not Ellipsis for item in items)
    indices: list[torch.Tensor | None] = []
    for item in items:
        if _is_varying(item):
            indices.append(item.clone())
        elif type(item) is not int:
            indices += [None] * (skipped if item is Ellipsis else 1)
    cell = _Picked(x[tuple(slice(None) if _is_varying(i) else i for i in items)], indices)
    return Traced(cell, strides.dense(cell.value.shape))
