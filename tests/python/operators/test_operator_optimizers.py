"""The optimizers of ONNX's training domain."""

import numpy as np
import pytest
import torch

from operator_cases import Case, Known, number
from operator_checks import run_reference
from oracles import Graph, assert_close, normal

DOMAIN = "ai.onnx.preview.training"
MOMENTUM = {"alpha": 0.9, "beta": 0.5, "norm_coefficient": 0.1}


@pytest.mark.parametrize("count", [0, 1, 7])
@pytest.mark.parametrize(
    ("op", "states", "attrs"),
    [
        ("Adagrad", 1, {}),
        ("Adagrad", 1, {"decay_factor": 0.1, "epsilon": 0.01, "norm_coefficient": 0.2}),
        ("Adam", 2, {}),
        (
            "Adam",
            2,
            {"alpha": 0.5, "beta": 0.75, "norm_coefficient": 0.1, "norm_coefficient_post": 0.2},
        ),
        ("Momentum", 1, MOMENTUM | {"mode": "standard"}),
        ("Momentum", 1, MOMENTUM | {"mode": "nesterov"}),
    ],
)
def test_a_step_of_one_tensor_and_of_the_second_of_two(op, states, attrs, count):
    def build(shapes):
        graph = Graph()
        tensors = [np.abs(normal(*s, seed=i)) for i in range(2 + states) for s in shapes]
        inputs = map(graph.input, (np.float32(0.1), count, *tensors))
        outputs = (1 + states) * len(shapes)
        return graph, graph.node(op, *inputs, outputs=outputs, domain=DOMAIN, **attrs)

    graph, names = build([(2, 3)])
    wanted = run_reference(graph, *names)
    pair, all_names = build([(4,), (2, 3)])
    for got, want in zip(graph.run(*names) + pair.run(*all_names[1::2]), wanted * 2, strict=True):
        assert got.dtype == np.float32
        assert_close(got, want)


def test_a_step_can_be_differentiated():
    def twin(x, gradient, squares):
        squares = squares + gradient**2
        return x - 0.5 * gradient / (torch.sqrt(squares) + 1e-6), squares

    operands = [number(0.5), Known(3), (4,), (4,), np.abs(normal(4))]
    Case("Adagrad", operands, twin, outputs=2, domain=DOMAIN).assert_like_torch(21)
