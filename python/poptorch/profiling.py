"""Tracepoints. They appear as ranges in `torch.profiler`, and otherwise do nothing."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from .poptorch_core import isCompilingWithDispatcher

__all__ = ["Channel"]

_T = TypeVar("_T")


class Channel:
    """A named group of tracepoints."""

    def __init__(self, name: str) -> None:
        self._name = name

    def tracepoint(self, name: str) -> contextlib.AbstractContextManager[Any]:
        """A context manager around a range named `<channel>.<name>`."""
        if isCompilingWithDispatcher():
            return contextlib.nullcontext()
        return torch.profiler.record_function(f"{self._name}.{name}")

    def instrument(self, obj: _T, *methods: str) -> _T:
        """Puts a tracepoint around these methods of one object."""
        for name in methods:
            setattr(obj, name, self._traced(name, getattr(obj, name)))
        return obj

    def _traced(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def traced(*args: Any, **kwargs: Any) -> Any:
            with self.tracepoint(name):
                return method(*args, **kwargs)

        return traced
