"""PopART's loggers, and the package's own warnings."""

import os
import sys
import warnings
from types import FrameType

from abele._errors import printable

from ._errors import popart_exception

__all__ = ["Logger", "getLogger"]

_LEVELS = ("TRACE", "DEBUG", "INFO", "WARN", "ERR", "CRITICAL", "OFF")

# By a logger's name. "all" stands for those that have no level of their own.
_thresholds = {"all": "WARN"}


class Logger:
    """Writes a program's messages to standard error. The library itself logs nothing."""

    def __init__(self, name: str = "all") -> None:
        self._name = name

    def setLevel(self, level: str) -> None:
        """One of TRACE, DEBUG, INFO, WARN, ERR, CRITICAL and OFF. On "all" it holds for all."""
        if level not in _LEVELS:
            raise popart_exception(f"the level {level!r} is none of {', '.join(_LEVELS)}")
        if self._name == "all":
            _thresholds.clear()
        _thresholds[self._name] = level

    def debug(self, message: str) -> None:
        """Writes a line if the level is DEBUG or lower."""
        self._log("DEBUG", message)

    def info(self, message: str) -> None:
        """Writes a line if the level is INFO or lower."""
        self._log("INFO", message)

    def warn(self, message: str) -> None:
        """Writes a line if the level is WARN, as it is at first, or lower."""
        self._log("WARN", message)

    def error(self, message: str) -> None:
        """Writes a line if the level is ERR or lower."""
        self._log("ERR", message)

    def critical(self, message: str) -> None:
        """Writes a line unless the level is OFF."""
        self._log("CRITICAL", message)

    def _log(self, level: str, message: str) -> None:
        if _LEVELS.index(level) >= _LEVELS.index(_thresholds.get(self._name, _thresholds["all"])):
            print(f"popart:{self._name} {level}: {message}", file=sys.stderr)


def getLogger(name: str = "all") -> Logger:
    """The logger of this name."""
    return Logger(name)


def calling_frame() -> tuple[FrameType, int]:
    """The nearest frame outside this package, and how many frames lie before it."""
    frame, depth = sys._getframe(), 0
    while frame.f_back and os.path.dirname(frame.f_code.co_filename) == os.path.dirname(__file__):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def warn(text: str) -> None:
    """A RuntimeWarning that points at the program's own line."""
    warnings.warn(printable(text), RuntimeWarning, stacklevel=calling_frame()[1])
