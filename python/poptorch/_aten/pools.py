"""Pools."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .kit import Ints, batched, constant, each_axis, op, ops, rule, surrogate, unbatched
from .resizing import blend


def _window(count: int, kernel: Ints, stride: Ints, padding: Ints, ceil: bool) -> dict[str, Any]:
    return {
        "kernel_shape": each_axis(kernel, count),
        "strides": each_axis(stride or kernel, count),
        "pads": each_axis(padding, count) * 2,
        "ceil_mode": int(ceil),
    }


def _register_pools(count: int) -> None:
    @rule(f"max_pool{count}d")
    def _(x: Tensor, kernel: Ints, stride: Ints, pads: Ints, dilation: Ints, ceil: bool) -> Tensor:
        window = _window(count, kernel, stride, pads, ceil)
        return unbatched(
            op("MaxPool", batched(x, count), dilations=each_axis(dilation, count), **window), x
        )

    @rule(f"max_pool{count}d_with_indices")
    def _(x: Tensor, kernel: Ints, stride: Ints, pads: Ints, dilation: Ints, ceil: bool) -> Any:
        window = _window(count, kernel, stride, pads, ceil)
        y, at = ops("MaxPool", 2, batched(x, count), dilations=each_axis(dilation, count), **window)
        return unbatched(y, x), unbatched(at % x.shape[-count:].numel(), x)

    @rule(f"avg_pool{count}d")
    def _(
        x: Tensor,
        kernel: Ints,
        stride: Ints,
        pads: Ints,
        ceil: bool,
        count_pads: bool,
        divisor: int | None = None,
    ) -> Tensor:
        window, images = _window(count, kernel, stride, pads, ceil), batched(x, count)
        y = op("AveragePool", images, count_include_pad=int(count_pads and not divisor), **window)
        if divisor:  # times the number of elements in each window
            plane = images.new_ones([1, 1, *x.shape[-count:]])
            extent = (
                np.array(window["strides"]) * (np.array(y.shape[2:]) - 1) + window["kernel_shape"]
            )
            after = np.maximum(extent - window["pads"][:count] - plane.shape[2:], 0).tolist()
            ones = images.new_ones([1, 1, *window["kernel_shape"]])
            pads = [*window["pads"][:count], *after]
            y = y * op("Conv", plane, ones, strides=window["strides"], pads=pads) / divisor
        return unbatched(y, x)


def _spans(length: int, size: int) -> tuple[Any, Any]:
    """The taps of adaptive windows as [size, longest], and which are within their window."""
    at = np.arange(size)[:, None]
    first, end = at * length // max(size, 1), -(-(at + 1) * length // max(size, 1))
    taps = first + np.arange((end - first).max(initial=1))
    return np.minimum(taps, end - 1), taps < end


def _even_window(x: Tensor, sizes: Ints) -> list[int] | None:
    pairs = list(zip(x.shape[-len(sizes) :], sizes, strict=True))
    return None if any(not n or m % n for m, n in pairs) else [m // n for m, n in pairs]


def _largest(images: Tensor, taps: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Each axis has taps of [windows, length], which may have the batch and channels in front."""
    count, places = len(taps), constant(0, torch.int64)
    for axis, each in enumerate(taps):
        shape = [1] * 2 * count
        shape[axis], shape[count + axis] = each.shape[-2:]
        places = places * images.shape[2 + axis] + each.reshape([*each.shape[:-2], *shape])
    places = places.flatten(-count)
    places, planes = (
        places.expand(*images.shape[:2], *places.shape[-count - 1 :]),
        images.flatten(2),
    )
    y, best = planes.gather(2, places.flatten(2)).reshape(places.shape).max(-1)
    return y, places.gather(-1, best[..., None])[..., 0]


def _register_adaptive(count: int) -> None:
    @rule(f"adaptive_avg_pool{count}d", f"_adaptive_avg_pool{count}d")
    def _(x: Tensor, size: Ints) -> Tensor:
        sizes, y = each_axis(size, count), batched(x, count)
        if sizes == [1] * count:
            return unbatched(op("GlobalAveragePool", y), x)
        if kernel := _even_window(x, sizes):
            return unbatched(op("AveragePool", y, kernel_shape=kernel, strides=kernel), x)
        for axis, wanted in enumerate(sizes, 2):
            taps, within = _spans(y.shape[axis], wanted)
            y = blend(y, axis, taps, within / within.sum(1, keepdims=True))
        return unbatched(y, x)

    @rule(f"adaptive_max_pool{count}d")
    def _(x: Tensor, size: Ints) -> Any:
        sizes, images = each_axis(size, count), batched(x, count)
        if kernel := _even_window(x, sizes):
            return getattr(torch.ops.aten, f"max_pool{count}d_with_indices")(x, kernel)
        taps = [_spans(*pair)[0] for pair in zip(images.shape[2:], sizes, strict=True)]
        results = _largest(images, [constant(each, torch.int64) for each in taps])
        return tuple(unbatched(y, x) for y in results)


for _count in (1, 2, 3):
    _register_pools(_count)
    _register_adaptive(_count)


@rule("fractional_max_pool2d", "fractional_max_pool3d")
def _fractional(x: Tensor, kernel: Ints, sizes: Ints, samples: Tensor) -> tuple[Tensor, ...]:
    count, taps = len(kernel), []
    images = batched(x, count)
    offsets = (samples.flip(-1) if count == 2 else samples).detach()[..., None].unbind(-2)
    for length, width, size, offset in zip(images.shape[2:], kernel, sizes, offsets, strict=True):
        if size + width - 1 > length:
            raise RuntimeError(f"{size} windows of {width} do not fit a dimension of {length}")
        step, at = (length - width) / max(size - 1, 1), torch.arange(size)
        starts = ((at + offset) * step).long() - (offset * step).long()
        starts = torch.where(at == size - 1, length - width, starts)
        taps.append(starts[..., None] + torch.arange(width))
    return tuple(unbatched(y, x) for y in _largest(images, taps))


@rule("max_unpool2d", "max_unpool3d")
def _unpool(x: Tensor, at: Tensor, size: Ints, *_: Ints) -> Tensor:
    """Where windows overlap, each that names a place gets its gradient."""
    values, places = x.flatten(-len(size)), at.flatten(-len(size))
    zeros = x.new_zeros([*values.shape[:-1], int(np.prod(size))])
    y = surrogate(zeros.scatter(-1, places, values), zeros.scatter_add(-1, places, values))
    return y.reshape([*values.shape[:-1], *size])


@rule("max_pool2d_with_indices_backward")
def _max_pool_backward(dy: Tensor, x: Tensor, *settings: Any) -> Tensor:
    zeros = torch.zeros_like(x).flatten(-2)
    return zeros.scatter_add(-1, settings[-1].flatten(-2), dy.flatten(-2)).reshape(x.shape)


def _spread(dy: Tensor, shares: list[Any]) -> Tensor:
    """`shares` has a matrix of [windows, length] for each of the two axes."""
    down, across = (constant(matrix, dy.dtype) for matrix in shares)
    return down.mT @ dy @ across


@rule("_adaptive_avg_pool2d_backward")
def _adaptive_backward(dy: Tensor, x: Tensor) -> Tensor:
    shares = []
    for length, size in zip(x.shape[-2:], dy.shape[-2:], strict=True):
        covered = (_spans(length, size)[0][..., None] == np.arange(length)).any(1)
        shares.append(covered / covered.sum(1, keepdims=True))
    return _spread(dy, shares)


@rule("avg_pool2d_backward")
def _average_backward(dy: Tensor, x: Tensor, *settings: Any) -> Tensor:
    kernel, stride, pads, ceil, count_pads, divisor = settings
    window, shares = _window(2, kernel, stride, pads, ceil), []
    for axis in (-2, -1):
        width, step, pad = (window[key][axis] for key in ("kernel_shape", "strides", "pads"))
        length = x.shape[axis]
        offsets = np.arange(length + 2 * pad) - np.arange(dy.shape[axis])[:, None] * step
        padded = (offsets >= 0) & (offsets < width)
        covered = padded[:, pad : pad + length]
        counts = (padded if count_pads else covered).sum(1, keepdims=True)
        shares.append(covered if divisor else covered / counts)
    return _spread(dy, shares) / (divisor or 1)
