"""A large model is resident once, from its file or builder to the file that it is saved in."""

import gc

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import abele
import popart
from abele import _spill
from peaks import MIB, growth

WIDTH, LAYERS = 1024, 24
SIZE = LAYERS * WIDTH * WIDTH * 4
X = np.random.default_rng(0).standard_normal((2, WIDTH), np.float32)
BASE = np.random.default_rng(1).standard_normal((WIDTH, WIDTH), np.float32) / 32


def weight(layer):
    return np.roll(BASE, layer, 0)


@pytest.fixture(scope="module")
def expected():
    y = X
    for layer in range(LAYERS):
        y = y @ weight(layer).T
    return y


def chain():
    """Gemm's transposed weights are rearranged on their way into a session."""
    model = abele.Model()
    model.add_input("y0", np.float32, X.shape)
    for i in range(LAYERS):
        model.add_weight(f"w{i}", weight(i))
        model.add_node("Gemm", [f"y{i}", f"w{i}"], f"y{i + 1}", transB=1)
    model.add_output(f"y{LAYERS}")
    return model


def check(got, expected):
    np.testing.assert_allclose(got, expected, atol=1e-3)


def test_a_built_model_keeps_little_in_memory_and_saves_without_more(tmp_path, expected):
    with growth() as added:
        chain().save(tmp_path / "m.onnx")
    assert added.peak < SIZE * 0.6
    check(abele.Session(abele.load(tmp_path / "m.onnx")).run(X)[f"y{LAYERS}"], expected)


@pytest.mark.parametrize(
    "form", ["inline", "one file", pytest.param("a file each", marks=pytest.mark.full)]
)
def test_from_a_file_through_a_session_to_a_file(tmp_path, monkeypatch, expected, form):
    if form == "one file":
        monkeypatch.setenv("ABELE_EXTERNAL_DATA_ABOVE", "100000")
    path = tmp_path / "m.onnx"
    chain().save(path)
    if form == "a file each":
        onnx.save(onnx.load(path), path, save_as_external_data=True, all_tensors_to_one_file=False)
    with growth() as added:
        model = abele.load(path)
        assert model.warnings == []
        session = abele.Session(model)
        check(session.run(X)[f"y{LAYERS}"], expected)
        session.save(tmp_path / "saved.onnx")
    # One copy is seen, less the few pages that the process gives back meanwhile.
    assert SIZE - MIB < added.peak < SIZE + (64 if form == "a file each" else 32) * MIB
    assert abele.Session(abele.load(tmp_path / "saved.onnx")).read("w7").tobytes() == (
        weight(7).tobytes()
    )


def test_loading_leaves_a_file_of_many_tensors_out_of_memory(tmp_path):
    model = abele.Model()
    for i in range(4 * LAYERS):
        model.add_weight(f"w{i}", BASE[: WIDTH // 4])
    model.save(tmp_path / "m.onnx")
    with growth() as added:
        model = abele.load(tmp_path / "m.onnx")
    assert added.peak < 24 * MIB and added.left < 2 * MIB


def test_programs_share_one_aligned_copy_of_a_file_s_constants(tmp_path):
    for name in ("w", "ww"):  # at one of the two offsets it is not aligned
        model = abele.Model()
        model.add_input("x", np.float32, ["batch", 8 * WIDTH])
        model.add_constant(name, np.tile(BASE, (8, 1)))
        model.add_node("MatMul", ["x", name], "y")
        model.add_output("y")
        model.save(tmp_path / "m.onnx")
        with growth() as added:
            session = abele.Session(abele.load(tmp_path / "m.onnx"))
            for batch in (1, 2):
                check(session.run(np.tile(X[:batch], 8))["y"], 8 * X[:batch] @ BASE)
        assert added.peak < 48 * MIB


def test_a_shape_may_depend_on_a_large_weight():
    model = abele.Model()
    model.add_weight("w", BASE * (BASE > 0))
    model.add_node("NonZero", "w", "y")
    assert model.infer("y").shape == (2, np.count_nonzero(BASE > 0))


def test_a_model_is_built_in_memory_where_no_file_can_be_made(tmp_path, monkeypatch, expected):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
    with growth() as added:
        model = chain()
    assert added.left > SIZE * 0.9
    check(abele.Session(model).run(X)[f"y{LAYERS}"], expected)


def test_a_subgraph_shares_its_tensors_and_outlives_its_model(expected):
    def branch():
        inner = abele.Model()
        inner.add_input("y0", np.float32, X.shape)
        inner.add_constant("w", np.tile(BASE, (8, 1)))
        inner.add_node("Gemm", ["y0", "w"], "y", transB=1)
        inner.add_output("y")
        return inner

    inner, model = branch(), abele.Model()
    model.add_input("y0", np.float32, X.shape)
    model.add_input("flag", bool, [])
    with growth() as added:
        model.add_node("If", "flag", "out", then_branch=inner, else_branch=inner)
    assert added.peak < 4 * MIB
    del inner
    gc.collect()
    model.add_output("out")
    check(abele.Session(model).run([X, np.array(True)])["out"], np.tile(X @ BASE.T, 8))


def test_popart_keeps_the_host_s_weights_out_of_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(_spill, "LARGE_STATE_BYTES", SIZE)
    with growth() as added:
        b = popart.Builder()
        y = x = b.addInputTensor("FLOAT", X.shape)
        ids = [b.addInitializedInputTensor(weight(i)) for i in range(LAYERS)]
        for id in ids:
            y = b.aiOnnx.matmul([y, id])
        loss = b.aiGraphcore.l1loss([y], 1.0)
        device = popart.DeviceManager().createCpuDevice()
        session = popart.TrainingSession(
            b.getModelProto(), popart.DataFlow(1, [loss]), loss, popart.ConstSGD(0.01), device
        )
        session.prepareDevice()
        session.weightsFromHost()
        step = popart.PyStepIO({x: X}, session.initAnchorArrays())
        session.run(step)
        session.modelToHost(tmp_path / "m.onnx")
        session.run(step)  # the host's copy stays as it was saved
    assert added.left < SIZE + 48 * MIB
    host = {ids[3]: np.empty_like(BASE)}
    session.readWeights(popart.PyWeightsIO(host))
    saved = numpy_helper.to_array(onnx.load(tmp_path / "m.onnx").graph.initializer[3])
    assert np.array_equal(host[ids[3]], saved)
    assert not np.array_equal(saved, weight(3))
