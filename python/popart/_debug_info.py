"""The file that says where in a program each node and tensor was made."""

import atexit
import json
import os
from typing import Any

from abele import _core

from ._errors import popart_exception, translated
from ._logging import calling_frame

__all__ = ["closePoplarDebugInfo", "initializePoplarDebugInfo"]


class _Recording:
    def __init__(self, path: str) -> None:
        self.path = path
        self.contexts: list[dict[str, Any]] = []
        self.strings: dict[str, int] = {}

    def index(self, text: str) -> int:
        return self.strings.setdefault(text, len(self.strings))

    def write(self) -> None:
        text = json.dumps({"contexts": self.contexts, "stringTable": list(self.strings)})
        with translated():
            _core.save_bytes((text.encode(),), os.fsencode(self.path))


_open: list[_Recording] = []


def initializePoplarDebugInfo(filename: str | os.PathLike[str], format: str = "json") -> None:
    """Record what builders add from now on, until `closePoplarDebugInfo` or the program's end."""
    if format != "json":
        raise popart_exception(f"the format of debug information must be 'json', not {format!r}")
    closePoplarDebugInfo()
    recording = _Recording(os.path.abspath(filename))
    recording.write()
    _open.append(recording)


@atexit.register
def closePoplarDebugInfo() -> None:
    """Writes the file that `initializePoplarDebugInfo` began."""
    if _open:
        _open.pop().write()


def record(category: str, **facts: Any) -> None:
    """Add a context with the program's own file, function and line, if a file is open."""
    for recording in _open:
        frame = calling_frame()[0]
        location = {
            "fileName": recording.index(frame.f_code.co_filename),
            "functionName": recording.index(frame.f_code.co_name),
            "lineNumber": frame.f_lineno,
        }
        recording.contexts.append(
            {
                "id": len(recording.contexts) + 1,
                "layer": "popartbuilder",
                "category": category,
                "location": location,
                **facts,
            }
        )
