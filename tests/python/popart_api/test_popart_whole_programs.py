"""Whole PopART programs, each against the same network in PyTorch or against its own plain run."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import popart
from oracles import assert_close, normal
from session_kit import on_device, ready, run


def train(builder, loss, feeds, optimizer, anchors=(), batches=1, **fields):
    """The anchors of one run, and then the weights."""
    session = ready(builder, [loss, *anchors], loss, optimizer, batches, **fields)
    results = run(session, feeds)
    return results, {id: on_device(session, id) for id in builder.getTrainableTensorIds()}


class Twin:
    """A builder whose initializers are also float64 tensors of PyTorch."""

    def __init__(self):
        self.builder, self.tensors, self.starts = popart.Builder(), {}, {}

    def weight(self, array, trained=True):
        id = self.builder.addInitializedInputTensor(array)
        self.tensors[id] = torch.tensor(array, dtype=torch.float64, requires_grad=trained)
        self.starts[id] = array
        return id, self.tensors[id]

    def descend(self, loss, rate):
        loss.backward()
        for tensor in self.tensors.values():
            if tensor.requires_grad:
                tensor.data -= rate * tensor.grad
                tensor.grad = None


class ResNet(Twin):
    """Each method takes and gives a pair of a tensor's id and its value in PyTorch."""

    def conv_norm(self, x, channels, kernel, stride=1):
        ops, shape = self.builder.aiOnnx, (channels, x[1].shape[1], kernel, kernel)
        seed = len(self.tensors)
        w = self.weight(normal(*shape, seed=seed) * np.float32((2 / np.prod(shape[1:])) ** 0.5))
        y = ops.conv([x[0], w[0]], pads=[kernel // 2] * 4, strides=[stride] * 2)
        twin = F.conv2d(x[1], w[1], stride=stride, padding=kernel // 2)
        ones = np.ones(channels, np.float32)
        scale, bias = self.weight(ones), self.weight(normal(channels, seed=seed) / 4)
        mean, variance = self.weight(0 * ones, False), self.weight(ones, False)
        y = ops.batchnormalization([y, scale[0], bias[0], mean[0], variance[0]], 5, momentum=0.75)[
            0
        ]
        batch = torch.var_mean(twin.detach(), (0, 2, 3), correction=0)
        variance[1].lerp_(batch[0], 0.25)
        mean[1].lerp_(batch[1], 0.25)
        return y, F.batch_norm(twin, None, None, scale[1], bias[1], True)

    def relu(self, x):
        return self.builder.aiOnnx.relu([x[0]]), x[1].relu()

    def block(self, x, channels, stride):
        y = self.conv_norm(self.relu(self.conv_norm(x, channels, 3, stride)), channels, 3)
        skip = x if stride == 1 else self.conv_norm(x, channels, 1, stride)
        return self.relu((self.builder.aiOnnx.add([y[0], skip[0]]), y[1] + skip[1]))

    def logits(self, x, width, classes):
        ops = self.builder.aiOnnx
        x = self.relu(self.conv_norm(x, width, 7, 2))
        pooled = ops.maxpool([x[0]], 1, [3, 3], pads=[1] * 4, strides=[2, 2])[0]
        x = pooled, F.max_pool2d(x[1], 3, 2, 1)
        for i in range(8):
            with self.builder.nameScope(f"block{i}"):
                x = self.block(x, width << i // 2, 2 if i in (2, 4, 6) else 1)
        w, b = self.weight(normal(8 * width, classes) / 8), self.weight(normal(classes))
        features = self.builder.reshape_const(ops, [ops.globalaveragepool([x[0]])], [-1, 8 * width])
        return ops.gemm([features, w[0], b[0]]), x[1].mean((2, 3)) @ w[1] + b[1]


@pytest.mark.parametrize("width", [4, pytest.param(64, marks=pytest.mark.full)])
def test_a_step_of_resnet18(width):
    net, images, labels = ResNet(), normal(4, 3, 64, 64), np.array([3, 0, 9, 3], np.int32)
    x, y = (net.builder.addInputTensor(popart.TensorInfo(array)) for array in (images, labels))
    logits, twin = net.logits((x, torch.tensor(images).double()), width, 10)
    loss = net.builder.aiGraphcore.nllloss([net.builder.aiOnnx.softmax([logits]), y])
    want = F.cross_entropy(twin, torch.tensor(labels).long())
    net.descend(want, 0.5)

    anchors, weights = train(net.builder, loss, {x: images, y: labels}, popart.ConstSGD(0.5))
    assert len(weights) == 20 * 5 + 2
    assert_close(anchors[loss], want.item(), 1e-4)
    for id, tensor in net.tensors.items():
        move = tensor.detach().numpy() - net.starts[id]
        error = np.linalg.norm(weights[id] - net.starts[id] - move)
        assert error < 1e-2 * np.linalg.norm(move), id  # rounding may take an element past a kink


def test_a_float16_subgraph_called_twice_passes_labels_through():
    net, half = Twin(), np.float16
    builder, data, labels = net.builder, normal(6, 4, dtype=half), np.arange(6, dtype=np.int32) % 4
    layer = builder.createSubgraphBuilder()
    inner = layer.addInputTensor(popart.TensorInfo("FLOAT16", [1]))  # each call has its own shape
    passed, matrix = layer.addUntypedInputTensor(), layer.addUntypedInputTensor()
    layer.addOutputTensor(layer.aiGraphcore.gelu([layer.aiOnnx.matmul([inner, matrix])]))
    layer.addOutputTensor(layer.aiOnnx.identity([passed]))

    x, y = (builder.addInputTensor(popart.TensorInfo(array)) for array in (data, labels))
    results, twin = [x, y], torch.tensor(data).double().requires_grad_()
    hidden = twin
    for shape in (4, 5), (5, 4):
        w = net.weight(normal(*shape, dtype=half) / 2)
        results = builder.aiGraphcore.call([*results, w[0]], 2, layer)
        hidden = F.gelu(hidden @ w[1], approximate="tanh")
    loss = builder.aiGraphcore.nllloss([builder.aiOnnx.softmax([results[0]]), results[1]])
    want = F.cross_entropy(hidden, torch.tensor(labels).long())
    net.descend(want, 0.5)

    gradient = popart.reservedGradientPrefix() + x
    optimizer = popart.ConstSGD(0.5, loss_scaling=8)
    anchors, weights = train(builder, loss, {x: data, y: labels}, optimizer, [results[1], gradient])
    assert anchors[loss].dtype == anchors[gradient].dtype == half
    assert_close(anchors[loss], want.item(), 2e-3)
    assert_close(anchors[gradient], 8 * twin.grad, 4e-3)
    np.testing.assert_array_equal(anchors[results[1]], labels, strict=True)
    for id, tensor in net.tensors.items():
        assert_close(weights[id], tensor.detach(), 2e-3, id)


def three_stages():
    """The first and the last stage share a weight, and an IPU."""
    net = Twin()
    builder, ops = net.builder, net.builder.aiOnnx
    x = builder.addInputTensor(popart.TensorInfo("FLOAT", [4, 5]))
    shared, own = net.weight(normal(5, 5) / 2), net.weight(normal(5, 5, seed=1) / 2)
    y = x
    for stage, (w, _) in enumerate([shared, own, shared]):
        with builder.virtualGraph(stage % 2), builder.pipelineStage(stage):
            y = ops.tanh([ops.matmul([y, w])])
            if stage == 2:
                loss = builder.aiGraphcore.l1loss([y], 0.5)

    def twin(data):
        y = torch.tensor(data).double()
        return (((y @ shared[1]).tanh() @ own[1]).tanh() @ shared[1]).tanh().abs().mean(
            (-1, -2)
        ) / 2

    return net, x, loss, twin


PIPELINE = {"enablePipelining": True, "virtualGraphMode": popart.VirtualGraphMode.Manual}


@pytest.mark.parametrize(("batches", "factor"), [(2, 5), (5, 1)])
def test_three_pipeline_stages_share_a_weight(batches, factor):
    net, x, loss, twin = three_stages()
    data = normal(batches, factor, 4, 5)
    fields = PIPELINE | {"accumulation": factor}
    anchors, weights = train(
        net.builder, loss, {x: data}, popart.ConstSGD(0.25), (), batches, **fields
    )
    for batch, got in zip(data, anchors[loss], strict=True):
        losses = twin(batch)
        assert_close(got, losses.detach().squeeze())
        net.descend(losses.sum(), 0.25)
    for id, tensor in net.tensors.items():
        assert_close(weights[id], tensor.detach(), what=id)


def test_a_pipeline_that_is_too_shallow():
    net, _, loss, _ = three_stages()
    with pytest.raises(popart.popart_exception, match=r"5 stages .* but is 4"):
        train(net.builder, loss, {}, popart.ConstSGD(0.25), batches=4, **PIPELINE)


OFF_CHIP = popart.TensorLocationSettings(popart.TensorStorage.OffChip)
MEMORY_OPTIONS = [
    *({"autoRecomputation": kind} for kind in popart.RecomputationType),
    *({"virtualGraphMode": mode} for mode in popart.VirtualGraphMode),
    {"explicitRecomputation": True, "enableVirtualGraphs": True, "autoVirtualGraph": True},
    {"batchSerializationSettings": popart.BatchSerializationSettings(2)},
    {"executionPhaseSettings": popart.ExecutionPhaseSettings(3), "aliasZeroCopy": True},
    {
        f"{kind}TensorLocationSettings": OFF_CHIP
        for kind in ("activation", "weight", "optimizerState", "accumulator")
    },
    {"tensorLocationSettingsOverride": {"init_input": OFF_CHIP.location}},
    {"outlineThreshold": -np.inf, "enableOutliningCopyCostPruning": False},
    {
        "enableOutlining": False,
        "subgraphCopyingStrategy": popart.SubgraphCopyingStrategy.JustInTime,
    },
    {"decomposeGradSum": True, "delayVarUpdates": False, "mergeVarUpdate": 1},
]


@pytest.mark.parametrize("fields", MEMORY_OPTIONS, ids=lambda fields: next(iter(fields)))
def test_memory_options_give_the_plain_results(fields):
    net, x, loss, _ = three_stages()
    program = net.builder, loss, {x: normal(3, 4, 5)}, popart.Adam({}), (), 3
    for got, want in zip(train(*program, **fields), train(*program), strict=True):
        for id in want:
            assert_close(got[id], want[id], 1e-6, id)
