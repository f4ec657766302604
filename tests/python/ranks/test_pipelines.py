"""Pipelines across ranks, through the command and `abele`, against one process."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import onnx_models
from onnx_models import assert_same_weights, gpt2, resnet
from rank_kit import FULL_MPICH, mpirun, run_script, train, train_alone
from test_data_parallel import ADAM, BATCHES, FULL, SAMPLES, SGD, SHARDED, reports


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("model", "ranks", "stages", "flags", "family"),
    [
        (resnet, 2, 2, SGD, "openmpi"),
        (resnet, 4, 4, ADAM, "openmpi"),
        (resnet, 4, 2, SGD, "openmpi"),
        (gpt2, 2, 2, ADAM, "openmpi"),
        (gpt2, 4, 4, SGD, "openmpi"),
        (gpt2, 4, 2, ADAM + SHARDED, "openmpi"),
        pytest.param(resnet, 4, 4, SGD, "mpich", marks=FULL),
        pytest.param(gpt2, 4, 2, ADAM + SHARDED, "mpich", marks=FULL),
    ],
)
def test_pipelines_equal_as_many_replicas(tmp_path, model, ranks, stages, flags, family):
    """Micro-batches differ in size, and in the last batch some have no sample."""
    onnx_models.write(model, tmp_path, SAMPLES)
    flags = [*BATCHES, *flags, "--validate", "data.npz", "--accumulation", 4]
    alone = train_alone("alone.onnx", *flags, "--replicas", ranks // stages)
    together = mpirun(ranks, *train("ranks.onnx", *flags, "--stages", stages), family=family)
    assert_same_weights("ranks.onnx", "alone.onnx", "model.onnx")
    assert together.stdout.count("saved") == 1
    assert len(reports(alone.stdout)) >= 8
    np.testing.assert_allclose(reports(together.stdout), reports(alone.stdout), rtol=1e-3)


def test_a_checkpoint_resumes_with_other_stages(tmp_path):
    onnx_models.write(gpt2, tmp_path, SAMPLES)
    flags = ["--batch-size", 10, "--accumulation", 3, *ADAM]
    train_alone("alone.onnx", *flags, "--epochs", 3)
    flags += ["--checkpoint", "state"]
    mpirun(3, *train("first.onnx", *flags, "--stages", 3))
    mpirun(2, *train("second.safetensors", *flags, "--stages", 2, "--epochs", 2, "--resume"))
    train_alone("third.onnx", *flags, "--epochs", 3, "--resume")
    assert_same_weights("third.onnx", "alone.onnx", "model.onnx")
    train_alone("fourth.onnx", "--weights", "second.safetensors", "--lr", 0)
    train_alone("fifth.onnx", *flags[:-2], "--epochs", 2)
    assert_same_weights("fourth.onnx", "fifth.onnx", "model.onnx")


def test_bad_data_in_one_pipeline_stops_all(tmp_path):
    data = onnx_models.write(resnet, tmp_path, 16)
    data["x"][11] = 1e38
    np.savez("data.npz", **data)
    flags = ["--batch-size", 16, "--accumulation", 4, "--stages", 2]
    result = mpirun(4, *train("out.onnx", *flags), check=False)
    assert result.returncode and "the loss is" in result.stderr
    assert not Path("out.onnx").exists()


def test_a_stage_that_leaves_ends_the_job(tmp_path):
    onnx_models.write(gpt2, tmp_path, 8)
    source = """
    session = abele.Session(abele.load("model.onnx"), "cross-entropy", stages=2, accumulation=4)
    def leave(progress):
        assert job.rank == 0
    session.fit("data.npz", epochs=9, accumulate_within=True, callback=leave)
    """
    result = run_script(2, source, tmp_path, check=False)
    assert result.returncode and "AssertionError" in result.stderr


@pytest.mark.parametrize("family", ["openmpi", FULL_MPICH])
def test_sessions(tmp_path, family):
    script = Path(__file__).with_name("stage_checks.py")
    passed = mpirun(4, sys.executable, script, cwd=tmp_path, family=family).stdout.split()
    assert passed == re.findall(r"^def (check_\w+)", script.read_text(), re.MULTILINE)
