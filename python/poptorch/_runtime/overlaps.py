"""Different tensors of a module that lie in the same memory. The device has a copy of each, so the
download of one would overwrite the other."""

from collections.abc import Collection, Mapping

import torch

from .._logging import logger


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def separate(tensors: Mapping[str, torch.Tensor], changed: Collection[str]) -> None:
    """Gives memory of its own to one of any two that overlap, unless neither is `changed`."""
    spans = sorted(
        (*_span(x), name) for name, x in tensors.items() if x.layout == torch.strided and x.numel()
    )
    earlier: list[tuple[int, str]] = []  # those that reach this far, with their ends
    for start, end, name in spans:
        earlier = [item for item in earlier if item[0] > start]
        other = next((x for _, x in earlier if x in changed or name in changed), None)
        if other is None:
            earlier.append((end, name))
            continue
        logger.warning(
            "%s and %s share memory, but are two tensors, and now get separate values. To tie "
            "them, use one tensor for both.",
            other,
            name,
        )
        tensors[name].data = tensors[name].detach().clone()


def repeats_elements(tensor: torch.Tensor) -> bool:
    """As the results of `expand` and `meshgrid` do. PyTorch refuses to write into those."""
    return any(n > 1 and step == 0 for n, step in zip(tensor.shape, tensor.stride(), strict=True))
