"""Small helpers, some of which programs reach for by these names."""

import contextlib
from collections.abc import Iterator
from typing import TypeVar

import abele

from .poptorch_core import Error, isCompilingWithDispatcher

_T = TypeVar("_T")


def createPoptorchError(msg: str) -> Error:
    """A `poptorch.Error` with this message."""
    return Error(msg)


def isRunningOnIpu() -> bool:
    """True only while `forward` is being captured."""
    return isCompilingWithDispatcher()


def isDispatchTracing() -> bool:
    """As `isRunningOnIpu`."""
    return isCompilingWithDispatcher()


def _restoreWrapperIfNecessary(obj: _T) -> _T:
    """Named by files that PopTorch pickled."""
    return obj


def require(condition: object, message: str) -> None:
    """An AssertionError, as PopTorch raises, that `python -O` does not remove."""
    if not condition:
        raise AssertionError(message)


def from_core(error: abele.Error) -> Error:
    """The library's error as PopTorch's."""
    return Error(str(error), "poptorch_cpp_error")


@contextlib.contextmanager
def translated_errors() -> Iterator[None]:
    try:
        yield
    except abele.Error as error:
        raise from_core(error) from error


def ipuHardwareIsAvailable(num_ipus: int = 1) -> bool:
    """There is no IPU. Models run on the CPU without one."""
    return False


def ipuHardwareVersion() -> int:
    """Raises, since there is no IPU."""
    raise AssertionError("No IPU hardware available: Abele runs on the CPU")
