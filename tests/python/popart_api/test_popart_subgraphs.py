"""Subgraph builders: calls, branches and loops, with their gradients."""

import numpy as np
import onnx
import pytest
import torch

import popart
from builder_runs import gradients, infer
from oracles import assert_close, normal, run_onnxruntime
from session_kit import create

Error = popart.popart_exception
X, W = normal(2, 3), normal(3, 3, seed=1) / 2


def start(opset=11):
    b = popart.Builder(opsets={"ai.onnx": opset, "ai.graphcore": 1})
    return b, b.addInputTensor("FLOAT", [2, 3], "x"), b.addInitializedInputTensor(W, "w")


def check(b, y, twin, inputs=None, standard=True):
    """Compares the sum of squares of `y`, and its gradients, with PyTorch's for `twin(x, w)`."""
    inputs = {"x": X, **(inputs or {})}
    x, w = torch.tensor(X, requires_grad=True), torch.tensor(W, requires_grad=True)
    want = twin(x, w)
    if standard:
        b.addOutputTensor(y)
        model = onnx.load_from_string(b.getModelProto())
        onnx.checker.check_model(model, full_check=True)
        assert_close(run_onnxruntime(model, inputs)[0], want.detach().numpy())
    assert b.getTensorShape(y) == list(want.shape)
    loss = b.aiGraphcore.identityloss([b.aiOnnx.mul([y, y])], popart.ReductionType.Sum)
    total = want.square().sum()
    wanted = [total, *torch.autograd.grad(total, [x, w])]
    for got, value in zip(gradients(b, loss, ["x", "w"], inputs), wanted, strict=True):
        assert_close(got, value.detach().numpy())


def layer(b, declare):
    inner = b.createSubgraphBuilder()
    inner.addOutputTensor(inner.aiOnnx.tanh([inner.aiOnnx.matmul(declare(inner))]))
    return inner


@pytest.mark.parametrize(
    "declare",
    [
        lambda s: [s.addUntypedInputTensor(), s.addUntypedInputTensor("w")],
        lambda s: [s.addInputTensor("FLOAT16", [7]), s.addInputTensor("FLOAT", [])],
        lambda s: [s.addInputTensorFromParentGraph(id) or id for id in "xw"],
    ],
    ids=["untyped", "declared otherwise", "from the parent"],
)
def test_a_callee_takes_the_types_of_each_call(declare):
    b, x, w = start()
    callee = layer(b, declare)
    (y,) = b.aiGraphcore.call([x, w], 1, callee)
    (square,) = b.aiGraphcore.call([w, w], 1, callee)
    (y,) = b.aiGraphcore.call([y, square], 1, callee)
    check(b, y, lambda x, w: ((x @ w).tanh() @ (w @ w).tanh()).tanh(), standard=False)


def test_nested_calls_with_labels():
    b, x, w = start()
    labels = b.addInputTensor("INT32", [2], "labels")
    inner = layer(b, lambda s: [s.addUntypedInputTensor(), s.addUntypedInputTensor()])
    outer = b.createSubgraphBuilder()
    for id in (labels, x, w):
        outer.addInputTensorFromParentGraph(id)
    (y,) = outer.aiGraphcore.call([x, w], 1, inner)
    y = outer.aiOnnx.tanh([y])
    assert y == "Tanh:0" and outer.getTensorShape(y) == [2, 3]
    outer.addOutputTensor(outer.aiGraphcore.nllloss([outer.aiOnnx.softmax([y]), labels]))
    outer.addOutputTensor(labels)
    loss, passed = b.aiGraphcore.call([labels, x, w], 2, outer)
    assert b.getTensorDtypeString(passed) == "int32"

    def twin(x, w):
        return torch.nn.functional.cross_entropy((x @ w).tanh().tanh(), torch.tensor([2, 0]))

    check(b, loss, twin, {labels: np.int32([2, 0])}, standard=False)


def test_a_call_copies_the_callee_as_it_is_then():
    b, x, _ = start()
    callee = b.createSubgraphBuilder()
    own = callee.addUntypedInputTensor()
    callee.addOutputTensor(callee.aiOnnx.add([own, callee.addInitializedInputTensor(X)]))
    (first,) = b.aiGraphcore.call([x], 1, callee)
    callee.addOutputTensor(callee.aiOnnx.neg([own]))
    _, second = b.aiGraphcore.call([first], 2, callee)
    del callee
    assert_close(infer(b, [second], {x: X})[0], -2 * X)


@pytest.mark.parametrize("flag", [False, True])
def test_branches(flag):
    b, x, w = start()
    yes = layer(b, lambda s: [x, w])
    no = b.createSubgraphBuilder()
    for id in (w, x):
        no.addInputTensorFromParentGraph(id)
    no.addOutputTensor(no.aiOnnx.gemm([x, w], transB=1))
    assert yes.getTensorShape("Tanh:0") == [2, 3]
    (y,) = b.aiOnnx.logical_if([b.addInputTensor("BOOL", [], "flag")], 1, no, yes)
    check(b, y, lambda x, w: (x @ w).tanh() if flag else x @ w.T, {"flag": np.array(flag)})


@pytest.mark.parametrize("opset", [10, 11])
@pytest.mark.parametrize("from_parent", [False, True])
def test_a_loop(opset, from_parent):
    b, x, w = start(opset)
    body = b.createSubgraphBuilder()
    body.addInputTensor("INT64", [])
    again, carried = body.addInputTensor("BOOL", []), body.addUntypedInputTensor(x)
    if from_parent:
        body.addInputTensorFromParentGraph(w)
    y = body.aiOnnx.tanh([body.aiOnnx.matmul([carried, w])])
    for id in (again, y, body.aiOnnx.neg([y])):
        body.addOutputTensor(id)
    with pytest.raises(Error, match="input 'x/1' has no fixed shape"):
        body.getTensorShape(y)
    trips, go = b.aiOnnx.constant(np.array(3)), b.aiOnnx.constant(np.array(True))
    last, stack = b.aiOnnx.loop([trips, go, x], 2, body)

    def twin(x, w):
        steps = [x := (x @ w).tanh() for _ in range(3)]
        return x * -torch.stack(steps)

    check(b, b.aiOnnx.mul([last, stack]), twin)


def test_a_scan_whose_body_calls():
    b, x, w = start()
    body = b.createSubgraphBuilder()
    state, row = body.addInputTensor("FLOAT", [3]), body.addInputTensor("FLOAT", [3])
    callee = layer(body, lambda s: [s.addUntypedInputTensor(), w])
    (y,) = body.aiGraphcore.call([body.aiOnnx.add([state, row])], 1, callee)
    assert body.getTensorShape(y) == [3]
    body.addOutputTensor(y)
    body.addOutputTensor(y)
    _, stack = b.aiOnnx.scan([b.aiOnnx.constant(np.zeros(3, np.float32)), x], 2, body, 1)

    def twin(x, w):
        first = (x[0] @ w).tanh()
        return torch.stack([first, ((first + x[1]) @ w).tanh()])

    check(b, stack, twin, standard=False)


def test_wrong_calls():
    b, x, w = start()
    callee = layer(b, lambda s: [s.addUntypedInputTensor(), s.addUntypedInputTensor()])
    for args, outputs in (([x], 1), ([x, w], 2)):
        with pytest.raises(Error, match=f"{len(args)} inputs and {outputs} outputs.* 2 and 1"):
            b.aiGraphcore.call(args, outputs, callee)
    with pytest.raises(Error, match="'Tanh:0'"):
        b.createSubgraphBuilder().aiOnnx.relu(["Tanh:0"])
    (y,) = b.aiGraphcore.call([x, x], 1, callee)
    with pytest.raises(Error, match=r"MatMul.*\[2, 3\]"):
        create(b, [y])


def test_the_opsets_of_a_family():
    b = popart.Builder()
    x = b.addInputTensor("FLOAT", [2])
    callee = b.createSubgraphBuilder()
    callee.addOutputTensor(callee.aiOnnxOpset11.round([callee.addUntypedInputTensor()]))
    b.aiGraphcore.call([x], 1, callee)
    assert b.aiOnnx.version == b.createSubgraphBuilder().aiOnnx.version == 11
    newer = b.createSubgraphBuilder()
    newer.addOutputTensor(newer.aiOnnxOpset13.softmax([newer.addUntypedInputTensor()]))
    with pytest.raises(Error, match="opset 13 cannot be part of a graph of 11"):
        b.aiGraphcore.call([x], 1, newer)
