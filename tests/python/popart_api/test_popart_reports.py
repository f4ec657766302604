"""`_serializeIr` and the reports."""

import json

import numpy as np
import pytest

import popart
from oracles import normal
from session_kit import create


def ir_of(*args, **keywords):
    return serialized(create(*args, **keywords))


def serialized(session):
    return json.loads(session._serializeIr(popart.IrSerializationFormat.JSON))


def types(ops):
    return [op["type"] for op in ops]


def linear(rows=2, columns=4):
    builder = popart.Builder()
    x = builder.addInputTensor(popart.TensorInfo("FLOAT", [rows, 3]), "x")
    w = builder.addInitializedInputTensor(normal(3, columns), "w")
    return builder, builder.aiOnnx.matmul([x, w], "product")


def test_a_step_shows_its_gradients_and_updates():
    builder, y = linear()
    ops = builder.aiOnnx
    unused = ops.exp([y])
    side = ops.sin([builder.aiGraphcore.detach([y])])
    with builder.virtualGraph(1):
        y = ops.transpose([ops.add([y, side])], [1, 0])
    loss = builder.aiGraphcore.l1loss([y], 0.5)
    forward = ["MatMul", "Detach", "Sin", "Add", "Transpose", "L1"]
    backward = ["L1Grad", "TransposeGrad", "AddGrad", "MatMulGrad", "SGD0VarUpdate"]
    ((name, step),) = ir_of(builder, [], loss).items()
    assert (name, types(step)) == ("maingraph", forward + backward)
    assert step[0] == {
        "type": "MatMul",
        "name": "product",
        "inputs": [
            {"name": "x", "shape": "[2 3]", "type": "FLOAT", "index": "0"},
            {"name": "w", "shape": "[3 4]", "type": "FLOAT", "index": "1"},
        ],
        "outputs": [{"name": "MatMul:0", "index": "0"}],
        "attributes": {},
    }
    assert step[4]["attributes"] == {"perm": "[1 0]", "__ipu_number": "1"}
    assert step[-3]["outputs"] == [{"name": "Gradient___MatMul:0", "index": "0"}]
    assert step[-2]["outputs"] == [{"name": "Gradient___w", "index": "1"}]
    assert [x["name"] for x in step[-1]["inputs"]] == ["w", "Gradient___w"]

    step = ir_of(builder, [unused, "Gradient___x"], loss)["maingraph"]
    assert types(step).count("Exp") == 1 and "ExpGrad" not in types(step)
    assert [x["name"] for x in step[-2]["outputs"]] == ["Gradient___x", "Gradient___w"]
    assert types(ir_of(builder, [loss])["maingraph"]) == forward


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("shape", "enabled", "count"), [((), 0, 1), ((), 1, 0), ((2,), 1, 1)])
def test_op_to_identity(shape, enabled, count, dtype):
    builder = popart.Builder()
    w = builder.addInitializedInputTensor(np.ones(shape, dtype))
    loss = builder.aiGraphcore.identityloss([builder.aiOnnx.sqrt([w])])
    patterns = popart.Patterns().enablePattern("OpToIdentity", enabled)
    flow, device = (
        popart.DataFlow(1, ["Gradient___" + loss]),
        popart.DeviceManager().createCpuDevice(),
    )
    session = popart.TrainingSession(
        builder.getModelProto(), flow, loss, popart.ConstSGD(0.1), device, patterns=patterns
    )
    step = types(serialized(session)["maingraph"])
    assert step.count("IdentityLoss") == step.count("IdentityLossGrad") == count
    assert step.count("SqrtGrad") == 1


@pytest.mark.parametrize(
    ("optimizer", "factor", "ending"),
    [
        (popart.SGD({"defaultMomentum": (0.5, True)}), 1, ["SGD1VarUpdate"]),
        (popart.Adam({}), 2, ["Accumulate", "AdamVarUpdate"]),
        (popart.Adaptive({}), 1, ["ScaledVarUpdate"]),
    ],
)
def test_the_updates_of_other_optimizers(optimizer, factor, ending):
    builder, y = linear()
    loss = builder.aiGraphcore.identityloss([y])
    step = ir_of(builder, [], loss, optimizer, accumulation=factor)["maingraph"]
    assert types(step)[4:] == ending
    assert step[-1]["inputs"][-1]["name"].startswith("Accl")


def test_a_callee_is_a_graph_and_constants_are_folded():
    builder, y = linear()
    builder.setGraphName("net")
    callee = builder.createSubgraphBuilder()
    callee.setGraphName("layer")
    callee.addOutputTensor(callee.aiOnnx.tanh([callee.addUntypedInputTensor()]))
    for _ in range(2):
        (y,) = builder.aiGraphcore.call([y], 1, callee)
    labels = builder.aiOnnx.abs([builder.aiOnnx.constant(np.array([0, -1], np.int32))])
    loss = builder.aiGraphcore.nllloss([builder.aiOnnx.softmax([y]), labels])
    graphs = {name: types(ops) for name, ops in ir_of(builder, [], loss).items()}
    forward = ["MatMul", "Call", "Call", "Softmax", "Nll"]
    backward = [op + "Grad" for op in reversed(forward)]
    assert graphs == {"net": [*forward, *backward, "SGD0VarUpdate"], "layer": ["Tanh", "TanhGrad"]}


def test_reports_follow_the_plan():
    def memory(rows, optimizer):
        builder, y = linear(rows, 1000)
        session = create(builder, [y], builder.aiGraphcore.l1loss([y], 1.0), optimizer)
        with pytest.raises(popart.popart_exception, match="prepareDevice"):
            session.getGraphReport()
        session.prepareDevice()
        report = json.loads(session.getGraphReport())["memory"]
        (total,) = report["byTile"]["total"]
        assert [total] <= report["byTile"]["totalIncludingGaps"]
        assert f"{total:,}" in session.getSummaryReport()
        assert json.loads(session.getExecutionReport())["kernels"] > 0
        assert b"matmul" in session.getSerializedGraph()
        return total, report["byCategory"]

    small, plain = memory(2, popart.ConstSGD(0.1))
    large, adam = memory(102, popart.Adam({}))
    assert plain["weights"] == adam["weights"] == pytest.approx(3 * 1000 * 4, abs=64)
    assert plain["optimizerState"] == 0 and adam["optimizerState"] >= 2 * adam["weights"]
    assert large - small >= 100 * 1000 * 4


def call(builder, x, body=lambda callee, x: x):
    callee = builder.createSubgraphBuilder()
    callee.addOutputTensor(body(callee, callee.addUntypedInputTensor()))
    return builder.aiGraphcore.call([x], 1, callee)[0]


@pytest.mark.parametrize(
    ("name", "same"),
    [
        ("Identity", lambda builder, x: builder.aiOnnx.identity([x])),
        ("Identity", lambda builder, x: builder.aiOnnx.cast([x], "FLOAT")),
        ("Call", call),
    ],
)
def test_a_node_that_changes_nothing_shows_only_if_it_is_read(name, same):
    builder, y = linear()
    unread, anchored = same(builder, y), same(builder, y)
    builder.addOutputTensor(unread)
    loss = builder.aiGraphcore.l1loss([same(builder, y)], 1)
    step = types(ir_of(builder, [anchored], loss)["maingraph"])
    assert (step.count(name), step.count(f"{name}Grad")) == (2, 1)


def test_a_callee_shows_its_gradients_when_that_of_its_result_is_anchored():
    builder, y = linear()
    y = call(builder, y, lambda callee, x: callee.aiOnnx.sin([x]))
    _, callee = ir_of(builder, [f"Gradient___{y}"], builder.aiGraphcore.l1loss([y], 1)).values()
    assert types(callee) == ["Sin", "SinGrad"]
