"""Comparing results."""

from typing import Any

import torch

__all__ = ["allclose"]


def allclose(ref: Any, other: Any) -> bool:
    """`torch.allclose` over nested tuples and lists, which must have the same form."""
    if isinstance(ref, torch.Tensor):
        return (
            isinstance(other, torch.Tensor)
            and ref.shape == other.shape
            and torch.allclose(other.to(torch.float64), ref.to(torch.float64))
        )
    if not isinstance(ref, (tuple, list)):
        raise AssertionError(f"{type(ref).__name__} is not a tensor, a tuple or a list")
    return (
        isinstance(other, tuple if isinstance(ref, tuple) else list)
        and len(ref) == len(other)
        and all(map(allclose, ref, other))
    )
