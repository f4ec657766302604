"""Models and tensors past protobuf's 2 GB. The small twins lower that threshold."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import abele
import popart
from peaks import growth

DEVICE = popart.DeviceManager().createCpuDevice


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    shutil.rmtree(tmp_path)


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.full)], ids=["twin", "real"])
def real(request, monkeypatch):
    if not request.param:
        monkeypatch.setenv("ABELE_EXTERNAL_DATA_ABOVE", "100000")
    return request.param


def run(session, inputs):
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO(inputs, anchors))
    return anchors


def ready(session):
    session.prepareDevice()
    session.weightsFromHost()
    return session


def matrices(width):
    """A function that gives matrix number `i`. They differ, and cost no time."""
    numbers = np.random.default_rng(0).standard_normal(width * width + 100, np.float32)
    numbers /= width**0.5
    return lambda i: numbers[i : i + width * width].reshape(width, width)


def test_weights_in_constant_nodes_and_branches(real, tmp_path):
    width, each = 4096 if real else 128, 16  # 48 matrices of 64 MiB
    matrix, x = matrices(width), np.random.default_rng(1).standard_normal((2, width), np.float32)
    parts = {"main": range(each), True: range(each, 2 * each), False: range(2 * each, 3 * each)}

    def layers(builder, y, part):
        for i in parts[part]:
            y = builder.aiOnnx.matmul([y, builder.aiOnnx.constant(matrix(i))])
        return y

    def branch(part):
        inner = b.createSubgraphBuilder()
        inner.addOutputTensor(layers(inner, middle, part))
        return inner

    def outputs(model):
        session = ready(popart.InferenceSession(model, popart.DataFlow(1, [y]), DEVICE()))
        flags = (True, False)
        return session, [run(session, {"x": x, "flag": np.array(flag)})[y] for flag in flags]

    with growth() as added:
        b = popart.Builder()
        middle = layers(b, b.addInputTensor("FLOAT", x.shape, "x"), "main")
        flag = b.addInputTensor("BOOL", [], "flag")
        (y,) = b.aiOnnx.logical_if([flag], 1, branch(False), branch(True))
        b.addOutputTensor(y)
        b.saveModelProto("built.onnx")
    assert added.peak < 1 << 28
    session, built = outputs(b.getModelProto())
    session.modelToHost("m.onnx")
    del session
    for flag, got in zip((True, False), built, strict=True):
        expected = x
        for i in (*parts["main"], *parts[flag]):
            expected = expected @ matrix(i)
        np.testing.assert_allclose(got, expected, atol=1e-3)

    for name in ("built.onnx", "m.onnx"):
        assert (tmp_path / name).stat().st_size < 20_000
        onnx.checker.check_model(name)
        assert np.array_equal(outputs(name)[1], built)
    loaded = onnx.load("m.onnx")
    then = next(a.g for a in loaded.graph.node[-1].attribute if a.name == "then_branch")
    assert np.array_equal(numpy_helper.to_array(then.node[0].attribute[0].t), matrix(each))


def test_popart_trains_saves_and_resumes(real, tmp_path):
    width, count = 4096 if real else 128, 33
    matrix, x = matrices(width), np.ones((1, width), np.float32)
    b = popart.Builder()
    y = b.addInputTensor("FLOAT", x.shape, "x")
    ids = [b.addInitializedInputTensor(matrix(i)) for i in range(count)]
    for id in ids:
        y = b.aiOnnx.matmul([y, id])
    loss = b.aiGraphcore.l1loss([y], 1.0)

    def trainer(model):
        flow, optimizer = popart.DataFlow(1, [loss]), popart.ConstSGD(0.01)
        return ready(popart.TrainingSession(model, flow, loss, optimizer, DEVICE()))

    session = trainer(b.getModelProto())
    first = run(session, {"x": x})[loss]
    session.modelToHost("trained.onnx")
    second = run(session, {"x": x})[loss]
    del session
    assert (tmp_path / "trained.onnx").stat().st_size < 20_000
    assert first != second == run(trainer("trained.onnx"), {"x": x})[loss]

    b.saveInitializersExternally(ids, "weights.bin")
    assert (tmp_path / "weights.bin").stat().st_size == count * matrix(0).nbytes
    assert len(b.getModelProto()) < 20_000
    session = trainer(b.getModelProto())
    assert run(session, {"x": x})[loss] == first
    session.modelToHost("linked.onnx")
    del session
    assert run(trainer("linked.onnx"), {"x": x})[loss] == second


def test_a_tensor_in_a_function_goes_to_the_data_file(monkeypatch, tmp_path):
    monkeypatch.setenv("ABELE_EXTERNAL_DATA_ABOVE", "10000")
    w, opsets = matrices(64)(0), [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)]
    body = [
        helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(w)),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [64, 64]) for name in "xy")
    graph = helper.make_graph([helper.make_node("F", ["x"], ["y"], domain="own")], "g", [x], [y])
    function = helper.make_function("own", "F", ["x"], ["y"], body, opsets[:1])
    model = helper.make_model(graph, opset_imports=opsets, functions=[function])
    abele.load(model.SerializeToString()).save("m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size < 1000
    loaded = onnx.load("m.onnx").functions[0].node[0].attribute[0].t
    assert np.array_equal(numpy_helper.to_array(loaded), w)
    assert np.array_equal(abele.Session(abele.load("m.onnx")).run(np.eye(64))["y"], w)


def test_one_tensor_of_more_than_two_billion_elements(real, tmp_path):
    rows, width = (2**15 + 3, 2**16) if real else (67, 2**11)
    table = np.zeros((rows, width), np.uint8)  # it costs no memory until it is written
    table[0, 1], table[-2, 5], table[-1, -1] = 1, 2, 3
    model = abele.Model()
    model.add_input("picks", np.int64, [2])
    model.add_input("step", np.uint8, [])
    model.add_constant("table", table)
    model.add_constant("all", np.array([-1]))
    model.add_node("Add", ["table", "step"], "moved")
    model.add_node("Reshape", ["moved", "all"], "flat")
    model.add_node("Gather", ["flat", "picks"], "picked")
    model.add_node("ReduceMax", "moved", "largest", axes=[1], keepdims=0)
    for name in ("picked", "largest"):
        model.add_output(name)
    model.save("m.onnx")
    del model
    assert (tmp_path / "m.onnx").stat().st_size < 1000
    onnx.checker.check_model("m.onnx")
    picks = np.array([(rows - 2) * width + 5, -1])
    session = abele.Session(abele.load("m.onnx"))
    session.watch("flat")
    got = session.run([picks, np.array(4, np.uint8)])
    assert got["picked"].tolist() == [6, 7]
    assert got["largest"].tolist() == [5, *[4] * (rows - 3), 6, 7]
    flat = session.read("flat")
    assert flat.size == rows * width and flat[picks].tolist() == [6, 7]
