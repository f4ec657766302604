"""Reading by index, and tensors as subscripts."""

import math

import torch
from torch import Tensor

from .kit import axis_of, broadcast_shape, cast, copy_of, op, rule, take, with_an_axis

Indices = list[Tensor | None]


@rule("index_select")
def _index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    if index.dim() > 1:
        raise IndexError(f"index_select(): the index must be a vector, but is {list(index.shape)}")
    y = take(with_an_axis(x), with_an_axis(index), axis_of(dim, x.dim()))
    return y if x.dim() else y.reshape(())


@rule("gather")
def _gather(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool) -> Tensor:
    if index.numel() == 0:
        return x.reshape(-1)[:0].reshape(index.shape).clone()
    axis = axis_of(dim, x.dim())
    y = op("GatherElements", with_an_axis(x), with_an_axis(index), axis=axis, __from_start=1)
    return y.reshape(index.shape)


rule("take")(lambda x, index: op("Gather", x.reshape(-1), index))


@rule("one_hot")
def _one_hot(index: Tensor, classes: int) -> Tensor:
    every = torch.arange(int(index.max()) + 1 if classes < 0 else classes)
    return (take(every, index)[..., None] == every).long()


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
        self.shape = broadcast_shape(*self.indices)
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
