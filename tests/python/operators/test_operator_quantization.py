"""Quantized and packed tensors, bits, and the gradient that passes through quantization."""

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import abele
from operator_checks import assert_like_reference, assert_same, input_gradients, run_reference
from oracles import Graph, assert_close, ints, normal, sampled

LEVELS = [np.int8, np.uint8, np.int16, np.uint16]
INTEGERS = [*LEVELS, np.int32, np.uint32, np.int64, np.uint64]


def any_of(dtype, *shape, seed=0):
    info = np.iinfo(dtype)
    return np.asarray(np.random.default_rng(seed).integers(info.min, info.max, shape, dtype, True))


@sampled(80)
@given(
    st.data(),
    st.lists(st.integers(2, 7), min_size=1, max_size=3),
    st.sampled_from(LEVELS),
    st.sampled_from([np.float32, np.float16, ml_dtypes.bfloat16]),
    st.sampled_from(["tensor", "axis", "blocks"]),
)
def test_quantize_and_dequantize(data, shape, levels, dtype, kind):
    attrs = {"axis": data.draw(st.integers(-len(shape), len(shape) - 1))}
    sizes = [] if kind == "tensor" else [shape[attrs["axis"]]]
    if kind == "blocks":
        attrs["block_size"], sizes = data.draw(st.integers(1, 8)), list(shape)
        sizes[attrs["axis"]] = -(-shape[attrs["axis"]] // attrs["block_size"])
    graph = Graph(25)
    scale = graph.input((np.abs(normal(*sizes)) / 50 + 0.005).astype(dtype))
    zero = graph.input(any_of(levels, *sizes))
    q = graph.node(
        "QuantizeLinear", graph.input(normal(*shape).astype(dtype)), scale, zero, **attrs
    )
    assert_like_reference(graph, q, graph.node("DequantizeLinear", q, scale, zero, **attrs))


def test_quantize_saturates_and_rounds_halves_to_even():
    graph = Graph()
    x = graph.input(np.float32([-np.inf, -1e30, -1, 1, 3, 5, 1e30, np.inf]))
    (q,) = graph.run(graph.node("QuantizeLinear", x, np.float32(2), np.int8(1)))
    assert q.tolist() == [-128, -128, 1, 1, 3, 3, 127, 127]


BETWEEN = {
    "nothing": (lambda graph, q: q, lambda x: x),
    "a transpose": (lambda graph, q: graph.node("Transpose", q, perm=[0, 2, 1]), lambda x: x.mT),
    "a gather": (
        lambda graph, q: graph.node("Gather", q, ints(2, 2, 0), axis=1),
        lambda x: x[:, [2, 2, 0]],
    ),
    "a concat": (lambda graph, q: graph.node("Concat", q, q, axis=1), lambda x: x.repeat(1, 2, 1)),
}


@pytest.mark.parametrize("between", BETWEEN)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_pair_has_the_gradients_of_fake_quantization(between, dtype):
    x, scale, zero = normal(2, 3, 50), np.float32([0.01, 0.004]), np.int8([5, -70])
    graph, (node, twin) = Graph(), BETWEEN[between]
    names = [graph.input(x.astype(dtype)), graph.input(scale.astype(dtype))]
    q = node(graph, graph.node("QuantizeLinear", *names, zero, axis=0))
    y = graph.node("DequantizeLinear", q, names[1], zero, axis=0)
    leaves = [torch.tensor(v, requires_grad=True) for v in (x, scale)]
    zeros = torch.tensor(zero).float()
    want = twin(torch._fake_quantize_learnable_per_channel_affine(*leaves, zeros, 0, -128, 127))
    assert_close(graph.run(y)[0], want.detach())
    upstream = normal(*want.shape, seed=1)
    want.backward(torch.tensor(upstream))
    assert 0 < (leaves[0].grad == 0).float().mean() < 0.8
    for got, leaf in zip(input_gradients(graph, y, upstream.astype(dtype)), leaves, strict=True):
        assert_close(got, leaf.grad)


def test_a_narrower_range_is_exported_as_a_clip_between_the_pair():
    x, graph, settings = normal(200), Graph(), (np.float32(0.02), np.uint8(60))
    q = graph.node("QuantizeLinear", graph.input(x), *settings)
    y = graph.node("DequantizeLinear", graph.node("Clip", q, None, np.uint8(127)), *settings)
    leaf = torch.tensor(x, requires_grad=True)
    torch.fake_quantize_per_tensor_affine(leaf, 0.02, 60, 0, 127).sum().backward()
    assert_close(input_gradients(graph, y, np.ones_like(x))[0], leaf.grad)


def test_a_plain_cast_to_integers_has_no_straight_through_gradient():
    graph = Graph()
    x = graph.input(normal(5) * 9)
    y = graph.node("DequantizeLinear", graph.node("Cast", x, to=3), np.float32(2))
    assert_close(input_gradients(graph, graph.node("Add", x, y), np.ones(5, "f"))[0], np.ones(5))


def test_quantized_weights_learn():
    graph, settings = Graph(), (np.float32(0.05), np.int8(0))
    x, wanted = normal(64, 4), np.float32([[1], [-2], [0.5], [0]])
    q = graph.node("QuantizeLinear", graph.stored(np.zeros((4, 1), "f"), "w"), *settings)
    y = graph.node("MatMul", graph.input(x), graph.node("DequantizeLinear", q, *settings))
    error = graph.node("Sub", y, graph.input(x @ wanted))
    loss = graph.node("ReduceMean", graph.node("Mul", error, error), keepdims=0)
    session = abele.Session(graph.model(loss), loss, abele.SGD(lr=0.1), threads=1)
    losses = [session.step(graph.feeds) for _ in range(60)]
    assert losses[0] > 3
    assert losses[-1] < 1e-6


@pytest.mark.parametrize(
    "x", [normal(4, 9), np.abs(normal(7)), -np.abs(normal(7)), np.zeros(3, "f")]
)
def test_dynamic_quantize(x):
    graph = Graph()
    assert_like_reference(graph, *graph.node("DynamicQuantizeLinear", graph.input(x), outputs=3))


def test_a_dynamically_quantized_product_has_nearly_the_gradient_of_the_plain_one():
    x, w, graph = normal(6, 8), any_of(np.int8, 8, 3), Graph()
    q, scale, zero = graph.node("DynamicQuantizeLinear", graph.input(x), outputs=3)
    y = graph.node("Mul", graph.node("Cast", graph.node("MatMulInteger", q, w, zero), to=1), scale)
    upstream = normal(6, 3)
    assert_close(input_gradients(graph, y, upstream)[0], upstream @ w.T, 0.02)


@pytest.mark.parametrize("depth", [0, 5, 258, 259, 3000, 40000])
def test_integer_products_are_exact_until_they_wrap(depth):
    a, b, graph = any_of(np.uint8, 2, 3, depth), any_of(np.int8, depth, 4), Graph()
    a[:, 0], b[:, 0] = 255, 127
    row_zeros, column_zeros = np.uint8([0, 7, 255]), np.int8([-128, 0, 3, 127])
    y = graph.node("MatMulInteger", *map(graph.input, (a, b, row_zeros, column_zeros)))
    want = (a.astype(int) - row_zeros[:, None]) @ (b.astype(int) - column_zeros)
    assert_close(graph.run(y)[0], want.astype(np.int32))


@pytest.mark.parametrize(("left", "right"), [((), ()), ((3, 1), (4,)), ((2, 3, 1), (1, 4))])
@pytest.mark.parametrize("levels", [np.int8, np.uint8])
def test_qlinear_matmul(levels, left, right):
    graph, operands = Graph(), []
    for shape, sizes in [((2, 3, 20), left), ((20, 4), right)]:
        scale = np.float32(np.abs(normal(*sizes)) / 99)
        operands += [any_of(levels, *shape), scale, any_of(levels, *sizes)]
    y = graph.node("QLinearMatMul", *map(graph.input, operands), np.float32(0.02), levels(9))
    assert_like_reference(graph, y)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_bits(dtype):
    graph = Graph(28)
    x, y = (graph.input(any_of(dtype, 70, seed=seed)) for seed in (1, 2))
    counts = graph.input(np.arange(-2, 68).astype(dtype))
    names = [graph.node(f"Bitwise{op}", x, y) for op in ("And", "Or", "Xor")]
    names += [graph.node("BitShift", x, counts, direction=way) for way in ("LEFT", "RIGHT")]
    assert_like_reference(graph, graph.node("BitwiseNot", x), *names)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_bit_cast_keeps_every_pattern(dtype):
    words, graph = any_of(np.dtype(f"u{np.dtype(dtype).itemsize}").type, 3000), Graph(26)
    words[:3] = 1, 2, np.iinfo(words.dtype).max - 1  # subnormal numbers and a NaN
    y = graph.node(
        "BitCast", graph.input(words), to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    )
    back = graph.node("BitCast", y, to=helper.np_dtype_to_tensor_dtype(words.dtype))
    numbers, patterns = graph.run(y, back)
    assert_same(numbers, words.view(dtype))
    assert_same(patterns, words)


@sampled(50)
@given(st.data(), st.lists(st.integers(0, 40), min_size=1, max_size=2), st.sampled_from([2, 12]))
def test_pack_and_unpack(data, shape, storage):
    forms = [{"bits": bits} for bits in range(1, 9)]
    forms += [
        {"radix": r, "group_size": n} for r, n in [(3, 5), (3, 39), (2, 62), (200, 3), (5, 1)]
    ]
    attrs = data.draw(st.sampled_from(forms)) | {"axis": data.draw(st.integers(-len(shape), 0))}
    x = np.random.default_rng(0).integers(
        0, attrs.get("radix") or 2 ** attrs["bits"], shape, np.uint8
    )
    graph = Graph(29)
    packed = graph.node("Pack", graph.input(x), output_type=storage, **attrs)
    assert_like_reference(graph, packed)
    assert_close(graph.run(graph.node("Unpack", packed, shape[attrs["axis"]], **attrs))[0], x)


BLOCKS = {"q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20)}
BLOCKS |= {"q5_0": (32, 22), "q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36)}
BLOCKS |= {"q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144), "q5_k": (256, 176)}
BLOCKS |= {"q6_k": (256, 210), "q8_k": (256, 292), "tq1_0": (256, 54), "tq2_0": (256, 66)}
BLOCKS |= {"iq4_nl": (32, 18), "iq4_xs": (256, 136), "mxfp4": (32, 17), "nvfp4": (64, 36)}


@pytest.mark.parametrize("name", BLOCKS)
def test_gguf_blocks(name):
    (elements, size), graph = BLOCKS[name], Graph(29)
    x = graph.input(any_of(np.uint8, 40 * size))
    y = graph.node("DequantizePacked", x, format=f"gguf:{name}", shape=[20, 2 * elements])
    (want,) = run_reference(graph, y)
    # Kernels take a subnormal scale as zero.
    np.testing.assert_allclose(graph.run(y)[0], want, rtol=1e-6, atol=128 * np.finfo("f").tiny)
