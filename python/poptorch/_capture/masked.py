"""`x[mask]`, whose length depends on the data. Work on single elements is done on the whole of x
instead, and so needs no guard. Anything else reads the length."""

from typing import Any

import torch
from torch.utils import _pytree as pytree

from .tensor import Traced, read, shadow

_STEMS = """
    abs add ceil clamp clip cos div erf exp expm1 floor log log1p mul neg pow reciprocal relu round
    rsqrt sigmoid sign sin sqrt square sub tanh
"""
_COPIES = ("clone", "detach", "float", "double", "half", "type_as", "to")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_OPERATORS = ("add", "sub", "mul", "truediv", "pow")
_POINTWISE = {
    *_COPIES,
    *_COMPARISONS,
    *(f"__{name}__" for name in (*_COMPARISONS, "neg", "abs", "rdiv")),
    *(stem + suffix for stem in _STEMS.split() for suffix in ("", "_")),
    *(f"__{side}{name}__" for name in _OPERATORS for side in ("", "r", "i")),
}


class Masked(Traced):
    """It stands for `_whole[_mask]`. Its own shape is that of `_whole`, and is never shown."""

    _whole: torch.Tensor
    _mask: torch.Tensor
    _picked: torch.Tensor | None

    def _materialize(self) -> torch.Tensor:
        if self._picked is None:
            with torch.enable_grad():  # the first to ask may be under no_grad
                self._picked = torch.ops.aten.index.Tensor(self._whole, [self._mask])
        return self._picked


def _masked(whole: torch.Tensor, mask: torch.Tensor) -> Masked:
    x = shadow(whole)
    result = Masked(x._cell, x._layout, x._detached)
    assert isinstance(result, Masked)
    result._whole, result._mask, result._picked = whole, mask, None
    return result


def _widened(mask: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return mask.reshape([*mask.shape, *[1] * (x.dim() - mask.dim())])


def _is_mask_of(x: torch.Tensor, index: Any) -> bool:
    return (
        isinstance(index, torch.Tensor)
        and index.dtype == torch.bool
        and index.dim() > 0
        and index.shape == x.shape[: index.dim()]
    )


def select(x: torch.Tensor, index: Any) -> Any:
    """`x[index]`"""
    if not _is_mask_of(x, index) or not read(index).varies:
        return x[index]
    # Ones elsewhere keep the gradients of what follows finite.
    return _masked(torch.where(_widened(index, x), x, x.new_ones(())), index.clone())


def is_among(args: Any, kwargs: dict[str, Any]) -> bool:
    for item in (*args, *kwargs.values()):
        if type(item) is Masked or (type(item) in (list, tuple) and is_among(item, {})):
            return True
    return False


def materialize(tree: Any) -> Any:
    return pytree.tree_map_only(Masked, Masked._materialize, tree)


def _goes_with(first: Masked, item: Any) -> bool:
    if not isinstance(item, Masked):
        return not isinstance(item, (torch.Tensor, list, tuple)) or getattr(item, "ndim", 1) == 0
    same = read(item._mask) is read(first._mask) and item._whole.shape == first._whole.shape
    return same and item._picked is None


def apply(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The result of a call that needs no length, or NotImplemented."""
    name = getattr(func, "__name__", "")
    first = next((item for item in args if isinstance(item, Masked)), None)
    if first is None or first._picked is not None:
        return NotImplemented
    whole, mask = first._whole, first._mask
    if name == "__setitem__" and args[2] is first and not isinstance(args[0], Masked):
        target, index = args[:2]
        if _is_mask_of(target, index) and read(index) is read(mask) and target.shape == whole.shape:
            target.copy_(torch.where(_widened(mask, whole), whole.to(target.dtype), target))
            return None
    if name in ("sum", "mean") and len(args) == 1 and not kwargs:
        total = torch.where(_widened(mask, whole), whole, whole.new_zeros(())).sum()
        return total if name == "sum" else total / (mask.sum() * (whole.numel() // mask.numel()))
    if name not in _POINTWISE or not all(_goes_with(first, x) for x in (*args, *kwargs.values())):
        return NotImplemented

    def operand(x: torch.Tensor) -> torch.Tensor:
        """A 0-d one gets no gradient from the elements that the mask leaves out."""
        if isinstance(x, Masked):
            return x._whole
        if name in _COPIES or not x.requires_grad:
            return x
        x = x.to(whole.dtype) if whole.is_floating_point() else x
        return torch.where(_widened(mask, whole), x, x.detach())

    wholes, keywords = pytree.tree_map_only(torch.Tensor, operand, (args, kwargs))
    result = func(*wholes, **keywords)
    return first if result is whole else _masked(result, mask)
