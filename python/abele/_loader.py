"""Iterables of batches, such as a torch DataLoader, as loaders of the training loop."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any

from ._arrays import TensorIn
from ._errors import InvalidError

_END = object()


def _is_array(value: object) -> bool:
    return any(hasattr(value, name) for name in ("__array__", "__dlpack__", "__array_interface__"))


def _is_batch(value: object) -> bool:
    if isinstance(value, (list, tuple)) and value:
        return _is_batch(value[0]) or (_is_array(value[0]) and getattr(value[0], "ndim", 1) > 0)
    return isinstance(value, Mapping)


def holds_batches(data: object) -> bool:
    """Whether `data` is an iterable of batches, and not arrays or the path of some."""
    if isinstance(data, (list, tuple)):
        return bool(data) and all(_is_batch(item) for item in data)
    if isinstance(data, (str, bytes, os.PathLike, Mapping, memoryview)) or _is_array(data):
        return False
    # Python also iterates over what has only indices, such as a torch Dataset.
    return isinstance(data, Iterable) or hasattr(type(data), "__getitem__")


class Loader:
    """The function of an abele_loader. `convert` turns a batch into tensors."""

    def __init__(
        self, batches: Iterable[Any], convert: Callable[[Any], list[TensorIn]], epochs: int
    ) -> None:
        if isinstance(batches, Iterator) and epochs > 1:
            raise InvalidError(
                f"{batches!r:.80} can be gone through only once, but there are {epochs} epochs; "
                "pass something that starts anew, such as a list or a DataLoader"
            )
        self._batches = batches
        self._convert = convert
        self._iterator: Iterator[Any] = iter(())
        self._taken = 0
        try:
            self.length = len(batches) if isinstance(batches, Sized) else 0
        except TypeError:  # as a DataLoader raises over a data set that has no length
            self.length = 0

    def __call__(self, epoch: int, index: int) -> list[TensorIn]:
        if index == 0:
            self._begin(epoch)
        batch = _END
        while self._taken <= index:
            batch = next(self._iterator, _END)
            self._taken += 1
        if batch is _END:
            return []
        tensors = self._convert(batch)
        if not tensors:
            raise InvalidError(f"batch {index + 1} of epoch {epoch} has no arrays: {batch!r:.80}")
        return tensors

    def _begin(self, epoch: int) -> None:
        # A DistributedSampler repeats its order unless it is told the epoch.
        for owner in self._batches, getattr(self._batches, "sampler", None):
            if set_epoch := getattr(owner, "set_epoch", None):
                set_epoch(epoch - 1)
                break
        self._iterator = iter(self._batches)
        self._taken = 0
