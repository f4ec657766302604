"""The option groupNormStridedChannelGrouping, which puts channel c into group c mod groups."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode


def _regrouped(x: Any, axis: int, stride: int) -> Any:
    """Brings together the channels that are `stride` apart."""
    if x is None:
        return None
    return x.unflatten(axis, (-1, stride)).transpose(axis, axis + 1).flatten(axis, axis + 1)


def _group_norm(
    input: torch.Tensor,
    num_groups: int,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Any:
    scale, shift = (_regrouped(x, 0, num_groups) for x in (weight, bias))
    y = torch.group_norm(_regrouped(input, 1, num_groups), num_groups, scale, shift, eps)
    return _regrouped(y, 1, input.shape[1] // num_groups)


class StridedGroups(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_norm = func in (torch.group_norm, torch.nn.functional.group_norm)
        return (_group_norm if is_norm else func)(*args, **(kwargs or {}))
