"""abele inspect."""

import json
import re
from pathlib import Path

import onnx

from samples import command, make_model, mlp, port, random_weights


def inspect(*flags, status=0):
    return json.loads(command("inspect", "model.onnx", "--json", *flags, status=status).stdout)


def trained(report):
    return [tensor["name"] for tensor in report["stored"] if tensor["trained"]]


def test_json():
    report = inspect()
    assert report["opset"] == 17
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["N", 4]}]
    assert report["outputs"] == [{"name": "out", "dtype": "float32", "shape": ["N", 3]}]
    assert report["operators"] == {"Gemm": 2, "Identity": 1, "Tanh": 1}
    assert trained(report) == ["w1", "b1", "w2", "b2"]
    assert report["trained_values"] == 67
    assert (report["unreached"], report["warnings"], report["error"]) == ([], [], None)


def test_text():
    shown = command("inspect", "model.onnx", "--freeze", "b1").stdout
    for row in [
        r"x +float32 \[N, 4\]",
        r"out +float32 \[N, 3\]",
        r"Gemm +2",
        r"w1 +float32 \[4, 8\] +trained +\S.*",
        r"b1 +float32 \[8\] +frozen +\S.*",
        r"total +[0-9.]+ \w+ +[0-9.]+ \w+",
    ]:
        assert re.search(f"^  {row}$", shown, re.MULTILINE), row


def test_memory_follows_the_batch_and_the_optimizer():
    adam, sgd = inspect()["memory"], inspect("--optimizer=sgd", "--batch-size=4096")["memory"]
    *parts, total = adam["training"].values()
    assert sum(parts) == total
    assert adam["training"]["optimizer"] >= 2 * 67 * 4
    assert adam["inference"]["optimizer"] == sgd["training"]["optimizer"] == 0
    assert sgd["training"]["activations"] >= 4096 * 8 * 4 > adam["training"]["activations"]


def test_it_shows_the_model_as_train_would_change_it():
    report = inspect("--freeze", "*", "--head", 5, "--from", "hidden")
    assert trained(report) == ["head.weight", "head.bias"]
    assert report["outputs"][0]["shape"][1] == 5


def test_a_shared_weight_is_warned_of_until_it_is_untied():
    nodes = [("Gemm", ["x", "w1", "bias"], "a"), ("Gemm", ["a", "w2", "bias"], "b")]
    stored = random_weights(w1=(4, 4), w2=(4, 4), bias=4)
    stored["bias"] *= 0
    model = make_model(nodes, [port("x", ["N", 4])], [port("b", ["N", 4])], stored)
    onnx.save(model, "model.onnx")
    assert "bias" in inspect()["warnings"][0]
    report = inspect("--untie", "bias")
    assert (len(trained(report)), report["warnings"]) == (4, [])


def test_it_names_weights_that_no_gradient_reaches():
    model = make_model(
        [
            ("MatMul", ["x", "seen"], "a"),
            ("MatMul", ["x", "unseen"], "b"),
            ("Greater", ["a", "b"], "pick"),
            ("Where", ["pick", "a", "x"], "out"),
        ],
        [port("x", ["N", 4])],
        [port("out", ["N", 4])],
        random_weights(seen=(4, 4), unseen=(4, 4)),
    )
    onnx.save(model, "model.onnx")
    assert inspect("--train", "unseen")["unreached"] == ["unseen"]
    shown = command("inspect", "model.onnx", "--train", "unseen").stdout
    assert "no gradient reaches\n  unseen\n" in shown


def test_a_model_with_unsupported_operators_is_still_shown():
    onnx.save(mlp(last="Frob"), "model.onnx")
    report = inspect(status=1)
    assert report["operators"]["Frob"] == 1
    assert report["memory"]["inference"] is None
    assert "Frob" in report["error"]


def test_a_model_that_only_runs_is_no_error():
    outputs = [port("n", [2], onnx.TensorProto.INT64)]
    onnx.save(make_model([("Shape", ["x"], "n")], [port("x", [None, 4])], outputs), "model.onnx")
    report = inspect()
    assert report["inputs"][0]["shape"] == [None, 4]
    assert report["memory"]["inference"] is not None


def test_names_stay_text():
    name = 'é"\\\n\033[2J\x9b\u202e模型 BAD'
    model = make_model([("Relu", [name], "out")], [port(name, [name])], [port("out", [name])])
    Path("model.onnx").write_bytes(model.SerializeToString().replace(b"BAD", b"\xff\xc0\x80"))
    name = name.replace("BAD", 3 * "\ufffd")
    assert inspect()["inputs"] == [{"name": name, "dtype": "float32", "shape": [name]}]
    assert '  é"\\??[2J??模型 ???  ' in command("inspect", "model.onnx").stdout
