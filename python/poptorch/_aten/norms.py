"""Norms. Statistics and weights may have another type than the data, whose type the result has."""

from typing import Any

import torch
from torch import Tensor

from .kit import (
    Ints,
    Optional,
    along,
    axis_of,
    cast,
    exported_as,
    full,
    op,
    ops,
    rule,
    wide_type,
    widened,
)


def _inner_type(x: Tensor, *others: Optional) -> torch.dtype:
    dtypes = {t.dtype for t in (x, *others) if t is not None}
    return (
        x.dtype if len(dtypes) == 1 else torch.float64 if torch.float64 in dtypes else torch.float32
    )


def _or_filled(given: Optional, shape: Ints, number: int, dtype: torch.dtype) -> Tensor:
    return full(shape, number, dtype) if given is None else cast(given, dtype)


def _first_axis(x: Tensor, shape: Ints) -> int:
    if not shape or list(x.shape[-len(shape) :]) != list(shape):
        raise RuntimeError(
            f"Given normalized_shape={list(shape)}, expected an input that ends in that shape, "
            f"but got input of size {list(x.shape)}"
        )
    return -len(shape)


@rule("layer_norm")
def _layer_norm(
    x: Tensor, shape: Ints, weight: Optional, bias: Optional, eps: float, *_: Any
) -> Tensor:
    dtype = _inner_type(x, weight, bias)
    scale, shift = _or_filled(weight, shape, 1, dtype), None if bias is None else cast(bias, dtype)
    y = op(
        "LayerNormalization",
        cast(x, dtype),
        scale,
        shift,
        axis=_first_axis(x, shape),
        epsilon=float(eps),
    )
    return cast(y, x.dtype)


@rule("rms_norm")
def _rms_norm(x: Tensor, shape: Ints, weight: Optional, eps: float | None) -> Tensor:
    dtype = _inner_type(x, weight)
    epsilon = torch.finfo(wide_type(x.dtype)).eps if eps is None else float(eps)
    scale = _or_filled(weight, shape, 1, dtype)
    y = op("RMSNormalization", cast(x, dtype), scale, axis=_first_axis(x, shape), epsilon=epsilon)
    return cast(y, x.dtype)


@rule("group_norm")
def _group_norm(
    x: Tensor, groups: int, weight: Optional, bias: Optional, eps: float, *_: Any
) -> Tensor:
    dtype, channels = _inner_type(x, weight, bias), x.shape[1:2]
    scale, shift = _or_filled(weight, channels, 1, dtype), _or_filled(bias, channels, 0, dtype)
    images = cast(x if x.dim() > 2 else x[..., None], dtype)
    y = op("GroupNormalization", images, scale, shift, num_groups=groups, epsilon=float(eps))
    return cast(y.reshape(x.shape), x.dtype)


def _track(running: Optional, batch: Tensor, momentum: float) -> None:
    if running is not None:
        with torch.no_grad():
            moved = cast(running * (1 - momentum) + batch * momentum, running.dtype)
            running.copy_(exported_as(moved, running))


@rule("batch_norm")
def _batch_norm(
    x: Tensor,
    weight: Optional,
    bias: Optional,
    mean: Optional,
    variance: Optional,
    training: bool,
    momentum: float,
    eps: float,
    *_: Any,
) -> Tensor:
    if x.numel() == 0:
        return x.clone()
    dtype, channels = _inner_type(x, weight, bias, mean, variance), x.shape[1:2]
    if not training and (mean is None or variance is None):
        raise RuntimeError("running_mean and running_var must be defined in evaluation mode")
    given = zip((weight, bias, mean, variance), (1, 0, 0, 1), strict=True)
    operands = [cast(x, dtype), *(_or_filled(t, channels, number, dtype) for t, number in given)]
    if not training:
        return cast(op("BatchNormalization", *operands, epsilon=float(eps)), x.dtype)
    # With no momentum, the node gives the batch's own statistics. An export puts the real one back.
    y, own_mean, own_variance = ops(
        "BatchNormalization",
        3,
        *operands,
        epsilon=float(eps),
        momentum=0.0,
        training_mode=1,
        __momentum=None if mean is None else 1 - float(momentum),
    )
    if mean is None:
        # ONNX Runtime would write the statistics into their operands, which other nodes share.
        spread, centre = torch.var_mean(operands[0], [0, *range(2, x.dim())], correction=0)
        factor = operands[1] * (spread + eps).rsqrt()
        centred = operands[0] - along(centre, 1, x.dim())
        y = exported_as(y, centred * along(factor, 1, x.dim()) + along(operands[2], 1, x.dim()))
    count = x.numel() // x.shape[1]
    _track(mean, own_mean, momentum)
    _track(variance, own_variance.detach() * (count / max(count - 1, 1)), momentum)
    return cast(y, x.dtype)


@rule("instance_norm")
def _instance_norm(
    x: Tensor,
    weight: Optional,
    bias: Optional,
    mean: Optional,
    variance: Optional,
    own_statistics: bool,
    momentum: float,
    eps: float,
    *_: Any,
) -> Tensor:
    if not own_statistics:
        return _batch_norm(x, weight, bias, mean, variance, False, momentum, eps)
    if x.numel() == 0:
        return x.clone()
    y = _group_norm(x, x.shape[1], weight, bias, eps)
    if mean is None or variance is None:
        return y
    in_inference = _batch_norm(x, weight, bias, mean, variance, False, momentum, eps)
    each_variance, each_mean = torch.var_mean(x.detach(), list(range(2, x.dim())))
    _track(mean, each_mean.mean(0), momentum)
    _track(variance, each_variance.mean(0), momentum)
    return exported_as(y, in_inference)


@rule("_weight_norm")
def _weight_norm(direction: Tensor, length: Tensor, dim: int) -> Tensor:
    """A dim of -1 stands for one norm of all elements."""
    kept = None if dim == -1 else axis_of(dim, direction.dim())
    others = [axis for axis in range(direction.dim()) if axis != kept]
    wide = widened(direction)
    norm = torch.linalg.vector_norm(wide, 2, others, True) if others else wide.abs()
    return cast(wide * (length / norm), direction.dtype)


# These forms also give their statistics. Only those of groups have a gradient.


def _statistics(x: Tensor, axes: list[int], eps: float, keep: bool) -> tuple[Tensor, Tensor]:
    """The mean, and the reciprocal of the deviation."""
    variance, mean = torch.var_mean(widened(x), axes, correction=0, keepdim=keep)
    return cast(mean, x.dtype), cast((variance + eps).rsqrt(), x.dtype)


@rule("native_layer_norm")
def _native_layer_norm(x: Tensor, shape: Ints, weight: Optional, bias: Optional, eps: float) -> Any:
    y = _layer_norm(x, shape, weight, bias, eps)
    return y, *_statistics(x.detach(), list(range(-len(shape), 0)), eps, True)


@rule("native_group_norm")
def _native_group_norm(x: Tensor, weight: Optional, bias: Optional, *settings: Any) -> Any:
    samples, channels, area, groups, eps = settings
    y = _group_norm(x, groups, weight, bias, eps)
    return y, *_statistics(x.reshape(samples, groups, channels // groups * area), [2], eps, False)


@rule("native_batch_norm", "_native_batch_norm_legit.default")
def _native_batch_norm(x: Tensor, *args: Any) -> Any:
    *_, training, _momentum, eps = args
    y = _batch_norm(x, *args)
    if not training:
        return y, x.new_empty(0), x.new_empty(0)
    return y, *_statistics(x.detach(), [0, *range(2, x.dim())], eps, False)


@rule("_native_batch_norm_legit.no_stats")
def _untracked_batch_norm(x: Tensor, weight: Optional, bias: Optional, *settings: Any) -> Any:
    return _native_batch_norm(x, weight, bias, None, None, *settings)


@rule("_native_batch_norm_legit_no_training")
def _frozen_batch_norm(*args: Any) -> Any:
    return _native_batch_norm(*args[:5], False, *args[5:])


@rule("_batch_norm_with_update")
def _updating_batch_norm(*args: Any) -> Any:
    return *_native_batch_norm(*args[:5], True, *args[5:]), torch.empty(0, dtype=torch.uint8)
