"""abele.backend, and ONNX's own test runner on it."""

import sys
import unittest

import ml_dtypes
import numpy as np
import onnx
import onnx.backend.test
import pytest
from onnx import TensorProto, helper

import abele
import abele.backend
from samples import execute, make_model, mlp, port, reference_output

X = np.arange(8, dtype=np.float32).reshape(2, 4)


@pytest.mark.parametrize("inputs", [X, [X], (X,), {"x": X}])
def test_inputs_in_any_form_and_outputs_by_position_or_name(inputs):
    outputs = abele.backend.run_model(mlp(), inputs)
    assert outputs[0] is outputs["out"] is outputs.out
    np.testing.assert_allclose(outputs[0], reference_output(mlp(), {"x": X}), atol=1e-5)


def test_a_model_may_be_bytes_or_a_path(tmp_path):
    onnx.save(mlp(), tmp_path / "m.onnx")
    for source in (tmp_path / "m.onnx", mlp().SerializeToString()):
        assert abele.backend.prepare(source).run([X])[0].shape == (2, 3)


def test_an_initializer_that_is_an_input_is_a_default():
    ports = [port("x", [2, 4]), port("w", [])]
    model = make_model([("Mul", ["x", "w"], "y")], ports, [port("y", [2, 4])], {"w": np.float32(2)})
    prepared = abele.backend.prepare(model)
    for inputs, factor in ([X], 2), ({"x": X, "w": np.float32(3)}, 3), ({"x": X}, 2):
        np.testing.assert_array_equal(prepared.run(inputs)[0], factor * X)


def test_run_node():
    run = abele.backend.run_node
    clip = helper.make_node("Clip", ["x", "", "most"], ["y"])
    np.testing.assert_array_equal(run(clip, [X, np.float32(3)])[0], X.clip(max=3))
    old = helper.make_node("Clip", ["x"], ["y"], max=3.0)
    np.testing.assert_array_equal(run(old, [X], opset_version=6)[0], X.clip(max=3))
    half = X.astype(ml_dtypes.bfloat16)
    (twice,) = run(helper.make_node("Add", ["x", "x"], ["y"]), [half, half])
    np.testing.assert_array_equal(twice, half + half, strict=True)


def test_sequences_are_lists_and_an_empty_optional_is_none():
    run = abele.backend.run_node
    (items,) = run(helper.make_node("SequenceInsert", ["s", "x"], ["y"]), [[X[0]], X])
    assert isinstance(items, list) and [item.shape for item in items] == [(4,), (2, 4)]
    assert run(helper.make_node("Identity", ["x"], ["y"]), [None]) == (None,)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([X], r"input 'x' has the shape \[2, 4\], but the model takes \[1, 4\]"),
        ([X[:1], X], "2 values were given"),
        ([], "input 'x' is missing"),
        ({"x": X[:1], "w1": X}, "the model has no input 'w1'"),
    ],
)
def test_inputs_that_the_standard_does_not_allow(inputs, message):
    with pytest.raises(abele.InvalidError, match=message):
        abele.backend.run_model(mlp(batch=1), inputs)


def test_what_is_compatible():
    words = [port(name, [2], TensorProto.STRING) for name in "xy"]
    text = make_model([("Identity", ["x"], "y")], words[:1], words[1:])
    assert abele.backend.is_compatible(mlp()) and abele.backend.supports_device("CPU")
    for model, device, message in (
        (mlp(), "CUDA", "runs on 'CPU'"),
        (mlp(last="Unknown"), "CPU", "Unknown"),
        (text, "CPU", "'x' has element type string"),
    ):
        assert not abele.backend.is_compatible(model, device)
        with pytest.raises(abele.UnsupportedError, match=message):
            abele.backend.prepare(model, device)


def test_only_the_back_end_imports_onnx():
    execute(sys.executable, "-c", "import abele, sys; assert 'onnx' not in sys.modules")


def run_onnxs_runner(kind, monkeypatch):
    """The names of the cases that pass, and of those that are skipped."""

    def load_one_kind(kind, wanted=kind, load=onnx.backend.test.loader.load_model_tests):
        cases = load(kind=kind) if kind == wanted else []
        return [case for case in cases if not (case.url or "").startswith("http")]

    monkeypatch.setattr(onnx.backend.test.runner, "load_model_tests", load_one_kind)
    suite = onnx.backend.test.BackendTest(abele.backend).test_suite
    names = {test.id().split(".")[-1] for test in suite}
    result = suite.run(unittest.TestResult())
    assert result.wasSuccessful(), result.errors + result.failures
    skipped = {test.id().split(".")[-1] for test, _ in result.skipped}
    return names - skipped, {name for name in skipped if name.endswith("_cpu")}


def test_onnxs_simple_models(monkeypatch):
    passed, skipped = run_onnxs_runner("simple", monkeypatch)
    assert len(passed) >= 17
    assert all("strnorm" in name for name in skipped)


@pytest.mark.full
def test_onnxs_networks_with_constant_weights(monkeypatch, tmp_path):
    monkeypatch.setenv("ONNX_MODELS", str(tmp_path))
    passed, skipped = run_onnxs_runner("real", monkeypatch)
    assert len(passed) >= 9 and not skipped
