"""Functions of one operand."""

import math

import torch
from torch import Tensor

from .kit import Number, cast, copy_of, float_type, op, precise, real, rule, surrogate, wide_type

_REAL = """
    acos acosh asin asinh atan atanh cos cosh erf exp log reciprocal sigmoid sin sinh sqrt tan tanh
"""


def _register_real(name: str) -> None:
    rule(name)(lambda x: op(name.capitalize(), cast(x, float_type(x))))


def _register_rounding(name: str) -> None:
    node = name.partition(".")[0].capitalize()
    rule(name)(lambda x: op(node, x) if x.is_floating_point() else copy_of(x))


for _name in _REAL.split():
    _register_real(_name)
for _name in ("floor", "ceil", "round.default"):
    _register_rounding(_name)

rule("rsqrt")(real(lambda x: x.sqrt().reciprocal()))
rule("exp2")(lambda x: torch.pow(2.0, x))
rule("deg2rad")(real(lambda x: x * (math.pi / 180)))
rule("rad2deg")(real(lambda x: x * (180 / math.pi)))
rule("neg")(lambda x: op("Neg", x))
rule("abs")(lambda x: op("Abs", x))
rule("frac")(lambda x: x - x.trunc())
rule("angle")(real(lambda x: torch.where(x.isnan(), x.detach(), (x < 0) * cast(math.pi, x.dtype))))


@rule("trunc")
def _trunc(x: Tensor) -> Tensor:
    return torch.where(x < 0, x.ceil(), x.floor()) if x.is_floating_point() else copy_of(x)


@rule("round.decimals")
@real
def _round(x: Tensor, *, decimals: int) -> Tensor:
    power = 10.0 ** abs(decimals)
    return (x * power).round() / power if decimals >= 0 else (x / power).round() * power


def _register_logarithm(base: int) -> None:
    @rule(f"log{base}")
    @precise
    def _(x: Tensor) -> Tensor:
        """Exact at powers of the base, since models round it."""
        y = x.log() / math.log(base)
        whole = y.detach().round()
        return y + torch.where(base**whole == x, whole - y.detach(), 0).nan_to_num(0.0)


_register_logarithm(2)
_register_logarithm(10)


# ONNX Runtime lacks the opset with Expm1 and Log1p. These add back what the plain formula loses.


@rule("expm1")
@real
def _expm1(x: Tensor) -> Tensor:
    power = x.exp()
    lost = (x / 2).tanh() * (power + 1) - (power - 1)
    return power - 1 + torch.where(x.abs() < 0.5, lost, 0).detach()


@rule("log1p")
@real
def _log1p(x: Tensor) -> Tensor:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return rounded.log() + torch.where(x.abs() < 1, lost, 0).detach()


@rule("sinc")
@real
def _sinc(x: Tensor) -> Tensor:
    angle = torch.where(x == 0, 1, x) * math.pi
    return torch.where(x == 0, 1, angle.sin() / angle)


@rule("logit")
@real
def _logit(x: Tensor, eps: float | None) -> Tensor:
    x = x if eps is None or eps < 0 else torch.where(x < eps, eps, x.clamp_max(1 - eps))
    return (x / (1 - x)).log()


@rule("sign", "sgn")
def _sign(x: Tensor) -> Tensor:
    if x.dtype == torch.bool:
        return copy_of(x)
    return torch.where(x.isnan(), 0, op("Sign", x)) if x.is_floating_point() else op("Sign", x)


@rule("signbit")
def _signbit(x: Tensor) -> Tensor:
    """A NaN counts as positive."""
    return (x < 0) | (x.reciprocal() < 0) if x.is_floating_point() else x < 0


def _test(node: str, x: Tensor, **attrs: int) -> Tensor:
    if not x.is_floating_point():
        return torch.zeros_like(x, dtype=torch.bool)
    return op(node, cast(x, wide_type(x.dtype)), **attrs)


rule("isnan")(lambda x: _test("IsNaN", x))
rule("isinf")(lambda x: _test("IsInf", x))
rule("isposinf")(lambda x: _test("IsInf", x, detect_negative=0))
rule("isneginf")(lambda x: _test("IsInf", x, detect_positive=0))


@rule("nan_to_num")
def _nan_to_num(x: Tensor, nan: Number | None, high: Number | None, low: Number | None) -> Tensor:
    if not x.is_floating_point():
        return copy_of(x)
    y = torch.where(x.isnan(), nan or 0, x)
    y = torch.where(x.isposinf(), torch.finfo(x.dtype).max if high is None else high, y)
    return torch.where(x.isneginf(), torch.finfo(x.dtype).min if low is None else low, y)


def _binade(x: Tensor) -> Tensor:
    """floor(log2 |x|) as float64, and -1 for zero and what is not finite."""
    size = torch.where(x.isfinite() & (x != 0), x.detach().double().abs(), 0.5)
    guess = size.log2().round()
    return torch.where(guess.exp2() > size, guess - 1, guess)


@rule("frexp")
def _frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    binade = _binade(x)
    return cast(x.double() / binade.exp2() / 2, x.dtype), binade.int() + 1


@rule("nextafter")
def _nextafter(x: Tensor, goal: Tensor) -> Tensor:
    """Arithmetic flushes subnormal numbers, so the neighbours of zero are constants."""
    dtype = float_type(x, goal)
    limits, a, b = torch.finfo(dtype), cast(x, dtype).double(), cast(goal, dtype).double()
    rises, binade = b > a, _binade(a)
    power = binade.exp2()
    halved = (a.abs() == power) & (rises == (a < 0))
    step = torch.where(halved, power / 2, power).clamp_min(limits.tiny) * limits.eps
    moved = torch.where(a.isinf(), a.sign() * limits.max, torch.where(rises, a + step, a - step))
    y = cast(torch.where(a == b, b, torch.where(a.isnan() | b.isnan(), math.nan, moved)), dtype)
    above, below = [cast(sign * limits.tiny * limits.eps, dtype) for sign in (1, -1)]
    y = torch.where(a == b, y.detach(), surrogate(y, cast(x, dtype)))
    return torch.where((a == 0) & (b.abs() > 0), torch.where(rises, above, below), y)
