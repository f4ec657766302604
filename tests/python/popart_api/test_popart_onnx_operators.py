"""Each aiOnnx operator of opsets 6 to 11, through the builder and a session."""

import numpy as np
import onnx
import pytest

import abele
import popart
from builder_runs import infer
from oracles import assert_close, normal, run_onnxruntime
from popart._opsets import onnx_signatures
from session_kit import create

pytestmark = pytest.mark.filterwarnings("ignore:input .* is not read")  # Shape and its like


class Fixed:
    """An operand that is a constant. All others are streamed."""

    def __init__(self, values, dtype=np.int64):
        self.array = np.array(values, dtype)


X, Y, M = normal(2, 3), normal(2, 3, seed=1), normal(3, 4, seed=2)
UNIT, POSITIVE = np.tanh(X), np.abs(X) + 1.5
YES, NO = X > 0, Y > 0
IMAGE, KERNEL, CHANNELS = normal(2, 2, 4, 4), normal(2, 2, 2, 2, seed=1), np.float32([0.5, 2])
BYTES, INDICES = np.uint8([[1, 2], [3, 9]]), np.int64([[1, 0, 1]])
PIXELS = BYTES.reshape(1, 1, 2, 2)
SCALE, ZERO, SCALES = np.float32(0.25), np.uint8(1), Fixed([1, 1, 2, 2], np.float32)
REDUCTIONS = "l1 l2 logsum logsumexp max mean min prod sum sumsquare"


def recurrent(gates):
    return [normal(3, 2, 2), normal(1, 3 * gates, 2, seed=1), normal(1, 3 * gates, 3, seed=2)]


# The methods, the first and the last opset, the operands, and the other arguments.
CASES = [
    ("abs ceil floor neg exp relu sigmoid softplus softsign tanh identity", 6, 11, [X]),
    ("sin cos tan atan sinh cosh asinh erf sign isnan isinf round shape size", 6, 11, [X]),
    ("transpose flatten softmax logsoftmax hardmax lpnormalization eyelike", 6, 11, [X]),
    ("acos asin atanh", 6, 11, [UNIT]),
    ("log sqrt reciprocal acosh", 6, 11, [POSITIVE]),
    ("elu leakyrelu thresholdedrelu selu hardsigmoid shrink", 6, 11, [X], 0.3),
    ("add sub mul div pow max min mean sum greater less prelu", 6, 11, [POSITIVE, Y]),
    ("equal", 6, 11, [INDICES, INDICES * 2]),
    ("logical_and logical_or logical_xor", 6, 11, [YES, NO]),
    ("logical_not", 6, 11, [YES]),
    ("nonzero", 9, 11, [Fixed(YES, bool)]),
    (" ".join("reduce" + name for name in REDUCTIONS.split()), 6, 11, [POSITIVE], [1], 0),
    ("argmax argmin", 6, 11, [X], 1, 0),
    ("globalaveragepool globalmaxpool globallppool meanvariancenormalization", 6, 11, [IMAGE]),
    ("averagepool lppool", 6, 11, [IMAGE], [2, 3]),
    ("maxpool", 6, 7, [IMAGE], [2, 2], [0, 0, 1, 1], [2, 1]),
    ("maxpool", 8, 11, [IMAGE], 2, [2, 2]),
    ("maxunpool", 9, 11, [IMAGE[:1, :1, :1, :2], np.int64([[[[1, 6]]]])], [2, 2], [], [2, 2]),
    ("maxroipool", 6, 11, [IMAGE, np.float32([[1, 0, 0, 2, 3]])], [2, 2]),
    ("roialign", 10, 11, [IMAGE, np.float32([[0, 0, 2, 3]]), np.int64([1])], "avg", 2, 2),
    ("conv convtranspose", 6, 11, [IMAGE, KERNEL, CHANNELS], [1, 2], 1, [2, 2]),
    ("batchnormalization", 7, 11, [IMAGE, *[CHANNELS] * 4], 1, 0.1),
    ("instancenormalization", 6, 11, [IMAGE, CHANNELS, CHANNELS], 0.1),
    ("lrn", 6, 11, [IMAGE], 3, 0.1, 0.5, 2),
    ("dropout", 6, 11, [X], 1),
    ("matmul", 6, 11, [X, M]),
    ("gemm", 6, 11, [X, M, normal(2, 4)], 2, 0.5),
    ("det", 11, 11, [M[:, :3].copy()]),
    ("rnn", 7, 11, recurrent(1), 2, [], [], [], None, "forward", 3),
    ("gru", 7, 11, recurrent(3), 2, [], [], [], None, "forward", 3, 1),
    ("lstm", 7, 11, recurrent(4), 3, [], [], [], 1.5, "reverse", 3),
    ("cast", 6, 11, [X], "FLOAT16"),
    ("clip", 6, 10, [X], 0.5, -0.2),
    ("clip", 11, 11, [X, "", SCALE]),
    ("concat", 6, 11, [X, Y], 1),
    ("split", 6, 11, [X], 2, 1, [1, 2]),
    ("reshape", 6, 11, [X, Fixed([3, -1])]),
    ("expand tile", 6, 11, [INDICES, Fixed([2, 3])]),
    ("squeeze unsqueeze", 6, 11, [X[:1]], [0]),
    ("slice", 6, 9, [X], [3], [1], [1]),
    ("slice", 10, 11, [X, Fixed([2]), Fixed([0]), Fixed([1]), Fixed([-1])]),
    ("pad", 6, 10, [X], [0, 1, 1, 0], "constant", 2),
    ("pad", 11, 11, [X, Fixed([0, 1, 1, 0])], "edge"),
    ("topk", 6, 9, [X], 2, 1),
    ("topk", 10, 11, [X, Fixed([2])]),
    ("spacetodepth depthtospace", 6, 11, [normal(1, 4, 2, 2)], 2),
    ("upsample", 7, 8, [IMAGE], [1, 1, 2, 2]),
    ("upsample", 9, 9, [IMAGE, SCALES]),
    ("resize", 10, 10, [IMAGE, SCALES], "linear"),
    ("resize", 11, 11, [IMAGE, Fixed([], np.float32), SCALES], "align_corners"),
    ("gather gatherelements", 6, 11, [X, INDICES]),
    ("gathernd", 11, 11, [X, INDICES[:, :2]]),
    ("scatter", 9, 10, [X, INDICES, Y[:1]]),
    ("scatterelements", 11, 11, [X, INDICES, Y[:1]]),
    ("scatternd", 11, 11, [X, np.int64([[1]]), Y[:1]]),
    ("compress", 9, 11, [X, Fixed([1, 0, 1], bool)], 1),
    ("where", 9, 11, [YES, X, Y]),
    ("onehot", 9, 11, [INDICES, Fixed(3), CHANNELS]),
    ("constantofshape", 9, 11, [Fixed([2, 1])], np.int32([7])),
    ("range", 11, 11, [Fixed(1), Fixed(8), Fixed(3)]),
    ("cumsum", 11, 11, [X, Fixed(1)], 1, 1),
    ("mod", 10, 11, [X, Y], 1),
    ("bitshift", 11, 11, [BYTES, BYTES // 3], "LEFT"),
    ("reversesequence", 10, 11, [X, np.int64([2, 1, 2])]),
    ("unique", 11, 11, [Fixed([2, 1, 2], np.float32)], 4),
    ("tfidfvectorizer", 9, 11, [INDICES[0]], 1, 0, 1, "TF", [0], [0, 1], [0, 1]),
    ("quantizelinear", 10, 11, [X, SCALE, ZERO]),
    ("dequantizelinear", 10, 11, [BYTES, SCALE, ZERO]),
    ("dynamicquantizelinear", 11, 11, [X]),
    ("matmulinteger", 10, 11, [BYTES, BYTES]),
    ("convinteger", 10, 11, [PIXELS, PIXELS]),
    ("qlinearmatmul", 10, 11, [BYTES, SCALE, ZERO] * 2 + [SCALE, ZERO]),
    ("qlinearconv", 10, 11, [PIXELS, SCALE, ZERO] * 2 + [SCALE, ZERO]),
]
# ONNX Runtime lacks much of opset 6. For these cases it means what opset 7 does.
FIRST_IN_RUNTIME = 7
INT32_OUTPUT = {"argmax": 0, "argmin": 0, "topk": 1}


def each_version():
    for methods, first, last, *case in CASES:
        for method in methods.split():
            for opset in range(first, last + 1):
                signature = onnx_signatures(opset).get(method)
                if signature and opset in (first, *signature.versions):
                    yield pytest.param(method, opset, case, id=f"{method}-{opset}")


def build(method, opset, case):
    b, inputs, ids = popart.Builder(opsets={"ai.onnx": opset}), {}, []
    for operand in case[0]:
        if isinstance(operand, Fixed):
            operand = b.aiOnnx.constant(operand.array)
        elif not isinstance(operand, str):
            array = np.array(operand)
            operand = b.addInputTensor(popart.TensorInfo(array))
            inputs[operand] = array
        ids.append(operand)
    outputs = getattr(b.aiOnnx, method)(ids, *case[1:])
    return b, inputs, [outputs] if isinstance(outputs, str) else outputs


def by_the_standard(method, opset, case):
    b, inputs, outputs = build(method, max(opset, FIRST_IN_RUNTIME), case)
    model = onnx.load_from_string(b.getModelProto())
    model.graph.output.extend(onnx.ValueInfoProto(name=id) for id in outputs)
    results = run_onnxruntime(model, inputs)
    if method in INT32_OUTPUT:
        results[INT32_OUTPUT[method]] = results[INT32_OUTPUT[method]].astype(np.int32)
    return results


@pytest.mark.parametrize(("method", "opset", "case"), list(each_version()))
def test_operator(method, opset, case):
    b, inputs, outputs = build(method, opset, case)
    results = infer(b, outputs, inputs)
    for id, got, want in zip(outputs, results, by_the_standard(method, opset, case), strict=True):
        assert b.getTensorShape(id) == list(got.shape) == list(want.shape)
        assert b.getTensorDtypeString(id) == got.dtype.name == want.dtype.name
        assert_close(got, want)


def test_sequences():
    b = popart.Builder(opsets={"ai.onnx": 11})
    ops, x = b.aiOnnx, b.addInputTensor("FLOAT", [2, 3])
    rows = ops.sequenceinsert([ops.splittosequence([x]), ops.neg([x])])
    rows = ops.sequenceerase([rows, ops.constant(np.array(0))])
    only = ops.sequenceinsert([ops.sequenceempty(), x])
    outputs = [
        ops.concatfromsequence([rows], 0),
        ops.sequenceat([only, ops.constant(np.array(0))]),
        ops.sequencelength([ops.sequenceconstruct([x, x])]),
    ]
    assert [b.getTensorShape(id) for id in outputs] == [[3, 3], [2, 3], []]
    np.testing.assert_equal(infer(b, outputs, {x: X}), [[X[1], *-X], X, 2])


def test_boxes_whose_number_only_a_session_knows():
    b = popart.Builder()
    boxes = constant(b, [[[0, 0, 1, 1], [0, 0, 1, 1.1], [2, 2, 3, 3]]], "f4")
    rest = [constant(b, [[[3, 2, 1]]], "f4"), constant(b, [3]), constant(b, [0.5], "f4")]
    kept = b.aiOnnx.nonmaxsuppression([boxes, *rest])
    assert b.getTensorDtypeString(kept) == "int64"
    assert infer(b, [kept], {})[0].tolist() == [[0, 0, 0], [0, 0, 2]]


def test_random_numbers():
    b = popart.Builder()
    ops, x = b.aiOnnx, b.addInputTensor("FLOAT", [1, 2000])
    outputs = [
        ops.randomnormal([2000], 1, 5, 0.5),
        ops.randomnormallike([x], None, 5, 0.5),
        ops.randomuniform([2000], 10, 6, 4),
        ops.randomuniformlike([x], None, 6, 4),
        ops.multinomial([ops.constant(np.float32([[-99] * 4 + [0, 0.7, 0]]))], 6, 2000),
    ]
    assert b.getTensorDtypeString(outputs[2]) == "float16"
    for drawn in infer(b, outputs, {x: np.zeros((1, 2000), np.float32)}):
        drawn = drawn.astype(np.float64)
        assert abs(drawn.mean() - 5) < 0.1 and 0.4 < drawn.std() < 0.8


def test_each_operator_has_a_case():
    tested = {method for methods, *_ in CASES for method in methods.split()}
    tested |= {"constant", "logical_if", "loop", "scan", "multinomial", "nonmaxsuppression"}
    runs = {row.name for row in abele.operators()}
    assert not [
        method
        for method, signature in onnx_signatures(11).items()
        if signature.op in runs and method not in tested
        if "sequence" not in method and "random" not in method
    ]


def test_the_dialect():
    b = popart.Builder(opsets={"ai.onnx": 11})
    x, halves = b.addInputTensor("FLOAT", [4]), np.float32([-2.5, -0.5, 0.5, 2.5])
    outputs = [b.aiOnnx.round([x]), *b.aiOnnx.dropout([x], 2)]
    b.addNodeAttribute("mine", 1, {outputs[0]})
    rounded, kept, mask = infer(b, outputs, {x: halves})
    assert rounded.tolist() == [-3, -1, 1, 3] and np.array_equal(kept, halves)
    assert mask.dtype == bool and mask.all()


def test_broadcasting_of_opset_6():
    b = popart.Builder(opsets={"ai.onnx": 6})
    x, column = b.addInputTensor("FLOAT", [2, 3]), b.addInitializedInputTensor(CHANNELS)
    y = b.aiOnnx.add([x, column], 0, 1)
    assert_close(infer(b, [y], {x: X})[0], X + CHANNELS[:, None])


def constant(b, values, dtype=np.int64):
    return b.aiOnnx.constant(np.array(values, dtype))


def ones(b, *shape):
    return constant(b, np.ones(shape), np.float32)


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda b: b.aiOnnx.add(["x", constant(b, [1])]), "float32.*int64"),
        (lambda b: b.aiOnnx.conv(["x", constant(b, np.ones((1, 3, 1)), "f2")]), "float32.*float16"),
        (lambda b: b.aiOnnx.add(["x", ones(b, 5)]), r"\[2, 3, 4\].*\[5\]"),
        (lambda b: b.reshape_const(b.aiOnnx, ["x"], [-1, -1]), r"\[-1, -1\]"),
        (lambda b: b.aiOnnx.resize(["x", "", ones(b, 3), constant(b, [2, 3, 4])]), "sizes"),
        (lambda b: b.aiOnnx.transpose(["x"], [1, 0]), r"\[1, 0\]"),
        (lambda b: b.aiOnnx.reducesum(["x"], [1, -2]), "twice"),
        (lambda b: b.aiOnnx.softmax(["x"], 3), "axis.*3"),
        (lambda b: b.aiGraphcore.nllloss(["x", constant(b, [0, 1])]), r"\[2\]"),
        (lambda b: b.aiOnnx.batchnormalization(["x", *[ones(b, 2)] * 4], 1)[0], r"\[2\]"),
        (lambda b: b.aiOnnx.rnn(["x", ones(b, 1, 2, 4), ones(b, 1, 2, 2)], 1, hidden_size=5)[0],
         "5"),
    ],
)  # fmt: skip
def test_operands_that_do_not_fit_are_an_error_of_the_session(add, message):
    b = popart.Builder(opsets={"ai.onnx": 11})
    b.addInputTensor("FLOAT", [2, 3, 4], "x")
    y = b.aiOnnx.relu([add(b)])
    b.addOutputTensor(y)
    with pytest.raises(popart.popart_exception, match=message):
        b.getTensorShape(y)
    with pytest.raises(popart.popart_exception, match=message):
        create(b, [y])
    assert b.getTensorShape(b.aiOnnx.neg(["x"])) == [2, 3, 4]
