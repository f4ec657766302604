"""Reading and writing by index."""

import math

import numpy as np
import torch
from torch import Tensor

from .kit import Operand, axis_of, cast, copy_of, expand, known, op, rule

Indices = list[Tensor | None]


def _vector(x: Tensor) -> Tensor:
    return x if x.dim() else x[None]


def _from_start(index: Tensor) -> Tensor:
    """ONNX counts a negative index from the end, where PyTorch has an error. This one is below
    every range, and its last digits are the given one's."""
    return torch.where(index < 0, index.long() - 10**18, index.long())


@rule("index_select")
def _index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    y = op("Gather", _vector(x), _from_start(_vector(index)), axis=axis_of(dim, x.dim()))
    return y if x.dim() else y.reshape(())


@rule("embedding")
def _embedding(
    weight: Tensor, index: Tensor, padding: int, by_frequency: bool, sparse: bool
) -> Tensor:
    rows = op("Gather", weight, _from_start(index))
    if by_frequency and rows.requires_grad:
        counts = (index.reshape(-1, 1) == index.reshape(-1)).sum(1).reshape([*index.shape, 1])
        rows = rows.detach() + (rows - rows.detach()) / counts
    if padding >= 0 and rows.requires_grad:
        rows = torch.where((index == padding)[..., None], rows.detach(), rows)
    return rows


@rule("gather")
def _gather(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool) -> Tensor:
    if index.numel() == 0:
        return x.reshape(-1)[:0].reshape(index.shape).clone()
    y = op("GatherElements", _vector(x), _from_start(_vector(index)), axis=axis_of(dim, x.dim()))
    return y.reshape(index.shape)


def scatter(x: Tensor, dim: int, index: Tensor, source: Operand, reduction: str) -> Tensor:
    axis, index = axis_of(dim, x.dim()), _vector(index)
    if index.numel() == 0:
        return copy_of(x)
    updates = cast(source, x.dtype)
    updates = (
        updates[tuple(map(slice, index.shape))] if updates.dim() else expand(updates, index.shape)
    )
    y = op(
        "ScatterElements", _vector(x), _from_start(index), updates, axis=axis, reduction=reduction
    )
    return y.reshape(x.shape)


@rule("scatter")
def _scatter(
    x: Tensor, dim: int, index: Tensor, source: Operand, *, reduce: str = "none"
) -> Tensor:
    return scatter(x, dim, index, source, reduce.replace("multiply", "mul"))


rule("scatter_add")(lambda x, dim, index, source: scatter(x, dim, index, source, "add"))


@rule("one_hot")
def _one_hot(index: Tensor, classes: int) -> Tensor:
    classes = int(index.max()) + 1 if classes < 0 else classes
    every = torch.arange(classes)
    checked = op("Gather", every, _from_start(index))
    return (checked[..., None] == every).long()


@rule("nonzero")
def _nonzero(x: Tensor) -> Tensor:
    """The model checks their number."""
    flat = cast(x, torch.bool).reshape(-1)
    count = int(known(flat.sum()))
    offsets = torch.sort(flat, stable=True, descending=True)[1][:count, None]
    steps = [math.prod(x.shape[axis + 1 :]) or 1 for axis in range(x.dim())]
    sizes = torch.tensor([[max(n, 1) for n in x.shape], steps], dtype=torch.int64)
    return offsets // sizes[1] % sizes[0]


@rule("masked_select")
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)  # type: ignore[no-untyped-call]
    return _index(x.reshape(-1), [mask.reshape(-1)])


# Tensors as subscripts


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


class _Subscript:
    """The indexed axes go to the front, and the indices become tuples along a last axis."""

    def __init__(self, x: Tensor, indices: Indices) -> None:
        plain: Indices = []
        for index in indices:
            if index is not None and _is_mask(index):
                _check_mask(x, index, len(plain))
                plain += index.nonzero().unbind(1)
            else:
                plain.append(index)
        if len(plain) > x.dim():
            raise IndexError(f"too many indices for tensor of dimension {x.dim()}")
        self.axes = [axis for axis, index in enumerate(plain) if index is not None]
        self.order = [*self.axes, *(axis for axis in range(x.dim()) if axis not in self.axes)]
        self.indices = [index.long() for index in plain if index is not None]
        self.shape = np.broadcast_shapes(*(index.shape for index in self.indices))
        # Where the indices' own axes stand in the result.
        self.place = self.axes[0] if self.axes[-1] - self.axes[0] < len(self.axes) else 0

    def tuples(self) -> Tensor:
        return torch.stack([index.expand(self.shape) for index in self.indices], -1)

    def moved(self) -> tuple[list[int], list[int]]:
        front = list(range(len(self.shape)))
        return front, [self.place + axis for axis in front]


def _check_mask(x: Tensor, mask: Tensor, first: int) -> None:
    if mask.shape != x.shape[first : first + mask.dim()]:
        raise IndexError(
            f"The shape of the mask {list(mask.shape)} does not match the shape of the indexed "
            f"tensor {list(x.shape)} at index {first}"
        )


@rule("index", "_unsafe_index")
def _index(x: Tensor, indices: Indices) -> Tensor:
    subscript = _Subscript(x, indices)
    if len(subscript.axes) == 1:
        return op("Gather", x, subscript.indices[0], axis=subscript.axes[0])
    picked = op("GatherND", x.permute(subscript.order), subscript.tuples())
    return copy_of(picked.movedim(*subscript.moved()))


def _as_select(x: Tensor, indices: Indices, values: Tensor) -> Tensor | None:
    """The mask, in x's rank, if it is the only index and all that it picks gets the same values."""
    given = [axis for axis, index in enumerate(indices) if index is not None]
    mask = indices[given[0]]
    if len(given) > 1 or mask is None or not _is_mask(mask):
        return None
    _check_mask(x, mask, given[0])
    behind = x.dim() - given[0] - mask.dim()
    if math.prod(values.shape[: max(values.dim() - behind, 0)]) != 1:
        return None
    return cast(mask, torch.bool).reshape([*mask.shape, *[1] * behind])


@rule("index_put", "_unsafe_index_put", "_index_put_impl_")
def _index_put(
    x: Tensor, indices: Indices, values: Tensor, accumulate: bool, unsafe: bool = False
) -> Tensor:
    values = cast(values, x.dtype)
    mask = _as_select(x, indices, values)
    if mask is not None:
        return torch.where(mask, x + values if accumulate else values, x).reshape(x.shape)
    subscript = _Subscript(x, indices)
    rest = [x.shape[axis] for axis in subscript.order[len(subscript.axes) :]]
    shape = [*rest[: subscript.place], *subscript.shape, *rest[subscript.place :]]
    values = values.reshape(values.shape[max(values.dim() - len(shape), 0) :]).expand(shape)
    updates = values.movedim(*reversed(subscript.moved()))
    reduction = "add" if accumulate else "none"
    y = op(
        "ScatterND", x.permute(subscript.order), subscript.tuples(), updates, reduction=reduction
    )
    return copy_of(y.permute([subscript.order.index(axis) for axis in range(x.dim())]))
