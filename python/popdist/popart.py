"""PopART's options for this process's place in the job."""

import popart
import popdist

__all__ = ["configureSessionOptions", "getDevice"]


def configureSessionOptions(opts: popart.SessionOptions) -> None:
    """Sets the replicas of this instance, and its place among those of all."""
    _set_replicas(opts, popdist.getNumLocalReplicas())


def _set_replicas(opts: popart.SessionOptions, replicas: int) -> None:
    opts.enableReplicatedGraphs = replicas > 1
    opts.replicatedGraphCount = replicas
    opts.enableDistributedReplicatedGraphs = popdist.getNumInstances() > 1
    if opts.enableDistributedReplicatedGraphs:
        opts.globalReplicationFactor = replicas * popdist.getNumInstances()
        opts.globalReplicaOffset = replicas * popdist.getInstanceIndex()


def getDevice(
    ipusPerReplica: int = 1,
    syncPattern: popart.SyncPattern = popart.SyncPattern.Full,
    connectionType: popart.DeviceConnectionType = popart.DeviceConnectionType.Always,
) -> popart.DeviceInfo:
    """The host."""
    count = ipusPerReplica * popdist.getNumLocalReplicas()
    return popart.DeviceManager().acquireAvailableDevice(
        count, pattern=syncPattern, connectionType=connectionType
    )
