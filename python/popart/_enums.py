"""PopART's enumerations. A member is an int, and prints as `Class.Member`."""

from enum import IntEnum

__all__ = [
    "AccumulateOuterFragmentSchedule",
    "AdamMode",
    "AdaptiveMode",
    "AnchorReturnTypeId",
    "BatchSerializationBatchSchedule",
    "BatchSerializationMethod",
    "BatchSerializationTransformContext",
    "CollectiveOperator",
    "CommGroupType",
    "DataType",
    "DeviceConnectionType",
    "DeviceSelectionCriterion",
    "DeviceType",
    "ExchangeStrategy",
    "ExecutionPhaseIOSchedule",
    "ExecutionPhaseSchedule",
    "GradientTensorTrackingMethod",
    "InitType",
    "Instrumentation",
    "IrSerializationFormat",
    "MeanReductionStrategy",
    "MergeVarUpdateType",
    "PatternsLevel",
    "RecomputationType",
    "RecomputeType",
    "ReductionType",
    "ReplicatedStreamMode",
    "ReplicatedTensorSharding",
    "SGDAccumulatorAndMomentum",
    "ScatterReduction",
    "SubgraphCopyingStrategy",
    "SyncPattern",
    "SyntheticDataMode",
    "TensorRemapType",
    "TensorStorage",
    "TileSet",
    "VariableRetrievalMode",
    "VirtualGraphMode",
    "WeightDecayMode",
]


class _Enum(IntEnum):
    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    def __format__(self, spec: str) -> str:
        return format(int(self), spec) if spec else str(self)


class DataType(_Enum):
    """An element type."""

    UINT8 = 0
    INT8 = 1
    FLOAT8_143 = 2
    FLOAT8_152 = 3
    UINT16 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    UINT32 = 8
    UINT64 = 9
    BOOL = 10
    FLOAT = 11
    FLOAT16 = 12
    BFLOAT16 = 13
    DOUBLE = 14
    COMPLEX64 = 15
    COMPLEX128 = 16
    STRING = 17
    UNDEFINED = 18


# Operators and annotations


class ReductionType(_Enum):
    """How the terms of a loss are combined."""

    Sum = 0
    Mean = 1
    NoReduction = 2


class InitType(_Enum):
    """What `aiGraphcore.init` fills its tensor with."""

    NoInit = 0
    Zero = 1


class ScatterReduction(_Enum):
    """How `scatterreduce` combines the values that meet."""

    Sum = 0
    Max = 1
    Min = 2
    Mul = 3
    NoReduction = 4


class TensorRemapType(_Enum):
    """In which passes `tensorremap` applies."""

    FwdBwdReverse = 0
    FwdBwd = 1
    Fwd = 2


class RecomputeType(_Enum):
    """Whether one node's results are kept or computed again."""

    Undefined = 0
    Checkpoint = 1
    Recompute = 2
    Recomputed = 3


class CollectiveOperator(_Enum):
    """How a collective combines the values of replicas."""

    Add = 0
    Mean = 1
    Mul = 2
    Min = 3
    Max = 4
    LogicalAnd = 5
    LogicalOr = 6
    SquareAdd = 7
    Local = 8


class CommGroupType(_Enum):
    """How replicas are divided into groups."""

    All = 0
    Consecutive = 1
    Orthogonal = 2
    Ungrouped = 3


class VariableRetrievalMode(_Enum):
    """Whether a grouped weight is read for each group or for each replica."""

    OnePerGroup = 0
    AllReduceReplicas = 1
    AllReplicas = 2


# Data flow and sessions


class AnchorReturnTypeId(_Enum):
    """Of which micro-batches an anchor is returned."""

    Final = 0
    EveryN = 1
    All = 2
    Sum = 3


class TileSet(_Enum):
    """The tiles of an IPU that hold a tensor."""

    Compute = 0
    IO = 1


class ExchangeStrategy(_Enum):
    """When an IPU exchanges a tensor with its host."""

    JustInTime = 0
    OverlapInnerLoop = 1
    OverlapLoops = 2
    OverlapStep = 3


class ReplicatedStreamMode(_Enum):
    """Whether replicas get their own slices of an input, or all the same one."""

    Replicate = 0
    Broadcast = 1


class IrSerializationFormat(_Enum):
    """The format of a serialized program."""

    JSON = 0


# Optimizers


class SGDAccumulatorAndMomentum(_Enum):
    """Whether SGD accumulates gradients in its velocity or apart from it."""

    Combined = 0
    Separate = 1


class AdamMode(_Enum):
    """The equations that `Adam` follows."""

    Adam = 0
    AdamNoBias = 1
    AdaMax = 2
    Lamb = 3
    LambNoBias = 4


class AdaptiveMode(_Enum):
    """The equations that `Adaptive` follows."""

    AdaGrad = 0
    RMSProp = 1
    CenteredRMSProp = 2
    AdaDelta = 3


class WeightDecayMode(_Enum):
    """Whether decay is applied to the weight or added to its gradient."""

    Decay = 0
    L2Regularization = 1


class GradientTensorTrackingMethod(_Enum):
    """Which gradients automatic loss scaling watches."""

    AllNonViewChangingGradientTensors = 0
    ConvAndMatmulGradients = 1
    GradientsOfUserSpecifiedTensors = 2


# Options and patterns


class PatternsLevel(_Enum):
    """A preset list of `Patterns`."""

    NoPatterns = 0
    Minimal = 1
    Default = 2
    All = 3
    NONE = NoPatterns
    DEFAULT = Default
    ALL = All


class VirtualGraphMode(_Enum):
    """How nodes are placed on IPUs."""

    Off = 0
    Manual = 1
    Auto = 2
    ExecutionPhases = 3
    PingPong = ExecutionPhases


class RecomputationType(_Enum):
    """Which forward results the backward pass computes again."""

    NoRecompute = 0
    Standard = 1
    NormOnly = 2
    Pipeline = 3
    RecomputeAll = 4


class SubgraphCopyingStrategy(_Enum):
    """When the operands of a subgraph are copied."""

    OnEnterAndExit = 0
    JustInTime = 1


class MeanReductionStrategy(_Enum):
    """Whether a mean of gradients is kept as it goes or divided at the end."""

    Running = 0
    Post = 1


class SyntheticDataMode(_Enum):
    """What takes the place of the inputs, if anything."""

    Off = 0
    Zeros = 1
    RandomNormal = 2
    RandomUniform = 3


class MergeVarUpdateType(_Enum):
    """How the updates of weights are merged."""

    Off = 0
    All = 1
    AutoLoose = 2
    AutoTight = 3


class Instrumentation(_Enum):
    """Which part of a program has its cycles counted."""

    Outer = 0
    Inner = 1


class TensorStorage(_Enum):
    """Whether a tensor stays in memory or is offloaded."""

    OnChip = 0
    OffChip = 1


class ReplicatedTensorSharding(_Enum):
    """Whether a tensor is divided among the replicas."""

    Off = 0
    On = 1


class ExecutionPhaseIOSchedule(_Enum):
    """When a phase loads and stores its tensors."""

    Preload = 0
    OnDemand = 1


class ExecutionPhaseSchedule(_Enum):
    """How the loads, the work and the stores of a phase are ordered."""

    Interleaving = 0
    Batch = 1
    BatchClusteredIO = 2


class AccumulateOuterFragmentSchedule(_Enum):
    """How an IPU orders the updates that follow accumulation."""

    Scheduler = 0
    Serial = 1
    OverlapCycleOptimized = 2
    OverlapMemoryOptimized = 3


class BatchSerializationTransformContext(_Enum):
    """Whether a batch is serialized before or after autodiff."""

    Fwd = 0
    Bwd = 1
    Forward = Fwd
    Backward = Bwd


class BatchSerializationMethod(_Enum):
    """Whether the slices of a batch are written out or looped over."""

    UnrollDynamic = 0
    UnrollStatic = 1
    Loop = 2


class BatchSerializationBatchSchedule(_Enum):
    """How the slices of a serialized batch are ordered."""

    Scheduler = 0
    Isomorphic = 1
    OverlapOnIo = 2
    OverlapOnCompute = 3


# Devices


class SyncPattern(_Enum):
    """How IPUs synchronise with their host."""

    Full = 0
    SinglePipeline = 1
    ReplicaAndLadder = 2


class DeviceType(_Enum):
    """The kind of device that was asked for. Each is the CPU."""

    IpuModel = 0
    Cpu = 1
    Ipu = 2
    OfflineIpu = 3
    Sim = 4


class DeviceConnectionType(_Enum):
    """When a session attaches to its device."""

    Always = 0
    OnDemand = 1
    Never = 2


class DeviceSelectionCriterion(_Enum):
    """Which of several free devices is taken."""

    First = 0
    Random = 1
