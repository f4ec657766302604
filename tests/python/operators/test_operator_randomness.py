"""The random operators, against their distributions. Seeds are fixed, so no run is unlucky."""

import ml_dtypes
import numpy as np
import pytest
import torch
from onnx import helper

import abele
from operator_checks import assert_same, input_gradients, returned_type
from oracles import Graph, normal

COUNT = 40000
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


def draw(op, *inputs, opset=22, **attrs):
    graph = Graph(opset)
    return graph.run(graph.node(op, *map(graph.input, inputs), **attrs))[0]


def assert_uniform(u, slack=0):
    """Kolmogorov and Smirnov's test at a level of 0.001, and one that neighbours are unrelated."""
    u = np.ravel(u)
    assert (
        np.abs(np.sort(u) - (np.arange(u.size) + 0.5) / u.size).max() < 1.95 / u.size**0.5 + slack
    )
    assert_unrelated(u[1:], u[:-1])


def assert_unrelated(a, b):
    assert abs(np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]) < 4 / np.size(a) ** 0.5


def assert_shares(hits, shares):
    """The means along the last axis are within four deviations, and exact for 0 and 1."""
    bound = 4 * np.sqrt(shares * (1 - shares) / hits.shape[-1])
    assert (np.abs(hits.astype(float).mean(-1) - shares) <= bound).all()


def draw_in_both_forms(op, dtype, **attrs):
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    for y in (
        draw(op, shape=[4, COUNT // 4], dtype=code, **attrs),
        draw(op + "Like", np.zeros((4, COUNT // 4), dtype), seed=1.0, **attrs),
    ):
        assert (y.dtype, y.shape) == (returned_type(dtype), (4, COUNT // 4))
        yield y.astype(float)


@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform(dtype):
    for y in draw_in_both_forms("RandomUniform", dtype, low=-1.0, high=3.0):
        assert -1 <= y.min() < y.max() < 3
        assert_uniform((y + 1) / 4, float(ml_dtypes.finfo(dtype).eps))


@pytest.mark.parametrize("dtype", FLOATS)
def test_normal(dtype):
    for y in draw_in_both_forms("RandomNormal", dtype, mean=1.0, scale=2.0):
        shares = torch.special.ndtr(torch.tensor((y - 1) / 2)).numpy()
        assert_uniform(shares, float(ml_dtypes.finfo(dtype).eps))


def test_uniform_over_more_than_float32_spans():
    assert_uniform(
        draw("RandomUniform", shape=[COUNT], low=-3e38, high=3e38).astype(float) / 6e38 + 0.5
    )


def test_float64_has_finer_steps_than_float32():
    assert (draw("RandomUniform", shape=[100], dtype=11) * 2**24 % 1).all()


@pytest.mark.parametrize("dtype", FLOATS)
def test_bernoulli(dtype):
    shares = np.array([0, 0.125, 0.5, 0.75, 1])
    y = draw("Bernoulli", np.repeat(shares[:, None], COUNT, 1).astype(dtype))
    assert y.dtype == returned_type(dtype)
    assert_shares(y, shares)


@pytest.mark.parametrize(("code", "dtype"), [(6, np.int32), (7, np.int64)])
def test_multinomial(code, dtype):
    shares = np.array([[0, 0.5, 0, 0.3, 0.2, 0], [0.9, 0, 0, 0, 0, 0.1], [0, 0, 1, 0, 0, 0]])
    with np.errstate(divide="ignore"):
        logits = np.float32(np.log(shares) + np.array([[0], [1000], [-1000]]))
    y = draw("Multinomial", logits, sample_size=COUNT, dtype=code)
    assert (y.dtype, y.shape) == (dtype, (3, COUNT))
    assert_shares(y[:, None] == np.arange(6)[:, None], shares)


def test_nodes_calls_and_seeds_each_give_other_numbers():
    def run(session_seed, seed):
        graph = Graph()
        names = [graph.node("RandomNormal", shape=[COUNT], seed=seed) for _ in range(2)]
        session = abele.Session(graph.model(*names), seed=session_seed, threads=1)
        return [y for _ in range(2) for y in session.run({}).values()]

    first = run(0, 1.0)
    np.testing.assert_array_equal(first, run(0, 1.0))
    for other in [*first[1:], run(1, 1.0)[0], run(0, 1.5)[0], run(0, None)[0]]:
        assert_unrelated(first[0], other)


def test_each_sample_of_a_larger_batch_draws_its_own():
    graph = Graph()
    y = graph.node("RandomUniformLike", graph.input(normal(1, COUNT)))
    z = graph.node("Multinomial", graph.input(np.zeros((1, 50), "f")), sample_size=COUNT)
    results = abele.Session(graph.model(y, z), threads=1).run(
        [normal(2, COUNT), np.zeros((2, 50), "f")]
    )
    for first, second in results.values():
        assert_unrelated(first, second)


@pytest.mark.parametrize("exported", [1, 2])
@pytest.mark.parametrize("slices", [1, 2])
def test_no_sample_of_a_larger_batch_has_the_numbers_of_another(exported, slices):
    graph = Graph()
    x = graph.input(normal(exported, 4, 25))
    noise = graph.node("RandomUniformLike", x)
    y = graph.node("MatMul", graph.node("Add", x, noise), normal(25, 2))
    session = abele.Session(graph.model(y), "mse", abele.SGD(lr=0), batch_slices=slices)
    session.watch(noise)
    session.step([normal(4, 4, 25)], normal(4, 4, 2))
    assert np.unique(session.read(noise)).size >= 399


def test_dropout_follows_its_seed():
    settings = np.ones(COUNT, "f"), np.float32(0.5), True
    assert_unrelated(draw("Dropout", *settings, seed=1), draw("Dropout", *settings, seed=2))


def test_dropout_of_opset_6_drops_unless_it_is_a_test():
    graph, x = Graph(6), np.ones(COUNT, np.float16)
    y, mask = graph.run(*graph.node("Dropout", graph.input(x), outputs=2, ratio=0.75))
    assert mask.dtype == np.float16
    np.testing.assert_array_equal(y, mask * 4)
    assert_shares(mask, np.array(0.25))
    assert_same(draw("Dropout", x, opset=6, is_test=1), x)


def test_steps_have_the_gradient_zero():
    for op in ("Bernoulli", "Hardmax"):
        graph, x = Graph(), np.float32([0.25, 0.5])
        assert_same(input_gradients(graph, graph.node(op, graph.input(x)), x)[0], x * 0)
