"""Operators that sort, scatter or select by the data, on random shapes with many ties."""

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import abele
from operator_cases import Case
from operator_checks import assert_like_reference, assert_same, input_gradients
from oracles import Graph, ints, normal, sampled

NUMBERS = [np.int8, np.uint16, np.int32, np.uint64, np.float16, ml_dtypes.bfloat16, np.float32]
TYPES = st.sampled_from([np.bool_, np.float64, *NUMBERS])


def shapes(min_dims=1, min_side=0):
    return arrays.array_shapes(min_dims=min_dims, max_dims=3, min_side=min_side, max_side=6)


def tied(draw, shape, dtype, levels=3):
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    return np.asarray(rng.integers(-1, levels - 1, shape)).astype(dtype)


def draw_axis(draw, shape):
    return draw(st.integers(-len(shape), len(shape) - 1))


@sampled(60)
@given(st.data(), shapes(), st.sampled_from(NUMBERS), st.booleans())
def test_top_k_prefers_the_earlier_of_equals(data, shape, dtype, largest):
    x, axis, graph = tied(data.draw, shape, dtype), draw_axis(data.draw, shape), Graph(24)
    k = data.draw(st.integers(0, shape[axis]))
    names = graph.node(
        "TopK", graph.input(x), graph.input([k]), outputs=2, axis=axis, largest=largest
    )
    order = np.argsort(x.astype(float) * (-1 if largest else 1), axis, "stable").take(
        range(k), axis
    )
    values, indices = graph.run(*names)
    assert_same(indices, order)
    assert_same(values, np.take_along_axis(x, order, axis))


@sampled(80)
@given(st.data(), shapes(min_side=1), TYPES, st.booleans(), st.booleans())
def test_unique(data, shape, dtype, whole, in_order):
    x, graph = tied(data.draw, shape, dtype, data.draw(st.sampled_from([2, 9]))), Graph(28)
    axis = None if whole else draw_axis(data.draw, shape)
    names = graph.node("Unique", graph.input(x), outputs=4, axis=axis, sorted=in_order)
    _, first, inverse, counts = np.unique(x.astype(float), True, True, True, axis)
    order = np.arange(len(first)) if in_order else np.argsort(first)
    wanted = [
        x.take(first[order], axis),
        first[order],
        np.argsort(order)[inverse.ravel()],
        counts[order],
    ]
    for got, want in zip(graph.run(*names), wanted, strict=True):
        assert_same(got, want)


@pytest.mark.parametrize("x", [[], 3, [np.nan, 0, -0.0, np.nan, -np.inf, 1]])
def test_unique_of_odd_inputs(x):
    graph = Graph()
    assert_like_reference(graph, *graph.node("Unique", graph.input(np.float32(x)), outputs=4))


def test_unique_gives_the_gradient_to_first_occurrences():
    graph = Graph()
    y = graph.node("Unique", graph.input(np.float32([3, 1, 3, 2, 1])))
    assert input_gradients(graph, y, np.float32([10, 20, 30]))[0].tolist() == [30, 10, 0, 20, 0]


@sampled(50)
@given(st.data(), shapes(min_dims=0), TYPES)
def test_non_zero(data, shape, dtype):
    graph = Graph()
    assert_like_reference(graph, graph.node("NonZero", graph.input(tied(data.draw, shape, dtype))))


@sampled(40)
@given(st.data(), shapes(), st.booleans())
def test_compress(data, shape, whole):
    axis = None if whole else draw_axis(data.draw, shape)
    size = data.draw(st.integers(0, np.prod(shape) if whole else shape[axis]))

    def twin(x, keep):
        return (x.flatten() if whole else x).index_select(axis or 0, keep.nonzero()[:, 0])

    Case("Compress", [shape, tied(data.draw, size, bool)], twin, axis=axis).assert_like_torch(21)


@pytest.mark.parametrize(
    ("op", "twin"),
    [("NonZero", lambda x: np.array(x.nonzero())), ("Unique", np.unique)],
)
def test_a_program_serves_all_data_with_its_count(op, twin):
    graph = Graph()
    y = graph.node(op, graph.input(ints(0, 0, 0, 0)))
    session, programs = abele.Session(graph.model(y), threads=1), []
    for x in np.array([[0, 5, 0, 5], [7, 7, 0, 0], [1, 2, 3, 4], [0, 0, 0, 0], [0, 0, 2, 2]]):
        assert_same(session.run([x])[y], twin(x))
        programs.append(session.program_text())
    assert programs[0] == programs[1] == programs[4] != programs[2]


def test_a_range_that_slides_keeps_its_program():
    graph = Graph()
    y = graph.node("Range", graph.input(0), graph.input(0), 2)
    session, programs = abele.Session(graph.model(y), threads=1), []
    for start, limit in [(0, 5), (7, 13), (7, 8), (3, 1)]:
        assert_same(session.run([np.array(start), np.array(limit)])[y], np.arange(start, limit, 2))
        programs.append(session.program_text())
    assert programs[0] == programs[1] != programs[2]


REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


@sampled(80)
@given(st.data(), shapes(min_side=1), st.sampled_from(list(REDUCTIONS)))
def test_scatter_elements(data, shape, reduction):
    axis = draw_axis(data.draw, shape)
    sizes = list(shape)
    sizes[axis] = data.draw(st.integers(0, 7))
    indices = np.random.default_rng(0).integers(-shape[axis], shape[axis], sizes)
    x, updates = (tied(data.draw, s, np.float32, 4) for s in (shape, sizes))

    def twin(x, i, updates):
        return x.scatter_reduce(axis, i % shape[axis], updates, REDUCTIONS[reduction])

    Case(
        "ScatterElements", [x, indices, updates], twin, axis=axis, reduction=reduction
    ).assert_like_torch(29)


@sampled(80)
@given(st.data(), shapes(min_side=1), shapes(min_dims=0), st.sampled_from(["none", *REDUCTIONS]))
def test_scatter_nd(data, shape, middle, reduction):
    depth, graph = data.draw(st.integers(0, len(shape))), Graph(29)
    sizes = ints(*shape[:depth])
    indices = np.random.default_rng(0).integers(-sizes, sizes, (*middle, depth))
    dtype = data.draw(st.sampled_from([np.int8, np.uint32, np.int64, np.float64]))
    x, updates = (tied(data.draw, s, dtype, 4) for s in (shape, middle + shape[depth:]))
    operands = map(graph.input, (x, indices, updates))
    assert_like_reference(graph, graph.node("ScatterND", *operands, reduction=reduction))


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
def test_a_scattered_mean_of_integers_is_exact(dtype):
    info, graph = np.iinfo(dtype), Graph(29)
    x = np.array([info.min, info.max, info.max], dtype)
    updates = np.array([info.min, info.min + 1, info.max, info.max - 1, info.min], dtype)
    y = graph.node(
        "ScatterElements", graph.input(x), ints(0, 0, 1, 1, 2), updates, reduction="mean"
    )
    assert graph.run(y)[0].tolist() == [info.min, info.max - 1, (info.max + info.min) // 2]


@sampled(40)
@given(st.data(), shapes(min_dims=2), st.sampled_from(["linear", "circular"]))
def test_tensor_scatter(data, shape, mode):
    axis, sizes, graph = data.draw(st.integers(1, len(shape) - 1)), list(shape), Graph(24)
    sizes[axis] = data.draw(st.integers(0, shape[axis]))
    top = 20 if mode == "circular" else shape[axis] - sizes[axis]
    starts = np.random.default_rng(0).integers(0, top + 1, shape[0])
    operands = map(graph.input, (normal(*shape), normal(*sizes, seed=1), starts))
    assert_like_reference(graph, graph.node("TensorScatter", *operands, axis=axis, mode=mode))


@sampled(30)
@given(shapes(min_dims=2), st.integers(0, 1))
def test_reverse_sequence(shape, batch):
    lengths, graph = (
        np.random.default_rng(0).integers(0, shape[1 - batch] + 1, shape[batch]),
        Graph(),
    )
    operands = map(graph.input, (normal(*shape), lengths))
    y = graph.node("ReverseSequence", *operands, batch_axis=batch, time_axis=1 - batch)
    assert_like_reference(graph, y)


@sampled(40)
@given(st.integers(0, 20), st.integers(0, 3), st.integers(1, 9), st.integers(1, 9), st.booleans())
def test_grouped_matmul_however_the_choices_fall(rows, picks, groups, used, transposed):
    choices = np.random.default_rng(0).integers(0, min(groups, used), (rows, picks))

    def twin(x, w, i):
        return torch.einsum("mk,mskn->msn", x, (w.mT if transposed else w)[i])

    weights = (groups, 5, 4) if transposed else (groups, 4, 5)
    Case("GroupedMatMul", [(rows, 4), weights, choices], twin, transB=transposed).assert_like_torch(
        29
    )


@sampled(40)
@given(st.data(), st.sampled_from(["TF", "IDF", "TFIDF"]), st.sampled_from([(1,), (9,), (3, 12)]))
def test_tf_idf(data, mode, shape):
    tokens = st.integers(-1, 1)
    grams = [
        data.draw(st.lists(st.tuples(*[tokens] * n), min_size=1, max_size=5, unique=True))
        for n in (1, 2, 3)
    ]
    pools = [np.ravel(listed).tolist() for listed in grams]
    count, shortest = sum(map(len, grams)), data.draw(st.integers(1, 3))
    graph = Graph()
    y = graph.node(
        "TfIdfVectorizer",
        graph.input(tied(data.draw, shape, np.int32)),
        mode=mode,
        min_gram_length=shortest,
        max_gram_length=data.draw(st.integers(shortest, 3)),
        max_skip_count=data.draw(st.integers(0, 12)),
        pool_int64s=pools[0] + pools[1] + pools[2],
        ngram_counts=[0, len(pools[0]), len(pools[0] + pools[1])],
        ngram_indexes=data.draw(st.permutations(range(count))),
        weights=normal(count).tolist(),
    )
    graph.assert_like_onnxruntime(y)


@pytest.mark.parametrize("k", [-5, -1, 0, 2, 9])
@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.float64])
def test_eye_like(dtype, k):
    graph = Graph()
    (y,) = graph.run(graph.node("EyeLike", graph.input(np.ones((3, 4), dtype)), k=k))
    assert_same(y, np.eye(3, 4, k, dtype))


@sampled(40)
@given(
    st.data(), st.integers(32, 700), st.integers(2, 9), st.sampled_from(NUMBERS), st.integers(0, 1)
)
def test_a_few_of_the_largest_from_a_long_axis(data, size, k, dtype, axis):
    x = tied(data.draw, (3, size), dtype, data.draw(st.sampled_from([2, 40, 120])))
    if dtype == np.float32:
        x[0, ::97] = np.nan
    order = torch.tensor(x.astype(float)).argsort(dim=1, descending=True, stable=True)[:, :k]
    graph = Graph(24)
    _, y = graph.node("TopK", graph.input(np.moveaxis(x, 1, axis)), [k], outputs=2, axis=axis)
    assert_same(graph.run(y)[0], np.moveaxis(order.numpy(), 1, axis))
