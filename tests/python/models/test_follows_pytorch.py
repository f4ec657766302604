"""Ten training steps give PyTorch's losses and weights."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from model_twins import Twins, arrays, export
from model_zoo import CLASSES, NETWORKS, Network, floats, mlp
from oracles import assert_close, run_onnxruntime

OPTIMIZERS = {
    "sgd": ("SGD", {"lr": 0.01}),
    "momentum": ("SGD", {"lr": 0.01, "momentum": 0.9, "weight_decay": 0.01}),
    "nesterov": ("SGD", {"lr": 0.01, "momentum": 0.8, "nesterov": True}),
    "dampening": ("SGD", {"lr": 0.01, "momentum": 0.9, "dampening": 0.3}),
    "adam": ("Adam", {}),
    "adam-tuned": ("Adam", {"lr": 0.003, "betas": (0.8, 0.9), "eps": 1e-4, "weight_decay": 0.1}),
    "adamw": ("AdamW", {}),
    "adamw-tuned": ("AdamW", {"lr": 0.002, "eps": 1e-5, "weight_decay": 0.5}),
}


def follow(name, optimizer, dtype, tolerance, **changes):
    network, (kind, settings) = NETWORKS[name], OPTIMIZERS[optimizer]
    twins = Twins(export(network, dtype=dtype), network.module(dtype), kind, **settings | changes)
    for step in range(10):
        twins.step(*network.batch(8, step, dtype), tolerance=tolerance)
    return twins


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_mlp(optimizer):
    follow("mlp", optimizer, torch.float32, 1e-5).assert_same_weights(1e-3)


@pytest.mark.parametrize("optimizer", ["momentum", "adam-tuned", "adamw-tuned"])
def test_bert(optimizer):
    follow("bert", optimizer, torch.float32, 1e-5).assert_same_weights(1e-3)


@pytest.mark.parametrize("optimizer", ["momentum", "adamw-tuned"])
def test_resnet18_without_kinks(optimizer):
    follow("smooth-resnet18", optimizer, torch.float32, 1e-4, lr=1e-3).assert_same_weights(5e-3)


def test_resnet18(tmp_path):
    twins = follow("resnet18", "sgd", torch.float32, 1e-3, lr=1e-4)
    # Its ReLUs put PyTorch's own float32 and float64 runs up to 0.023 apart.
    assert twins.distance() < 0.05
    twins.session.save(tmp_path / "trained.onnx")
    (images,) = arrays(NETWORKS["resnet18"].batch(3)[0])
    (saved,) = run_onnxruntime(tmp_path / "trained.onnx", {"input0": images})
    assert_close(twins.session.run(images)["output"], saved, 1e-4)


@pytest.mark.parametrize("name", ["mlp", "narrow-resnet18", "bert"])
@pytest.mark.parametrize("optimizer", ["nesterov", "adamw-tuned"])
def test_float64_follows_closely(name, optimizer):
    follow(name, optimizer, torch.float64, 1e-6).assert_same_weights(1e-4)


def labels(generator):
    return torch.randint(CLASSES, (8,), generator=generator)


def some_ignored(generator):
    return labels(generator).index_fill(0, torch.tensor([1, 6]), -100)


def distributions(generator):
    return torch.randn(8, CLASSES, generator=generator).softmax(1)


def fractions(generator):
    return torch.rand(8, CLASSES, generator=generator)


def of_probabilities(probabilities, target):
    return F.cross_entropy(probabilities.log(), target)


ENDINGS = {
    "logits": NETWORKS["mlp"],
    "softmax": Network(lambda: mlp(nn.Softmax(1)), floats(20)),
    "log-softmax": Network(lambda: mlp(nn.LogSoftmax(1)), floats(20)),
    "sigmoid": Network(lambda: mlp(nn.Sigmoid()), floats(20)),
}


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(
    ("loss", "ending", "criterion", "draw_target"),
    [
        ("cross-entropy", "logits", F.cross_entropy, some_ignored),
        ("cross-entropy", "logits", F.cross_entropy, distributions),
        ("cross-entropy", "softmax", of_probabilities, labels),
        ("cross-entropy", "softmax", of_probabilities, distributions),
        ("cross-entropy", "log-softmax", F.nll_loss, some_ignored),
        ("binary-cross-entropy", "logits", F.binary_cross_entropy_with_logits, fractions),
        ("binary-cross-entropy", "sigmoid", F.binary_cross_entropy, fractions),
        ("binary-cross-entropy", "softmax", F.binary_cross_entropy, fractions),
        ("mse", "logits", F.mse_loss, fractions),
        ("mse", "sigmoid", F.mse_loss, fractions),
        ("l1", "logits", F.l1_loss, fractions),
        ("l1", "softmax", F.l1_loss, distributions),
    ],
)
def test_losses(loss, ending, criterion, draw_target, opset):
    network, generator = ENDINGS[ending], torch.Generator().manual_seed(1)
    twins = Twins(export(network, opset=opset), network.module(), loss=loss, lr=0.1)
    for step in range(10):
        twins.step(network.batch(8, step)[0], draw_target(generator), criterion, 1e-5)
    twins.assert_same_weights(1e-3)


@pytest.mark.parametrize(
    ("loss", "ending", "criterion", "draw_target"),
    [
        ("cross-entropy", "softmax", F.cross_entropy, labels),
        ("binary-cross-entropy", "sigmoid", F.binary_cross_entropy_with_logits, fractions),
    ],
)
def test_a_saturated_ending_loses_nothing(loss, ending, criterion, draw_target):
    network = ENDINGS[ending]
    twins = Twins(export(network), network.module()[:-1], loss=loss, lr=0.1)
    bias = np.float32([300, -300, 0, 150, -150])
    twins.module[-1].bias.data.copy_(torch.tensor(bias))
    twins.session.write("4.bias", bias)
    twins.start["4.bias"] = bias
    twins.step(network.batch(8)[0], draw_target(torch.Generator().manual_seed(1)), criterion)
    twins.assert_same_weights(2e-3)


def likelihood(probabilities, target):
    if target.is_floating_point():
        return -(target * probabilities.log()).sum(1).mean()
    return F.nll_loss(probabilities.log(), target)


@pytest.mark.parametrize("fixed", [0, 1])
@pytest.mark.parametrize(
    ("loss", "ending", "criterion", "draw_target"),
    [
        ("cross-entropy", "softmax", likelihood, some_ignored),
        ("cross-entropy", "softmax", likelihood, distributions),
        ("cross-entropy", "log-softmax", F.nll_loss, some_ignored),
        ("binary-cross-entropy", "sigmoid", F.binary_cross_entropy, fractions),
    ],
)
def test_an_ending_that_the_loss_skips_has_a_gradient(loss, ending, criterion, draw_target, fixed):
    network = ENDINGS[ending]
    twins = Twins(export(network, fixed=fixed), network.module(), loss=loss, lr=0.1)
    inputs, target = network.batch(8)[0], draw_target(torch.Generator().manual_seed(1))
    output = twins.module(*inputs).detach().requires_grad_()
    criterion(output, target).backward()
    twins.session.watch_gradient("output")
    twins.step(inputs, target, criterion)
    assert_close(twins.session.gradient("output"), output.grad, 1e-4)
    twins.assert_same_weights(1e-3)
