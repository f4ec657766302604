"""The groups of `Options`: Training, Precision, Jit, Distributed, TensorLocations and _Popart."""

import os
from typing import Any, Self

import torch

from abele._launch import launch

from ._impl import require
from ._logging import logger
from ._option_store import OptionStore, check_count, check_type
from ._option_table import BACKEND_KEYS, announce
from .enums import MeanReductionStrategy, ReductionType
from .poptorch_core import Error


class _PopartOptions(OptionStore):
    """Options of PopART's session, by key."""

    _path = "_Popart."

    def __init__(self) -> None:
        super().__init__(options={})

    def set(self, key: str, value: Any) -> Self:  # type: ignore[override]
        """Records any key of `popart.SessionOptions`. An unknown one fails on compiling."""
        check_type("the key of a backend option", key, str)
        self._store(key, value)
        if key in BACKEND_KEYS and value:
            announce(f"_Popart.set({key!r})", BACKEND_KEYS[key])
        return self

    def setPatterns(self, patterns: dict[str, bool], level: int = 2) -> Self:
        """Chose PopART's rewrites. It has no effect."""
        check_type("patterns", patterns, dict)
        check_type("level", level, int)
        self._store("patterns", dict(patterns))
        self._store("patterns_level", level)
        return self

    def setEngineOptions(self, engine_options: dict[str, str]) -> Self:
        """Poplar's options. Only `autoReport.*` is read: it asks for a profile."""
        check_type("engine_options", engine_options, dict)
        self._store("engineOptions", dict(engine_options))
        return self

    def _store(self, key: str, value: Any) -> None:
        self._check_not_frozen()
        self.options[key] = value

    def _check_keys(self) -> None:
        """PopTorch checked them on compiling."""
        unlisted = [key for key in self.options if key not in BACKEND_KEYS]
        if not unlisted:
            return
        import popart

        for key in unlisted:
            if key.startswith(("patterns", "location_")):
                continue
            holder: Any = popart.SessionOptions()
            *path, last = key.split(".")
            for name in path:
                holder = getattr(holder, name, None)
            if not hasattr(holder, last):
                raise Error(f"Unknown {type(self.options[key]).__name__} option {key}")


class _TrainingOptions(OptionStore):
    """`Options.Training`: how gradients become an update."""

    _path = "Training."

    def __init__(self) -> None:
        super().__init__(
            gradient_accumulation=1,
            accumulation_and_replication_reduction_type=ReductionType.Mean,
            meanAccumulationAndReplicationReductionStrategy=MeanReductionStrategy.Post,
            automatic_loss_scaling=False,
            convolution_dithering=False,
        )

    def gradientAccumulation(self, gradient_accumulation: int) -> Self:
        """How many micro-batches each replica takes for one update."""
        return self._record_count(
            "gradientAccumulation", "gradient_accumulation", gradient_accumulation
        )

    def accumulationAndReplicationReductionType(self, reduction_type: ReductionType) -> Self:
        """Whether an update takes the mean or the sum of its micro-batches' gradients."""
        if reduction_type is not ReductionType.Mean and reduction_type is not ReductionType.Sum:
            raise ValueError(
                "reduction_type must be set to poptorch.ReductionType.Mean or "
                f"poptorch.ReductionType.Sum, not {reduction_type!r}"
            )
        return self._record(
            "accumulationAndReplicationReductionType",
            accumulation_and_replication_reduction_type=reduction_type,
        )

    def setMeanAccumulationAndReplicationReductionStrategy(
        self, mean_reduction_strategy: MeanReductionStrategy
    ) -> Self:
        """Divides at the end, or keeps a running mean, which float16 overflows less easily."""
        return self._record(
            "setMeanAccumulationAndReplicationReductionStrategy",
            meanAccumulationAndReplicationReductionStrategy=mean_reduction_strategy,
        )

    def setAutomaticLossScaling(self, enabled: bool) -> Self:
        """Adapts the optimizer's `loss_scaling` to float16 gradients."""
        return self._record("setAutomaticLossScaling", automatic_loss_scaling=enabled)

    def setConvolutionDithering(self, enabled: bool) -> Self:
        """Tunes an IPU, and has no effect."""
        return self._record("setConvolutionDithering", convolution_dithering=enabled)


def _warn_deprecated(setter: str) -> None:
    logger.warning("[Deprecated] %s has no effect, and can be left out", setter)


class _PrecisionOptions(OptionStore):
    """`Options.Precision`: rounding, and checks of floating-point results."""

    _path = "Precision."

    def __init__(self, backend: _PopartOptions) -> None:
        super().__init__(partials_type=torch.float32)
        self._backend_values = backend.options

    def enableFloatingPointExceptions(self, enabled: bool) -> Self:
        """Makes an invalid operation or a division by zero an error."""
        return self._switch("enableFloatingPointExceptions", "enableFloatingPointChecks", enabled)

    def enableStochasticRounding(self, enabled: bool) -> Self:
        """Rounds to float16 at random, without bias."""
        return self._switch("enableStochasticRounding", "enableStochasticRounding", enabled)

    def setPartialsType(self, dtype: torch.dtype) -> Self:
        """No effect: sums are taken in float32."""
        if dtype not in (torch.float32, torch.float16):
            raise ValueError(f"the partials type must be torch.float or torch.half, not {dtype!r}")
        return self._record("setPartialsType", partials_type=dtype)

    def halfFloatCasting(self, half_float_casting: object) -> Self:
        """Deprecated, with no effect."""
        _warn_deprecated("Precision.halfFloatCasting")
        return self._record("halfFloatCasting")

    def runningStatisticsAlwaysFloat(self, value: bool) -> Self:
        """Deprecated, with no effect."""
        _warn_deprecated("Precision.runningStatisticsAlwaysFloat")
        return self._record("runningStatisticsAlwaysFloat")

    def _switch(self, setter: str, key: str, enabled: bool) -> Self:
        check_type(setter, enabled, bool)
        self._record(setter)
        self._backend_values[key] = enabled
        return self


class _JitOptions(OptionStore):
    """`Options.Jit`, which is deprecated."""

    _path = "Jit."

    def traceModel(self, trace_model: bool) -> Self:
        """Deprecated. False has no effect, and True is an error."""
        if trace_model:
            raise ValueError("Jit.traceModel(True) is no longer supported: leave the call out")
        _warn_deprecated("Jit.traceModel")
        return self._record("traceModel")


class _DistributedOptions(OptionStore):
    """`Options.Distributed`: this process's place among others, by default the launcher's."""

    _path = "Distributed."

    def __init__(self) -> None:
        own = launch()
        super().__init__(
            num_distributed_processes=own.instances,
            distributed_process_id=own.instance,
            num_pipeline_stages=own.stages,
        )

    @property
    def processId(self) -> int:
        """From 0. The ranks of a pipeline share one."""
        return int(self.distributed_process_id)

    @property
    def numProcesses(self) -> int:
        """Those that divide the data and combine their gradients."""
        return int(self.num_distributed_processes)

    @property
    def numStages(self) -> int:
        """The ranks of each pipeline, or 1."""
        return int(self.num_pipeline_stages)

    def pipelineStages(self, stages: int) -> Self:
        """Divides the launcher's ranks into pipelines. Each takes the place of one process."""
        check_count("stages", stages)
        own = launch()._replace(stages=stages if launch().size > 1 else 1)
        require(own.size % own.stages == 0, f"{own.size} ranks cannot form pipelines of {stages}")
        return self._record(
            "pipelineStages",
            distributed_process_id=own.instance,
            num_distributed_processes=own.instances,
            num_pipeline_stages=own.stages,
        )

    def configureProcessId(self, process_id: int, num_processes: int) -> Self:
        """`DataLoader` then takes this process's share, and gradients reduce over them all."""
        check_type("process_id", process_id, int)
        check_count("num_processes", num_processes)
        require(
            0 <= process_id < num_processes,
            f"process_id must be from 0 to {num_processes - 1}, but is {process_id}",
        )
        return self._record(
            "configureProcessId",
            distributed_process_id=process_id,
            num_distributed_processes=num_processes,
        )

    def setEnvVarNames(self, var_num_processes: str, var_process_id: str) -> Self:
        """`configureProcessId`, with the numbers in these environment variables."""
        return self.configureProcessId(
            int(os.environ.get(var_process_id, "0")), int(os.environ.get(var_num_processes, "1"))
        )

    def disable(self) -> Self:
        """Runs on its own, as process 0 of 1, whatever the launcher says."""
        return self.configureProcessId(0, 1).set(num_pipeline_stages=1)


class TensorLocationSettings(OptionStore):
    """Where a class of tensors is kept, for the setters of `Options.TensorLocations`."""

    def useOnChipStorage(self, use: bool = True) -> Self:
        """With False, the tensors are kept in a file between their uses."""
        return self._put("onChip", use, bool)

    def minElementsForOffChip(self, min_elements: int) -> Self:
        """Smaller tensors stay in memory."""
        return self._put("minElementsForOffChip", min_elements, int)

    def useReplicatedTensorSharding(self, use: bool = True) -> Self:
        """For weights or the optimizer: each rank keeps a part of the optimizer's state."""
        return self._put("useReplicatedTensorSharding", use, bool)

    def minElementsForReplicatedTensorSharding(self, min_elements: int) -> Self:
        """Smaller tensors are not sharded."""
        return self._put("minElementsForReplicatedTensorSharding", min_elements, int)

    def useIOTilesToLoad(self, use: bool = True) -> Self:
        """Tunes an IPU, and has no effect."""
        return self._put("useIOTilesToLoad", use, bool)

    def useIOTilesToStore(self, use: bool = True) -> Self:
        """Tunes an IPU, and has no effect."""
        return self._put("useIOTilesToStore", use, bool)

    def _put(self, name: str, value: int, kind: type) -> Self:
        check_type(name, value, kind)
        self._values[name] = int(value)
        return self


class _TensorLocationOptions(OptionStore):
    """`Options.TensorLocations`: which tensors may leave memory, or are sharded over ranks."""

    _path = "TensorLocations."

    def setActivationLocation(self, location: TensorLocationSettings) -> Self:
        """For what the forward pass keeps for the backward pass."""
        return self._place("Activation", location)

    def setWeightLocation(self, location: TensorLocationSettings) -> Self:
        """For the parameters."""
        return self._place("Weight", location)

    def setOptimizerLocation(self, location: TensorLocationSettings) -> Self:
        """For the optimizer's state, such as moments."""
        return self._place("Optimizer", location)

    def setAccumulatorLocation(self, location: TensorLocationSettings) -> Self:
        """For gradients that are summed over micro-batches."""
        return self._place("Accumulator", location)

    def numIOTiles(self, num_tiles: int) -> Self:
        """Tunes an IPU, and has no effect."""
        check_type("num_tiles", num_tiles, int)
        require(
            32 <= num_tiles <= 192 and num_tiles % 2 == 0,
            f"numIOTiles must be an even number between 32 and 192, but is {num_tiles}",
        )
        return self._record("numIOTiles", num_io_tiles=num_tiles)

    def _place(self, tensors: str, location: TensorLocationSettings) -> Self:
        check_type("location", location, TensorLocationSettings)
        return self._record(
            f"set{tensors}Location",
            **{f"location_{tensors.lower()}": location.toDict()},
        )
