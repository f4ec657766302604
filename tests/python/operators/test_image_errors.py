"""Image operators on bad, extreme and empty input."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import abele
from image_cases import IMAGE, IMAGE_CASES
from operator_cases import Case, Known, floats
from operator_table import versions
from oracles import Graph, ints, normal, sampled

BYTES, ONE = np.ones((1, 2, 3, 3), np.uint8), Known(1, np.float32)
LSTM, BOXES = [(3, 2, 4), (1, 8, 4), (1, 8, 2)], floats([0, 0, 2, 2])
HEADS = {"q_num_heads": 2, "kv_num_heads": 2}


def row(op, operands, message, opset=21, **attrs):
    return pytest.param(Case(op, operands, None, **attrs), opset, message, id=f"{op}: {message}")


def resize(scales, sizes, message, opset=21, **attrs):
    lists = [None if x is None else Known(x, t) for x, t in [(scales, "f"), (sizes, np.int64)]]
    return row("Resize", [(2, 3), None, *lists], message, opset, **attrs)


INVALID = [
    row("ConvTranspose", [IMAGE, (3, 2, 2, 2)], "'W' of shape [3, 2, 2, 2] in 1 group(s)"),
    row("ConvTranspose", [IMAGE, (4, 2, 2, 2), (4,)], "'B' must have shape [2]"),
    row(
        "ConvTranspose", [IMAGE, (4, 2, 2, 2)], "'output_padding' is [1, 0]", output_padding=[1, 0]
    ),
    row(
        "ConvTranspose", [IMAGE, (4, 2, 2, 2)], "pads of 4 and 4 are more than the 6", pads=[4] * 4
    ),
    row("ConvInteger", [BYTES, np.int32(BYTES)], "'w' must be int8 or uint8, but is int32"),
    row("ConvInteger", [BYTES, BYTES, np.array(1, np.int8)], "but its zero point is int8[]"),
    row("CausalConvWithState", [(2, 4, 3), (4, 2, 3)], "must have shape [4, 1, taps]", 29),
    row("CausalConvWithState", [(2, 4, 3), (4, 1, 3)], "'dilation' is 0", 29, dilation=0),
    row("DeformConv", [IMAGE, (2, 4, 2, 2), (2, 8, 4, 4)], "'offset' must have shape [2, 8, 4, 5]"),
    row(
        "AveragePool", [(1, 1, 4)], "no attribute 'dilations'", 18, kernel_shape=[2], dilations=[2]
    ),
    row("LpPool", [(1, 1, 4)], "'p' is 0", kernel_shape=[2], p=0),
    row("MaxUnpool", [(1, 1, 2), ints([[0, 4]])], "4", kernel_shape=[2], strides=[2]),
    row("MaxUnpool", [(1, 1, 2), ints(0, 1)], "'I' must have shape [1, 1, 2]", kernel_shape=[2]),
    resize([1, 2], [2, 6], "one of 'scales' and 'sizes' must be given, but both are"),
    resize(None, None, "but neither is"),
    resize([2], None, "'scales' must have shape [2], but is float32[1]"),
    resize([1, -1], None, "a scale is -1, but must be above 0"),
    resize([1, np.nan], None, "a scale is nan"),
    resize([1, 1e30], None, "a scale of 1e+30 is too large for an axis of 3"),
    resize(None, [2, -3], "cannot be resized to 'sizes' of [2, -3]"),
    resize([2, 2], None, "axis 1 comes twice", axes=[1, -1]),
    resize([1, 2], None, "no attribute 'antialias' in opset 13", 13, antialias=1),
    resize(
        [1, 2], None, "needs the input 'roi'", coordinate_transformation_mode="tf_crop_and_resize"
    ),
    row("Upsample", [(2, 3), Known(floats(1, 0.5))], "a scale is 0.5, but must be at least 1", 9),
    row("LSTM", LSTM, "'hidden_size' is 3, but 'R' has shape [1, 8, 2]", hidden_size=3),
    row("LSTM", LSTM, "'W' must have shape [2, 8, 4]", direction="bidirectional"),
    row("LSTM", [*LSTM, (1, 8)], "'B' must have shape [1, 16], but is float32[1, 8]"),
    row("LSTM", [*LSTM, None, np.int32([3, 4])], "'sequence_lens' must be from 0 to 3"),
    row("LSTM", LSTM, "'activations' has 1 elements, but must have 3", activations=["Relu"]),
    row("LSTM", LSTM, "'activations' holds 'Gelu'", activations=["Gelu"] * 3),
    row("LSTM", LSTM, "'clip' is -1", clip=-1.0),
    row("GRU", LSTM, "'W' must have shape [1, 6, 4], but is float32[1, 8, 4]"),
    row("LinearAttention", [(1, 2, 4)] * 3, "needs the input 'decay'", 29, **HEADS),
    row("LinearAttention", [(1, 2, 3)] * 3, "which cannot form 2 heads", 29, **HEADS),
    row("GridSample", [IMAGE, (2, 3, 3, 3)], "'grid' must have shape [2, ..., 2]"),
    row("GridSample", [IMAGE, (2, 3, 3, 2)], "'mode' is 'bilinear'", mode="bilinear"),
    row("AffineGrid", [(2, 2, 2), Known([2, 1, 3, 3])], "'theta' must have shape [2, 2, 3]"),
    row("RoiAlign", [IMAGE, (1, 5), ints(0)], "'rois' must be float32[regions, 4]"),
    row("RoiAlign", [IMAGE, BOXES, ints(2)], "2"),
    row("MaxRoiPool", [IMAGE, (1, 5)], "'pooled_shape' is [2]", pooled_shape=[2]),
    row("NonMaxSuppression", [(1, 3, 4), (1, 2, 4)], "'scores' is float32[1, 2, 4]"),
    row("NonMaxSuppression", [(1, 3, 4), (1, 2, 3), ints(1), floats(2)], "from 0 to 1"),
    row("DepthToSpace", [IMAGE], "cannot form blocks of 3 by 3", blocksize=3),
    row("SpaceToDepth", [IMAGE], "rows and columns of float32[2, 4, 5, 6]", blocksize=2),
    row("Col2Im", [(1, 4, 3), Known([3, 3]), Known([2, 2])], "must have shape [N, C * 4, 4]"),
    row("CenterCropPad", [(2, 3), Known([2, -1])], "'shape' is [2, -1]"),
    row("LRN", [IMAGE], "attribute 'size' is missing"),
    row("MeanVarianceNormalization", [(2, 3)], "axis 2 is outside rank 2"),
    row("BatchNormalization", [(2, 3), *[(3,)] * 4], "at most 3 since opset 14", outputs=5),
]


def run(case, opset):
    graph, names = case.build(opset)
    return graph.run(*names)


@pytest.mark.parametrize(("case", "opset", "message"), INVALID)
def test_a_broken_node_is_named_with_its_values(case, opset, message):
    with pytest.raises(abele.InvalidError) as caught:
        run(case, opset)
    assert f"node 'n0' ({case.op})" in str(caught.value)
    assert message in str(caught.value)


def test_a_number_of_the_model_makes_no_huge_table():
    with pytest.raises(abele.UnsupportedError, match="a table of 3000000000 positions"):
        run(Case("Resize", [(3,), None, Known(floats(1e9))], None), 21)


def empty(op, operands, *shapes, opset=29, **attrs):
    return pytest.param(
        Case(op, operands, None, outputs=len(shapes), **attrs), opset, shapes, id=op
    )


NOBODY, NO_ROWS = (0, 4, 5, 6), (2, 4, 0, 6)
NO_OWNERS = np.zeros(0, np.int64)


@pytest.mark.parametrize(
    ("case", "opset", "shapes"),
    [
        empty("ConvTranspose", [NOBODY, (4, 2, 2, 2)], (0, 2, 6, 7)),
        empty("ConvTranspose", [NO_ROWS, (4, 2, 2, 2)], (2, 2, 1, 7)),
        empty("ConvTranspose", [(2, 0, 5, 6), (0, 2, 2, 2)], (2, 2, 6, 7)),
        empty("CausalConvWithState", [(2, 4, 0), (4, 1, 3)], (2, 4, 0), (2, 4, 2)),
        empty("DeformConv", [NOBODY, (2, 4, 2, 2), (0, 8, 4, 5)], (0, 2, 4, 5)),
        empty("MaxPool", [NOBODY], (0, 4, 4, 5), (0, 4, 4, 5), kernel_shape=[2, 2]),
        empty("MaxUnpool", [(0, 1, 2), NO_OWNERS.reshape(0, 1, 2)], (0, 1, 3), kernel_shape=[2]),
        empty("LpPool", [NOBODY], (0, 4, 4, 5), kernel_shape=[2, 2]),
        empty("GlobalLpPool", [NO_ROWS], (2, 4, 1, 1)),
        empty("Resize", [NO_ROWS, None, Known(floats(1, 1, 2, 2))], (2, 4, 0, 12), mode="cubic"),
        empty("Resize", [IMAGE, None, Known(floats(1, 1, 0.1, 2))], (2, 4, 0, 12)),
        empty("LSTM", [(0, 2, 4), *LSTM[1:]], (0, 1, 2, 2), (1, 2, 2), (1, 2, 2)),
        empty("LSTM", [(12, 0, 4), *LSTM[1:]], (12, 1, 0, 2), (1, 0, 2)),
        empty("GRU", [(3, 0, 4), (1, 6, 4), (1, 6, 2)], (3, 1, 0, 2)),
        empty(
            "LinearAttention",
            [(1, 0, 4)] * 3,
            (1, 0, 4),
            (1, 2, 2, 2),
            update_rule="linear",
            **HEADS,
        ),
        empty("GridSample", [IMAGE, (2, 0, 3, 2)], (2, 4, 0, 3)),
        empty("GridSample", [NO_ROWS, (2, 1, 3, 2)], (2, 4, 1, 3)),
        empty("AffineGrid", [(2, 2, 3), Known([2, 1, 0, 3])], (2, 0, 3, 2)),
        empty("RoiAlign", [IMAGE, (0, 4), NO_OWNERS], (0, 4, 1, 1)),
        empty("MaxRoiPool", [IMAGE, (0, 5)], (0, 4, 2, 2), pooled_shape=[2, 2]),
        empty("NonMaxSuppression", [(1, 0, 4), (1, 2, 0), ints(3)], (0, 3)),
        empty("DepthToSpace", [NO_ROWS], (2, 1, 0, 12), blocksize=2),
        empty("Col2Im", [(0, 4, 4), Known([3, 3]), Known([2, 2])], (0, 1, 3, 3)),
        empty("CenterCropPad", [(0, 3), Known([2, 2])], (2, 2)),
        empty("LRN", [(2, 0, 3)], (2, 0, 3), size=3),
        empty("MeanVarianceNormalization", [NOBODY], NOBODY),
    ],
)
def test_empty_tensors_give_zeros_and_gradients_of_zero(case, opset, shapes):
    graph, names = case.build(opset)
    session = abele.Session(graph.model(*names), threads=1)
    results = session.run(graph.feeds)
    assert [results[name].shape for name in names] == list(shapes)
    if case.op != "NonMaxSuppression":
        wanted = [name for name, x in graph.feeds.items() if x.dtype.kind == "f"]
        results |= session.gradients(graph.feeds, wanted)
        assert [results[name].shape for name in wanted] == [
            graph.feeds[name].shape for name in wanted
        ]
    assert not any(x.any() for x in results.values())


ODD_NUMBERS = st.sampled_from([-(2**63), -1, 0, 1, 2, 3, 7, 2**31, 2**63 - 1])


def damaged(draw, value):
    """An attribute or an operand with one thing changed."""
    if isinstance(value, Known):
        array = value.array.copy()
        if array.size:
            array.flat[draw(st.integers(0, array.size - 1))] = draw(ODD_NUMBERS)
        return Known(array)
    if isinstance(value, np.ndarray):
        shape = list(value.shape)
        at = draw(st.integers(0, len(shape) - 1))
        shape[at : at + 1] = draw(st.lists(st.integers(0, 4), max_size=2))
        return normal(*shape).astype(draw(st.sampled_from([value.dtype] * 3 + [np.int64])))
    if isinstance(value, list):
        return [*value[draw(st.integers(0, 1)) : -1], damaged(draw, value[-1])]
    return type(value)(draw(ODD_NUMBERS))


@sampled(400)
@given(st.data(), st.sampled_from(IMAGE_CASES))
def test_a_damaged_node_runs_or_is_refused(data, case):
    parts = dict(enumerate(case.operands)) | case.attrs
    key = data.draw(st.sampled_from([key for key, part in parts.items() if part is not None]))
    parts[key] = damaged(data.draw, parts[key])
    operands = [parts.pop(i) for i in range(len(case.operands))]
    broken = Case(case.op, operands, None, outputs=case.outputs, **parts)
    graph, names = broken.build(versions(case.op, *case.opsets)[-1])
    try:
        session = abele.Session(graph.model(*names), threads=1)
        session.compile(graph.feeds)
    except (abele.InvalidError, abele.UnsupportedError) as error:
        assert "'n0'" in str(error)
    except abele.OutOfMemoryError as error:
        assert "The largest tensors are" in str(error) and "'n0" in str(error)


def test_regions_need_no_data_to_compile_unless_they_are_larger_than_the_image():
    graph = Graph()
    y = graph.node("RoiAlign", graph.input(normal(1, 2, 4, 4)), graph.input(BOXES), ints(0))
    assert graph.model(y).infer(y).shape == (1, 2, 1, 1)
    session = abele.Session(graph.model(y), threads=1)
    session.run([normal(1, 2, 4, 4), BOXES * 9])
    with pytest.raises(
        abele.UnsupportedError, match="takes 6 samples along a bin, but one needs 18"
    ):
        session.run([normal(2, 2, 4, 4), np.vstack([BOXES, BOXES * 9])])
