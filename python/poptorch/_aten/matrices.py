"""Determinants, inverses and the like, by elimination in float64. Each column takes some nodes, so
they suit small matrices."""

import torch
from torch import Tensor

from .kit import broadcast_shape, cast, known, op, precise, rule, surrogate

Pair = tuple[Tensor, Tensor]


def _order(a: Tensor) -> int:
    if a.dim() < 2 or a.shape[-1] != a.shape[-2]:
        raise RuntimeError(f"expected batches of square matrices, but got {list(a.shape)}")
    return a.shape[-1]


def _eliminated(a: Tensor, b: Tensor) -> Pair:
    """Gauss and Jordan's method. Gives the solution, and factors of the determinant."""
    n = _order(a)
    batch = broadcast_shape(a.new_empty(a.shape[:-2]), b.new_empty(b.shape[:-2]))
    work = torch.cat([x.double().expand(*batch, *x.shape[-2:]) for x in (a, b)], -1)
    rows, pivots = torch.arange(n)[:, None], [work.new_ones(*batch, 0)]
    for k in range(n):
        best = torch.where(rows < k, -1, work[..., :1].abs()).argmax(-2, keepdim=True)
        chosen = work.gather(-2, best.expand(*batch, 1, work.shape[-1]))
        work = torch.where(rows == best, work[..., k : k + 1, :], work)
        pivot = chosen[..., :1]
        pivots.append(torch.where(best == k, pivot, -pivot)[..., 0])
        scaled = chosen[..., 1:] / torch.where(pivot == 0, 1, pivot)
        work = torch.where(rows == k, scaled, work[..., 1:] - work[..., :1] * scaled)
    return work, torch.cat(pivots, -1)


def _first_fault(faults: Tensor) -> Tensor:
    """LAPACK's report: the number of the first bad pivot from 1, or 0."""
    return torch.constant_pad_nd(faults.byte(), [1, 0]).argmax(-1).int()


@rule("_linalg_check_errors")
def _check(info: Tensor, name: str, *, is_matrix: bool) -> None:
    if known(info.any()):
        fault = "not positive-definite" if "cholesky" in name else "singular"
        raise torch.linalg.LinAlgError(f"{name}: the input matrix is {fault}")  # type: ignore[attr-defined]


@rule("linalg_det")
def _det(a: Tensor) -> Tensor:
    return op("Det", a)


@rule("linalg_slogdet")
def _slogdet(a: Tensor) -> Pair:
    pivots = _eliminated(a, a[..., :0])[1]
    return cast(pivots.sign().prod(-1), a.dtype), cast(pivots.abs().log().sum(-1), a.dtype)


@rule("logdet")
def _logdet(a: Tensor) -> Tensor:
    sign, size = _slogdet(a)
    return size + torch.where(sign < 0, torch.nan, 0).to(a.dtype)


@rule("linalg_solve_ex")
def _solve(a: Tensor, b: Tensor, *, left: bool, check_errors: bool) -> Pair:
    if b.dim() == 1 or b.shape == a.shape[:-1]:
        x, info = _solve(a, b[..., None], left=left, check_errors=check_errors)
        return x[..., 0], info
    x, pivots = _eliminated(a, b) if left else _eliminated(a.mT, b.mT)
    info = _first_fault(pivots == 0)
    if check_errors:
        _check(info, "linalg.solve", is_matrix=a.dim() == 2)
    x = torch.where(info[..., None, None] == 0, x, torch.nan)
    own = info[(0,) * (info.dim() - a.dim() + 2)] if info.numel() else info.new_zeros(a.shape[:-2])
    return cast(x if left else x.mT, a.dtype), own[tuple(map(slice, a.shape[:-2]))]


@rule("linalg_solve")
def _checked_solve(a: Tensor, b: Tensor, *, left: bool) -> Tensor:
    return _solve(a, b, left=left, check_errors=True)[0]


@rule("linalg_inv_ex")
def _inverse(a: Tensor, *, check_errors: bool) -> Pair:
    identity = torch.eye(_order(a), dtype=a.dtype).expand(a.shape)
    return _solve(a, identity, left=True, check_errors=check_errors)


@rule("linalg_solve_triangular")
def _substitute(a: Tensor, b: Tensor, *, upper: bool, left: bool, unitriangular: bool) -> Tensor:
    a = a.triu(int(unitriangular)) if upper else a.tril(-int(unitriangular))
    a = a + torch.eye(_order(a), dtype=a.dtype) if unitriangular else a
    x, pivots = _eliminated(a, b) if left else _eliminated(a.mT, b.mT)
    x = torch.where((pivots == 0).any(-1)[..., None, None], torch.nan, x)
    return cast(x if left else x.mT, a.dtype)


@rule("linalg_cholesky_ex")
def _cholesky(a: Tensor, *, upper: bool, check_errors: bool) -> Pair:
    """One triangle is read, but the gradient is symmetric."""
    n, given = _order(a), (a.mT if upper else a).double()
    rest = surrogate(given.tril() + given.tril(-1).mT, (given + given.mT) / 2)
    columns = [rest[..., :0]]
    for k in range(n):
        column = rest[..., :1] / rest[..., :1, :1].sqrt()
        columns.append(torch.constant_pad_nd(column, [0, 0, k, 0]))
        rest = (rest - column * column.mT)[..., 1:, 1:]
    lower = cast(torch.cat(columns, -1), a.dtype)
    info = _first_fault(~(lower.diagonal(0, -2, -1) > 0))
    if check_errors:
        _check(info, "linalg.cholesky", is_matrix=a.dim() == 2)
    return lower.mT if upper else lower, info


@rule("linalg_matrix_exp")
@precise
def _exponential(a: Tensor) -> Tensor:
    """Scaling and squaring of exp(a) - 1, for norms up to a million."""
    identity, small = torch.eye(_order(a), dtype=a.dtype), a / 2**32
    y = small + small @ (small / 2 + small @ small / 6)
    for _ in range(32):
        y = y @ y + 2 * y
    return y + identity
