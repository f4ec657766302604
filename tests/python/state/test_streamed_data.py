"""Large data sets stream from their files."""

import numpy as np
import onnx
import pytest

from samples import (
    COMMAND,
    make_model,
    port,
    random_weights,
    reference_output,
    run_for_peak,
    weights_in,
)
from state_kit import classifier

SAMPLES, WIDTH = 4400, 16384  # 275 MiB of 4-byte elements
SMALL = 64 << 20


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    for path in tmp_path.iterdir():
        path.unlink()


def linear(dtype):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return make_model(
        [("Cast", ["x"], "real", {"to": onnx.TensorProto.FLOAT}), ("MatMul", ["real", "w"], "out")],
        [port("x", ["N", WIDTH], code)],
        [port("out", ["N", 3])],
        random_weights(w=(WIDTH, 3)),
    )


def samples(dtype):
    x = np.zeros((SAMPLES, WIDTH), dtype)
    x[np.arange(SAMPLES), np.arange(SAMPLES) * 3] = 1
    return x


# Integers are screened before the first step, which reads all of them.
@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.int32, marks=pytest.mark.full)])
def test_training_keeps_little_of_a_npz_file_in_memory(dtype):
    data = {"x": samples(dtype), "y": np.arange(SAMPLES) % 3}
    np.savez("data.npz", **data)
    onnx.save(linear(dtype), "model.onnx")
    flags = ("--loss", "cross-entropy", "--output", "out.onnx", "--checkpoint", "run")
    files = ("--data", "data.npz", "--validate", "data.npz")
    assert run_for_peak(COMMAND, "train", "model.onnx", *files, *flags)[1] < SMALL
    session = classifier(linear(dtype))
    session.fit(data, progress=False)
    np.testing.assert_array_equal(weights_in("out.onnx")["w"], session.read("w"))


def test_predicting_keeps_little_of_a_npy_file_in_memory():
    x = samples(np.float32)
    np.save("x.npy", x)
    onnx.save(linear(np.float32), "model.onnx")
    flags = ("--data", "x.npy", "--output", "out.npy", "--batch-size", 50)
    assert run_for_peak(COMMAND, "run", "model.onnx", *flags)[1] < SMALL
    np.testing.assert_array_equal(np.load("out.npy"), reference_output("model.onnx", {"x": x}))


# A header of numpy.savez leaves the floats of "x" unaligned, and those of "xx" aligned.
@pytest.mark.parametrize("name", ["x", "xx"])
def test_a_budget_makes_smaller_arrays_stream(name):
    random, count = np.random.default_rng(0), 20_000
    x, y = random.random((count, 400), np.float32), random.integers(0, 3, count)
    np.savez("data.npz", **{name: x, "y": y})
    nodes, weights = [("MatMul", ["x", "w"], "out")], random_weights(w=(400, 3))
    model = make_model(nodes, [port("x", ["N", 400])], [port("out", ["N", 3])], weights)
    onnx.save(model, "model.onnx")
    flags = ("--loss", "cross-entropy", "--output", "out.onnx", "--checkpoint", "run")
    flags += ("--data", "data.npz", "--validate", "data.npz", "--batch-size", 700)
    budget = 24 << 20
    assert (
        run_for_peak(COMMAND, "train", "model.onnx", *flags, "--memory", budget)[1]
        < budget
        < x.nbytes
    )
    session = classifier(model)
    session.fit(x, y, batch_size=700, progress=False)
    np.testing.assert_array_equal(weights_in("out.onnx")["w"], session.read("w"))
    session.fit(x, y, checkpoint="run", resume=True, progress=False)  # the data's hash is the same
