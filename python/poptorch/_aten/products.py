"""Products of matrices. Float16 and float32 mix, where PyTorch refuses."""

import torch
from torch import Tensor

from .kit import Number, cast, op, rule


def alike(*tensors: Tensor) -> list[Tensor]:
    dtype = tensors[0].dtype
    for x in tensors[1:]:
        dtype = dtype if dtype == x.dtype else torch.promote_types(dtype, x.dtype)
    return [cast(x, dtype) for x in tensors]


@rule("matmul", "mm.default", "bmm.default", "mv", "dot", "vdot")
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    return op("MatMul", *alike(a, b))


@rule("linear")
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The result has the type of x."""
    y = _matmul(x, weight.t())
    return cast(y if bias is None else y + bias, x.dtype)


@rule("addmm.default", "addmv", "baddbmm.default")
def _add_product(x: Tensor, a: Tensor, b: Tensor, *, beta: Number, alpha: Number) -> Tensor:
    """With a beta of 0, not even a NaN in x is read."""
    y = _matmul(a, b) if alpha == 1 else _matmul(a, b) * alpha
    x.expand(y.shape)
    return y + (x if beta == 1 else x * beta if beta else torch.where(torch.tensor(False), x, 0))
