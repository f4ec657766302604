"""Every form of a file gives the clean file's result, and every bad file a clear error."""

import io
import pickle

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

import abele
from onnx_forms import (
    assert_outputs,
    constant,
    draw,
    function,
    load,
    make_model,
    mlp,
    names,
    node,
    oracle,
    port,
    run,
    save_checked,
    tensor,
)

X = {"x": draw(5, 20)}


def arrays(proto):
    return {t.name: onnx.numpy_helper.to_array(t) for t in proto.graph.initializer}


def take_initializers(proto):
    taken = arrays(proto)
    del proto.graph.initializer[:]
    return taken.items()


def sparse(name, array, coordinates):
    flat = np.arange(array.size)
    indices = np.stack(np.unravel_index(flat, array.shape), 1) if coordinates else flat
    return helper.make_sparse_tensor(tensor(name, array.ravel()), tensor("", indices), array.shape)


def prepend(proto, nodes):
    for new in nodes:
        proto.graph.node.insert(0, new)


def clean(proto):
    pass


def listed_as_inputs(proto):
    proto.ir_version = 3
    proto.opset_import[0].version = 8
    proto.graph.input.extend(port(name, a.shape) for name, a in arrays(proto).items())


def long_domain(proto):
    proto.opset_import[0].domain = "ai.onnx"
    for each in proto.graph.node:
        each.domain = "ai.onnx"


def typed_fields(proto):
    for name, a in take_initializers(proto):
        proto.graph.initializer.append(helper.make_tensor(name, TensorProto.FLOAT, a.shape, a))


def constant_nodes(proto):
    prepend(proto, [constant(name, a) for name, a in take_initializers(proto)])


def constant_floats(proto):
    prepend(proto, [node("Constant", [], ["b1"], value_floats=arrays(proto)["b1"].tolist())])
    del proto.graph.initializer[1]


def sparse_constants(proto):
    taken = take_initializers(proto)
    prepend(proto, [node("Constant", [], [n], sparse_value=sparse(n, a, True)) for n, a in taken])


def sparse_initializers(proto):
    taken = take_initializers(proto)
    proto.graph.sparse_initializer.extend(sparse(n, a, n == "w1") for n, a in taken)


def unsorted(proto):
    proto.graph.node.reverse()


def odd_dimensions(proto):
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    proto.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "2*n + 1"


def omitted_names(proto):
    proto.graph.node[2].CopyFrom(node("Clip", ["sum", "zero", ""], ["clipped"]))
    proto.graph.node.insert(3, node("Dropout", ["clipped", "zero"], ["hidden", ""]))
    proto.graph.initializer.append(tensor("zero", np.float32(0)))


def foreign_names(proto):
    proto.graph.node[2].output[0] = proto.graph.node[3].input[0] = "隠れ層 é"


def local_functions(proto):
    leaky = node("LeakyRelu", ["a"], ["b"])
    leaky.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    leaky.attribute[0].ref_attr_name = "leak"
    call = node("Act", ["sum"], ["out"], domain="local")
    call.attribute.append(helper.make_attribute_ref("leak", onnx.AttributeProto.FLOAT))
    call.attribute[0].ref_attr_name = "slope"
    body = [node("MatMul", ["in", "w"], ["y"]), node("Add", ["y", "b"], ["sum"]), call]
    default = helper.make_attribute("slope", 0.0)
    proto.functions.append(function("Act", ["a"], ["b"], [leaky], attributes=["leak"]))
    proto.functions.append(
        function("Layer", ["in", "w", "b"], ["out"], body, attribute_protos=[default])
    )
    del proto.graph.node[:3]
    prepend(proto, [node("Layer", ["x", "w1", "b1"], ["hidden"], domain="local")])
    proto.opset_import.append(helper.make_opsetid("local", 1))
    proto.ir_version = 10


FORMS = [
    clean,
    listed_as_inputs,
    long_domain,
    typed_fields,
    constant_nodes,
    constant_floats,
    sparse_constants,
    sparse_initializers,
    unsorted,
    odd_dimensions,
    omitted_names,
    foreign_names,
    local_functions,
]


def in_form(form):
    proto = mlp()
    form(proto)
    return proto


@pytest.mark.parametrize("form", FORMS)
def test_a_form_runs_and_saves_unchanged(form, tmp_path):
    proto = in_form(form)
    model = load(proto)
    assert [each.name for each in model.inputs] == ["x"]
    assert names(model, "weight") == {"w1", "b1", "w2"}
    assert_outputs(run(model, X), oracle(mlp(), X))
    model.save(tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_bytes() == proto.SerializeToString()


# ONNX's checker knows no operator in the domain "ai.onnx".
@pytest.mark.parametrize("form", [form for form in FORMS if form is not long_domain])
def test_a_form_trains_as_the_clean_file_does(form, tmp_path):
    sessions = [abele.Session(load(in_form(f)), "mse", abele.SGD(0.01)) for f in (clean, form)]
    for session in sessions:
        session.step(X, draw(5, 3))
    saved = save_checked(sessions[1], tmp_path / "m.onnx")
    got = oracle(saved, X)
    assert_outputs(got, list(sessions[0].run(X).values()))
    assert not np.allclose(got, oracle(mlp(), X), atol=0.1)
    assert [n.op_type for n in saved.graph.node if n.domain] == ["Layer"] * (
        len(saved.functions) > 0
    )


def test_stale_value_info_is_ignored(tmp_path):
    proto = mlp()
    proto.graph.value_info.extend([port("hidden", [7, 7]), port("gone", [1])])
    model = load(proto)
    model.cut("hidden")
    assert model.outputs[0].shape == ("batch", 16)
    assert_outputs(oracle(save_checked(model, tmp_path / "m.onnx"), X), run(model, X))


TYPES = ["float16", "float32", "float64", "bool"]
TYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.mark.parametrize("dtype", TYPES)
def test_typed_fields_of_each_type(dtype):
    ends = np.iinfo(dtype) if "int" in dtype else np.finfo("float16")
    values = np.array([ends.min, 0, 1, ends.max], dtype)
    code = helper.np_dtype_to_tensor_dtype(values.dtype)
    proto = make_model([node("Identity", ["t"], ["y"])], [], [port("y", [4], code)])
    proto.graph.initializer.append(helper.make_tensor("t", code, [4], values))
    assert not proto.graph.initializer[0].raw_data
    np.testing.assert_array_equal(run(load(proto), {})[0], values)


def test_a_sparse_tensor_is_zero_elsewhere():
    proto = make_model([node("Identity", ["t"], ["y"])], [], [port("y", [2, 3])])
    parts = tensor("t", np.float32([5, 7])), tensor("", [[0, 1], [1, 2]])
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    np.testing.assert_array_equal(run(load(proto), {})[0], [[0, 5, 0], [0, 0, 7]])


def test_unknown_fields_survive_an_edit(tmp_path):
    unknown = b"\xa2\x06\x07unknown"  # field 100
    proto = mlp()
    for message in (proto, proto.graph, proto.graph.node[0], proto.graph.initializer[0]):
        message.MergeFromString(unknown)
    model = load(proto)
    model.cut("hidden")
    abele.Session(model, "mse").save(tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_bytes().count(unknown) == 4


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.permutations(range(5)))
def test_nodes_follow_what_their_subgraphs_read(order):
    def branch(*nodes):
        return helper.make_graph(nodes, "branch", [], [port("out", [2])])

    then = branch(node("Neg", ["inner"], ["out"]), node("Neg", ["b"], ["inner"]))
    direct = helper.make_graph([], "branch", [], [port("c", [2])])
    nodes = [
        node("Neg", ["x"], ["a"]),
        node("Abs", ["a"], ["b"]),
        node("Exp", ["x"], ["c"]),
        node("If", ["flag"], ["chosen"], then_branch=then, else_branch=direct),
        node("Relu", ["chosen"], ["y"]),
    ]
    inputs = [port("x", [2]), port("flag", [], TensorProto.BOOL)]
    model = load(make_model([nodes[i] for i in order], inputs, [port("y", [2])]))
    at = [each.op for each in model.nodes].index
    assert at("Neg") < at("Abs") < at("If") < at("Relu")
    assert at("Exp") < at("If")


def calls(body, inputs=("x",), outputs=("b",)):
    call = node("F", inputs, ["y"], domain="local")
    functions = [function("F", ["a"], outputs, body)]
    return make_model([call], [port("x", [2])], [port("y", [2])], functions=functions)


def test_a_function_may_return_its_input():
    assert_outputs(run(load(calls([], outputs=["a"])), {"x": draw(2)}), [draw(2)])


def test_weights_inside_a_function_are_saved(tmp_path):
    proto = calls([constant("w", draw(2, 2)), node("MatMul", ["a", "w"], ["b"])])
    session = abele.Session(load(proto), "mse", abele.SGD(0.5))
    x = {"x": draw(2)}
    session.step(x, draw(2, seed=1))
    got = oracle(save_checked(session, tmp_path / "m.onnx"), x)
    assert_outputs(got, list(session.run(x).values()))
    assert not np.allclose(got, oracle(proto, x), atol=0.01)


def of_nodes(*nodes):
    return make_model(nodes, [port("x", [2])], [port("y", [2])])


def with_tensor(**fields):
    proto = mlp()
    proto.graph.initializer.append(TensorProto(name="t", data_type=1, **fields))
    return proto


def with_sparse_index(index):
    proto = mlp()
    parts = tensor("t", np.float32([1])), tensor("", [index])
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    return proto


@pytest.mark.parametrize(
    ("proto", "message"),
    [
        (
            of_nodes(node("Add", ["x", "a"], ["y"], "first"), node("Neg", ["y"], ["a"], "second")),
            r"node 'second' \(Neg\): the graph has a cycle: 'y'",
        ),
        (of_nodes(node("Neg", ["y"], ["y"])), "the Neg node that makes 'y': the graph has a cycle"),
        (of_nodes(node("Neg", ["lost"], ["y"], "n")), r"node 'n' \(Neg\): no .* gives 'lost'"),
        (
            of_nodes(node("Neg", ["x"], ["y"]), node("Abs", ["x"], ["y"], "n")),
            r"node 'n' \(Abs\): there is already a tensor named 'y'",
        ),
        (of_nodes(node("Neg", ["x"], ["z"])), "an output of the graph: no .* gives 'y'"),
        (calls([node("F", ["a"], ["b"], domain="local")]), "function 'local.F' calls itself"),
        (calls([node("Neg", ["a"], ["b"])], ["x", "x"]), "2 inputs, but the function takes 1"),
        (
            with_tensor(dims=[3], raw_data=b"1234"),
            r"'t': float32\[3\] takes 12 bytes, but it has 4",
        ),
        (with_tensor(dims=[3], float_data=[1]), "takes 3 values, but it has 1"),
        (with_tensor(dims=[-3]), "negative dimension"),
        (with_tensor(dims=[2**40, 2**40]), "too many elements"),
        (with_sparse_index(6), r"sparse index 0 is outside shape \[2, 3\]"),
        (with_sparse_index([0, 3]), "sparse index 0 is outside"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_graph_is_named(proto, message):
    with pytest.raises(abele.InvalidError, match=message):
        load(proto)


def written_by(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


NOT_MODELS = {
    "git-LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0a\nsize 9\n",
    "HTML page": b"\n<!DOCTYPE html>\n<html><body>404</body></html>",
    "text protobuf": str(mlp()).encode(),
    "ONNX's text form": onnx.printer.to_text(mlp()).encode(),
    "JSON": b'{"error": "not found"}',
    "a text file": b"Entry not found",
    "but a PyTorch checkpoint": written_by(lambda file: torch.save(torch.ones(2), file)),
    "a pickle": pickle.dumps([1, 2]),
    ".npz archive": written_by(lambda file: np.savez(file, x=draw(2))),
    ".npy array": written_by(lambda file: np.save(file, draw(2))),
    "safetensors": b"\x08\0\0\0\0\0\0\0" + b'{"a":{}}',
    "some other kind": bytes(range(255, 0, -1)),
    "is empty": b"",
}


@pytest.mark.parametrize("what", NOT_MODELS)
def test_what_is_not_a_model_is_told(what, tmp_path):
    (tmp_path / "m.onnx").write_bytes(NOT_MODELS[what])
    with pytest.raises(abele.InvalidError, match=rf"m\.onnx.*{what}"):
        abele.load(tmp_path / "m.onnx")


def test_truncation_at_any_byte():
    data = mlp().SerializeToString()
    for size in range(1, len(data)):
        with pytest.raises(abele.InvalidError, match="truncated"):
            abele.load(data[:size])
