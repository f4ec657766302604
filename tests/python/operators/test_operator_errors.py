"""A broken node gets a message with its name and the values at fault."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import abele
from operator_cases import CASES, MAKERS, PAIRS, WITHOUT_TWINS, Case, Known, number
from operator_table import versions
from oracles import NEWEST_OPSET, Graph, ints, normal, sampled

X, IMAGES, FILTERS = (2, 3), (2, 4, 5, 5), (6, 4, 3, 3)
HUGE = 2**63 - 1
BYTES = np.uint8([1, 2, 9])
MEL = [Known(4), Known(16), Known(8000)]


def row(op, operands, message, opset=21, **attrs):
    return pytest.param(Case(op, operands, None, **attrs), opset, message, id=f"{op}: {message}")


INVALID = [
    row("Add", [X], "the number of inputs is 1, but must be 2"),
    row("Clip", [X, (), (), ()], "the number of inputs is 4, but must be at most 3"),
    row("Relu", [X], "the number of outputs is 2, but must be 1", outputs=2),
    row("Gemm", [None, X], "input 0 is omitted"),
    row("Add", [X, (4,)], "[2, 3] and [4] do not broadcast"),
    row("Add", [X, ints(1)], "'x0' is float32[2, 3] and 'x1' is int64[1]"),
    row("Sqrt", [ints(4)], "'x0' must be floating-point, but is int64[1]"),
    row("Where", [X, X, X], "'x0' must be bool"),
    row("Mod", [X, X], "'fmod' must be 1 for float32"),
    row("Elu", [X], "'alpha' must be a float, but is an integer", alpha=1),
    row("Celu", [X], "'alpha' must not be 0", alpha=0.0),
    row("Gelu", [X], "'approximate' is 'tan', but must be one of none, tanh", approximate="tan"),
    row("Relu", [X], "Relu has no attribute 'alpha' in opset 21", alpha=1.0),
    row("Clip", [X], "Clip has no attribute 'min' in opset 21", min=0.0),
    row("Clip", [X, (2,)], "'min' must be a scalar, but is float32[2]"),
    row("PRelu", [(3,), X], "'slope' has shape [2, 3], which does not broadcast to [3]"),
    row("Softmax", [X], "axis 2 is outside rank 2", axis=2),
    row("Cast", [X], "attribute 'to' is missing"),
    row("Cast", [X], "'to' is -1, which is no element type", to=-1),
    row("ReduceSum", [X], "axis 1 comes twice in [1, -1]", axes=[1, -1]),
    row("ReduceSum", [X], "'keepdims' must be 0 or 1, but is 2", keepdims=2),
    row("ReduceMean", [X, Known([0])], "'axes' is an attribute in opset 17", 17),
    row("ArgMax", [(0, 3)], "axis 0 of shape [0, 3] is empty"),
    row("Reshape", [X, Known([4, -1])], "cannot reshape [2, 3] to [4, -1]"),
    row("Reshape", [X, Known([-1, -1])], "cannot reshape [2, 3] to [-1, -1]"),
    row("Reshape", [X, Known([2, 3, 0])], "cannot reshape [2, 3] to [2, 3, 0]"),
    row("Reshape", [(0, 3), Known([0, -1])], "cannot reshape [0, 3] to [0, -1]"),
    row("Reshape", [X, Known([HUGE, HUGE, 6])], "cannot reshape [2, 3]"),
    row("Reshape", [X, number([6])], "but is float32[1]"),
    row("Squeeze", [X], "axis 1 of shape [2, 3] does not have size 1", axes=[1]),
    row("Unsqueeze", [X], "'axes' is missing"),
    row("Transpose", [X], "'perm' is [0], but the input has rank 2", perm=[0]),
    row("Expand", [X, Known([-2, 3])], "[-2, 3] has a negative dimension"),
    row("Tile", [X, Known([1, HUGE])], f"cannot be repeated {HUGE} times"),
    row("Concat", [X, (3, 4)], "float32[2, 3] and float32[3, 4] cannot be joined", axis=0),
    row("Split", [X], "'split' is [2, 2], but must be 2 sizes", outputs=2, axis=1, split=[2, 2]),
    row("Split", [X], "size 3 cannot be split into 2 equal parts", 13, outputs=2, axis=1),
    row("Slice", [X, Known([0]), Known([1, 1])], "'ends' is [1, 1], but must be as long"),
    row("Slice", [X, Known([0]), Known([1]), None, Known([0])], "no step may be 0"),
    row("Slice", [X, Known([0] * 20), Known([1] * 20)], "20 axes are given"),
    row("Pad", [X, Known([1, 1])], "'pads' is [1, 1], but must have two elements for each of 2"),
    row("Pad", [X, Known([0, -2, 0, -2])], "axis 1 of shape [2, 3] cannot be padded by -2 and -2"),
    row("Pad", [(0,), Known([1, 1])], "has no element to pad with", mode="edge"),
    row("Gather", [X, ints(0, 2)], "index 2"),
    row("Gather", [X, Known([-3])], "index -3"),
    row("GatherElements", [X, ints([0, 3])], "index 3", axis=1),
    row("GatherElements", [X, ints([0, 0, 0, 0])], "passes the data's [2, 3] along axis 1"),
    row("GatherND", [X, ints([0, 3])], "index 3"),
    row("GatherND", [X, ints([0, 0, 0])], "indices of shape [1, 3] do not fit"),
    row("OneHot", [ints(1), Known(-1), (2,)], "'depth' is -1"),
    row("Range", [Known(0), Known(5), Known(0)], "'delta' must not be 0"),
    row("Range", [Known(-HUGE), Known(HUGE), Known(1)], "has too many elements"),
    row("Constant", [], "must have one attribute", value_int=1, value_float=1.0),
    row("MatMul", [X, X], "float32[2, 3] and float32[2, 3] cannot be multiplied"),
    row("Gemm", [(2, 2, 3), (3, 2)], "'A' must have rank 2, but is float32[2, 2, 3]"),
    row("Gemm", [X, (3, 1), (4,)], "'C' has shape [4], which does not broadcast to [2, 1]"),
    row("Add", [X, (3,)], "[2, 3] and [3] differ, and attribute 'broadcast' is not set", 6),
    row("Add", [X, (3,)], "does not fit [2, 3] from axis 2 on", 6, broadcast=1, axis=2),
    row("Add", [(3,), X], "shape [2, 3] does not fit [3]", 6, broadcast=1),
    row("Sum", [X, (3,)], "broadcast only since opset 8", 7),
    row("Gemm", [X, (3, 4), (4,)], "'broadcast' is not set", 6),
    row("Gemm", [X, (3, 4)], "'C' is optional only since opset 11", 10),
    row("SwiGLU", [X, (3,)], "'A' has shape [2, 3] and 'B' has shape [3]", 28),
    row("BitShift", [BYTES, BYTES], "attribute 'direction' is missing"),
    row("BitCast", [X], "float32[2, 3] and int64[2, 3] differ in size", 26, to=7),
    row("Pack", [BYTES], "'X' must be from 0 to 7, but holds 9", 29, bits=3),
    row("Pack", [BYTES], "either 'bits', or both", 29, bits=4, radix=16),
    row("Pack", [BYTES], "'radix' is 2 and 'group_size' is 63", 29, radix=2, group_size=63),
    row("Unpack", [BYTES, Known(9)], "uint8[3] does not hold a 'count' of 9", 29, bits=4),
    row("DequantizePacked", [BYTES], "must be uint8[18]", 29, format="gguf:q4_0", shape=[32]),
    row("DequantizePacked", [BYTES], "blocks of 32", 29, format="gguf:q4_0", shape=[32, 2]),
    row("DequantizePacked", [BYTES], "'format' is 'q4'", 29, format="q4", shape=[32]),
    row("Det", [X], "must hold square matrices, but is float32[2, 3]"),
    row("TopK", [X, Known([4])], "cannot take the top 4 along axis 1 of shape [2, 3]"),
    row("TopK", [X], "'k' must be an input in opset 21"),
    row("Compress", [X, np.ones(3, bool)], "index 2", axis=0),
    row("Compress", [X, ints(1)], "'condition' must be bool"),
    row("ScatterElements", [X, ints([3]), (1, 1)], "index 3", axis=1),
    row("ScatterElements", [X, ints([1]), X], "must be float32[1, 1], but are float32[2, 3]"),
    row("ScatterND", [X, ints([1]), (3,)], "must be float32[1, 3], but are float32[3]"),
    row("ScatterND", [X, ints(0, 0, 0), ()], "indices of shape [3] do not fit"),
    row("ScatterND", [X, ints(0), (3,)], "'reduction' is 'max'", 16, reduction="max"),
    row("TensorScatter", [X, (2, 2), ints(0, 2)], "from 0 to 1, but holds 2", 24, axis=1),
    row("TensorScatter", [X, (2, 4)], "must be float32[2, 3], but are", 24, axis=1),
    row("TensorScatter", [X, X], "the axis must not be 0", 24),
    row("ReverseSequence", [X, ints(1, 3, 0)], "'sequence_lens' must be from 0 to 2, but holds 3"),
    row("ReverseSequence", [X, ints(1, 1)], "are both 0", batch_axis=0),
    row("GroupedMatMul", [X, (2, 3, 4), ints([0], [-1])], "from 0 to 1, but holds -1", 29),
    row("GroupedMatMul", [X, (2, 4, 3), ints([0], [1])], "do not fit together", 29),
    row("DFT", [X], "its last axis must have size 1 or 2"),
    row("DFT", [(3, 1), Known(0)], "the length of the transform is 0"),
    row("DFT", [(3, 2), None, Known(-1)], "axis -1 of float32[3, 2] holds the parts"),
    row("DFT", [(3, 2)], "needs a real input", onesided=1),
    row("STFT", [(1, 4, 1), Known(1), (5,)], "frames of 5 at steps of 1 do not fit a signal of 4"),
    row("STFT", [(1, 4, 1), Known(1), (3,), Known(2)], "'window' must have shape [2]"),
    row("HannWindow", [Known(-1)], "'size' is -1"),
    row("MelWeightMatrix", [*MEL, number(9), number(8)], "below the lower edge, but is 8"),
    row("QuantizeLinear", [X, (2,)], "'y_scale' must have shape [3], but is float32[2]"),
    row("QuantizeLinear", [X, X], "blocks of 2 along axis 1 of [2, 3] need [2, 2]", block_size=2),
    row("QuantizeLinear", [X, (), Known(0)], "8 or 16 bits, but would be int64"),
    row(
        "DequantizeLinear", [BYTES, (), Known(0)], "is int64[], but the quantized values are uint8"
    ),
    row("MatMulInteger", [BYTES, ints(1, 2, 3)], "'x1' must be int8 or uint8"),
    row("Bernoulli", [np.float32([0, 1.5])], "'input' must be from 0 to 1, but holds 1.5"),
    row("Multinomial", [np.float32([[-np.inf]])], "must be finite, but is -inf"),
    row("RandomNormal", [], "attribute 'shape' is missing"),
    row("RandomNormalLike", [ints(1)], "must be floating-point, but would be int64[1]"),
    row("RandomUniformLike", [X], "'low' is 2 and 'high' is 1", low=2.0),
    row("TfIdfVectorizer", [ints(1)], "a pool of 4", **PAIRS | {"ngram_counts": [0, 1]}),
    row("TfIdfVectorizer", [ints(1)], "holds -1", **PAIRS | {"ngram_indexes": [0, -1]}),
    row("Adam", [(), Known(1), *[X] * 5], "has 7 inputs", domain="ai.onnx.preview.training"),
    row("Einsum", [X], "names 3 axes for an input of shape [2, 3]", equation="ijk"),
    row("Einsum", [X, X], "axis 0 of shape [2, 3] differs", equation="ij,jk"),
    row("Einsum", [X], "has one that no input has", equation="ij->k"),
    row("Einsum", [X], "does not fit the inputs from ',jk' on", equation="ij,jk"),
    row("Conv", [IMAGES, (6, 3, 3, 3)], "6 filters of 3 channels in 1 group(s) do not suit"),
    row("Conv", [IMAGES, FILTERS], "'group' is 0", group=0),
    row("Conv", [IMAGES, FILTERS], "'strides' is [0, 1]", strides=[0, 1]),
    row("Conv", [IMAGES, FILTERS], "'pads' is [1, 1], but must have 4 elements", pads=[1, 1]),
    row("Conv", [IMAGES, FILTERS], "'kernel_shape' is [2, 2], but 'W'", kernel_shape=[2, 2]),
    row("Conv", [IMAGES, FILTERS], "'auto_pad' is set too", auto_pad="VALID", pads=[1] * 4),
    row("Conv", [IMAGES, FILTERS, (4,)], "'B' must have shape [6], but is float32[4]"),
    row("MaxPool", [IMAGES], "'kernel_shape' is missing"),
    row("MaxPool", [IMAGES], "a window of 6 does not fit axis 2", kernel_shape=[6, 1]),
    row("BatchNormalization", [X, (3,), (3,), (3,), (2,)], "'input_var' must have shape [3]"),
    row("GroupNormalization", [X, (3,), (3,)], "3 channels cannot form 2 groups", num_groups=2),
    row("LayerNormalization", [X, (2,)], "'Scale' has shape [2]"),
    row("Dropout", [X, number(1), Known(True)], "'ratio' must be in [0, 1), but is 1"),
    row("Dropout", [X, np.array(-2, np.float32), Known(True)], "must be in [0, 1), but is -2"),
    row("SoftmaxCrossEntropyLoss", [X, ints(0, 3)], "from 0 to 2, but one is 3"),
    row("NegativeLogLikelihoodLoss", [X, ints(0, -1)], "from 0 to 2, but one is -1"),
    row("NegativeLogLikelihoodLoss", [X, ints(0)], "labels of shape [1] do not fit"),
    row("Attention", [(2, 3, 8)] * 3, "does not fit 3 heads", 23, q_num_heads=3, kv_num_heads=3),
    row("Attention", [IMAGES, FILTERS, FILTERS], "do not fit together", 23),
]

UNSUPPORTED = [
    row("Reshape", [(1,), Known([1] * 13)], "has rank 13, but at most 12"),
    row("Unsqueeze", [X], "past rank 12", axes=range(11)),
    row("Cast", [X], "element type string", to=onnx.TensorProto.STRING),
    row("Constant", [], "strings are not supported", value_string="a"),
    row("QuantizeLinear", [X, ()], "element type int4", output_dtype=onnx.TensorProto.INT4),
    row("DequantizePacked", [BYTES], "format 'gguf:iq1_s'", 29, format="gguf:iq1_s", shape=[256]),
    row("DFT", [(2, 1), Known(2**40)], f"length {2**40} is too long"),
    row("TfIdfVectorizer", [ints(1)], "strings are not", mode="TF", pool_strings=["a"]),
]


def assert_refused(case, opset, message, kind):
    graph, names = case.build(opset)
    with pytest.raises(kind) as caught:
        graph.run(*names)
    assert f"node 'n0' ({case.op})" in str(caught.value)
    assert message in str(caught.value)


@pytest.mark.parametrize(("case", "opset", "message"), INVALID)
def test_a_node_that_breaks_the_standard(case, opset, message):
    assert_refused(case, opset, message, abele.InvalidError)


@pytest.mark.parametrize(("case", "opset", "message"), UNSUPPORTED)
def test_a_node_beyond_what_is_implemented(case, opset, message):
    assert_refused(case, opset, message, abele.UnsupportedError)


def test_a_node_without_a_name_is_known_by_its_output():
    graph = Graph()
    y = graph.node("Softmax", graph.input(normal(3)), axis=4)
    graph.nodes[0].name = ""
    with pytest.raises(abele.InvalidError, match=rf"the node that makes '{y}' \(Softmax\)"):
        graph.run(y)


def test_all_unsupported_operators_are_listed_once():
    graph = Graph(17)
    x = graph.input(normal(3))
    inner = helper.make_node("StringSplit", [x], ["inner"])
    branch = helper.make_graph([inner], "b", [], [helper.make_empty_tensor_value_info("inner")])
    y = graph.node("If", True, then_branch=branch, else_branch=branch)
    y = graph.node("Relu", graph.node("Unheard", graph.node("Gelu", y)), domain="com.example")
    with pytest.raises(abele.UnsupportedError) as caught:
        graph.run(y)
    assert str(caught.value).endswith(
        "4 unsupported operators: StringSplit, as Abele has no strings (2 nodes), "
        "Gelu before opset 20 (1 node), "
        "Unheard (1 node), com.example.Relu (1 node)"
    )


@pytest.mark.parametrize(
    ("opset", "message"),
    [(5, "Add before opset 6"), (NEWEST_OPSET + 1, f"newest that is supported is {NEWEST_OPSET}")],
)
def test_an_opset_out_of_range(opset, message):
    graph = Graph(opset)
    x = graph.input(normal(3))
    with pytest.raises(abele.UnsupportedError, match=message):
        graph.run(graph.node("Add", x, x))


ODD_NUMBERS = st.sampled_from([-HUGE - 1, -(2**31), -13, -2, -1, 0, 1, 2, 3, 13, 2**50, HUGE])
ODD_SHAPES = st.lists(st.integers(0, 3), max_size=5) | st.just([1] * 12)


def damaged(draw, case, opset):
    """The case with one operand or attribute replaced."""
    operands, attrs = list(case.operands), dict(case.attrs)
    declared = onnx.defs.get_schema(case.op, opset, attrs.get("domain", "")).attributes
    lists = st.lists(ODD_NUMBERS, min_size=1, max_size=6)
    values = {onnx.AttributeProto.INT: ODD_NUMBERS, onnx.AttributeProto.INTS: lists}
    names = sorted(name for name, attr in declared.items() if attr.type in values)
    place = draw(st.sampled_from([*names, *range(len(operands))]))
    if isinstance(place, str):
        attrs[place] = draw(values[declared[place].type])
    elif isinstance(operands[place], Known):
        operands[place] = Known(draw(ODD_NUMBERS | lists))
    else:
        dtype = draw(st.sampled_from([np.float32, np.float32, np.int64, np.bool_]))
        operands[place] = draw(st.none() | ODD_SHAPES.map(lambda shape: np.ones(shape, dtype)))
    return Case(case.op, operands, None, outputs=case.outputs, **attrs)


@sampled(1000)
@given(st.data(), st.sampled_from(CASES + WITHOUT_TWINS + MAKERS))
def test_a_damaged_node_runs_as_inferred_or_is_named(data, case):
    opset = data.draw(st.sampled_from(versions(case.op, *case.opsets) or [NEWEST_OPSET]))
    graph, names = damaged(data.draw, case, opset).build(opset)
    try:
        results = graph.run(*names)
    except abele.Error as error:
        assert f"node 'n0' ({case.op})" in str(error)
    else:
        port = graph.model(*names).infer(names[0], graph.feeds)
        assert (results[0].dtype, results[0].shape) == (port.dtype, port.shape)
