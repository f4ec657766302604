"""Whether a session's options suit its model and its data flow."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ._enums import ReductionType
from ._errors import popart_exception, poplar_exception
from ._options import AutomaticLossScalingSettings, SessionOptions


class Layout(NamedTuple):
    """The micro-batches of one update, and the replicas. Each is 1 if its feature is off."""

    accumulation: int
    replicas: int


def check_options(
    options: SessionOptions,
    *,
    training: bool,
    batches_per_step: int,
    nodes: Iterable[Mapping[str, object]],
) -> Layout:
    """Raise what is wrong. `nodes` has each node's attributes, and is read only for a pipeline."""
    if options.enableGradientAccumulation and not training:
        raise popart_exception("enableGradientAccumulation is set, but the session does not train")
    layout = Layout(
        _count(options, "accumulationFactor", "enableGradientAccumulation"),
        _count(options, "replicatedGraphCount", "enableReplicatedGraphs"),
    )
    if options.accumulationAndReplicationReductionType == ReductionType.NoReduction:
        raise popart_exception(
            "accumulationAndReplicationReductionType is NoReduction, but must be Sum or Mean"
        )
    _count(options, "globalReplicationFactor", "enableDistributedReplicatedGraphs")
    if options.enablePipelining:
        _check_pipeline(options, training, batches_per_step, nodes)
    if options.automaticLossScalingSettings.enabled:
        _check_loss_scaling(options.automaticLossScalingSettings, training)
    return layout


def check_engine_options(options: SessionOptions) -> None:
    """Raise for a key that cannot be one of Poplar's. It is a check of `prepareDevice`."""
    for key in options.engineOptions:
        if "." not in str(key):
            raise poplar_exception(
                f"engineOptions has the unknown key {key!r}; keys are like 'debug.instrument'"
            )


def _count(options: SessionOptions, name: str, feature: str) -> int:
    count: int = getattr(options, name)
    if count > 1 and not getattr(options, feature):
        raise popart_exception(f"{name} is {count}, but {feature} is False")
    if count < 1 and getattr(options, feature):
        raise popart_exception(f"{name} is {count}, but must be at least 1")
    return max(count, 1)


def _check_pipeline(
    options: SessionOptions, training: bool, batches: int, nodes: Iterable[Mapping[str, object]]
) -> None:
    nodes = list(nodes)
    stages, graphs = (
        {node[mark] for node in nodes if mark in node}
        for mark in ("__pipeline_stage", "__ipu_number")
    )
    forward = len(stages or graphs) or 1
    needed = 2 * forward - 1 if training else forward
    name, depth = "batchesPerStep", batches
    if options.enableGradientAccumulation:
        name, depth = "accumulationFactor", options.accumulationFactor
    if depth < needed:
        passes = f" ({forward} forward and {forward - 1} backward)" if training else ""
        raise popart_exception(
            f"the pipeline has {needed} stages{passes}, so its depth, {name}, must be at least "
            f"{needed}, but is {depth}"
        )


def _check_loss_scaling(settings: AutomaticLossScalingSettings, training: bool) -> None:
    if not training:
        raise popart_exception("automatic loss scaling is enabled, but the session does not train")
    for name in ("binEdgeLocation", "thresholdUpperCountProportion"):
        value = getattr(settings, name)
        if not 0 <= value <= 1:
            raise popart_exception(f"the loss scaling's {name} is {value}, but must be in [0, 1]")
    if settings.updatePeriod < 1:
        raise popart_exception(
            f"the loss scaling's updatePeriod is {settings.updatePeriod}, but must be at least 1"
        )
