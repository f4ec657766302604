"""Random numbers, from the device's stream."""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._capture.elements import numpy_dtype
from .kit import (
    Ints,
    Number,
    Operand,
    Type,
    broadcast_shape,
    cast,
    exported_as,
    highest,
    op,
    rule,
    wide_type,
    widened,
)


def _draw(node: str, shape: Ints, dtype: torch.dtype) -> Tensor:
    """Half-precision numbers are drawn as float32."""
    inner = numpy_dtype(wide_type(dtype))
    return op(node, draws=True, shape=list(shape) or [1], dtype=inner).reshape(list(shape))


def uniform(shape: Ints, dtype: torch.dtype = torch.float32) -> Tensor:
    """In [0, 1), also once it is rounded."""
    draws = _draw("RandomUniform", shape, dtype)
    levels = 2 / torch.finfo(dtype).eps
    return draws if draws.dtype == dtype else cast((draws * levels).floor() / levels, dtype)


def normal(shape: Ints, dtype: torch.dtype) -> Tensor:
    return cast(_draw("RandomNormal", shape, dtype), dtype)


rule("rand")(lambda size, *, dtype: uniform(size, dtype or torch.get_default_dtype()))
rule("randn")(lambda size, *, dtype: normal(size, dtype or torch.get_default_dtype()))
rule("rand_like")(lambda x, *, dtype: uniform(x.shape, dtype or x.dtype))
rule("randn_like")(lambda x, *, dtype: normal(x.shape, dtype or x.dtype))
rule("uniform_", "uniform")(lambda x, low, high: uniform(x.shape, x.dtype) * (high - low) + low)
rule("normal_", "normal_functional")(lambda x, mean, std: normal(x.shape, x.dtype) * std + mean)


@rule("normal")
def _normal(mean: Operand, std: Operand, size: Ints | None = None, *, dtype: Type = None) -> Tensor:
    """As in PyTorch, the mean and the deviation get no gradient."""
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    shape = broadcast_shape(*tensors) if size is None else size
    dtype = dtype or (tensors[0].dtype if tensors else torch.get_default_dtype())
    return (normal(shape, dtype) * std + mean).detach()


@rule("bernoulli", "bernoulli_")
def _bernoulli(x: Tensor, chance: Operand | None = None) -> Tensor:
    return cast(uniform(x.shape) < (x if chance is None else chance), x.dtype)


def _waits(shape: Ints) -> Tensor:
    """Exponential, and above zero, so that their logarithms are finite."""
    return (1 - uniform(shape)).log().neg().clamp_min(2**-25)


rule("exponential_", "exponential")(lambda x, rate: cast(_waits(x.shape) / rate, x.dtype))
rule("log_normal_", "log_normal")(
    lambda x, mean, std: (normal(x.shape, x.dtype) * std + mean).exp()
)


@rule("cauchy_", "cauchy")
def _cauchy(x: Tensor, median: float, width: float) -> Tensor:
    return cast(((uniform(x.shape) - 0.5) * math.pi).tan() * width + median, x.dtype)


@rule("geometric_", "geometric")
def _geometric(x: Tensor, chance: float) -> Tensor:
    return cast(_waits(x.shape).div(-math.log1p(-chance)).ceil(), x.dtype)


@rule("multinomial")
def _multinomial(weights: Tensor, count: int, replace: bool) -> Tensor:
    if weights.dim() not in (1, 2) or count < 1 or (count > weights.shape[-1] and not replace):
        raise RuntimeError(f"cannot draw {count} samples from weights of {list(weights.shape)}")
    weights = widened(weights.detach())
    if count == 1 or not replace:  # the first to finish, in a race of exponential waits
        return (weights / _waits(weights.shape)).topk(count)[1]
    edges = weights.double().cumsum(-1)
    draws = uniform([*weights.shape[:-1], count]) * edges[..., -1:]
    return torch.searchsorted(edges, draws, right=True)


@rule("_standard_gamma")
def _gamma(shape: Tensor) -> Tensor:
    """Marsaglia and Tsang's method, for a shape above 1. Each try fails once in twenty at most."""
    if shape.requires_grad:
        raise NotImplementedError("a gamma sample has no gradient by its concentration")
    a, tries = widened(shape), [8, *shape.shape]
    d = a + 2 / 3
    z = normal(tries, a.dtype)
    v = (1 + z / (9 * d).sqrt()) ** 3
    accepted = (v > 0) & (-_waits(tries) < z * z / 2 + d * (1 - v + v.log()))
    above = d * v.gather(0, accepted.byte().argmax(0, keepdim=True))[0]
    y = cast(above * (-_waits(shape.shape) / a).exp(), shape.dtype)
    return y.clamp_min(torch.finfo(y.dtype).tiny)


@rule("_sample_dirichlet")
def _dirichlet(concentration: Tensor) -> Tensor:
    parts, limits = _gamma(concentration.double()), torch.finfo(concentration.dtype)
    shares = cast(parts / parts.sum(-1, keepdim=True), concentration.dtype)
    return shares.clamp(limits.tiny, 1 - limits.eps / 2)


def _integers(shape: Ints, low: int, high: int, dtype: torch.dtype) -> Tensor:
    if high <= low:
        raise RuntimeError(f"random_ expects 'from' to be less than 'to', but got {low} and {high}")
    bits = sum((uniform(shape) * 2**21).long() * 2 ** (21 * k) for k in range(3))
    return cast(bits % min(high - low, 2**63 - 1) + low, dtype)


@rule("randint")
def _randint(*args: object, dtype: Type) -> Tensor:
    low, high, size = (0, *args)[-3:]
    return _integers(size, low, high, dtype or torch.int64)  # type: ignore[arg-type]


@rule("randint_like")
def _randint_like(x: Tensor, *bounds: int, dtype: Type) -> Tensor:
    low, high = (0, *bounds)[-2:]
    return _integers(x.shape, low, int(high), dtype or x.dtype)


@rule("random_", "random")
def _random(x: Tensor, *bounds: int | None) -> Tensor:
    """With no upper bound, up to the last of the integers that the type holds without gaps."""
    low, high = (0, None, *bounds)[-2:] if len(bounds) != 1 else (0, *bounds)
    if high is None and x.is_floating_point():
        high = int(2 / torch.finfo(x.dtype).eps) + 1
    elif high is None:
        high = int(highest(x.dtype)) + 1
    return _integers(x.shape, low or 0, high, x.dtype)


@rule("randperm")
def _randperm(count: int, *, dtype: Type) -> Tensor:
    return cast(_integers([count], 0, 2**62, torch.int64).argsort(), dtype or torch.int64)


@rule("dropout")
def _dropout(x: Tensor, rate: float, train: bool) -> Tensor:
    if not 0 <= rate <= 1:
        raise RuntimeError(f"dropout probability has to be between 0 and 1, but got {rate}")
    if rate == 0 or not train:
        return x
    return x * 0 if rate == 1 else op("Dropout", x, np.float32(rate), np.True_, draws=True)


def _other_dropout(func: Any, x: Tensor, rate: float, train: bool) -> Tensor:
    y: Tensor = func.default.decompose(x, rate, train)
    return exported_as(y, x) if train and rate else x


for _name in ("feature_dropout", "alpha_dropout", "feature_alpha_dropout"):
    rule(_name)(functools.partial(_other_dropout, getattr(torch.ops.aten, _name)))


@rule("native_dropout")
def _native_dropout(x: Tensor, rate: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = uniform(x.shape) >= rate
    return x * kept * (1 / (1 - rate) if rate < 1 else 0), kept


@rule("rrelu", "rrelu_")
def _rrelu(x: Tensor, low: Number, high: Number, train: bool) -> Tensor:
    y = torch.where(x > 0, x, x * ((low + high) / 2))
    if not train:
        return y
    slope = uniform(x.shape, x.dtype) * (high - low) + low
    return exported_as(torch.where(x > 0, x, x * slope), y)
