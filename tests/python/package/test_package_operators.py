"""Custom operators from Python. They stay registered, so each test has a name of its own."""

import ml_dtypes
import numpy as np
import pytest

import abele
from oracles import Graph, assert_close, normal

DOMAIN = "org.example"


def model_with(name, x, outputs=1, **attrs):
    graph = Graph()
    h = graph.node("MatMul", graph.input(x), graph.stored(normal(3, 3).astype(x.dtype), "w"))
    results = graph.node(name, h, domain=DOMAIN, outputs=outputs, **attrs)
    return graph.model(*([results] if outputs == 1 else results))


def register_power(name):
    abele.register_operator(
        name,
        domain=DOMAIN,
        shape=lambda x, power: [(x.dtype, x.shape), (np.int64, ())],
        kernel=lambda x, power: [x**power, x.size],
        gradient=lambda inputs, outputs, upstream, power: (
            upstream[0] * power * inputs[0] ** (power - 1)
        ),
    )


@pytest.mark.parametrize("samples", [1, 5])
def test_values_gradients_and_batches(samples):
    register_power("Power")
    x = normal(samples, 3)
    session = abele.Session(model_with("Power", x[:1], outputs=2, power=3), threads=2)
    h = x @ normal(3, 3)
    y, count = session.run(x).values()
    assert_close(y, h**3)
    assert (count == 3).all()
    assert_close(session.gradients(x, ["w"])["w"], x.T @ (3 * h**2))


def test_it_trains_and_is_listed():
    register_power("Square")
    x = normal(8, 3)
    session = abele.Session(model_with("Square", x, 2, power=2), "n1_0", abele.SGD(lr=0.3))
    losses = [session.step(x) for _ in range(60)]
    assert losses[-1] < losses[0] / 100
    listed = [info for info in abele.operators() if info.name == f"{DOMAIN}.Square"]
    assert [info.family for info in listed] == ["custom"]


def test_attributes_arrive_as_python_values():
    seen = {}
    abele.register_operator("Note", domain=DOMAIN, kernel=lambda x, **kw: seen.update(kw) or x)
    attrs = {"f": 0.5, "i": 3, "s": "text", "floats": [0.25], "ints": [1, 2], "strings": ["a"]}
    abele.Session(model_with("Note", normal(2, 3), **attrs)).run(normal(2, 3))
    assert seen == attrs


def test_bfloat16_is_given_as_float32():
    abele.register_operator("Third", domain=DOMAIN, kernel=lambda x: x / 3)
    x = normal(2, 3).astype(ml_dtypes.bfloat16)
    session = abele.Session(model_with("Third", x))
    session.watch("n0_0")
    (y,) = session.run(x).values()
    assert_close(y, (session.read("n0_0") / 3).astype(x.dtype).astype(np.float32), 0)


def test_a_failure_names_the_node_and_changes_no_weight():
    def gradient(inputs, outputs, upstream):
        raise KeyError("lost")

    abele.register_operator("Broken", domain=DOMAIN, kernel=np.sin, gradient=gradient)
    session = abele.Session(model_with("Broken", normal(2, 3)), "n1_0")
    with pytest.raises(abele.InvalidError, match=r"'n1' \(Broken\).*KeyError: 'lost'") as caught:
        session.step(normal(2, 3))
    assert isinstance(caught.value.__cause__, KeyError)
    assert_close(session.read("w"), normal(3, 3), 0)


def interrupt(x):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("functions", "error", "message"),
    [
        ({"kernel": np.sin}, abele.UnsupportedError, "has no gradient"),
        ({"kernel": np.ravel}, abele.InvalidError, r"the shape \[6\], but must have \[2, 3\]"),
        ({"kernel": lambda x: [x, x]}, abele.InvalidError, "needs 1 outputs, but got 2"),
        ({"kernel": abs, "shape": lambda x: (x.dtype, [-1])}, abele.InvalidError, r"\[-1\]"),
        ({"kernel": interrupt}, KeyboardInterrupt, None),
    ],
)
def test_faulty_operators(functions, error, message):
    abele.register_operator("Faulty", domain=DOMAIN, **functions)
    session = abele.Session(model_with("Faulty", normal(2, 3)))
    with pytest.raises(error, match=message):
        session.run(normal(2, 3))
        session.gradients(normal(2, 3), ["w"])


def test_built_in_operators_stay():
    with pytest.raises(abele.InvalidError, match="the operator Relu is built in"):
        abele.register_operator("Relu", domain="ai.onnx", kernel=abs)
