"""popart, with popdist and horovod.popart, on several ranks against one process."""

import numpy as np
import pytest

import popart
import popart_cases
from onnx_models import weights
from popart_cases import Case, cases, gpt2, options_for, run, run_alone
from rank_kit import assert_like_one_process, launcher_of

launched = launcher_of(popart_cases)


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("ranks", "case"), [(ranks, case) for ranks in (2, 4) for case in cases(ranks)], ids=str
)
def test_ranks_train_as_one_process(launched, ranks, case):
    folder = launched(ranks)
    results = [np.load(folder / f"{case}-{rank}.npz") for rank in range(ranks)]
    assert_like_one_process(results, run_alone(case, ranks), case.stages)
    saved = weights(folder / f"{case}-0-of-{ranks // case.stages}.onnx")
    wanted = weights(f"{case}-0-of-1.onnx")
    assert saved.keys() == wanted.keys()
    for name, value in wanted.items():
        np.testing.assert_allclose(saved[name], value, 1e-4, 2e-5, err_msg=name)


def test_replicas_in_other_processes_need_a_launcher():
    options = options_for(Case(gpt2))
    options.enableDistributedReplicatedGraphs, options.globalReplicationFactor = True, 2
    with pytest.raises(popart.popart_exception, match="number of processes is 1; start them"):
        run(Case(gpt2), options, 1)
