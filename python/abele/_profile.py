"""Profiles: their records, and the files that `popart` and `poptorch` keep up to date."""

import atexit
import os
import re
import warnings
import weakref
from collections.abc import Mapping
from typing import NamedTuple

from . import _core
from ._errors import Error, InvalidError
from ._launch import launch


class KernelTime(NamedTuple):
    """One kernel of a profile. Its figures are those of one run."""

    work: str
    """Its first primitive, the operands' shapes, and what is fused with it."""
    layer: str
    """The name of the model's node that it is counted under."""
    part: str
    """Of the step: "forward", "recomputed", "backward" or "update"."""
    seconds: float
    flops: float
    bytes: float
    """Of its operands and results."""
    live_bytes: int
    """Of all activations and gradients while it runs."""


def kernel_times(session: object) -> list[KernelTime]:
    return [KernelTime(*kernel) for kernel in _core.session_profile(session)]


def engine_options(own: Mapping[str, object]) -> dict[str, object]:
    """Poplar's options. Those of the environment override a program's own."""
    text = os.environ.get("POPLAR_ENGINE_OPTIONS", "").strip() or "{}"
    import json  # here, to keep `import abele` light

    try:
        return {**own, **json.loads(text)}
    except (ValueError, TypeError):
        raise InvalidError(
            f"POPLAR_ENGINE_OPTIONS must be a JSON object, not {text!r:.80}"
        ) from None


def is_on(options: Mapping[str, object], key: str) -> bool:
    return str(options.get(key)).lower() == "true"


def report_folder(options: Mapping[str, object]) -> str | None:
    """Where these engine options ask for a report, if they do."""
    switches = [key for key in options if re.match(r"autoReport\.(all$|output.*Profile$)", key)]
    folder = options.get("autoReport.directory")
    wanted = any(is_on(options, key) for key in switches) if switches else folder is not None
    return os.path.abspath(str(folder or ".")) if wanted else None


class AutoReport:
    """The page and the trace of one model, in a folder.

    They are written after its calls number 1, 2, 4, 8 and so on, and when its session or the
    process ends.
    """

    def __init__(self, folder: str, name: str) -> None:
        self._session: object = None
        self._calls = self._written_calls = 0
        self._process = os.getpid()
        self._title = name.encode(errors="replace")
        stem = re.sub(r"[^\w-]+", "_", name)[:50] or "model"
        if launch().size > 1:
            stem += f".rank{launch().rank}"
        self._path, copies = os.path.join(folder, stem), 1
        while _reports.setdefault(self._path, self) is not self:
            copies += 1
            self._path = os.path.join(folder, f"{stem}-{copies}")
        os.makedirs(folder, exist_ok=True)
        _core.check_writable(os.fsencode(f"{self._path}.html"))

    def follow(self, session: object) -> None:
        """Finish with the session so far, and profile this one, unless it is None."""
        self.write()
        self._session, self._calls, self._written_calls = session, 0, 0
        if session is not None:
            _core.session_set_profiling(session, True)

    def count_call(self) -> None:
        self._calls += 1
        if self._calls.bit_count() == 1:
            self.write()

    def write(self) -> None:
        """A report that cannot be written is not worth ending a training for."""
        if self._written_calls == self._calls or self._process != os.getpid():
            return
        self._written_calls = self._calls
        page, trace = (os.fsencode(self._path + suffix) for suffix in (".html", ".trace.json"))
        try:
            _core.session_save_profile(self._session, page, trace, self._title)
        except Error as error:
            warnings.warn(f"the profile was not written: {error}", RuntimeWarning, stacklevel=2)

    __del__ = write


_reports: weakref.WeakValueDictionary[str, AutoReport] = weakref.WeakValueDictionary()


@atexit.register
def _write_all() -> None:
    for report in list(_reports.values()):
        report.write()
