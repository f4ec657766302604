"""Every option, enumeration, pattern and device call that PopART programs may name."""

import copy
import json
import pathlib
import warnings

import numpy as np
import pytest

import popart
from popart._option_checks import check_engine_options, check_options
from popart._option_table import TABLE

ENUMS = {
    "DataType": """UINT8 INT8 FLOAT8_143 FLOAT8_152 UINT16 INT16 INT32 INT64 UINT32 UINT64 BOOL
        FLOAT FLOAT16 BFLOAT16 DOUBLE COMPLEX64 COMPLEX128 STRING UNDEFINED""",
    "ReductionType": "Sum Mean NoReduction",
    "PatternsLevel": "NoPatterns Minimal Default All",
    "VirtualGraphMode": "Off Manual Auto ExecutionPhases",
    "RecomputationType": "NoRecompute Standard NormOnly Pipeline RecomputeAll",
    "RecomputeType": "Undefined Checkpoint Recompute Recomputed",
    "SubgraphCopyingStrategy": "OnEnterAndExit JustInTime",
    "SyncPattern": "Full SinglePipeline ReplicaAndLadder",
    "DeviceType": "IpuModel Cpu Ipu OfflineIpu Sim",
    "DeviceConnectionType": "Always OnDemand Never",
    "DeviceSelectionCriterion": "First Random",
    "IrSerializationFormat": "JSON",
    "AnchorReturnTypeId": "Final EveryN All Sum",
    "InitType": "NoInit Zero",
    "ScatterReduction": "Sum Max Min Mul NoReduction",
    "TensorRemapType": "FwdBwdReverse FwdBwd Fwd",
    "MeanReductionStrategy": "Running Post",
    "SyntheticDataMode": "Off Zeros RandomNormal RandomUniform",
    "MergeVarUpdateType": "Off All AutoLoose AutoTight",
    "Instrumentation": "Outer Inner",
    "TileSet": "Compute IO",
    "ExchangeStrategy": "JustInTime OverlapInnerLoop OverlapLoops OverlapStep",
    "ReplicatedStreamMode": "Replicate Broadcast",
    "CommGroupType": "All Consecutive Orthogonal Ungrouped",
    "VariableRetrievalMode": "OnePerGroup AllReduceReplicas AllReplicas",
    "TensorStorage": "OnChip OffChip",
    "ReplicatedTensorSharding": "Off On",
    "ExecutionPhaseIOSchedule": "Preload OnDemand",
    "ExecutionPhaseSchedule": "Interleaving Batch BatchClusteredIO",
    "AccumulateOuterFragmentSchedule": """Scheduler Serial OverlapCycleOptimized
        OverlapMemoryOptimized""",
    "BatchSerializationTransformContext": "Fwd Bwd",
    "BatchSerializationMethod": "UnrollDynamic UnrollStatic Loop",
    "BatchSerializationBatchSchedule": "Scheduler Isomorphic OverlapOnIo OverlapOnCompute",
    "GradientTensorTrackingMethod": """AllNonViewChangingGradientTensors ConvAndMatmulGradients
        GradientsOfUserSpecifiedTensors""",
}


@pytest.mark.parametrize("name", ENUMS)
def test_enums_count_from_zero(name):
    members = ENUMS[name].split()
    assert [getattr(getattr(popart, name), member) for member in members] == [*range(len(members))]


def test_older_names_of_members():
    level, context = popart.PatternsLevel, popart.BatchSerializationTransformContext
    assert [level.NoPatterns, level.Default, level.All] == [level.NONE, level.DEFAULT, level.ALL]
    assert [context.Forward, context.Backward] == [context.Fwd, context.Bwd]
    assert popart.VirtualGraphMode.PingPong == popart.VirtualGraphMode.ExecutionPhases


# Options. These lists repeat PopART's defaults, so as to check the table.

DEFAULTS = [
    ("R", False, """enableGradientAccumulation enableReplicatedGraphs enablePipelining
        enableStochasticRounding groupNormStridedChannelGrouping enableEngineCaching
        disableGradAccumulationTensorStreams disableOptimizerStateTensorStreams
        enableLoadAndOffloadRNGState enableFloatingPointChecks
        enableDistributedReplicatedGraphs"""),
    ("R", True, """constantWeights enableVariablesCaching compileEngine strictOpVersions
        enableSupportedDataTypeCasting"""),
    ("R", 1, "accumulationFactor replicatedGraphCount globalReplicationFactor"),
    ("R", 0, "globalReplicaOffset"),
    ("R", "session_cache", "cachePath"),
    ("R", popart.ReductionType.Sum, "accumulationAndReplicationReductionType"),
    ("R", popart.MeanReductionStrategy.Post, "meanAccumulationAndReplicationReductionStrategy"),
    ("R", popart.SyntheticDataMode.Off, "syntheticDataMode"),
    ("R", popart.AutomaticLossScalingSettings(False, None, 0.125, 1e-7, 1, 0),
        "automaticLossScalingSettings"),
    ("M", False, """explicitRecomputation enableVirtualGraphs autoVirtualGraph aliasZeroCopy
        decomposeGradSum scheduleNonWeightUpdateGradientConsumersEarly"""),
    ("M", True, """enableOutlining enableOutliningCopyCostPruning delayVarUpdates
        enableConstantFoldingOfMultipleConsumers"""),
    ("M", popart.RecomputationType.NoRecompute, "autoRecomputation"),
    ("M", popart.VirtualGraphMode.Off, "virtualGraphMode"),
    ("M", popart.SubgraphCopyingStrategy.OnEnterAndExit, "subgraphCopyingStrategy"),
    ("M", popart.MergeVarUpdateType.Off, "mergeVarUpdate"),
    ("M", [], "virtualGraphSplitRatios"),
    ("M", {}, "tensorLocationSettingsOverride"),
    ("M", 1.0, "outlineThreshold"),
    ("M", 10000.0, "outlineSequenceBreakCost"),
    ("M", 1000000, "mergeVarUpdateMemThreshold"),
    ("M", popart.BatchSerializationSettings(
        factor=0, concatOnVirtualGraphChange=True, concatOnExecutionPhaseChange=True,
        concatOnPipelineStageChange=True, transformContext=0, method=0, batchSchedule=1),
        "batchSerializationSettings"),
    ("M", popart.ExecutionPhaseSettings(
        phases=0, stages=2, weightIOSchedule=0, activationIOSchedule=0, accumulatorIOSchedule=0,
        optimizerStateIOSchedule=1, schedule=0), "executionPhaseSettings"),
    ("M", popart.TensorLocationSettings(popart.TensorStorage.OnChip, 2, 8192),
        """activationTensorLocationSettings weightTensorLocationSettings
        optimizerStateTensorLocationSettings accumulatorTensorLocationSettings"""),
    ("H", False, """enableNonStableSoftmax enableStableNorm dotOpNames exportPoplarComputationGraph
        exportPoplarVertexGraph instrumentWithHardwareCycleCounter rearrangeStreamsOnHost
        groupHostSync opxAliasChecking opxModifyChecking useHostCopyOps enableExplicitMainLoops
        enableEfficientOverlapIOTopoCons ensureFp32LossScaleTensor enableInplaceAmbiguityChecking
        createImplicitPipeliningFwdOnlyProgram useLoopCandidateCreator
        stashAllTensorsInferencePipeline _enableRngStateManagement"""),
    ("H", True, """separateCallOpPdfs rearrangeAnchorsOnHost enablePrefetchDatastreams
        enableFullyConnectedPass enableMergeExchange throwIfLog2ScaleTensorNotInRange
        enableGroupedMatmuls"""),
    ("H", "", """logDir partialsTypeMatMuls customCodeletCompileFlags
        serializedPoprithmsShiftGraphsDir serializedPoprithmsAnnealGraphsDir"""),
    ("H", {}, """engineOptions convolutionOptions lstmOptions matmulOptions reportOptions gclOptions
        bufferingDepthMap prefetchBufferingDepthMap"""),
    ("H", [], "customCodelets updatableNamedBuffers"),
    ("H", set(), "dotChecks"),
    ("H", {popart.Instrumentation.Outer}, "hardwareInstrumentations"),
    ("H", 0, "numIOTiles firstDotOp"),
    ("H", 10000, "finalDotOp"),
    ("H", 1, "defaultBufferingDepth defaultPrefetchBufferingDepth"),
    ("H", 1e9, "timeLimitScheduler swapLimitScheduler"),
    ("H", 100000, "transitiveClosureOptimizationThreshold"),
    ("H", "greedy", "kahnTieBreaker"),
    ("M", 0, "memoryBudget"),
    ("H", popart.AccumulateOuterFragmentSettings(schedule=1, excludedVirtualGraphs=[]),
        "accumulateOuterFragmentSettings"),
    ("H", popart.ReplicatedCollectivesSettings(
        prepareScheduleForMergingCollectives=False, mergeAllReduceCollectives=False,
        mergeReduceScatterCollectives=False, mergeAllGatherCollectives=False),
        "replicatedCollectivesSettings"),
    ("H", popart.ExperimentalSettings(
        customTransformApplierSettings={}, createHostTransferableTensorWithOffset=False),
        "experimentalSettings"),
]  # fmt: skip


def test_every_option_has_its_class_and_default():
    options = popart.SessionOptions()
    want = {n: (kind, value, type(value)) for kind, value, names in DEFAULTS for n in names.split()}
    got = {row.name: (row.kind, getattr(options, row.name)) for row in TABLE["SessionOptions"]}
    assert {name: (*pair, type(pair[1])) for name, pair in got.items()} == want


def test_no_option_warns():
    for row in TABLE["SessionOptions"]:
        if not isinstance(row.default, bool):
            continue
        options = popart.SessionOptions()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            setattr(options, row.name, row.default)
            setattr(options, row.name, not row.default)
        assert getattr(options, row.name) != row.default
        assert not caught, row.name


def test_nested_fields_are_edited_in_place_and_are_not_shared():
    options, settings = popart.SessionOptions(), popart.BatchSerializationSettings(4)
    options.executionPhaseSettings.phases = 5
    options.weightTensorLocationSettings.location.storage = popart.TensorStorage.OffChip
    options.engineOptions["debug.instrument"] = "true"
    options.batchSerializationSettings = settings
    settings.factor = 2
    twin = copy.deepcopy(options)
    options.executionPhaseSettings.phases = 6
    assert twin.executionPhaseSettings.phases == 5
    assert twin.batchSerializationSettings.factor == 4
    assert twin.weightTensorLocationSettings.location.storage == popart.TensorStorage.OffChip
    assert twin.activationTensorLocationSettings.location.storage == popart.TensorStorage.OnChip
    assert twin.engineOptions == {"debug.instrument": "true"}
    assert popart.SessionOptions().engineOptions == {}


@pytest.mark.parametrize(
    ("name", "given", "kept"),
    [
        ("logDir", pathlib.Path("logs"), "logs"),
        ("outlineThreshold", -np.inf, -np.inf),
        ("outlineThreshold", 0, 0.0),
        ("accumulationFactor", np.int64(4), 4),
        ("enablePipelining", np.True_, True),
        ("virtualGraphMode", 1, popart.VirtualGraphMode.Manual),
        ("dotChecks", ["Final"], {"Final"}),
        ("accumulationReductionType", popart.ReductionType.Mean, popart.ReductionType.Mean),
    ],
)
def test_values_take_the_type_of_the_default(name, given, kept):
    options = popart.SessionOptions()
    setattr(options, name, given)
    assert (getattr(options, name), type(getattr(options, name))) == (kept, type(kept))


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("enablePipeline", True, AttributeError),
        ("accumulationFactor", 2.5, TypeError),
        ("enablePipelining", "no", TypeError),
        ("virtualGraphMode", popart.SyncPattern.Full, TypeError),
        ("virtualGraphMode", 9, TypeError),
        ("executionPhaseSettings", 2, TypeError),
        ("customCodelets", "one.cpp", TypeError),
    ],
)
def test_a_wrong_name_or_type_changes_nothing(name, value, error):
    options = popart.SessionOptions()
    with pytest.raises(error, match=name):
        setattr(options, name, value)
    assert options == popart.SessionOptions()


def test_methods_of_options():
    options = popart.SessionOptions()
    options.enableExplicitIR(True)
    changed = {k for k, v in vars(options).items() if v != getattr(popart.SessionOptions(), k)}
    assert changed == {"useHostCopyOps", "enableExplicitMainLoops", "explicitRecomputation"}
    factors = []
    options.replicatedGraphCount, options.globalReplicationFactor = 2, 8
    for switch in ("enableReplicatedGraphs", "enableDistributedReplicatedGraphs"):
        factors.append(options.getGlobalReplicationFactor())
        setattr(options, switch, True)
    assert [*factors, options.getGlobalReplicationFactor()] == [1, 2, 8]


def test_locations_and_groups():
    pairs = popart.CommGroup(popart.CommGroupType.Orthogonal, 2)
    location = popart.TensorLocation(popart.ReplicatedTensorSharding.On, pairs)
    assert location.serialize() == [0, 0, 0, 1, 2, 2]
    location = popart.TensorLocation(
        popart.TensorStorage.OffChip, popart.TileSet.IO, popart.TileSet.Compute
    )
    assert location.serialize() == [1, 1, 0, 0, 0, 0]
    assert popart.VariableSettings(pairs).groups(6) == [[0, 3], [1, 4], [2, 5]]
    assert popart.CommGroup(popart.CommGroupType.Consecutive, 2).groups(4) == [[0, 1], [2, 3]]
    every = popart.VariableSettings(popart.VariableRetrievalMode.AllReplicas)
    assert (every.getGroupCount(4), every.numReplicasReturningVariable(4)) == (1, 4)
    with pytest.raises(popart.popart_exception, match="3 replicas cannot form groups of 2"):
        pairs.groups(3)


def checked(training=True, batches=1, nodes=(), **fields):
    options = popart.SessionOptions()
    for name, value in fields.items():
        setattr(options, name, value)
    return check_options(options, training=training, batches_per_step=batches, nodes=nodes)


STAGES = [{"__pipeline_stage": i, "__ipu_number": i % 2} for i in range(3)]
GRAPHS = [{"__ipu_number": 0}, {"__ipu_number": 1}, {}]
SCALING = popart.AutomaticLossScalingSettings
PIPELINE = {"enablePipelining": True, "nodes": STAGES}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"training": False, "enableGradientAccumulation": True}, "does not train"),
        ({"accumulationFactor": 2}, "is 2, but enableGradientAccumulation is False"),
        ({"replicatedGraphCount": 2}, "is 2, but enableReplicatedGraphs is False"),
        ({"replicatedGraphCount": 0, "enableReplicatedGraphs": True}, "at least 1"),
        ({"globalReplicationFactor": 2}, "enableDistributedReplicatedGraphs is False"),
        ({"accumulationReductionType": popart.ReductionType.NoReduction}, "Sum or Mean"),
        (PIPELINE | {"batches": 4}, "batchesPerStep, must be at least 5, but is 4"),
        (PIPELINE | {"batches": 2, "training": False}, "at least 3, but is 2"),
        (PIPELINE | {"batches": 2, "nodes": GRAPHS}, "at least 3, but is 2"),
        (
            PIPELINE | {"batches": 9, "enableGradientAccumulation": True, "accumulationFactor": 4},
            "accumulationFactor, must be at least 5, but is 4",
        ),
        ({"training": False, "automaticLossScalingSettings": SCALING(True)}, "does not train"),
        (
            {"automaticLossScalingSettings": SCALING(True, thresholdUpperCountProportion=1.5)},
            r"1.5, but must be in \[0, 1\]",
        ),
    ],
)
def test_options_that_do_not_suit_a_session(fields, message):
    with pytest.raises(popart.popart_exception, match=message):
        checked(**fields)


def test_options_that_suit_a_session():
    assert (
        checked(**PIPELINE, batches=5) == checked(**PIPELINE, batches=3, training=False) == (1, 1)
    )
    switches = {"enableGradientAccumulation": True, "enableReplicatedGraphs": True}
    assert checked(**PIPELINE, **switches, accumulationFactor=5, replicatedGraphCount=2) == (5, 2)


def test_engine_options_have_dotted_keys():
    options = popart.SessionOptions()
    options.engineOptions = {"autoReport.directory": ".", "speed": "high"}
    with pytest.raises(popart.poplar_exception, match="'speed'"):
        check_engine_options(options)


# Patterns

PROPERTIES = """InPlace OpToIdentity PreUniRepl PostNRepl SoftMaxGradDirect
    NlllWithSoftMaxGradDirect SubtractArg1GradOp MulArgGradOp MatMulOp MatMulLhsGradOp
    MatMulRhsGradOp"""
GRADIENTS = """Abs Atan2Arg0 Atan2Arg1 ConvFlipWeights Cos DivArg0 DivArg1 Exp Expm1 FmodArg0 Log
    Log1p MatMulLhs MatMulRhs MulArg PowArg0 PowArg1 Reciprocal Sin Sqrt SubtractArg1"""
BY_LEVEL = [
    "",
    " ".join(f"{name}GradOp" for name in GRADIENTS.split())
    + """ AllReduceToIdentity ConvDataGrad ConvTranspose CoshOp LoopScanOut MatMulOp ScanToLoop
    RandomNormalLikeOpPattern RandomUniformLikeOpPattern ZerosLikeOpPattern""",
    """PreUniRepl PostNRepl InPlace OpToIdentity SoftmaxGradDirect NlllWithSoftmaxGradDirect
    ConvFlipWeightsDoubleFlip DecomposeBinaryConstScalar ExpandCast InitAccumulate
    LambSerialisedWeight NegativeOneScale PackedDataBlock PadSum RemoveUnnecessaryLossGradCast
    SplitGradOpToConcat SplitOp SumToAdd TransposeToIdentityOrReshapePattern UpsampleToResize""",
    """LSTMOp Slice2SliceSubsample SplitGather TiedGather TiedGatherAccumulate
    UpdateInplacePrioritiesForIpu""",
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("level", popart.PatternsLevel)
def test_the_patterns_of_each_level(level):
    patterns = popart.Patterns(level)
    for lowest, names in enumerate(BY_LEVEL):
        assert all(patterns.isPatternEnabled(name) == (level >= lowest) for name in names.split())
    if level != popart.PatternsLevel.Minimal:
        assert {getattr(patterns, name) for name in PROPERTIES.split()} == {level > 0}


def test_switching_patterns():
    assert popart.Patterns() == popart.Patterns(popart.PatternsLevel.Default)
    patterns = popart.Patterns(["PreUniRepl", "SqrtGradOp"])
    assert patterns.enableRuntimeAsserts(False).enablePattern("SqrtGradOp", False) is patterns
    patterns.SoftMaxGradDirect = True
    assert str(patterns) == "Patterns(['PreUniRepl', 'SoftmaxGradDirect'])"
    with pytest.warns(RuntimeWarning, match="no pattern 'GemmDecomposition'"):
        popart.Patterns(["GemmDecomposition"])
    with pytest.raises(AttributeError):
        patterns.Inplace = False


# Devices


def test_every_way_to_a_device():
    manager, kinds = popart.DeviceManager(), popart.DeviceType
    assert manager is popart.DeviceManager()
    asked = {"numIPUs": "2", "tilesPerIPU": 4, "compileIPUCode": False, "ipuVersion": "ipu21"}
    later = popart.DeviceConnectionType.OnDemand
    manager.setOnDemandAttachTimeout(10)
    devices = [
        (manager.createCpuDevice(), kinds.Cpu, 1, 1),
        (manager.createIpuModelDevice(asked), kinds.IpuModel, 2, 4),
        (manager.createSimDevice({}), kinds.Sim, 1, 1),
        (manager.createOfflineIPUDevice(opts=asked), kinds.OfflineIpu, 2, 4),
        (manager.acquireAvailableDevice(4, 8, popart.SyncPattern.Full, later), kinds.Ipu, 4, 8),
        (manager.tryAcquireAvailableDevice(numIpus=16), kinds.Ipu, 16, 1),
        (manager.acquireDeviceById(3), kinds.Ipu, 1, 1),
        (manager.tryAcquireDeviceById(0, connectionType=later), kinds.Ipu, 1, 1),
        (*manager.enumerateDevices(numIpus=2), kinds.Ipu, 2, 1),
    ]
    for device, kind, ipus, tiles in devices:
        assert (device.type, device.numIpus, device.tilesPerIPU) == (kind, ipus, tiles)
        assert (device.tilesPerIpu, device.driverIds) == (tiles, [device.id])
        assert "CPU" in repr(device) and "CPU" in device.version and device.numWorkerContexts > 0
    assert devices[1][0].ipuVersion == "ipu21"
    assert (devices[4][0].connectionType, devices[4][0].isAttached) == (later, False)
    assert devices[6][0].id == 3
    with pytest.raises(popart.popart_exception, match="numIPUs must be an integer, not 'two'"):
        manager.createIpuModelDevice({"numIPUs": "two"})


def test_attaching():
    device = popart.DeviceManager().acquireAvailableDevice()
    with device as entered:
        assert entered is device and device.isAttached
    assert not device.isAttached
    device.detach()
    assert device.tryAttachUntilTimeout() and device.attach() and device.isAttached


# Logging


def test_loggers(capsys):
    logger = popart.getLogger("session")
    try:
        popart.getLogger().setLevel("OFF")
        logger.critical("hidden")
        logger.setLevel("INFO")
        for write in (logger.debug, logger.info, logger.warn, logger.error, logger.critical):
            write(write.__name__)
        popart.getLogger("builder").error("hidden")
        with pytest.raises(popart.popart_exception, match="'LOUD' is none of TRACE"):
            logger.setLevel("LOUD")
    finally:
        popart.getLogger().setLevel("WARN")
    lines = capsys.readouterr().err.splitlines()
    assert [line.split()[-1] for line in lines] == ["info", "warn", "error", "critical"]


def test_debug_information_says_where_a_node_was_made(tmp_path):
    path = tmp_path / "debug.json"
    popart.initializePoplarDebugInfo(str(path))
    builder = popart.Builder()
    y = builder.aiOnnx.relu([builder.addInputTensor(popart.TensorInfo("FLOAT", [2]))])
    popart.closePoplarDebugInfo()
    builder.aiOnnx.relu([y])
    written = json.loads(path.read_text())
    tensor, node = written["contexts"]
    assert (tensor["tensorId"], node["outputs"]) == ("input", [y])
    assert written["stringTable"][node["location"]["fileName"]] == __file__
