"""Every session option, with its class, its default and what it does here.

The table drives `SessionOptions`, the settings classes and the list in docs/popart.md. Class R
changes results, M changes only memory or schedule, and H tunes an IPU and has no effect.
"""

from typing import Any, Literal, NamedTuple

from . import _enums as e


class Nested(NamedTuple):
    """As a default: an empty object of the settings class with this name."""

    settings: str


class Option(NamedTuple):
    name: str
    kind: Literal["R", "M", "H"]
    default: Any
    effect: str
    pending: bool  # it saves nothing yet, and setting it says so


def _r(name: str, default: Any, effect: str, *, pending: bool = False) -> Option:
    return Option(name, "R", default, effect, pending)


def _m(name: str, default: Any, effect: str) -> Option:
    return Option(name, "M", default, effect, True)


def _h(names: str, default: Any, effect: str = "No effect.") -> list[Option]:
    return [Option(name, "H", default, effect, False) for name in names.split()]


_NO_CACHE = "Every session compiles, and no file is read or written."
_NO_RECOMPUTATION = "The compiler alone chooses what is computed again."
_NO_SLICES = "The batch is processed whole."
_NO_PLACEMENT = "All virtual graphs run in order, in one address space."
_NO_PHASES = "Phases run in order, and all weights stay in memory."
_NO_OFFLOADING = "Tensors stay in memory."
_NO_OUTLINING = "Subgraphs are written out at each call, and share one memory plan."
_OWN_SCHEDULE = "A weight is updated as soon as its gradient is final."
_LOCATION = Nested("TensorLocationSettings")

_SESSION = [
    _r("enableGradientAccumulation", False, "Sums micro-batches into one update. Training only."),
    _r("accumulationFactor", 1, "The micro-batches of one update."),
    _r("enableReplicatedGraphs", False, "Runs replicas that share their weights."),
    _r("replicatedGraphCount", 1, "The replicas. Each has its own batch statistics and draws."),
    _r(
        "accumulationAndReplicationReductionType",
        e.ReductionType.Sum,
        "`Mean` divides gradients by the micro-batches and replicas.",
    ),
    _r(
        "meanAccumulationAndReplicationReductionStrategy",
        e.MeanReductionStrategy.Post,
        "When that division happens.",
    ),
    _r("constantWeights", True, "In inference, initializers are constants and cannot be written."),
    _r("enablePipelining", False, "Checks the pipeline's depth. The stages run in order."),
    _r("enableStochasticRounding", False, "Rounds to FLOAT16 at random, without bias."),
    _r(
        "automaticLossScalingSettings",
        Nested("AutomaticLossScalingSettings"),
        "Adjusts the loss scaling to the FLOAT16 gradients.",
    ),
    _r("groupNormStridedChannelGrouping", False, "Channel c joins group c mod `num_groups`."),
    _r("syntheticDataMode", e.SyntheticDataMode.Off, "Generates the inputs, and copies no array."),
    _r(
        "disableGradAccumulationTensorStreams",
        False,
        "With the next option, leaves `Accl___` tensors out of saved models.",
    ),
    _r("disableOptimizerStateTensorStreams", False, "Leaves optimizer state out of saved models."),
    _r("enableEngineCaching", False, _NO_CACHE, pending=True),
    _r("cachePath", "session_cache", "The folder of that cache."),
    _r("enableVariablesCaching", True, "Whether that cache holds weights."),
    _r("compileEngine", True, "If false, `prepareDevice` makes nothing that can run."),
    _r("enableLoadAndOffloadRNGState", False, "Allows `getRNGState` and `setRNGState`."),
    _r("enableFloatingPointChecks", False, "Stops at a NaN or an overflow, and names the node."),
    _r(
        "enableSupportedDataTypeCasting",
        True,
        "Integers are computed at their full width with either value.",
    ),
    _r("strictOpVersions", True, "An unknown ai.onnx opset is refused with either value."),
    _r(
        "enableDistributedReplicatedGraphs",
        False,
        "An error if there are replicas in other processes.",
    ),
    _r("globalReplicationFactor", 1, "The replicas of all processes."),
    _r("globalReplicaOffset", 0, "The first replica of this process."),
    _m("autoRecomputation", e.RecomputationType.NoRecompute, _NO_RECOMPUTATION),
    _m("explicitRecomputation", False, _NO_RECOMPUTATION),
    _m("batchSerializationSettings", Nested("BatchSerializationSettings"), _NO_SLICES),
    _m("virtualGraphMode", e.VirtualGraphMode.Off, _NO_PLACEMENT),
    _m("virtualGraphSplitRatios", [], _NO_PLACEMENT),
    _m("enableVirtualGraphs", False, _NO_PLACEMENT),
    _m("autoVirtualGraph", False, _NO_PLACEMENT),
    _m("executionPhaseSettings", Nested("ExecutionPhaseSettings"), _NO_PHASES),
    _m("activationTensorLocationSettings", _LOCATION, _NO_OFFLOADING),
    _m("weightTensorLocationSettings", _LOCATION, _NO_OFFLOADING),
    _m("optimizerStateTensorLocationSettings", _LOCATION, _NO_OFFLOADING),
    _m("accumulatorTensorLocationSettings", _LOCATION, _NO_OFFLOADING),
    _m("tensorLocationSettingsOverride", {}, _NO_OFFLOADING),
    _m("aliasZeroCopy", False, _NO_OUTLINING),
    _m("enableOutlining", True, _NO_OUTLINING),
    _m("outlineThreshold", 1.0, _NO_OUTLINING),
    _m("enableOutliningCopyCostPruning", True, _NO_OUTLINING),
    _m("outlineSequenceBreakCost", 10000.0, _NO_OUTLINING),
    _m("subgraphCopyingStrategy", e.SubgraphCopyingStrategy.OnEnterAndExit, _NO_OUTLINING),
    _m("decomposeGradSum", False, "The parts of a gradient are summed as they arise."),
    _m("delayVarUpdates", True, _OWN_SCHEDULE),
    _m("scheduleNonWeightUpdateGradientConsumersEarly", False, _OWN_SCHEDULE),
    _m("mergeVarUpdate", e.MergeVarUpdateType.Off, _OWN_SCHEDULE),
    _m("mergeVarUpdateMemThreshold", 1000000, _OWN_SCHEDULE),
    _m(
        "enableConstantFoldingOfMultipleConsumers",
        True,
        "Constants are folded unless the result is large.",
    ),
    *_h("enableNonStableSoftmax enableStableNorm", False, "The stable form is always used."),
    *_h(
        """dotOpNames exportPoplarComputationGraph exportPoplarVertexGraph
        instrumentWithHardwareCycleCounter rearrangeStreamsOnHost groupHostSync opxAliasChecking
        opxModifyChecking useHostCopyOps enableExplicitMainLoops enableEfficientOverlapIOTopoCons
        ensureFp32LossScaleTensor enableInplaceAmbiguityChecking
        createImplicitPipeliningFwdOnlyProgram useLoopCandidateCreator
        stashAllTensorsInferencePipeline _enableRngStateManagement""",
        False,
    ),
    *_h(
        """separateCallOpPdfs rearrangeAnchorsOnHost enablePrefetchDatastreams
        enableFullyConnectedPass enableMergeExchange throwIfLog2ScaleTensorNotInRange
        enableGroupedMatmuls""",
        True,
    ),
    *_h(
        """logDir partialsTypeMatMuls customCodeletCompileFlags serializedPoprithmsShiftGraphsDir
        serializedPoprithmsAnnealGraphsDir""",
        "",
    ),
    *_h("engineOptions", {}, "No effect. `prepareDevice` refuses a key without a dot."),
    *_h(
        """convolutionOptions lstmOptions matmulOptions reportOptions gclOptions bufferingDepthMap
        prefetchBufferingDepthMap""",
        {},
    ),
    *_h("customCodelets updatableNamedBuffers", []),
    *_h("dotChecks", set()),
    *_h("hardwareInstrumentations", {e.Instrumentation.Outer}),
    *_h("numIOTiles firstDotOp", 0),
    *_h("finalDotOp", 10000),
    *_h("defaultBufferingDepth defaultPrefetchBufferingDepth", 1),
    *_h("timeLimitScheduler swapLimitScheduler", 1e9),
    *_h("transitiveClosureOptimizationThreshold", 100000),
    *_h("kahnTieBreaker", "greedy"),
    *_h("accumulateOuterFragmentSettings", Nested("AccumulateOuterFragmentSettings")),
    *_h("replicatedCollectivesSettings", Nested("ReplicatedCollectivesSettings")),
    *_h("experimentalSettings", Nested("ExperimentalSettings")),
]

# The fields of each class, in the order of its constructor's arguments.
TABLE: dict[str, list[Option]] = {
    "SessionOptions": _SESSION,
    "AutomaticLossScalingSettings": [
        _r("enabled", False, "Turns the adjustment on."),
        _r("toTrackTensors", None, "The tensors for `GradientsOfUserSpecifiedTensors`."),
        _r("binEdgeLocation", 0.125, "An element is large from this share of 65504 on."),
        _r(
            "thresholdUpperCountProportion",
            1e-7,
            "The scale halves if more than this share is large, and otherwise doubles.",
        ),
        _r("updatePeriod", 1, "The updates between adjustments."),
        _r(
            "gradientTensorTrackingMethod",
            e.GradientTensorTrackingMethod.AllNonViewChangingGradientTensors,
            "Which gradients are counted.",
        ),
    ],
    "BatchSerializationSettings": [
        _m("factor", 0, _NO_SLICES),
        _m("concatOnVirtualGraphChange", True, _NO_SLICES),
        _m("concatOnExecutionPhaseChange", True, _NO_SLICES),
        _m("concatOnPipelineStageChange", True, _NO_SLICES),
        _m("transformContext", e.BatchSerializationTransformContext.Fwd, _NO_SLICES),
        _m("method", e.BatchSerializationMethod.UnrollDynamic, _NO_SLICES),
        _m("batchSchedule", e.BatchSerializationBatchSchedule.Isomorphic, _NO_SLICES),
    ],
    "ExecutionPhaseSettings": [
        _m("phases", 0, _NO_PHASES),
        _m("stages", 2, _NO_PHASES),
        _m("weightIOSchedule", e.ExecutionPhaseIOSchedule.Preload, _NO_PHASES),
        _m("activationIOSchedule", e.ExecutionPhaseIOSchedule.Preload, _NO_PHASES),
        _m("optimizerStateIOSchedule", e.ExecutionPhaseIOSchedule.OnDemand, _NO_PHASES),
        _m("accumulatorIOSchedule", e.ExecutionPhaseIOSchedule.Preload, _NO_PHASES),
        _m("schedule", e.ExecutionPhaseSchedule.Interleaving, _NO_PHASES),
    ],
    "TensorLocationSettings": [
        _m("location", Nested("TensorLocation"), _NO_OFFLOADING),
        _m("minElementsForOffChip", 2, _NO_OFFLOADING),
        _m("minElementsForReplicatedTensorSharding", 8192, _NO_OFFLOADING),
    ],
    "TensorLocation": [
        _m("storage", e.TensorStorage.OnChip, _NO_OFFLOADING),
        _m("loadTileSet", e.TileSet.Compute, _NO_OFFLOADING),
        _m("storageTileSet", e.TileSet.Compute, _NO_OFFLOADING),
        _m("replicatedTensorSharding", e.ReplicatedTensorSharding.Off, _NO_OFFLOADING),
        _m("shardingDomain", Nested("CommGroup"), _NO_OFFLOADING),
    ],
    "CommGroup": [
        _r("type", e.CommGroupType.All, "How replicas form groups."),
        _r("replicaGroupSize", 0, "The replicas in a `Consecutive` or `Orthogonal` group."),
    ],
    "VariableSettings": [
        _r("commGroup", Nested("CommGroup"), "More than one group of replicas is an error."),
        _r("retrievalMode", e.VariableRetrievalMode.OnePerGroup, "Which values are read back."),
    ],
    "AccumulateOuterFragmentSettings": [
        *_h("schedule", e.AccumulateOuterFragmentSchedule.Serial),
        *_h("excludedVirtualGraphs", []),
    ],
    "ReplicatedCollectivesSettings": _h(
        """prepareScheduleForMergingCollectives mergeAllReduceCollectives
        mergeReduceScatterCollectives mergeAllGatherCollectives""",
        False,
    ),
    "ExperimentalSettings": [
        *_h("customTransformApplierSettings", {}),
        *_h("createHostTransferableTensorWithOffset", False),
    ],
}
