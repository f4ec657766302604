"""The file of `PoplarExecutor.save`.

It holds the compiled programs, and what they are made from: loading captures the module again, and
compiles where no program suits this machine. It is a line with the version, a pickle and a
checksum. Load only files that you trust.
"""

import os
import pickle
import zlib
from dataclasses import dataclass
from typing import Any, BinaryIO

import torch

from abele import _core

from ._impl import require
from ._logging import logger
from .options import Options
from .poptorch_core import Error

VERSION = "3.4.0+abele"

_MAGIC = b"poptorch executor "
_CHECKSUM_BYTES = 4


@dataclass
class Saved:
    options: Options
    trains: bool
    example: tuple[tuple[Any, ...], dict[str, Any]]
    rng_state: list[int] | None
    groupings: dict[str, list[int]]
    module: torch.nn.Module | None
    optimizer: torch.optim.Optimizer | None
    executable: bytes


class VersionMismatch(Exception):
    """The file is from another version, or is none of ours."""


def _checksum(file: BinaryIO, size: int) -> bytes:
    """Of the first `size` bytes, after which it leaves the file."""
    file.seek(0)
    value = 0
    while piece := file.read(min(size - file.tell(), 1 << 24)):
        value = zlib.crc32(piece, value)
    return value.to_bytes(_CHECKSUM_BYTES, "little")


class _Pieces:
    """A file for the pickler. That holds on to the large pieces itself, so they cost nothing."""

    def __init__(self) -> None:
        self.all: list[bytes] = []
        self.checksum = 0

    def write(self, piece: Any) -> None:
        self.all.append(bytes(piece.raw() if isinstance(piece, pickle.PickleBuffer) else piece))
        self.checksum = zlib.crc32(self.all[-1], self.checksum)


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
    pieces = _Pieces()
    pieces.write(_MAGIC + VERSION.encode() + b"\n")
    pickle.dump(saved, pieces, protocol=5)
    pieces.write(pieces.checksum.to_bytes(_CHECKSUM_BYTES, "little"))
    _core.save_bytes(tuple(pieces.all), os.fsencode(path))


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
        if _checksum(file, os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES) != file.read():
            raise Error(f"Invalid file {filename}: it is damaged, as its checksum does not match")
        file.seek(len(head))
        return pickle.load(file)  # type: ignore[no-any-return]
