"""abele run and abele bench."""

import re

import numpy as np
import onnx
import pytest

from samples import blobs, command, encoder, make_model, mlp, port, reference_output

RUN = ("run", "model.onnx", "--data", "train.npz", "--output", "out.npz")


@pytest.mark.parametrize("flags", [[], ["--batch-size", 33], ["--batch-size", 1000]])
@pytest.mark.parametrize("batch", ["N", 1])
def test_outputs_are_onnx_runtimes(batch, flags):
    onnx.save(mlp(batch), "model.onnx")
    command(*RUN, *flags)
    expected = reference_output(mlp(), blobs(100))
    np.testing.assert_allclose(np.load("out.npz")["out"], expected, atol=1e-5)


def test_a_larger_fixed_batch_runs_batch_by_batch():
    onnx.save(mlp(batch=20), "model.onnx")
    command(*RUN)
    expected = reference_output(mlp(), blobs(100))
    np.testing.assert_allclose(np.load("out.npz")["out"], expected, atol=1e-5)


def test_a_model_need_not_be_per_sample():
    model = make_model(
        [("MatMul", ["a", "b"], "c"), ("ReduceSum", ["c"], "total", {"keepdims": 0})],
        [port("a", [2, 3]), port("b", [3, 4])],
        [port("c", [2, 4]), port("total", []), port("c", [2, 4])],
    )
    onnx.save(model, "model.onnx")
    a, b = np.arange(6).reshape(2, 3), np.arange(12).reshape(3, 4)
    np.savez("train.npz", b=b, spare=np.zeros(9), a=a)
    command(*RUN)
    outputs = np.load("out.npz")
    assert list(outputs) == ["c", "total"]
    np.testing.assert_array_equal(outputs["c"], np.float32(a @ b), strict=True)
    np.testing.assert_array_equal(outputs["total"], np.float32((a @ b).sum()), strict=True)


def test_batches_of_an_output_that_is_not_per_sample_are_not_joined():
    model = make_model(
        [("ReduceSum", ["x"], "total")], [port("x", ["N", 4])], [port("total", None)]
    )
    onnx.save(model, "model.onnx")
    assert "'total' has shape [1, 1]" in command(*RUN, "--batch-size", 10, status=1).stderr


def test_a_scalar_goes_into_every_batch():
    inputs = [port("x", ["N", 4]), port("gain", [])]
    onnx.save(make_model([("Mul", ["x", "gain"], "z")], inputs, [port("z", None)]), "model.onnx")
    x = blobs(10)["x"]
    np.savez("train.npz", x=x, gain=2.0)
    command(*RUN, "--batch-size", 3)
    np.testing.assert_array_equal(np.load("out.npz")["z"], 2 * x)


@pytest.mark.parametrize(
    ("model", "flags", "shape", "timed"),
    [
        (mlp(), [], "x [1, 4]", "inference"),
        (mlp(batch=1), ["--train"], "x [32, 4]", "step"),
        (encoder(), ["--train", "--head", 2, "--batch-size", 3], "input_ids [3, ", "step"),
    ],
)
def test_bench(model, flags, shape, timed):
    onnx.save(model, "model.onnx")
    shown = command("bench", "model.onnx", *flags).stdout
    assert shape in shown
    assert re.search(rf"^{timed} +[0-9.]+ (us|ms|s) \(median of", shown, re.MULTILINE)


def test_bench_profile_accounts_for_the_step():
    onnx.save(mlp(), "model.onnx")
    shown = command("bench", "model.onnx", "--train", "--profile").stdout
    kernels = int(re.search(r"^program +(\d+) kernels", shown, re.MULTILINE)[1])
    rows = re.findall(r"^ *[0-9.]+ \w+ +([0-9.]+)% +(\d+) +\d+% +\d+%  (.*)", shown, re.MULTILINE)
    *parts, total = rows
    assert total == ("100.0", str(kernels), "all kernels")
    assert sum(int(count) for _, count, _ in parts) == kernels
    assert sum(float(share) for share, _, _ in parts) == pytest.approx(100, abs=0.05 * len(parts))
    assert any(work.startswith("matmul [32, ") for _, _, work in parts)
