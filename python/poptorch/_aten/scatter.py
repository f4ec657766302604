"""Writing and accumulating by index."""

from collections.abc import Callable

import torch
from torch import Tensor

from .kit import (
    Number,
    Operand,
    Optional,
    axis_of,
    cast,
    copy_of,
    highest,
    lowest,
    op,
    rule,
    take,
    with_an_axis,
)

# Combines updates into a tensor, by one of ONNX's reductions.
Put = Callable[[Tensor, Operand, str], Tensor]

_NODES = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}


def _by_element(dim: int, index: Tensor) -> Put:
    index = with_an_axis(index)

    def put(x: Tensor, source: Operand, reduction: str) -> Tensor:
        axis, updates = axis_of(dim, x.dim()), cast(source, x.dtype)
        if index.numel() == 0:
            return copy_of(x)
        updates = (
            updates[tuple(map(slice, index.shape))]
            if updates.dim()
            else updates.expand(index.shape)
        )
        y = op(
            "ScatterElements",
            with_an_axis(x),
            index,
            updates,
            axis=axis,
            reduction=reduction,
            __from_start=1,
        )
        return y.reshape(x.shape)

    return put


def by_slice(dim: int, index: Tensor, from_start: bool = True) -> Put:
    """Each index names a whole slice along an axis."""
    if index.dim() > 1:
        raise IndexError(f"the index must be a vector, but is of size {list(index.shape)}")

    def put(x: Tensor, source: Operand, reduction: str) -> Tensor:
        axis, updates = axis_of(dim, x.dim()), cast(source, x.dtype)
        rows = with_an_axis(x).movedim(axis, 0)
        updates = (
            updates.movedim(axis, 0)
            if updates.dim()
            else updates.expand(index.numel(), *rows.shape[1:])
        )
        places = index.long().reshape(index.numel(), 1)
        y = op(
            "ScatterND", rows, places, updates, reduction=reduction, __from_start=int(from_start)
        )
        return copy_of(y.movedim(0, axis).reshape(x.shape))

    return put


def reduce_into(put: Put, x: Tensor, source: Tensor, reduce: str, include_self: bool) -> Tensor:
    if reduce not in _NODES:
        raise RuntimeError(f"reduce must be one of {', '.join(_NODES)}, but is {reduce!r}")
    node, start = _NODES[reduce], x
    if not include_self:
        neutral = {"add": 0, "mul": 1, "max": lowest(x.dtype), "min": highest(x.dtype)}[node]
        start = put(x, neutral, "none")
    y = put(start, source, node)
    if reduce == "mean":
        counts = put(torch.full(x.shape, int(include_self)), 1, "add").clamp_min(1)
        return y / counts if y.is_floating_point() else cast(y // counts, x.dtype)
    if node in ("max", "min") and not include_self and source.requires_grad:
        # In PyTorch an excluded element that equals the result still takes a share of the gradient.
        return put(torch.where((x == y) & (x != start), x.detach(), start), source, node)
    return y


@rule("scatter")
def _scatter(
    x: Tensor, dim: int, index: Tensor, source: Operand, *, reduce: str = "none"
) -> Tensor:
    return _by_element(dim, index)(x, source, reduce.replace("multiply", "mul"))


rule("scatter_add")(lambda x, dim, index, source: _by_element(dim, index)(x, source, "add"))
rule("index_copy")(lambda x, dim, index, source: by_slice(dim, index)(x, source, "none"))


@rule("scatter_reduce")
def _scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool
) -> Tensor:
    return reduce_into(_by_element(dim, index), x, source, reduce, include_self)


@rule("index_reduce")
def _index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool
) -> Tensor:
    return reduce_into(by_slice(dim, index), x, source, reduce, include_self)


@rule("index_add")
def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number) -> Tensor:
    return by_slice(dim, index)(x, source if alpha == 1 else source * alpha, "add")


@rule("index_fill")
def _index_fill(x: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    return by_slice(dim, index, from_start=False)(x, value, "none")


@rule("put")
def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    put = by_slice(0, index.reshape(-1), from_start=False)
    return put(x.reshape(-1), source.reshape(-1), "add" if accumulate else "none").reshape(x.shape)


@rule("masked_scatter")
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """The source's elements are counted off on the device, so the mask needs no guard."""
    x, mask = torch.broadcast_tensors(x, mask)  # type: ignore[no-untyped-call]
    ranks = torch.where(mask, mask.reshape(-1).cumsum(0).reshape(mask.shape) - 1, 0)
    if source.numel() == 0:
        if mask.any():
            raise RuntimeError("masked_scatter has no elements in its source")
        return copy_of(x)
    return torch.where(mask, take(cast(source, x.dtype).reshape(-1), ranks), x)


@rule("segment_reduce")
def _segment_reduce(
    x: Tensor,
    reduce: str,
    *,
    lengths: Optional,
    indices: Optional,
    offsets: Optional,
    axis: int,
    unsafe: bool,
    initial: Number | None,
) -> Tensor:
    if offsets is None and lengths is not None:
        offsets = torch.constant_pad_nd(lengths.cumsum(-1), [1, 0])
    if offsets is None or indices is not None:
        raise RuntimeError("segment_reduce(): either lengths or offsets must be defined")
    axis, node = (
        axis_of(axis, x.dim()),
        {"sum": "add", "mean": "add", "prod": "mul"}.get(reduce, reduce.removeprefix("a")),
    )
    count, behind = offsets.shape[-1] - 1, [1] * (x.dim() - 1 - axis)
    # One more segment at either end takes what lies outside all.
    at = torch.arange(x.shape[axis]).expand(x.shape[: axis + 1])
    owners = torch.searchsorted(offsets, at, right=True).reshape([*at.shape, *behind])
    neutral = {"add": 0, "mul": 1, "max": lowest(x.dtype), "min": highest(x.dtype)}[node]
    shape = [*x.shape[:axis], count + 2, *x.shape[axis + 1 :]]
    start = x.new_full(shape, neutral if initial is None else initial)
    y = _by_element(axis, owners.expand(x.shape))(start, x, node).narrow(axis, 1, count)
    if reduce != "mean":
        return y
    sizes = offsets.diff().reshape([*y.shape[: axis + 1], *behind])
    y = y / sizes.clamp_min(1)
    return y.masked_fill(sizes == 0, torch.nan) if initial is None else y
