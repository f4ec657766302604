"""Convolutions, pools and resizing."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .kit import Ints, cast, each_axis, op, ops, rule
from .products import alike


@rule("convolution", "_convolution")
def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    *_: Any,
) -> Tensor:
    """The result has the type of x."""
    count = weight.dim() - 2
    y = op(
        "ConvTranspose" if transposed else "Conv",
        *alike(x, weight, *([] if bias is None else [bias])),
        strides=each_axis(stride, count),
        pads=each_axis(padding, count) * 2,
        dilations=each_axis(dilation, count),
        output_padding=each_axis(output_padding, count) if transposed else None,
        group=groups,
    )
    return cast(y, x.dtype)


def _window(count: int, kernel: Ints, stride: Ints, padding: Ints, ceil: bool) -> dict[str, Any]:
    return {
        "kernel_shape": each_axis(kernel, count),
        "strides": each_axis(stride or kernel, count),
        "pads": each_axis(padding, count) * 2,
        "ceil_mode": int(ceil),
    }


def _batched(x: Tensor, count: int) -> Tensor:
    if x.dim() not in (count + 1, count + 2):
        raise RuntimeError(f"expected {count + 1}D or {count + 2}D input, but got {list(x.shape)}")
    return x if x.dim() == count + 2 else x[None]


def _like(y: Tensor, x: Tensor) -> Tensor:
    return y if y.dim() == x.dim() else y[0]


def _adaptive(x: Tensor, sizes: list[int], reduce: Any) -> Tensor:
    """Windows of different lengths, one axis at a time."""
    for axis, size in zip(range(-len(sizes), 0), sizes, strict=True):
        length = x.shape[axis]
        spans = [(i * length // size, -(-(i + 1) * length // size)) for i in range(size)]
        parts = [reduce(x.narrow(axis, first, end - first), axis, True) for first, end in spans]
        x = torch.cat(parts, axis) if parts else x.narrow(axis, 0, 0)
    return x


def _register_pools(count: int) -> None:
    @rule(f"max_pool{count}d")
    def _(x: Tensor, kernel: Ints, stride: Ints, pads: Ints, dilation: Ints, ceil: bool) -> Tensor:
        window = _window(count, kernel, stride, pads, ceil)
        return _like(
            op("MaxPool", _batched(x, count), dilations=each_axis(dilation, count), **window), x
        )

    @rule(f"max_pool{count}d_with_indices")
    def _(x: Tensor, kernel: Ints, stride: Ints, pads: Ints, dilation: Ints, ceil: bool) -> Any:
        window = _window(count, kernel, stride, pads, ceil)
        y, at = ops(
            "MaxPool", 2, _batched(x, count), dilations=each_axis(dilation, count), **window
        )
        return _like(y, x), _like(at % x.shape[-count:].numel(), x)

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
        window, images = _window(count, kernel, stride, pads, ceil), _batched(x, count)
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
        return _like(y, x)

    @rule(f"adaptive_avg_pool{count}d", f"_adaptive_avg_pool{count}d")
    def _(x: Tensor, size: Ints) -> Tensor:
        sizes, lengths = each_axis(size, count), x.shape[-count:]
        if sizes == [1] * count:
            return _like(op("GlobalAveragePool", _batched(x, count)), x)
        if any(size == 0 or length % size for length, size in zip(lengths, sizes, strict=True)):
            return _adaptive(x, sizes, torch.mean)
        kernel = [length // size for length, size in zip(lengths, sizes, strict=True)]
        return _like(op("AveragePool", _batched(x, count), kernel_shape=kernel, strides=kernel), x)


for _count in (1, 2, 3):
    _register_pools(_count)


def _register_nearest(name: str, offset: float) -> None:
    @rule(*(f"{name}{count}d.default" for count in (1, 2, 3)))
    def _(x: Tensor, sizes: Ints, *scales: float | None) -> Tensor:
        picks = []
        for length, size, scale in zip(x.shape[2:], sizes, scales, strict=True):
            step = np.float32(1 / scale) if scale else np.float32(length) / np.float32(size)
            places = (np.arange(size, dtype=np.float32) + np.float32(offset)) * step
            picks.append(np.minimum(places.astype(np.int64), length - 1))
        repeats = [
            size % length == 0 and np.array_equal(pick, np.arange(size) // (size // length))
            for length, size, pick in zip(x.shape[2:], sizes, picks, strict=True)
        ]
        if all(repeats):
            factors = np.array([1, 1, *np.divide(sizes, x.shape[2:])], np.float32)
            mode = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            return op("Resize", x, None, factors, **mode)
        for axis, pick in enumerate(picks, 2):
            x = op("Gather", x, pick, axis=axis)
        return x


_register_nearest("upsample_nearest", 0)
_register_nearest("_upsample_nearest_exact", 0.5)
