"""Random numbers, from the device's stream."""

import numpy as np
import torch
from torch import Tensor

from .._capture.elements import numpy_dtype
from .kit import Ints, Operand, cast, op, rule, wide_type

Type = torch.dtype | None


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
    shape = np.broadcast_shapes(*(x.shape for x in tensors)) if size is None else size
    dtype = dtype or (tensors[0].dtype if tensors else torch.get_default_dtype())
    return (normal(shape, dtype) * std + mean).detach()


@rule("bernoulli", "bernoulli_")
def _bernoulli(x: Tensor, chance: Operand | None = None) -> Tensor:
    return cast(uniform(x.shape) < (x if chance is None else chance), x.dtype)


@rule("exponential_", "exponential")
def _exponential(x: Tensor, rate: float) -> Tensor:
    """Above zero, so that its logarithm is finite."""
    return cast((-uniform(x.shape)).log1p().neg().clamp_min(2**-25) / rate, x.dtype)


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
