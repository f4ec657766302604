"""Shapes that depend on data: programs are compiled for what is seen, and check it."""

import warnings

import numpy as np
import pytest

import abele
from oracles import assert_close, normal
from subgraphs import assert_gradients_are_slopes, assert_like_onnxruntime, parse, session_of

# How many columns are kept depends on the weights too.
TRIMMED = """
g (double[N, 6] x) => (double[N, K] y) <int64[1] zero = {0}, int64[1] one = {1}> {
    h = MatMul(x, w)
    columns = ReduceSum<keepdims = 0>(h, zero)
    last = ArgMax(columns)
    count = Add(last, one)
    [trim] kept = Slice(h, zero, count, one)
    y = Tanh(kept)
}"""

RESHAPE = "g (float[12] x, int64[R] shape) => (float[A, B] y) { [view] y = Reshape(x, shape) }"


def wide(*shape, seed=0):
    return normal(*shape, seed=seed, dtype=np.float64)


@pytest.mark.parametrize("max_programs", [1, 16])
@pytest.mark.filterwarnings("ignore:the model has been compiled")
def test_values_and_gradients_follow_the_data(max_programs):
    proto = parse(TRIMMED, w=wide(6, 6))
    session, widths = session_of(proto, max_programs=max_programs), set()
    for seed in range(12):
        feeds = {"x": wide(3, 6, seed=seed)}
        assert_like_onnxruntime(session, proto, feeds)
        assert_gradients_are_slopes(session, feeds, ["x", "w"])
        widths.add(session.read("y").shape[1])
    assert len(widths) > 3


@pytest.mark.filterwarnings("ignore:the model has been compiled")
def test_a_step_that_misses_updates_once():
    w = wide(6, 6)
    session = session_of(parse(TRIMMED, w=w), loss="y", optimizer=abele.SGD(lr=0.5, momentum=0.5))
    velocity = 0
    for seed in range(20):
        x = wide(3, 6, seed=seed)
        session.step(x)
        h = x @ w
        count = h.sum(0).argmax() + 1
        dh = (1 - np.tanh(h) ** 2) * (np.arange(6) < count) / (3 * count)
        velocity = 0.5 * velocity + x.T @ dh
        w = w - 0.5 * velocity
    assert_close(session.read("w"), w, 1e-12)


def test_known_outcomes_are_not_compiled_again_and_many_new_ones_warn():
    session, x = session_of(parse(RESHAPE)), np.arange(12, dtype=np.float32)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for shape in [(2, 6), (3, 4), (4, -1)] * 20:
            assert_close(session.run([x, shape])["y"], x.reshape(shape), 0)
    session = session_of(parse(RESHAPE), max_programs=2)
    with pytest.warns(RuntimeWarning, match=r"node 'view' \(Reshape\), 'shape' .* changes") as seen:
        for shape in [(2, 6), (3, 4), (4, -1)] * 20:
            session.run([x, shape])
    assert len(seen) == 1


def test_a_wrong_shape_is_an_error_that_leaves_the_session_usable():
    session, x = session_of(parse(RESHAPE)), np.arange(12, dtype=np.float32)
    session.run([x, (2, 6)])
    with pytest.raises(abele.InvalidError, match=r"node 'view' \(Reshape\): .*\[5, 5\]"):
        session.run([x, (5, 5)])
    assert session.run([x, (2, 6)])["y"].shape == (2, 6)


def test_shapes_alone_do_not_tell_such_a_shape():
    model = abele.load(parse(TRIMMED, w=wide(6, 6)).SerializeToString())
    with pytest.raises(abele.NeedsDataError, match=r"'trim' .* depends on the data"):
        model.infer("y")


def test_such_a_model_for_one_sample_takes_one():
    session = session_of(parse(TRIMMED.replace("N", "1"), w=wide(6, 6)))
    assert len(session.run(wide(1, 6))["y"]) == 1
    with pytest.raises(abele.UnsupportedError, match="takes only batches of 1, not of 4"):
        session.run(wide(4, 6))


@pytest.mark.filterwarnings("ignore:the model has been compiled")
def test_fit_trains_through_such_shapes():
    session = session_of(parse(TRIMMED, w=wide(6, 6) / 5), loss="y", optimizer=abele.SGD(lr=0.3))
    history = session.fit(np.abs(wide(50, 6)), epochs=8, batch_size=8, progress=False)
    assert history[-1].training.loss < history[0].training.loss - 0.3


@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_model_for_one_sample_predicts_sample_by_sample(batch_size):
    text = """
    g (float[1, 6] x) => (float[1, 1] y) <int64[1] zero = {0}, int64[1] one = {1}> {
        peak = ArgMax<axis = 1, keepdims = 0>(x)
        before = Slice(x, zero, peak, one)
        y = ReduceSum(before, one)
    }"""
    x = normal(5, 6)
    got = session_of(parse(text)).predict(x, batch_size=batch_size)["y"]
    assert_close(got, [[row[: row.argmax()].sum()] for row in x])
