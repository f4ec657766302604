"""Weights in the safetensors format, against the package of that name."""

import json
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import abele
from samples import blobs, command, loaded, make_model, port, random_weights, weights_in
from state_kit import classifier, noisy_net, state_of

NAMES = {"w1", "b1", "gain", "shift", "mean", "variance", "w2", "b2"}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    Path("file").write_bytes(struct.pack("<Q", len(text)) + text + data)


@pytest.mark.parametrize("shape", [(3, 2, 5, 1), (110, 100, 20, 20), (2, 2100, 2000, 1)])
def test_weights_of_any_size_and_layout_go_both_ways(shape):
    name = 'a "filter"\\\né\U0001f333'
    weights = random_weights(**{name: shape})
    model = make_model(
        [("Conv", ["x", name], "y")], [port("x", [1, *shape[1:]])], [port("y", None)], weights
    )
    session = abele.Session(loaded(model))
    session.save_weights("ours")
    np.testing.assert_array_equal(safetensors.numpy.load_file("ours")[name], weights[name])
    changed = weights[name] + 1
    entry = {"dtype": "F32", "shape": shape, "data_offsets": [0, changed.nbytes]}
    write({name: entry}, changed.tobytes())
    session.load_weights("file")
    np.testing.assert_array_equal(session.read(name), changed)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
def test_their_files_load_in_any_floating_point_type(dtype):
    session = classifier()
    torch.manual_seed(0)
    tensors = {name: torch.randn(session.read(name).shape).to(dtype) for name in NAMES}
    extra = {"count": torch.tensor(3), "tiny": torch.ones(3).to(torch.float8_e4m3fn)}
    safetensors.torch.save_file(tensors | extra, "theirs", {"about": "a test"})
    session.load_weights("theirs")
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(session.read(name), tensor.float())


def test_a_file_that_does_not_fit_changes_nothing():
    session = classifier()
    before = state_of(session)
    ones = np.ones((8, 4), np.float32)
    for tensors, partial, message in [
        ({"w1": ones}, False, "lacks 7 of the model's 8 weights"),
        ({"other": ones}, True, "lacks 8 .* its first tensor is 'other'"),
        ({"w1": ones, "w2": ones}, True, r"'w2' is float32\[8, 4\] in the file"),
        ({"w1": ones.astype(np.int32)}, True, "'w1' is int32"),
    ]:
        safetensors.numpy.save_file(tensors, "theirs")
        with pytest.raises(abele.InvalidError, match=message):
            session.load_weights("theirs", partial=partial)
    assert state_of(session) == before
    safetensors.numpy.save_file({"w1": ones}, "theirs")
    session.load_weights("theirs", partial=True)
    assert state_of(session) == before | {"w1": ones.tobytes()}


def entry(shape=(1,), offsets=(0, 4)):
    return {"dtype": "F32", "shape": shape, "data_offsets": offsets}


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"a": entry(offsets=(4, 0))}, "damaged"),
        ({"a": entry(offsets=(0, 4, 8))}, "damaged"),
        ({"a": entry(offsets=(0, 2**64 + 4))}, "damaged"),
        ({"a": entry(offsets=(2**63 - 5, 2**63 - 1))}, "truncated"),
        ({"a": entry(shape=(-1,))}, "damaged"),
        ({"a": entry(shape=(2,))}, "takes 8 bytes, not 4"),
        ({"a": entry(shape=(2**32, 2**32, 0))}, "tensor 'a'"),
        ({"a": entry(shape=(1,) * 40)}, "tensor 'a'"),
        ({"a": entry(), "b": entry()}, "overlaps"),
        ({"a\0": entry()}, "damaged"),
        ({"\ud800": entry()}, "damaged"),
        ({"a": {"dtype": "F32"}}, "damaged"),
        ({"__metadata__": {"a": 1}}, "damaged"),
        ({}, "tensors take 0 bytes, but it has 4"),
        (b'{"a\\', "damaged"),
        (b'{"a\\u12', "damaged"),
        (b"{}\0x", "damaged"),
        (b"[]", "not in the safetensors format"),
    ],
)
def test_no_number_of_a_header_is_trusted(header, message):
    write(header, bytes(4))
    with pytest.raises(abele.Error, match=f"cannot read 'file': .*{message}"):
        classifier().load_weights("file")


def test_the_command_writes_and_reads_them():
    onnx.save(noisy_net(), "model.onnx")
    np.savez("data.npz", **blobs(40))
    train = ("train", "model.onnx", "--data", "data.npz", "--loss", "cross-entropy", "--output")
    command(*train, "out.onnx")
    command(*train, "out.safetensors")
    tensors = safetensors.numpy.load_file("out.safetensors")
    np.testing.assert_equal(tensors, {name: weights_in("out.onnx")[name] for name in NAMES})
    command(*train, "again.onnx", "--weights", "out.safetensors", "--lr", 0)
    np.testing.assert_array_equal(weights_in("again.onnx")["w1"], tensors["w1"])
    run = ("--data", "data.npz", "--output")
    command("run", "out.onnx", *run, "first.npz")
    command("run", "again.onnx", *run, "second.npz", "--weights", "out.safetensors")
    np.testing.assert_array_equal(np.load("first.npz")["out"], np.load("second.npz")["out"])


def freshly_exported(named):
    """Its equal tensors are merged. An exporter may keep their names, on Identity nodes."""
    copies = {"b2": "b1", "mean": "b1", "shift": "b1", "gain": "variance"}
    name = {copy: copy if named else root for copy, root in copies.items()}
    norm = ["sum", name["gain"], name["shift"], name["mean"], "variance"]
    return make_model(
        [
            *(("Identity", [root], copy) for copy, root in copies.items() if named),
            ("Gemm", ["x", "w1", "b1"], "sum"),
            ("BatchNormalization", norm, "normal"),
            ("Tanh", ["normal"], "hidden"),
            ("Gemm", ["hidden", "w2", name["b2"]], "out"),
        ],
        [port("x", ["N", 4])],
        [port("out", ["N", 3])],
        random_weights(w1=(4, 3), w2=(3, 3))
        | {"b1": np.zeros(3, np.float32), "variance": np.ones(3, np.float32)},
    )


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("untied", [False, True])
def test_inference_takes_what_training_has_set_apart(named, untied):
    data = blobs(12)
    model = loaded(freshly_exported(named))
    merged = abele.Session(model)
    if untied:
        model.untie("*")
    trainer, runner = abele.Session(model, "cross-entropy"), abele.Session(model)
    for _ in range(3):
        trainer.step(data["x"], data["y"])
    trainer.save_weights("weights")
    runner.load_weights("weights")
    np.testing.assert_array_equal(runner.run(data["x"])["out"], trainer.run(data["x"])["out"])
    if not untied:
        return
    before = state_of(merged)
    with pytest.raises(abele.InvalidError, match="are one tensor in the model; untie them"):
        merged.load_weights("weights")
    assert state_of(merged) == before


def test_a_tied_weight_may_stand_under_each_of_its_names():
    session = classifier(freshly_exported(named=True))
    bias = np.full(3, 2, np.float32)
    safetensors.numpy.save_file({"b1": bias, "b2": bias}, "theirs")
    session.load_weights("theirs", partial=True)
    np.testing.assert_array_equal(session.read("b1"), bias)


def test_the_command_unties_for_weights_that_were_trained_apart():
    onnx.save(freshly_exported(named=True), "model.onnx")
    np.savez("data.npz", **blobs(40))
    data, untie = ("--data", "data.npz"), ("--untie", "*")
    for output in ("out.onnx", "out.safetensors"):
        command("train", "model.onnx", *data, *untie, "--loss", "cross-entropy", "--output", output)
    weights = (*untie, "--weights", "out.safetensors")
    command("run", "out.onnx", *data, "--output", "first.npz")
    command("run", "model.onnx", *data, *weights, "--output", "second.npz")
    np.testing.assert_array_equal(np.load("first.npz")["out"], np.load("second.npz")["out"])
    scores = command("eval", "model.onnx", *data, *weights), command("eval", "out.onnx", *data)
    assert scores[0].stdout == scores[1].stdout


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_weight_beyond_float16_is_refused(dtype):
    session = classifier(precision="float16")
    before = state_of(session)
    large = np.array([1, np.inf, -65520], dtype)
    safetensors.numpy.save_file({"b1": np.ones(8, dtype), "b2": large}, "theirs")
    message = "'b2' holds -65520, which is too large for float16"
    with pytest.raises(abele.InvalidError, match=message):
        session.load_weights("theirs", partial=True)
    with pytest.raises(abele.InvalidError, match=message):
        session.write("b2", large)
    assert state_of(session) == before
    session.write("b2", large + 1)
    assert session.read("b2").tolist() == [2, np.inf, -65504]
