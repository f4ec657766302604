"""A session's place among the ranks of a launcher."""

from typing import NamedTuple

import abele
from abele._launch import launch

from ._enums import ReplicatedTensorSharding, VirtualGraphMode
from ._errors import popart_exception
from ._logging import warn
from ._memory_options import location_settings
from ._options import SessionOptions


class Ranks(NamedTuple):
    """The fields of the core's options. `job` is this process alone unless the options ask."""

    job: abele.Job = abele.Job()
    stages: int = 1
    shard_from: int = 0


def _has_stages(options: SessionOptions) -> bool:
    placed = options.virtualGraphMode in (VirtualGraphMode.Manual, VirtualGraphMode.Auto)
    return bool(options.enablePipelining or options.enableVirtualGraphs or placed)


def _shard_from(options: SessionOptions) -> int:
    """Sharded weights imply sharded optimizer state, and that is all that Abele shards."""
    weights, state, *_ = location_settings(options)
    for settings in state, weights:
        if settings.location.replicatedTensorSharding == ReplicatedTensorSharding.On:
            return max(int(settings.minElementsForReplicatedTensorSharding), 1)
    return 0


def _of_one_instance(options: SessionOptions, training: bool) -> Ranks:
    own = launch()
    if own.stages > 1:
        job = abele.join()
        return Ranks(job if own.instances == 1 else job.split(own.instance), own.stages)
    if own.size > 1 and training and _has_stages(options):
        return Ranks(abele.join(), own.size)
    if own.size > 1 and training and own.rank == 0:
        warn(
            f"each of the {own.size} ranks trains this session alone. To train it together, call "
            "popdist.popart.configureSessionOptions."
        )
    return Ranks()


def find_ranks(options: SessionOptions, replicas: int, training: bool) -> Ranks:
    """The ranks that the replicas leave over are the stages of pipelines."""
    total, offset = options.globalReplicationFactor, options.globalReplicaOffset
    if not options.enableDistributedReplicatedGraphs or (total, offset) == (replicas, 0):
        return _of_one_instance(options, training)
    job = abele.join()
    instances = total // replicas
    if total % replicas or job.size % instances:
        raise popart_exception(
            f"globalReplicationFactor is {total} and each process has {replicas} replicas, but the "
            f"number of processes is {job.size}; start them with poprun or mpirun"
        )
    stages = job.size // instances
    if stages not in (1, launch().stages) and not _has_stages(options):
        raise popart_exception(
            f"{total} replicas fill {instances} of the {job.size} processes. To use the others as "
            "stages, set enablePipelining or virtualGraphMode"
        )
    if offset != job.rank // stages * replicas:
        raise popart_exception(
            f"globalReplicaOffset is {offset}, but the first replica of rank {job.rank} is "
            f"{job.rank // stages * replicas}"
        )
    return Ranks(job, stages, _shard_from(options) if training else 0)
