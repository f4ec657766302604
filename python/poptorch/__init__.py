"""PopTorch's API on Abele: a PyTorch model trains as one compiled program on the CPU."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError(
        "poptorch needs PyTorch 2.13 or later, which is not installed. Run: pip install torch",
        name="torch",
    )

from . import _impl, _logging, enums, optim, options, poptorch_core, profiling, testing
from ._accessor import AsynchronousDataAccessor
from ._blocks import BeginBlock, Block, BlockFunction, removeBlocks
from ._dataloader import DataLoader
from ._impl import createPoptorchError, isRunningOnIpu
from ._logging import setLogLevel
from ._structure import ICustomArgParser, registerCustomArgParser
from .enums import (
    AutoStage,
    CommGroupType,
    ConnectionType,
    DataLoaderMode,
    HalfFloatCastingBehavior,
    Liveness,
    MatMulSerializationMode,
    MeanReductionStrategy,
    MultiConvPlanType,
    OutputMode,
    OverlapMode,
    ReductionType,
    SharingStrategy,
    SyncPattern,
    VariableRetrievalMode,
)
from .options import (
    Options,
    ParallelPhasedExecution,
    Phase,
    PipelinedExecution,
    SerialPhasedExecution,
    ShardedExecution,
    Stage,
    TensorLocationSettings,
)
from .poptorch_core import Error, RecoverableError, UnrecoverableError

__version__ = "3.4.0+abele"

__all__ = [
    "AsynchronousDataAccessor",
    "AutoStage",
    "BeginBlock",
    "Block",
    "BlockFunction",
    "CommGroupType",
    "ConnectionType",
    "DataLoader",
    "DataLoaderMode",
    "Error",
    "HalfFloatCastingBehavior",
    "ICustomArgParser",
    "Liveness",
    "MatMulSerializationMode",
    "MeanReductionStrategy",
    "MultiConvPlanType",
    "Options",
    "OutputMode",
    "OverlapMode",
    "ParallelPhasedExecution",
    "Phase",
    "PipelinedExecution",
    "RecoverableError",
    "ReductionType",
    "SerialPhasedExecution",
    "ShardedExecution",
    "SharingStrategy",
    "Stage",
    "SyncPattern",
    "TensorLocationSettings",
    "UnrecoverableError",
    "VariableRetrievalMode",
    "_impl",
    "_logging",
    "createPoptorchError",
    "enums",
    "isRunningOnIpu",
    "optim",
    "options",
    "poptorch_core",
    "profiling",
    "registerCustomArgParser",
    "removeBlocks",
    "setLogLevel",
    "testing",
]
