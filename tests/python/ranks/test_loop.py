"""Schedules, early stopping, fresh weights and loaders on several ranks, against one process."""

import json
from pathlib import Path

import numpy as np
import pytest

import abele
import onnx_models
from onnx_models import assert_same_weights, gpt2, mlp, resnet
from rank_kit import mpirun, run_script, train, train_alone

RUN = "--batch-size 8 --optimizer sgd --momentum 0.9 --lr 0.1 --weight-decay 0.01 --clip-norm 1"
LOOP = "--reinit --warmup 2 --schedule step --step-size 2 --validate held_out.npz --patience 2"


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def epochs_in(log):
    lines = [json.loads(line) for line in Path(log).read_text().splitlines()]
    return [(line["best_epoch"], line["validation_loss"]) for line in lines if "best_epoch" in line]


@pytest.mark.parametrize(
    ("model", "together", "alone"),
    [
        (resnet, "--shard-optimizer", "--replicas 2"),
        (gpt2, "--stages 2 --accumulation 2", "--accumulation 2"),
    ],
)
def test_ranks_stop_early_and_resume_as_one_process(tmp_path, model, together, alone):
    data = onnx_models.write(model, tmp_path, 24)
    # Training never sees the class that is held out, so each epoch is worse than the last.
    np.savez("data.npz", **data | {"y": data["y"] % 2})
    np.savez("held_out.npz", **data | {"y": np.full_like(data["y"], 2)})
    flags = f"{RUN} {LOOP}".split()
    train_alone("alone.onnx", *flags, *alone.split(), "--epochs", 9, "--log", "alone.log")
    wanted = epochs_in("alone.log")
    assert wanted[-1][0] < len(wanted) == 3

    flags += [*together.split(), "--log", "ranks.log", "--checkpoint", "run.ckpt"]
    mpirun(2, *train("whole.onnx", *flags, "--epochs", 9))
    assert_same_weights("whole.onnx", "alone.onnx", "model.onnx")
    mpirun(2, *train("resumed.onnx", *flags, "--epochs", 2))
    mpirun(2, *train("resumed.onnx", *flags, "--epochs", 9, "--resume"))
    assert Path("resumed.onnx").read_bytes() == Path("whole.onnx").read_bytes()
    np.testing.assert_allclose(epochs_in("ranks.log"), wanted, 1e-4)


def test_each_rank_loads_its_own_batches(tmp_path):
    """Rank 1 runs out first. Then its loader fails, and then the stages of a pipeline disagree."""
    data = onnx_models.write(mlp, tmp_path, 20)
    source = """
        import pytest
        data = np.load("data.npz")
        rows = [[(0, 5), (8, 12), (16, 20)], [(5, 8), (12, 16)]][job.rank]
        batches = [(data["x"][a:b], data["y"][a:b]) for a, b in rows]
        model, sgd = abele.load("model.onnx"), abele.SGD(lr=0.1)
        session = abele.Session(model, "cross-entropy", sgd)
        history = session.fit(batches, validation=batches, epochs=2, schedule="cosine")
        np.savez(f"rank{job.rank}", w=session.read("w"), loss=history[-1].validation.loss)

        def failing():
            yield batches[0]
            yield batches[1 if job.rank == 0 else 9]

        with pytest.raises(IndexError if job.rank else abele.InvalidError):
            session.fit(failing(), checkpoint="run.ckpt")
        session.load_checkpoint("run.ckpt")
        with pytest.raises(abele.InvalidError, match="the batch of a pipeline"):
            same_shape = [(data["x"][job.rank :][:4], data["y"][:4])]
            abele.Session(model, "cross-entropy", sgd, stages=2).fit(same_shape)
    """
    run_script(2, source, tmp_path)
    session = abele.Session(abele.load("model.onnx"), "cross-entropy", abele.SGD(lr=0.1))
    options = {"epochs": 2, "schedule": "cosine", "batch_size": 8, "shuffle": False}
    history = session.fit(data, validation=data, progress=False, **options)
    for rank in range(2):
        got = np.load(f"rank{rank}.npz")
        np.testing.assert_allclose(got["w"], session.read("w"), atol=1e-6)
        assert got["loss"] == pytest.approx(history[-1].validation.loss, rel=1e-5)
