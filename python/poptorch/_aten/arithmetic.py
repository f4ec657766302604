"""Arithmetic on several operands."""

import math

import torch
from torch import Tensor

from .kit import Number, Operand, cast, float_type, op, promote, real, result_type, rule, wide_type


def _arithmetic(node: str, on_bools: str, x: Operand, y: Operand) -> Tensor:
    """A number keeps float32's precision beside a half-precision tensor."""
    dtype = result_type(x, y)
    inner = dtype if isinstance(x, Tensor) and isinstance(y, Tensor) else wide_type(dtype)
    if dtype == torch.bool and not on_bools:
        raise RuntimeError(f"{node} is not supported for two bool tensors")
    return cast(
        op(on_bools if dtype == torch.bool else node, cast(x, inner), cast(y, inner)), dtype
    )


def _scaled(y: Operand, alpha: Number) -> Operand:
    return y if alpha == 1 else y * alpha


@rule("add")
def _add(x: Operand, y: Operand, alpha: Number = 1) -> Tensor:
    return _arithmetic("Add", "Or", x, _scaled(y, alpha))


@rule("sub")
def _sub(x: Operand, y: Operand, alpha: Number = 1) -> Tensor:
    return _arithmetic("Sub", "", x, _scaled(y, alpha))


@rule("rsub")
def _rsub(x: Operand, y: Operand, alpha: Number = 1) -> Tensor:
    return _sub(y, x, alpha)


@rule("mul")
def _mul(x: Operand, y: Operand) -> Tensor:
    return _arithmetic("Mul", "And", x, y)


@rule("div")
def _div(x: Operand, y: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        dtype = float_type(x, y)
        x = cast(x, dtype) if isinstance(x, Tensor) or not isinstance(y, Tensor) else float(x)
        return _arithmetic("Div", "", x, cast(y, dtype) if isinstance(y, Tensor) else float(y))
    a, b = promote(x, y)
    if rounding_mode == "floor":
        return _floor_divide(a, b)
    return op("Div", a, b).trunc()


@rule("floor_divide")
def _floor_divide(x: Operand, y: Operand) -> Tensor:
    a, b = promote(x, y)
    if not a.is_floating_point():
        return op("Div", a - _remainder(a, b), b)
    return torch.where(b == 0, (a / b).floor(), ((a - _remainder(a, b)) / b).round())


@rule("fmod")
def _fmod(x: Operand, y: Operand) -> Tensor:
    return op("Mod", *promote(x, y), fmod=1)


@rule("remainder")
def _remainder(x: Operand, y: Operand) -> Tensor:
    a, b = promote(x, y)
    if not a.is_floating_point():
        return op("Mod", a, b)
    rest = _fmod(a, b)
    return torch.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


@rule("pow")
def _pow(x: Operand, y: Operand) -> Tensor:
    if isinstance(y, int) and y < 0 and not result_type(x, y).is_floating_point:
        raise RuntimeError("Integers to negative integer powers are not allowed.")
    return _arithmetic("Pow", "", x, y)


@rule("atan2")
@real
def _atan2(y: Tensor, x: Tensor) -> Tensor:
    """By the tangent that is at most 1, whose gradient is well behaved."""
    endless = x.isinf() & y.isinf()
    y, x = (torch.where(endless, part.sign(), part) for part in (y, x))
    steep = y.abs() > x.abs()
    over, under = torch.where(steep, -x, y), torch.where(steep, y, x)
    origin = (x == 0) & (y == 0)
    angle = (torch.where(origin, 0, over) / torch.where(origin, 1, under)).atan()
    turn = torch.where(steep, math.pi / 2, x.signbit() * cast(math.pi, x.dtype))
    return angle + torch.where(y.signbit(), -turn, turn)


@rule("maximum")
def _maximum(x: Tensor, y: Tensor) -> Tensor:
    return _arithmetic("Max", "Or", x, y)


@rule("minimum")
def _minimum(x: Tensor, y: Tensor) -> Tensor:
    return _arithmetic("Min", "And", x, y)


# PyTorch 2.14 changed the gradients of these at ties.
_SHARES_TIES = tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 14)


def _shared(tie: Tensor, x: Tensor, other: Tensor, y: Tensor) -> Tensor:
    return torch.where(tie, torch.maximum(x, other), y) if _SHARES_TIES else y


rule("fmax")(lambda x, y: _shared(x == y, x, y, torch.where((x >= y) | y.isnan(), x, y)))
rule("fmin")(lambda x, y: _shared(x == y, x, y, torch.where((x <= y) | y.isnan(), x, y)))


@rule("clamp")
def _clamp(x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    """At a bound, the gradient goes to x. From 2.14 on, a tensor takes half and a number all."""
    bounds = [bound for bound in (low, high) if bound is not None]
    if not bounds:
        raise RuntimeError("torch.clamp: At least one of 'min' or 'max' must not be None")
    x = y = cast(x, result_type(x, *bounds))
    apart: Operand = True if low is None or high is None else low < high
    if isinstance(low, Tensor) and low.requires_grad and high is not None and not _SHARES_TIES:
        low = torch.where(low < high, low, low.detach())
    for bound, outside, reached in ((low, torch.lt, torch.le), (high, torch.gt, torch.ge)):
        if isinstance(bound, Tensor):
            bound = cast(bound, y.dtype)
            y = torch.where(outside(y, bound) | bound.isnan(), bound, y)
            y = _shared((x == bound) & apart, x, bound, y)
        elif bound is not None:
            beyond = (reached if _SHARES_TIES else outside)(y, bound)
            y = torch.where(beyond | math.isnan(bound), bound, y)
    return y


rule("clamp_min")(lambda x, low: _clamp(x, low, None))
rule("clamp_max")(lambda x, high: _clamp(x, None, high))


@rule("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar")
def _where(condition: Tensor, x: Operand, y: Operand) -> Tensor:
    condition, (a, b) = cast(condition, torch.bool), promote(x, y)
    if a.dtype == torch.bool:  # other runtimes lack this case
        return (condition & a) | (~condition & b)
    return op("Where", condition, a, b)


@rule("masked_fill")
def _masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return _where(mask, cast(value, x.dtype), x)


rule("addcmul")(lambda x, a, b, *, value: x + _scaled(a * b, value))
rule("addcdiv")(lambda x, a, b, *, value: x + _scaled(a / b, value))


rule("ldexp")(lambda x, exponent: x * cast(exponent, float_type(x, exponent)).exp2())


@rule("lerp")
def _lerp(start: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """Exact at both ends."""
    if not isinstance(weight, Tensor):
        base, part = (start, weight) if abs(weight) < 0.5 else (end, weight - 1)
        return base + (end - start) * part
    near = weight.abs() < 0.5
    return torch.where(near, start, end) + (end - start) * torch.where(near, weight, weight - 1)


@rule("copysign")
def _copysign(x: Tensor, y: Operand) -> Tensor:
    dtype = float_type(x, y)
    size = cast(x, dtype).abs()
    return torch.where(cast(y, dtype).signbit(), -size, size)


@rule("hypot")
@real
def _hypot(x: Tensor, y: Tensor) -> Tensor:
    """Scaled, so that the squares do not overflow."""
    scale = torch.maximum(x.abs(), y.abs()).detach()
    scale = torch.where(scale.isfinite() & (scale > 0), scale, 1)
    length = ((x / scale).square() + (y / scale).square()).sqrt() * scale
    return torch.where(x.isinf() | y.isinf(), math.inf, length)


@rule("logaddexp")
@real
def _logaddexp(x: Tensor, y: Tensor) -> Tensor:
    high = torch.maximum(x, y)
    return high + op("Softplus", torch.where(high.isinf(), -math.inf, torch.minimum(x, y) - high))


rule("logaddexp2")(real(lambda x, y: (x * math.log(2)).logaddexp(y * math.log(2)) / math.log(2)))


@rule("xlogy")
def _xlogy(x: Operand, y: Operand) -> Tensor:
    a, b = (cast(part, float_type(x, y)) for part in (x, y))
    return a * torch.where((a == 0) & ((b <= 0) | b.isinf()), 1, b).log()


@rule("heaviside")
def _heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    return torch.where(x == 0, at_zero.detach(), cast(x > 0, x.dtype))


@rule("gcd")
def _gcd(x: Tensor, y: Tensor) -> Tensor:
    """Euclid's algorithm, for as many steps as the type can need."""
    a, b = (part.abs() for part in promote(x, y))
    for _ in range(torch.iinfo(a.dtype).bits * 3 // 2):
        a, b = torch.where(b == 0, a, b), a.fmod(b.clamp_min(1)) * (b != 0)
    return a


rule("lcm")(lambda x, y: (x // x.gcd(y).clamp_min(1) * y).abs())
