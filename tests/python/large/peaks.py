"""Resident memory, as the kernel counts it."""

import contextlib
import gc
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20


def resident_bytes(field: str = "VmRSS") -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


@dataclass
class Growth:
    peak: int = 0
    left: int = 0


@contextlib.contextmanager
def growth() -> Iterator[Growth]:
    """What a block adds, at most and in the end."""
    from abele import _core  # a process that measures PyTorch alone does without

    gc.collect()
    _core.trim_heap()
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again
    found, before = Growth(), resident_bytes()
    yield found
    _core.trim_heap()
    found.peak, found.left = resident_bytes("VmHWM") - before, resident_bytes() - before
