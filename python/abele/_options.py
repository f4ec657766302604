"""A session's options, in the order in which the extension reads them."""

from typing import NamedTuple

from ._job import Job
from ._optimizers import Kind, Settings, defaults


class AutoScaling(NamedTuple):
    """An abele_auto_scaling."""

    tracking: int = 0
    tensors: list[str] = []  # noqa: RUF012
    edge: float = 0.125
    threshold: float = 1e-7
    period: int = 1


class Offloading(NamedTuple):
    """An abele_offload."""

    kinds: int = 0
    on_demand: int = 0
    min_elements: tuple[int, ...] = (0, 0, 0, 0)
    tensors: list[str] = []  # noqa: RUF012
    resident: list[str] = []  # noqa: RUF012
    folder: bytes | None = None


class Memory(NamedTuple):
    """An abele_memory_options."""

    budget: int = 0
    recomputation: int = 0
    batch_slices: int = 0
    offload: Offloading = Offloading()
    outline_threshold: float = 0
    merged_update_bytes: int = 0


class Options(NamedTuple):
    """An abele_options."""

    loss: int = 0
    loss_tensor: str | None = None
    optimizer: Settings = defaults(Kind.SGD)
    seed: int = 0
    threads: int = 0
    max_programs: int = 0
    disabled_passes: str | None = None
    groups: list[tuple[list[str], Settings]] = []  # noqa: RUF012
    clippings: list[tuple[list[str], float, bool]] = []  # noqa: RUF012
    auto_scaling: AutoScaling = AutoScaling()
    accumulation: int = 1
    replicas: int = 1
    reduction: int = 0
    replica_accumulators: bool = False
    dialect: int = 0
    strided_groups: bool = False
    stochastic_rounding: bool = False
    check_floats: bool = False
    grouped: list[tuple[str, bytes]] = []  # noqa: RUF012
    memory: Memory = Memory()
    job: Job = Job()
    shard_from: int = 0
    stages: int = 1
    precision: int = 0
    cache_folder: bytes | None = None
