"""`Options`. What each setter does is in the table of `_option_table`."""

import copy
import os
from collections.abc import Sequence
from typing import Any, Self

import torch

from abele._memory import budget_bytes

from ._impl import require
from ._logging import logger
from ._option_files import ConfigFileError, run_file, run_json
from ._option_groups import (
    TensorLocationSettings,
    _DistributedOptions,
    _JitOptions,
    _PopartOptions,
    _PrecisionOptions,
    _TensorLocationOptions,
    _TrainingOptions,
)
from ._option_store import OptionStore, check_count, check_type
from ._strategies import (
    ExecutionStrategy,
    ParallelPhasedExecution,
    Phase,
    PipelinedExecution,
    SerialPhasedExecution,
    ShardedExecution,
    Stage,
)
from .enums import CommGroupType, ConnectionType, OutputMode, SyncPattern

__all__ = [
    "ConfigFileError",
    "Options",
    "ParallelPhasedExecution",
    "Phase",
    "PipelinedExecution",
    "SerialPhasedExecution",
    "ShardedExecution",
    "Stage",
    "TensorLocationSettings",
]


def _checked_period(mode: OutputMode, period: int | None) -> int:
    check_type("output_mode", mode, OutputMode)
    if mode != OutputMode.EveryN:
        return 1
    require(
        isinstance(period, int) and period > 0,
        f"OutputMode.EveryN must have output_return_period set to a positive integer, not {period}",
    )
    return period or 1


class Options(OptionStore):
    """How a model is compiled and run. Setters chain. A model or DataLoader freezes its options."""

    def __init__(self) -> None:
        super().__init__(
            replication_factor=1,
            input_group_size=1,
            input_group_type=CommGroupType.Consecutive,
            broadcast_buffers=True,
            device_iterations=1,
            output_mode=OutputMode.Default,
            output_return_period=1,
            connection_type=ConnectionType.Always,
            anchored_tensors={},
            allow_recompilation=False,
            memory_budget=0,
            show_compilation_progress_bar=True,
            relax_optimizer_checks=False,
            available_memory_proportion={},
            use_model=False,
            sync_pattern=SyncPattern.Full,
            auto_round_num_ipus=False,
            log_dir=".",
            max_repeat_logs=4,
            source_location_excludes=[],
        )
        self._execution_strategy: ExecutionStrategy = PipelinedExecution()
        self._Popart = _PopartOptions()
        self.Training = _TrainingOptions()
        self.Precision = _PrecisionOptions(self._Popart)
        self.Jit = _JitOptions()
        self.Distributed = _DistributedOptions()
        self.TensorLocations = _TensorLocationOptions()
        if folder := os.environ.get("POPTORCH_CACHE_DIR"):
            self.enableExecutableCaching(folder)
        if defaults := os.environ.get("POPTORCH_DEFAULT_OPTIONS"):
            self.from_json(defaults)

    def clone(self) -> Self:
        """A copy that is not frozen."""
        return copy.deepcopy(self)

    def toDict(self) -> dict[str, Any]:
        """The values of the options and of all their groups."""
        values = super().toDict()
        for group in self._groups().values():
            values.update(group.toDict())
        values.update(values.pop("options"))
        return values

    def defaultOutputMode(self) -> bool:
        """Whether `outputMode` is unset, so that the kind of model decides."""
        return bool(self.output_mode == OutputMode.Default)

    def loadFromFile(self, filepath: str | os.PathLike[str]) -> Self:
        """Runs each line, such as `deviceIterations(4)`, as Python on this object."""
        run_file(self, filepath)
        return self

    def from_json(self, string: str) -> Self:
        """Takes an object such as `{"Training.gradientAccumulation": 4}`."""
        run_json(self, string)
        return self

    # ---- Batching and results ----

    def deviceIterations(self, device_iterations: int) -> Self:
        """How many batches one call goes through."""
        return self._record_count("deviceIterations", "device_iterations", device_iterations)

    def replicationFactor(self, replication_factor: int) -> Self:
        """How many replicas share each batch, and combine their gradients."""
        return self._record_count("replicationFactor", "replication_factor", replication_factor)

    def inputReplicaGrouping(self, input_group_size: int, input_group_type: CommGroupType) -> Self:
        """Gives the replicas of a group the same inputs."""
        check_count("input_group_size", input_group_size)
        check_type("input_group_type", input_group_type, CommGroupType)
        if input_group_type == CommGroupType.All:
            raise ValueError(
                "input_group_type cannot be All: give the group's size and Consecutive"
            )
        if input_group_type == CommGroupType.NoGrouping:
            input_group_size, input_group_type = 1, CommGroupType.Consecutive
        self._check_input_groups(input_group_size)
        return self._record(
            "inputReplicaGrouping",
            input_group_size=input_group_size,
            input_group_type=input_group_type,
        )

    def outputMode(self, output_mode: OutputMode, output_return_period: int | None = None) -> Self:
        """Of which micro-batches a call returns the results."""
        period = _checked_period(output_mode, output_return_period)
        if output_return_period is not None and output_mode != OutputMode.EveryN:
            logger.info("output_return_period is ignored with %s", output_mode.name)
        return self._record("outputMode", output_mode=output_mode, output_return_period=period)

    def anchorTensor(
        self,
        short_name: str,
        long_name: str,
        output_mode: OutputMode | None = None,
        output_return_period: int = 1,
    ) -> None:
        """Keeps a tensor of `getTensorNames()` for `getAnchoredTensor(short_name)`."""
        check_type("short_name", short_name, str)
        check_type("long_name", long_name, str)
        mode = OutputMode.Default if output_mode is None else output_mode
        anchor = (long_name, mode, _checked_period(mode, output_return_period))
        self._record("anchorTensor", anchored_tensors={**self.anchored_tensors, short_name: anchor})

    def randomSeed(self, random_seed: int) -> Self:
        """Seeds the compiled model, and PyTorch too."""
        check_type("random_seed", random_seed, int)
        self._record("randomSeed", random_seed=random_seed)
        torch.manual_seed(random_seed)
        return self

    def broadcastBuffers(self, broadcast_buffers: bool = True) -> Self:
        """Must be False for replicas to change their own buffers in place."""
        return self._record("broadcastBuffers", broadcast_buffers=broadcast_buffers)

    def updatableNamedBuffers(self, buffers: Sequence[str]) -> Self:
        """The buffers that `copyNamedBuffersToDevice` uploads."""
        check_type("buffers", buffers, list, tuple)
        for name in buffers:
            check_type("the name of a buffer", name, str)
        return self._record("updatableNamedBuffers", updatable_named_buffers=list(buffers))

    def allowRecompilation(self, allow: bool = True) -> Self:
        """Abele's addition: arguments of another shape or form cost a compile, and are no error."""
        return self._record("allowRecompilation", allow_recompilation=allow)

    def memoryBudget(self, size: int | str | None) -> Self:
        """Abele's addition: the most memory to keep resident, in bytes or as "6GiB"."""
        return self._record("memoryBudget", memory_budget=budget_bytes(size))

    def enableSyntheticData(self, enabled: bool) -> Self:
        """Runs on random normal inputs, and ignores those given."""
        check_type("enabled", enabled, bool)
        return self._record_backend("enableSyntheticData", syntheticDataMode=2 if enabled else 0)

    # ---- Compiling and running ----

    def connectionType(self, connection_type: ConnectionType) -> Self:
        """With `Never` an executor compiles, but cannot run."""
        return self._record("connectionType", connection_type=connection_type)

    def useOfflineIpuTarget(self, ipu_version: int = 2) -> Self:
        """The model may be compiled and exported, but not run."""
        check_type("ipu_version", ipu_version, int)
        return self._record(
            "useOfflineIpuTarget", connection_type=ConnectionType.Never, ipu_version=ipu_version
        )

    def enableExecutableCaching(self, path: str | os.PathLike[str] | None) -> Self:
        """Keeps compiled programs in this folder. None turns that off."""
        if path is None:
            self._Popart.set("enableEngineCaching", False)
            return self
        check_type("path", path, str, os.PathLike)
        return self._record_backend(
            "enableExecutableCaching", cachePath=os.fspath(path), enableEngineCaching=True
        )

    def logCycleCount(self, log_cycle_count: bool) -> Self:
        """Times each call, for `cycleCount()`."""
        check_type("log_cycle_count", log_cycle_count, bool)
        return self._record_backend(
            "logCycleCount", instrumentWithHardwareCycleCounter=log_cycle_count
        )

    def showCompilationProgressBar(self, show: bool = True) -> Self:
        """Whether a compile shows a progress bar."""
        return self._record("showCompilationProgressBar", show_compilation_progress_bar=show)

    def relaxOptimizerAttributesChecks(self, relax: bool = True) -> Self:
        """Logs unexpected attributes of an optimizer as debug lines, not as warnings."""
        return self._record("relaxOptimizerAttributesChecks", relax_optimizer_checks=relax)

    # ---- Memory and schedule ----

    def setExecutionStrategy(self, strategy: ExecutionStrategy) -> Self:
        """Says how the model's blocks form stages or phases."""
        check_type("strategy", strategy, ExecutionStrategy)
        self._record("setExecutionStrategy")
        self._execution_strategy = strategy
        return self

    def setAvailableMemoryProportion(self, available_memory_proportion: dict[str, float]) -> Self:
        """Takes `{"IPU0": 0.3}`. Below 0.2, products and convolutions spare their scratch."""
        check_type("available_memory_proportion", available_memory_proportion, dict)
        by_number = {}
        for key, proportion in available_memory_proportion.items():
            require(
                isinstance(key, str) and key.startswith("IPU") and key[3:].isdecimal(),
                f"the keys of the available memory proportions look like 'IPU0', not {key!r}",
            )
            check_type(f"the proportion of {key}", proportion, float, int)
            by_number[int(key[3:])] = proportion
        return self._record("setAvailableMemoryProportion", available_memory_proportion=by_number)

    # ---- IPUs and their tools ----

    def useIpuModel(self, use_model: bool) -> Self:
        """Chose the simulator of an IPU. It has no effect."""
        return self._record("useIpuModel", use_model=use_model)

    def useIpuId(self, ipu_id: int) -> Self:
        """Chose an IPU. It has no effect."""
        check_type("ipu_id", ipu_id, int)
        return self._record("useIpuId", ipu_id=ipu_id)

    def syncPattern(self, sync_pattern: SyncPattern) -> Self:
        """Tunes an IPU, and has no effect."""
        return self._record("syncPattern", sync_pattern=sync_pattern)

    def autoRoundNumIPUs(self, auto_round_num_ipus: bool = True) -> Self:
        """Tunes an IPU, and has no effect."""
        return self._record("autoRoundNumIPUs", auto_round_num_ipus=auto_round_num_ipus)

    def enableStableNorm(self, enabled: bool) -> Self:
        """No effect: norms are always stable."""
        check_type("enabled", enabled, bool)
        return self._record("enableStableNorm", stable_norm=enabled)

    def logDir(self, log_dir: str | os.PathLike[str]) -> Self:
        """No effect: the log goes to standard error."""
        return self._record("logDir", log_dir=os.fspath(log_dir))

    def maxRepeatLogs(self, max_lines: int | None) -> Self:
        """No effect."""
        return self._record("maxRepeatLogs", max_repeat_logs=0 if max_lines is None else max_lines)

    def modelName(self, name: str) -> Self:
        """Names the files of a profile."""
        check_type("name", name, str)
        return self._record("modelName", model_name=name)

    def enableProfiling(self, profile_dir: str | os.PathLike[str] | None = None) -> Self:
        """Keeps a page and a trace of where time and memory go in this folder, by default "."."""
        return self._record("enableProfiling", profile_dir=os.fspath(profile_dir or "."))

    def disableModuleNamescope(self) -> Self:
        """Makes a profile name lines of code, and not modules."""
        return self._record("disableModuleNamescope", module_namescope=False)

    def sourceLocationExcludes(self, excludes: list[str]) -> Self:
        """No effect: errors always name the innermost line outside PyTorch."""
        return self._record("sourceLocationExcludes", source_location_excludes=excludes)

    def appendToLocationExcludes(self, *excludes: str) -> Self:
        """Adds to `sourceLocationExcludes`, which has no effect."""
        longer = [*self.source_location_excludes, *excludes]
        return self._record("appendToLocationExcludes", source_location_excludes=longer)

    def _record_backend(self, setter: str, **values: Any) -> Self:
        self._record(setter)
        self._Popart.options.update(values)
        return self

    def _check_input_groups(self, size: int) -> None:
        if self.replication_factor % size:
            raise ValueError(
                f"the replication factor {self.replication_factor} is not divisible by "
                f"input_group_size {size}"
            )

    def _input_batches(self) -> int:
        """Into how many micro-batches the inputs of a call are cut."""
        self._check_input_groups(self.input_group_size)
        groups = self.replication_factor // self.input_group_size
        return int(self.device_iterations * self.Training.gradient_accumulation * groups)
