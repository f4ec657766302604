"""Operators on images whose lowering or kernel depends on their size or their neighbours."""

import numpy as np
import pytest
import torch

import abele
from operator_checks import input_gradients
from oracles import Graph, assert_close, ints, normal


def test_integer_convolutions_stay_exact_where_floats_take_winograd():
    random = np.random.default_rng(0)
    x, w = (random.integers(0, 256, shape, np.uint8) for shape in ((2, 16, 24, 24), (32, 16, 3, 3)))
    graph = Graph()
    exact = graph.node("ConvInteger", graph.input(x), w, pads=[1] * 4)
    rounded = graph.node("Conv", graph.input(np.float32(x)), np.float32(w), pads=[1] * 4)
    wanted = torch.conv2d(torch.tensor(x).double(), torch.tensor(w).double(), padding=1).numpy()
    got = graph.run(exact, rounded)
    np.testing.assert_array_equal(got[0], wanted)
    assert_close(got[1], wanted)
    assert not np.array_equal(got[1], wanted)
    direct = abele.Session(graph.model(rounded), disabled_passes="winograd")
    np.testing.assert_array_equal(direct.run(graph.feeds)[rounded], wanted)


@pytest.mark.parametrize(
    ("shape", "groups"), [((2, 12, 5, 4), 3), ((1, 6, 7), 2), ((2, 4, 3, 2), 8)]
)
def test_an_exported_group_norm_keeps_the_shape_of_its_image(shape, groups):
    arrays = [normal(*shape) + 3, normal(groups, seed=1), normal(groups, seed=2)]
    graph = Graph()
    x, scale, bias = map(graph.input, arrays)
    rows = graph.node("Reshape", x, ints(0, groups, -1))
    y = graph.node("Reshape", graph.node("InstanceNormalization", rows, scale, bias), ints(*shape))
    graph.assert_like_onnxruntime(y)

    leaves = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]
    upstream = normal(*shape, seed=3)
    wanted = torch.group_norm(leaves[0].reshape(shape[0], groups, -1), groups, *leaves[1:])
    wanted.reshape(shape).backward(torch.tensor(upstream))
    for got, leaf in zip(input_gradients(graph, y, upstream), leaves, strict=True):
        assert_close(got, leaf.grad)

    session = abele.Session(graph.model(y))
    session.run(graph.feeds)
    regrouped = f"float32[{shape[0]}, {groups}, {np.prod(shape[1:]) // groups}] = sub("
    assert (regrouped in session.program_text()) == (shape[1] % groups != 0)
