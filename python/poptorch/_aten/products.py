"""Products of matrices, and distances. Float16 and float32 mix, where PyTorch refuses."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .kit import Number, Optional, Type, alike, cast, op, rule, surrogate, take
from .reductions import root


@rule("matmul", "mm.default", "bmm.default", "mv", "dot", "vdot")
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    return op("MatMul", *alike(a, b))


@rule("linear")
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The result has the type of x."""
    y = _matmul(x, weight.t())
    return cast(y if bias is None else y + bias, x.dtype)


@rule("bilinear")
def _bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Optional) -> Tensor:
    outputs, _, width = weight.shape
    halfway = torch.unflatten(_matmul(x, weight.transpose(0, 1).flatten(1)), -1, (outputs, width))
    z = _matmul(halfway, y[..., None])[..., 0]
    return cast(z if bias is None else z + bias, x.dtype)


def _added(x: Tensor, product: Tensor, beta: Number, alpha: Number) -> Tensor:
    """With a beta of 0, not even a NaN in x is read."""
    x.expand(product.shape)  # it must fit
    y = product if alpha == 1 else product * cast(alpha, product.dtype)
    return y + (x if beta == 1 else x * cast(beta, y.dtype)) if beta else y


@rule("addmm.default", "addmv", "baddbmm.default")
def _add_product(x: Tensor, a: Tensor, b: Tensor, *, beta: Number, alpha: Number) -> Tensor:
    return _added(x, _matmul(a, b), beta, alpha)


@rule("addbmm")
def _addbmm(x: Tensor, a: Tensor, b: Tensor, *, beta: Number, alpha: Number) -> Tensor:
    return _added(x, _matmul(a.transpose(0, 1).flatten(1), b.flatten(0, 1)), beta, alpha)


rule("addr")(lambda x, a, b, *, beta, alpha: _added(x, a[:, None] * b, beta, alpha))
rule("trace")(lambda x: x.diagonal().sum())


def _grouped_rows(x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    """Each group of rows times its own matrix. Groups are padded to whole blocks, so that no shape
    depends on their sizes, for less than twice the work. Rows of no group give zeros."""
    rows, groups = len(x), len(weights)
    height = max(rows // groups, 1)
    count = (rows + groups * (height - 1)) // height
    starts = torch.cat([ends.new_zeros(1), ends])
    blocks = (ends - starts[:-1] + height - 1) // height
    first_blocks = torch.cat([ends.new_zeros(1), blocks.cumsum(0)])
    at = torch.arange(rows)
    group = torch.searchsorted(ends, at, right=True)
    places = take(first_blocks * height - starts, group) + at
    places = torch.where(group < groups, places, count * height)
    padded = x.new_zeros(count * height + 1, x.shape[1]).index_copy(0, places, x)[:-1]
    owners = torch.searchsorted(first_blocks[1:], torch.arange(count), right=True)
    chosen = take(weights, owners.clamp_max(groups - 1))
    y = _matmul(padded.reshape(count, height, x.shape[1]), chosen).flatten(0, 1)
    return take(torch.cat([y, y.new_zeros(1, y.shape[1])]), places)


@rule("_grouped_mm")
def _grouped_mm(a: Tensor, b: Tensor, ends: Optional, bias: Optional, dtype: Type) -> Tensor:
    """Mixtures of experts use it. `ends` cut the axis that a matrix has in place of a stack's."""
    if bias is not None:
        raise NotImplementedError("a bias is not supported")
    if (ends is None) != (a.dim() == b.dim() == 3):
        raise RuntimeError("offsets must be given if, and only if, an operand is a matrix")
    if ends is None:
        y = _matmul(a, b)
    elif a.dim() == b.dim() == 2:
        group = torch.searchsorted(ends.long(), torch.arange(len(b)), right=True)
        y = _matmul(torch.where(group == torch.arange(len(ends))[:, None, None], a, 0), b)
    elif len(ends) != (count := len(b if a.dim() == 2 else a)):
        raise RuntimeError(f"there are {len(ends)} offsets for {count} matrices")
    elif a.dim() == 2:
        y = _grouped_rows(a, b, ends.long())
    else:
        y = _grouped_rows(b.mT, a.mT, ends.long()).mT
    return cast(y, dtype or a.dtype)


@rule("linalg_cross")
def _cross(a: Tensor, b: Tensor, *, dim: int) -> Tensor:
    if a.dim() != b.dim() or not a.shape[dim] == b.shape[dim] == 3:
        raise RuntimeError(f"dimension {dim} of {list(a.shape)} and {list(b.shape)} must be 3 long")
    return (a * b.roll(-1, dim) - a.roll(-1, dim) * b).roll(-1, dim)


@rule("cov")
def _weighted_cov(x: Tensor, *, aweights: Optional, **settings: Any) -> Any:
    """With such weights the divisor is a difference that loses digits, so it gets float64."""
    if aweights is None or not x.is_floating_point():
        return NotImplemented
    y = torch.ops.aten.cov.default.decompose(x.double(), aweights=aweights.double(), **settings)
    return cast(y, x.dtype)


def _lengths(differences: Tensor, p: float) -> Tensor:
    """Each of the largest differences gets the whole gradient of the infinity norm."""
    if differences.shape[-1] == 0:
        return differences.sum(-1)
    lengths: Tensor = torch.linalg.vector_norm(differences, p, -1)
    if p != math.inf:
        return lengths
    sizes = differences.abs()
    return surrogate(lengths, torch.where(sizes == lengths[..., None], sizes, 0).sum(-1))


@rule("_cdist_forward")
def _cdist(a: Tensor, b: Tensor, p: float, mode: int | None) -> Tensor:
    return _lengths(a[..., None, :] - b[..., None, :, :], p)


@rule("_euclidean_dist")
def _euclidean(a: Tensor, b: Tensor) -> Tensor:
    squares = a.square().sum(-1)[..., None] + b.square().sum(-1)[..., None, :] - 2 * (a @ b.mT)
    return root(squares.clamp_min(0), 2)


@rule("_pdist_forward")
def _pdist(x: Tensor, p: float) -> Tensor:
    first, second = (take(x, rows) for rows in np.triu_indices(len(x), 1))
    return _lengths(first - second, p)


rule("dist")(lambda a, b, p: torch.linalg.vector_norm(a - b, p))
