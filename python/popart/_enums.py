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
    Sum = 0
    Mean = 1
    NoReduction = 2


class InitType(_Enum):
    NoInit = 0
    Zero = 1


class ScatterReduction(_Enum):
    Sum = 0
    Max = 1
    Min = 2
    Mul = 3
    NoReduction = 4


class TensorRemapType(_Enum):
    FwdBwdReverse = 0
    FwdBwd = 1
    Fwd = 2


class RecomputeType(_Enum):
    Undefined = 0
    Checkpoint = 1
    Recompute = 2
    Recomputed = 3


class CollectiveOperator(_Enum):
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
    All = 0
    Consecutive = 1
    Orthogonal = 2
    Ungrouped = 3


class VariableRetrievalMode(_Enum):
    OnePerGroup = 0
    AllReduceReplicas = 1
    AllReplicas = 2


# Data flow and sessions


class AnchorReturnTypeId(_Enum):
    Final = 0
    EveryN = 1
    All = 2
    Sum = 3


class TileSet(_Enum):
    Compute = 0
    IO = 1


class ExchangeStrategy(_Enum):
    JustInTime = 0
    OverlapInnerLoop = 1
    OverlapLoops = 2
    OverlapStep = 3


class ReplicatedStreamMode(_Enum):
    Replicate = 0
    Broadcast = 1


class IrSerializationFormat(_Enum):
    JSON = 0


# Optimizers


class SGDAccumulatorAndMomentum(_Enum):
    Combined = 0
    Separate = 1


class AdamMode(_Enum):
    Adam = 0
    AdamNoBias = 1
    AdaMax = 2
    Lamb = 3
    LambNoBias = 4


class AdaptiveMode(_Enum):
    AdaGrad = 0
    RMSProp = 1
    CenteredRMSProp = 2
    AdaDelta = 3


class WeightDecayMode(_Enum):
    Decay = 0
    L2Regularization = 1


class GradientTensorTrackingMethod(_Enum):
    AllNonViewChangingGradientTensors = 0
    ConvAndMatmulGradients = 1
    GradientsOfUserSpecifiedTensors = 2


# Options and patterns


class PatternsLevel(_Enum):
    NoPatterns = 0
    Minimal = 1
    Default = 2
    All = 3
    NONE = NoPatterns
    DEFAULT = Default
    ALL = All


class VirtualGraphMode(_Enum):
    Off = 0
    Manual = 1
    Auto = 2
    ExecutionPhases = 3
    PingPong = ExecutionPhases


class RecomputationType(_Enum):
    NoRecompute = 0
    Standard = 1
    NormOnly = 2
    Pipeline = 3
    RecomputeAll = 4


class SubgraphCopyingStrategy(_Enum):
    OnEnterAndExit = 0
    JustInTime = 1


class MeanReductionStrategy(_Enum):
    Running = 0
    Post = 1


class SyntheticDataMode(_Enum):
    Off = 0
    Zeros = 1
    RandomNormal = 2
    RandomUniform = 3


class MergeVarUpdateType(_Enum):
    Off = 0
    All = 1
    AutoLoose = 2
    AutoTight = 3


class Instrumentation(_Enum):
    Outer = 0
    Inner = 1


class TensorStorage(_Enum):
    OnChip = 0
    OffChip = 1


class ReplicatedTensorSharding(_Enum):
    Off = 0
    On = 1


class ExecutionPhaseIOSchedule(_Enum):
    Preload = 0
    OnDemand = 1


class ExecutionPhaseSchedule(_Enum):
    Interleaving = 0
    Batch = 1
    BatchClusteredIO = 2


class AccumulateOuterFragmentSchedule(_Enum):
    Scheduler = 0
    Serial = 1
    OverlapCycleOptimized = 2
    OverlapMemoryOptimized = 3


class BatchSerializationTransformContext(_Enum):
    Fwd = 0
    Bwd = 1
    Forward = Fwd
    Backward = Bwd


class BatchSerializationMethod(_Enum):
    UnrollDynamic = 0
    UnrollStatic = 1
    Loop = 2


class BatchSerializationBatchSchedule(_Enum):
    Scheduler = 0
    Isomorphic = 1
    OverlapOnIo = 2
    OverlapOnCompute = 3


# Devices


class SyncPattern(_Enum):
    Full = 0
    SinglePipeline = 1
    ReplicaAndLadder = 2


class DeviceType(_Enum):
    IpuModel = 0
    Cpu = 1
    Ipu = 2
    OfflineIpu = 3
    Sim = 4


class DeviceConnectionType(_Enum):
    Always = 0
    OnDemand = 1
    Never = 2


class DeviceSelectionCriterion(_Enum):
    First = 0
    Random = 1
