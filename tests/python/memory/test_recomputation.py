"""Recomputation saves memory, and gives the plain run's weights."""

import functools

import numpy as np
import pytest

import abele
from deep_models import (
    assert_same_weights,
    convnet,
    labelled,
    new_session,
    trained,
    transformer,
)
from oracles import Graph, assert_close, ints, normal

BATCH = labelled(8, 32, 16)


@functools.cache
def plain():
    return trained(transformer(24, dropout=0.1), BATCH, disabled_passes="recompute")


@pytest.mark.parametrize(
    ("mode", "model", "gain"),
    [
        ("norms", {}, 1.3),
        ("segments", {}, 4),
        ("stages", {"marks": lambda layer: {"__pipeline_stage": layer // 6}}, 3),
        ("stages", {"marks": lambda layer: {"__execution_phase": layer // 12}}, 1.7),
        ("all", {"checkpoints": True}, 4),
        ("all", {}, 4),
        ("cheap", {"marks": lambda layer: {"__recompute_region": layer + 1}}, 4),
        (
            "cheap",
            {"marks": lambda _: {"__recompute_output_in_backward_pass": 2}, "checkpoints": True},
            4,
        ),
    ],
)
def test_a_deep_transformer_with_dropout(mode, model, gain):
    plan, weights = trained(transformer(24, dropout=0.1, **model), BATCH, recompute=mode)
    assert plan.activation_bytes * gain <= plain()[0].activation_bytes
    assert_same_weights(weights, plain()[1])


def test_segments_cut_four_times_beyond_what_is_cheap():
    net, batch = transformer(24, 128), labelled(8, 128, 128)
    stored, cheap, segments = (
        new_session(net, **options).compile(*batch).activation_bytes
        for options in ({"disabled_passes": "recompute"}, {}, {"recompute": "segments"})
    )
    assert cheap <= 0.9 * stored
    assert 4 * segments <= cheap


def test_a_small_step_recomputes_nothing_unasked():
    net = transformer(2)
    plans = [new_session(net, disabled_passes=off).compile(*BATCH) for off in ("", "recompute")]
    assert plans[0] == plans[1]


@pytest.mark.parametrize("mode", ["norms", "segments"])
def test_running_statistics_update_once(mode):
    net, batch = convnet(12, batch_norm=True), labelled(4, 8, 8, 8)
    (before, wanted), (after, got) = trained(net, batch), trained(net, batch, recompute=mode)
    assert after.activation_bytes < 0.75 * before.activation_bytes
    assert_same_weights(got, wanted)


def test_a_checkpoint_is_not_computed_again():
    def products(**model):
        session = new_session(transformer(1, **model))
        session.compile(*BATCH)
        return session.program_text().count("= matmul")

    marked = products(marks=lambda _: {"__recompute_output_in_backward_pass": 2})
    assert products(marks=lambda _: {"__recompute_output_in_backward_pass": 1}) == products()
    assert marked > products()


def test_watched_tensors_and_gradients_stay_right():
    net = transformer(4)
    found = []
    for mode in ("cheap", "segments"):
        session = new_session(net, recompute=mode)
        name = next(node.outputs[0] for node in net.model.nodes if node.op == "Gelu")
        session.watch(name)
        session.watch_gradient(name)
        session.step(*BATCH)
        found.append([session.read(name), session.gradient(name)])
    np.testing.assert_allclose(*found, rtol=1e-5, atol=1e-8)


def test_an_unknown_mode_is_refused():
    with pytest.raises(abele.InvalidError, match="recompute is 'most'"):
        new_session(transformer(1), recompute="most")


def test_segments_end_after_the_dearest_product():
    """Of a layer's 16 parts of forward work, its last product has 4, and need not be repeated."""

    def flops(**options):
        session = new_session(transformer(24), **options)
        abele._core.session_set_profiling(session._handle, True)
        session.step(*BATCH)
        kernels = abele._core.session_profile(session._handle)
        return sum(k[4] for k in kernels if k[0].startswith(("matmul", "attention")))

    assert flops(recompute="segments") <= (1 + 12 / 48) * flops(disabled_passes="recompute")


MAXIMA = {
    "MaxPool": lambda g, x, _: g.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]),
    "ReduceMin": lambda g, x, _: g.node("ReduceMin", x, ints(1)),
    "GlobalMaxPool": lambda g, x, _: g.node("GlobalMaxPool", x),
    "ScatterND": lambda g, x, dtype: g.node(
        "ScatterND", np.full((1, 8, 6, 6), -9, dtype), ints(0, 0).reshape(2, 1), x, reduction="max"
    ),
    "Equal": lambda g, x, dtype: g.node(
        "Where", g.node("Equal", x, g.node("GlobalMaxPool", x)), x, dtype(0)
    ),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("maximum", MAXIMA)
def test_the_largest_still_wins_when_it_is_recomputed(maximum, dtype):
    """The product has a second reader only in the forward pass, so its copy is rounded less."""
    random = np.random.default_rng(0)
    x, scale, shift = (random.standard_normal((2, 8, 6, 6)).astype(dtype) for _ in range(3))
    g = Graph()
    weight = g.stored(scale)
    product = g.node("Mul", g.input(x), weight)
    y = MAXIMA[maximum](g, g.node("Add", product, g.input(shift)), dtype)
    loss = g.node("ReduceSum", g.node("Mul", y, y), keepdims=0)
    loss = g.node("Add", loss, g.node("ReduceSum", product, keepdims=0))
    gradients = []
    for mode in "cheap", "norms":
        session = abele.Session(g.model(loss), loss, abele.SGD(lr=0), recompute=mode)
        session.watch_gradient(weight)
        session.step(g.feeds)
        gradients.append(session.gradient(weight))
    np.testing.assert_allclose(*gradients, rtol=0.01, atol=0.02)


def test_the_largest_of_several_slices_wins_when_it_is_recomputed():
    g = Graph()
    shape = 7, 129, 4, 33
    weight = g.stored(normal(*shape))
    x = g.node("LayerNormalization", g.node("Mul", g.input(normal(*shape)), weight), normal(33))
    x = g.node("Add", x, g.node("Tanh", g.node("ReduceMax", x, ints(1))))
    x = g.node("Mul", x, normal(1, 129, 1, 33))
    x = g.node("Mul", g.node("Softmax", x, axis=0), x)
    loss = g.node("ReduceSum", g.node("Mul", x, g.input(normal(*shape))), keepdims=0)
    weights = []
    for options in {}, {"recompute": "norms", "batch_slices": 3}:
        session = abele.Session(g.model(loss), loss, abele.SGD(lr=1), threads=1, **options)
        session.step(g.feeds)
        weights.append(session.read(weight))
    assert_close(*weights, 1e-4)
