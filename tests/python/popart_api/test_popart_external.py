"""Tensors in external files: from a builder, through a session, and back to the files."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import popart
from builder_runs import infer
from oracles import assert_close, normal
from popart._model_io import initializers, load, read_initializer
from session_kit import create, ready, run

Error = popart.popart_exception
VALUES = {"a": normal(2, 3), "b": normal(2, 3, seed=1), "c": normal(3, seed=2)}
X = {"x": normal(2, 3, seed=3)}
MOMENTUM = {"defaultLearningRate": (0.1, True), "defaultMomentum": (0.9, True)}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def network(*external, location="w.bin"):
    b = popart.Builder()
    y = b.addInputTensor("FLOAT", [2, 3], "x")
    for name, value in VALUES.items():
        y = b.aiOnnx.mul([y, b.addInitializedInputTensor(value, name)])
    b.aiGraphcore.l1loss([y], 1.0)
    if external:
        b.saveInitializersExternally(external, location)
    return b


def places(source):
    data = source if isinstance(source, bytes) else Path(source).read_bytes()
    return {
        tensor.name: [entry.value for entry in tensor.external_data]
        for tensor in onnx.load_from_string(data).graph.initializer
        if tensor.data_location == onnx.TensorProto.EXTERNAL and not tensor.float_data
    }


def stored(path):
    model = load(path)
    return {name: read_initializer(model, name) for name in initializers(model)}


def check_runs(source):
    want = X["x"] * VALUES["a"] * VALUES["b"] * VALUES["c"]
    assert_close(infer(source, ["Mul:0/2"], X)[0], want)


@pytest.mark.parametrize("absolute", [False, True])
def test_tensors_lie_back_to_back(absolute):
    location = os.path.abspath("w.bin") if absolute else "w.bin"
    Path(location).write_bytes(b"old" * 100)
    b = network("c", "a", location=location)
    assert Path(location).read_bytes() == VALUES["c"].tobytes() + VALUES["a"].tobytes()
    assert places(b.getModelProto()) == {"a": [location, "24", "12"], "c": [location, "12", "0"]}
    check_runs(b.getModelProto())
    again = popart.Builder(b.getModelProto())
    again.saveInitializersExternally(["b"], location)
    assert places(again.getModelProto())["b"] == [location, "24", "36"]
    check_runs(again.getModelProto())


def test_the_transformer_moves_tensors_too():
    transformer = popart.GraphTransformer(network().getModelProto())
    transformer.saveInitializersExternally(["a", "b"], "w.bin")
    transformer.convertInitializersToConstants(["a"])
    assert places(transformer.getModelProto()) == {"b": ["w.bin", "24", "24"]}
    check_runs(transformer.getModelProto())


@pytest.mark.parametrize(
    ("ids", "location", "message"),
    [
        (["b", "x"], "new.bin", "'x' is not a dense initializer"),
        (["nothing"], "new.bin", "'nothing'"),
        (["a"], "new.bin", "'a' is already stored externally, in 'w.bin'"),
        (["b", "b"], "new.bin", "twice"),
        (["b"], "absent/new.bin", "absent/new.bin"),
    ],
)
def test_refusals_change_nothing(ids, location, message):
    b = network("a")
    before = b.getModelProto()
    with pytest.raises(Error, match=message):
        b.saveInitializersExternally(ids, location)
    assert b.getModelProto() == before and os.listdir() == ["w.bin"]


def test_a_missing_file():
    b = network("a")
    b.saveModelProto("m.onnx")
    os.remove("w.bin")
    with pytest.raises(RuntimeError, match=r"'w\.bin' of tensor 'a'"):
        popart.Builder("m.onnx")
    with pytest.raises(Error, match=r"'w\.bin' of tensor 'a'"):
        create("m.onnx", ["L1:0"])


def test_a_location_is_tried_beside_the_model_and_then_here():
    for folder in ("beside", "copy"):
        os.mkdir(folder)
    network("a", "b").saveModelProto("beside/m.onnx")
    assert os.listdir("beside") == ["m.onnx"]
    check_runs("beside/m.onnx")
    os.rename("w.bin", "beside/w.bin")
    Path("w.bin").write_bytes(bytes(48))
    check_runs("beside/m.onnx")
    b = popart.Builder("beside/m.onnx")
    check_runs(b.getModelProto())
    b.saveModelProto("copy/m.onnx")
    assert np.array_equal(
        numpy_helper.to_array(onnx.load("copy/m.onnx").graph.initializer[1]), VALUES["b"]
    )
    assert Path("w.bin").read_bytes() == bytes(48)


@pytest.mark.parametrize("way", ["absolute", "parent", "link", "link here"])
def test_a_model_from_elsewhere_stays_in_its_folder(way, tmp_path, monkeypatch):
    model = onnx.load_from_string(network("a").getModelProto())
    for folder in ("model", "private", "here"):
        os.mkdir(folder)
    secret = tmp_path / ("here" if way == "link here" else "private") / "secret"
    secret.write_bytes(VALUES["a"].tobytes())
    Path("model/link").symlink_to(secret)
    location = {"absolute": str(secret), "parent": "../private/secret"}.get(way, "link")
    model.graph.initializer[0].external_data[0].value = location
    Path("model/m.onnx").write_bytes(model.SerializeToString())
    monkeypatch.chdir("here")
    for source in ["../model/m.onnx"] + [model.SerializeToString()] * (location != "link"):
        with pytest.raises(Error, match=r"outside the model's folder.*ABELE_DATA_FOLDER"):
            popart.Builder(source)
    monkeypatch.setenv("ABELE_DATA_FOLDER", str(secret.parent))
    check_runs("../model/m.onnx")


def test_a_location_that_the_program_named_may_lie_anywhere(tmp_path, monkeypatch):
    os.mkdir("here")
    monkeypatch.chdir("here")
    b = network("a", location=str(tmp_path / "w.bin"))
    b.saveModelProto("m.onnx")
    check_runs(b.getModelProto())
    check_runs("m.onnx")


def test_an_absolute_location_beside_the_model(tmp_path):
    model = onnx.load_from_string(network("a").getModelProto())
    os.mkdir("model")
    os.rename("w.bin", "model/moved.bin")
    model.graph.initializer[0].external_data[0].value = str(tmp_path / "model/moved.bin")
    Path("model/m.onnx").write_bytes(model.SerializeToString())
    check_runs(popart.Builder("model/m.onnx").getModelProto())


def test_saving_writes_the_file_anew_with_the_state_after_it():
    proto = network("a", "b").getModelProto()
    before = Path("w.bin").read_bytes()
    os.link("w.bin", "old.bin")
    plain, linked = (
        ready(model, loss="L1:0", optimizer=popart.SGD(MOMENTUM))
        for model in (network().getModelProto(), proto)
    )
    for _ in range(2):
        for session, path in ((plain, "plain.onnx"), (linked, "linked.onnx")):
            run(session, X)
            session.modelToHost(path)
        offsets = {name: place[2] for name, place in places("linked.onnx").items()}
        assert offsets == {"a": "0", "b": "24", "Accl___a": "48", "Accl___b": "72"}
        assert os.path.getsize("w.bin") == 96
        np.testing.assert_equal(stored("linked.onnx"), stored("plain.onnx"))
    assert not np.array_equal(stored("linked.onnx")["a"], VALUES["a"])
    assert Path("old.bin").read_bytes() == before
    assert all(tensor.float_data for tensor in onnx.load("plain.onnx").graph.initializer)


def test_tensors_that_shared_their_bytes_part():
    model = onnx.load_from_string(network("a", "b").getModelProto())
    model.graph.initializer[1].external_data[2].value = "0"
    session = ready(model.SerializeToString(), loss="L1:0")
    session.writeWeights(popart.PyWeightsIO(VALUES))
    session.weightsFromHost()
    session.modelToHost("m.onnx")
    np.testing.assert_equal(stored("m.onnx"), VALUES)


def test_moving_a_file():
    session = create(network("a"), loss="L1:0")
    before = Path("w.bin").read_bytes()
    Path("other.bin").write_bytes(b"1")
    for old, new, message in [
        ("absent.bin", "other.bin", "'other.bin' already exists"),
        ("absent.bin", "new.bin", "but file 'absent.bin' does not exist"),
        ("other.bin", "new.bin", "No ONNX model initializers have external location set to"),
        ("w.bin", "absent/new.bin", "absent/new.bin"),
    ]:
        with pytest.raises(Error, match=message):
            session.updateExternallySavedTensorLocations(old, new)
    session.updateExternallySavedTensorLocations("w.bin", "new.bin")
    assert Path("new.bin").read_bytes() == before
    session.prepareDevice()
    session.weightsFromHost()
    run(session, X)
    session.modelToHost("m.onnx")
    assert places("m.onnx") == {"a": ["new.bin", "24", "0"]}
    assert Path("w.bin").read_bytes() == before != Path("new.bin").read_bytes()


def test_the_data_of_a_large_checkpoint_is_its_own(monkeypatch):
    monkeypatch.setenv("ABELE_EXTERNAL_DATA_ABOVE", "1000")
    b = popart.Builder()
    loss = b.aiGraphcore.l1loss([b.addInitializedInputTensor(normal(300), "w")], 1.0)
    b.saveModelProto("first.onnx")
    session = ready("first.onnx", loss=loss)
    run(session, {})
    session.modelToHost("second.onnx")
    assert places("second.onnx")["w"][0] == "second.onnx.abele-1.data"
    assert np.array_equal(stored("first.onnx")["w"], normal(300))
    assert not np.array_equal(stored("second.onnx")["w"], normal(300))


@pytest.mark.full
def test_a_model_above_two_gigabytes():
    rows, width = 2**19 + 8, 2**10
    table = np.zeros((rows, width), np.float32)
    table[-1] = np.arange(width)
    b = popart.Builder()
    row = b.addInputTensor("INT32", [1], "row")
    y = b.aiOnnx.gather([b.addInitializedInputTensor(table), row])
    proto = b.getModelProto()
    del b
    assert len(proto) > 2**31
    session = ready(proto, [y])
    del proto
    inputs = {row: np.int32([rows - 1])}
    assert np.array_equal(run(session, inputs)[y], table[-1:])
    session.modelToHost("m.onnx")
    del session
    assert list(places("m.onnx")) == ["init_input"]
    assert np.array_equal(infer("m.onnx", [y], inputs)[0], table[-1:])
