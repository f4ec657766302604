"""What models and sessions report."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np


class Port(NamedTuple):
    """An input, an output or another tensor of a model.

    A dimension is a size, a name or None. The type and the shape are None where the model does
    not declare them, and a type that NumPy lacks is its name. Those of a sequence are its items'.
    """

    name: str
    dtype: np.dtype[Any] | str | None
    shape: tuple[int | str | None, ...] | None
    is_sequence: bool = False
    is_optional: bool = False


class Node(NamedTuple):
    """An ONNX node. An empty name among its inputs or outputs omits one."""

    op: str
    domain: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Stored(NamedTuple):
    """A floating-point tensor stored in a model, with the role that its uses give it."""

    name: str
    dtype: np.dtype[Any] | str | None
    shape: tuple[int, ...]
    role: Literal["constant", "weight", "statistic"]
    trained: bool
    reason: str


class OperatorInfo(NamedTuple):
    """An operator that models may use. A name outside the default domain begins with its domain."""

    name: str
    family: str
    first_opset: int
    min_inputs: int
    max_inputs: int | None
    max_outputs: int | None


@dataclass(slots=True)
class Metrics:
    """The mean loss of `count` terms, and the accuracy for the two cross-entropies (else NaN)."""

    loss: float
    accuracy: float
    count: float


class Plan(NamedTuple):
    """The memory of a compiled program, and the trained weights that no gradient reaches.

    `offloaded_bytes` are those of the others that a file keeps out of memory at the peak.
    `program_bytes` are the kernels' plans, and `shared_kernel_count` kernels use an earlier one's.
    `live_bytes` are the most of the activations that are in use at once. `recompute` and
    `batch_slices` are what the options and the budget have come to. With `from_cache`, the program
    was loaded and not compiled.
    """

    weight_bytes: int
    optimizer_bytes: int
    constant_bytes: int
    activation_bytes: int
    scratch_bytes: int
    kernel_count: int
    unreached: list[str]
    offloaded_bytes: int
    program_bytes: int
    shared_kernel_count: int
    live_bytes: int
    recompute: str
    batch_slices: int
    from_cache: bool


class Progress(NamedTuple):
    """Where `Session.fit` stands after a step or an epoch.

    Epochs count from 1, and steps run on over all epochs. `batch` is of the last step and
    `training` of the epoch so far. `validation` comes with the end of an epoch. `steps` is 0 and
    `seconds_left` NaN while they are not known. `learning_rate` is that of the last step, and
    `best_epoch` the one whose weights are kept.
    """

    event: Literal["step", "epoch"]
    epoch: int
    epochs: int
    step: int
    steps: int
    batch: Metrics
    training: Metrics
    validation: Metrics | None
    seconds: float
    seconds_left: float
    learning_rate: float
    best_epoch: int | None
