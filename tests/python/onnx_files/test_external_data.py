"""Tensors in other files: where they may lie, and how they are saved."""

import os
import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import abele
from onnx_forms import (
    assert_outputs,
    constant,
    draw,
    load,
    make_model,
    mlp,
    node,
    oracle,
    port,
    run,
    save_checked,
)

X = {"x": draw(5, 20)}
W1 = draw(20, 16).tobytes()


def point_at(path, **entries):
    """Writes the MLP with w1 as external data."""
    proto = mlp()
    weight = proto.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(proto.SerializeToString())
    return path


def assert_is_mlp(model):
    assert_outputs(run(model, X), oracle(mlp(), X))


def files(folder):
    return sorted(os.listdir(folder))


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_loads_and_saves_anywhere(one_file, tmp_path):
    proto = mlp()
    del proto.graph.initializer[2]
    proto.graph.node.insert(0, constant("w2", draw(16, 3)))
    proto.graph.node[0].attribute[0].t.name = "in_attribute"
    (tmp_path / "from").mkdir()
    onnx.save(
        proto,
        tmp_path / "from/m.onnx",
        save_as_external_data=True,
        all_tensors_to_one_file=one_file,
        size_threshold=0,
        convert_attribute=True,
    )
    assert len(files(tmp_path / "from")) == (2 if one_file else 4)
    model = abele.load(tmp_path / "from/m.onnx")
    shutil.rmtree(tmp_path / "from")
    assert_is_mlp(model)
    assert_outputs(oracle(save_checked(model, tmp_path / "m.onnx"), X), oracle(mlp(), X))


@pytest.mark.parametrize("entries", [{}, {"offset": 3}, {"offset": 3, "length": len(W1)}])
def test_offset_and_length_are_optional(entries, tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/w..bin").write_bytes(b"\0" * entries.get("offset", 0) + W1 + b"more")
    point_at(tmp_path / "m.onnx", location="sub/w..bin", **entries)
    monkeypatch.chdir(tmp_path)
    assert_is_mlp(abele.load("m.onnx"))


def test_a_hugging_face_cache_loads(tmp_path):
    point_at(tmp_path / "blobs/aaa", location="m.onnx_data")
    (tmp_path / "blobs/bbb").write_bytes(W1)
    snapshot = tmp_path / "snapshots/rev/onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "m.onnx").symlink_to("../../../blobs/aaa")
    (snapshot / "m.onnx_data").symlink_to("../../../blobs/bbb")
    assert_is_mlp(abele.load(snapshot / "m.onnx"))


@pytest.mark.parametrize("way", ["absolute", "parent", "link", "linked folder"])
def test_another_folder_must_be_allowed(way, tmp_path):
    other = tmp_path / "model-data"  # its name begins as that of the model's folder does
    other.mkdir()
    (other / "w").write_bytes(W1)
    locations = {"absolute": other / "w", "parent": "../model-data/w", "linked folder": "sub/w"}
    path = point_at(tmp_path / "model/m.onnx", location=locations.get(way, way))
    (tmp_path / "model/link").symlink_to(other / "w")
    (tmp_path / "model/sub").symlink_to(other)
    for allowed in (None, tmp_path / "model"):
        with pytest.raises(abele.InvalidError, match=r"tensor 'w1'.*outside the model's folder"):
            abele.load(path, allowed)
    assert_is_mlp(abele.load(path, other))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone"}, "'gone' of tensor 'w1': No such file"),
        ({"location": "sub"}, "not a regular file"),
        ({"location": "w", "offset": 4}, "truncated: it has 1280 bytes and needs 1284"),
        ({"location": "w", "offset": -4}, "offset '-4' is not a number"),
        ({"location": "w", "length": 2**64}, "length '18446744073709551616' is not a number"),
        ({"location": "w", "length": 8}, "takes 1280 bytes, but it has 8"),
        ({}, "has no location"),
    ],
)
def test_bad_external_data(entries, message, tmp_path):
    (tmp_path / "w").write_bytes(W1)
    (tmp_path / "sub").mkdir()
    with pytest.raises(abele.Error, match=message):
        abele.load(point_at(tmp_path / "m.onnx", **entries))


def test_bytes_cannot_have_external_data(tmp_path):
    with pytest.raises(abele.InvalidError, match="must be loaded from a file"):
        abele.load(point_at(tmp_path / "m.onnx", location="w").read_bytes())


def test_saving_over_a_large_model_replaces_its_data(tmp_path, monkeypatch):
    monkeypatch.setenv("ABELE_EXTERNAL_DATA_ABOVE", "1000")
    path = tmp_path / "m.onnx"
    save_checked(load(mlp()), path)
    assert files(tmp_path) == ["m.onnx", "m.onnx.abele-1.data"]
    assert path.stat().st_size < 1000
    assert_outputs(oracle(path, X), oracle(mlp(), X))

    session = abele.Session(abele.load(path), "mse", abele.SGD(0.01))
    session.step(X, draw(5, 3))
    save_checked(session, path)
    assert files(tmp_path) == ["m.onnx", "m.onnx.abele-2.data"]
    assert_outputs(oracle(path, X), list(session.run(X).values()))

    monkeypatch.delenv("ABELE_EXTERNAL_DATA_ABOVE")
    abele.load(path).save(path)
    assert files(tmp_path) == ["m.onnx"]
    assert_outputs(oracle(path, X), list(session.run(X).values()))


def test_data_that_others_wrote_is_kept(tmp_path):
    (tmp_path / "m.onnx.data").write_bytes(W1)
    path = point_at(tmp_path / "m.onnx", location="m.onnx.data")
    abele.load(path).save(path)
    assert files(tmp_path) == ["m.onnx", "m.onnx.data"]


def test_tensors_in_attributes_and_subgraphs_move_out(tmp_path, monkeypatch):
    def branch(seed):
        nodes = [constant(f"out{seed}", draw(400, seed=seed))]
        return onnx.helper.make_graph(nodes, "branch", [], [port(f"out{seed}", [400])])

    choice = node("If", ["flag"], ["y"], then_branch=branch(1), else_branch=branch(2))
    proto = make_model([choice], [port("flag", [], TensorProto.BOOL)], [port("y", [400])])
    monkeypatch.setenv("ABELE_EXTERNAL_DATA_ABOVE", "1000")
    save_checked(load(proto), tmp_path / "a.onnx")
    assert (tmp_path / "a.onnx").stat().st_size < 1000
    monkeypatch.delenv("ABELE_EXTERNAL_DATA_ABOVE")
    abele.load(tmp_path / "a.onnx").save(tmp_path / "b.onnx")
    for name in ("a.onnx", "b.onnx"):
        assert_outputs(oracle(tmp_path / name, {"flag": np.array(False)}), [draw(400, seed=2)])


@pytest.mark.full
def test_a_model_above_2_gb(tmp_path):
    rows = 2**29 + 16
    nodes = [node("Gather", ["table", "i"], ["y"])]
    proto = make_model(nodes, [port("i", [1], TensorProto.INT64)], [port("y", [1])])
    table = proto.graph.initializer.add(name="table", data_type=TensorProto.FLOAT, dims=[rows])
    table.data_location = TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table")
    (tmp_path / "in.onnx").write_bytes(proto.SerializeToString())
    with open(tmp_path / "table", "wb") as file:
        file.seek(4 * (rows - 1))
        file.write(np.float32(7).tobytes())
    try:
        abele.load(tmp_path / "in.onnx").save(tmp_path / "out.onnx")
        assert (tmp_path / "out.onnx.abele-1.data").stat().st_size > 4 * rows
        assert oracle(tmp_path / "out.onnx", {"i": np.array([rows - 1])})[0] == 7
    finally:
        shutil.rmtree(tmp_path)
