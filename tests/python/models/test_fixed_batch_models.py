"""Models exported with a fixed batch behave at any batch size as PyTorch does."""

import numpy as np
import pytest
import torch
from onnx import helper
from torch import nn

import abele
from model_twins import Twins, arrays, assert_same_outputs, export
from model_zoo import CLASSES, NETWORKS, Network, conv_norm, floats
from oracles import Graph, assert_close, ints, normal


class Viewed(nn.Module):
    """Tracing turns `len(x)` into the constant 1."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(*conv_norm(3, 5, 3), nn.ReLU(), nn.MaxPool2d(2))
        self.head = nn.Sequential(nn.Linear(45, 9), nn.Tanh(), nn.Linear(9, CLASSES))

    def forward(self, x):
        return self.head(self.features(x).view(len(x), -1))


class Squeezed(nn.Module):
    """With one sample, `squeeze` takes the batch axis away too."""

    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, 7, 3), nn.Linear(7, CLASSES)

    def forward(self, x):
        pooled = self.conv(x).tanh().mean((2, 3), keepdim=True).squeeze()
        return self.head(pooled).view(-1, CLASSES)


class FoldedHeads(nn.Module):
    """Attention with its heads in the batch axis and the batch second, after a class token."""

    def __init__(self):
        super().__init__()
        self.token = nn.Parameter(torch.randn(1, 1, 12))
        self.attention, self.head = nn.MultiheadAttention(12, 3), nn.Linear(12, CLASSES)

    def forward(self, x):
        x = torch.cat([self.token.expand(len(x), -1, -1), x], 1).transpose(0, 1)
        return self.head(self.attention(x, x, x)[0][0])


class Frames(nn.Module):
    """A convolution and a batch norm over frames that are folded into the batch axis."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(*conv_norm(2, CLASSES, 3), nn.Tanh())

    def forward(self, x):
        y = self.features(x.flatten(0, 1))
        return y.view(len(x), 3, CLASSES, -1).amax(3).cumsum(1).mean(1)


class Picked(nn.Module):
    """Each sample picks its own elements."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(6, CLASSES)

    def forward(self, x):
        y = self.linear(x)
        best = x[:, :, :CLASSES].argmax(1, keepdim=True)
        return y.gather(1, best)[:, 0] + nn.functional.pad(y.flip(1), (1, -1))[:, 1]


class Spikes(nn.Module):
    """Steps that are stacked in front of the batch, and summed."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(6, CLASSES)

    def forward(self, x):
        level, levels = torch.zeros(len(x), CLASSES), []
        for step in x.transpose(0, 1):
            level = 0.5 * level + self.linear(step).sigmoid()
            levels.append(level)
        return torch.stack(levels).flatten(0, 1).tanh().view(4, -1, CLASSES).sum(0)


class Mixed(nn.Module):
    """A linear layer, and then something that lets samples meet or tells them apart."""

    def __init__(self, mix):
        super().__init__()
        self.linear, self.mix = nn.Linear(6, CLASSES), mix

    def forward(self, x):
        return self.mix(self.linear(x))


MIXES = {
    "mean": lambda y: y - y.mean(0),
    "softmax": lambda y: y.t().softmax(1).t() + y,
    "similarities": lambda y: y @ y.t() @ y,
    "flipped": lambda y: y.flip(0),
    "rolled": lambda y: y.roll(1, 0),
    "cut-anew": lambda y: y.reshape(CLASSES, 4).t(),
    "numbered": lambda y: y * torch.arange(4.0)[:, None],
    "numbered-across": lambda y: (y.t() * torch.arange(4.0)).t(),
    "pairs": lambda y: (y[:, None] * y[None]).sum(1),
}
FIXED = NETWORKS | {
    "spikes": Network(Spikes, floats(4, 6)),
    "viewed": Network(Viewed, floats(3, 6, 6)),
    "squeezed": Network(Squeezed, floats(3, 6, 6)),
    "folded-heads": Network(FoldedHeads, floats(4, 12)),
    "frames": Network(Frames, floats(3, 2, 5, 5)),
    "picked": Network(Picked, floats(4, 6)),
}
SLOW = ["resnet18", "narrow-resnet18", "resnet50", "mobilenet-v2", "eager-gpt2", "unet", "t5"]
SMALL = [name for name in FIXED if name not in SLOW]
EXPORTS = [
    *((name, "script") for name in SMALL),
    *(pytest.param(name, "dynamo", marks=pytest.mark.full) for name in SMALL),
]


@pytest.mark.parametrize(("name", "exporter"), EXPORTS)
def test_it_runs_and_trains_at_other_sizes(name, exporter):
    network = FIXED[name]
    twins = Twins(export(network, exporter, 18, fixed=1), network.module(), lr=0.01)
    for size in (1, 2, 5):
        assert_same_outputs(twins.session, network.module(), network.batch(size)[0])
    twins.assert_same_gradients(*network.batch(6), tolerance=1e-3)
    twins.assert_same_weights(2e-3)


@pytest.mark.parametrize("name", SMALL)
def test_samples_never_mix(name):
    network = FIXED[name]
    session = abele.Session(abele.load(export(network, "script", 18, fixed=1)))
    inputs = arrays(network.batch(4)[0])
    alone = [session.run([x[i : i + 1] for x in inputs])["output"] for i in range(4)]
    assert_close(session.run(inputs)["output"], np.concatenate(alone))


# These count through the batch to index.
MIXING = ["picked", "roberta"]


@pytest.mark.parametrize("name", [name for name in SMALL if name not in MIXING])
def test_a_larger_fixed_batch_trains_at_other_sizes(name):
    network = FIXED[name]
    twins = Twins(export(network, "script", 18, fixed=4), network.module(), lr=0.01)
    for size in (1, 3, 8):
        assert_same_outputs(twins.session, network.module(), network.batch(size)[0])
    twins.assert_same_gradients(*network.batch(6), tolerance=1e-3)
    twins.assert_same_weights(2e-3)


@pytest.mark.parametrize("name", [*MIXING, *MIXES])
def test_a_larger_fixed_batch_is_kept_where_samples_may_mix(name):
    network = FIXED.get(name) or Network(lambda: Mixed(MIXES[name]), floats(6))
    twins = Twins(export(network, "script", 18, fixed=4), network.module(), lr=0.01)
    with pytest.raises(abele.Error, match="only batches of 4, not of 3"):
        twins.session.run(arrays(network.batch(3)[0]))
    twins.step(*network.batch(4))


@pytest.mark.parametrize("size", [3, 6])
def test_each_sample_of_a_resized_batch_has_its_own_dropout(size):
    g = Graph()
    time_first = g.node("Transpose", g.input(np.ones((4, 8, 16), np.float32)), perm=[1, 0, 2])
    dropped = g.node("Dropout", g.node("MatMul", time_first, normal(16, 16)), np.float32(0.5))
    y = g.node("ReduceSum", dropped, ints(0), keepdims=0)
    session = abele.Session(g.model(y), "mse", abele.SGD(lr=0))
    session.watch(dropped)
    session.step([np.ones((size, 8, 16), np.float32)], np.zeros((size, 16), np.float32))
    kept = session.read(dropped) != 0
    assert kept.shape == (8, size, 16)
    assert len({kept[:, i].tobytes() for i in range(size)}) == size


def subgraph(inputs, outputs, *nodes):
    ports = [list(map(helper.make_empty_tensor_value_info, names)) for names in (inputs, outputs)]
    return helper.make_graph([helper.make_node(op, x, [y]) for op, x, y in nodes], "body", *ports)


def branch_and_loop(batch):
    """One branch gives a constant, and the loop starts from one."""
    g = Graph()
    x, limit = g.input(normal(4, 3), [batch, 3]), g.input(np.float32(0))
    w, zeros = g.stored(normal(3, 3), "w"), g.node("Expand", np.float32(0), g.node("Shape", x))
    branches = {
        "then_branch": subgraph([], ["yes"], ("MatMul", [x, w], "yes")),
        "else_branch": subgraph([], ["no"], ("Exp", [zeros], "no")),
    }
    chosen = g.node("If", g.node("Less", limit, np.float32(3)), **branches)
    body = subgraph(
        ["trip", "go", "h"],
        ["more", "next"],
        ("CastLike", ["trip", limit], "done"),
        ("Less", ["done", limit], "more"),
        ("MatMul", ["h", w], "product"),
        ("Add", ["product", chosen], "next"),
    )
    return g.model(g.node("Loop", None, np.array(True), zeros, body=body))


@pytest.mark.parametrize("limit", [2, 4])
def test_control_flow_is_resized(limit):
    fixed, free = (abele.Session(branch_and_loop(batch), "mse") for batch in (4, "batch"))
    feeds = [normal(5, 3), np.float32(limit)]
    (got,), (want,) = fixed.run(feeds).values(), free.run(feeds).values()
    assert_close(got, want)
