"""Arrays in mapped files without names, which take memory only while they are read."""

import numpy as np

from . import _core
from ._arrays import Array

# A smaller array is not worth a file.
MIN_BYTES = 64 << 10

# Copies of a session's state stay in memory, where they are quicker, until it is this large.
LARGE_STATE_BYTES = 256 << 20


def spilled(array: Array) -> Array:
    """A writable copy in a file, or the array itself if it is small or the disk has no room."""
    if array.nbytes < MIN_BYTES:
        return array
    copy = _core.spill(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    return array if copy is None else np.frombuffer(copy, array.dtype).reshape(array.shape)
