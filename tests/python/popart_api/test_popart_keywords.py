"""PopART's names for parameters. Programs pass any of them by keyword."""

import inspect

import numpy as np
import onnx
import pytest

import popart
from oracles import assert_close, normal
from popart import DataType, TensorInfo
from session_kit import create, on_device, ready, run, steered

# A callable, and its parameters in order. Defaults are Python expressions in popart's names.
SIGNATURES = """
getLogger name='all'
getSupportedOperations includeInternal
getSupportedOperationsDefinition includeInternal
getUnsupportedOperations opsetVersion
initializePoplarDebugInfo filename format='json'
Builder modelProtoOrFilename=None opsets=None
Builder.addNodeAttribute attributeName attributeValue nodeOutputNames
Builder.nodeHasAttribute attributeName nodeOutputNames
Builder.removeNodeAttribute attributeName nodeOutputNames
Builder.getInt64NodeAttribute attributeName nodeOutputNames
Builder.getInt64VectorNodeAttribute attributeName nodeOutputNames
Builder.getFloatNodeAttribute attributeName nodeOutputNames
Builder.getFloatVectorNodeAttribute attributeName nodeOutputNames
Builder.getStringNodeAttribute attributeName nodeOutputNames
Builder.getStringVectorNodeAttribute attributeName nodeOutputNames
Builder.customOp opName opVersion domain inputs attributes numOutputs=1 name=''
Builder.getNameScope name=''
Builder.saveModelProto filename
Builder.saveInitializersExternally ids filename
Builder.commGroup type=0 groupSize=0
Builder.setSerializeMatMul nodeOutputName mode factor=0 keep_precision=False
Builder.recomputeOutputInBackwardPass nodeOutputNames value=RecomputeType.Recompute
GraphTransformer modelProtoOrFilename
GraphTransformer.convertINT64ToINT32 clip=False
DataFlow batchesPerStep anchorTensors anchorReturnType
AnchorReturnType name returnPeriod tileSet exchangeStrategy
InputSettings tileSet exchangeStrategy
PyStepIO inputs outputs
PyStepIOCallback input_callback input_complete_callback output_callback output_complete_callback
PyWeightsIO weights
InferenceSession fnModel dataFlow deviceInfo inputShapeInfo patterns userOptions name='inference'
TrainingSession fnModel dataFlow loss optimizer deviceInfo inputShapeInfo patterns userOptions \
name='training'
InferenceSession.prepareDevice loadEngine=True
InferenceSession.run stepio debugName=''
InferenceSession.resetHostWeights modelProtoOrFilename \
ignoreWeightsInModelWithoutCorrespondingHostWeight=False
InferenceSession.setRandomSeed seedValue
InferenceSession.getCycleCount id=''
InferenceSession.broadcastWeights rootRank=0
InferenceSession.getSummaryReport resetProfile=True
TrainingSession.updateOptimizerFromHost optimizer
IdentityLoss input output reduction=ReductionType.Sum
NllLoss probabilities labels output ignore_index reduction=ReductionType.Sum
Optimizer.insertSpecific weightId
SGD dict clip_norm_settings accumulatorAndMomentum=SGDAccumulatorAndMomentum.Combined \
accumType=DataType.UNDEFINED accl1Type=DataType.UNDEFINED debugContext
ConstSGD learning_rate weight_decay=0 loss_scaling=1 clip_norm_settings
Adam values mode=AdamMode.Adam weight_decay_mode=WeightDecayMode.Decay \
accum_type=DataType.UNDEFINED accl1_type=DataType.FLOAT accl2_type=DataType.FLOAT \
clip_norm_settings scaled_optimizer_state=False debugContext
Adaptive values mode=AdaptiveMode.RMSProp weight_decay_mode=WeightDecayMode.Decay \
accum_type=DataType.UNDEFINED accl1_type=DataType.FLOAT accl2_type=DataType.FLOAT \
accl3_type=DataType.UNDEFINED rmsprop_tf_variant=False debugContext
ClipNormSettings weightIds maxNorm
DeviceManager.acquireAvailableDevice numIpus=1 tilesPerIpu=0 pattern=SyncPattern.Full \
connectionType=DeviceConnectionType.Always selectionCriterion=DeviceSelectionCriterion.First
DeviceManager.acquireDeviceById id pattern connectionType
DeviceManager.enumerateDevices pattern=SyncPattern.Full numIpus=1 deviceType=DeviceType.Ipu \
connectionType=DeviceConnectionType.Always tilesPerIPU=0
"""


@pytest.mark.parametrize("line", SIGNATURES.strip().splitlines(), ids=lambda line: line.split()[0])
def test_parameters_and_defaults(line):
    name, *listed = line.split()
    found = inspect.signature(eval(name, vars(popart))).parameters
    wanted = dict(entry.partition("=")[::2] for entry in listed)
    assert [key for key in found if key != "self"][: len(wanted)] == list(wanted)
    for key, default in wanted.items():
        assert not default or found[key].default == eval(default, vars(popart))


# For each operator, its parameters between `args` and the debug name.
GRAPHCORE = """
identityloss reduction; l1loss lambda reduction;
nllloss reduction ignoreIndex inputIsLogProbability;
ctcloss reduction blank outDataType zeroInfinity; detach; call num_outputs callee;
groupnormalization num_groups epsilon; batchnormalization num_outputs epsilon momentum;
gelu; geluerf; swish; scale scale; scaledadd scale0 scale1; expm1; log1p; atan2; fmod; remainder;
round; nearbyint; bitwisenot; bitwiseand; bitwiseor; bitwisexor; bitwisexnor;
incrementmod increment modulus; reshape shape; slice ends starts axes; reverse dimensions;
subsample strides; depthtospace blocksize mode; init shape data_type init_type batch_axis;
dynamicslice axes sizes noOverlap; dynamicupdate axes sizes noOverlap; dynamicadd axes sizes;
dynamiczero axes sizes; sequenceslice zeroUnused; lstm outputFullSequence;
reducemedian axes keepdims; sort axis descending stable;
scatterreduce axis_size axis reduction enable_index_broadcast;
groupedscatterreduce axis_size axis reduction group_size enable_index_broadcast;
groupedgather axis group_size; bucketize right; shapeddropout shape ratio; copyvarupdate;
normalize_image scale; nop; tensorremap remap_type; printtensor print_gradient; abort;
replicatedallreduce collectiveOperator commGroup;
replicatedreducescatter collectiveOperator commGroup;
packedDataBlock maxSequenceLengths resultSize callbackBatchSize callback
"""


def test_parameters_of_graphcore_operators():
    operators = popart.Builder().aiGraphcore
    for method, *parameters in map(str.split, GRAPHCORE.split(";")):
        first = [] if method == "init" else ["args"]
        listed = ", ".join([*first, *parameters, "debugContext"])
        assert getattr(operators, method).__doc__.startswith(f"{method}({listed}")


def test_graphcore_methods_pass_their_arguments_on():
    builder, x = popart.Builder(), normal(4, 3)
    gc, id = builder.aiGraphcore, builder.addInputTensor(TensorInfo(x))

    def whole(*values, dtype=np.uint32):
        return builder.aiOnnx.constant(np.array(values, dtype))

    window = {"axes": [0], "sizes": [2]}
    part = gc.dynamicslice([id, whole(1)], **window)
    slots = whole([0] * 3, [1] * 3, [1] * 3, [0] * 3)
    largest = popart.ScatterReduction.Max
    wanted = {
        part: x[1:3],
        gc.dynamicupdate([id, whole(0), part], **window): x[[1, 2, 2, 3]],
        gc.dynamicadd([id, whole(1), part], **window): x * [[1], [2], [2], [1]],
        gc.dynamiczero([id, whole(2)], **window): x * [[1], [1], [0], [0]],
        gc.subsample([id], [2, 2]): x[::2, ::2],
        gc.scaledadd([id, id], 2, scale1=0.5): 2.5 * x,
        gc.reshape(id, [-1, 2]): x.reshape(-1, 2),
        gc.slice([id], [3], [1], [1]): x[:, 1:],
        gc.reducemedian([id], [1], 0)[0]: np.median(x, 1),
        gc.sort([id], 0, True)[0]: -np.sort(-x, 0),
        gc.scatterreduce([id, slots], 2, 0, largest): np.maximum(x[:2], x[[3, 2]]),
        gc.tensorremap([id], popart.TensorRemapType.FwdBwd): x,
    }
    for name, got in run(ready(builder, list(wanted)), {id: x}).items():
        assert_close(got, wanted[name].astype(np.float32))


def test_keywords_of_inputs_and_data_flows():
    builder = popart.Builder()
    x = builder.addInputTensor(tensorInfo=TensorInfo("FLOAT", [2]), debugContext="x")
    y = builder.addInputTensor(dataType="FLOAT16", shape=[3], debugContext="y")
    settings = popart.VariableSettings(
        commGroup=popart.CommGroup(type=popart.CommGroupType.All, replicaGroupSize=0),
        retrievalMode=popart.VariableRetrievalMode.OnePerGroup,
    )
    w = builder.addInitializedInputTensor(initVal=normal(4), variableSettings=settings)
    assert [builder.getTensorShape(id) for id in (x, y, w)] == [[2], [3], [4]]
    every = popart.AnchorReturnType("EveryN", returnPeriod=2)
    flow = popart.DataFlow(batchesPerStep=4, anchorIds=[x], anchorReturnType=every)
    assert (flow.anchors(), flow.art(x).rp()) == ([x], 2)


def test_keywords_of_tensor_locations():
    fields = {
        "storage": popart.TensorStorage.OffChip,
        "loadTileSet": popart.TileSet.IO,
        "storageTileSet": popart.TileSet.IO,
        "replicatedTensorSharding": popart.ReplicatedTensorSharding.On,
        "shardingDomain": popart.CommGroup(popart.CommGroupType.Consecutive, 2),
    }
    location = popart.TensorLocation(**fields)
    assert {name: getattr(location, name) for name in fields} == fields
    settings = popart.TensorLocationSettings(location=location)
    assert settings.minElementsForOffChip == 2
    assert settings.minElementsForReplicatedTensorSharding == 8192


@pytest.mark.parametrize("name", ["VirtualGraph", "PipelineStage", "ExecutionPhase"])
def test_asking_whether_a_placement_is_set(name):
    builder = popart.Builder()
    has, get = getattr(builder, f"has{name}"), getattr(builder, f"get{name}")
    with getattr(builder, name[0].lower() + name[1:])(value=3):
        assert (has(), get()) == (True, 3)
    assert not has()


@pytest.mark.parametrize("mode", ["input_channels", "output_channels", "reducing_dim", "none"])
def test_modes_of_serialising_a_product(mode):
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [2, 2])
    builder.setSerializeMatMul({builder.aiOnnx.matmul([x, x])}, mode, 2)
    (node,) = onnx.load_from_string(builder.getModelProto()).graph.node
    assert mode.encode() in [attribute.s for attribute in node.attribute]


@pytest.mark.parametrize(
    ("kind", "key", "getter"),
    [
        (popart.SGD, "defaultWeightDecay", "weightDecays"),
        (popart.Adam, "defaultBeta2", "beta2s"),
        (popart.Adam, "defaultMaxWeightNorm", "maxWeightNorms"),
        (popart.Adaptive, "defaultAlpha", "alphas"),
    ],
)
def test_reading_a_hyper_parameter_back(kind, key, getter):
    optimizer = kind({key: (0.25, False)})
    value = getattr(optimizer, getter)().getDefault()
    assert isinstance(optimizer, popart.Optimizer)
    assert (value.val(), value.isConst()) == (0.25, False)


def test_the_type_of_each_state_has_a_keyword():
    builder, loss = steered({"w": normal(2)})
    keywords = "accum_type", "accl1_type", "accl2_type", "accl3_type"
    types = dict.fromkeys(keywords, DataType.FLOAT16)
    values = {"defaultMomentum": (0.5, True)}
    optimizer = popart.Adaptive(values, popart.AdaptiveMode.CenteredRMSProp, **types)
    session = create(builder, [], loss, optimizer, accumulation=2)
    for name in ("Accum", "Accl1", "Accl2", "Accl3"):
        id = getattr(popart, f"reserved{name}Prefix")() + "w"
        assert id in session.getAllTensorIds()
        assert session.getInfo(id) == TensorInfo("FLOAT16", [2])


def test_calls_that_one_process_has_no_use_for_change_nothing():
    w = normal(2)
    builder, loss = steered({"w": w})
    session = ready(builder, [], loss)
    session.loadEngineAndConnectStreams()
    session.updateEngineCache()
    session.broadcastWeights(rootRank=0)
    assert_close(on_device(session, "w"), w)
    with pytest.raises(popart.popart_runtime_error, match="no rank 1"):
        session.broadcastWeights(1)


def test_what_is_not_there_says_so():
    builder, loss = steered({"w": normal(2)})
    session = ready(builder, [], loss)
    with pytest.raises(popart.popart_exception, match="pva"):
        session.getReport()
    with pytest.raises(popart.popart_exception, match="out of scope"):
        builder.aiGraphcore.splineweighting(["w"])
