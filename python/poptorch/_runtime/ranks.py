"""An executor's place among the ranks of a launcher."""

import gc
from typing import NamedTuple

import abele

from ..options import Options
from ..poptorch_core import Error

_MIN_SHARDED_ELEMENTS = 8192


class Ranks(NamedTuple):
    """The fields of the core's options."""

    job: abele.Job = abele.Job()
    stages: int = 1
    shard_from: int = 0

    @property
    def instances(self) -> int:
        return self.job.size // self.stages


_collector = {"phase": "stop"}


def _note_phase(phase: str, _: object) -> None:
    _collector["phase"] = phase


def is_collecting() -> bool:
    """Whether the collector of cycles is at work. It is known once there is a pipeline."""
    return _collector["phase"] == "start"


def _shard_from(options: Options) -> int:
    """Sharded weights imply sharded optimizer state, and that is all that Abele shards."""
    for kind in "optimizer", "weight":
        location = options.TensorLocations.toDict().get(f"location_{kind}", {})
        if location.get("useReplicatedTensorSharding"):
            least = location.get("minElementsForReplicatedTensorSharding", _MIN_SHARDED_ELEMENTS)
            return max(int(least), 1)
    return 0


def find_ranks(options: Options, trains: bool) -> Ranks:
    """Inference needs no other process unless it is a pipeline."""
    own = options.Distributed
    instances, stages = own.numProcesses, own.numStages
    if stages == 1 and (instances == 1 or not trains):
        return Ranks()
    job = abele.join()
    if (job.size, job.rank // stages) != (instances * stages, own.processId):
        each = f", each a pipeline of {stages} ranks" if stages > 1 else ""
        raise Error(
            f"the options name process {own.processId} of {instances} processes{each}, but this is "
            f"rank {job.rank} of {job.size}. Start them with poprun or mpirun, or call "
            "Options.Distributed.disable() to run each on its own."
        )
    if stages > 1 and _note_phase not in gc.callbacks:
        gc.callbacks.append(_note_phase)
    return Ranks(job, stages, _shard_from(options) if trains and instances > 1 else 0)
