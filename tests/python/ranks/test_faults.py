"""Jobs that go wrong end with a message. `launch` fails any that hangs."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import onnx_models
from onnx_models import assert_same_weights, mlp
from rank_kit import FULL_MPICH, environment, launch, mpirun, run_script, tool, train, train_alone


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_bad_data_on_one_rank_ends_all(tmp_path):
    data = onnx_models.write(mlp, tmp_path, 16)
    data["x"][11, 3], data["y"][11] = np.nan, 0
    np.savez("data.npz", **data)
    result = mpirun(2, *train("out.onnx", "--batch-size", 4), check=False)
    assert result.returncode == 1
    assert result.stderr.count("sample 11 of array 'x' holds NaN") == 2
    assert not Path("out.onnx").exists()


def test_a_rank_that_cannot_start_ends_all(tmp_path):
    onnx_models.write(mlp, tmp_path, 16)
    good = train("out.onnx")
    bad = ["missing.onnx" if word == "model.onnx" else word for word in good]
    result = launch(["-n", 1, *good, ":", "-n", 1, *bad], check=False)
    assert result.returncode != 0
    assert "rank 1 has left the job while rank 0 waits for it" in result.stderr
    assert result.stderr.count("missing.onnx") == 2
    assert not Path("out.onnx").exists()


def test_no_module_or_the_wrong_one_trains_nothing(tmp_path):
    onnx_models.write(mlp, tmp_path, 16)
    for launcher in ({"PMI_SIZE": 2}, {"SLURM_STEP_NUM_TASKS": 2}, {"OMPI_COMM_WORLD_SIZE": 2}):
        variables = environment(ABELE_MPI_PATH=tmp_path, **launcher)
        result = subprocess.run(train("out.onnx"), env=variables, capture_output=True, text=True)
        assert result.returncode == 1
        assert "build it with: " in result.stderr
    tool("mpicc")
    shutil.copy(Path(train("")[0]).parent / "abele-mpi1-openmpi.so", "abele-mpi1-mpich.so")
    variables = environment(ABELE_MPI_PATH=tmp_path, PMI_SIZE=2)
    result = subprocess.run(train("out.onnx"), env=variables, capture_output=True, text=True)
    assert "was built for another MPI; build it with: " in result.stderr
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize("family", ["openmpi", FULL_MPICH])
def test_the_last_checkpoint_of_a_killed_job_resumes(tmp_path, family):
    onnx_models.write(mlp, tmp_path, 24)
    source = """
    import os, signal
    def die(progress):
        if job.rank == 1 and progress.step == 5:
            os.kill(os.getpid(), signal.SIGKILL)
    session = abele.Session(abele.load("model.onnx"), "cross-entropy", shard_optimizer=True)
    session.fit("data.npz", epochs=3, batch_size=4, progress=False, callback=die,
                checkpoint="state", checkpoint_steps=2)
    """
    assert run_script(2, source, tmp_path, family=family, check=False).returncode != 0
    flags = ["--epochs", 3, "--batch-size", 4]
    resumed = train_alone("resumed.onnx", *flags, "--checkpoint", "state", "--resume")
    assert "resuming after step 4" in resumed.stdout
    train_alone("alone.onnx", *flags)
    assert_same_weights("resumed.onnx", "alone.onnx", "model.onnx")


@pytest.mark.full
def test_a_rank_that_fails_does_not_wait_for_busy_ones(tmp_path):
    source = "import time; time.sleep(1000) if job.rank == 0 else 1 / 0"
    result = run_script(2, source, tmp_path, check=False)
    assert result.returncode != 0
    assert "ZeroDivisionError" in result.stderr
