"""PopTorch's options for this process's place in the job."""

from typing import NoReturn

import popdist
import poptorch
from poptorch._option_groups import _DistributedOptions

__all__ = ["Options"]


def _refuse(setter: str) -> NoReturn:
    raise RuntimeError(f"Cannot call `{setter}` with popdist.poptorch.Options")


class _FixedProcesses(_DistributedOptions):
    def configureProcessId(self, process_id: int, num_processes: int) -> NoReturn:
        _refuse("Distributed.configureProcessId")

    def setEnvVarNames(self, var_num_processes: str, var_process_id: str) -> NoReturn:
        _refuse("Distributed.setEnvVarNames")

    def disable(self) -> NoReturn:
        _refuse("Distributed.disable")

    def pipelineStages(self, stages: int) -> NoReturn:
        _refuse("Distributed.pipelineStages")


class Options(poptorch.Options):
    """Its replicas and its process are the launcher's to set."""

    def __init__(self, *, ipus_per_replica: int | None = None) -> None:
        super().__init__()
        if ipus_per_replica is not None and not popdist.checkNumIpusPerReplica(ipus_per_replica):
            raise RuntimeError(
                f"ipus_per_replica is {ipus_per_replica}, but poprun was given "
                f"{popdist.getNumIpusPerReplica()}"
            )
        super().replicationFactor(popdist.getNumLocalReplicas())
        self.Distributed = _FixedProcesses()

    def replicationFactor(self, replication_factor: int) -> NoReturn:
        """Raises: give `poprun --num-replicas` instead."""
        _refuse("replicationFactor")

    def useIpuId(self, ipu_id: int) -> NoReturn:
        """Raises: each process uses its own host."""
        _refuse("useIpuId")
