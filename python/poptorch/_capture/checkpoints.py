"""`torch.utils.checkpoint`. Its function runs once, and its nodes are marked for recomputation."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch.utils.checkpoint

from .recorder import is_capturing, recorder

_MODULE: Any = torch.utils.checkpoint
_ORIGINAL = _MODULE._checkpoint_without_reentrant_generator


def region() -> AbstractContextManager[None]:
    graph = recorder().graph
    return graph.marked({"__recompute_region": len(graph.nodes) + 1})


def _around() -> Iterator[None]:
    with region():
        yield


def _without_reentrance(*args: Any, **kwargs: Any) -> Any:
    """`checkpoint` steps the result once before its function, and once after."""
    return _around() if is_capturing() else _ORIGINAL(*args, **kwargs)


def hook() -> None:
    _MODULE._checkpoint_without_reentrant_generator = _without_reentrance


def unhook() -> None:
    _MODULE._checkpoint_without_reentrant_generator = _ORIGINAL
