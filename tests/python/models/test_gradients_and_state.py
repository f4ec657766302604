"""Small cases that training runtimes are known to get wrong."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper
from torch import nn

import abele
from model_twins import Twins, arrays, export
from model_zoo import NETWORKS, VOCABULARY, Network, text
from oracles import Graph, assert_close, ints, normal, run_onnxruntime


def test_a_row_gathered_twice_gets_both_gradients():
    graph = Graph()
    table = graph.stored(np.float32([1, 2]))
    y = graph.node("Gather", table, graph.input(ints(0, 0)))
    assert_close(graph.gradients(y, np.float32([0.2, 0.3]), [table])[0], [0.5, 0])


def test_a_shared_matrix_sums_over_batch_and_time():
    graph = Graph()
    w = graph.stored(normal(4, 5))
    y = graph.node("MatMul", graph.input(normal(1, 2, 4), ["batch", 2, 4]), w)
    loss = graph.node("ReduceSum", y, keepdims=0)
    session = abele.Session(graph.model(loss), loss)
    session.watch_gradient(w)
    for x in (normal(1, 2, 4), normal(3, 2, 4)):
        session.step(x)
        assert_close(session.gradient(w), np.outer(x.sum((0, 1)), np.ones(5)))


def branch(op, inputs, own=()):
    output = helper.make_empty_tensor_value_info("result")
    return helper.make_graph([helper.make_node(op, inputs, ["result"])], op, [], [output], own)


@pytest.mark.parametrize(("rows", "slope"), [(2, 3.0), (4, -1.0)])
def test_a_branch_reads_outer_and_own_initializers(rows, slope):
    graph = Graph()
    x, w = graph.input(normal(rows, 3)), graph.stored(normal(3), "w")
    own = [numpy_helper.from_array(np.float32(3), "own")]
    has_two = graph.node("Equal", graph.node("Shape", x, end=1), [2])
    branches = {"then_branch": branch("Mul", [w, "own"], own), "else_branch": branch("Neg", [w])}
    y = graph.node("Add", x, graph.node("If", has_two, **branches))
    graph.assert_like_onnxruntime(y)
    assert_close(graph.gradients(y, normal(rows, 3), [w])[0], slope * normal(rows, 3).sum(0))


def batch_norm_model(opset=21):
    graph = Graph(opset)
    values = {"scale": 2, "bias": 0.5, "mean": 0, "variance": 1}
    stored = [graph.stored(np.float32([value]), name) for name, value in values.items()]
    x = graph.input(np.float32([[0], [4]]))
    y = graph.node("BatchNormalization", x, *stored, momentum=0.9, epsilon=0.0)
    return graph.model(y), graph.feeds, y


@pytest.mark.parametrize("opset", [11, 14, 21])
def test_running_statistics_are_onnxs(opset):
    model, feeds, y = batch_norm_model(opset)
    session = abele.Session(model, y, abele.SGD(lr=0))
    session.step(feeds)
    assert_close(session.read(y), [[-1.5], [2.5]])
    session.evaluate(feeds)
    assert_close([session.read("mean"), session.read("variance")], [[0.2], [1.3]])


def test_frozen_statistics_are_used_and_kept():
    model, feeds, y = batch_norm_model()
    model.freeze("mean")
    model.freeze("variance")
    session = abele.Session(model, y, abele.SGD(lr=1))
    assert_close(session.step(feeds), 4.5)
    stored = [session.read(name) for name in ("scale", "mean", "variance")]
    assert_close(stored, [[0.0], [0.0], [1.0]])


def test_a_batch_of_ignored_labels_is_as_in_pytorch():
    network = NETWORKS["mlp"]
    twins = Twins(export(network), network.module(), "Adam")
    inputs, labels = network.batch(4)
    twins.step(inputs, labels)
    twins.step(inputs, torch.full_like(labels, -100))
    twins.step(inputs, labels)
    twins.assert_same_weights(1e-3)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 8)

    def forward(self, tokens):
        return F.linear(self.embedding(tokens).tanh().mean(1), self.embedding.weight)


def test_a_tied_embedding_is_one_weight_before_and_after(tmp_path):
    network = Network(Tied, lambda *args: text(*args)[:1])
    twins = Twins(export(network), network.module(), lr=0.5, momentum=0.9)
    for step in range(3):
        twins.step(*network.batch(6, step))
    twins.assert_same_weights(1e-4)
    twins.session.save(tmp_path / "tied.onnx")
    assert len(onnx.load(tmp_path / "tied.onnx").graph.initializer) == 1
    (tokens,), _ = network.batch(2)
    (saved,) = run_onnxruntime(tmp_path / "tied.onnx", {"input0": tokens.numpy()})
    assert_close(saved, twins.module(tokens).detach())


def dropout_masks(seed, shape=None, **options):
    """Four masks: of two dropouts of one tensor, in two steps."""
    graph = Graph()
    x = graph.input(np.ones((8, 500), np.float32), shape)
    w = graph.stored(np.ones(500, np.float32), "w")
    product = graph.node("Mul", x, w)
    outputs = [graph.node("Dropout", product, np.float32(0.25)) for _ in range(2)]
    total = graph.node("Add", *outputs)
    session = abele.Session(graph.model(*outputs, total), total, abele.SGD(lr=0), seed, **options)
    session.watch_gradient(w)
    masks = []
    for _ in range(2):
        session.step(graph.feeds)
        masks += [session.read(name) for name in outputs]
        assert_close(session.gradient(w) * 4000, (masks[-1] + masks[-2]).sum(0))
    assert (session.run(graph.feeds)[total] == 2).all()
    assert_close(np.unique(masks), [0, 4 / 3])
    return np.array(masks) != 0


@pytest.mark.parametrize("shape", [None, [1, 500]])
def test_each_dropout_step_and_sample_has_its_own_mask(shape):
    rows = dropout_masks(0, shape).reshape(32, 500)
    assert abs(rows.mean() - 0.75) < 0.02
    assert np.abs(np.corrcoef(rows) - np.eye(32)).max() < 0.25


def test_the_seed_alone_decides_the_masks():
    masks = dropout_masks(5)
    assert (masks == dropout_masks(5, threads=3, disabled_passes="all")).all()
    assert (masks != dropout_masks(6)).mean() > 0.3


def test_a_dropout_written_for_training_drops_in_an_inference_session():
    graph = Graph()
    x = graph.input(normal(40, 50))
    y, mask = graph.run(*graph.node("Dropout", x, np.float32(0.75), True, outputs=2))
    assert abs(mask.mean() - 0.25) < 0.05
    assert_close(y, 4 * mask * graph.feeds[x])


def test_decaying_moments_leave_the_callers_denormals_alone():
    network = NETWORKS["mlp"]
    session = abele.Session(abele.load(export(network)), "cross-entropy", threads=2)
    inputs, labels = network.batch(2)
    session.step(arrays(inputs), labels.numpy())
    for _ in range(2000):
        session.step(arrays(inputs), ints(-100, -100))
    assert np.isfinite(session.read("0.weight")).all()
    assert (np.float32([1e-38]) / np.float32(100)).view(np.int32) > 0


def test_folded_constants_are_computed_as_inputs_are():
    graph = Graph()
    denormal = np.float32([1e-40, -1e-40])
    folded, run = graph.run(graph.node("Log", denormal), graph.node("Log", graph.input(denormal)))
    assert folded.tolist() == run.tolist() == [-np.inf, -np.inf]


def test_sums_of_nothing_overwrite_used_memory():
    graph = Graph()
    a, b = graph.input(normal(4, 3), [4, "k"]), graph.input(normal(3, 4), ["k", 4])
    outputs = graph.node("MatMul", a, b), graph.node("ReduceSum", a, keepdims=0)
    session = abele.Session(graph.model(*outputs))
    assert all(y.all() for y in session.run(graph.feeds).values())
    product, total = session.run([normal(4, 0), normal(0, 4)]).values()
    assert_close(product, np.zeros((4, 4)), 0)
    assert total == 0


def test_a_weight_in_a_constant_node_is_trained():
    graph = Graph()
    w = graph.node("Constant", value=numpy_helper.from_array(normal(3, 4)))
    y = graph.node("MatMul", graph.input(np.ones((2, 3), np.float32)), w)
    session = abele.Session(graph.model(y), y, abele.SGD(lr=1))
    session.step(graph.feeds)
    assert_close(session.read(w), normal(3, 4) - 0.25)
