"""This process's place in a job that `poprun`, `mpirun` or `srun` has started.

An instance runs its share of the replicas on its share of the data. It is one process or, with
`poprun --stages N`, a pipeline of N, which all have the instance's index.
"""

from collections.abc import Callable, Collection
from typing import ParamSpec, TypeVar

import abele
from abele._launch import launch, number_from

__all__ = [
    "checkNumIpusPerReplica",
    "execute_on_instances",
    "getDeviceId",
    "getInstanceIndex",
    "getLocalInstanceIndex",
    "getNumInstances",
    "getNumIpusPerReplica",
    "getNumLocalReplicas",
    "getNumStages",
    "getNumTotalReplicas",
    "getReplicaIndexOffset",
    "getStageIndex",
    "init",
    "isPopdistEnvSet",
    "isUniformReplicasPerInstance",
    "synchronize",
]

_P = ParamSpec("_P")
_T = TypeVar("_T")

_REPLICAS, _IPUS = "POPDIST_NUM_TOTAL_REPLICAS", "POPDIST_NUM_IPUS_PER_REPLICA"


def init() -> None:
    """Waits for the other processes. Without a launcher it does nothing."""
    abele.join()


def synchronize() -> None:
    """Waits until all processes have called it."""
    abele.join().barrier()


def isPopdistEnvSet() -> bool:
    """Whether a launcher has started this process."""
    return launch().is_launched


def getNumInstances() -> int:
    """How many instances share the data."""
    return launch().instances


def getInstanceIndex() -> int:
    """This instance among all, from 0."""
    return launch().instance


def getLocalInstanceIndex() -> int:
    """Among the instances on this host."""
    own = launch()
    return own.local_rank // own.stages


def getNumStages() -> int:
    """The processes of one instance. This and `getStageIndex` are Abele's additions."""
    return launch().stages


def getStageIndex() -> int:
    """This process within its instance's pipeline, from 0."""
    own = launch()
    return own.rank % own.stages


def getNumTotalReplicas() -> int:
    """The replicas of all instances."""
    instances = getNumInstances()
    total = number_from(_REPLICAS, instances, 1)
    if total % instances:
        raise abele.InvalidError(f"{instances} instances cannot share {total} replicas evenly")
    return total


def getNumLocalReplicas() -> int:
    """The replicas that this instance runs."""
    return getNumTotalReplicas() // getNumInstances()


def getReplicaIndexOffset() -> int:
    """The first replica of this instance."""
    return getInstanceIndex() * getNumLocalReplicas()


def isUniformReplicasPerInstance() -> bool:
    """True: all instances run the same number of replicas."""
    return True


def getNumIpusPerReplica() -> int:
    """What `poprun` was given. It has no effect."""
    return number_from(_IPUS, 1, 1)


def checkNumIpusPerReplica(expected: int) -> bool:
    """False if `poprun` was given another number."""
    return number_from(_IPUS, expected, 1) == expected


def getDeviceId(ipus_per_replica: int | None = None) -> int:
    """Every process has one device, its host."""
    return 0


def execute_on_instances(
    instances: Collection[int], function: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs
) -> _T | None:
    """Calls `function` in these instances, while the others wait."""
    result = function(*args, **kwargs) if getInstanceIndex() in instances else None
    synchronize()
    return result
