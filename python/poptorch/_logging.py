"""The logger `poptorch::python`."""

import logging
import os
import sys
import time

_LEVELS = {
    "TRACE": (0, 1),
    "TRACE_ALL": (0, 1),
    "DEBUG": (1, logging.DEBUG),
    "DEBUG_IR": (1, logging.DEBUG),
    "INFO": (2, logging.INFO),
    "WARN": (3, logging.WARNING),
    "ERR": (4, logging.ERROR),
    "OFF": (6, logging.CRITICAL + 1),
}
_POPART_LEVELS = ("TRACE", "DEBUG", "INFO", "WARN", "ERR", "CRITICAL", "OFF")


class _Handler(logging.Handler):
    """Writes to whatever `sys.stderr` is at the time."""

    def emit(self, record: logging.LogRecord) -> None:
        clock = time.strftime("%H:%M:%S", time.localtime(record.created))
        head = f"[{clock}.{int(record.msecs):03}] [{record.name}] [{record.levelname.lower()}]"
        print(head, record.getMessage(), file=sys.stderr, flush=True)


logger = logging.getLogger("poptorch::python")
logger.addHandler(_Handler())


def setLogLevel(level: str | int) -> None:
    """TRACE (0), DEBUG (1), INFO (2), WARN (3), ERR (4) or OFF (6), by name or number."""
    for name, (number, threshold) in _LEVELS.items():
        if str(level) in (name, str(number)):
            logger.setLevel(threshold)
            return
    raise ValueError(f"Unknown log level {level!r}: the levels are {', '.join(_LEVELS)}")


def setPopartLogLevel(level: str) -> None:
    """Only checks the name, since the library logs nothing."""
    if level not in _POPART_LEVELS:
        raise ValueError(f"Unknown log level {level!r}: the levels are {', '.join(_POPART_LEVELS)}")


setLogLevel(os.environ.get("POPTORCH_LOG_LEVEL") or "WARN")
