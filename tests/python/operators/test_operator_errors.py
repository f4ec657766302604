"""A broken node gets a message with its name and the values at fault."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import abele
from operator_cases import CASES, Case, Known, number
from operator_table import versions
from oracles import NEWEST_OPSET, Graph, ints, normal, sampled

X, IMAGES, FILTERS = (2, 3), (2, 4, 5, 5), (6, 4, 3, 3)
HUGE = 2**63 - 1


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
    row("Reshape", [X, number([6])], "'shape' must be int32 or int64, but is float32[1]"),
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
    row("Reshape", [X, ints(3, 2)], "'shape' (tensor 'x1') depends on run-time data"),
    row("Reshape", [(1,), Known([1] * 13)], "has rank 13, but at most 12"),
    row("Unsqueeze", [X], "past rank 12", axes=range(11)),
    row("Cast", [X], "element type string", to=onnx.TensorProto.STRING),
    row("Constant", [], "strings are not supported", value_string="a"),
    row("Conv", [(1,) * 6, (1,) * 6], "has 4 spatial axes"),
    row("Gemm", [ints([1]), ints([1])], "a factor of 0.5 is not supported for int64", alpha=0.5),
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


def test_a_missing_output_is_an_error_only_when_it_is_read():
    graph = Graph()
    y, indices = graph.node("MaxPool", graph.input(normal(*IMAGES)), outputs=2, kernel_shape=[2, 2])
    graph.assert_like_onnxruntime(y)
    with pytest.raises(abele.UnsupportedError, match=r"output 1 .* of node 'n0' \(MaxPool\)"):
        graph.run(indices)


def test_all_unsupported_operators_are_listed_once():
    graph = Graph(17)
    x = graph.input(normal(3))
    inner = helper.make_node("Det", [x], ["inner"])
    branch = helper.make_graph([inner], "b", [], [helper.make_empty_tensor_value_info("inner")])
    y = graph.node("If", True, then_branch=branch, else_branch=branch)
    y = graph.node("Relu", graph.node("Unique", graph.node("Gelu", y)), domain="com.example")
    with pytest.raises(abele.UnsupportedError) as caught:
        graph.run(y)
    assert str(caught.value).endswith(
        "4 unsupported operators: Det (2 nodes), Gelu before opset 20 (1 node), "
        "Unique (1 node), com.example.Relu (1 node)"
    )


@pytest.mark.parametrize(
    ("opset", "message"),
    [(6, "Add before opset 7"), (NEWEST_OPSET + 1, f"newest that is supported is {NEWEST_OPSET}")],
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
    declared = onnx.defs.get_schema(case.op, opset).attributes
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
@given(st.data(), st.sampled_from(CASES))
def test_a_damaged_node_runs_as_inferred_or_is_named(data, case):
    opset = data.draw(st.sampled_from(versions(case.op, *case.opsets)))
    graph, names = damaged(data.draw, case, opset).build(opset)
    try:
        results = graph.run(*names)
    except abele.Error as error:
        assert f"node 'n0' ({case.op})" in str(error)
    else:
        port = graph.model(*names).infer(names[0], graph.feeds)
        assert (results[0].dtype, results[0].shape) == (port.dtype, port.shape)
