"""Each rank stays within a memory budget."""

import re

import numpy as np
import pytest

from onnx_models import Draft, write
from rank_kit import mpirun, train
from samples import WAITER

BUDGET_MIB = 60


def wide(path, samples):
    """With Adam's moments and the gradients, its state is twice the budget."""
    d, x = Draft(), "x"
    for _ in range(20):
        x = d("Tanh", d("MatMul", x, d.weight(640, 640, spread=0.04)))
    d.save(path, 1, [640], x)
    return {"x": d.random.normal(size=(samples, 640)), "y": np.arange(samples)}


@pytest.mark.full
@pytest.mark.parametrize("flags", [["--shard-optimizer"], ["--stages", 2]], ids=str)
def test_training_and_resuming_fit_the_budget(tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    write(wide, tmp_path, 8)
    flags = [*flags, "--memory", f"{BUDGET_MIB}MiB", "--checkpoint", "state"]
    for more in [], ["--resume", "--epochs", 2]:
        done = mpirun(2, *WAITER, *train("out.onnx", *flags, *more))
        peaks = [int(peak) >> 20 for peak in re.findall(r"peak (\d+)", done.stdout)]
        assert len(peaks) == 2
        assert max(peaks) < BUDGET_MIB
        assert float(re.search(r"in ([\d.]+) MiB of memory", done.stdout)[1]) < min(peaks)
