"""Gradients with no optimizer: from a session, and from the Gradient operator."""

import numpy as np
import pytest
import torch

import abele
from oracles import assert_close, normal
from subgraphs import assert_gradients_are_slopes, parse, session_of

LAYER = """
g (double[N, 3] x, int64 k) => (double[N, 2] y, int64 same) {
    h = MatMul(x, w)
    y = Tanh(h)
    same = Identity(k)
}"""


def wide(*shape, seed=0):
    return normal(*shape, seed=seed, dtype=np.float64)


@pytest.mark.parametrize("batch", ["N", "1"])
@pytest.mark.parametrize("loss", [None, "y"])
def test_inputs_weights_and_activations(batch, loss):
    w, x, upstream = wide(3, 2), wide(4, 3), wide(4, 2)
    session = session_of(parse(LAYER.replace("N", batch), w=w), loss=loss)
    for given, dy in [({"y": upstream}, upstream), (None, 1)]:
        got = session.gradients([x, 0], ["x", "w", "h"], given)
        dh = dy * (1 - np.tanh(x @ w) ** 2)
        for name, want in {"x": dh @ w.T, "w": x.T @ dh, "h": dh}.items():
            assert_close(got[name], want, 1e-12, name)
    assert_close(session.read("y"), np.tanh(x @ w), 1e-12)
    assert_close(session.read("w"), w, 0)
    assert_close(session.gradients([x, 0], "x", {"h": upstream})["x"], upstream @ w.T, 1e-12)


@pytest.mark.parametrize(
    ("names", "upstream", "message"),
    [
        (["z"], None, "no tensor 'z'"),
        (["k"], None, "no gradient .*reaches 'k'"),
        (["x"], {"z": 1.0}, "no tensor 'z' for an upstream gradient"),
        (["x"], {"same": 1.0}, "'same' is no floating-point tensor"),
        (["x"], {"y": [1.0]}, r"'y' has the shape \[4, 2\], but its upstream gradient has \[1\]"),
    ],
)
def test_wrong_requests(names, upstream, message):
    with pytest.raises(abele.InvalidError, match=message):
        session_of(parse(LAYER, w=wide(3, 2))).gradients([wide(4, 3), 0], names, upstream)


def test_the_operator_differentiates_at_its_own_inputs_and_has_a_gradient_itself():
    proto = parse(
        """
    g (double[4, 3] x, double[4, 3] other) => (double[4, 3] dx, double[3, 2] dw) {
        dx, dw = ai.onnx.preview.training.Gradient<xs = ["x", "w"], y = "loss">(other, w)
        h = MatMul(x, w)
        t = Tanh(h)
        loss = ReduceSumSquare<keepdims = 0>(t)
    }""",
        w=wide(3, 2),
    )
    session, feeds = session_of(proto), {"x": wide(4, 3), "other": wide(4, 3, seed=1)}
    x, w = (torch.tensor(a, requires_grad=True) for a in (feeds["other"], wide(3, 2)))
    wanted = torch.autograd.grad((x @ w).tanh().square().sum(), [x, w])
    for got, want in zip(session.run(feeds).values(), wanted, strict=True):
        assert_close(got, want.numpy(), 1e-12)
    assert_gradients_are_slopes(session, feeds, ["other", "w"])


def test_the_operator_takes_an_activation_as_independent():
    proto = parse("""
    g (double[3] x) => (double[3] dx, double[3] dh) {
        h = Exp(x)
        y = Mul(h, x)
        dx, dh = ai.onnx.preview.training.Gradient<xs = ["x", "h"], y = "y">(x, h)
    }""")
    got = session_of(proto).run(wide(3))
    assert_close(got["dx"], np.exp(wide(3)), 1e-12)
    assert_close(got["dh"], wide(3), 0)


def test_the_operator_may_not_depend_on_itself():
    proto = parse("""
    g (double[3] x) => (double[3] y) {
        dx = ai.onnx.preview.training.Gradient<xs = ["x"], y = "y">(x)
        y = Mul(dx, x)
    }""")
    with pytest.raises(abele.InvalidError, match="'y' depends on this node's outputs"):
        session_of(proto).run(wide(3))


def test_the_operator_in_many_branches_that_must_be_written_out():
    branch = """ = If(c) <
        then_branch = yes () => (double[3] d) {
            d = ai.onnx.preview.training.Gradient<xs = ["x"], y = "shaped">(x)
            e = Exp(x)
            shaped = Reshape(e, shape)
        },
        else_branch = no () => (double[3] n) { n = Neg(x) }>
    """
    nodes = "".join(f"y{i}{branch}" for i in range(10))
    proto = parse(f"g (double[3] x, bool c, int64[1] shape) => (double[3] y9) {{ {nodes} }}")
    got = session_of(proto).run({"x": wide(3), "c": True, "shape": np.array([3])})
    assert_close(got["y9"], np.exp(wide(3)), 1e-12)
