"""abele eval."""

import json

import numpy as np
import onnx
import pytest

from samples import (
    blobs,
    command,
    make_model,
    mlp,
    port,
    reference_accuracy,
    reference_output,
    regression_with_loss,
)

EVAL = ("eval", "model.onnx", "--data", "test.npz")
DATA = blobs(50, seed=1)
SCORES = reference_output(mlp(), DATA).astype(np.float64)
LOSS = np.mean(np.log(np.exp(SCORES).sum(1)) - SCORES[np.arange(50), DATA["y"]])


def scored(*flags):
    return json.loads(command(*EVAL, "--json", *flags).stdout)


@pytest.mark.parametrize("variant", [{}, {"batch": 1}, {"batch": 8}, {"last": "Softmax"}])
@pytest.mark.parametrize("flags", [(), ("--loss", "cross-entropy", "--batch-size", 7)])
def test_it_scores_as_onnx_runtime_does(variant, flags):
    onnx.save(mlp(**variant), "model.onnx")
    wanted = {"loss": LOSS, "accuracy": reference_accuracy(mlp(), DATA), "count": 50}
    assert scored(*flags) == pytest.approx(wanted, rel=1e-5)


def test_the_text_names_the_loss():
    np.savez("test.npz", DATA["x"], DATA["y"][:, None])
    accuracy = f"{reference_accuracy(mlp(), DATA):.2%}"
    _, loss, rest = command(*EVAL).stdout.split(maxsplit=2)
    assert float(loss) == pytest.approx(LOSS, rel=1e-5)
    assert rest == f"accuracy {accuracy}  (cross-entropy, the mean of 50)\n"


def test_other_targets_need_a_loss():
    np.savez("test.npz", x=DATA["x"], wanted=np.ones((50, 3), int))
    assert "needs --loss" in command(*EVAL, "--target", "wanted", status=1).stderr
    assert "no array is named 'y'" in command(*EVAL, status=1).stderr
    score = scored("--target", "wanted", "--loss", "mse")
    assert score.pop("accuracy") is None
    assert score == pytest.approx({"loss": np.mean((SCORES - 1) ** 2), "count": 150}, rel=1e-5)


def test_a_tensor_can_be_the_loss():
    data = {"x": DATA["x"], "wanted": DATA["x"][:, :2]}
    onnx.save(regression_with_loss(), "model.onnx")
    np.savez("test.npz", **data)
    wanted = reference_output("model.onnx", data).mean()
    assert scored("--loss", "squares")["loss"] == pytest.approx(wanted, rel=1e-5)


def test_a_model_needs_no_weights():
    model = make_model([("Relu", ["x"], "out")], [port("x", ["N", 4])], [port("out", ["N", 4])])
    onnx.save(model, "model.onnx")
    assert scored()["accuracy"] == reference_accuracy(model, DATA)


def test_it_takes_weights_from_a_file():
    flags = "--data train.npz --loss cross-entropy --lr 0.1 --epochs 3 --output w.safetensors"
    command("train", "model.onnx", *flags.split())
    assert scored("--weights", "w.safetensors")["accuracy"] == 1 > scored()["accuracy"]


def test_labels_need_no_loss_where_the_output_has_no_declared_shape():
    model = mlp()
    model.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(model, "model.onnx")
    assert scored()["loss"] == pytest.approx(LOSS, rel=1e-5)
