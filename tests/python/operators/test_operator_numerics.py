"""Operators whose plain formulas cancel, overflow or divide by zero."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from operator_cases import Case, Known, on_pairs
from operator_checks import input_gradients
from oracles import Graph, assert_close, ints, normal, sampled


def both_signs(x):
    return np.concatenate([x, -x])


def domain(op, dtype):
    info = np.finfo(dtype)
    small, gaps = np.geomspace(1e-15, 0.5, 40), np.geomspace(info.eps, 0.5, 40)
    if op in ("Asin", "Acos", "Atanh"):
        return both_signs(np.concatenate([[0, 1, 1.5], small, 1 - gaps]))
    if op == "Acosh":
        return np.concatenate([[-2, 0.5, 1], 1 + gaps, np.geomspace(2, info.max / 4, 60)])
    top = {"Tan": 1e6, "Atan": 1e18, "Asinh": info.max / 4}.get(op, np.log(float(info.max)) + 0.5)
    return both_signs(np.concatenate([[0], small, np.geomspace(1, top, 60)]))


SLOPES = {
    "Tan": lambda x: 1 / np.cos(x) ** 2,
    "Asin": lambda x: 1 / np.sqrt((1 - x) * (1 + x)),
    "Acos": lambda x: -1 / np.sqrt((1 - x) * (1 + x)),
    "Atan": lambda x: 1 / (1 + x * x),
    "Sinh": np.cosh,
    "Cosh": np.sinh,
    "Asinh": lambda x: 1 / np.hypot(x, 1),
    "Acosh": lambda x: 1 / np.sqrt(x - 1) / np.sqrt(x + 1),
    "Atanh": lambda x: 1 / ((1 - x) * (1 + x)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", SLOPES)
def test_values_and_slopes_are_right_to_a_few_roundings_everywhere(op, dtype):
    x, info = domain(op, dtype).astype(dtype), np.finfo(dtype)
    function = getattr(np, "arc" + op[1:] if op[0] == "A" else op.lower())
    with np.errstate(all="ignore"):
        values, slopes = (f(x.astype(np.longdouble)).astype(dtype) for f in (function, SLOPES[op]))
    graph = Graph()
    y = graph.node(op, graph.input(x))
    np.testing.assert_allclose(graph.run(y)[0], values, rtol=8 * info.eps)
    (got,) = input_gradients(graph, y, np.ones_like(x))
    # The slopes of Sinh and Cosh are halved last, so they overflow in the last binade.
    inside = ~np.isnan(values) & ~(np.isfinite(slopes) & (np.abs(slopes) > info.max / 2))
    np.testing.assert_allclose(got[inside], slopes[inside], rtol=12 * info.eps, atol=info.tiny)


@pytest.mark.parametrize("op", ["Atan", "Sinh", "Cosh", "Asinh", "Acosh"])
def test_infinities(op):
    x, graph = np.float32([-np.inf, np.inf, np.nan, 200, -200]), Graph()
    want = getattr(torch, op.lower())(torch.tensor(x))
    np.testing.assert_allclose(graph.run(graph.node(op, graph.input(x)))[0], want, rtol=1e-6)


def test_elu_near_zero():
    x, graph = -np.geomspace(1e-20, 1, 30, dtype=np.float32), Graph()
    np.testing.assert_allclose(graph.run(graph.node("Elu", graph.input(x)))[0], np.expm1(x), 1e-6)


def cofactors(a):
    n = len(a)
    minors = [[np.delete(np.delete(a, i, 0), j, 1) for j in range(n)] for i in range(n)]
    return np.linalg.det(np.array(minors)) * (-1.0) ** np.add.outer(range(n), range(n))


@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 9])
def test_det_of_every_rank(n):
    rng = np.random.default_rng(n)
    products = [rng.integers(-3, 4, (n, r)) @ rng.integers(-3, 4, (r, n)) for r in range(n + 1)]
    rounded = [normal(n, r, dtype=float) @ normal(r, n, dtype=float) for r in range(n + 1)]
    x = np.array([*(p / 4 for p in products), *rounded, np.eye(n)[::-1], np.eye(n, k=1)])
    graph = Graph()
    y = graph.node("Det", graph.input(x))
    assert_close(graph.run(y)[0], np.linalg.det(x), 1e-12)
    for got, matrix in zip(input_gradients(graph, y, np.ones(len(x)))[0], x, strict=True):
        assert_close(got, cofactors(matrix), 1e-9, floor=1)


@pytest.mark.parametrize("shape", [(0, 3, 3), (0, 7, 7), (2, 0, 0)])
def test_det_of_nothing(shape):
    Case("Det", [shape], torch.det).assert_like_torch(22)


@pytest.mark.parametrize("length", [0, 1, 16, 17, 100])
def test_cumprod_with_zeros(length):
    x = 1 + normal(3, length) / 4
    x[1, 3:4] = x[2, 2:9:5] = 0
    Case("CumProd", [x, Known(1)], lambda x: x.cumprod(1)).assert_like_torch(26)


def test_cumprod_stays_zero_where_later_factors_overflow():
    graph = Graph(26)
    (y,) = graph.run(graph.node("CumProd", graph.input(np.float32([0] + [1e30] * 40)), 0))
    assert not y.any()


def test_log_cum_sum_exp_of_a_long_masked_row():
    x = normal(20000) * 3
    x[:3] = x[10] = -np.inf
    graph, leaf = Graph(29), torch.tensor(x[3:].astype(float), requires_grad=True)
    y, want = graph.node("LogCumSumExp", graph.input(x)), leaf.logcumsumexp(0)
    assert_close(graph.run(y)[0], [-np.inf] * 3 + want.tolist(), 1e-7)
    want.sum().backward()
    (got,) = input_gradients(graph, y, np.float32(np.arange(len(x)) >= 3))
    assert_close(got, [0] * 3 + leaf.grad.tolist(), 1e-6)


# Dense, split once and twice, a prime that is dense, and primes that need a convolution.
LENGTHS = st.sampled_from([1, 2, 7, 64, 65, 127, 131, 262, 400, 8192])


@sampled(30)
@given(st.data(), LENGTHS, st.sampled_from(["fft", "ifft", "rfft", "irfft"]), st.integers(-2, 2))
def test_dft(data, length, kind, excess):
    shape = data.draw(st.lists(st.integers(1, 3), max_size=2))
    axis = data.draw(st.integers(0, len(shape)))
    shape.insert(axis, max((length // 2 + 1 if kind == "irfft" else length) + excess, 1))
    parts = {"rfft": 1, "irfft": 2}.get(kind) or data.draw(st.integers(1, 2))
    twin = on_pairs(lambda x: getattr(torch.fft, kind)(x, length, axis).resolve_conj())
    attrs = {"inverse": kind[0] == "i", "onesided": "r" in kind}
    operands = [(*shape, parts), Known(length)]
    Case("DFT", operands, twin, axis=axis, **attrs).assert_like_torch(17, np.float64, 1e-12)
    Case("DFT", [*operands, Known(axis)], twin, **attrs).assert_like_torch(20)


def test_a_dft_too_long_for_a_matrix():
    x, graph = normal(40009, 1, dtype=float), Graph()  # a prime
    (y,) = graph.run(graph.node("DFT", graph.input(x)))
    assert_close(y, np.fft.fft(x, axis=0).view(float), 1e-13)


def test_a_dft_of_no_rows():
    graph = Graph()
    assert graph.run(graph.node("DFT", graph.input(normal(0, 40, 1))))[0].shape == (0, 40, 2)


@pytest.mark.parametrize(("parts", "onesided"), [(1, 0), (1, 1), (2, 0)])
@pytest.mark.parametrize(("step", "length"), [(1, 50), (7, 20), (60, 5)])
def test_stft(parts, onesided, step, length):
    def twin(x, window):
        spectra = torch.fft.fft(x.unfold(1, length, step) * window)
        return spectra[..., : length // 2 + 1] if onesided else spectra

    operands = [(2, 50, parts), Known(step), (length,)]
    Case("STFT", operands, on_pairs(twin), onesided=onesided).assert_like_torch(17)


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("name", ["hann", "hamming", "blackman"])
@pytest.mark.parametrize("size", [0, 2, 9, 400])
def test_windows(name, size, periodic):
    graph = Graph(29)
    y = graph.node(f"{name.title()}Window", size, periodic=periodic, output_datatype=11)
    want = getattr(torch, f"{name}_window")(size, periodic, dtype=torch.float64)
    assert_close(graph.run(y)[0], want, 1e-7, floor=1)  # Hamming's coefficients are float32


@pytest.mark.parametrize(
    "settings", [(8, 16, 8192, 0, 4096), (80, 400, 16000, 20, 7600), (40, 511, 22050, 300, 8000)]
)
def test_mel_weights(settings):
    graph = Graph()
    edges = [graph.input(np.float32(edge)) for edge in settings[3:]]
    graph.assert_like_onnxruntime(graph.node("MelWeightMatrix", *settings[:3], *edges))


@pytest.mark.parametrize(
    ("op", "before", "value", "after", "attrs"),
    [
        ("Pad", [ints(1, 2)], 0, [], {}),
        ("Clip", [], 0, [np.float32(6)], {}),
        ("Clip", [np.float32(0)], 6, [], {}),
        (
            "Resize",
            [],
            [0, 1],
            [None, ints(4)],
            {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"},
        ),
    ],
)
def test_a_constant_has_the_gradient_that_an_input_would(op, before, value, after, attrs):
    """Each of these values lets the lowering drop the operand."""

    def gradient(make):
        graph = Graph()
        x, operand = graph.input(np.float32([-2, 1, 3, 8])), make(graph, np.float32(value))
        y = graph.node(op, x, *before, operand, *after, **attrs)
        return graph.gradients(y, np.float32(1), [operand])[0]

    want = gradient(Graph.input)
    assert want.any()
    assert_close(gradient(Graph.stored), want)


def test_a_real_signal_may_lack_its_last_axis():
    graph = Graph()
    spectra = graph.node("STFT", graph.input(normal(2, 19)), np.int64(4), normal(6))
    graph.assert_like_onnxruntime(spectra)


@pytest.mark.parametrize(("op", "before"), [("Pad", [ints(1, 2)]), ("Clip", [np.float32(0)])])
def test_a_constant_has_a_gradient_through_an_operand_that_is_computed(op, before):
    graph = Graph()
    x, part = (
        graph.input(np.float32([-2, 7, 3, 8, 9])),
        graph.stored(np.float32(6 * (op == "Clip"))),
    )
    y = graph.node(op, x, *before, graph.node("Mul", np.float32(1), part))
    assert graph.gradients(y, np.float32(1), [part])[0] == 3
