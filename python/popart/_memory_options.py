"""The options of class M, as the core takes them."""

import math

from abele import _memory
from abele._options import Memory, Offloading

from ._enums import ExecutionPhaseIOSchedule, MergeVarUpdateType, TensorStorage
from ._errors import popart_exception
from ._options import SessionOptions, TensorLocation, TensorLocationSettings

# How the options name each of _memory.KINDS.
_KINDS = ("weight", "optimizerState", "accumulator", "activation")
_KERNELS_OF_A_CALL = 8
_ALL_BYTES = 1 << 62


def location_settings(options: SessionOptions) -> list[TensorLocationSettings]:
    return [getattr(options, f"{kind}TensorLocationSettings") for kind in _KINDS]


def _is_off_chip(id: object, location: object) -> bool:
    if not isinstance(id, str) or not isinstance(location, TensorLocation | TensorStorage):
        raise popart_exception(
            "tensorLocationSettingsOverride maps the id of a tensor to a TensorLocation, not "
            f"{id!r:.80} to {location!r:.80}"
        )
    return bool(getattr(location, "storage", location) == TensorStorage.OffChip)


def offloading(options: SessionOptions) -> Offloading:
    phases, settings = options.executionPhaseSettings, location_settings(options)
    kinds = _memory.WEIGHTS | _memory.OPTIMIZER if phases.phases > 1 else 0
    on_demand = 0
    for name, kind, own in zip(_KINDS, _memory.KINDS, settings, strict=True):
        if own.location.storage == TensorStorage.OffChip:
            kinds |= kind
        if getattr(phases, f"{name}IOSchedule") == ExecutionPhaseIOSchedule.OnDemand:
            on_demand |= kind
    named = {id: _is_off_chip(id, at) for id, at in options.tensorLocationSettingsOverride.items()}
    return Offloading(
        kinds,
        on_demand,
        tuple(own.minElementsForOffChip for own in settings),
        [id for id, off_chip in named.items() if off_chip],
        [id for id, off_chip in named.items() if not off_chip],
    )


def offloads_weights(options: SessionOptions) -> bool:
    wish = offloading(options)
    return bool(wish.kinds & _memory.WEIGHTS or wish.tensors)


def _outline_threshold(options: SessionOptions) -> float:
    """Without pruning by cost, every repeated kernel is worth a call."""
    if math.isnan(options.outlineThreshold):
        raise popart_exception("outlineThreshold is NaN")
    if not options.enableOutlining:
        return math.inf
    threshold = float(options.outlineThreshold)
    if not options.enableOutliningCopyCostPruning:
        return max(threshold, 1)
    return 0 if threshold == 1 else max(_KERNELS_OF_A_CALL * threshold, 1)


def _merged_update_bytes(options: SessionOptions) -> int:
    if options.mergeVarUpdate == MergeVarUpdateType.Off:
        return 0
    if options.mergeVarUpdate == MergeVarUpdateType.All:
        return _ALL_BYTES
    return int(min(max(options.mergeVarUpdateMemThreshold, 0), _ALL_BYTES))


def memory(options: SessionOptions) -> Memory:
    return Memory(
        budget=options.memoryBudget,
        recomputation=_memory.POPART_RECOMPUTATIONS[int(options.autoRecomputation)],
        batch_slices=options.batchSerializationSettings.factor,
        offload=offloading(options),
        outline_threshold=_outline_threshold(options),
        merged_update_bytes=_merged_update_bytes(options),
    )


def disabled_passes(options: SessionOptions) -> str | None:
    names = [] if options.enableConstantFoldingOfMultipleConsumers else ["fold-shared"]
    if options.decomposeGradSum:
        names += ["fuse-sums", "merge"]
    return ",".join(names) or None
