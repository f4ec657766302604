"""All packages take the arrays, paths and models of other libraries."""

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_array_equal

import abele
import abele.backend
import popart
import poptorch
from samples import blobs, loaded, make_model, mlp, port, weights_in


class Foreign:
    """An array that has DLPack and nothing else."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class Old(Foreign):
    """From before DLPack 1.0."""

    def __dlpack__(self, stream=None):
        return self._array.__dlpack__()


def with_gradient(array):
    return torch.from_numpy(array).requires_grad_(array.dtype.kind == "f")


each_kind = pytest.mark.parametrize("wrap", [Foreign, Old, torch.from_numpy, with_gradient])
DATA = blobs(8)
X, Y = DATA["x"], DATA["y"]
OUT = abele.Session(loaded(mlp())).run(X)["out"]


@each_kind
def test_a_session_takes_any_array(wrap):
    def results(wrap):
        session = abele.Session(mlp(), "cross-entropy")
        x, y = wrap(X), wrap(Y)
        session.write("b2", wrap(X[0, :3]))
        session.step({"x": x}, y)
        session.fit(x, y, validation=(x, y), progress=False)
        session.fit({"x": x, "y": y}, progress=False)
        gradient = session.gradients([x], "x", {"out": wrap(OUT)})["x"]
        return session.run(x)["out"], session.predict(x)["out"], gradient, session.score(x, y).loss

    np.testing.assert_equal(results(wrap), results(np.asarray))


@each_kind
def test_models_operators_and_the_back_end_take_any_array(wrap):
    abele.register_operator("Twice", domain="org.dlpack", kernel=lambda x: wrap(2 * x))
    model = abele.Model()
    model.add_weight("w", wrap(X))
    model.add_node("Constant", [], "c", value=wrap(X))
    model.add_node("Add", ["w", "c"], "sum")
    model.add_node("Twice", "sum", "y", domain="org.dlpack")
    model.add_output("y")
    assert_array_equal(abele.Session(model).run()["y"], 4 * X)
    assert_array_equal(abele.Job().all_reduce(wrap(X)), X)
    assert abele.check(mlp(), wrap(X))
    np.testing.assert_allclose(abele.backend.run_model(mlp(1), wrap(X[:1]))[0], OUT[:1], 1e-5)
    relu = onnx.helper.make_node("Relu", ["x"], ["y"])
    assert_array_equal(abele.backend.run_node(relu, [wrap(X)])[0], X.clip(0))


@pytest.mark.parametrize("wrap", [Foreign, Old, lambda tensor: tensor])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64, torch.bool])
def test_element_types_and_strides(wrap, dtype):
    tensor = torch.from_numpy(X).clamp(0).to(dtype)[1::2].T
    copy = make_model([("Identity", ["x"], "y")], [port("x", [4, 4])], [port("y", [4, 4])])
    assert_array_equal(abele.Session(copy).run(wrap(tensor))["y"], tensor.float())


def test_a_lazily_negated_tensor_keeps_its_sign():
    tensor = torch.tensor([1 + 2j]).conj().imag
    assert abele.Job().broadcast(tensor).tolist() == [-2]


@pytest.mark.parametrize("tensor", [torch.zeros(8, 4, device="meta"), torch.eye(4).to_sparse()])
def test_an_array_that_cannot_be_read_is_an_error(tensor):
    with pytest.raises(abele.InvalidError, match="this Tensor is not a dense array in the CPU's"):
        abele.Session(mlp()).run(tensor)


def popart_session(model):
    device = popart.DeviceManager().createCpuDevice()
    options = popart.SessionOptions()
    options.constantWeights = False
    flow = popart.DataFlow(1, ["out"])
    session = popart.InferenceSession(model, flow, device, userOptions=options)
    session.prepareDevice()
    return session


@each_kind
def test_popart_reads_any_array(wrap):
    builder = popart.Builder()
    x = builder.addInputTensor(popart.TensorInfo(wrap(X)))
    terms = [x, builder.addInitializedInputTensor(wrap(X)), builder.aiOnnx.constant(wrap(X))]
    total = builder.aiOnnx.sum(terms)
    device = popart.DeviceManager().createCpuDevice()
    session = popart.InferenceSession(builder.getModelProto(), popart.DataFlow(1, [total]), device)
    session.prepareDevice()
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO({x: wrap(X)}, anchors))
    np.testing.assert_allclose(anchors[total], 3 * X, 1e-6)
    assert popart.getTensorInfo(wrap(X)) == popart.TensorInfo("FLOAT", [8, 4])


@pytest.mark.parametrize("wrap", [Foreign, torch.from_numpy])
def test_popart_writes_into_any_array(wrap):
    session, out, bias = popart_session(mlp(8)), np.zeros_like(OUT), np.zeros(3, np.float32)
    session.run(popart.PyStepIO({"x": wrap(X)}, {"out": wrap(out)}))
    np.testing.assert_allclose(out, OUT, 1e-5, 1e-6)
    session.readWeights(popart.PyWeightsIO({"b2": wrap(bias)}))
    assert_array_equal(bias, onnx.numpy_helper.to_array(mlp().graph.initializer[3]))


@pytest.mark.parametrize("wrap", [Foreign, Old, np.asarray, lambda x: x[::-1].copy()[::-1]])
def test_poptorch_takes_any_array(wrap):
    class Net(torch.nn.Linear):
        def forward(self, x, more):
            return super().forward(x + more["terms"][0])

    net = Net(4, 3)
    runner = poptorch.inferenceModel(net)
    for x in X, 2 * X:  # the second call must not find the first one's values compiled in
        wanted = net(torch.from_numpy(x), {"terms": [torch.from_numpy(x)]})
        for given in wrap(x), torch.from_numpy(x), wrap(x):
            torch.testing.assert_close(runner(given, more={"terms": [given]}), wanted)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_poptorch_writes_back_into_an_array(dtype):
    x = X.astype(dtype)
    poptorch.inferenceModel(torch.nn.ReLU(inplace=True))(x)
    assert_array_equal(x, X.clip(0).astype(dtype))


@pytest.mark.parametrize("form", ["proto", "path", "text", "bytes"])
def test_a_model_comes_in_any_form(form, tmp_path):
    onnx.save(proto := mlp(8), path := tmp_path / "model.onnx")
    source = {"proto": proto, "path": path, "text": str(path), "bytes": path.read_bytes()}[form]
    assert_array_equal(abele.Session(abele.load(source)).run(X)["out"], OUT)
    assert_array_equal(abele.Session(source).run(X)["out"], OUT)
    assert_array_equal(abele.backend.prepare(source).run(X)[0], OUT)
    assert popart.Builder(source).getTensorShape("out") == [8, 3]
    assert onnx.load_from_string(popart.GraphTransformer(source).getModelProto()).graph.node
    session = popart_session(source)
    session.resetHostWeights(source)
    session.modelToHost(tmp_path / "out.onnx")
    np.testing.assert_equal(weights_in(tmp_path / "out.onnx"), weights_in(path))


@pytest.mark.parametrize("take", [abele.load, abele.Session, abele.check, popart.Builder])
def test_another_message_is_no_model(take):
    with pytest.raises(TypeError, match=r"a path, serialized bytes or an onnx\.ModelProto"):
        take(mlp().graph)


def test_options_take_paths(tmp_path):
    options = popart.SessionOptions()
    options.cachePath = options.logDir = tmp_path
    assert options.cachePath == options.logDir == str(tmp_path)
    assert poptorch.Options().logDir(tmp_path).log_dir == str(tmp_path)


def test_no_name_steers_the_terminal_from_a_message_that_python_makes():
    name, weights = "a\x1b[2J\r\u202e", {"w": np.ones((4, 3), np.float32)}
    nodes = [("MatMul", [name, "w"], "out"), ("MatMul", [name, f"{name}w"], "aside")]
    outputs = [port("out", [2, 3]), port("aside", [2, 3])]
    model = make_model(nodes, [port(name, [2, 4])], outputs, weights | {f"{name}w": -weights["w"]})
    with pytest.warns(UserWarning, match=r"no gradient reaches these weights: a\?\[2J\?\?w"):
        abele.Session(model, "cross-entropy").fit(np.ones((2, 4)), np.arange(2), progress=False)
    device = popart.DeviceManager().createCpuDevice()
    session = popart.InferenceSession(model, popart.DataFlow(1, ["out"]), device)
    session.prepareDevice()
    with pytest.raises(popart.popart_exception, match=r"input 'a\?\[2J\?\?'"):
        session.run(popart.PyStepIO({}, session.initAnchorArrays()))
