"""Outputs and gradients of well-known architectures, from both of PyTorch's exporters."""

import pytest
import torch

import abele
from model_twins import Twins, assert_like_onnxruntime, assert_same_outputs, export
from model_zoo import NETWORKS, REAL, Network
from program_layers import count_layers

CONVOLUTIONAL = ["narrow-resnet18", "resnet50", "mobilenet-v2", "mobilenet-v3"]
ENCODERS = ["bert", "distilbert", "roberta", "vit"]
OTHERS = ["gpt2", "eager-gpt2", "t5", "whisper-encoder", "unet", "lstm"]
# The newer exporter takes seconds for each model, so most of its runs are in the full suite.
QUICK = {
    ("bert", "dynamo", 18),
    ("mobilenet-v3", "dynamo", 21),
    ("vit", "dynamo", 23),
    ("gpt2", "dynamo", 18),
    ("whisper-encoder", "dynamo", 18),
}
# The layers that each network holds, however they are written.
LAYERS = {name: {"attention": 2, "gelu": 2, "norm": 5} for name in [*ENCODERS, *OTHERS[:2]]} | {
    "t5": {"attention": 6},
    "whisper-encoder": {"attention": 2, "gelu": 4, "norm": 5},
    "unet": {"attention": 2, "gelu": 1, "norm": 19},
    "lstm": {},
}


def exports(names, script_opsets, dynamo_opsets=(18, 21, 23)):
    versions = [*(("script", v) for v in script_opsets), *(("dynamo", v) for v in dynamo_opsets)]
    rows = [(name, *version) for name in names for version in versions]
    quick = QUICK | {(name, "script", v) for name in names for v in script_opsets[::2]}
    params = [pytest.param(*row, marks=[] if row in quick else pytest.mark.full) for row in rows]
    return pytest.mark.parametrize(("name", "exporter", "opset"), params)


@exports(CONVOLUTIONAL, [11, 14, 20])
def test_convolutional_networks(name, exporter, opset):
    network, dtype = NETWORKS[name], torch.float64  # in which no rounding crosses a kink
    twins = Twins(export(network, exporter, opset, dtype=dtype), network.module(dtype), lr=0)
    assert_same_outputs(twins.session, network.module(dtype), network.batch(3, 0, dtype)[0], 1e-6)
    twins.assert_same_gradients(*network.batch(4, 0, dtype), tolerance=1e-5)


@exports(CONVOLUTIONAL, [17])
def test_batch_norms_folded_by_the_exporter(name, exporter, opset):
    network = NETWORKS[name]
    file, (inputs, _) = export(network, exporter, opset, fold=True), network.batch(3)
    assert_same_outputs(abele.Session(abele.load(file)), network.module(), inputs)
    assert_like_onnxruntime(file, inputs)


def may_fold(name, exporter):
    """The newer exporter would fold T5's table of relative positions away."""
    return (name, exporter) != ("t5", "dynamo")


def check_network(name, exporter, opset):
    network = NETWORKS[name]
    file = export(network, exporter, opset, fold=may_fold(name, exporter))
    inputs, _ = network.batch(3)
    assert_like_onnxruntime(file, inputs)
    twins = Twins(file, network.module(), lr=0)
    assert_same_outputs(twins.session, network.module(), inputs)
    assert count_layers(twins.session) == LAYERS[name]
    twins.assert_same_gradients(*network.batch(5))


@exports(ENCODERS, [14, 17, 20])
def test_encoders(name, exporter, opset):
    check_network(name, exporter, opset)


@exports(OTHERS, [14, 20], [18, 23])
def test_language_speech_and_diffusion_models(name, exporter, opset):
    check_network(name, exporter, opset)


@pytest.mark.full
@pytest.mark.parametrize(("exporter", "opset"), [("script", 17), ("dynamo", 18)])
@pytest.mark.parametrize("name", REAL)
def test_real_sizes(name, exporter, opset):
    network, export_once = Network(*REAL[name], noise=0.005), export.__wrapped__
    file = export_once(network, exporter, opset, fold=may_fold(name, exporter))
    assert_like_onnxruntime(file, network.batch(1)[0])
    dtype = torch.float64 if name in CONVOLUTIONAL else torch.float32
    if name in CONVOLUTIONAL:
        file = export_once(network, exporter, opset, dtype=dtype)
    twins = Twins(file, network.module(dtype), lr=0)
    twins.assert_same_gradients(*network.batch(2, 0, dtype))


@pytest.mark.full
@pytest.mark.parametrize("name", ENCODERS)
def test_encoders_that_the_exporter_left_unoptimised(name):
    network = NETWORKS[name]
    twins = Twins(export(network, "dynamo", 18), network.module(), lr=0)
    twins.assert_same_gradients(*network.batch(5))


@pytest.mark.parametrize("name", ["mlp", "mobilenet-v3", "bert"])
def test_float16_models_run_and_train(name):
    network = NETWORKS[name]
    model = abele.load(export(network, dtype=torch.float16))
    session = abele.Session(model, "cross-entropy", abele.SGD(lr=0.1))
    inputs, labels = network.batch(6)
    assert_same_outputs(session, network.module(), inputs, 1e-2)
    losses = [session.step([x.numpy() for x in inputs], labels.numpy()) for _ in range(10)]
    assert losses[-1] < 0.95 * losses[0]


@pytest.mark.parametrize(("name", "opset"), [("bert", 11), ("roberta", 12), ("bert", 13)])
def test_encoders_in_the_oldest_opsets(name, opset):
    check_network(name, "script", opset)
