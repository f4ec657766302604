"""Reductions."""

import math

import torch
from torch import Tensor

from .kit import Dims, Number, Type, axes_of, axis_of, cast, copy_of, op, rule, widened


def reduce(node: str, x: Tensor, dims: Dims, keep: bool) -> Tensor:
    axes = axes_of(dims, x.dim())
    return op(node, x, axes, keepdims=int(keep)) if axes else copy_of(x)


def summable(x: Tensor, dtype: Type) -> Tensor:
    return cast(x, dtype or (x.dtype if x.is_floating_point() else torch.int64))


@rule("sum")
def _sum(x: Tensor, dims: Dims = None, keep: bool = False, *, dtype: Type) -> Tensor:
    if dtype == torch.bool:
        return _any(x, dims or None, keep)
    return reduce("ReduceSum", summable(x, dtype), dims, keep)


@rule("prod")
def _prod(x: Tensor, dim: Dims = None, keep: bool = False, *, dtype: Type) -> Tensor:
    return reduce("ReduceProd", summable(x, dtype), dim, keep)


@rule("mean")
def _mean(x: Tensor, dims: Dims = None, keep: bool = False, *, dtype: Type) -> Tensor:
    x = cast(x, dtype or x.dtype)
    if not x.is_floating_point():
        raise RuntimeError(f"mean(): the dtype must be floating point, but is {x.dtype}")
    return reduce("ReduceMean", x, dims, keep)


def _extreme(node: str, x: Tensor, dims: Dims, keep: bool) -> Tensor:
    if any(x.shape[axis] == 0 for axis in axes_of(dims, x.dim())):
        raise IndexError(f"a reduced dim of {list(x.shape)} must have non-zero size")
    return reduce(node, x, dims, keep)


rule("amax")(lambda x, dims, keep: _extreme("ReduceMax", x, dims, keep))
rule("amin")(lambda x, dims, keep: _extreme("ReduceMin", x, dims, keep))
rule("max.default")(lambda x: x.amax())
rule("min.default")(lambda x: x.amin())


def _truth(node: str, x: Tensor, dims: Dims, keep: bool) -> Tensor:
    """Here an empty list of dims reduces nothing."""
    truth = cast(x, torch.bool)
    result = copy_of(truth) if dims == [] else reduce(node, truth, dims, keep)
    return cast(result, torch.uint8) if x.dtype == torch.uint8 else result


@rule("any")
def _any(x: Tensor, dims: Dims = None, keep: bool = False) -> Tensor:
    return _truth("ReduceMax", x, dims, keep)


@rule("all")
def _all(x: Tensor, dims: Dims = None, keep: bool = False) -> Tensor:
    return _truth("ReduceMin", x, dims, keep)


def _register_position(name: str, node: str) -> None:
    @rule(f"arg{name}")
    def position(x: Tensor, dim: int | None, keep: bool) -> Tensor:
        x = cast(x, torch.uint8) if x.dtype == torch.bool else x
        if dim is None or x.dim() == 0:
            return op(node, x.reshape(-1), keepdims=0).reshape([1] * x.dim() if keep else [])
        return op(node, x, axis=axis_of(dim, x.dim()), keepdims=int(keep))

    @rule(f"{name}.dim")
    def _(x: Tensor, dim: int, keep: bool) -> tuple[Tensor, Tensor]:
        """The gradient goes to the element that the index names."""
        at = position(x, dim, True)
        value = x.gather(dim, at)
        return (value, at) if keep else (value.squeeze(dim), at.squeeze(dim))


_register_position("max", "ArgMax")
_register_position("min", "ArgMin")


@rule("var_mean.correction")
def _var_mean(
    x: Tensor, dim: Dims, *, correction: Number | None, keepdim: bool
) -> tuple[Tensor, Tensor]:
    wide = widened(x)
    mean = reduce("ReduceMean", wide, dim, True)
    count = math.prod(x.shape[axis] for axis in axes_of(dim, x.dim()))
    squares = reduce("ReduceSum", (wide - mean).square(), dim, keepdim)
    variance = squares / float(max(count - (1 if correction is None else correction), 0))
    return cast(variance, x.dtype), cast(mean.reshape(variance.shape), x.dtype)


@rule("std_mean.correction")
def _std_mean(
    x: Tensor, dim: Dims, *, correction: Number | None, keepdim: bool
) -> tuple[Tensor, Tensor]:
    variance, mean = _var_mean(x, dim, correction=correction, keepdim=keepdim)
    return root(variance, 2), mean


rule("var.correction")(lambda *args, **settings: _var_mean(*args, **settings)[0])
rule("std.correction")(lambda *args, **settings: _std_mean(*args, **settings)[0])


def root(x: Tensor, degree: float) -> Tensor:
    """Its gradient at zero is zero."""
    return torch.where(x == 0, 0, torch.where(x == 0, 1, x) ** (1 / degree))


@rule("linalg_vector_norm")
def _vector_norm(x: Tensor, order: Number, dims: Dims, keep: bool, *, dtype: Type) -> Tensor:
    dtype = dtype or x.dtype
    x = widened(cast(x, dtype))
    if order == 2:
        norm = reduce("ReduceL2", x, dims, keep) if x.dim() else x.abs()
    elif math.isinf(order):
        norm = _extreme("ReduceMax" if order > 0 else "ReduceMin", x.abs(), dims, keep)
    elif order == 0:
        norm = reduce("ReduceSum", x.sign().abs(), dims, keep)
    else:
        powers = torch.where(
            x == 0, 0 if order > 0 else math.inf, torch.where(x == 0, 1, x).abs() ** order
        )
        norm = root(reduce("ReduceSum", powers, dims, keep), order)
    return cast(norm, dtype)


@rule("logsumexp")
def _logsumexp(x: Tensor, dims: Dims, keep: bool) -> Tensor:
    return reduce("ReduceLogSumExp", x if x.is_floating_point() else x.float(), dims, keep)


@rule("nansum")
def _nansum(x: Tensor, dims: Dims, keep: bool, *, dtype: Type) -> Tensor:
    return _sum(x.masked_fill(x.isnan(), 0), dims, keep, dtype=dtype)


rule("count_nonzero")(lambda x, dims: _sum(x != 0, dims, dtype=None))


@rule("aminmax")
def _aminmax(x: Tensor, *, dim: int | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    return _extreme("ReduceMin", x, dim, keepdim), _extreme("ReduceMax", x, dim, keepdim)


@rule("norm")
def _norm(
    x: Tensor, order: Number | None, dims: Dims = None, keep: bool = False, *, dtype: Type = None
) -> Tensor:
    return _vector_norm(x, 2 if order is None else order, dims, keep, dtype=dtype)


@rule("renorm")
def _renorm(x: Tensor, order: Number, dim: int, most: Number) -> Tensor:
    others = [axis for axis in range(x.dim()) if axis != axis_of(dim, x.dim())]
    norm = _vector_norm(x, order, others, True, dtype=None)
    return x * torch.where(norm > most, most / (norm + 1e-7), 1)
