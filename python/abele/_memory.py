"""The numbers of abele/memory.h."""

import os
from collections.abc import Iterable

from ._arrays import Path
from ._errors import choose
from ._optimizers import Offloading

WEIGHTS, OPTIMIZER, ACCUMULATORS, ACTIVATIONS = KINDS = 1, 2, 4, 8
_KIND_NAMES = ("weights", "optimizer", "accumulators", "activations", "all")

# For each of PopART's RecomputationType.
POPART_RECOMPUTATIONS = (0, 2, 1, 3, 4)


def offloading(names: str | Iterable[str], folder: Path | None) -> Offloading:
    kinds = 0
    for name in [names] if isinstance(names, str) else names:
        kinds |= (*KINDS, sum(KINDS))[choose("offload", name, _KIND_NAMES)]
    return Offloading(kinds, folder=None if folder is None else os.fsencode(folder))
