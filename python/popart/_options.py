"""SessionOptions and the settings that it holds. Their fields are in the option table."""

from typing import Any

from abele._memory import budget_bytes

from ._enums import CommGroupType, VariableRetrievalMode
from ._errors import popart_exception
from ._option_table import Option
from ._record import Record

__all__ = [
    "AccumulateOuterFragmentSettings",
    "AutomaticLossScalingSettings",
    "BatchSerializationSettings",
    "CommGroup",
    "ExecutionPhaseSettings",
    "ExperimentalSettings",
    "ReplicatedCollectivesSettings",
    "SessionOptions",
    "TensorLocation",
    "TensorLocationSettings",
    "VariableSettings",
]


class AccumulateOuterFragmentSettings(Record):
    """The order of an IPU's weight updates."""


class AutomaticLossScalingSettings(Record):
    """How the loss scaling follows the size of the FLOAT16 gradients."""


class BatchSerializationSettings(Record):
    """Processing a batch in slices."""


class ExecutionPhaseSettings(Record):
    """Keeping only one phase's weights in memory."""


class ExperimentalSettings(Record):
    """PopART's own experiments."""


class ReplicatedCollectivesSettings(Record):
    """Merging the exchanges between IPUs."""


class TensorLocationSettings(Record):
    """Where one kind of tensor is kept. A `TensorStorage` may stand for the location."""


class TensorLocation(Record):
    """Where a tensor is kept."""

    def serialize(self) -> list[int]:
        """The form that a node's attribute holds."""
        *plain, domain = vars(self).values()
        return [int(value) for value in (*plain, domain.type, domain.replicaGroupSize)]


class CommGroup(Record):
    """A division of the replicas into groups of one size."""

    def groups(self, replicas: int) -> list[list[int]]:
        """The replicas of each group."""
        sizes = {CommGroupType.All: replicas, CommGroupType.Ungrouped: 1}
        size = sizes.get(self.type, self.replicaGroupSize)
        if size < 1 or replicas % size:
            raise popart_exception(f"{replicas} replicas cannot form groups of {size}")
        if self.type == CommGroupType.Orthogonal:
            count = replicas // size
            return [list(range(first, replicas, count)) for first in range(count)]
        return [list(range(first, first + size)) for first in range(0, replicas, size)]


class VariableSettings(Record):
    """Gives each group of replicas its own value of a weight."""

    def getSharedVariableDomain(self) -> CommGroup:
        """The groups of replicas, each of which shares one value."""
        group: CommGroup = self.commGroup
        return group

    def getRetrievalMode(self) -> VariableRetrievalMode:
        """Whether `readWeights` gives a value for each group or for each replica."""
        return VariableRetrievalMode(self.retrievalMode)

    def groups(self, replicaCount: int) -> list[list[int]]:
        """The replicas of each group, when there are so many in all."""
        return self.getSharedVariableDomain().groups(replicaCount)

    def getGroupCount(self, replicaCount: int) -> int:
        """How many values the weight has. Above 1, that is its initializer's first axis."""
        return len(self.groups(replicaCount))

    def numReplicasReturningVariable(self, replicaCount: int) -> int:
        """How many values `readWeights` gives."""
        if self.retrievalMode == VariableRetrievalMode.AllReplicas:
            return replicaCount
        return self.getGroupCount(replicaCount)


class SessionOptions(Record):
    """The options of a session. docs/popart.md lists them, and what each does on a CPU."""

    def __init__(self) -> None:
        super().__init__()

    @property
    def accumulationReductionType(self) -> Any:
        """The older name of `accumulationAndReplicationReductionType`."""
        return self.accumulationAndReplicationReductionType

    @accumulationReductionType.setter
    def accumulationReductionType(self, value: Any) -> None:
        self.accumulationAndReplicationReductionType = value

    def _converted(self, option: Option, value: Any) -> Any:
        if option.name == "memoryBudget" and value != 0:
            value = budget_bytes(value)
        return super()._converted(option, value)

    def enableExplicitIR(self, enable: bool) -> None:
        """Sets `useHostCopyOps`, `enableExplicitMainLoops` and `explicitRecomputation`."""
        self.useHostCopyOps = self.enableExplicitMainLoops = self.explicitRecomputation = enable

    def getGlobalReplicationFactor(self) -> int:
        """The replicas of all processes, as these options have them."""
        if self.enableDistributedReplicatedGraphs:
            return int(self.globalReplicationFactor)
        return int(self.replicatedGraphCount) if self.enableReplicatedGraphs else 1
