"""Views, which only compute strides."""

import math

import torch
from torch import Tensor

from .._capture.strides import Layout, reshaped
from .._capture.tensor import Traced, element_count, view
from .kit import Ints, axis_of, broadcast_shape, copy_of, rule


def _with_axes(x: Traced, axes: list[tuple[int, int]], shift: int = 0) -> Tensor:
    """`axes` are pairs of a size and a stride."""
    shape, strides = zip(*axes, strict=True) if axes else ((), ())
    return view(x, Layout(shape, strides, x._layout.offset + shift))


def _axes(x: Traced) -> list[tuple[int, int]]:
    return list(zip(x._layout.shape, x._layout.strides, strict=True))


@rule(
    "alias",
    "lift_fresh",
    "lift",
    "resolve_conj",
    "resolve_neg",
    "_conj",
    "conj",
    "real",
    "positive",
)
def _alias(x: Traced) -> Tensor:
    return view(x, x._layout)


@rule("detach")
def _detach(x: Traced) -> Tensor:
    return Traced(x._cell, x._layout, True)


@rule("view", "_unsafe_view", "reshape")
def _view(x: Traced, size: Ints) -> Tensor:
    """A copy where strides cannot express it, since those here may differ from PyTorch's."""
    shape, count = list(size), x.numel()
    known = math.prod(n for n in shape if n != -1)
    if shape.count(-1) == 1 and known > 0:
        shape[shape.index(-1)] = count // known
    if math.prod(shape) != count or any(n < 0 for n in shape):
        raise RuntimeError(f"shape '{list(size)}' is invalid for input of size {count}")
    layout = reshaped(x._layout, shape)
    return view(x, layout) if layout else copy_of(x).view(shape)


@rule("view.dtype")
def _view_as_type(x: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype != x.dtype:
        raise NotImplementedError(f"{x.dtype} cannot be viewed as {dtype}")
    return x.detach()


@rule("permute")
def _permute(x: Traced, dims: Ints) -> Tensor:
    order = [axis_of(dim, x.dim()) for dim in dims]
    if sorted(order) != list(range(x.dim())):
        raise RuntimeError(f"{list(dims)} is no permutation of {x.dim()} dimensions")
    return _with_axes(x, [_axes(x)[i] for i in order])


@rule("transpose.int")
def _transpose(x: Traced, first: int, second: int) -> Tensor:
    a, b, axes = axis_of(first, x.dim()), axis_of(second, x.dim()), _axes(x)
    if axes:
        axes[a], axes[b] = axes[b], axes[a]
    return _with_axes(x, axes)


@rule("t")
def _t(x: Traced) -> Tensor:
    if x.dim() > 2:
        raise RuntimeError(f"t() expects a tensor with <= 2 dimensions, but self is {x.dim()}D")
    return _transpose(x, 0, -1)


@rule("expand")
def _expand(x: Traced, size: Ints, *, implicit: bool) -> Tensor:
    added = len(size) - x.dim()
    old = [(1, 0)] * added + _axes(x)
    new = [
        (n, step) if wanted in (n, -1) else (wanted, 0)
        for wanted, (n, step) in zip(size, old, strict=False)
    ]
    if added < 0 or any(a != b and (a[0] != 1 or b[0] < 0) for a, b in zip(old, new, strict=True)):
        raise RuntimeError(f"a tensor of size {list(x.shape)} cannot be expanded to {list(size)}")
    return _with_axes(x, new)


@rule("slice")
def _slice(x: Traced, dim: int, start: int | None, end: int | None, step: int) -> Tensor:
    if step <= 0 or x.dim() == 0:
        raise RuntimeError("a slice needs a positive step, and a tensor with a dimension")
    axis, axes = axis_of(dim, x.dim()), _axes(x)
    size, stride = axes[axis]
    picked = range(size)[start:end:step]
    axes[axis] = len(picked), stride * step
    return _with_axes(x, axes, picked.start * stride)


@rule("select.int")
def _select(x: Traced, dim: int, index: int) -> Tensor:
    axis, axes = axis_of(dim, x.dim()), _axes(x)
    if not axes or not -axes[axis][0] <= index < axes[axis][0]:
        raise IndexError(
            f"index {index} is out of bounds for dimension {dim} of the size {list(x.shape)}"
        )
    size, stride = axes.pop(axis)
    return _with_axes(x, axes, index % size * stride)


@rule("squeeze")
def _squeeze(x: Traced, dims: int | Ints | None = None) -> Tensor:
    listed = range(x.dim()) if dims is None else [dims] if isinstance(dims, int) else dims
    chosen = {axis_of(dim, x.dim()) for dim in listed}
    return _with_axes(
        x, [axis for i, axis in enumerate(_axes(x)) if i not in chosen or axis[0] != 1]
    )


@rule("unsqueeze")
def _unsqueeze(x: Traced, dim: int) -> Tensor:
    axis, axes = axis_of(dim, x.dim() + 1), _axes(x)
    axes.insert(axis, (1, math.prod(axes[axis]) if axis < len(axes) else 1))
    return _with_axes(x, axes)


@rule("as_strided")
def _as_strided(x: Traced, size: Ints, stride: Ints, offset: int | None) -> Tensor:
    layout = Layout(tuple(size), tuple(stride), x._layout.offset if offset is None else offset)
    last = layout.offset + sum((n - 1) * step for n, step in zip(size, stride, strict=True))
    if 0 not in size and (min(stride, default=0) < 0 or last >= element_count(x)):
        raise RuntimeError(
            f"{layout} is out of bounds for a storage of {element_count(x)} elements"
        )
    return view(x, layout)


@rule("unfold")
def _unfold(x: Traced, dim: int, size: int, step: int) -> Tensor:
    axis, axes = axis_of(dim, x.dim()), _axes(x)
    length, stride = axes[axis] if axes else (1, 1)
    if not 0 <= size <= length or step <= 0:
        raise RuntimeError(
            f"windows of {size} in steps of {step} do not fit a dimension of {length}"
        )
    if axes:
        axes[axis] = (length - size) // step + 1, stride * step
    return _with_axes(x, [*axes, (size, stride)])


@rule("diagonal")
def _diagonal(x: Traced, offset: int, first: int, second: int) -> Tensor:
    a, b, axes = axis_of(first, x.dim()), axis_of(second, x.dim()), _axes(x)
    if a == b:
        raise RuntimeError(f"diagonal dimensions cannot be identical {first}, {second}")
    (rows, down), (columns, across) = axes[a], axes[b]
    length = max(min(rows - max(-offset, 0), columns - max(offset, 0)), 0)
    others = [axis for i, axis in enumerate(axes) if i not in (a, b)]
    shift = offset * across if offset > 0 else -offset * down
    return _with_axes(x, [*others, (length, down + across)], shift if length else 0)


@rule("split_with_sizes", "unsafe_split_with_sizes", "split.sizes")
def _split_with_sizes(x: Traced, sizes: Ints, dim: int) -> list[Tensor]:
    if sum(sizes) != x.shape[dim] or min(sizes, default=0) < 0:
        raise RuntimeError(f"the sizes {list(sizes)} do not add up to {x.shape[dim]}")
    parts, start = [], 0
    for size in sizes:
        parts.append(_slice(x, dim, start, start + size, 1))
        start += size
    return parts


@rule("split.Tensor", "unsafe_split")
def _split(x: Traced, size: int, dim: int) -> list[Tensor]:
    length = x.shape[dim]
    if size <= 0 < length:
        raise RuntimeError(f"a dimension of {length} cannot be split into parts of {size}")
    return [_slice(x, dim, start, start + size, 1) for start in range(0, length or 1, size or 1)]


@rule("unbind.int")
def _unbind(x: Traced, dim: int) -> list[Tensor]:
    return [_select(x, dim, i) for i in range(x.shape[dim])]


@rule("broadcast_tensors")
def _broadcast(tensors: list[Tensor]) -> list[Tensor]:
    shape = broadcast_shape(*tensors)
    return [x.expand(shape) for x in tensors]
