"""The methods of aiOnnx and aiGraphcore: their parameters, and the nodes that they make."""

import numpy as np
import onnx
import pytest

import abele
import popart
from builder_runs import infer
from popart._graphcore import graphcore_signatures
from popart._onnx_table import NEWEST_OPSET
from popart._opsets import onnx_signatures
from popart._signatures import attribute_type, check_count


def last_node(builder):
    node = onnx.load_from_string(builder.getModelProto()).graph.node[-1]
    return node, {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}


def accepts(what, formals, count):
    try:
        check_count("", what, formals, count)
    except popart.popart_exception:
        return False
    return True


def test_the_table_is_the_standard():
    schemas = [s for s in onnx.defs.get_all_schemas_with_history() if s.domain == ""]
    for opset in range(6, min(NEWEST_OPSET, onnx.defs.onnx_opset_version()) + 1):
        ours = {signature.op: signature for signature in onnx_signatures(opset).values()}
        assert set(ours) == {s.name for s in schemas if s.since_version <= opset}
        for op, signature in ours.items():
            schema = onnx.defs.get_schema(op, opset)
            assert schema.since_version in signature.versions, (op, opset)
            if opset in (6, schema.since_version):
                check_signature(signature, schema)


def check_signature(signature, schema):
    where = schema.name, schema.since_version
    assert [f.name for f in signature.inputs] == [f.name for f in schema.inputs], where
    assert [f.name for f in signature.outputs] == [f.name for f in schema.outputs], where
    for count in range(10):
        fits = schema.min_input <= count <= schema.max_input
        assert accepts("inputs", signature.inputs, count) == fits, where
        fits = max(schema.min_output, 1) <= count <= schema.max_output
        assert accepts("outputs", signature.outputs, count) == fits, where
    if schema.name == "Constant":
        return
    attributes = sorted(schema.attributes.values(), key=lambda a: (not a.required, a.name))
    attributes = [a for a in attributes if a.name != "auto_pad"]
    for ours, theirs in zip(signature.attributes, attributes, strict=True):
        assert (ours.name, ours.required) == (theirs.name, theirs.required), where
        assert attribute_type(ours.kind) == int(theirs.type) or theirs.name == "type", where
        if ours.default is not None:
            default = onnx.helper.get_attribute_value(theirs.default_value)
            value = np.float32(ours.default) if ours.kind == "f" else ours.default
            assert value == (default.decode() if ours.kind == "s" else default), where


@pytest.mark.parametrize(
    ("opset", "method", "parameters"),
    [
        (10, "conv", "args dilations group kernel_shape pads strides"),
        (10, "convtranspose", "args dilations group kernel_shape output_padding output_shape pads "
         "strides"),
        (10, "averagepool", "args kernel_shape ceil_mode count_include_pad pads strides"),
        (10, "maxpool", "args num_outputs kernel_shape ceil_mode dilations pads storage_order "
         "strides"),
        (7, "maxpool", "args kernel_shape pads strides"),
        (10, "batchnormalization", "args num_outputs epsilon momentum"),
        (10, "dropout", "args num_outputs ratio"),
        (10, "split", "args num_outputs axis split"),
        (10, "gemm", "args alpha beta transA transB"),
        (10, "clip", "args max min"),
        (10, "pad", "args pads mode value"),
        (10, "lrn", "args size alpha beta bias"),
        (10, "reducesum", "args axes keepdims"),
        (10, "lstm", "args num_outputs activation_alpha activation_beta activations clip direction "
         "hidden_size input_forget"),
        (10, "logical_if", "args num_outputs else_branch then_branch"),
        (10, "loop", "args num_outputs body"),
        (10, "logical_not", "args"),
        (10, "constant", "value"),
        (11, "constant", "value is_value_sparse"),
        (10, "constantofshape", "args value"),
        (10, "randomnormal", "shape dtype mean scale seed"),
        (10, "randomuniform", "shape dtype high low seed"),
        (9, "slice", "args ends starts axes"),
        (9, "topk", "args k axis"),
        (6, "add", "args axis broadcast"),
    ],
)  # fmt: skip
def test_order_of_parameters(opset, method, parameters):
    assert list(onnx_signatures(opset)[method].parameters) == [*parameters.split(), "debugContext"]


def test_values_and_defaults():
    b = popart.Builder()
    x = b.addInputTensor("FLOAT", [1, 2, 6, 6])
    w = b.addInitializedInputTensor(np.ones((4, 2, 3, 3), np.float32))
    y = b.aiOnnx.conv((x, w), [], np.int64(1), None, np.array([1, 1, 1, 1]), (2, np.int32(2)), "c")
    node, attributes = last_node(b)
    assert (y, node.name, attributes) == ("Conv:0", "c", {"pads": [1] * 4, "strides": [2, 2]})
    b.aiOnnx.leakyrelu(args=[y], alpha=2)
    assert last_node(b)[0].attribute[0].type == onnx.AttributeProto.FLOAT
    for to in ("FLOAT16", popart.DataType.FLOAT16, onnx.TensorProto.FLOAT16):
        assert b.getTensorDtypeString(b.aiOnnx.cast([y], to)) == "float16"


def test_what_is_returned():
    b = popart.Builder()
    x = b.addInputTensor("FLOAT", [4, 6])
    k = b.aiOnnx.constant(np.array([2]), "k")
    assert b.aiOnnx.dropout([x], 1) == ["Dropout:0"]
    assert b.aiOnnx.topk([x, k]) == ["TopK:0", "TopK:1"]
    assert b.aiGraphcore.sort([x]) == ["Sort:0", "Sort:1"]
    assert b.aiGraphcore.abort() is None
    assert {"logical_and", "relu"} <= set(dir(b.aiOnnx)) and not hasattr(b.aiOnnx, "einsum")


@pytest.mark.parametrize("keyword", ["debugContext", "debugPrefix", "debugName", "name"])
def test_each_spelling_of_the_name(keyword):
    b, named = popart.Builder(), {keyword: "n"}
    x = b.addInputTensor(popart.TensorInfo("FLOAT", [2]), **named)
    assert (x, b.addInitializedInputTensor(np.ones(2), **named)) == ("n", "n/1")
    assert b.createSubgraphBuilder().addUntypedInputTensor(**named) == "n/2"
    for add in (b.aiOnnx.relu, b.aiGraphcore.gelu):
        add([x], **named)
        assert last_node(b)[0].name == "n"
    b.reshape_const(b.aiOnnx, [x], [2, 1], **named)
    assert last_node(b)[0].name == "n"


@pytest.mark.parametrize(
    "call",
    [
        lambda b, x: b.aiOnnx.relu(x),
        lambda b, x: b.aiOnnx.relu([1]),
        lambda b, x: b.aiOnnx.relu(),
        lambda b, x: b.aiOnnx.relu([x], "a", "b"),
        lambda b, x: b.aiOnnx.relu([x], 1),
        lambda b, x: b.aiOnnx.relu([x], axis=1),
        lambda b, x: b.aiOnnx.relu([x], args=[x]),
        lambda b, x: b.aiOnnx.relu([x], "a", name="b"),
        lambda b, x: b.aiOnnx.softmax([x], 1.0),
        lambda b, x: b.aiOnnx.softmax([x], 2**70),
        lambda b, x: b.aiOnnx.leakyrelu([x], "0.1", "n"),
        lambda b, x: b.aiOnnx.transpose([x], 0),
        lambda b, x: b.aiOnnx.concat([x]),
        lambda b, x: b.aiOnnx.dropout([x]),
        lambda b, x: b.aiOnnx.conv([x, x], auto_pad="VALID"),
        lambda b, x: b.aiOnnx.loop([x, x, x], 1, "body"),
        lambda b, x: b.aiGraphcore.l1loss([x]),
        lambda b, x: b.aiGraphcore.identityloss([x], 7),
        lambda b, x: b.aiGraphcore.reshape([x], [2]),
        lambda b, x: b.addInputTensor("FLOAT"),
    ],
)
def test_bad_calls(call):
    b = popart.Builder()
    with pytest.raises(TypeError):
        call(b, b.addInputTensor("FLOAT", [2]))
    assert b.getValueTensorIds() == []


def test_graphcore_attributes():
    b = popart.Builder()
    gc, x = b.aiGraphcoreOpset1, b.addInputTensor("FLOAT", [2, 3])
    labels = b.addInputTensor("INT32", [2])
    assert gc.l1loss([x], 0.5) == "L1:0"
    assert last_node(b)[1] == {"lambda": 0.5, "reduction": b"Mean"}
    assert gc.identityloss([x], popart.ReductionType.NoReduction) == "IdentityLoss:0"
    assert last_node(b)[1] == {"reduction": b"None"}
    assert gc.nllloss([x, labels], popart.ReductionType.Sum, 2, True) == "Nll:0"
    node, attributes = last_node(b)
    assert node.domain == "ai.graphcore"
    assert attributes == {"reduction": b"Sum", "ignoreIndex": 2, "inputIsLogProbability": 1}
    gc.printtensor([x], 0, "name", "title")
    assert (last_node(b)[0].name, last_node(b)[1]["title"]) == ("name", b"title")
    gc.init([2], popart.DataType.INT32, popart.InitType.Zero, "start")
    assert last_node(b)[0].name == "start"
    with pytest.raises(popart.popart_exception, match="not supported"):
        gc.splinebasis([x])


def test_beam_search():
    b, frames = popart.Builder(), np.log(np.eye(3, dtype=np.float32)[[1, 0, 2], None] * 0.97 + 0.01)
    x, lengths = b.addInputTensor("FLOAT", [3, 1, 3]), b.aiOnnx.constant(np.uint32([3]))
    outputs = b.aiGraphcore.ctcbeamsearchdecoder([x, lengths], 0, 8, 2)
    assert [b.getTensorShape(id) for id in outputs] == [[1, 2], [1, 2], [1, 2, 3]]
    _, counts, labels = infer(b, outputs, {x: frames})
    assert labels[0, 0, : counts[0, 0]].tolist() == [1, 2]


def test_each_graphcore_method_has_a_lowering():
    rows = {row.name for row in abele.operators() if row.name.startswith("ai.graphcore.")}
    assert {f"ai.graphcore.{row.op}" for row in graphcore_signatures().values()} == rows


def test_later_opsets():
    b = popart.Builder(opsets={"ai.onnx": 18})
    x = b.addInputTensor("FLOAT", [6, 2])
    parts = b.aiOnnxOpset18.split([x], 3)
    b.addOutputTensor(b.aiOnnx.einsum(parts[:2], "ij,kj->ik"))
    assert b.getTensorShape("Einsum:0") == [2, 2]
    onnx.checker.check_model(b.getModelProto(), full_check=True)
