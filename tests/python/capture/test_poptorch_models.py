"""Whole models through poptorch: they follow eager PyTorch, and export to ordinary ONNX."""

import copy
import subprocess

import numpy as np
import pytest
import torch

import abele
import poptorch
import torch_zoo
from oracles import assert_close, run_onnxruntime
from samples import COMMAND


def options():
    return poptorch.Options().showCompilationProgressBar(False)


def count_captures(model):
    captures = []
    model.register_forward_pre_hook(lambda *_: captures.extend([1] * poptorch.isRunningOnIpu()))
    return captures


# Rounding flips ReLUs before batch norms of few elements, and then two float32 runs part too.
WIDE = {"resnet18", "mobilenet"}


@pytest.mark.parametrize("name", torch_zoo.ZOO)
def test_five_steps_follow_eager_pytorch(name):
    model, make_batch = torch_zoo.load(name)
    if name in WIDE:
        model.double()
    for module in model.modules():
        if hasattr(module, "eps"):  # ONNX keeps it as float32, which MobileNet amplifies
            module.eps = float(np.float32(module.eps))
    twin, start = copy.deepcopy(model), copy.deepcopy(model.state_dict())
    settings = {"lr": 0.01, "momentum": 0.9, "weight_decay": 0.01}
    eager = torch.optim.SGD(twin.parameters(), **settings)
    trainer = poptorch.trainingModel(
        model, options(), poptorch.optim.SGD(model.parameters(), **settings)
    )
    for _ in range(5):
        batch = [x.double() if name in WIDE and x.is_floating_point() else x for x in make_batch()]
        eager.zero_grad()
        wanted = twin(*batch)[0]
        wanted.backward()
        eager.step()
        assert trainer(*batch)[0].item() == pytest.approx(wanted.item(), rel=1e-4)
    moved = {
        key: value - start[key] for key, value in twin.state_dict().items() if ".mem" not in key
    }
    largest = max(float(moved[key].abs().max()) for key, _ in twin.named_parameters())
    for key, change in moved.items():
        assert_close(model.state_dict()[key] - start[key], change, 1e-3, key, largest / 10)


@pytest.mark.parametrize("name", torch_zoo.ZOO)
def test_an_export_gives_the_same_outputs_in_onnxruntime(name, tmp_path):
    model, make_batch = torch_zoo.load(name)
    batch = make_batch()
    runner = poptorch.inferenceModel(model.eval(), options())
    got = runner(*batch)
    runner.exportOnnx(tmp_path / "model.onnx")
    names = [port.name for port in abele.load(tmp_path / "model.onnx").inputs]
    feeds = {name: x.numpy() for name, x in zip(names, batch, strict=True)}
    saved = run_onnxruntime(tmp_path / "model.onnx", feeds)
    for own, other, wanted in zip(got, saved, model(*batch), strict=True):
        assert_close(own, wanted.detach(), 1e-4)
        assert_close(other, wanted.detach(), 1e-4)


def test_the_exported_spiking_network_goes_on_learning(tmp_path):
    model, _ = torch_zoo.load("snn")
    labels = torch.randint(10, (300,))
    x = torch.randn(10, 1, 20)[labels] + torch.randn(300, 6, 20) / 2
    trainer = poptorch.trainingModel(model, options())
    trainer(labels[:8], x[:8])
    trainer.exportOnnx(tmp_path / "snn.onnx")
    names = [port.name for port in abele.load(tmp_path / "snn.onnx").inputs]
    np.savez(tmp_path / "data.npz", **dict(zip(names, (labels.numpy(), x.numpy()), strict=True)))
    arguments = (
        "train snn.onnx --data data.npz --loss output_0 --lr 0.01 --epochs 10 --output out.onnx"
    )
    subprocess.run([COMMAND, *arguments.split()], cwd=tmp_path, check=True, capture_output=True)

    def accuracy(path):
        parts = zip(labels[:296].split(8), x[:296].split(8), strict=True)
        feeds = [dict(zip(names, (y.numpy(), part.numpy()), strict=True)) for y, part in parts]
        counts = np.concatenate([run_onnxruntime(path, feed)[1] for feed in feeds[:10]])
        return (counts.argmax(1) == labels[:80].numpy()).mean()

    assert accuracy(tmp_path / "snn.onnx") < 0.4 < 0.9 < accuracy(tmp_path / "out.onnx")


@pytest.mark.parametrize("layerdrop", [0, 1e-9])
def test_whisper_is_captured_once_in_a_hundred_batches(layerdrop):
    model, make_batch = torch_zoo.load("whisper")
    model.net.model.encoder.layerdrop = model.net.model.decoder.layerdrop = layerdrop
    captures, trainer = count_captures(model), poptorch.trainingModel(model, options())
    assert len({trainer(*make_batch())[0].item() for _ in range(100)}) == 100
    assert len(captures) == 1


def test_an_unpadded_batch_does_not_drop_the_mask_of_a_padded_one():
    model, make_batch = torch_zoo.load("bert")
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    captures, runner = count_captures(model), poptorch.inferenceModel(model.eval(), options())
    for padded in [False, True] * 3:
        labels, ids, mask = make_batch()
        mask = mask if padded else torch.ones_like(mask)
        assert_close(runner(labels, ids, mask)[1], model(labels, ids, mask)[1].detach(), 1e-4)
    assert len(captures) == 2
