"""Built, cut and trained models are valid files that ONNX Runtime agrees with."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import abele
import popart
from onnx_forms import (
    assert_outputs,
    constant,
    draw,
    function,
    load,
    make_model,
    mlp,
    node,
    oracle,
    port,
    run,
    save_checked,
    trained,
)

# ---- Building ----


@pytest.mark.parametrize("opset", range(1, onnx.defs.onnx_opset_version() + 1))
def test_a_new_model_has_the_lowest_ir_version(opset, tmp_path):
    model = abele.Model(opset)
    model.add_weight("w", draw(2))
    versions = [row[1] for row in helper.VERSION_TABLE if row[2] >= opset]
    assert save_checked(model, tmp_path / "m.onnx").ir_version == min(versions)


def test_an_output_is_declared_with_its_free_dimensions(tmp_path):
    model = abele.Model()
    model.add_input("x", np.float32, ["batch", 3, "height", None])
    model.add_weight("w", draw(5, 3, 3, 3))
    model.add_node("Conv", ["x", "w"], "same", pads=[1, 1, 1, 1], auto_pad="NOTSET")
    model.add_node("MaxPool", "same", "half", kernel_shape=[2, 2], strides=[2, 2])
    model.add_node("LeakyRelu", "half", "leaky", alpha=0.5)
    model.add_node("ArgMax", "leaky", "best", axis=1)
    model.add_node("Constant", [], "fixed", value=draw(2, 3))
    for name in ("same", "best", "fixed", "same"):
        model.add_output(name)
    assert model.outputs == [
        abele.Port("same", np.float32, ("batch", 5, "height", None)),
        abele.Port("best", np.int64, ("batch", 1, None, None)),
        abele.Port("fixed", np.float32, (2, 3)),
    ]
    x = {"x": draw(2, 3, 6, 4)}
    assert_outputs(oracle(save_checked(model, tmp_path / "m.onnx"), x), run(model, x))


def test_a_subgraph_reads_outer_tensors_through_its_inputs(tmp_path):
    def branch(op):
        inner = abele.Model()
        inner.add_input("x", np.float32, [2])
        inner.add_constant("two", np.float32(2))
        inner.add_node(op, ["x", "two"], "y")
        inner.add_output("y")
        return inner

    proto = make_model([], [port("x", [2]), port("flag", [], TensorProto.BOOL)], [])
    model = load(proto)
    model.add_node("If", "flag", "y", then_branch=branch("Mul"), else_branch=branch("Add"))
    saved = save_checked(model, tmp_path / "m.onnx")
    saved.graph.output.append(port("y", [2]))
    for flag, want in ((True, draw(2) * 2), (False, draw(2) + 2)):
        assert_outputs(oracle(saved, {"x": draw(2), "flag": np.array(flag)}), [want])


# ---- Cutting ----


def test_a_cut_drops_what_is_not_needed(tmp_path):
    proto = mlp()
    proto.graph.input.append(port("extra", [3]))
    proto.graph.node.append(node("Unknown", ["y", "extra"], ["z"]))
    model = load(proto)
    model.freeze("b1")
    model.cut("sum")
    saved = save_checked(model, tmp_path / "m.onnx")
    assert [each.name for each in (*saved.graph.input, *saved.graph.initializer)] == [
        "x",
        "w1",
        "b1",
    ]
    assert trained(model) == {"w1"}
    assert_outputs(oracle(saved, {"x": draw(2, 20)}), [draw(2, 20) @ draw(20, 16) + draw(16)])


@pytest.mark.parametrize("name", ["y", "y/local.F/inner"])
def test_a_cut_through_a_function(name, tmp_path):
    body = [node("Neg", ["a"], ["inner"]), node("Neg", ["inner"], ["b"])]
    call = node("F", ["x", "ignored"], ["y"], domain="local")
    functions = [function("F", ["a", "unused"], ["b"], body)]
    inputs = [port("x", [2]), port("ignored", [2])]
    model = load(make_model([call], inputs, [port("y", [2])], functions=functions))
    model.cut(name)
    got = oracle(save_checked(model, tmp_path / "m.onnx"), {"x": draw(2)})
    assert_outputs(got, [draw(2) if name == "y" else -draw(2)])


# ---- Heads ----

MASK = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 0, 0, 0, 0]])


def encoder(kind, opset, batch):
    """A model, its inputs at batch 3, and the features that a head should see."""
    shapes = {"vector": [4], "signal": [4, 5], "image": [4, 3, 5], "volume": [4, 2, 3, 5]}
    shape = shapes.get(kind, [5, 4])
    x = draw(3, *shape)
    inputs, ports = {"x": x}, [port("x", [batch, *shape])]
    nodes, features = [node("Tanh", ["x"], ["y"])], np.tanh(x)
    if kind == "vector":
        nodes = [node("Tanh", ["x"], ["logits"]), node("Softmax", ["logits"], ["y"])]
    elif kind in shapes:
        nodes.insert(0, node("MaxPool", ["x"], ["same"], kernel_shape=[1] * (len(shape) - 1)))
        nodes[1].input[0] = "same"
        features = features.reshape(3, 4, -1).mean(2)
    elif kind == "masked":
        inputs["attention_mask"] = MASK
        length = 5 if batch == 1 else "length"
        ports = [port("x", [batch, length, 4])]
        ports.append(port("attention_mask", [batch, length], TensorProto.INT64))
        features = (features * MASK[..., None]).sum(1) / MASK.sum(1, keepdims=True).clip(1)
    else:
        features = features[:, 0] if kind == "first" else features.mean(1)
    return make_model(nodes, ports, [port("y", None)], opset=opset), inputs, features


@pytest.mark.parametrize("batch", [1, "batch"])
@pytest.mark.parametrize("opset", [11, 13, 18, 23])
@pytest.mark.parametrize(
    "kind", ["vector", "sequence", "masked", "first", "signal", "image", "volume"]
)
def test_a_head_classifies_pooled_features(kind, opset, batch, tmp_path):
    proto, inputs, features = encoder(kind, opset, batch)
    model = load(proto)
    model.add_head(7, pool="first" if kind == "first" else "mean")
    assert model.outputs == [
        abele.Port("logits_1" if kind == "vector" else "logits", np.float32, (batch, 7))
    ]
    session = abele.Session(model)
    want = features @ session.read("head.weight").T + session.read("head.bias")
    assert_outputs(list(session.run(inputs).values()), [want])
    some = slice(1, 2) if batch == 1 else slice(None)
    saved = save_checked(model, tmp_path / "m.onnx")
    assert_outputs(oracle(saved, {name: a[some] for name, a in inputs.items()}), [want[some]])


@pytest.mark.parametrize("opset", [6, 7])
@pytest.mark.parametrize("kind", ["vector", "sequence", "masked", "first", "image"])
def test_a_head_follows_the_broadcasting_of_old_opsets(kind, opset):
    proto, inputs, features = encoder(kind, opset, "batch")
    model = load(proto)
    model.add_head(7, pool="first" if kind == "first" else "mean")
    session = abele.Session(model)
    want = features @ session.read("head.weight").T + session.read("head.bias")
    assert_outputs(list(session.run(inputs).values()), [want])


def test_a_head_is_drawn_from_its_seed_and_is_not_frozen():
    def head(seed):
        model = load(mlp())
        model.freeze("*")
        model.add_head(200, "hidden", seed=seed)
        assert trained(model) == {"head.weight", "head.bias"}
        return abele.Session(model).read("head.weight")

    assert np.array_equal(head(1), head(1))
    assert abs(np.corrcoef(head(1).ravel(), head(2).ravel())[0, 1]) < 0.1
    assert 0.249 < -head(1).min() <= 0.25
    assert 0.249 < head(1).max() <= 0.25


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((3, "nothing"), "no tensor named 'nothing'"),
        ((0,), "at least 1 class, not 0"),
        ((2**62,), "too many elements"),
        ((3, "flat"), r"'flat' is float32\[60\]"),
        ((3, None, "first"), "only a sequence has a first position"),
    ],
)
def test_a_head_that_fails_changes_nothing(arguments, message, tmp_path):
    proto = encoder("image", 17, 1)[0]
    proto.graph.node.extend([constant("all", [-1]), node("Reshape", ["y", "all"], ["flat"])])
    model = load(proto)
    with pytest.raises(abele.InvalidError, match=message):
        model.add_head(*arguments)
    model.save(tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_bytes() == proto.SerializeToString()


# ---- Inference mode ----

STATISTICS = {"scale": draw(3), "shift": draw(3, seed=1), "mean": draw(3, seed=2)}
STATISTICS["var"] = np.abs(draw(3, seed=3))


def norm_and_dropout(opset):
    if opset >= 14:
        outputs, mode = ["n", "new_mean", "new_var"], {"training_mode": 1}
    else:
        outputs, mode = ["n", "new_mean", "new_var", "saved_mean", "saved_var"], {}
    nodes = [node("BatchNormalization", ["x", *STATISTICS], outputs, **mode)]
    if opset < 12:
        return [*nodes, node("Dropout", ["n"], ["y", "kept"], ratio=0.5)]
    nodes += [constant("ratio", np.float32(0.5)), constant("training", True)]
    return [*nodes, node("Dropout", ["n", "ratio", "training"], ["y", "kept"])]


@pytest.mark.parametrize(
    ("opset", "form"), [(11, "plain"), (13, "plain"), (17, "plain"), (17, "read"), (17, "call")]
)
def test_a_trained_model_is_saved_in_inference_mode(opset, form, tmp_path):
    nodes, outputs, functions = norm_and_dropout(opset), [port("y", ["batch", 3])], []
    if form == "read":
        outputs.append(port("new_var", [3]))
    if form == "call":
        functions = [function("F", ["x", *STATISTICS], ["y"], nodes)]
        nodes = [node("F", ["x", *STATISTICS], ["y"], domain="local")]
    proto = make_model(nodes, [port("x", ["batch", 3])], outputs, STATISTICS, opset, functions)
    session = abele.Session(load(proto), "mse", abele.SGD(0.1))
    x = draw(8, 3)
    session.step({"x": x}, draw(8, 3, seed=1))
    scale, shift, mean, var = (session.read(name) for name in STATISTICS)
    assert_outputs([mean], [0.9 * STATISTICS["mean"] + 0.1 * x.mean(0)])
    want = [(x - mean) / np.sqrt(var + 1e-5) * scale + shift, var][: len(outputs)]
    saved = save_checked(session, tmp_path / "m.onnx")
    assert_outputs(oracle(saved, {"x": x}), want)
    assert not any("training" in each.output[0] for each in saved.graph.node)


def test_an_added_constant_stays_one_until_it_is_trained(tmp_path):
    model, path = abele.Model(), tmp_path / "model.onnx"
    model.add_input("x", np.float32, ["batch", 2])
    model.add_constant("weight", np.float32([[1, 2], [3, 4]]))
    model.add_node("MatMul", ["x", "weight"], "y")
    model.add_output("y")
    model.save(path)
    transformer = popart.GraphTransformer(str(path))
    transformer.convertFloatsToHalfs()
    assert [stored.role for stored in abele.load(transformer.getModelProto()).stored] == [
        "constant"
    ]
    model = abele.load(path)
    assert [stored.role for stored in model.stored] == ["constant"]
    model.train("weight")
    abele.Session(model, loss="mse").save(path)
    assert [stored.role for stored in abele.load(path).stored] == ["weight"]
