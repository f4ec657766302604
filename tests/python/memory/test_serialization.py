"""Slices of the batch and serialized matmuls save memory, and give the plain run's weights."""

import numpy as np
import pytest

import abele
from deep_models import Layers, assert_same_weights, convnet, labelled, trained, transformer
from oracles import Graph, assert_close, normal


def test_four_slices_cut_a_deep_transformer_three_times():
    net, batch = transformer(24, dropout=0.1), labelled(16, 32, 16)
    (whole, wanted), (sliced, got) = trained(net, batch), trained(net, batch, batch_slices=4)
    assert (whole.batch_slices, sliced.batch_slices) == (1, 4)
    assert 3 * sliced.activation_bytes <= whole.activation_bytes
    assert_same_weights(got, wanted)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_slices": 3},
        {"batch_slices": 100},
        {"batch_slices": 2, "recompute": "segments"},
        {"batch_slices": 2, "accumulation": 2},
        {"batch_slices": 2, "max_grad_norm": 0.1},
        {"batch_slices": 2, "offload": "optimizer"},
    ],
)
@pytest.mark.parametrize("kind", ["transformer", "convnet"])
def test_uneven_slices_with_other_options(kind, options):
    net, batch = (
        (transformer(3, dropout=0.2), labelled(7, 32, 16))
        if kind == "transformer"
        else (convnet(6), labelled(7, 8, 12, 12))
    )
    whole, wanted = trained(net, batch, **{**options, "batch_slices": 1})
    sliced, got = trained(net, batch, **options)
    assert sliced.batch_slices == min(options["batch_slices"], 7)
    assert sliced.activation_bytes < 0.75 * whole.activation_bytes
    assert_same_weights(got, wanted)


def test_ignored_labels_count_over_the_whole_batch():
    net, (x, labels) = transformer(2), labelled(8, 32, 16)
    labels[:3] = -100
    (_, wanted), (plan, got) = (trained(net, (x, labels), batch_slices=n) for n in (1, 4))
    assert plan.batch_slices == 4
    assert_same_weights(got, wanted)


@pytest.mark.filterwarnings("ignore:the batch is not sliced")
def test_a_batch_norm_sees_the_whole_batch():
    net, batch = convnet(4, batch_norm=True), labelled(8, 8, 8, 8)
    (whole, wanted), (sliced, got) = trained(net, batch), trained(net, batch, batch_slices=4)
    assert sliced.activation_bytes <= whole.activation_bytes
    assert_same_weights(got, wanted)


def test_slices_that_would_cost_memory_are_left_out_with_a_warning():
    with pytest.warns(RuntimeWarning, match="the batch is not sliced"):
        plan, _ = trained(transformer(2, 64), labelled(2, 2, 64), batch_slices=2)
    assert plan.batch_slices == 1


def attending(time_first, mask_first):
    """Slices along its time axis save only a little."""
    net, shape = Layers(), [64, 32, 4] if time_first else [32, 64, 4]
    feeds = {"x": normal(*shape), "mask": normal(64, 64)}
    for name in sorted(feeds, reverse=not mask_first):
        net.model.add_input(name, np.float32, feeds[name].shape)
    x = net.node("Transpose", "x", perm=[1, 0, 2]) if time_first else "x"
    for _ in range(4):
        x = net.dense(x, 4, 4)
        scores = net.node("MatMul", x, net.node("Transpose", x, perm=[0, 2, 1]))
        x = net.node("MatMul", net.node("Sigmoid", net.node("Add", scores, "mask")), x)
        x = net.node("Tanh", x)
    return net.finish(x).model, feeds


@pytest.mark.parametrize(("time_first", "mask_first"), [(True, False), (False, True), (True, True)])
def test_the_samples_are_found_wherever_they_lie(time_first, mask_first):
    model, feeds = attending(time_first, mask_first)
    whole, sliced = (abele.Session(model, "y", batch_slices=n) for n in (1, 4))
    assert 3 * sliced.compile(feeds).activation_bytes <= whole.compile(feeds).activation_bytes
    assert sliced.step(feeds) == pytest.approx(whole.step(feeds), abs=1e-5)


def test_inference_in_slices():
    model, (x, _) = transformer(2).model, labelled(8, 32, 16)
    whole, sliced = (abele.Session(model, batch_slices=n) for n in (1, 4))
    assert 3 * sliced.compile(x).activation_bytes <= whole.compile(x).activation_bytes
    np.testing.assert_allclose(sliced.run(x)["y"], whole.run(x)["y"], atol=1e-5)


def serialized(mode, factor=4):
    return {"__serialize_matmul_mode": mode, "__serialize_matmul_factor": factor}


def classifier(marks):
    """Its loss is the tensor y."""
    net = Layers()
    net.model.add_input("x", np.float32, [250, 8])
    net.model.add_input("labels", np.int64, [250])
    logits = net.dense(net.node("Tanh", net.dense("x", 8, 8)), 8, 500, **marks)
    return net.finish(net.node("SoftmaxCrossEntropyLoss", logits, "labels"))


@pytest.mark.parametrize("mode", ["input_channels", "reducing_dim", "output_channels"])
def test_a_serialized_projection_onto_many_classes(mode):
    batch, found = labelled(250, 8), []
    for net in (classifier({}), classifier(serialized(mode))):
        session = abele.Session(net.model, "y", abele.SGD(lr=0.5))
        size = session.compile(batch).activation_bytes
        session.step(batch)
        found.append((size, np.concatenate([session.read(name).ravel() for name in net.weights])))
    assert found[1][0] * (3 if mode == "input_channels" else 1) <= found[0][0]
    assert_same_weights(found[1][1], found[0][1])


def test_a_serialized_wide_layer_is_never_there_whole():
    def wide(marks):
        net = Layers()
        net.model.add_input("x", np.float32, [64, 8])
        hidden = net.node("Relu", net.dense("x", 8, 1001, **marks))
        return abele.Session(net.finish(net.dense(hidden, 1001, 8)).model)

    (x, _), whole, pieces = labelled(64, 8), wide({}), wide(serialized("output_channels"))
    assert 3 * pieces.compile(x).activation_bytes <= whole.compile(x).activation_bytes
    np.testing.assert_allclose(pieces.run(x)["y"], whole.run(x)["y"], atol=1e-5)


@pytest.mark.parametrize(
    ("images", "mixes", "slices"), [(11, False, 11), (3, False, 1), (11, True, 1)]
)
def test_large_images_are_run_in_slices_unasked(images, mixes, slices):
    graph = Graph()
    x = graph.input(normal(images, 4, 192, 192))
    wide = graph.node("Relu", graph.node("Conv", x, normal(48, 4, 1, 1)))
    if mixes:
        wide = graph.node("Softmax", wide, axis=0)
    model = graph.model(y := graph.node("Conv", wide, normal(4, 48, 3, 3), strides=[2, 2]))
    unasked, whole = abele.Session(model), abele.Session(model, disabled_passes="slice")
    assert unasked.compile(graph.feeds).batch_slices == slices
    assert whole.compile(graph.feeds).batch_slices == 1
    assert_close(unasked.run(graph.feeds)[y], whole.run(graph.feeds)[y])
