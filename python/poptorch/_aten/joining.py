"""Joining, padding, repeating and rearranging."""

import math

import numpy as np
import torch
from torch import Tensor

from .kit import Ints, Number, alike, axis_of, cast, constant, copy_of, op, rule


@rule("cat")
def _cat(parts: list[Tensor], dim: int) -> Tensor:
    if not parts:
        raise ValueError("torch.cat(): expected a non-empty list of Tensors")
    parts = alike(*parts)
    parts = [part for part in parts if part.shape != (0,)] or parts[:1]  # those suit any shape
    return op("Concat", *parts, axis=0 if parts[0].shape == (0,) else axis_of(dim, parts[0].dim()))


@rule("stack")
def _stack(parts: list[Tensor], dim: int) -> Tensor:
    if len({part.shape for part in parts}) != 1:
        shapes = [list(part.shape) for part in parts]
        raise RuntimeError(f"stack expects each tensor to be equal size, but got {shapes}")
    return _cat([part.unsqueeze(dim) for part in parts], dim)


def _padded(x: Tensor, pad: Ints, mode: str, value: Tensor | None = None) -> Tensor:
    """Negative amounts cut."""
    amounts = [*pad, *[0] * (2 * x.dim() - len(pad))]
    if len(amounts) != 2 * x.dim():
        raise RuntimeError(f"{list(pad)} is no padding for a tensor of {x.dim()} dimensions")
    before, after = amounts[-2::-2], amounts[::-2]
    if any(n > 0 for n in amounts):
        x = op("Pad", x, [max(n, 0) for n in (*before, *after)], value, mode=mode)
    for axis, (first, last) in enumerate(zip(before, after, strict=True)):
        x = x.narrow(axis, max(-first, 0), x.shape[axis] + min(first, 0) + min(last, 0))
    return copy_of(x)


@rule("constant_pad_nd")
def _constant_pad(x: Tensor, pad: Ints, value: Number) -> Tensor:
    return _padded(x, pad, "constant", cast(value, x.dtype))


rule(*(f"reflection_pad{n}d" for n in (1, 2, 3)))(lambda x, pad: _padded(x, pad, "reflect"))
rule(*(f"replication_pad{n}d" for n in (1, 2, 3)))(lambda x, pad: _padded(x, pad, "edge"))


@rule("repeat")
def _repeat(x: Tensor, repeats: Ints) -> Tensor:
    x = x.reshape([*[1] * (len(repeats) - x.dim()), *x.shape])
    return op("Tile", x, repeats) if repeats else copy_of(x)


@rule("flip")
def _flip(x: Tensor, dims: Ints) -> Tensor:
    axes = [axis_of(dim, x.dim()) for dim in dims]
    if not axes or x.numel() <= 1:
        return copy_of(x)
    return op("Slice", x, [-1] * len(axes), [-(2**63)] * len(axes), axes, [-1] * len(axes))


rule("tril")(lambda x, diagonal: op("Trilu", x, diagonal, upper=0))
rule("triu")(lambda x, diagonal: op("Trilu", x, diagonal, upper=1))


@rule("roll")
def _roll(x: Tensor, shifts: Ints, dims: Ints) -> Tensor:
    if not dims and len(shifts) == 1:
        return _roll(x.reshape(-1), shifts, [0]).reshape(x.shape)
    if len(shifts) != len(dims):
        raise RuntimeError(f"the shifts {list(shifts)} and dimensions {list(dims)} must align")
    for shift, dim in zip(shifts, dims, strict=True):
        cut = -shift % max(x.shape[dim], 1)
        x = torch.cat(x.split_with_sizes([cut, x.shape[dim] - cut], dim)[::-1], dim) if cut else x
    return copy_of(x)


@rule("diag_embed")
def _diag_embed(x: Tensor, offset: int, first: int, second: int) -> Tensor:
    size = x.shape[-1] + abs(offset)
    rows = _constant_pad(x, [max(-offset, 0), max(offset, 0)], 0)[..., None]
    y = torch.where(constant(np.eye(size, k=offset), torch.bool), rows, cast(0, x.dtype))
    return y.movedim((-2, -1), (first, second))


@rule("pixel_shuffle")
def _pixel_shuffle(x: Tensor, factor: int) -> Tensor:
    *batch, channels, height, width = x.shape
    channels //= factor * factor
    blocks = x.reshape(math.prod(batch), channels, factor, factor, height, width)
    y = blocks.permute(0, 1, 4, 2, 5, 3).reshape(*batch, channels, height * factor, width * factor)
    return copy_of(y)


@rule("pixel_unshuffle")
def _pixel_unshuffle(x: Tensor, factor: int) -> Tensor:
    *batch, channels, height, width = x.shape
    height, width = height // factor, width // factor
    blocks = x.reshape(math.prod(batch), channels, height, factor, width, factor)
    y = blocks.permute(0, 1, 3, 5, 2, 4).reshape(*batch, channels * factor**2, height, width)
    return copy_of(y)


@rule("channel_shuffle", "native_channel_shuffle")
def _channel_shuffle(x: Tensor, groups: int) -> Tensor:
    grouped = x.reshape(len(x), groups, x.shape[1] // groups, *x.shape[2:])
    return copy_of(grouped.transpose(1, 2).reshape(x.shape))
