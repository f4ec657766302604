"""The calls of `horovod.popart`, on Abele's own ranks. A Horovod rank is an instance."""

import copy
import inspect
from typing import Any

import abele
import popart
import popdist
from popdist.popart import _set_replicas

__all__ = [
    "DistributedTrainingSession",
    "broadcast_weights",
    "init",
    "local_rank",
    "local_size",
    "rank",
    "shutdown",
    "size",
]

init = popdist.init
rank = popdist.getInstanceIndex
size = popdist.getNumInstances
local_rank = popdist.getLocalInstanceIndex


def local_size() -> int:
    """The instances that have a process on this host."""
    return -(-abele.join().local_size // popdist.getNumStages())


def shutdown() -> None:
    """MPI ends with the process."""


class DistributedTrainingSession(popart.TrainingSession):
    """A `TrainingSession` whose replicas are those of all instances."""

    def __init__(self, *args: Any, enableEngineCaching: bool = False, **kwargs: Any) -> None:
        given = inspect.signature(super().__init__).bind(*args, **kwargs)
        legacy = given.arguments.get("legacy", {})
        options = given.arguments.get("userOptions") or legacy.pop("userOption", None)
        options = popart.SessionOptions() if options is None else copy.deepcopy(options)
        if isinstance(options, popart.SessionOptions):
            if enableEngineCaching:
                options.enableEngineCaching = True
            if size() > 1 and not options.enableDistributedReplicatedGraphs:
                _set_replicas(options, options.getGlobalReplicationFactor())
        given.arguments["userOptions"] = options
        super().__init__(*given.args, **given.kwargs)


def broadcast_weights(session: popart.TrainingSession, root_rank: int = 0) -> None:
    """Gives all instances the weights of one."""
    session.broadcastWeights(root_rank)
