"""What the options of class M save, by the graph report. Each gives the plain run's weights."""

import itertools
import json
import sys

import numpy as np
import pytest

import popart
from oracles import assert_close, normal
from samples import execute
from session_kit import ready, run, saved

OFF, ON = popart.TensorStorage.OffChip, popart.TensorStorage.OnChip
OFF_CHIP = popart.TensorLocationSettings(OFF)
MOMENTUM = popart.SGD({"defaultLearningRate": (0.1, True), "defaultMomentum": (0.9, True)})


def blocks(rows=32, width=32, count=5, mark=None):
    """Each block has two layers, and is one phase or stage if `mark` names the annotation."""
    builder = popart.Builder()
    ops = builder.aiOnnx
    y = builder.addInputTensor(popart.TensorInfo("FLOAT", [rows, width]), "x")
    for i in range(2 * count):
        w = normal(width, width, seed=i) / np.float32(width**0.5)
        w = builder.addInitializedInputTensor(w, f"w{i}")
        b = builder.addInitializedInputTensor(normal(width, seed=i) / 4, f"b{i}")
        with getattr(builder, mark or "virtualGraph")(i // 2), builder.virtualGraph(i // 2 % 2):
            y = ops.tanh([ops.add([ops.matmul([y, w]), b])])
            if i == 2 * count - 1:
                loss = builder.aiGraphcore.l1loss([y], 1.0)
    return builder, loss, [rows, width]


def report(session):
    return json.loads(session.getGraphReport())


def total(session):
    return sum(report(session)["memory"]["byTile"]["total"])


def activations(session):
    return report(session)["memory"]["byCategory"]["activations"]


def offloaded(session):
    return -report(session)["memory"]["byCategory"]["offloaded"]


@pytest.fixture
def train(tmp_path):
    def train(model, optimizer=MOMENTUM, **fields):
        builder, loss, shape = model
        session = ready(builder, [loss], loss, optimizer, 2, **fields)
        leading = [2, fields.get("accumulation", 1), fields.get("replicas", 1)]
        run(session, {"x": normal(*leading, *shape)})
        session.modelToHost(str(tmp_path / "saved.onnx"))
        return session, saved(tmp_path / "saved.onnx")

    return train


def assert_same(got, want):
    assert got.keys() == want.keys()
    for id in want:
        np.testing.assert_array_equal(got[id], want[id], id)


@pytest.mark.parametrize(("rows", "width"), [(4, 10), (128, 64)])
def test_phases_recomputation_and_outlining_lower_the_total(train, rows, width):
    model = blocks(rows, width, mark="executionPhase")
    fields = {
        "virtualGraphMode": popart.VirtualGraphMode.ExecutionPhases,
        "executionPhaseSettings": popart.ExecutionPhaseSettings(5),
        "autoRecomputation": popart.RecomputationType.Standard,
        "explicitRecomputation": True,
        "outlineThreshold": -np.inf,
        "enableOutliningCopyCostPruning": False,
    }
    plain, want = train(model)
    session, got = train(model, aliasZeroCopy=True, **fields)
    for id in want:
        assert_close(got[id], want[id], 1e-6, id)
    assert total(session) < 0.9 * total(plain)
    assert total(session) <= total(train(model, aliasZeroCopy=False, **fields)[0])


@pytest.mark.parametrize(("rows", "width", "count"), [(4, 10, 2), (256, 32, 3)])
def test_an_outlined_pipeline_with_recomputation_lowers_the_total(train, rows, width, count):
    model = blocks(rows, width, count, "pipelineStage")
    common = {"accumulation": 5, "replicas": 2}
    pipeline = common | {
        "enablePipelining": True,
        "virtualGraphMode": popart.VirtualGraphMode.Manual,
        "autoRecomputation": popart.RecomputationType.Pipeline,
    }
    plain, want = train(model, enableOutlining=False, **common)
    written_out, _ = train(model, enableOutlining=False, **pipeline)
    session, got = train(model, enableOutlining=True, **pipeline)
    for id in want:
        assert_close(got[id], want[id], 1e-6, id)
    assert total(session) < min(total(written_out), total(plain))
    assert count < 3 or activations(session) < activations(plain)


@pytest.mark.parametrize("kind", ["activation", "weight", "optimizerState", "accumulator"])
def test_tensor_locations(train, kind):
    model, name = blocks(count=8), f"{kind}TensorLocationSettings"
    program = {"optimizer": popart.Adam({}), "accumulation": 2}
    plain, want = train(model, **program)
    session, got = train(model, **program, **{name: OFF_CHIP})
    assert_same(got, want)
    assert total(session) < total(plain) - 8 * 32 * 32 * 4
    large_only = popart.TensorLocationSettings(OFF, minElementsForOffChip=32 * 32 + 1)
    assert total(train(model, **program, **{name: large_only})[0]) == total(plain)


@pytest.mark.parametrize(
    "fields",
    [
        {"autoRecomputation": popart.RecomputationType.Standard},
        {"autoRecomputation": popart.RecomputationType.Pipeline},
        {"batchSerializationSettings": popart.BatchSerializationSettings(4)},
    ],
    ids=str,
)
def test_recomputation_and_slices_save_activations(train, fields):
    model = blocks(256, 16, 10)
    plain, want = train(model)
    session, got = train(model, **fields)
    for id in want:
        assert_close(got[id], want[id], 1e-5, id)
    assert activations(session) < 0.7 * activations(plain)


def test_overrides_name_single_tensors(train):
    model, each = blocks(), 32 * 32 * 4
    _, want = train(model)
    for ids in (["w0", "w4", "w9"], ["Accl___w0", "Accl___w4", "Accl___w9"]):
        override = dict.fromkeys(ids, popart.TensorLocation(OFF))
        session, got = train(model, tensorLocationSettingsOverride=override)
        assert_same(got, want)
        assert 1.9 * each < offloaded(session) <= 2 * each
    matrices = popart.TensorLocationSettings(OFF, minElementsForOffChip=100)
    whole, _ = train(model, weightTensorLocationSettings=matrices)
    override = {"w3": popart.TensorLocation(ON)}
    part, _ = train(
        model, weightTensorLocationSettings=matrices, tensorLocationSettingsOverride=override
    )
    assert offloaded(whole) - offloaded(part) == pytest.approx(each, rel=0.1)
    with pytest.raises(popart.popart_exception, match="not 'w0' to 1"):
        train(model, tensorLocationSettingsOverride={"w0": 1})


@pytest.mark.parametrize("by_annotation", [False, True])
def test_single_activations_are_offloaded(train, by_annotation):
    model, ids = blocks(), ["Tanh:0", *(f"Tanh:0/{i}" for i in range(1, 8))]
    plain, want = train(model)
    override = dict.fromkeys(ids, popart.TensorLocation(OFF))
    while by_annotation and override:
        model[0].outputTensorLocation(*override.popitem())
    session, got = train(model, tensorLocationSettingsOverride=override)
    assert_same(got, want)
    assert total(session) < total(plain) - 4 * 32 * 32 * 4


def test_phases_offload_the_constant_weights_of_inference():
    builder, loss, shape = blocks(mark="executionPhase")
    plain = ready(builder, [loss])
    phased = ready(builder, [loss], executionPhaseSettings=popart.ExecutionPhaseSettings(5))
    feeds = {"x": normal(*shape)}
    assert_close(run(phased, feeds)[loss], run(plain, feeds)[loss], 1e-6)
    assert total(phased) < total(plain) - 8 * 32 * 32 * 4
    with pytest.raises(popart.popart_exception, match="constantWeights"):
        phased.writeWeights(popart.PyWeightsIO({"w0": normal(32, 32)}))


def test_outlining_options():
    builder, loss, _ = blocks(count=4)

    def shared(**fields):
        return report(ready(builder, [loss], loss, **fields))["graph"]["numSharedKernels"]

    assert shared(enableOutlining=False) == shared(outlineThreshold=np.inf) == 0
    assert 0 < shared() < shared(outlineThreshold=-np.inf)
    assert shared() < shared(enableOutliningCopyCostPruning=False)


def test_merged_updates_run_together(train):
    def runs_of_bias_updates(session):
        """The sums that make the biases' gradients lie between their updates, unless merged."""
        kernels = session.getSerializedGraph().decode().replace("\n    ", " ").splitlines()
        order = [" matmul(" in line for line in kernels if "fused(" in line]
        return sum(a and not b for a, b in itertools.pairwise(order))

    model, kinds = blocks(), popart.MergeVarUpdateType
    plain, want = train(model)
    grouped, got = train(model, mergeVarUpdate=kinds.AutoTight, mergeVarUpdateMemThreshold=1000)
    assert_same(got, want)
    merged, got = train(model, mergeVarUpdate=kinds.All)
    assert_same(got, want)
    counts = [runs_of_bias_updates(session) for session in (merged, grouped, plain)]
    assert counts[0] < counts[1] < counts[2]


def test_a_constant_with_several_readers_need_not_be_folded():
    builder = popart.Builder()
    ops, table = builder.aiOnnx, normal(64, 64)
    x, c = builder.addInputTensor(popart.TensorInfo(table), "x"), ops.constant(table)
    y = ops.mul([ops.add([ops.mul([x, ops.exp([c])]), ops.tanh([c])]), c])
    folded = ready(builder, [y])
    kept = ready(builder, [y], enableConstantFoldingOfMultipleConsumers=False)
    assert_close(run(kept, {x: table})[y], run(folded, {x: table})[y], 1e-6)
    constants = [report(s)["memory"]["byCategory"]["constants"] for s in (kept, folded)]
    assert constants == [table.nbytes, 3 * table.nbytes]


def test_a_decomposed_sum_keeps_few_parts_of_a_gradient(train):
    builder = popart.Builder()
    ops, y = builder.aiOnnx, builder.addInputTensor(popart.TensorInfo("FLOAT", [2, 64]), "x")
    table = builder.addInitializedInputTensor(normal(64, 64), "table")
    for i in range(8):
        y = ops.softmax([ops.mul([y, ops.gather([table, ops.constant(np.array([i, 9]))])])])
    model = builder, builder.aiGraphcore.l1loss([ops.log([y])], 1.0), [2, 64]
    plain, want = train(model)
    session, got = train(model, decomposeGradSum=True)
    assert_close(got["table"], want["table"], 1e-6)
    assert activations(session) < 3 * 64 * 64 * 4 < activations(plain)


MEASURE = """
import json, sys
import numpy as np
import popart

def status(key):
    with open("/proc/self/status") as lines:
        return next(int(line.split()[1]) << 10 for line in lines if line.startswith(key))

path, loss, phases = sys.argv[1:]
options, x = popart.SessionOptions(), np.ones((64, 512), np.float32)
options.executionPhaseSettings.phases = int(phases)
before = status("VmRSS")
device, flow = popart.DeviceManager().createCpuDevice(), popart.DataFlow(1, [loss])
session = popart.TrainingSession(path, flow, loss, popart.Adam({}), device, userOptions=options)
session.prepareDevice()
session.weightsFromHost()
with open("/proc/self/clear_refs", "w") as peak:
    peak.write("5")
session.run(popart.PyStepIO({"x": x}, session.initAnchorArrays()))
print(status("VmHWM") - before, *json.loads(session.getGraphReport())["memory"]["byTile"]["total"])
"""


@pytest.mark.parametrize("phases", [pytest.param(0, marks=pytest.mark.full), 12])
def test_the_total_is_what_a_run_keeps_resident(tmp_path, phases):
    builder, loss, _ = blocks(64, 512, 12, "executionPhase")
    builder.saveModelProto(str(tmp_path / "model.onnx"))
    done = execute(sys.executable, "-c", MEASURE, tmp_path / "model.onnx", loss, phases)
    resident, reported = map(int, done.stdout.split())
    assert reported < 16 << 20 if phases else reported > 72 << 20
    assert reported - (1 << 20) < resident < reported + (10 << 20)
