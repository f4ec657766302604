"""`PoplarExecutor`: a module, compiled, with its own copy of the weights."""

import datetime
import os
from collections.abc import Callable
from typing import Any

import torch

from . import _saved_file
from ._hooks import _OverwriteContextManager
from ._impl import require
from ._runtime import counters, executables, inspection
from ._runtime.executor import Executor, exclusive
from .enums import ConnectionType
from .options import Options
from .poptorch_core import Error

__all__ = ["PoplarExecutor", "_OverwriteContextManager", "inferenceModel", "load", "trainingModel"]

_Path = str | os.PathLike[str]


class PoplarExecutor(Executor):
    """What `trainingModel` and `inferenceModel` return. Other attributes are the module's."""

    # ---- Files ----

    @exclusive
    def save(self, filename: _Path, export_model: bool = True, save_rng_state: bool = True) -> None:
        """Writes one file for `poptorch.load` or, without the model, for `loadExecutable`."""
        self._compiled("save")
        if export_model:
            self._host.refresh()
            self._link.fetch()
        saved = _saved_file.Saved(
            self._options,
            self._training,
            self._example,
            self.rng_state if save_rng_state else None,
            self._groupings.by_name,
            self._captured_module if export_model else None,
            self._link.optimizer if export_model else None,
            self._executable(),
        )
        _saved_file.write(filename, saved)

    def _executable(self) -> bytes:
        if self._is_attached:
            return executables.export(self._device.handle)
        runner = self._compiled("save")
        runner.forget_short_way()
        self._upload(lambda: runner.select(runner.programs[0]))
        try:
            return executables.export(self._device.handle)
        finally:
            self._release()

    def compileAndExport(
        self, filename: _Path, /, *args: Any, export_model: bool = True, **kwargs: Any
    ) -> None:
        """`compile` for these arguments, and then `save`."""
        self.compile(*args, **kwargs)
        self.save(filename, export_model)

    def loadExecutable(self, filename: _Path) -> None:
        """Captures this executor's module for the file's arguments, and takes its program."""
        try:
            self._restore(_saved_file.read(filename))
        except _saved_file.VersionMismatch as mismatch:
            raise Error(f"Invalid file {filename}: {mismatch}") from None

    def _restore(self, saved: _saved_file.Saved) -> None:
        self._groupings.by_name.update(saved.groupings)
        self._device.executable = saved.executable
        self.compile(*saved.example[0], **saved.example[1])
        if saved.rng_state is not None:
            self.rng_state = saved.rng_state

    @exclusive
    def exportOnnx(self, path: _Path) -> None:
        """Abele's addition: saves the captured model, with its present weights, as an ONNX file."""
        runner = self._compiled("exportOnnx")
        if self._host.is_outrun:
            self.copyWeightsToDevice()
        inspection.exported(runner.programs[0], self._device).save(path)

    # ---- Looking inside ----

    @exclusive
    def getTensorNames(self) -> list[str]:
        """The names that `Options.anchorTensor` takes."""
        require(self._runner, "Model must be compiled before getTensorNames(): call compile()")
        return inspection.tensor_names(self._compiled("getTensorNames").programs[0], self._device)

    def getAnchoredTensor(self, short_name: str) -> torch.Tensor:
        """An anchored tensor of the latest call."""
        anchored = self._runner.anchored if self._runner else {}
        require(short_name in anchored, f"No tensor with name {short_name} found.")
        return anchored[short_name]

    @exclusive
    def _debugGetPopartIR(self) -> str:
        self._compiled("_debugGetPopartIR")
        return inspection.serialized_ir(self._device)

    def getPerfCounters(self) -> counters.Counters:
        """For each tensor and transfer of the latest call, the time in seconds."""
        if not self._runner or not self._has_run:
            return counters.perf_counters()
        if self._options._Popart.options.get("syntheticDataMode"):
            return counters.perf_counters()
        program, options = self._runner.programs[0], self._options
        returned = self._runner.batching.returned(options.output_mode, options.output_return_period)
        outputs = [returned] * len(program.capture.outputs)
        return counters.perf_counters(
            self._runner.times.tolist(), len(program.form.labels), outputs
        )

    def getHostIpuLatency(self) -> counters.Latency:
        """As `getLatency`, for taking the inputs. It is 0, since they are read where they lie."""
        return self._latency(("first", "input"), ("last", "input_complete"))

    def getComputeLatency(self) -> counters.Latency:
        """As `getLatency`, for computing alone."""
        return self._latency(("last", "input_complete"), ("last", "output"))

    def getIpuHostLatency(self) -> counters.Latency:
        """As `getLatency`, for handing over the outputs. It is 0, since they are in place."""
        return self._latency(("first", "output"), ("last", "output_complete"))

    def getLatency(self) -> counters.Latency:
        """The least, most and mean seconds from inputs to their result, in the latest call."""
        return self._latency(("first", "input"), ("last", "output_complete"))

    def _latency(self, start: tuple[str, str], end: tuple[str, str]) -> counters.Latency:
        return counters.latency(self.getPerfCounters(), start, end)

    def cycleCount(self) -> int:
        """The nanoseconds that the first replica took in the latest call."""
        if not self._options._Popart.options.get("instrumentWithHardwareCycleCounter"):
            raise Error("Cycle count logging is disabled. Call Options.logCycleCount(True).")
        if not self._runner or not self._has_run:
            raise Error("Please run the model at least once before obtaining its cycle count.")
        spans = self._runner.times.reshape(-1, 2)[:: self._options.replication_factor]
        return round(1e9 * float((spans[:, 1] - spans[:, 0]).sum()))

    def compilationTime(self) -> datetime.timedelta:
        """How long capturing and compiling took."""
        if not self._options.show_compilation_progress_bar:
            raise Error("Call Options.showCompilationProgressBar(True) to time the compilation.")
        if self._runner is None:
            raise Error("Please compile the model before obtaining its compilation time.")
        return datetime.timedelta(seconds=self._compile_seconds)


def trainingModel(
    model: torch.nn.Module | PoplarExecutor,
    options: Options | None = None,
    optimizer: torch.optim.Optimizer | None = None,
) -> PoplarExecutor:
    """Each call of the result runs `forward`, the backward pass from its loss, and the update."""
    return PoplarExecutor(model, options, True, optimizer)


def inferenceModel(
    model: torch.nn.Module | PoplarExecutor, options: Options | None = None
) -> PoplarExecutor:
    """Each call of the result runs `forward`, with the latest weights of any trainer."""
    return PoplarExecutor(model, options, False)


def load(
    filename: _Path, edit_opts_fn: Callable[[Options], object] | None = None
) -> PoplarExecutor:
    """A compiled executor that goes on from `save`. The file is a pickle, and must be trusted."""
    try:
        saved = _saved_file.read(filename)
    except _saved_file.VersionMismatch as mismatch:
        raise AssertionError(f"Invalid file {filename}: {mismatch}") from None
    if saved.module is None:
        raise AssertionError(
            f"{filename} was saved with export_model=False: wrap the model, and call loadExecutable"
        )
    options = saved.options.clone()
    if edit_opts_fn is not None:
        edit_opts_fn(options)
    if options.connection_type == ConnectionType.Never:
        options.connectionType(ConnectionType.Always)
    executor = PoplarExecutor(saved.module, options, saved.trains, saved.optimizer)
    executor._restore(saved)
    return executor
