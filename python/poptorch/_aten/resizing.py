"""Resizing images, and sampling them on grids."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .kit import Ints, alike, cast, constant, copy_of, op, rule, take, wide_type, widened

Scales = list[float | None]


def blend(x: Tensor, axis: int, taps: Any, weights: Any) -> Tensor:
    """Weighted sums along an axis. The taps and their weights are arrays of [results, taps]."""
    shares = constant(weights.reshape(*taps.shape, *[1] * (x.dim() - 1 - axis)), wide_type(x.dtype))
    terms = take(widened(x), taps, axis) * shares
    # An infinity under a weight of zero must not show.
    terms = terms if weights.all() else torch.where(shares == 0, 0, terms)
    return cast(terms.sum(axis + 1), x.dtype)


def _target(x: Tensor, sizes: Ints | None, rest: tuple[Any, ...]) -> tuple[Ints, Scales]:
    """The ".vec" overloads take sizes or a list of scales, the others sizes and single scales."""
    lengths = x.shape[2:]
    scales = rest[0] if isinstance(rest[0], list) else list(rest)
    scales = scales if any(scales) else [None] * len(lengths)
    if sizes is None:
        sizes = [int(length * scale) for length, scale in zip(lengths, scales, strict=True)]
    if len(sizes) != len(lengths) or min(*sizes, *lengths) <= 0:
        raise RuntimeError(f"an input of size {list(x.shape)} cannot be resized to {list(sizes)}")
    return sizes, scales


def _register_nearest(name: str, offset: float) -> None:
    @rule(*(f"{name}{count}d" for count in (1, 2, 3)))
    def _(x: Tensor, wanted: Ints | None, *rest: Any) -> Tensor:
        sizes, scales = _target(x, wanted, rest)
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
            x = take(x, pick, axis)
        return x


_register_nearest("upsample_nearest", 0)
_register_nearest("_upsample_nearest_exact", 0.5)


def _triangle(distance: Any) -> Any:
    return np.maximum(1 - distance, 0)


def _cubic(a: float) -> Callable[[Any], Any]:
    def weight(d: Any) -> Any:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
        return np.where(d <= 1, near, np.where(d < 2, far, 0))

    return weight


def _lanczos(distance: Any) -> Any:
    return np.where(distance < 3, np.sinc(distance) * np.sinc(distance / 3), 0)


def _step(length: int, size: int, scale: float | None, corners: bool) -> float:
    """How far apart the results lie in the input."""
    if corners:
        return (length - 1) / (size - 1) if size > 1 else 0
    return 1 / scale if scale else length / size


def _register_smooth(names: list[str], mode: str, kernel: Callable[[Any], Any], reach: int) -> None:
    @rule(*names)
    def _(x: Tensor, wanted: Ints | None, corners: bool, *rest: Any) -> Tensor:
        sizes, scales = _target(x, wanted, rest)
        axes = list(zip(x.shape[2:], sizes, scales, strict=True))
        if corners or all(scale is None or n * scale == size for n, size, scale in axes):
            way = "align_corners" if corners else "half_pixel"
            shape = [*x.shape[:2], *sizes]
            return op("Resize", x, None, None, shape, mode=mode, coordinate_transformation_mode=way)
        for axis, (length, size, scale) in enumerate(axes, 2):
            if size != length or mode == "cubic":
                at = (np.arange(size)[:, None] + 0.5) * _step(length, size, scale, False) - 0.5
                taps = np.floor(at).astype(np.int64) + np.arange(1 - reach, 1 + reach)
                x = blend(x, axis, taps.clip(0, length - 1), kernel(abs(taps - at)))
        return copy_of(x)


_register_smooth(
    [f"upsample_{n}d" for n in ("linear1", "bilinear2", "trilinear3")], "linear", _triangle, 1
)
_register_smooth(["upsample_bicubic2d"], "cubic", _cubic(-0.75), 2)


def _register_antialiased(name: str, kernel: Callable[[Any], Any], reach: int) -> None:
    @rule(f"_upsample_{name}2d_aa")
    def _(x: Tensor, wanted: Ints | None, corners: bool, *rest: Any) -> Tensor:
        sizes, scales = _target(x, wanted, rest)
        y = x if x.is_floating_point() else x.float()
        for axis, (length, size, scale) in enumerate(zip(x.shape[2:], sizes, scales, strict=True)):
            if size != length:
                step = _step(length, size, scale, corners)
                at, width = (np.arange(size)[:, None] + 0.5) * step - 0.5, max(step, 1)
                span = int(np.ceil(reach * width))
                taps = np.floor(at).astype(np.int64) + np.arange(1 - span, 1 + span)
                weights = kernel(abs(taps - at) / width) * (taps >= 0) * (taps < length)
                y = blend(y, 2 + axis, taps.clip(0, length - 1), weights / weights.sum(1)[:, None])
        return copy_of(y) if x.is_floating_point() else cast(y.round().clamp(0, 255), x.dtype)


_register_antialiased("bilinear", _triangle, 1)
_register_antialiased("bicubic", _cubic(-0.5), 2)
_register_antialiased("lanczos", _lanczos, 3)


@rule("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def _grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Tensor:
    y = op(
        "GridSample",
        *alike(x, grid),
        mode=("linear", "nearest", "cubic")[mode],
        padding_mode=("zeros", "border", "reflection")[padding],
        align_corners=int(corners),
    )
    return cast(y, x.dtype)


@rule("affine_grid_generator")
def _affine_grid(theta: Tensor, size: Ints, corners: bool) -> Tensor:
    """An axis of one pixel has it at its centre, where ONNX with aligned corners has it at -1."""
    if corners and 1 in size[2:]:
        theta = theta * constant([*(n > 1 for n in size[:1:-1]), True], theta.dtype)
    return op("AffineGrid", theta, size, align_corners=int(corners))
