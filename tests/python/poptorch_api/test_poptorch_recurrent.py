"""Recurrent networks against eager PyTorch, both written out and scanned."""

import re

import pytest
import torch
from torch import nn

import poptorch
from abele import _core
from poptorch_twins import assert_close, assert_same_state, eager_step, quiet_options, train, twins

UNITS = 20


class Layers(nn.Module):
    def __init__(self, kind, bidirectional):
        super().__init__()
        self.layers = kind(5, UNITS, num_layers=2, batch_first=True, bidirectional=bidirectional)

    def forward(self, x):
        return poptorch.identity_loss(self.layers(x)[0].sin().square().mean(1), "sum")


class Cells(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LSTMCell(5, UNITS), nn.GRUCell(UNITS, UNITS)

    def forward(self, x):
        state, top = None, None
        for step in x.unbind(1):
            state = self.first(step, state)
            top = self.second(state[0], top)
        return poptorch.identity_loss(top.square(), "sum")


def train_beside_eager(module, length):
    """Returns the compiled program's text."""
    model, twin = twins(module)
    executor = train(model, quiet_options())
    optimizer = torch.optim.SGD(twin.parameters(), 0.01)
    for x in torch.randn(2, 3, length, 5):
        assert_close(executor(x), eager_step(twin, optimizer, x)[0])
    assert_same_state(model, twin)
    return _core.session_program_text(executor._device.handle)


def fused_updates(text):
    """How many products write a weight themselves."""
    bodies = re.findall(r"fused\(.*\{\n((?:    .*\n)+)\}", text)
    return sum("matmul" in body and "the update of" in body for body in bodies)


@pytest.mark.parametrize("length", [6, 70])
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_each_weight_of_a_layer_is_updated_by_one_product(kind, bidirectional, length):
    text = train_beside_eager(Layers(kind, bidirectional), length)
    assert fused_updates(text) == 4 * (1 + bidirectional)


def test_a_loop_over_cells_runs_layer_by_layer():
    text = train_beside_eager(Cells(), 6)
    assert fused_updates(text) == 4
    # Two products with inputs and one back, four gradients, and the steps' own.
    assert text.count("matmul(") <= 3 + 4 + 4 * 6
