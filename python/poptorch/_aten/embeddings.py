"""Embeddings, and bags of them."""

from typing import Any

import torch
from torch import Tensor

from .kit import Optional, cast, positions, rule, surrogate, take
from .scatter import by_slice, reduce_into

_SUM, _MEAN, _MAX = range(3)


@rule("embedding")
def _embedding(
    weight: Tensor, index: Tensor, padding: int, by_frequency: bool, sparse: bool
) -> Tensor:
    rows = take(weight, index)
    if by_frequency and rows.requires_grad:
        counts = by_slice(0, index.reshape(-1))(torch.zeros(len(weight)), 1, "add")
        rows = surrogate(rows, cast(rows / take(counts, index)[..., None], rows.dtype))
    if padding >= 0 and rows.requires_grad:
        rows = torch.where((index == padding)[..., None], rows.detach(), rows)
    return rows


@rule("embedding_renorm_")
def _renorm(weight: Tensor, index: Tensor, most: float, order: float) -> Tensor:
    rows = take(weight, index.reshape(-1)).renorm(order, 0, most)
    return weight.index_copy(0, index.reshape(-1), rows)


@rule("embedding_bag")
def _bags(
    weight: Tensor,
    index: Tensor,
    offsets: Tensor,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    factors: Optional,
    has_end: bool,
    padding: int | None = None,
) -> tuple[Tensor, ...]:
    """Also gives each index's bag, the bags' sizes, and the indices of their largest elements."""
    count, at = len(offsets) - has_end, positions(index, 0)
    rows = _embedding(weight, index, -1, by_frequency, sparse)
    rows = rows if factors is None else rows * cast(factors, rows.dtype)[:, None]
    bags = torch.searchsorted(offsets, at, right=True) - 1
    # One more bag takes the padding.
    owners = bags if padding is None else torch.where(index == padding % len(weight), count, bags)
    put, zeros = by_slice(0, owners), weight.new_zeros(count + 1, weight.shape[1])
    sizes = put(torch.zeros(count + 1, dtype=torch.int64), 1, "add")[:count]
    if mode != _MAX or len(index) == 0:
        y = put(zeros, rows, "add")[:count]
        return y / sizes.clamp_min(1)[:, None] if mode == _MEAN else y, bags, sizes, sizes.clone()
    # The first of a bag's largest elements gets the gradient.
    best = take(reduce_into(put, zeros, rows.detach(), "amax", False), owners)
    last, empty = len(index) - 1, (sizes == 0)[:, None]
    candidates = torch.where((rows == best) | rows.isnan(), at[:, None], last)
    first = put(torch.full(zeros.shape, last), candidates, "min")[:count]
    y, chosen = rows.gather(0, first), take(index, first)
    return y.masked_fill(empty, 0), bags, sizes, chosen.masked_fill(empty, 0)


@rule("_embedding_bag", "_embedding_bag_forward_only")
def _inner_bags(*args: Any) -> tuple[Tensor, ...]:
    """Here a negative padding index stands for none."""
    settings = args[:-1] if args[-1] < 0 else args
    return _bags(*settings)
