"""Activations."""

import torch
from torch import Tensor

from .kit import Number, along, axis_of, cast, op, real, rule

rule("relu")(lambda x: op("Relu", x))
rule("gelu")(lambda x, *, approximate: op("Gelu", x, approximate=approximate))
rule("silu")(lambda x: x * x.sigmoid())
rule("mish")(lambda x: op("Mish", x))
rule("hardswish")(lambda x: x * torch.nn.functional.hardsigmoid(x))
rule("hardsigmoid")(lambda x: torch.nn.functional.hardtanh(x + 3, 0, 6) / 6)
rule("leaky_relu")(lambda x, slope: torch.where(x > 0, x, x * slope))
rule("threshold")(lambda x, threshold, value: torch.where(x <= threshold, cast(value, x.dtype), x))
rule("log_sigmoid")(lambda x: -op("Softplus", -x))


@rule("hardtanh")
def _hardtanh(x: Tensor, low: Number, high: Number) -> Tensor:
    """No gradient passes at the bounds."""
    if (low, high) == (0, 6) and x.is_floating_point():  # the core takes this clip as ReLU6
        return op("Clip", x, cast(low, x.dtype), cast(high, x.dtype))
    y = torch.where(x <= low, cast(low, x.dtype), x)
    return torch.where(y >= high, cast(high, x.dtype), y)


@rule("softplus")
def _softplus(x: Tensor, beta: Number, threshold: Number) -> Tensor:
    return torch.where(x * beta > threshold, x, op("Softplus", x * beta) / beta)


@rule("elu")
@real
def _elu(x: Tensor, alpha: Number, scale: Number, input_scale: Number) -> Tensor:
    if x.dtype == torch.float32 and input_scale == 1:  # attributes are float32
        return op("Selu", x, alpha=float(alpha), gamma=float(scale))
    below = (torch.where(x > 0, 0, x) * input_scale).expm1()
    return torch.where(x > 0, x * scale, below * (alpha * scale))


rule("celu")(lambda x, alpha: _elu(x, alpha, 1, 1 / alpha))
rule("hardshrink")(lambda x, limit: torch.where(x.abs() <= limit, 0, x))
rule("softshrink")(lambda x, limit: torch.where(x.abs() <= limit, 0, x - x.sign().detach() * limit))


@rule("prelu")
def _prelu(x: Tensor, slope: Tensor) -> Tensor:
    if slope.numel() == 1:
        slope = slope.reshape(())
    elif slope.shape == x.shape[1:2]:
        slope = along(slope, 1, x.dim())
    else:
        raise RuntimeError(f"{slope.numel()} slopes do not suit the channels of {list(x.shape)}")
    return torch.where(x > 0, x, cast(x * slope, x.dtype))


@rule("glu")
def _glu(x: Tensor, dim: int) -> Tensor:
    if x.shape[dim] % 2:
        raise RuntimeError(f"Halving dimension must be even, but is of size {x.shape[dim]}")
    value, gate = x.tensor_split(2, dim)
    return value * gate.sigmoid()


def _register_softmax(name: str, node: str) -> None:
    @rule(name)
    def softmax(x: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
        x, axis = cast(x, dtype or x.dtype), axis_of(dim, x.dim())
        return op(node, x, axis=axis) if x.dim() else op(node, x[None], axis=0)[0]

    rule(f"_{name}")(lambda x, dim, widen: softmax(x, dim, torch.float32 if widen else None))


_register_softmax("softmax", "Softmax")
_register_softmax("log_softmax", "LogSoftmax")
