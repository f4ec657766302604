"""The processes that an MPI launcher has started together."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from . import _core
from ._arrays import Array, ArrayLike, to_tensor
from ._errors import choose


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


@dataclass(frozen=True)
class Job:
    """This process among its ranks. `Job()` is a process alone.

    All ranks must call the methods in the same order, with arrays of one size and type. Each
    returns a new array.
    """

    _handle: object = field(default=None, repr=False)
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1

    def split(self, color: int, key: int = 0) -> Job:
        """The job of the ranks that give the same `color`, in the order of `key`."""
        return Job(*_core.job_split(self, color, key))

    def barrier(self) -> None:
        """Wait until all ranks are here."""
        _core.job_barrier(self)

    def broadcast(self, array: ArrayLike, root: int = 0) -> Array:
        """The array of rank `root`."""
        result = to_tensor(None, array)[2].copy()
        _core.job_broadcast(self, _bytes_of(result), root)
        return result

    def all_gather(self, array: ArrayLike) -> Array:
        """The arrays of all ranks, along a new first axis."""
        own = to_tensor(None, array)[2]
        result = np.empty((self.size, *own.shape), own.dtype)
        result[self.rank] = own
        _core.job_all_gather(self, _bytes_of(result))
        return result

    def all_reduce(self, array: ArrayLike, op: Literal["sum", "min", "max"] = "sum") -> Array:
        """The arrays of all ranks, combined element by element."""
        how = choose("op", op, ("sum", "min", "max"))
        _, code, own = to_tensor(None, array)
        result = own.copy()
        _core.job_all_reduce(self, _bytes_of(result), code, how)
        return result


@functools.cache
def join() -> Job:
    """The launcher's job, or without one a process alone. The first call waits for all ranks."""
    return Job(*_core.job_join())
