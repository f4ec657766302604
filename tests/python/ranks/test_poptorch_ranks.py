"""poptorch on several ranks, against one process with as many replicas."""

import numpy as np
import pytest

import popdist.poptorch
import poptorch
import poptorch_cases
from poptorch_cases import cases, run_alone
from rank_kit import assert_like_one_process, launcher_of

launched = launcher_of(poptorch_cases)


@pytest.mark.parametrize(
    ("ranks", "case"), [(ranks, case) for ranks in (2, 4) for case in cases(ranks)], ids=str
)
def test_ranks_train_as_one_process(launched, ranks, case):
    results = [np.load(launched(ranks) / f"{case}-{rank}.npz") for rank in range(ranks)]
    assert_like_one_process(results, run_alone(case, ranks), case.stages)


def test_the_data_loader_gives_each_process_its_share(launched):
    shares = [np.load(launched(2) / f"rows-{rank}.npy") for rank in range(2)]
    assert [len(share) for share in shares] == [12, 12]
    assert sorted(np.concatenate(shares)) == list(range(24)) != list(np.concatenate(shares))


def test_options_follow_the_launcher(monkeypatch):
    given = {"PMI_SIZE": 6, "PMI_RANK": 3, "ABELE_STAGES": 2, "POPDIST_NUM_TOTAL_REPLICAS": 12}
    for name, value in given.items():
        monkeypatch.setenv(name, str(value))
    options = popdist.poptorch.Options(ipus_per_replica=2).clone()
    own = options.Distributed
    assert (own.processId, own.numProcesses, own.numStages) == (1, 3, 2)
    assert options.replication_factor == 4
    alone = poptorch.Options().Distributed.disable()
    assert (alone.processId, alone.numProcesses, alone.numStages) == (0, 1, 1)
    with pytest.raises(AssertionError, match="6 ranks cannot form pipelines of 4"):
        poptorch.Options().Distributed.pipelineStages(4)


@pytest.mark.parametrize(
    "call",
    [
        "replicationFactor(2)",
        "useIpuId(0)",
        "Distributed.configureProcessId(0, 2)",
        "Distributed.setEnvVarNames('A', 'B')",
        "Distributed.disable()",
    ],
)
def test_popdists_options_refuse_what_the_launcher_sets(call):
    options = popdist.poptorch.Options()
    assert (options.Distributed.numProcesses, options.replication_factor) == (1, 1)
    message = f"Cannot call `{call.partition('(')[0]}` with popdist.poptorch.Options"
    with pytest.raises(RuntimeError, match=message):
        eval(f"options.{call}", {"options": options})
