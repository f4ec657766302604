"""Views as strides over a dense value: reading through them, and writing through them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .graph import Graph, Shape, Value


class Layout(NamedTuple):
    shape: Shape
    strides: Shape
    offset: int = 0


def dense(shape: Sequence[int]) -> Layout:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= max(size, 1)
    return Layout(tuple(shape), tuple(reversed(strides)))


def reshaped(layout: Layout, shape: Sequence[int]) -> Layout | None:
    """The same elements in another shape, if strides can express that."""
    if 0 in shape:
        return dense(shape)._replace(offset=layout.offset)
    runs: list[list[int]] = []  # of axes that can be walked with one stride, innermost last
    for size, stride in zip(layout.shape, layout.strides, strict=True):
        if size > 1 and runs and runs[-1][1] == size * stride:
            runs[-1] = [runs[-1][0] * size, stride]
        elif size > 1:
            runs.append([size, stride])
    strides, left, step = [], 1, 1
    for size in reversed(shape):
        if size > 1 and left == 1:
            left, step = runs.pop()
        if left % size:
            return None
        strides.append(step)
        left, step = left // size, step * size
    return Layout(tuple(shape), tuple(reversed(strides)), layout.offset)


class _Box(NamedTuple):
    """A view as a slice of the storage, once that has the shape `whole`."""

    axes: list[int]  # those of the view that move, from the largest stride to the smallest
    whole: list[int]
    starts: list[int]
    sizes: list[int]


def _as_box(layout: Layout, total: int) -> _Box | None:
    shape, strides, offset = layout
    axes = [i for i in range(len(shape)) if shape[i] > 1 and strides[i]]
    box = _Box(sorted(axes, key=lambda i: -strides[i]), [], [], [])
    steps = [(shape[i], strides[i]) for i in box.axes]
    if not steps or steps[-1][1] > 1:
        steps.append((1, 1))
    for size, stride in steps:
        start, offset = divmod(offset, stride)
        if total % stride or start + size > total // stride:
            return None
        box.whole.append(total // stride)
        box.starts.append(start)
        box.sizes.append(size)
        total = stride
    return box


def _slice(g: Graph, x: Value, starts: Sequence[int], sizes: Sequence[int]) -> Value:
    axes = [i for i, size in enumerate(sizes) if size != x.shape[i]]
    if not axes:
        return x
    first, end = (starts[i] for i in axes), (starts[i] + sizes[i] for i in axes)
    return g.one("Slice", x, g.ints(first), g.ints(end), g.ints(axes))


def _transpose(g: Graph, x: Value, order: list[int]) -> Value:
    return x if order == sorted(order) else g.one("Transpose", x, perm=order)


def _offsets(g: Graph, layout: Layout) -> Value:
    offsets = np.array(layout.offset, np.int64)
    for size, stride in zip(layout.shape, layout.strides, strict=True):
        offsets = offsets[..., None] + np.arange(size) * stride
    return g.constant(offsets)


def read(g: Graph, storage: Value, layout: Layout) -> Value:
    shape, total = layout.shape, math.prod(storage.shape)
    if layout == dense(storage.shape):
        return storage
    if 0 in shape:
        return g.reshape(_slice(g, g.reshape(storage, [total]), [0], [0]), shape)
    # Axes that repeat are left for the end.
    single = layout._replace(shape=tuple(n if s else 1 for n, s in zip(*layout[:2], strict=True)))
    box = _as_box(single, total)
    if box is None:
        x = g.one("Gather", g.reshape(storage, [total]), _offsets(g, single))
    else:
        x = _slice(g, g.reshape(storage, box.whole), box.starts, box.sizes)
        # Axes of size 1 keep their place, so that a layer sees the transpose that was written.
        moving = iter(box.axes)
        order = [next(moving) if i in box.axes else i for i in range(len(shape))]
        x = g.reshape(x, [single.shape[i] for i in order])
        x = _transpose(g, x, [order.index(i) for i in range(len(shape))])
    return x if x.shape == shape else g.one("Expand", x, g.ints(shape))


def _splice(g: Graph, whole: Value, part: Value, starts: list[int], axis: int = 0) -> Value:
    """`whole` with `part` in it. They differ only from `axis` on."""
    if whole.shape == part.shape:
        return part
    start, length = starts[axis], whole.shape[axis]
    end = start + part.shape[axis]

    def piece(first: int, last: int) -> Value:
        sizes = [*whole.shape[:axis], last - first, *whole.shape[axis + 1 :]]
        return _slice(g, whole, [first] * len(sizes), sizes)

    pieces = [_splice(g, piece(start, end), part, starts, axis + 1)]
    pieces = (
        ([piece(0, start)] if start else [])
        + pieces
        + ([piece(end, length)] if end < length else [])
    )
    return g.one("Concat", *pieces, axis=axis) if len(pieces) > 1 else pieces[0]


def write(g: Graph, storage: Value, layout: Layout, part: Value) -> Value:
    """The storage once `part` is written through a view."""
    if layout == dense(storage.shape):
        return part
    if 0 in layout.shape:
        return storage
    if any(size > 1 and stride == 0 for size, stride in zip(*layout[:2], strict=True)):
        raise RuntimeError(
            "more than one element of the written-to tensor refers to a single memory location"
        )
    total = math.prod(storage.shape)
    box = _as_box(layout, total)
    if box is None:
        flat = [g.reshape(x, [math.prod(x.shape)]) for x in (storage, _offsets(g, layout), part)]
        return g.reshape(g.one("ScatterElements", *flat), storage.shape)
    kept = sorted(box.axes)
    part = g.reshape(part, [layout.shape[i] for i in kept])
    part = g.reshape(_transpose(g, part, [kept.index(i) for i in box.axes]), box.sizes)
    return g.reshape(_splice(g, g.reshape(storage, box.whole), part, box.starts), storage.shape)
