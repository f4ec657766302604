"""What the launcher has told this process, read without starting MPI.

The ranks form instances. Each instance is fed its own data, and is one rank or, as a pipeline, as
many neighbouring ranks as it has stages.
"""

import os
from typing import NamedTuple

from ._errors import InvalidError

STAGES_VARIABLE = "ABELE_STAGES"

# The number of ranks, this one, and this one among those of its host.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"),
    ("PMIX_JOB_SIZE", "PMIX_RANK", ""),
)


class Launch(NamedTuple):
    is_launched: bool = False
    size: int = 1
    rank: int = 0
    local_rank: int = 0
    stages: int = 1

    @property
    def instances(self) -> int:
        return self.size // self.stages

    @property
    def instance(self) -> int:
        return self.rank // self.stages


def number_from(variable: str, default: int, least: int = 0) -> int:
    text = os.environ.get(variable, "")
    if not text:
        return default
    if not text.isdecimal() or int(text) < least:
        raise InvalidError(f"{variable} must be a whole number from {least} on, not {text!r}")
    return int(text)


def launch() -> Launch:
    for size, rank, local_rank in _LAUNCHERS:
        if not os.environ.get(size):
            continue
        ranks, stages = number_from(size, 1, 1), number_from(STAGES_VARIABLE, 1, 1)
        if ranks % stages:
            raise InvalidError(
                f"{ranks} ranks cannot form pipelines of {stages} ({STAGES_VARIABLE})"
            )
        return Launch(True, ranks, number_from(rank, 0), number_from(local_rank, 0), stages)
    return Launch()
