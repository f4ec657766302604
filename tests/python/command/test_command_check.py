"""abele check, and the other commands on models whose shapes depend on data."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from samples import command, encoder, make_model, mlp, port


@pytest.mark.parametrize(
    "flags", [[], ["--data", "train.npz"], ["--data", "train.npz", "--batch-size", 3, "--seed", 7]]
)
@pytest.mark.parametrize("batch", ["N", 1])
def test_a_sound_model_agrees(batch, flags):
    onnx.save(mlp(batch), "model.onnx")
    printed = command("check", "model.onnx", *flags).stdout
    assert "agree with finite differences, for 5 tensors through 3 nodes" in printed
    assert "the optimised one agrees" in printed


def test_a_fixed_batch_takes_the_first_samples():
    onnx.save(mlp(20), "model.onnx")
    assert "gradients   agree" in command("check", "model.onnx", "--data", "train.npz").stdout


def test_a_huge_input_is_not_generated():
    onnx.save(mlp(2**33), "model.onnx")
    assert "too large to generate" in command("check", "model.onnx", status=1).stderr


def test_generated_tokens_in_training_mode():
    onnx.save(encoder(), "model.onnx")
    assert "gradients   agree" in command("check", "model.onnx", "--train").stdout


def test_a_disagreement_names_the_node_and_fails():
    nodes = [
        ("Sqrt", ["x"], "root"),
        ("IsNaN", ["root"], "bad"),
        ("Where", ["bad", "x", "root"], "y"),
    ]
    onnx.save(make_model(nodes, [port("x", ["N", 4])], [port("y", ["N", 4])]), "model.onnx")
    done = command("check", "model.onnx", "--data", "train.npz", status=1)
    assert "the node that makes 'root' (Sqrt) disagrees: its gradient is NaN" in done.stderr
    assert not done.stdout


def save_selection():
    """The sum of as many elements as are positive, times a weight."""
    nodes = [
        ("Relu", ["x"], "positive"),
        ("NonZero", ["positive"], "places"),
        ("Transpose", ["places"], "rows"),
        ("GatherND", ["x", "rows"], "chosen"),
        ("ReduceSum", ["chosen"], "total"),
        ("MatMul", ["x", "w"], "product"),
        ("Mul", ["product", "total"], "out"),
    ]
    stored = {"w": np.ones((4, 3), np.float32)}
    model = make_model(nodes, [port("x", ["N", 4])], [port("out", ["N", 3])], stored)
    onnx.save(model, "model.onnx")


def test_inspect_takes_a_shape_that_depends_on_data():
    save_selection()
    printed = command("inspect", "model.onnx").stdout
    assert "Memory is known only with data\n  the node that makes 'places' (NonZero)" in printed
    assert "cannot be trained" not in printed
    survey = json.loads(command("inspect", "model.onnx", "--json").stdout)
    assert (survey["memory"]["inference"], survey["error"]) == (None, None)


@pytest.mark.parametrize("words", [["run"], ["train", "--loss", "out"]])
def test_compiling_again_and_again_is_warned_of_once(words):
    save_selection()
    np.savez("train.npz", x=np.tri(40, 40, dtype=np.float32).reshape(400, 4))
    flags = "--data", "train.npz", "--batch-size", 10, "--output", "result.npz"
    assert command(*words, "model.onnx", *flags).stderr.count("compiled 10 times over") == 1


def test_inspect_shows_sequences_and_optionals():
    items = helper.make_tensor_sequence_value_info("items", TensorProto.FLOAT, [2])
    maybe = helper.make_value_info("maybe", helper.make_optional_type_proto(items.type))
    onnx.save(make_model([("Optional", ["items"], "maybe")], [items], [maybe]), "model.onnx")
    printed = command("inspect", "model.onnx").stdout
    assert "items  sequence of float32 [2]" in printed
    assert "maybe  optional sequence of float32 [2]" in printed
    survey = json.loads(command("inspect", "model.onnx", "--json").stdout)
    assert survey["inputs"][0]["sequence"] and survey["outputs"][0]["optional"]
