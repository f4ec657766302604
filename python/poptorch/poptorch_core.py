"""What programs import from PopTorch's compiled module: the errors, and whether it is capturing."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

__all__ = ["Error", "RecoverableError", "UnrecoverableError", "isCompilingWithDispatcher"]


class Error(Exception):
    """The base of PopTorch's errors. Its text is `'<type>': <message>`."""

    def __init__(self, message: str = "", type: str = "poptorch_py_error", location: str = ""):
        super().__init__(message)
        self.message = message
        self.type = type
        self.location = location

    def __str__(self) -> str:
        return f"'{self.type}': {self.message}"


class RecoverableError(Error):
    """An IPU fault that `recovery_action` would have cleared. No CPU raises it."""

    recovery_action = ""


class UnrecoverableError(Error):
    """An IPU fault that nothing would have cleared. No CPU raises it."""


class _Compiling(threading.local):
    options: Any = None


_compiling = _Compiling()


def isCompilingWithDispatcher() -> bool:
    """Whether this thread is inside a `forward` that is being captured."""
    return _compiling.options is not None


def options_in_capture() -> Any:
    """The options of the executor that is capturing on this thread, or None."""
    return _compiling.options


@contextlib.contextmanager
def capturing(options: Any) -> Iterator[None]:
    """Marks this thread as capturing or, with None, as running ordinary code."""
    before, _compiling.options = _compiling.options, options
    try:
        yield
    finally:
        _compiling.options = before
