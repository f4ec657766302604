"""Running sums, products and extremes."""

from collections.abc import Callable

import torch
from torch import Tensor

from .kit import Type, axis_of, cast, copy_of, op, positions, precise, rule, with_an_axis
from .reductions import summable


def _running(x: Tensor, dim: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """In steps that double the span of each element, so a long axis needs few nodes."""
    y, axis, span = with_an_axis(x), axis_of(dim, x.dim()), 1
    length = y.shape[axis]
    while span < length:
        later = combine(y.narrow(axis, 0, length - span), y.narrow(axis, span, length - span))
        y, span = torch.cat([y.narrow(axis, 0, span), later], axis), 2 * span
    return copy_of(y.reshape(x.shape))


@rule("cumsum")
def _cumsum(x: Tensor, dim: int, *, dtype: Type) -> Tensor:
    x, axis = summable(x, dtype), axis_of(dim, x.dim())
    return op("CumSum", x, axis) if x.dim() else copy_of(x)


@rule("cumprod")
def _cumprod(x: Tensor, dim: int, *, dtype: Type) -> Tensor:
    """In float64, where a span of factors seldom overflows while the whole product does not."""
    x = summable(x, dtype)
    return cast(_running(x.double() if x.is_floating_point() else x, dim, torch.mul), x.dtype)


rule("logcumsumexp", "_logcumsumexp")(precise(lambda x, dim: _running(x, dim, torch.logaddexp)))


def _register_extreme(name: str, combine: Callable[[Tensor, Tensor], Tensor]) -> None:
    @rule(name)
    def _(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
        """The last of equal elements is the one that counts."""
        y = with_an_axis(x)
        records = (y == _running(y.detach(), dim, combine)) | y.isnan()
        at = _running(records * positions(y, dim), dim, torch.maximum).reshape(x.shape)
        return x.gather(dim, at), at


_register_extreme("cummax", torch.maximum)
_register_extreme("cummin", torch.minimum)
