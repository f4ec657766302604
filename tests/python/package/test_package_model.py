"""abele.load and abele.Model."""

import numpy as np
import onnx
import pytest

import abele
from samples import blobs, encoder, loaded, mlp, reference_output


def test_a_model_describes_itself():
    model = loaded(mlp())
    assert model.opset == 17
    assert model.inputs == [abele.Port("x", np.float32, ("N", 4))]
    assert model.outputs == [abele.Port("out", np.float32, ("N", 3))]
    assert model.nodes[1] == abele.Node("Tanh", "", "", ("sum",), ("hidden",))
    assert model.stored[0][:5] == ("w1", np.float32, (4, 8), "weight", True)
    assert model.warnings == []
    assert model.infer("hidden") == abele.Port("hidden", np.float32, (1, 8))
    assert model.infer("hidden", model.example_inputs(5)).shape == (5, 8)


def test_examples_for_bfloat16_need_no_other_package():
    model = abele.Model()
    model.add_input("x", "bfloat16", ["N", 2])
    model.add_node("Neg", "x", "y")
    model.add_output("y")
    examples = model.example_inputs(3)
    assert examples["x"].dtype == np.float32
    assert abele.Session(model).run(examples)["y"].shape == (3, 2)


def test_files_by_path_or_string(tmp_path):
    path = tmp_path / "modèle.onnx"
    loaded(mlp()).save(path)
    abele.load(str(path)).save(str(path))
    assert onnx.load(path) == mlp()
    assert abele.load(bytearray(path.read_bytes())).inputs == abele.load(path).inputs


def test_each_status_has_its_exception(tmp_path):
    with pytest.raises(abele.FileError, match=r"absent\.onnx") as raised:
        abele.load(tmp_path / "absent.onnx")
    assert isinstance(raised.value, OSError)
    with pytest.raises(abele.InvalidError, match="nothing"):
        loaded(mlp()).freeze("nothing")
    with pytest.raises(abele.UnsupportedError, match="Frob"):
        loaded(mlp(last="Frob")).check_operators()


def test_patterns_choose_the_weights():
    model = loaded(mlp())
    model.freeze("*")
    model.train("w?")
    assert [tensor.name for tensor in model.stored if tensor.trained] == ["w1", "w2"]


def test_a_built_model_runs_in_onnx_runtime(tmp_path):
    model = abele.Model(opset=18)
    model.add_input("x", "float32", ["N", 4])
    model.add_weight("w", np.eye(4, dtype=">f4")[::-1])
    model.add_constant("two", np.float32(2))
    model.add_node("MatMul", ["x", "w"], "flipped")
    model.add_node("Mul", ("flipped", "two"), ["doubled"], name="double")
    model.add_node("LeakyRelu", "doubled", "leaked", alpha=0.5)
    model.add_output("leaked")
    model.save(tmp_path / "built.onnx")
    onnx.checker.check_model(tmp_path / "built.onnx", full_check=True)
    data = blobs(5)
    flipped = data["x"][:, ::-1]
    output = reference_output(tmp_path / "built.onnx", data)
    np.testing.assert_array_equal(output, np.maximum(2 * flipped, flipped))
    assert {t.name: t.role for t in model.stored} == {"w": "weight", "two": "constant"}


def test_attributes_take_their_type_from_their_value(tmp_path):
    values = {
        "int": (np.int32(3), 3),
        "flag": (True, 1),
        "float": (0.5, 0.5),
        "string": ("é", "é".encode()),
        "dtype": (np.float64, onnx.TensorProto.DOUBLE),
        "ints": ((1, 2**40), [1, 2**40]),
        "none": ([], []),
        "floats": ([1, 0.5], [1.0, 0.5]),
        "strings": (["a", b"b"], [b"a", b"b"]),
    }
    model = abele.Model()
    attrs = {name: given for name, (given, _) in values.items()}
    model.add_node("Own", [], "z", domain="ours", tensor=np.eye(2), graph=loaded(mlp()), **attrs)
    model.save(tmp_path / "own.onnx")
    (node,) = onnx.load(tmp_path / "own.onnx").graph.node
    saved = {attr.name: onnx.helper.get_attribute_value(attr) for attr in node.attribute}
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(saved.pop("tensor")), np.eye(2))
    assert [n.op_type for n in saved.pop("graph").node] == ["Gemm", "Tanh", "Gemm", "Identity"]
    assert saved == {name: expected for name, (_, expected) in values.items()}
    with pytest.raises(abele.InvalidError, match="'mixed'"):
        model.add_node("Own", [], "other", mixed=[1, "a"])


def test_cut_and_head():
    model = loaded(mlp())
    model.cut("hidden")
    assert [port.name for port in model.outputs] == ["hidden"]
    model = loaded(encoder())
    with pytest.raises(abele.InvalidError, match="'max'"):
        model.add_head(4, pool="max")
    model.add_head(4, from_="mixed", pool="first", seed=1)
    assert model.infer("logits").shape == (1, 4)


def test_a_rank_above_the_limit_is_refused():
    with pytest.raises(abele.Error, match="13"):
        abele.Model().add_input("x", np.float32, [1] * 13)
    with pytest.raises(abele.Error, match="13"):
        abele.Model().add_weight("w", np.zeros([1] * 13, np.float32))


def test_a_free_width_takes_the_size_of_the_first_layer():
    model = abele.Model()
    model.add_input("x", np.float32, ["batch", "width"])
    model.add_weight("w", np.ones((784, 10), np.float32))
    model.add_node("MatMul", ["x", "w"], "features")
    model.add_output("features")
    model.add_head(classes=3)
    inputs = model.example_inputs(2)
    assert inputs["x"].shape == (2, 784)
    assert abele.Session(model).run(inputs)["logits"].shape == (2, 3)
