"""Sorting, order statistics and searching."""

import math

import torch
from torch import Tensor

from .kit import (
    Operand,
    Optional,
    axis_of,
    cast,
    copy_of,
    full,
    lowest,
    ops,
    positions,
    promote,
    rule,
    take,
    with_an_axis,
)

Pair = tuple[Tensor, Tensor]


@rule("topk")
def _topk(x: Tensor, k: int, dim: int, largest: bool, ordered: bool) -> Pair:
    axis = axis_of(dim, x.dim())
    if x.dim() == 0:
        return copy_of(x), full([], 0, torch.int64)
    numbers = cast(x, torch.uint8) if x.dtype == torch.bool else x
    values, indices = ops("TopK", 2, numbers, [k], axis=axis, largest=int(largest))
    return cast(values, x.dtype), indices


@rule("sort")
def _sort(x: Tensor, dim: int, descending: bool) -> Pair:
    return _topk(x, x.shape[dim] if x.dim() else 1, dim, descending, True)


@rule("sort.stable")
def _stable_sort(x: Tensor, *, stable: bool | None, dim: int, descending: bool) -> Pair:
    return _sort(x, dim, descending)


def _ranked(x: Tensor, dim: int, keep: bool, rank: Tensor) -> Pair:
    """The element that sorting would put at `rank`, and where it is."""
    y = with_an_axis(x)
    if y.shape[dim] == 0:
        raise IndexError(f"dim {dim} of {list(x.shape)} must have non-zero size")
    order = y.argsort(dim)
    at = order.gather(dim, rank.expand(order.narrow(dim, 0, 1).shape))
    value = y.gather(dim, at)
    return (value, at) if keep and x.dim() else (value.squeeze(dim), at.squeeze(dim))


@rule("kthvalue")
def _kthvalue(x: Tensor, k: int, dim: int, keep: bool) -> Pair:
    if not 1 <= k <= with_an_axis(x).shape[dim]:
        raise RuntimeError(f"kthvalue(): {k} is out of range for dim {dim} of {list(x.shape)}")
    return _ranked(x, dim, keep, cast(k - 1, torch.int64))


def _register_median(name: str, skips_nan: bool) -> None:
    @rule(f"{name}.dim")
    def along_axis(x: Tensor, dim: int, keep: bool) -> Pair:
        y = with_an_axis(x)
        numbers = (~y.isnan()).sum(dim, keepdim=True)  # NaN sorts last
        middle = (numbers - 1).clamp_min(0) // 2
        rank = middle if skips_nan else torch.where(numbers < y.shape[dim], numbers, middle)
        return _ranked(x, dim, keep, rank)

    @rule(f"{name}.default")
    def _(x: Tensor) -> Tensor:
        """Equal elements share the gradient."""
        if x.numel() == 0:
            return x.new_full([], math.nan if x.is_floating_point() else lowest(x.dtype))
        value = along_axis(x.detach().reshape(-1), 0, False)[0]
        equal = (x == value) | (x.isnan() & value.isnan())
        return torch.where(equal, x, lowest(x.dtype)).amax() if x.requires_grad else value


_register_median("median", False)
_register_median("nanmedian", True)


@rule("mode")
def _mode(x: Tensor, dim: int, keep: bool) -> Pair:
    """The least of the most frequent values, at its last place."""
    values = with_an_axis(x.detach()).sort(dim)[0]
    at = positions(values, dim)
    starts = ((values != values.roll(1, dim)) * at).cummax(dim)[0]
    return _ranked(x, dim, keep, (at - starts).argmax(dim, keepdim=True))


@rule("searchsorted")
def _search(
    edges: Tensor, x: Operand, *, out_int32: bool, right: bool, side: str | None, sorter: Optional
) -> Tensor:
    """A binary search of all values at once."""
    edges, x = promote(edges if sorter is None else edges.gather(-1, sorter), x)
    length = edges.shape[-1]
    low, high = full(x.shape, 0, torch.int64), full(x.shape, length, torch.int64)
    for _ in range(length.bit_length()):
        middle = (low + high).div(2, rounding_mode="trunc")
        at = middle.clamp_max(length - 1)
        edge = take(edges, at) if edges.dim() == 1 else edges.gather(-1, at)
        before = (edge > x if right or side == "right" else edge >= x) | (low == high)
        low, high = torch.where(before, low, middle + 1), torch.where(before, middle, high)
    return low.int() if out_int32 else low


@rule("bucketize")
def _bucketize(x: Operand, edges: Tensor, *, out_int32: bool, right: bool) -> Tensor:
    if edges.dim() != 1:
        raise RuntimeError(f"the boundaries must be a vector, but are of size {list(edges.shape)}")
    return _search(edges, x, out_int32=out_int32, right=right, side=None, sorter=None)


@rule("isin")
def _isin(x: Operand, members: Operand, *, assume_unique: bool, invert: bool) -> Tensor:
    x, members = promote(x, members)
    members = members.reshape(-1)
    if len(members) <= 32:
        found = (x[..., None] == members).any(-1)
    else:
        members = members.sort()[0]
        found = take(members, torch.searchsorted(members, x).clamp_max(len(members) - 1)) == x
    return ~found if invert else found
