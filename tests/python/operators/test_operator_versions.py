"""The older forms of operators, and the element types that the standard allows each."""

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx import helper

import abele
import popart
from operator_cases import CASES, POSITIVE, TIES, Case, Known, X
from operator_table import versions
from oracles import NEWEST_OPSET, Graph, assert_close, ints, normal

OPSET_6 = [
    Case("Add", [X, X], torch.add),
    Case("Add", [X, (3, 5)], torch.add, broadcast=1),
    Case("Sub", [X, (3,)], lambda a, b: a - b[:, None], broadcast=1, axis=1),
    Case("Mul", [X, (2, 1)], lambda a, b: a * b[..., None], broadcast=1, axis=0),
    Case("Div", [X, (1, 1)], torch.div, broadcast=1),
    Case("Pow", [POSITIVE, (2,)], lambda a, b: a ** b[:, None, None], broadcast=1, axis=0),
    Case("Greater", [X, (3,)], lambda a, b: a > b[:, None], broadcast=1, axis=1),
    Case("Less", [X, (5,)], torch.lt, broadcast=1),
    Case(
        "Equal",
        [ints([1, 2], [2, 2]), ints(1, 2)],
        lambda a, b: a == b[:, None],
        broadcast=1,
        axis=0,
    ),
    *(
        Case(
            op, [TIES > 0, TIES[:, 0] > 0], lambda a, b, f=f: f(a, b[:, None]), broadcast=1, axis=0
        )
        for op, f in [("And", torch.bitwise_and), ("Or", torch.bitwise_or), ("Xor", torch.ne)]
    ),
    Case("Gemm", [(3, 5), (4, 5), (4,)], F.linear, transB=1, broadcast=1),
    Case("Gemm", [(3, 5), (4, 5), (3, 4)], F.linear, transB=1),
    Case("PRelu", [(2, 3, 3), (3,)], F.prelu),
    Case("PRelu", [X, (1,)], F.prelu),
    Case("Hardmax", [X], lambda x: F.one_hot(x.flatten(1).argmax(1), 15).view(X).double()),
    Case("Clip", [X], lambda x: x.clamp(max=0.5), max=0.5),
    Case("Max", [X, X], torch.maximum),
]


@pytest.mark.parametrize("case", OPSET_6, ids=repr)
def test_opset_6(case):
    graph, _ = case.build(6)
    onnx.checker.check_node(graph.nodes[0], checker_context(6))
    case.assert_like_torch(6)


def checker_context(opset):
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = 10, {"": opset}
    return context


def test_every_operator_is_supported_from_its_first_opset_or_from_6():
    waiting = ("String", "Regex", "ImageDecoder")
    missing = []
    for op in {s.name for s in onnx.defs.get_all_schemas() if not s.domain}:
        graph = Graph(versions(op, 6)[0])
        model = graph.model(graph.node(op, graph.input(0.0)))
        try:
            model.check_operators()
        except abele.UnsupportedError:
            missing.append(op)
    assert [op for op in missing if not op.startswith(waiting)] == []


SAMPLE_VALUES = {"INT": 0, "FLOAT": 1.0, "INTS": [0], "STRING": "none"}


CHANGED = "Add ArgMax Clip DFT Equal GatherND Gemm Pad Pow ReduceMax ReduceSum Reshape "
CHANGED += "ScatterElements ScatterND Slice Split Squeeze TopK"


@pytest.mark.parametrize("op", CHANGED.split())
def test_an_attribute_of_another_opset_is_refused(op):
    schemas = {v: onnx.defs.get_schema(op, v) for v in versions(op, 6)}
    kinds = {name: a.type.name for s in schemas.values() for name, a in s.attributes.items()}
    refused = 0
    for case in [case for case in CASES if case.op == op]:
        for opset in versions(op, *case.opsets):
            for name in kinds.keys() - onnx.defs.get_schema(op, opset).attributes.keys():
                graph, names = case.build(opset)
                graph.nodes[0].attribute.append(
                    helper.make_attribute(name, SAMPLE_VALUES[kinds[name]])
                )
                with pytest.raises(
                    abele.InvalidError, match=f"no attribute '{name}' in opset {opset}"
                ):
                    graph.run(*names)
                refused += 1
    assert refused


def allowed_integers(op):
    schema = onnx.defs.get_schema(op, NEWEST_OPSET)
    kind = schema.inputs[0].type_str
    allowed = next(
        (c.allowed_type_strs for c in schema.type_constraints if c.type_param_str == kind), []
    )
    return [np.dtype(name[7:-1]) for name in allowed if name[7:-1] in WHOLE_TYPES]


WHOLE_TYPES = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
EXACT = "Compress CumProd Gather GatherElements GatherND Pad ReverseSequence ScatterElements "
EXACT += "ScatterND TensorScatter TopK Trilu"


def with_small_integers(case, dtype):
    def convert(x):
        is_float = isinstance(x, np.ndarray) and x.dtype.kind == "f"
        return np.abs(x).clip(0, 2).astype(np.int8).astype(dtype) if is_float else x

    return Case(
        case.op, list(map(convert, case.operands)), None, outputs=case.outputs, **case.attrs
    )


@pytest.mark.parametrize("op", EXACT.split())
def test_each_integer_type_gives_what_float64_gives(op):
    for case in [c for c in CASES if c.op == op and c.opsets[1] == NEWEST_OPSET]:
        graph, names = with_small_integers(case, np.float64).build(NEWEST_OPSET)
        wanted = graph.run(*names)
        for dtype in allowed_integers(op):
            if dtype.kind == "b" and "reduction" in case.attrs:
                continue
            graph, names = with_small_integers(case, dtype).build(NEWEST_OPSET)
            results = graph.run(*names)
            assert results[0].dtype == dtype
            expected = wanted
            if dtype.kind == "b":
                expected = [want != 0 for want in wanted]
            for got, want in zip(results, expected, strict=True):
                assert_close(got, np.floor(want).astype(got.dtype), what=f"{case} on {dtype}")


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint32])
def test_indices_of_any_integer_type(dtype):
    graph, x, i = Graph(), normal(3, 2), np.array([[2, 0]], dtype)
    data, indices = graph.input(x), graph.input(i)
    picked = graph.node("GatherElements", data, indices)
    written = graph.node("ScatterElements", data, indices, graph.node("Neg", picked))
    top, _ = graph.node("TopK", data, np.array([1], dtype), axis=0, outputs=2)
    got = graph.run(picked, written, top)
    assert_close(got[0], [[x[2, 0], x[0, 1]]], 0)
    assert_close(got[1], x * [[1, -1], [1, 1], [-1, 1]], 0)
    assert_close(got[2], x.max(0, keepdims=True), 0)


@pytest.mark.parametrize(
    ("case", "opset", "want"),
    [
        (Case("Erf", [ints(-9, 0, 1, 9)], None), 9, [-1, 0, 0, 1]),
        (
            Case("Shrink", [ints(-5, 1, 2**60 + 3)], None, bias=2.0, lambd=1.5),
            9,
            [-3, 0, 2**60 + 1],
        ),
        (Case("Shrink", [np.uint8([0, 1, 7])], None, bias=1.5, lambd=1.0), 9, [0, 0, 5]),
        (Case("Gemm", [ints([3]), ints([3]), ints(1)], None, alpha=0.5, beta=1.5), 13, [[6]]),
        (
            Case("Range", [Known(2**63 - 2), Known(-(2**63)), Known(-(2**63))], None),
            11,
            [2**63 - 2, -2],
        ),
    ],
    ids=repr,
)
def test_integers_in_operators_that_are_usually_for_floats(case, opset, want):
    graph, names = case.build(opset)
    assert graph.run(*names)[0].tolist() == want


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_mod_takes_the_sign_of_the_divisor(dtype):
    values = np.array([-np.inf, -4, -1.5, -0.0, 0, 2, 4, np.inf, np.nan], dtype)
    graph = Graph(28)
    (got,) = graph.run(graph.node("Mod", graph.input(values[:, None]), graph.input(values)))
    with np.errstate(all="ignore"):
        want = np.mod(values[:, None].astype(float), values.astype(float))
    np.testing.assert_array_equal(got.astype(float), want)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


@pytest.mark.parametrize(("opset", "seen"), [(23, 5), (24, 1)])
def test_a_mask_of_one_key_broadcasts_in_opset_23_and_is_padded_since(opset, seen):
    def twin(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k[:, :, :seen], v[:, :, :seen], mask)

    operands = [(2, 2, 3, 4), (2, 2, 5, 4), (2, 2, 5, 4), np.ones((3, 1), bool)]
    Case("Attention", operands, twin).assert_like_torch(opset)


def test_a_constant_may_carry_the_notes_of_a_tool():
    graph = Graph()
    y = graph.node("Constant", value_floats=[1.0, 2.0], __stage=3)
    assert graph.run(y)[0].tolist() == [1, 2]


def test_the_popart_dialect_has_int32_indices_and_rounds_halves_away():
    builder = popart.Builder(opsets={"ai.onnx": 11})
    ops, x = builder.aiOnnx, builder.addInputTensor("FLOAT", [2, 3])
    for indices in ops.argmax([x]), ops.argmin([x]), ops.topk([x, ops.constant(ints(2))])[1]:
        assert builder.getTensorDtypeString(indices) == "int32"
    sizes = ops.round([ops.constant(np.float32([0.49999997, 0.5, 2.5, -2.5]))])
    zeros = ops.constantofshape([ops.cast([ops.abs([sizes])], "INT64")], np.float32([0]))
    assert builder.getTensorShape(zeros) == [0, 1, 3, 3]
