"""A session's compiled programs as bytes, for the file of `PoplarExecutor.save`."""

import os
import pathlib
import tempfile

import abele
from abele import _core

from .._logging import logger


def export(handle: object) -> bytes:
    """Empty while compiling has to wait for data."""
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "executable")
        try:
            _core.session_executable(handle, os.fsencode(path), False)
        except abele.InvalidError:
            return b""
        return path.read_bytes()


def offer(handle: object, executable: bytes) -> None:
    """The session takes the programs that suit it, and compiles the others."""
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "executable")
        path.write_bytes(executable)
        try:
            _core.session_executable(handle, os.fsencode(path), True)
        except abele.UnsupportedError:
            logger.warning("the saved executable is from another build, so the model is compiled")
