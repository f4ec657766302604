"""Arithmetic, comparisons and logic."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .kit import (
    Number,
    Operand,
    cast,
    constant,
    copy_of,
    float_type,
    op,
    promote,
    result_type,
    rule,
    wide_type,
)

_REAL = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "cos",
    "cosh",
    "erf",
    "exp",
    "log",
    "reciprocal",
    "sigmoid",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
]


def _register_real(name: str, node: str) -> None:
    rule(name)(lambda x: op(node, cast(x, float_type(x))))


def _register_rounding(name: str) -> None:
    node = name.partition(".")[0].capitalize()
    rule(name)(lambda x: op(node, x) if x.is_floating_point() else copy_of(x))


for _name in _REAL:
    _register_real(_name, _name.capitalize())
for _name in ("floor", "ceil", "round.default"):
    _register_rounding(_name)
_register_real("expm1", "ai.graphcore.Expm1")
_register_real("log1p", "ai.graphcore.Log1p")


@rule("rsqrt")
def _rsqrt(x: Tensor) -> Tensor:
    dtype = float_type(x)
    return cast(cast(x, wide_type(dtype)).sqrt().reciprocal(), dtype)


rule("log2")(lambda x: x.log() * (1 / math.log(2)))
rule("log10")(lambda x: x.log() * (1 / math.log(10)))
rule("exp2")(lambda x: torch.pow(2.0, x))
rule("erfc")(lambda x: 1 - x.erf())
rule("neg")(lambda x: op("Neg", x))
rule("abs")(lambda x: op("Abs", x))
rule("trunc")(lambda x: torch.where(x < 0, x.ceil(), x.floor()))
rule("frac")(lambda x: x - x.trunc())
rule("isnan")(
    lambda x: op("IsNaN", x) if x.is_floating_point() else torch.zeros_like(x, dtype=torch.bool)
)
rule("isinf")(
    lambda x: op("IsInf", x) if x.is_floating_point() else torch.zeros_like(x, dtype=torch.bool)
)


@rule("sign", "sgn")
def _sign(x: Tensor) -> Tensor:
    if x.dtype == torch.bool:
        return copy_of(x)
    return torch.where(x.isnan(), 0, op("Sign", x)) if x.is_floating_point() else op("Sign", x)


# Two operands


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
def _atan2(y: Tensor, x: Tensor) -> Tensor:
    return op("ai.graphcore.Atan2", *(cast(part, float_type(y, x)) for part in (y, x)))


@rule("maximum")
def _maximum(x: Tensor, y: Tensor) -> Tensor:
    return _arithmetic("Max", "Or", x, y)


@rule("minimum")
def _minimum(x: Tensor, y: Tensor) -> Tensor:
    return _arithmetic("Min", "And", x, y)


@rule("clamp")
def _clamp(x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    """At a bound, the gradient goes to x."""
    bounds = [bound for bound in (low, high) if bound is not None]
    if not bounds:
        raise RuntimeError("torch.clamp: At least one of 'min' or 'max' must not be None")
    y = cast(x, result_type(x, *bounds))
    for bound, outside in ((low, torch.lt), (high, torch.gt)):
        if isinstance(bound, Tensor):
            y = torch.where(outside(y, bound) | bound.isnan(), cast(bound, y.dtype), y)
        elif bound is not None:
            y = torch.where(outside(y, bound) | math.isnan(bound), bound, y)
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


# Comparisons and logic


def _register_comparison(name: str, node: str) -> None:
    @rule(name)
    def _(x: Operand, y: Operand) -> Tensor:
        dtype = result_type(x, y)
        if isinstance(y, int) and not dtype.is_floating_point and dtype != torch.uint64:
            dtype = torch.int64  # the number need not fit the tensor's type
        dtype = torch.int32 if dtype == torch.bool and node != "Equal" else dtype
        return op(node, cast(x, dtype), cast(y, dtype))


_register_comparison("eq", "Equal")
_register_comparison("lt", "Less")
_register_comparison("le", "LessOrEqual")
_register_comparison("gt", "Greater")
_register_comparison("ge", "GreaterOrEqual")
rule("ne")(lambda x, y: ~(x == y))


def _register_logic(node: str) -> None:
    def bitwise(x: Operand, y: Operand) -> Tensor:
        a, b = promote(x, y)
        return op(node if a.dtype == torch.bool else f"Bitwise{node}", a, b)

    rule(f"bitwise_{node.lower()}")(bitwise)
    rule(f"logical_{node.lower()}")(lambda x, y: op(node, cast(x, torch.bool), cast(y, torch.bool)))


for _name in ("And", "Or", "Xor"):
    _register_logic(_name)
rule("logical_not")(lambda x: op("Not", cast(x, torch.bool)))
rule("bitwise_not")(lambda x: op("Not" if x.dtype == torch.bool else "BitwiseNot", x))


def _shift(direction: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Operand, Operand], Tensor]:
    """As arithmetic in 64 bits, since ONNX shifts only unsigned integers."""

    def shift(x: Operand, count: Operand) -> Tensor:
        dtype, bits = result_type(x, count), cast(count, torch.int64)
        bits = torch.where((bits < 0) | (bits > 63), 64, bits)
        halves = [torch.pow(constant(2, torch.int64), n) for n in (bits // 2, bits - bits // 2)]
        return cast(direction(direction(cast(x, torch.int64), halves[0]), halves[1]), dtype)

    return shift


rule("bitwise_left_shift", "__lshift__")(_shift(torch.mul))
rule("bitwise_right_shift", "__rshift__")(_shift(torch.floor_divide))
