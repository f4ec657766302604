"""Random shapes and attributes, against ONNX Runtime, PyTorch and NumPy."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from onnx import helper

from operator_cases import Case, Known
from oracles import Graph, assert_close, normal, sampled

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
# Sizes on both sides of vector and tile widths.
SIZES = st.sampled_from([1, 2, 3, 5, 8, 15, 16, 17, 31, 33, 49, 64, 70])


def shapes(min_dims=1, min_side=0):
    return arrays.array_shapes(min_dims=min_dims, max_dims=4, min_side=min_side, max_side=5)


def numbers(draw, count, low, high):
    return draw(st.lists(st.integers(low, high), min_size=count, max_size=count))


def torch_pads(pads):
    """ONNX's pads in the order of F.pad."""
    count = len(pads) // 2
    return [pad for axis in reversed(range(count)) for pad in pads[axis::count]]


def check_with_both(case, opset=21):
    case.assert_like_torch(opset)
    graph, names = case.build(opset)
    graph.assert_like_onnxruntime(*names)


def draw_window(draw, dilate=True):
    """The attributes of a window, and the size of an image that holds it."""
    count = draw(st.integers(1, 3))
    kernel = numbers(draw, count, 1, 5 if count < 3 else 3)
    dilations = numbers(draw, count, 1, 2 if dilate else 1)
    slack = numbers(draw, count, 0, 12 if count < 3 else 3)
    size = [(k - 1) * d + 1 + s for k, d, s in zip(kernel, dilations, slack, strict=True)]
    strides = numbers(draw, count, 1, 3)
    return {"kernel_shape": kernel, "strides": strides, "dilations": dilations}, size


@sampled(150)
@given(st.data(), st.integers(1, 3), st.booleans())
def test_conv(data, batch, depthwise):
    window, size = draw_window(data.draw)
    groups = data.draw(SIZES if depthwise else st.integers(1, 3))
    channels = 1 if depthwise else data.draw(SIZES)
    filters = groups * data.draw(st.integers(1, 2) if depthwise else SIZES)
    pads = numbers(data.draw, 2 * len(size), 0, 3)
    conv = getattr(F, f"conv{len(size)}d")

    def twin(x, w, bias):
        x = F.pad(x, torch_pads(pads))
        return conv(x, w, bias, window["strides"], 0, window["dilations"], groups)

    operands = [(batch, groups * channels, *size), (filters, channels, *window["kernel_shape"])]
    check_with_both(Case("Conv", [*operands, (filters,)], twin, pads=pads, group=groups, **window))


@sampled(120)
@given(st.data(), SIZES, st.booleans(), st.sampled_from(["max", "with pads", "without pads"]))
def test_pools(data, channels, ceil, kind):
    window, size = draw_window(data.draw, dilate=kind == "max")
    kernel, strides, dilations = window.values()
    pads = [data.draw(st.integers(0, k // 2)) for k in kernel]
    op, attrs = "MaxPool", {"pads": pads * 2, "ceil_mode": ceil, **window}
    if kind != "max":
        op, attrs["count_include_pad"] = "AveragePool", kind == "with pads"

    def twin(x):
        if kind == "max":
            return getattr(F, f"max_pool{len(size)}d")(x, kernel, strides, pads, dilations, ceil)
        pool = getattr(F, f"avg_pool{len(size)}d")
        return pool(x, kernel, strides, pads, ceil, kind == "with pads")

    check_with_both(Case(op, [(2, channels, *size)], twin, **attrs))


@sampled(80)
@given(st.data(), st.sampled_from(["MaxPool", "AveragePool"]), st.booleans())
def test_pools_with_uneven_pads_and_dilations(data, op, ceil):
    window, size = draw_window(data.draw)
    pads = [data.draw(st.integers(0, k - 1)) for k in window["kernel_shape"] * 2]
    if op == "AveragePool":
        window["count_include_pad"] = data.draw(st.booleans())
    graph = Graph()
    x = graph.input(normal(2, 3, *size))
    graph.assert_like_onnxruntime(graph.node(op, x, pads=pads, ceil_mode=ceil, **window))


@sampled(80)
@given(
    st.data(),
    st.sampled_from(["Conv", "MaxPool", "AveragePool"]),
    st.sampled_from(["SAME_UPPER", "SAME_LOWER", "VALID"]),
)
def test_auto_pad(data, op, auto_pad):
    window, size = draw_window(data.draw, dilate=False)
    # ONNX Runtime crops where a stride passes the window, and the standard's reference does not.
    window["strides"] = list(map(min, window["strides"], window["kernel_shape"]))
    graph = Graph()
    filters = [normal(4, 3, *window["kernel_shape"])] if op == "Conv" else []
    x = graph.input(normal(2, 3, *size))
    graph.assert_like_onnxruntime(graph.node(op, x, *filters, auto_pad=auto_pad, **window))


@sampled(80)
@given(arrays.mutually_broadcastable_shapes(num_shapes=2, max_dims=2), SIZES, SIZES, SIZES)
def test_matmul(batches, m, k, n):
    a, b = batches.input_shapes
    check_with_both(Case("MatMul", [(*a, m, k), (*b, k, n)], torch.matmul))


@sampled(60)
@given(SIZES, SIZES, SIZES, st.booleans(), st.booleans())
def test_gemm(m, k, n, flip_a, flip_b):
    def twin(a, b, c):
        return (a.T if flip_a else a) @ (b.T if flip_b else b) + c

    operands = [(k, m) if flip_a else (m, k), (n, k) if flip_b else (k, n), (n,)]
    check_with_both(Case("Gemm", operands, twin, transA=flip_a, transB=flip_b))


@sampled(100)
@given(st.data(), st.lists(st.text("abcdE", max_size=4), min_size=1, max_size=3), st.booleans())
def test_einsum(data, terms, explicit):
    sizes = dict(zip("abcdE", numbers(data.draw, 5, 1, 4), strict=True))
    equation = ",".join(terms)
    if explicit:
        labels = data.draw(st.permutations(sorted(set("".join(terms)))))
        equation += "->" + "".join(labels[: data.draw(st.integers(0, len(labels)))])
    operands = [tuple(sizes[label] for label in term) for term in terms]
    case = Case("Einsum", operands, lambda *x: torch.einsum(equation, *x), equation=equation)
    case.assert_like_torch(21)


@sampled(100)
@given(
    arrays.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=19, max_dims=3),
    st.sampled_from(
        [("Add", torch.add), ("Sub", torch.sub), ("Mul", torch.mul), ("Max", torch.maximum)]
    ),
)
def test_broadcasting(operands, operator):
    Case(operator[0], operands.input_shapes, operator[1]).assert_like_torch(21)


REDUCTIONS = {
    "ReduceSum": torch.sum,
    "ReduceMean": torch.mean,
    "ReduceMax": torch.amax,
    "ReduceMin": torch.amin,
    "ReduceLogSumExp": torch.logsumexp,
    "ReduceL2": lambda x, axes, keep: torch.linalg.vector_norm(x, 2, axes, keep),
}


@sampled(120)
@given(st.data(), st.lists(SIZES, min_size=1, max_size=3), st.sampled_from(list(REDUCTIONS)))
def test_reductions(data, shape, op):
    axes = data.draw(arrays.valid_tuple_axes(len(shape), min_size=1))
    keep, opset = data.draw(st.booleans()), data.draw(st.sampled_from([11, 13, 18]))
    case = Case(
        op, [tuple(shape)], lambda x: REDUCTIONS[op](x, axes, keep), axes=axes, keepdims=keep
    )
    check_with_both(case, opset)


@sampled(60)
@given(st.data(), st.lists(SIZES, min_size=1, max_size=3), st.booleans())
def test_softmax(data, shape, log):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    op, twin = ("LogSoftmax", torch.log_softmax) if log else ("Softmax", torch.softmax)
    check_with_both(Case(op, [tuple(shape)], lambda x: twin(x, axis), axis=axis))


@sampled(60)
@given(st.data(), st.lists(SIZES, min_size=1, max_size=3))
def test_layer_norm(data, shape):
    axis = data.draw(st.integers(0, len(shape) - 1))
    inner = tuple(shape[axis:])

    def twin(x, scale, bias):
        return F.layer_norm(x, inner, scale, bias, 0.125)

    operands = [tuple(shape), inner, inner]
    check_with_both(Case("LayerNormalization", operands, twin, axis=axis, epsilon=0.125))


@sampled(100)
@given(st.data(), shapes())
def test_slice(data, shape):
    axes = data.draw(arrays.valid_tuple_axes(len(shape), min_size=1))
    ends = st.integers(-7, 7) | st.sampled_from([-(2**63), 2**63 - 1])
    steps = st.sampled_from([1, 2, 3, -1, -2, 2**63 - 1, -(2**63)])
    slices = [slice(data.draw(ends), data.draw(ends), data.draw(steps)) for _ in axes]

    def twin(x):
        for axis, part in zip(axes, slices, strict=True):
            # Unlike Python, ONNX moves a start before the first element onto it.
            start = max(part.start, -shape[axis])
            kept = list(range(shape[axis])[start : part.stop : part.step])
            x = x.index_select(axis, torch.tensor(kept, dtype=torch.int64))
        return x

    starts, stops, strides = (
        Known([getattr(part, key) for part in slices]) for key in ("start", "stop", "step")
    )
    Case("Slice", [shape, starts, stops, Known(axes), strides], twin).assert_like_torch(21)


@sampled(80)
@given(st.data(), shapes(min_side=1), st.sampled_from(["constant", "reflect", "edge", "wrap"]))
def test_pad(data, shape, mode):
    pads = numbers(data.draw, 2 * len(shape), 0, 6)
    widths = list(zip(pads[: len(shape)], pads[len(shape) :], strict=True))
    sources = np.pad(np.arange(1, math.prod(shape) + 1).reshape(shape), widths, mode)
    case = Case(
        "Pad", [shape, Known(pads)], lambda x: F.pad(x.flatten(), (1, 0))[sources], mode=mode
    )
    case.assert_like_torch(21)


@sampled(60)
@given(st.data(), shapes(min_side=1), shapes(min_dims=0))
def test_gather(data, shape, index_shape):
    axis = data.draw(st.integers(0, len(shape) - 1))
    indices = np.random.default_rng(0).integers(-shape[axis], shape[axis], index_shape)
    case = Case("Gather", [shape, indices], lambda x, i: x[(slice(None),) * axis + (i,)], axis=axis)
    check_with_both(case)


@sampled(60)
@given(st.data(), shapes(min_side=1))
def test_gather_elements(data, shape):
    axis = data.draw(st.integers(0, len(shape) - 1))
    sizes = [data.draw(st.integers(1, 7 if i == axis else n)) for i, n in enumerate(shape)]
    indices = np.random.default_rng(0).integers(-shape[axis], shape[axis], sizes)

    def twin(x, i):
        return x.gather(axis, i % shape[axis])

    check_with_both(Case("GatherElements", [shape, indices], twin, axis=axis))


@sampled(60)
@given(st.data(), shapes(min_side=1), st.lists(st.integers(1, 3), max_size=2))
def test_gather_nd(data, shape, middle):
    batch = data.draw(st.integers(0, len(shape) - 1))
    sizes = np.array(shape[batch : data.draw(st.integers(batch + 1, len(shape)))])
    indices = np.random.default_rng(0).integers(
        -sizes, sizes, (*shape[:batch], *middle, len(sizes))
    )
    graph = Graph()
    x = graph.input(normal(*shape))
    graph.assert_like_onnxruntime(graph.node("GatherND", x, graph.input(indices), batch_dims=batch))


@sampled(60)
@given(st.integers(-9, 9), st.integers(-9, 9), st.integers(-4, 4), st.data())
def test_range(start, limit, delta, data):
    assume(delta)
    dtype = data.draw(st.sampled_from([np.int16, np.int32, np.int64, np.float32, np.float64]))
    graph = Graph()
    graph.assert_like_onnxruntime(graph.node("Range", dtype(start), dtype(limit), dtype(delta)))


@pytest.mark.parametrize("shape", [(4,), (3, 4), (2, 3, 4)])
def test_array_feature_extractor(shape):
    graph = Graph()
    x, indices = graph.input(normal(*shape)), graph.input(np.int64([[3], [0], [3]]))
    y = graph.node("ArrayFeatureExtractor", x, indices, domain="ai.onnx.ml")
    graph.assert_like_onnxruntime(y)


INTEGER_OPERATORS = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": lambda a, b: (a - np.fmod(a, b)) // b,
    "Mod": np.mod,
    "Max": np.maximum,
    "Min": np.minimum,
    "Less": np.less,
    "GreaterOrEqual": np.greater_equal,
    "Equal": np.equal,
}


def whole_range(dtype, seed):
    info = np.iinfo(dtype)
    values = np.random.default_rng(seed).integers(info.min, info.max, (3, 37), dtype, True)
    values[seed, :4] = info.min, info.max, 0, 1
    return values


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("stored", [False, True])
def test_integers_over_their_whole_range(dtype, stored):
    a, b = whole_range(dtype, 0), whole_range(dtype, 1)
    b[b == 0] = 7
    graph = Graph()
    x, y = (graph.stored(v) if stored else graph.input(v) for v in (a, b))
    wanted = {graph.node(op, x, y): twin(a, b) for op, twin in INTEGER_OPERATORS.items()}
    wanted[graph.node("ReduceMax", x, [1], keepdims=0)] = a.max(1)
    wanted[graph.node("ReduceMin", x, [1], keepdims=0)] = a.min(1)
    wanted[graph.node("ArgMax", x, axis=1, keepdims=0)] = a.argmax(1)
    wanted[graph.node("ArgMin", x, axis=1, keepdims=0)] = a.argmin(1)
    wanted[graph.node("CumSum", x, 1)] = a.cumsum(1, dtype)
    wanted[graph.node("MatMul", x, graph.node("Transpose", y))] = a @ b.T
    for got, (name, want) in zip(graph.run(*wanted), wanted.items(), strict=True):
        assert got.dtype == want.dtype, name
        assert_close(got, want, what=name)


@pytest.mark.parametrize("source", [*INTEGERS, np.bool_, np.float16, np.float32, np.float64])
def test_casts(source):
    graph = Graph()
    x = graph.input(np.array([0, 1, 2.75, 100, 127] * 7).astype(source))
    targets = map(np.dtype, [*INTEGERS, np.bool_, np.float16, np.float32, np.float64])
    casts = [graph.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(to)) for to in targets]
    graph.assert_like_onnxruntime(*casts, tolerance=0)
