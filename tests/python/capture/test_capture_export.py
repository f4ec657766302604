"""Captures as ordinary ONNX files."""

import numpy as np
import onnx
import torch
from torch import nn

import abele
from captured import Function, feeds_of, record
from oracles import assert_close, run_onnxruntime


def export(model, x, path):
    captured = record(model, x)
    values = [*captured.weights.values(), *captured.buffers_before.values()]
    captured.export({value.name: value.fetch() for value in values}.get).save(path)
    onnx.checker.check_model(path, full_check=True)
    return abele.load(path)


def test_norms_and_dropout_are_saved_for_inference(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(2, 3, 3),
        nn.BatchNorm2d(3, momentum=0.25),
        nn.Dropout(0.5),
        nn.Flatten(),
        nn.Linear(12, 2),
    )
    x = torch.randn(4, 2, 4, 4)
    model(x)
    saved = export(model, x, tmp_path / "model.onnx")
    (got,) = run_onnxruntime(tmp_path / "model.onnx", feeds_of([x]))
    assert_close(got, model.eval()(x).detach())
    roles = {tensor.name: tensor.role for tensor in saved.stored if tensor.trained}
    assert roles == dict.fromkeys(dict(model.named_parameters()), "weight") | {
        "1.running_mean": "statistic",
        "1.running_var": "statistic",
    }
    (norm,) = (n for n in onnx.load(tmp_path / "model.onnx").graph.node if "Norm" in n.op_type)
    assert onnx.helper.get_node_attr_value(norm, "momentum") == 0.75


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (x > 0).float()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / (1 + ctx.saved_tensors[0].abs()) ** 2


def test_a_custom_backward_is_kept_and_other_runtimes_pass_over_it(tmp_path):
    torch.manual_seed(0)
    model = Function(lambda w, x: Spike.apply(x @ w), torch.randn(3, 5))
    for exported_batch in (1, 4):
        x = torch.randn(exported_batch, 3)
        saved = export(model, x, tmp_path / "model.onnx")
        assert_close(run_onnxruntime(tmp_path / "model.onnx", feeds_of([x]))[0], model(x).detach())
        x = torch.randn(7, 3)
        (wanted,) = torch.autograd.grad(model(x).sum(), model.weights[0])
        got = abele.Session(saved, "output").gradients(x.numpy(), ["weights.0"])["weights.0"]
        assert np.abs(got).min() > 0
        assert_close(got, wanted)
