"""The numbers of abele/memory.h."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Iterable

from . import _core
from ._arrays import Path
from ._errors import InvalidError, choose
from ._options import Offloading

WEIGHTS, OPTIMIZER, ACCUMULATORS, ACTIVATIONS = KINDS = 1, 2, 4, 8
_KIND_NAMES = ("weights", "optimizer", "accumulators", "activations", "all")

# For each of PopART's RecomputationType.
POPART_RECOMPUTATIONS = (0, 2, 1, 3, 4)


def budget_bytes(budget: int | str | None) -> int:
    """The core's number for bytes, for a size such as "6GiB", or for None."""
    if budget is None:
        return 0
    if isinstance(budget, str):
        return _core.parse_bytes(budget)
    if isinstance(budget, bool) or not 0 < operator.index(budget) <= sys.maxsize:
        raise InvalidError(f"a memory budget is a positive number of bytes, not {budget!r}")
    return operator.index(budget)


def offloading(names: str | Iterable[str], folder: Path | None) -> Offloading:
    kinds = 0
    for name in [names] if isinstance(names, str) else names:
        kinds |= (*KINDS, sum(KINDS))[choose("offload", name, _KIND_NAMES)]
    return Offloading(kinds, folder=None if folder is None else os.fsencode(folder))
