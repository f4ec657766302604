"""Joining, padding, repeating and mirroring."""

import torch
from torch import Tensor

from .kit import Ints, Number, axis_of, cast, copy_of, op, rule


@rule("cat")
def _cat(parts: list[Tensor], dim: int) -> Tensor:
    if not parts:
        raise ValueError("torch.cat(): expected a non-empty list of Tensors")
    dtype = parts[0].dtype
    for part in parts:
        dtype = torch.promote_types(dtype, part.dtype)
    parts = [part for part in parts if part.shape != (0,)] or parts[:1]  # those suit any shape
    axis = 0 if parts[0].shape == (0,) else axis_of(dim, parts[0].dim())
    return op("Concat", *(cast(part, dtype) for part in parts), axis=axis)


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
