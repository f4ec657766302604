"""Histograms, and results whose size depends on data. The model checks only that size."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .kit import Ints, Number, Optional, cast, known, positions, rule, take

Triple = tuple[Tensor, Tensor, Tensor]


def _places(flags: Tensor, count: int) -> Tensor:
    """Where the first `count` true elements of a vector are. Any that lack are at 0."""
    ranks = torch.where(flags, flags.cumsum(0) - 1, count).clamp_max(count)
    return torch.zeros(count + 1, dtype=torch.int64).scatter(0, ranks, positions(flags, 0))[:count]


def _coordinates(offsets: Tensor, shape: Ints) -> Tensor:
    steps = [math.prod(shape[axis + 1 :]) or 1 for axis in range(len(shape))]
    sizes = torch.tensor([[max(n, 1) for n in shape], steps], dtype=torch.int64)
    return offsets[:, None] // sizes[1] % sizes[0]


@rule("nonzero")
def _nonzero(x: Tensor) -> Tensor:
    flags = cast(x, torch.bool).reshape(-1)
    return _coordinates(_places(flags, int(known(flags.sum()))), x.shape)


@rule("nonzero_static")
def _nonzero_static(x: Tensor, *, size: int, fill_value: int) -> Tensor:
    flags = cast(x, torch.bool).reshape(-1)
    found = torch.arange(size)[:, None] < flags.sum()
    return torch.where(found, _coordinates(_places(flags, size), x.shape), fill_value)


@rule("masked_select")
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)  # type: ignore[no-untyped-call]
    return x.reshape(-1)[mask.reshape(-1)]


@rule("repeat_interleave.Tensor")
def _repeated_positions(repeats: Tensor, *, output_size: int | None) -> Tensor:
    if (repeats < 0).any():
        raise RuntimeError("repeats can not be negative")
    total = int(known(repeats.sum()))
    if output_size not in (None, total):
        raise RuntimeError(f"the output_size is {output_size}, but the repeats add up to {total}")
    owners = torch.searchsorted(repeats.cumsum(0), torch.arange(total), right=True)
    return cast(owners, repeats.dtype)


def _distinct(x: Tensor, dim: int | None, sort: bool, inverse: bool, counts: bool) -> Triple:
    """What is not asked for is empty."""
    slices = (x.reshape(-1) if dim is None else x.movedim(dim, 0)).detach()
    rows = slices.reshape(len(slices), math.prod(slices.shape[1:]))
    order = positions(slices, 0).reshape(-1)
    for column in rows.unbind(1)[::-1] if sort else ():
        order = take(order, take(column, order).argsort())
    rows = take(rows, order)
    fresh = (rows != rows.roll(1, 0)).any(1) | (positions(order, 0) == 0)
    groups, count = fresh.cumsum(0) - 1, int(known(fresh.sum()))
    values = take(slices, take(order, _places(fresh, count)))
    owners = groups.scatter(0, order, groups)
    sizes = groups.new_zeros(count).scatter_add(0, groups, torch.ones_like(groups))
    if dim is not None:
        return values.movedim(0, dim), owners, sizes
    return (
        values,
        owners.reshape(x.shape) if inverse else owners[:0],
        sizes if counts else sizes[:0],
    )


rule("_unique")(lambda x, _, inverse: _distinct(x, None, True, inverse, False)[:2])
rule("_unique2")(lambda x, _, inverse, counts: _distinct(x, None, True, inverse, counts))
rule("unique_dim")(lambda x, dim, _, inverse, counts: _distinct(x, dim, True, inverse, counts))
rule("unique_consecutive")(
    lambda x, inverse, counts, dim: _distinct(x, dim, False, inverse, counts)
)


@rule("bincount")
def _bincount(x: Tensor, weights: Optional, least: int) -> Tensor:
    """While all values are below `least`, the size stays the same."""
    size = int(known((x.long().max() + 1).clamp_min(least))) if x.numel() else least
    if weights is None or x.numel() == 0:
        weights = torch.ones_like(x, dtype=torch.int64)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    return weights.new_zeros(size).index_add(0, x, weights.detach())


def _even_edges(x: Tensor, bins: int, limits: Sequence[Number] | None) -> Tensor:
    if bins <= 0:
        raise RuntimeError(f"bins must be > 0, but got {bins}")
    given = limits or (x.aminmax() if x.numel() else (0, 1))
    low, high = (cast(end, x.dtype) for end in given)
    margin = (low == high) * 0.5
    return torch.linspace(low - margin, high + margin, bins + 1, dtype=x.dtype)


@rule("_histogramdd_from_bin_tensors")
def _histogram(x: Tensor, edges: list[Tensor], *, weight: Optional, density: bool) -> Tensor:
    """The last bin of each axis includes its upper edge."""
    points, shape = x.detach().reshape(-1, len(edges)), [len(each) - 1 for each in edges]
    cells = torch.zeros(len(points), dtype=torch.int64)
    amounts = x.new_ones(len(points)) if weight is None else weight.detach().reshape(-1)
    volumes = x.new_ones(())
    for column, each in zip(points.unbind(1), edges, strict=True):
        cells = cells * (len(each) - 1) + torch.searchsorted(each[1:-1], column, right=True)
        amounts = torch.where((column >= each[0]) & (column <= each[-1]), amounts, 0)
        volumes = volumes[..., None] * each.detach().diff()
    sums = x.new_zeros(math.prod(shape)).index_add(0, cells, amounts).reshape(shape)
    return sums / sums.sum() / volumes if density else sums


@rule("_histogramdd_bin_edges")
def _all_edges(
    x: Tensor, bins: Ints, *, range: list[float] | None, weight: Optional, density: bool
) -> list[Tensor]:
    columns = x.reshape(-1, len(bins)).unbind(1)
    return [
        _even_edges(column, count, range and range[2 * axis : 2 * axis + 2])
        for axis, (column, count) in enumerate(zip(columns, bins, strict=True))
    ]


@rule("_histogramdd_from_bin_cts")
def _even_histogram(
    x: Tensor, bins: Ints, *, range: list[float] | None, weight: Optional, density: bool
) -> Tensor:
    edges = _all_edges(x, bins, range=range, weight=weight, density=density)
    return _histogram(x, edges, weight=weight, density=density)


@rule("histogram")
def _flat_histogram(
    x: Tensor,
    bins: Tensor | int,
    *,
    range: list[float] | None = None,
    weight: Optional,
    density: bool,
) -> tuple[Tensor, Tensor]:
    edges = bins.detach().clone() if isinstance(bins, Tensor) else _even_edges(x, bins, range)
    return _histogram(x, [edges], weight=weight, density=density), edges


@rule("histc")
def _histc(x: Tensor, bins: int, first: Number, last: Number) -> Tensor:
    values = x.detach().reshape(-1)
    low, high = (
        values.aminmax()
        if first == last and x.numel()
        else (cast(first, x.dtype), cast(last, x.dtype))
    )
    low, high = low - (low == high).long(), high + (low == high).long()
    inside = (values >= low) & (values <= high)
    cells = torch.where(inside, (values - low) * bins / (high - low), 0).long().clamp_max(bins - 1)
    return x.new_zeros(bins).index_add(0, cells, cast(inside, x.dtype))
