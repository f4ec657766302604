"""One exception for each status of the C API."""

import threading
from collections.abc import Sequence

# Control characters, and marks that reorder text.
_STEERING = dict.fromkeys(
    (*range(0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A)), "?"
)


def printable(text: str) -> str:
    """A message in which no name from a model can steer a terminal."""
    return text.translate(_STEERING)


class Error(Exception):
    """The base of Abele's errors."""

    __module__ = "abele"

    def __str__(self) -> str:
        return printable(super().__str__())


class InvalidError(Error, ValueError):
    """An argument, a model or data is wrong."""

    __module__ = "abele"


class UnsupportedError(Error, NotImplementedError):
    """The request is valid, but beyond what Abele does."""

    __module__ = "abele"


class FileError(Error, OSError):
    """A file could not be read or written."""

    __module__ = "abele"


class OutOfMemoryError(Error, MemoryError):
    """Memory ran out."""

    __module__ = "abele"


class NotFiniteError(Error, FloatingPointError):
    """The loss of a step is NaN or infinite. That step changed no weight."""

    __module__ = "abele"


class NeedsDataError(Error):
    """A shape depends on the data, and the call was given none."""

    __module__ = "abele"


_BY_STATUS = (
    Error,
    InvalidError,
    UnsupportedError,
    FileError,
    OutOfMemoryError,
    NotFiniteError,
    NeedsDataError,
    Error,  # the session is busy
    Error,  # another rank was interrupted
)


class _Pending(threading.local):
    """What a custom operator has raised on this thread, until the library reports its failure."""

    error: BaseException | None = None
    summary = ""


pending = _Pending()


def from_status(status: int, message: str) -> BaseException:
    """The exception that the extension raises for an abele_status."""
    cause, pending.error = pending.error, None
    error = _BY_STATUS[status](message)
    if cause is None or pending.summary not in message:
        return error
    if not isinstance(cause, Exception):  # such as Ctrl-C
        return cause
    error.__cause__ = cause
    return error


def suggestion(value: str, choices: Sequence[str]) -> str:
    """The end of a message that names the nearest choice, or "" if none is near."""
    from difflib import get_close_matches  # here, to keep the package's import short

    near = get_close_matches(value.lower(), choices, 1)
    return f"; did you mean {near[0]!r}?" if near else ""


def choose(what: str, value: str, choices: Sequence[str]) -> int:
    """The position of a value among the names of a C enumeration."""
    if value not in choices:
        hint = suggestion(str(value), choices)
        raise InvalidError(f"{what} is {value!r}, but must be one of {', '.join(choices)}{hint}")
    return choices.index(value)
