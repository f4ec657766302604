"""Special functions, from series in float64. Their gradients are those of the series."""

import math

import numpy as np
import torch
from torch import Tensor

from .kit import constant, precise, rule

# B2, B4 and so on, for the asymptotic series. Those start once the argument has grown by _SHIFT.
_BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6]
_SHIFT = 12


def _polynomial(x: Tensor, coefficients: list[float]) -> Tensor:
    """The constant term comes first."""
    y = torch.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        y = y * x + coefficient
    return y


def _steps(x: Tensor) -> Tensor:
    return x[..., None] + torch.arange(_SHIFT)


def _mirrored(x: Tensor) -> tuple[Tensor, Tensor]:
    """For the reflection formulas: a positive argument, and pi x less a multiple of pi."""
    return torch.where(x < 0, 1 - x, x), torch.where(x < 0, x - x.detach().round(), 0.5) * math.pi


def _cotangent(x: Tensor) -> Tensor:
    return x.cos() / x.sin()  # ONNX Runtime has no Tan of float64


@rule("lgamma")
@precise
def _lgamma(x: Tensor) -> Tensor:
    positive, angle = _mirrored(x)
    z = positive + _SHIFT
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    y = (z - 0.5) * z.log() - z + math.log(2 * math.pi) / 2 + _polynomial(1 / (z * z), terms) / z
    y = y - _steps(positive).log().sum(-1)
    y = torch.where(x < 0, (math.pi / angle.sin().abs()).log() - y, y)
    return torch.where(x.isinf(), math.inf, y)


@rule("digamma")
@precise
def _digamma(x: Tensor) -> Tensor:
    positive, angle = _mirrored(x)
    z = positive + _SHIFT
    terms = [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))]
    y = z.log() - 0.5 / z - _polynomial(1 / (z * z), terms) - _steps(positive).reciprocal().sum(-1)
    y = torch.where(x < 0, y - math.pi * _cotangent(angle), y)
    return torch.where(angle == 0, math.nan, torch.where(x == 0, -1 / x.detach(), y))


@rule("polygamma")
@precise
def _polygamma(order: int, x: Tensor) -> Tensor:
    if order < 0:
        raise RuntimeError(f"polygamma(n, x) does not support negative n, but got {order}")
    if order == 0:
        return _digamma(x)
    positive, angle = _mirrored(x)
    z = positive + _SHIFT
    terms = [b * math.perm(2 * k + order - 1, order - 1) for k, b in enumerate([1, *_BERNOULLI])]
    near = (_steps(positive) ** -(order + 1)).sum(-1) + z ** -(order + 1) / 2
    size = near * float(math.factorial(order)) + _polynomial(1 / (z * z), terms) / z**order
    # The derivatives of the cotangent are polynomials in it.
    slope = np.polynomial.Polynomial([0, 1])
    for _ in range(order):
        slope = slope.deriv() * np.polynomial.Polynomial([-1, 0, -1])
    poles = _polynomial(_cotangent(angle), slope.coef.real.tolist()) * math.pi ** (order + 1)
    return torch.where(x < 0, -size - poles, size if order % 2 else -size)


@rule("erfc")
@precise
def _erfc(x: Tensor) -> Tensor:
    """A continued fraction keeps the digits of the tail."""
    tail = x.clamp(3, 30)
    fraction = tail
    for k in range(24, 0, -1):
        fraction = tail + k / 2 / fraction
    return torch.where(x > 3, (-tail * tail).exp() / fraction / math.sqrt(math.pi), 1 - x.erf())


@rule("erfinv")
@precise
def _erfinv(x: Tensor) -> Tensor:
    """Winitzki's estimate and Halley's steps. A last step of Newton's carries the gradient."""
    inner = torch.where(x.abs() == 1, 0, x)

    def error(y: Tensor) -> Tensor:
        return (y.erf() - inner) * (y * y).exp() * (math.sqrt(math.pi) / 2)

    logarithm = (-inner * inner).log1p()
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    y = inner.sign() * ((middle * middle - logarithm / 0.147).sqrt() - middle).clamp_min(0).sqrt()
    for _ in range(2):
        y = y - error(y) / (1 + y * error(y))
    return torch.where(x.abs() == 1, x.detach() * math.inf, y.detach() - error(y.detach()))


@rule("i0")
@precise
def _i0(x: Tensor) -> Tensor:
    """The midpoint rule on cosh(x cos t), which is exact to rounding until that overflows."""
    cosines = np.cos((np.arange(64) + 0.5) * math.pi / 128)
    powers = (x[..., None] * constant(cosines, x.dtype)).abs().exp()
    return (powers + 1 / powers).mean(-1) / 2
