"""Random shapes and attributes of the image operators, against ONNX Runtime and the reference."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

import abele
from operator_cases import Case, floats
from oracles import Graph, assert_close, ints, normal, run_onnxruntime, sampled

SEEDS = st.integers(0, 2**16)


def numbers(draw, count, low, high):
    return draw(st.lists(st.integers(low, high), min_size=count, max_size=count))


def choice(draw, *choices):
    return draw(st.sampled_from(choices))


def assert_like_reference(graph, *outputs, tolerance=1e-5):
    wanted = ReferenceEvaluator(graph.proto(*outputs)).run(None, graph.feeds)
    for got, want in zip(graph.run(*outputs), wanted, strict=True):
        assert got.dtype == want.dtype
        assert_close(got, want, tolerance, floor=1)


def assert_slopes_match_differences(build, *arrays):
    """`build(graph, *names)` gives a tensor, whose slope along a random direction is checked."""
    graph = Graph()
    output = build(graph, *(graph.input(x.astype(np.float64)) for x in arrays))
    session = abele.Session(graph.model(output), threads=1)
    upstream = normal(*session.run(graph.feeds)[output].shape, dtype=np.float64)
    for name, gradient in session.gradients(graph.feeds, graph.feeds, {output: upstream}).items():
        x, way = graph.feeds[name], normal(*gradient.shape, seed=5, dtype=np.float64)
        up, down = (session.run(graph.feeds | {name: x + h * way})[output] for h in (1e-7, -1e-7))
        slope = ((up - down) * upstream).sum() / 2e-7
        assert_close((gradient * way).sum(), slope, 1e-6, name, floor=1)


# ---- Convolutions ----


@sampled(60)
@given(st.data(), st.integers(1, 3), st.integers(1, 3))
def test_conv_transpose(data, count, groups):
    draw = data.draw
    kernel, strides, dilations = (numbers(draw, count, 1, high) for high in (4, 3, 3))
    pads, size = numbers(draw, 2 * count, 0, 2), numbers(draw, count, 1, 5)
    extra = [draw(st.integers(0, max(pair) - 1)) for pair in zip(strides, dilations, strict=True)]
    full = (np.array(size) - 1) * strides + (np.array(kernel) - 1) * dilations + 1 + extra
    assume((full > np.add(pads[:count], pads[count:])).all())
    channels, filters = choice(draw, 1, 2, 17), choice(draw, 1, 3, 20)

    def twin(x, w, bias):
        convolve = getattr(F, f"conv_transpose{count}d")
        y = F.pad(convolve(x, w, None, strides, 0, 0, groups, dilations), ends(extra))
        cuts = [-pad for axis in reversed(range(count)) for pad in pads[axis::count]]
        return F.pad(y, cuts) + bias.view(-1, *[1] * count)

    def ends(sizes):
        return [pad for size in reversed(sizes) for pad in (0, size)]

    operands = [(2, groups * channels, *size), (groups * channels, filters, *kernel)]
    attrs = {"strides": strides, "dilations": dilations, "pads": pads, "output_padding": extra}
    Case(
        "ConvTranspose", [*operands, (groups * filters,)], twin, group=groups, **attrs
    ).assert_like_torch(21)


@sampled(40)
@given(st.data(), st.sampled_from(["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]), st.booleans())
def test_conv_transpose_finds_its_pads(data, auto_pad, shaped):
    strides, size = numbers(data.draw, 2, 1, 3), numbers(data.draw, 2, 3, 5)
    kernel = np.add(strides, numbers(data.draw, 2, 0, 2))
    attrs = {"strides": strides, "auto_pad": auto_pad}
    if shaped:
        full = (np.array(size) - 1) * strides + kernel
        attrs["output_shape"] = (full - numbers(data.draw, 2, 0, 2)).tolist()
    graph = Graph()
    x = graph.input(normal(2, 3, *size))
    graph.assert_like_onnxruntime(graph.node("ConvTranspose", x, normal(3, 2, *kernel), **attrs))


@sampled(20)
@given(st.data())
def test_windows_of_four_axes_with_pads_strides_and_dilations(data):
    """Its third axis has size 1, so that the model without it is the oracle."""
    kernel, strides, dilations = (numbers(data.draw, 3, 1, 2) for _ in range(3))
    pads = [data.draw(st.integers(0, k - 1)) for k in kernel * 2]
    op = choice(data.draw, "Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool")
    operands = [normal(2, 4, 5, 4, 4), *[normal(4, 2, *kernel)] * op.startswith("Conv")]
    attrs = {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
    common = {"group": 2} if op.startswith("Conv") else {}
    three, four = Graph(), Graph()
    y = three.node(op, *map(three.input, operands), pads=pads, **attrs, **common)
    (want,) = run_onnxruntime(three.proto(y), three.feeds)
    attrs = {name: np.insert(sizes, 2, 1).tolist() for name, sizes in attrs.items()}
    inputs = [four.input(np.expand_dims(x, 4)) for x in operands]
    y = four.node(op, *inputs, pads=np.insert(pads, [2, 5], 0).tolist(), **attrs, **common)
    assert_close(four.run(y)[0].squeeze(4), want)


@sampled(20)
@given(SEEDS, st.sampled_from([2, 40]), st.booleans(), st.sampled_from([np.uint8, np.int8]))
def test_convolutions_of_bytes(seed, channels, per_filter, dtype):
    rng, info = np.random.default_rng(seed), np.iinfo(dtype)

    def draw(*shape):
        return rng.integers(info.min, info.max, shape, dtype, endpoint=True)

    graph, each = Graph(), (4,) * per_filter
    x, w, zero, zeros = (
        graph.input(draw(2, 2 * channels, 5, 4)),
        draw(4, channels, 3, 3),
        draw(),
        draw(*each),
    )
    attrs = {"group": 2, "pads": [1, 0, 1, 2]}
    sums = graph.node("ConvInteger", x, w, zero, zeros, **attrs)
    scales, bias = (
        np.float32(rng.uniform(0.5, 1, each) / 500),
        rng.integers(-9999, 9999, 4, np.int32),
    )
    one = np.float32(1)
    y = graph.node("QLinearConv", x, one, zero, w, scales, zeros, one, draw(), bias, **attrs)
    assert_like_reference(graph, sums, y)


@sampled(15)
@given(st.data(), st.integers(1, 3))
def test_deform_conv_with_whole_offsets_is_a_shifted_conv(data, count):
    kernel, strides, dilations = (numbers(data.draw, count, 1, 2) for _ in range(3))
    shift = numbers(data.draw, count, -1, 1)
    x, w = normal(2, 4, *[5] * count), normal(6, 2, *kernel)
    attrs = {"strides": strides, "dilations": dilations, "group": 2}
    plain, graph = Graph(), Graph()
    pads = [1 - s for s in shift] + [1 + s for s in shift]
    y = plain.node("Conv", plain.input(x), w, pads=pads, **attrs)
    (want,) = run_onnxruntime(plain.proto(y), plain.feeds)
    offset = np.tile(np.float32(shift), np.prod(kernel)).reshape(1, -1, *[1] * count)
    offset = np.broadcast_to(offset, (2, offset.shape[1], *want.shape[2:]))
    y = graph.node("DeformConv", graph.input(x), w, offset, pads=[1] * 2 * count, **attrs)
    assert_close(graph.run(y)[0], want)


# ---- Pools ----


@sampled(40)
@given(st.data(), st.integers(1, 3), st.sampled_from([np.float32, np.int8, np.uint8]))
def test_max_pool_gives_indices_that_unpool_takes(data, count, dtype):
    kernel, strides, dilations = (numbers(data.draw, count, 1, high) for high in (3, 3, 2))
    pads = [data.draw(st.integers(0, k - 1)) for k in kernel * 2]
    order, ceil = numbers(data.draw, 2, 0, 1)
    x = np.abs(normal(2, 3, *numbers(data.draw, count, 5, 7)) * 3).round().astype(dtype) + 1
    graph = Graph()
    attrs = {"strides": strides, "dilations": dilations, "pads": pads, "ceil_mode": ceil}
    y, places = graph.node(
        "MaxPool", graph.input(x), outputs=2, kernel_shape=kernel, storage_order=order, **attrs
    )
    graph.assert_like_onnxruntime(y, places)
    if dtype == np.float32 and not order:
        back = graph.node("MaxUnpool", y, places, ints(*x.shape), kernel_shape=kernel)
        back, places = graph.run(back, places)
        assert_close(back, x * np.isin(np.arange(x.size), places).reshape(x.shape))


@sampled(25)
@given(st.data(), st.integers(1, 3), st.booleans())
def test_lp_pool(data, p, ceil):
    kernel, strides, dilations = (numbers(data.draw, 2, 1, high) for high in (3, 3, 2))
    pads = [data.draw(st.integers(0, k - 1)) for k in kernel * 2]
    attrs = {"strides": strides, "dilations": dilations, "pads": pads, "ceil_mode": ceil, "p": p}
    graph = Graph()
    x = graph.input(normal(2, 3, 7, 6))
    graph.assert_like_onnxruntime(graph.node("LpPool", x, kernel_shape=kernel, **attrs))


# ---- Resize ----

TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
TRANSFORMS += ["asymmetric", "tf_crop_and_resize"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


@sampled(150)
@given(st.data(), st.sampled_from(["nearest", "linear", "cubic"]), st.sampled_from(TRANSFORMS))
def test_resize_is_the_references(data, mode, transform):
    """Sizes are powers of two and scales are eighths, so that no rounding decides a tie."""
    draw = data.draw
    shape = [2**n for n in numbers(draw, draw(st.integers(1, 4)), 0, 3)]
    axes = draw(st.permutations(range(len(shape))))[: draw(st.integers(1, len(shape)))]
    attrs = {"mode": mode, "coordinate_transformation_mode": transform, "axes": axes}
    if mode == "nearest":
        attrs["nearest_mode"] = choice(draw, *ROUNDINGS)
    else:
        attrs["antialias"], attrs["exclude_outside"] = numbers(draw, 2, 0, 1)
        attrs["cubic_coeff_a"] = choice(draw, -0.5, -0.75)
    scales = sizes = roi = None
    if draw(st.booleans()):
        scales = np.float32(numbers(draw, len(axes), 2, 24)) / 8
    else:
        sizes = ints(*numbers(draw, len(axes), 1, 12))
        attrs["keep_aspect_ratio_policy"] = choice(draw, "stretch", "not_larger", "not_smaller")
    if transform == "tf_crop_and_resize":
        roi = np.random.default_rng(draw(SEEDS)).uniform(-0.2, 1.2, 2 * len(axes))
        attrs["extrapolation_value"] = 7.0
        assume(len(axes) == 1 or not attrs.get("exclude_outside"))
    graph = Graph()
    y = graph.node("Resize", graph.input(normal(*shape)), roi, scales, sizes, **attrs)
    assert_like_reference(graph, y)


@sampled(60)
@given(st.data(), st.sampled_from([9, 10, 11]), st.sampled_from(["nearest", "linear"]))
def test_old_resizes_are_onnxruntimes(data, opset, mode):
    tenths = numbers(data.draw, 2, 10 if opset == 9 else 3, 30)
    scales = np.float32([10, 10, *tenths]) / 10
    graph, attrs = Graph(opset), {"mode": mode}
    if opset == 11 and mode == "nearest":
        attrs["coordinate_transformation_mode"] = choice(
            data.draw, "tf_half_pixel_for_nn", "asymmetric"
        )
        attrs["nearest_mode"] = "floor"
    size = np.float32(numbers(data.draw, 2, 4, 11))
    assume((np.floor(size * scales[2:]) != size).any())  # or ONNX Runtime only copies
    x = graph.input(normal(2, 3, *size.astype(int)))
    op, roi = "Upsample" if opset == 9 else "Resize", [floats()] * (opset == 11)
    graph.assert_like_onnxruntime(graph.node(op, x, *roi, scales, **attrs))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32])
def test_resized_integers_are_rounded_and_held_to_their_range(dtype):
    info, graph = np.iinfo(dtype), Graph()
    x = graph.input(np.array([[info.min, info.max, info.max, 3, info.min, info.min]], dtype))
    (y,) = graph.run(graph.node("Resize", x, None, floats(1, 2), mode="cubic"))
    exact = F.interpolate(
        torch.tensor(graph.feeds[x][None, None]).double(), (1, 12), mode="bicubic"
    )
    assert_close(y, exact[0, 0].round().clamp(info.min, info.max).numpy().astype(dtype))


def test_nearest_upsampling_by_whole_factors_gathers_nothing():
    graph = Graph()
    y = graph.node("Resize", graph.input(normal(2, 3, 4, 5)), None, floats(1, 1, 2, 3))
    session = abele.Session(graph.model(y), threads=1)
    session.run(graph.feeds)
    assert "broadcast" in session.program_text()
    assert "gather" not in session.program_text()


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.uint64])
def test_moving_pixels_keeps_every_integer(dtype):
    x = (np.arange(16, dtype=np.uint64) % 3 * (2**62 + 1)).astype(dtype).reshape(1, 4, 2, 2)
    graph = Graph()
    name, grid = graph.input(x), np.float32([[[[-0.5, -0.5], [0.5, 0.5], [3, 0]]]])
    deep = graph.node("DepthToSpace", name, blocksize=2)
    results = graph.run(
        graph.node("SpaceToDepth", deep, blocksize=2),
        graph.node("Resize", name, None, None, ints(1, 4, 2, 3)),
        graph.node("GridSample", name, grid, mode="nearest"),
        graph.node("CenterCropPad", name, ints(3), axes=[3]),
        graph.node("Col2Im", graph.input(x.reshape(1, 4, 4)), ints(2, 2), ints(1, 1)),
    )
    padded = np.pad(x, [(0, 0)] * 3 + [(0, 1)])
    wanted = [x, x[..., [0, 0, 1]], padded[:, :, None, [0, 1, 0], [0, 1, 2]], padded, x]
    for got, want in zip(results, wanted, strict=True):
        assert got.dtype == want.dtype
        assert_close(got, want)


# ---- Grids and regions ----


@sampled(30)
@given(st.data(), st.integers(1, 3), st.booleans())
def test_grid_sample_of_any_rank(data, count, aligned):
    mode = choice(data.draw, "linear", "nearest", "cubic")
    padding = choice(data.draw, "zeros", "border", "reflection")
    # There the reference differs from both ONNX Runtime and PyTorch.
    assume((mode, padding) != ("cubic", "border"))
    graph = Graph()
    x = graph.input(normal(2, 2, *numbers(data.draw, count, 2, 4)))
    grid = graph.input(normal(2, *[2] * count, count))
    y = graph.node("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=aligned)
    assert_like_reference(graph, y)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_a_wild_grid_reads_nothing_outside_the_image(mode, padding):
    graph = Graph()
    grid = np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30, 0, 0, 0]).reshape(1, 1, 4, 2)
    x = graph.input(np.ones((1, 1, 4, 4), np.float32))
    (y,) = graph.run(
        graph.node("GridSample", x, graph.input(grid), mode=mode, padding_mode=padding)
    )
    assert_close(y.ravel()[2:], [padding != "zeros", 1.0])


def draw_boxes(seed, count):
    rng = np.random.default_rng(seed)
    low = rng.uniform(-3, 9, (count, 2))
    return np.float32(np.hstack([low, low + rng.uniform(0, 12, (count, 2))])), rng.integers(
        0, 2, count
    )


@sampled(40)
@given(st.data(), SEEDS, st.sampled_from(["avg", "max"]), st.integers(0, 3))
def test_roi_align(data, seed, mode, ratio):
    boxes, owners = draw_boxes(seed, 4)
    attrs = {"mode": mode, "sampling_ratio": ratio, "spatial_scale": choice(data.draw, 1.0, 0.5)}
    attrs["output_height"], attrs["output_width"] = numbers(data.draw, 2, 1, 3)
    attrs["coordinate_transformation_mode"] = choice(data.draw, "half_pixel", "output_half_pixel")

    def build(graph, x, boxes):
        return graph.node("RoiAlign", x, boxes, owners, **attrs)

    graph, x = Graph(), normal(2, 3, 9, 8)
    graph.assert_like_onnxruntime(build(graph, graph.input(x), graph.input(boxes)))
    assert_slopes_match_differences(build, x, boxes)


@sampled(25)
@given(st.data(), SEEDS, st.sampled_from([1.0, 0.5]))
def test_max_roi_pool(data, seed, scale):
    boxes, owners = draw_boxes(seed, 5)
    graph, bins = Graph(), numbers(data.draw, 2, 1, 4)
    x, regions = graph.input(normal(2, 3, 9, 8)), graph.input(np.float32(np.c_[owners, boxes]))
    y = graph.node("MaxRoiPool", x, regions, pooled_shape=bins, spatial_scale=scale)
    graph.assert_like_onnxruntime(y)


@sampled(30)
@given(SEEDS, st.booleans(), st.sampled_from([0, 1, 4, 2**63 - 1]), st.sampled_from([None, 0.0]))
def test_non_max_suppression(seed, centred, most, least):
    boxes = np.abs(draw_boxes(seed, 40)[0]).reshape(2, 20, 4)
    graph, overlap = Graph(), floats(seed % 5 / 8)
    inputs = map(graph.input, [boxes, normal(2, 3, 20, seed=seed), ints(most), overlap])
    least = None if least is None else floats(least)
    y = graph.node("NonMaxSuppression", *inputs, least, center_point_box=centred)
    graph.assert_like_onnxruntime(y)


# ---- Recurrent layers ----

FUNCTIONS = {"Relu": 0, "Tanh": 0, "Sigmoid": 0, "Affine": 2, "LeakyRelu": 1, "ThresholdedRelu": 1}
FUNCTIONS |= {"ScaledTanh": 2, "HardSigmoid": 2, "Elu": 1, "Softsign": 0, "Softplus": 0}


@sampled(80)
@given(st.data(), st.sampled_from(["RNN", "GRU", "LSTM"]), st.sampled_from([1, 4, 70]))
def test_recurrent_layers(data, op, steps):
    draw, units, samples = data.draw, 5, 3
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[op]
    attrs = {"hidden_size": units, "direction": choice(draw, "forward", "reverse", "bidirectional")}
    ways = 1 + (attrs["direction"] == "bidirectional")
    if draw(st.booleans()):
        # Over many steps, gates that are not bounded blow up the rounding of float32.
        allowed = FUNCTIONS if steps < 10 else ["Sigmoid", "HardSigmoid", "Softsign", "ScaledTanh"]
        names = attrs["activations"] = [choice(draw, *allowed) for _ in range(ways * functions)]
        for i, key in enumerate(["activation_alpha", "activation_beta"]):
            if values := [choice(draw, 0.25, 0.5) for name in names if FUNCTIONS[name] > i]:
                attrs[key] = values
    if draw(st.booleans()):
        attrs["clip"] = 0.75
    if op != "RNN":
        attrs["input_forget" if op == "LSTM" else "linear_before_reset"] = draw(st.booleans())
    rows, states = gates * units, 1 + (op == "LSTM")
    optional = [normal(ways, 2 * rows) / 4, np.int32(numbers(draw, samples, 0, steps))]
    optional += [normal(ways, samples, units, seed=i) / 2 for i in range(states)]
    optional += [normal(ways, 3 * units) / 4] * (op == "LSTM")
    optional = [x if draw(st.booleans()) else None for x in optional]
    x, weights = normal(steps, samples, 4), [normal(ways, rows, size) / 6 for size in (4, units)]

    def build(x, optional, **more):
        graph = Graph()
        given = [None if each is None else graph.input(each) for each in [x, *weights, *optional]]
        return graph, graph.node(op, *given, outputs=1 + states, **attrs, **more)

    graph, names = build(x, optional)
    graph.assert_like_onnxruntime(*names, tolerance=2e-5)
    swapped = [v.swapaxes(0, 1) if v is not None and v.ndim == 3 else v for v in optional]
    other, _ = build(x.swapaxes(0, 1), swapped, layout=1)
    for got, want in zip(other.run(*names), graph.run(*names), strict=True):
        assert_close(got, np.moveaxis(want, -2, 0))


def test_slopes_through_peepholes_clips_and_other_functions():
    attrs = {"clip": 1.5, "activations": ["HardSigmoid", "Softsign", "Elu"], "direction": "reverse"}

    def build(graph, x, w, r, peepholes):
        return graph.node("LSTM", x, w, r, None, np.int32([9, 4]), None, None, peepholes, **attrs)

    assert_slopes_match_differences(
        build, normal(9, 2, 3), normal(1, 8, 3), normal(1, 8, 2), normal(1, 6)
    )


def test_what_pads_a_sequence_reaches_no_gradient():
    graph, x = Graph(), normal(3, 2, 4)
    x[1:, 0] = np.nan
    w = graph.input(normal(1, 6, 4))
    y = graph.node("GRU", graph.input(x), w, normal(1, 6, 2), None, np.int32([1, 3]))
    gradient = abele.Session(graph.model(y), threads=1).gradients(graph.feeds, [w])[w]
    assert np.isfinite(gradient).all()
    assert gradient.any()


def test_a_long_sequence_exported_for_one_sample_takes_each_step_for_the_whole_batch():
    graph = Graph()
    x = graph.input(normal(1, 80, 3))
    y = graph.node("LSTM", x, normal(1, 20, 3), normal(1, 20, 5), layout=1)
    session = abele.Session(graph.model(y), threads=1)
    session.run([normal(7, 80, 3)])
    assert session.program_text().count("scan(") == 1
    assert "float32[7, 20] = matmul" in session.program_text()
