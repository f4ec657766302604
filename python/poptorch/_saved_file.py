"""The file of `PoplarExecutor.save`.

Compiling is quick, and a program is for one machine's instruction set. So the file holds what the
program is made from, and loading captures and compiles again. It is a pickle: load only files that
you trust.
"""

import os
import pickle
import tempfile
from dataclasses import dataclass
from typing import Any

import torch

from ._impl import require
from ._logging import logger
from .options import Options
from .poptorch_core import Error

VERSION = "3.4.0+abele"

_MAGIC = b"poptorch executor "


@dataclass
class Saved:
    options: Options
    trains: bool
    example: tuple[tuple[Any, ...], dict[str, Any]]
    rng_state: list[int] | None
    groupings: dict[str, list[int]]
    module: torch.nn.Module | None
    optimizer: torch.optim.Optimizer | None


class VersionMismatch(Exception):
    """The file is from another version, or is none of ours."""


def write(filename: str | os.PathLike[str], saved: Saved) -> None:
    """Atomically, so that a failure leaves an earlier file as it was."""
    path = os.fspath(filename)
    if os.path.isdir(path):
        path = os.path.join(path, "model.poptorch")
        logger.warning("%s is a directory, so the model is saved as %s", filename, path)
    folder = os.path.dirname(os.path.abspath(path))
    try:
        os.makedirs(folder, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        require(False, f"cannot save to {path}: {folder} is not a directory")
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft = os.path.join(scratch, "draft")
        with open(draft, "wb") as file:
            file.write(_MAGIC + VERSION.encode() + b"\n")
            pickle.dump(saved, file, protocol=5)
        os.replace(draft, path)


def read(filename: str | os.PathLike[str]) -> Saved:
    with open(filename, "rb") as file:
        head = file.readline(200)
        if not head.startswith(_MAGIC):
            raise Error(f"Invalid file {filename}: it was not written by PoplarExecutor.save")
        version = head.removeprefix(_MAGIC).strip().decode(errors="replace")
        if version != VERSION:
            raise VersionMismatch(
                f"PopTorch version mismatch: the file is from {version}, and this is {VERSION}"
            )
        try:
            return pickle.load(file)  # type: ignore[no-any-return]
        except (pickle.UnpicklingError, EOFError) as error:
            raise Error(f"Invalid file {filename}: it is damaged ({error})") from error
