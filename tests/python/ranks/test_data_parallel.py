"""The command on several ranks, against one process."""

import re

import numpy as np
import pytest

import onnx_models
from onnx_models import assert_same_weights, gpt2, mlp, resnet
from rank_kit import mpirun, train, train_alone

FULL = pytest.mark.full
# The last batch of an epoch has 3 samples, so that of 4 replicas one has none.
SAMPLES = 23
BATCHES = ["--batch-size", 10, "--epochs", 2, "--seed", 3]
SGD = ["--optimizer", "sgd", "--lr", 0.1]
ADAM = ["--lr", 0.003]
SHARDED = ["--shard-optimizer"]


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def reports(output):
    epochs = " ".join(line for line in output.splitlines() if "validation" in line)
    return np.array(re.findall(r"(?:loss|accuracy) ([0-9.]+)", epochs), float)


@pytest.mark.parametrize(
    ("model", "ranks", "local", "flags", "family"),
    [
        (resnet, 2, 1, SGD, "openmpi"),
        (resnet, 4, 1, ADAM + SHARDED, "openmpi"),
        (gpt2, 4, 1, SGD, "openmpi"),
        (gpt2, 2, 1, ADAM + SHARDED, "openmpi"),
        (
            gpt2,
            2,
            2,
            ["--optimizer", "lamb", "--lr", 0.02, "--accumulation", 2, *SHARDED],
            "openmpi",
        ),
        (gpt2, 2, 1, [*ADAM, *SHARDED, "--offload", "weights,optimizer,accumulators"], "openmpi"),
        pytest.param(resnet, 4, 1, SGD, "mpich", marks=FULL),
        pytest.param(resnet, 2, 2, ADAM + SHARDED, "mpich", marks=FULL),
        pytest.param(gpt2, 2, 1, SGD, "mpich", marks=FULL),
        pytest.param(gpt2, 4, 1, ADAM + SHARDED, "mpich", marks=FULL),
    ],
)
def test_ranks_equal_as_many_replicas(tmp_path, model, ranks, local, flags, family):
    onnx_models.write(model, tmp_path, SAMPLES)
    flags = [*BATCHES, *flags, "--validate", "data.npz"]
    alone = train_alone("alone.onnx", *flags, "--replicas", ranks * local)
    together = mpirun(ranks, *train("ranks.onnx", *flags, "--replicas", local), family=family)
    assert_same_weights("ranks.onnx", "alone.onnx", "model.onnx")
    assert together.stdout.count("saved") == 1
    assert len(reports(alone.stdout)) >= 8
    np.testing.assert_allclose(reports(together.stdout), reports(alone.stdout), rtol=1e-3)


def test_replicas_draw_different_masks(tmp_path):
    """With one sample twice, equal masks would give the update of one replica."""
    data = onnx_models.write(gpt2, tmp_path, 1)
    train_alone("one.onnx", *SGD)
    np.savez("data.npz", **{name: np.repeat(array, 2, 0) for name, array in data.items()})
    train_alone("two.onnx", *SGD, "--replicas", 2)
    one, two = (onnx_models.weights(name)["embedding"] for name in ("one.onnx", "two.onnx"))
    assert np.abs(one - two).max() > 1e-3


@pytest.mark.parametrize("sharding", [[], SHARDED])
def test_the_batch_size_is_global(tmp_path, sharding):
    """Uneven shares and ignored labels included. The weight 'w' fills several buckets."""
    onnx_models.write(mlp, tmp_path, SAMPLES, hidden=20_000)
    flags = [*BATCHES, "--optimizer", "sgd", "--lr", 0.01]
    train_alone("alone.onnx", *flags)
    mpirun(3, *train("ranks.onnx", *flags, *sharding))
    assert_same_weights("ranks.onnx", "alone.onnx", "model.onnx")


def test_a_sharded_checkpoint_resumes_on_other_ranks(tmp_path):
    onnx_models.write(mlp, tmp_path, SAMPLES)
    flags = ["--batch-size", 10, *ADAM]
    train_alone("alone.onnx", *flags, "--epochs", 3)
    flags += [*SHARDED, "--checkpoint", "state"]
    mpirun(3, *train("first.onnx", *flags))
    mpirun(2, *train("second.onnx", *flags, "--epochs", 2, "--resume"))
    train_alone("third.onnx", *flags, "--epochs", 3, "--resume")
    assert_same_weights("third.onnx", "alone.onnx", "model.onnx")
