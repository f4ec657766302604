"""Profiles from the command, `popart` and `poptorch`."""

import gc
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import popart
import poptorch
from pages import Page, batch, chain, events
from samples import command, execute


def test_the_command_writes_a_page_and_a_trace():
    chain(["first", "second"]).save("model.onnx")
    before = Path("model.onnx").read_bytes()
    shown = command("profile", "model.onnx", "--train", "--output", "report.html").stdout
    assert "report.trace.json" in shown
    page = Page("report.html")
    assert {"first", "second"} < set(page.column("layers", "Layer"))
    assert "Training step" in page.text and "model.onnx" in page.text
    assert "backward" in {event.get("cat") for event in events("report.trace.json")}
    assert Path("model.onnx").read_bytes() == before


def test_the_command_profiles_inference_within_a_budget():
    chain(["first"]).save("model.onnx")
    command("profile", "model.onnx", "--output=a.html", "--trace=b.json", "--memory=400MiB")
    assert sorted(os.listdir()) == ["a.html", "b.json", "model.onnx"]
    assert "Inference" in Page("a.html").text and "GB/s of memory" not in Page("a.html").text


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ([], 2, "needs --output"),
        (["--output", "./model.onnx"], 1, "is the model"),
        (["--output", "a.html", "--trace", "model.onnx"], 1, "is the model"),
        (["--output", "a.html", "--trace", "absent/a.json"], 1, "absent"),
        (["--output", "a.html", "--trace", "a.html"], 1, "cannot both"),
    ],
)
def test_the_command_refuses(flags, status, message):
    chain(["first"]).save("model.onnx")
    before = Path("model.onnx").read_bytes()
    assert message in command("profile", "model.onnx", *flags, status=status).stderr
    assert os.listdir() == ["model.onnx"] and Path("model.onnx").read_bytes() == before


def popart_session(engine_options):
    builder, options = popart.Builder(), popart.SessionOptions()
    x = builder.addInputTensor(popart.TensorInfo("FLOAT", [16, 8]))
    w = builder.addInitializedInputTensor(np.ones((8, 8), np.float32))
    y = builder.aiOnnx.matmul([x, w], "projection")
    options.engineOptions = engine_options
    flow, device = popart.DataFlow(1, [y]), popart.DeviceManager().createCpuDevice()
    session = popart.InferenceSession(builder.getModelProto(), flow, device, userOptions=options)
    session.prepareDevice()
    session.run(popart.PyStepIO({x: batch()[0]}, session.initAnchorArrays()))
    return session


def test_popart_writes_where_the_engine_options_say():
    popart_session({"autoReport.all": "true", "autoReport.directory": "new/folder"})
    assert sorted(os.listdir("new/folder")) == ["inference.html", "inference.trace.json"]
    assert Page("new/folder/inference.html").column("layers", "Layer") == ["projection"]


def test_popart_has_times_in_its_reports_once_it_is_instrumented(monkeypatch):
    off = {"autoReport.all": "false", "autoReport.directory": "folder"}
    assert "profile" not in json.loads(popart_session(off).getExecutionReport())
    monkeypatch.setenv("POPLAR_ENGINE_OPTIONS", '{"debug.instrument": "true"}')
    session = popart_session({})
    [kernel] = json.loads(session.getExecutionReport())["profile"]
    assert (kernel["layer"], kernel["flops"]) == ("projection", 2 * 16 * 8 * 8)
    assert "projection" in session.getSummaryReport()
    assert not os.listdir()
    monkeypatch.setenv("POPLAR_ENGINE_OPTIONS", "debug.instrument")
    with pytest.raises(popart.popart_exception, match="must be a JSON object"):
        popart_session({})


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 8), nn.Sequential(nn.Dropout(), nn.Linear(8, 8)))
        self.heads = nn.ModuleDict({"<b>": nn.Linear(8, 8)})

    def forward(self, x, y):
        x = self.body(x)
        with poptorch.NameScope("top"):
            x = self.heads["<b>"](x)
        return nn.functional.cross_entropy(x, y)


def trained(options, calls):
    torch.manual_seed(0)
    model = poptorch.trainingModel(Classifier(), options.showCompilationProgressBar(False))
    return model, [model(*map(torch.from_numpy, batch())).item() for _ in range(calls)]


def test_poptorch_names_modules_and_changes_no_result():
    model, losses = trained(poptorch.Options().enableProfiling(Path("out")), 3)
    assert "over 1 run after" in Page("out/training.html").text
    model.destroy()
    page = Page("out/training.html")
    assert "over 2 runs after" in page.text
    layers = set(page.column("layers", "Layer"))
    assert {"body.0", "body.1.0", "body.1.1", "top/heads.<b>"} < layers
    assert any(x.startswith("cross_entropy_loss at test_report_ways_in.py:") for x in layers)
    assert "body.0" in {event["name"] for event in events("out/training.trace.json")}
    assert losses == trained(poptorch.Options(), 3)[1]


def test_poptorch_gives_each_model_files_of_its_own():
    def options():
        return poptorch.Options().enableProfiling().modelName("../net")

    models = trained(options(), 1), trained(options().disableModuleNamescope(), 3)
    del models
    gc.collect()
    assert "body.0" in Page("_net.html").column("layers", "Layer")
    second = Page("_net-2.html")
    assert "body.0" not in second.text and "over 2 runs after" in second.text


def test_a_report_that_cannot_be_written_does_not_end_training():
    model, _ = trained(poptorch.Options().enableProfiling("out"), 1)
    os.rename("out", "moved")
    with pytest.warns(RuntimeWarning, match="the profile was not written"):
        assert model(*map(torch.from_numpy, batch())).isfinite()


def test_the_last_calls_are_written_when_the_process_ends():
    program = """
import numpy as np, popart
builder, options = popart.Builder(), popart.SessionOptions()
x = builder.addInputTensor(popart.TensorInfo("FLOAT", [2]))
flow = popart.DataFlow(1, [builder.aiOnnx.exp([x])])
device = popart.DeviceManager().createCpuDevice()
options.engineOptions = {"autoReport.all": "true"}
session = popart.InferenceSession(builder.getModelProto(), flow, device, userOptions=options)
session.prepareDevice()
for _ in range(7):
    session.run(popart.PyStepIO({x: np.ones(2, np.float32)}, session.initAnchorArrays()))
"""
    path = str(Path(popart.__file__).parents[1])
    assert not execute(sys.executable, "-c", program, env={**os.environ, "PYTHONPATH": path}).stderr
    assert "over 6 runs after" in Page("inference.html").text
