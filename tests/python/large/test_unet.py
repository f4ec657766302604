"""Stable Diffusion's UNet, of 860 million weights, and a narrow twin of it."""

import re
import shutil
import sys

import numpy as np
import pytest

import unet_job
from samples import COMMAND, run_for_peak

INPUTS = ("latents", "timestep", "text", "noise")
WEIGHT_BYTES = 4 * 859_520_964

# Each line needs the memory that the one before it has let go of.
LOAD_ELSEWHERE = """
import sys, numpy, onnx, onnxruntime
onnx.checker.check_model(sys.argv[1])
print(sum(len(tensor.raw_data) for tensor in onnx.load(sys.argv[1]).graph.initializer))
print(onnxruntime.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))[1])
"""


@pytest.fixture(scope="module", params=["narrow", pytest.param("real", marks=pytest.mark.full)])
def narrow(request):
    return request.param == "narrow"


@pytest.fixture(scope="module")
def eager(narrow):
    return unet_job.eager(narrow) if narrow else unet_job.in_own_process("eager")


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("side_file", [None, "weights.bin"])
def test_poptorch_trains_it_as_eager_pytorch_does(narrow, eager, side_file, tmp_path):
    if narrow:
        found = unet_job.compile_and_train(unet_job.trainer(narrow, side_file), narrow)
    else:
        found = unet_job.in_own_process("poptorch", *(["--side-file", side_file] * bool(side_file)))
        assert found["peak_bytes"] <= 0.85 * eager["peak_bytes"]
    assert found["losses"] == pytest.approx(eager["losses"], rel=1e-4)
    assert [file.name for file in tmp_path.iterdir()] == [side_file] * bool(side_file)


def test_its_onnx_file_loads_elsewhere_and_trains_within_a_budget(
    narrow, eager, tmp_path, monkeypatch
):
    batch = unet_job.make_batch(narrow)
    np.savez("data.npz", **{name: x.numpy() for name, x in zip(INPUTS, batch, strict=True)})
    if narrow:
        monkeypatch.setenv("ABELE_EXTERNAL_DATA_ABOVE", "1000000")
        unet_job.export(narrow, "unet.onnx")
    else:
        unet_job.in_own_process("poptorch", "--export", "unet.onnx")
    assert (tmp_path / "unet.onnx").stat().st_size < 2**20
    printed, _ = run_for_peak(sys.executable, "-c", LOAD_ELSEWHERE, "unet.onnx", "data.npz")
    size, loss = map(float, printed.split())
    assert size >= (4e6 if narrow else WEIGHT_BYTES)
    assert loss == pytest.approx(eager["losses"][0], rel=1e-4)

    budget = 2**26 if narrow else 6 * 2**30
    printed, peak = run_for_peak(
        *(COMMAND, "train", "unet.onnx", "--data", "data.npz", "--loss", "output_1"),
        *("--optimizer", "adam", "--lr", unet_job.SETTINGS["lr"], "--batch-size", 1),
        *("--epochs", 2, "--memory", "64MiB" if narrow else "6GiB", "--output", "trained.onnx"),
    )
    assert peak <= budget
    by_epoch = dict(re.findall(r"^epoch (\d).* loss (\S+)", printed, re.MULTILINE))
    losses = [float(loss) for loss in by_epoch.values()]
    assert losses == pytest.approx(eager["losses"][:2], abs=1e-3)  # as many digits as it prints
    assert (tmp_path / "trained.onnx").stat().st_size < 2**20
