"""Transformers that ONNX Runtime's optimiser has fused, against their unoptimised selves."""

import collections

import numpy as np
import onnx
import pytest
from onnxruntime.transformers import optimizer

import abele
from model_twins import arrays, export
from model_zoo import NETWORKS
from oracles import assert_close, run_onnxruntime


def step(file, inputs, target):
    """The loss, and the pair of value and gradient of each weight."""
    model = abele.load(file)
    session = abele.Session(model, "cross-entropy", abele.SGD(lr=0))
    names = [stored.name for stored in model.stored if stored.role == "weight"]
    for name in names:
        session.watch_gradient(name)
    loss = session.step(arrays(inputs), target.numpy())
    return loss, [(session.read(name), session.gradient(name)) for name in names]


BERT = {"SkipLayerNormalization": 4, "BiasGelu": 2, "EmbedLayerNormalization": 1}


@pytest.mark.parametrize(
    ("name", "kind", "multi_head", "fused"),
    [
        ("bert", "bert", False, BERT | {"Attention": 2}),
        ("bert", "bert", True, BERT | {"MultiHeadAttention": 2}),
        ("eager-gpt2", "gpt2", False, {"SkipLayerNormalization": 4, "FastGelu": 2}),
    ],
)
def test_outputs_and_gradients(name, kind, multi_head, fused):
    network, options = NETWORKS[name], optimizer.FusionOptions(kind)
    options.use_multi_head_attention = multi_head
    file = export(network, "script", 17, fold=True)
    model = optimizer.optimize_model(onnx.load_from_string(file), kind, 4, 32, options, 0).model
    assert collections.Counter(node.op_type for node in model.graph.node if node.domain) == fused
    inputs, target = network.batch(3)
    loss, weights = step(model.SerializeToString(), inputs, target)
    plain_loss, plain_weights = step(file, inputs, target)
    assert_close(loss, plain_loss)

    wanted = {value.tobytes(): gradient for value, gradient in plain_weights}
    for value, gradient in weights:
        parts = 1 if value.tobytes() in wanted else 3  # queries, keys and values side by side
        want = [wanted.pop(part.tobytes()) for part in np.split(value, parts, -1)]
        assert_close(gradient, np.concatenate(want, -1), 1e-4, floor=0.01)
    assert not wanted

    types = [
        onnx.helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type)
        for x in model.graph.input
    ]
    feeds = {
        x.name: y.astype(t)
        for x, y, t in zip(model.graph.input, arrays(inputs), types, strict=True)
    }
    got = abele.Session(abele.load(model.SerializeToString())).run(feeds)["output"]
    assert_close(got, run_onnxruntime(model, feeds)[0], 1e-4)
