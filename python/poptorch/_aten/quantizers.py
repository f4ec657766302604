"""Fake quantization: values are rounded to levels, and those within range keep their gradient."""

import torch
from torch import Tensor

from .kit import Operand, along, cast, rule, surrogate, widened


@rule("fake_quantize_per_tensor_affine")
def _per_tensor(x: Tensor, scale: Operand, zero: Operand, low: int, high: int) -> Tensor:
    wide = widened(x.detach())
    step, offset = (cast(number, wide.dtype).detach() for number in (scale, zero))
    levels = (wide * step.reciprocal()).round() + offset
    y = cast((levels.clamp(low, high) - offset) * step, x.dtype).reshape(x.shape)
    return surrogate(y, torch.where((levels >= low) & (levels <= high), x, 0).reshape(x.shape))


@rule("fake_quantize_per_channel_affine")
def _per_channel(x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int) -> Tensor:
    return _per_tensor(x, along(scale, axis, x.dim()), along(zero, axis, x.dim()), low, high)
