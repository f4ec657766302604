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


def _r(name: str, default: Any, effect: str) -> Option:
    return Option(name, "R", default, effect)


def _m(name: str, default: Any, effect: str) -> Option:
    return Option(name, "M", default, effect)


def _h(names: str, default: Any, effect: str = "No effect.") -> list[Option]:
    return [Option(name, "H", default, effect) for name in names.split()]


_STAGES = "Virtual graphs share one address space. Where no stages are marked, they are the stages."
_EARLY = "With either value, each gradient is used and freed as soon as it is final."
_NO_COPIES = "With either value, a call works on its caller's tensors in place, and copies none."
_JOINS = "With either value, slices are joined only where a node needs the whole batch."
_SLICE_ORDER = "With any value, the compiler orders the slices."
_FETCHING = "`Preload` reads such tensors from the disk ahead of use, and `OnDemand` at their use."
_ONE_MEMORY = "All cores share one memory, so either value is the same."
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
    _r(
        "enablePipelining",
        False,
        "Checks the pipeline's depth. The stages run in order, or on ranks of their own.",
    ),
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
    _r("enableEngineCaching", False, "Keeps compiled programs in a [cache](cache.md)."),
    _r("cachePath", "session_cache", "The folder of that cache."),
    _r("enableVariablesCaching", True, "With either value, that cache holds no weights."),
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
        "Trains with the replicas of the other ranks: see [scaling.md](scaling.md).",
    ),
    _r("globalReplicationFactor", 1, "The replicas of all processes."),
    _r("globalReplicaOffset", 0, "The first replica of this process."),
    _m(
        "memoryBudget",
        0,
        'Abele\'s addition: the most that the process keeps resident, in bytes or as `"6GiB"`. '
        "0 is the machine's memory.",
    ),
    _m(
        "autoRecomputation",
        e.RecomputationType.NoRecompute,
        "Which activations the backward pass computes again. Marks on nodes hold in every mode.",
    ),
    _m("explicitRecomputation", False, "With either value, recomputed nodes are in the program."),
    _m(
        "batchSerializationSettings",
        Nested("BatchSerializationSettings"),
        "Works on the batch in slices.",
    ),
    _m("virtualGraphMode", e.VirtualGraphMode.Off, _STAGES),
    _m("virtualGraphSplitRatios", [], _STAGES),
    _m("enableVirtualGraphs", False, _STAGES),
    _m("autoVirtualGraph", False, _STAGES),
    _m(
        "executionPhaseSettings",
        Nested("ExecutionPhaseSettings"),
        "Keeps at most one phase's weights and optimizer state resident.",
    ),
    _m("activationTensorLocationSettings", _LOCATION, "Offloads what the backward pass waits for."),
    _m("weightTensorLocationSettings", _LOCATION, "Offloads weights and statistics."),
    _m("optimizerStateTensorLocationSettings", _LOCATION, "Offloads moments and velocities."),
    _m("accumulatorTensorLocationSettings", _LOCATION, "Offloads the sums of gradients."),
    _m(
        "tensorLocationSettingsOverride",
        {},
        "The `TensorLocation` of single weights, optimizer tensors and activations, by id.",
    ),
    _m("aliasZeroCopy", False, _NO_COPIES),
    _m("enableOutlining", True, "Compiles a repeated run of kernels once, and calls it."),
    _m(
        "outlineThreshold",
        1.0,
        "A call has at least 8 times this many kernels. At 1, free calls may be shorter.",
    ),
    _m("enableOutliningCopyCostPruning", True, "If false, that factor is 1 in place of 8."),
    _m("outlineSequenceBreakCost", 10000.0, "With any value, a call never changes the schedule."),
    _m("subgraphCopyingStrategy", e.SubgraphCopyingStrategy.OnEnterAndExit, _NO_COPIES),
    _m(
        "decomposeGradSum",
        False,
        "Adds each part of a gradient as it arises, so that few are kept.",
    ),
    _m("delayVarUpdates", True, _EARLY),
    _m("scheduleNonWeightUpdateGradientConsumersEarly", False, _EARLY),
    _m(
        "mergeVarUpdate",
        e.MergeVarUpdateType.Off,
        "Runs updates together: all, or with `Auto...` in groups. One that finishes a matmul or a "
        "convolution stays there.",
    ),
    _m("mergeVarUpdateMemThreshold", 1000000, "The bytes that such a group writes."),
    _m(
        "enableConstantFoldingOfMultipleConsumers",
        True,
        "If false, work on a constant tensor that has other readers is not folded.",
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
    *_h(
        "engineOptions",
        {},
        "The `autoReport` keys and `debug.instrument` give a [profile](profiling.md). Others have "
        "no effect, but `prepareDevice` refuses a key without a dot.",
    ),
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
        _m("factor", 0, "The slices of a micro-batch."),
        _m("concatOnVirtualGraphChange", True, _JOINS),
        _m("concatOnExecutionPhaseChange", True, _JOINS),
        _m("concatOnPipelineStageChange", True, _JOINS),
        _m("transformContext", e.BatchSerializationTransformContext.Fwd, _SLICE_ORDER),
        _m("method", e.BatchSerializationMethod.UnrollDynamic, _SLICE_ORDER),
        _m("batchSchedule", e.BatchSerializationBatchSchedule.Isomorphic, _SLICE_ORDER),
    ],
    "ExecutionPhaseSettings": [
        _m("phases", 0, "Above 1, weights and optimizer state are offloaded."),
        _m("stages", 2, "With any value, phases run in order."),
        _m("weightIOSchedule", e.ExecutionPhaseIOSchedule.Preload, _FETCHING),
        _m("activationIOSchedule", e.ExecutionPhaseIOSchedule.Preload, _FETCHING),
        _m("optimizerStateIOSchedule", e.ExecutionPhaseIOSchedule.OnDemand, _FETCHING),
        _m("accumulatorIOSchedule", e.ExecutionPhaseIOSchedule.Preload, _FETCHING),
        _m(
            "schedule",
            e.ExecutionPhaseSchedule.Interleaving,
            "With any value, tensors come and go between kernels, a window at a time.",
        ),
    ],
    "TensorLocationSettings": [
        _m("location", Nested("TensorLocation"), "Where tensors of this kind are kept."),
        _m("minElementsForOffChip", 2, "Smaller tensors stay in memory."),
        _m("minElementsForReplicatedTensorSharding", 8192, "Smaller tensors are not sharded."),
    ],
    "TensorLocation": [
        _m("storage", e.TensorStorage.OnChip, "`OffChip` keeps them in a file between their uses."),
        _m("loadTileSet", e.TileSet.Compute, _ONE_MEMORY),
        _m("storageTileSet", e.TileSet.Compute, _ONE_MEMORY),
        _m(
            "replicatedTensorSharding",
            e.ReplicatedTensorSharding.Off,
            "For weights or optimizer state: each rank keeps a part of the optimizer's state.",
        ),
        _m("shardingDomain", Nested("CommGroup"), "With any value, all replicas share."),
    ],
    "CommGroup": [
        _r("type", e.CommGroupType.All, "How replicas form groups."),
        _r("replicaGroupSize", 0, "The replicas in a `Consecutive` or `Orthogonal` group."),
    ],
    "VariableSettings": [
        _r("commGroup", Nested("CommGroup"), "Each group of replicas trains its own value."),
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
