"""Graphs in the forms that skl2onnx and tf2onnx give their models."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import abele
from oracles import Graph, assert_close, ints, normal


def assert_trains_like(graph, outputs, labels, weights, logits_of, watched=()):
    """`logits_of` computes in PyTorch, from the input and the weights, what the loss is of."""
    graph.assert_like_onnxruntime(*outputs)
    model = graph.model(*outputs)
    assert sorted(s.name for s in model.stored if s.trained) == sorted(weights)
    session = abele.Session(model, "cross-entropy", abele.SGD(lr=1))
    for name in watched:
        session.watch_gradient(name)
    leaves = [torch.tensor(w, requires_grad=True) for w in weights.values()]
    logits = logits_of(torch.tensor(graph.feeds["x0"]), *leaves)
    loss = F.cross_entropy(logits, torch.tensor(labels))
    loss.backward()
    assert_close(session.step(graph.feeds, labels), loss.item())
    for name, leaf in zip(weights, leaves, strict=True):
        assert_close(session.read(name), (leaf - leaf.grad).detach(), what=name)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifier_of_scikit_learn(classes):
    graph, width = Graph(14), 1 if classes == 2 else classes
    weights = {"coefficient": normal(4, width), "intercepts": normal(1, width)}
    w, bias = (graph.stored(array, name) for name, array in weights.items())
    x = graph.node("Cast", graph.input(normal(5, 4), ["batch", 4]), to=1)
    z = graph.node("Add", graph.node("MatMul", x, w), bias)
    if classes == 2:
        yes = graph.node("Sigmoid", z)
        scores = graph.node("Concat", graph.node("Sub", np.float32(1), yes), yes, axis=1)
    else:
        scores = graph.node("Identity", graph.node("Softmax", z))
    best, names = graph.node("ArgMax", scores, axis=1), np.arange(classes, dtype=np.int32)
    label = graph.node("ArrayFeatureExtractor", names, best, domain="ai.onnx.ml")
    label = graph.node("Cast", graph.node("Reshape", label, [-1]), to=7)

    def logits_of(x, w, bias):
        return F.pad(x @ w + bias, (classes - width, 0))

    assert_trains_like(graph, [label, scores], ints(1, 0, 1, 1, 0), weights, logits_of)
    every = [node.output[0] for node in graph.nodes[:-4]]
    assert_trains_like(graph, [label, scores], ints(1, 0, 1, 1, 0), weights, logits_of, every)


def test_a_channels_last_network_of_keras():
    graph = Graph(13)
    shapes = {"kernel": (4, 3, 3, 3), "bias": (4,), "dense": (16, 5), "dense bias": (5,)}
    weights = {name: 0.3 * normal(*shape) for name, shape in shapes.items()}
    kernel, bias, dense, dense_bias = (graph.stored(w, name) for name, w in weights.items())
    x = graph.node("Mul", graph.input(normal(3, 8, 8, 3), ["batch", 8, 8, 3]), np.float32(0.5))
    x = graph.node("Transpose", x, perm=[0, 3, 1, 2])
    x = graph.node("Conv", x, kernel, bias, strides=[2, 2], pads=[0, 0, 1, 1])
    x = graph.node("Clip", x, np.float32(0), np.float32(6))
    x = graph.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = graph.node("Reshape", graph.node("Transpose", x, perm=[0, 2, 3, 1]), [-1, 16])
    scores = graph.node("Softmax", graph.node("Add", graph.node("MatMul", x, dense), dense_bias))

    def logits_of(x, kernel, bias, dense, dense_bias):
        x = F.conv2d(F.pad(0.5 * x.permute(0, 3, 1, 2), (0, 1, 0, 1)), kernel, bias, 2)
        return F.max_pool2d(F.relu6(x), 2).permute(0, 2, 3, 1).flatten(1) @ dense + dense_bias

    assert_trains_like(graph, [scores], ints(4, 0, 2), weights, logits_of)
