"""A signal ends `abele train` after its step, with a checkpoint that resumes to the same bits."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors

from host_kit import ENDLESS, looping
from samples import COMMAND, blobs, command, mlp

sys.path.append(str(Path(__file__).parents[1] / "ranks"))
from rank_kit import FULL_MPICH, environment, launch, tool

TRAIN = ("train", "model.onnx", "--data", "train.npz", "--output", "out.onnx", "--batch-size", "2")
CLASSIFY = (*TRAIN, "--loss", "cross-entropy")
STEPS_IN_EPOCH = 25


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp(), "model.onnx")
    np.savez("train.npz", **blobs(2 * STEPS_IN_EPOCH))


@contextlib.contextmanager
def training(*words, **options):
    """The process, once it has begun to train for ever."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*words, "--epochs=100000000"], text=True, **pipes, **options) as run:
        try:
            assert run.stdout.readline().startswith("training")
            yield run
        finally:
            run.kill()


def check_resumes(checkpoint, complaint, train, *flags):
    assert sorted(os.listdir()) == sorted(["model.onnx", "train.npz", checkpoint])
    with safetensors.safe_open(checkpoint, "numpy") as file:
        step = int(file.metadata()["steps done"])
    assert f"stopped after step {step}; --resume goes on from '{checkpoint}'" in complaint
    whole = (*CLASSIFY, "--epochs", step // STEPS_IN_EPOCH + 2)
    assert f"resuming after step {step}" in train(*whole, *flags, "--resume").stdout
    resumed = Path("out.onnx").read_bytes()
    train(*whole)
    assert resumed == Path("out.onnx").read_bytes()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("named", [False, True])
def test_a_signal_leaves_a_checkpoint(number, named):
    flags = ["--checkpoint", "run"] if named else []
    with training("env", "--default-signal=HUP", COMMAND, *CLASSIFY, *flags) as run:
        run.send_signal(number)
        complaint = run.communicate()[1]
    assert run.returncode == -number
    check_resumes("run" if named else "out.onnx.ckpt", complaint, command, *flags)


def test_a_run_that_is_not_stopped_leaves_none():
    command(*CLASSIFY, "--epochs", 2)
    assert sorted(os.listdir()) == ["model.onnx", "out.onnx", "train.npz"]


def test_nohup_is_respected():
    with training("nohup", COMMAND, *CLASSIFY) as run:
        run.send_signal(signal.SIGHUP)
        run.send_signal(signal.SIGTERM)
        run.communicate()
    assert run.returncode == -signal.SIGTERM


def test_a_log_that_nobody_reads_is_no_obstacle():
    with training(COMMAND, *CLASSIFY) as run:
        while Path(f"/proc/{run.pid}/stat").read_text().split()[2] != "S":
            time.sleep(0.01)
        run.terminate()
        assert run.wait(60) == -signal.SIGTERM
        check_resumes("out.onnx.ckpt", run.stderr.read(), command)


def test_a_later_signal_ends_a_stuck_run_but_an_echo_does_not():
    onnx.save(looping(), "model.onnx")
    for name, trips in (("train.npz", 1), ("endless.npz", ENDLESS)):
        np.savez(name, x=np.ones((2, 4), np.float32), trips=np.array(trips))
    flags = ("--loss=y", "--validate=endless.npz", "--checkpoint=run", "--checkpoint-steps=1")
    with training(COMMAND, *TRAIN, *flags) as run:
        while not Path("run").exists() and run.poll() is None:
            time.sleep(0.01)
        run.send_signal(signal.SIGINT)
        run.send_signal(signal.SIGTERM)
        with pytest.raises(subprocess.TimeoutExpired):
            run.wait(1)
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == -signal.SIGINT


@pytest.mark.parametrize("family", ["openmpi", FULL_MPICH])
@pytest.mark.parametrize("target", ["launcher", "rank"])
def test_all_ranks_stop_together(family, target, tmp_path_factory):
    note = tmp_path_factory.mktemp("ranks") / "process"
    ranks = ["-n", "2", "sh", "-c", f'echo $$ >> {note}; exec "$0" "$@"', COMMAND]
    variables = environment(OMPI_MCA_odls_base_sigkill_timeout=3 if target == "launcher" else 0)
    with training(tool("mpirun", family), *ranks, *CLASSIFY, env=variables) as run:
        os.kill(int(note.read_text().split()[-1]) if target == "rank" else run.pid, signal.SIGTERM)
        complaint = run.communicate()[1]

    def train(*words):
        return launch(["-n", 2, COMMAND, *words], family=family)

    check_resumes("out.onnx.ckpt", complaint, train)
