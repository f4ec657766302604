"""A session's options and optimizer, as the core takes them."""

import os
import time

from abele._options import AutoScaling, Options

from . import _memory_options
from ._enums import MeanReductionStrategy, ReductionType
from ._errors import popart_exception
from ._model_io import id_list
from ._optimizers import Optimizer
from ._option_checks import Layout
from ._options import SessionOptions

POPART_DIALECT = 1
_TENSOR_LOSS = 5
_MEAN, _RUNNING_MEAN, _SUM = range(3)


def _cache_folder(options: SessionOptions) -> bytes | None:
    own = (options.cachePath or ".") if options.enableEngineCaching else None
    folder = os.environ.get("POPART_CACHE_DIR") or own
    return os.fsencode(folder) if folder else None


def for_inference(options: SessionOptions, layout: Layout) -> Options:
    return Options(
        seed=time.time_ns(),
        replicas=layout.replicas,
        dialect=POPART_DIALECT,
        strided_groups=options.groupNormStridedChannelGrouping,
        stochastic_rounding=options.enableStochasticRounding,
        check_floats=options.enableFloatingPointChecks,
        disabled_passes=_memory_options.disabled_passes(options),
        memory=_memory_options.memory(options),
        cache_folder=_cache_folder(options),
    )


def for_training(
    options: SessionOptions, layout: Layout, loss: str, optimizer: Optimizer, anchors: list[str]
) -> Options:
    settings = optimizer._all_settings()
    return for_inference(options, layout)._replace(
        loss=_TENSOR_LOSS,
        loss_tensor=loss,
        optimizer=settings[None],
        groups=[([id], own) for id, own in settings.items() if id is not None],
        clippings=[(ids or [], norm, True) for ids, norm in optimizer._clips if ids != []],
        auto_scaling=_auto_scaling(options, optimizer),
        accumulation=layout.accumulation,
        reduction=_reduction(options),
        # One accumulator serves all replicas, unless the program looks at them.
        replica_accumulators=any(id.startswith("Accum___") for id in anchors),
    )


def _reduction(options: SessionOptions) -> int:
    if options.accumulationAndReplicationReductionType == ReductionType.Sum:
        return _SUM
    strategy = options.meanAccumulationAndReplicationReductionStrategy
    return _RUNNING_MEAN if strategy == MeanReductionStrategy.Running else _MEAN


def _auto_scaling(options: SessionOptions, optimizer: Optimizer) -> AutoScaling:
    settings = options.automaticLossScalingSettings
    if not settings.enabled:
        return AutoScaling()
    if optimizer.lossScaling().isConst():
        raise popart_exception("automatic loss scaling needs a lossScaling that is not const")
    return AutoScaling(
        1 + int(settings.gradientTensorTrackingMethod),
        id_list(settings.toTrackTensors or ()),
        settings.binEdgeLocation,
        settings.thresholdUpperCountProportion,
        settings.updatePeriod,
    )
