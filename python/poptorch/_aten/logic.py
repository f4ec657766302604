"""Comparisons, logic and bits."""

from collections.abc import Callable

import torch
from torch import Tensor

from .kit import Operand, cast, constant, op, promote, result_type, rule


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
