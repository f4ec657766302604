"""Joining and cutting batches: tensors nested in tuples, lists and mappings."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from .poptorch_core import Error


def _is_column(value: Any) -> bool:
    """Collation leaves strings and the like as a list, with an item for each row."""
    return isinstance(value, (list, tuple)) and all(isinstance(v, (str, bytes)) for v in value)


def map_leaves(function: Callable[..., Any], *batches: Any) -> Any:
    """A batch like the first, of `function` of the leaves that lie at one place in all."""
    first = batches[0]
    if isinstance(first, Mapping):
        items = {key: map_leaves(function, *(batch[key] for batch in batches)) for key in first}
        try:
            return type(first)(items)  # type: ignore[call-arg]
        except TypeError:
            return items
    if isinstance(first, (list, tuple)) and not _is_column(first):
        parts = [map_leaves(function, *leaves) for leaves in zip(*batches, strict=True)]
        return type(first)(*parts) if hasattr(first, "_fields") else type(first)(parts)
    return function(*batches)


def _join(*leaves: Any) -> Any:
    if isinstance(leaves[0], torch.Tensor):
        return torch.cat([leaf if leaf.dim() else leaf[None] for leaf in leaves])
    if _is_column(leaves[0]):
        return type(leaves[0])(item for leaf in leaves for item in leaf)
    if leaves[0] is None:
        return None
    raise Error(f"batches that hold a {type(leaves[0]).__name__} cannot be joined along dim 0")


def concatenate(batches: Sequence[Any]) -> Any:
    return batches[0] if len(batches) == 1 else map_leaves(_join, *batches)


def _row_count(batch: Any) -> int:
    leaves: list[Any] = []
    map_leaves(leaves.append, batch)
    counts = {len(leaf) for leaf in leaves if leaf is not None}
    if len(counts) != 1:
        raise Error(f"to be rebatched, the tensors of a batch need one row count, not {counts}")
    return counts.pop()


def _rows(batch: Any, rows: slice) -> Any:
    return map_leaves(lambda leaf: None if leaf is None else leaf[rows], batch)


def rebatch(batches: Iterable[Any], size: int, drop_last: bool) -> Iterator[Any]:
    """The same rows, `size` at a time."""
    held: list[Any] = []
    count = 0
    for batch in batches:
        held.append(batch)
        count += _row_count(batch)
        while count >= size:
            joined = concatenate(held)
            yield _rows(joined, slice(size))
            count -= size
            held = [_rows(joined, slice(size, None))] if count else []
    if count and not drop_last:
        yield concatenate(held)


def combine(batches: Iterable[Any], count: int, drop_last: bool) -> Iterator[Any]:
    """Every `count` batches as one."""
    held = []
    for batch in batches:
        held.append(batch)
        if len(held) == count:
            yield concatenate(held)
            held = []
    if held and not drop_last:
        yield concatenate(held)
