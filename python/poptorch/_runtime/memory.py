"""The options of class M, as the core takes them."""

from abele import _memory
from abele._options import Memory, Offloading

from .._impl import require
from .._strategies import _PhasedExecution
from ..enums import Liveness
from ..options import Options

# How TensorLocations names each of _memory.KINDS.
_KINDS = ("weight", "optimizer", "accumulator", "activation")
_MIN_ELEMENTS = 2
_LEAST_ROOMY_PROPORTION = 0.2


def _phased_kinds(options: Options) -> int:
    strategy = options._execution_strategy
    if not isinstance(strategy, _PhasedExecution):
        return 0
    rests = strategy._tensors_liveness != Liveness.AlwaysLive
    return _memory.WEIGHTS | _memory.OPTIMIZER | (_memory.ACTIVATIONS if rests else 0)


def _offloading(options: Options) -> Offloading:
    """A location that the user has set wins over the strategy."""
    kinds, given = _phased_kinds(options), options.TensorLocations.toDict()
    locations = [given.get(f"location_{name}", {}) for name in _KINDS]
    for kind, location in zip(_memory.KINDS, locations, strict=True):
        if "onChip" in location:
            kinds = kinds & ~kind if location["onChip"] else kinds | kind
    least = tuple(location.get("minElementsForOffChip", _MIN_ELEMENTS) for location in locations)
    return Offloading(kinds, min_elements=least)


def disabled_passes(options: Options) -> str | None:
    """With little memory for scratch, those that speed up products and convolutions with it."""
    least = min(options.available_memory_proportion.values(), default=1)
    return "merge,pack,winograd" if least < _LEAST_ROOMY_PROPORTION else None


def memory_options(options: Options) -> Memory:
    backend = options._Popart.options
    mode = int(backend.get("autoRecomputation", 0))
    require(
        0 <= mode < len(_memory.POPART_RECOMPUTATIONS),
        f"autoRecomputation must be from 0 to 4, but is {mode}",
    )
    return Memory(
        budget=options.memory_budget,
        recomputation=_memory.POPART_RECOMPUTATIONS[mode],
        batch_slices=int(backend.get("batchSerializationSettings.factor", 0)),
        offload=_offloading(options),
    )
