"""`PoplarExecutor`: a module, compiled, with its own copy of the weights."""

import datetime
import functools
import os
import sys
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch
from tqdm import tqdm

import abele

from . import _saved_file, optim
from ._arguments import Parameters
from ._hooks import _OverwriteContextManager
from ._impl import from_core, require, translated_errors
from ._logging import logger
from ._runtime import counters, inspection
from ._runtime.device import Device
from ._runtime.grouping import Groupings
from ._runtime.host import Host, outside_capture, shallow_copy
from ._runtime.optimizer import OptimizerLink
from ._runtime.program import Capturer
from ._runtime.runner import Runner
from ._runtime.settings import accumulates_in_half
from ._structure import describe
from .enums import ConnectionType, MeanReductionStrategy, OutputMode
from .options import Options
from .poptorch_core import Error

__all__ = ["PoplarExecutor", "_OverwriteContextManager", "inferenceModel", "load", "trainingModel"]

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Path = str | os.PathLike[str]
_STRATEGY = "meanAccumulationAndReplicationReductionStrategy"


def _exclusive(
    method: Callable[Concatenate["PoplarExecutor", _P], _T],
) -> Callable[Concatenate["PoplarExecutor", _P], _T]:
    """For methods that use the session: threads take turns, and its errors become PopTorch's."""

    @functools.wraps(method)
    def locked(self: "PoplarExecutor", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        with self._lock, translated_errors():
            return method(self, *args, **kwargs)

    return locked


def _own_options(options: Options | None, trains: bool) -> Options:
    if options is not None and not isinstance(options, Options):
        raise Error(f"Invalid type: {type(options)}. Expected poptorch.Options.")
    own = Options() if options is None else options.clone()
    if not trains and own.Training.gradient_accumulation != 1:
        raise Error(
            "Inference has no gradients to accumulate: set Training.gradientAccumulation to 1, "
            f"not {own.Training.gradient_accumulation}"
        )
    if own.defaultOutputMode():
        own.outputMode(OutputMode.Final if trains else OutputMode.All)
    own._freeze()
    if options is not None:
        options._freeze()
    return own


class PoplarExecutor:
    """What `trainingModel` and `inferenceModel` return. Other attributes are the module's."""

    def __init__(
        self,
        model: "torch.nn.Module | PoplarExecutor",
        options: Options | None,
        training: bool,
        optimizer: torch.optim.Optimizer | None = None,
    ) -> None:
        module = model.model if isinstance(model, PoplarExecutor) else model
        if not isinstance(module, torch.nn.Module):
            raise Error(f"the model must be a torch.nn.Module, but is {module!r:.80}")
        self._lock = threading.RLock()
        self._options = _own_options(options, training)
        self._training = training
        self._host = Host(module, self, training)
        self._captured_module = shallow_copy(module)
        self._device = Device(self._options, self._host)
        self._link = OptimizerLink(self._device, self._host, self._options)
        self._groupings = Groupings(self._options.replication_factor)
        self._runner: Runner | None = None
        self._is_attached = False
        self._has_run = False
        self._example: tuple[tuple[Any, ...], dict[str, Any]] = ((), {})
        self._compile_seconds = 0.0
        self._seed: int | None = getattr(self._options, "random_seed", None)
        self._random_state: int | None = None  # while detached, if it has moved on from the seed
        if training:
            self.setOptimizer(optimizer or optim.SGD(module.parameters(), lr=0.01))
            self._host.wrap()

    def __del__(self) -> None:
        """What was learned outlives the executor."""
        if vars(self).get("_is_attached") and not sys.is_finalizing():
            with outside_capture():  # the collector may run at any time
                self._link.fetch()
                if self._host.is_stale:
                    PoplarExecutor.copyWeightsToHost(self)

    @property
    def model(self) -> torch.nn.Module:
        return self._host.module

    @property
    def options(self) -> Options:
        return self._options

    def __getattr__(self, name: str) -> Any:
        if "_groupings" not in vars(self):
            raise AttributeError(name)
        value = getattr(self.model, name)
        if self._runner is None and name in vars(self.model)["_parameters"] and value is not None:
            self._groupings.offer(name, value)
        return value

    def __repr__(self) -> str:
        return repr(self.model)

    # ---- Compiling and calling ----

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs all the micro-batches of these inputs. In training, it updates the weights too."""
        with self._lock:
            host, link = self._host, self._link
            try:
                if not self._is_attached or host.is_outrun or link.was_loaded:
                    self._get_ready(args, kwargs)
                runner: Runner = self._runner  # type: ignore[assignment]
                try:
                    result = runner.call(args, kwargs)
                finally:
                    if self._training:
                        link.is_stale = True
                        if not host.is_stale:
                            host.mark_stale()
            except abele.Error as error:
                raise from_core(error) from error
            self._has_run = True
            link.calls += 1
            return result

    def _get_ready(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._require_online()
        if self._runner is None:
            self._compile(args, kwargs)
        elif not self._is_attached:
            self.attachToDevice()
        if self._host.is_outrun:
            self.copyWeightsToDevice()
        if self._link.was_loaded:
            self.setOptimizer(self._link.optimizer)

    @_exclusive
    def compile(self, /, *args: Any, **kwargs: Any) -> None:
        """Captures and compiles for these arguments, and runs nothing."""
        if self._runner is not None:
            logger.warning("Call to compile() ignored: the model is already compiled")
        else:
            self._compile(args, kwargs)

    def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        options, start = self._options, time.perf_counter()
        self._host.meet_partners()
        if self._link.was_loaded:
            self.setOptimizer(self._link.optimizer)
        inspection.check_options(options, self._host)
        module = self._captured_module
        capturer = Capturer(module, options, self._training, self._groupings.close(module))
        runner = Runner(capturer, Parameters(module.forward), options, self._device, self._host)
        hidden = not options.show_compilation_progress_bar
        with tqdm(desc="Graph compilation", total=100, disable=hidden) as bar:
            self._upload(lambda: runner.compile(args, kwargs))
            bar.update(100)
        tensors: list[torch.Tensor] = []
        self._example = describe((args, kwargs), tensors).build(x.detach().clone() for x in tensors)
        self._runner, self._has_run = runner, False
        self._compile_seconds = time.perf_counter() - start
        if options.connection_type == ConnectionType.Never:
            self._release()

    def _upload(self, select: Callable[[], None]) -> None:
        """Makes the session, with the host's weights, optimizer state and random state."""
        try:
            self._host.mark_fresh()
            self._device.upload()
            self._host.is_outrun = False
            select()
            self._push_random_state()
            if self._training:
                self._link.push()
        except BaseException:
            self._device.close()
            raise
        self._is_attached = True

    def isCompiled(self) -> bool:
        return self._runner is not None

    def _compiled(self, what: str) -> Runner:
        if self._runner is None:
            raise Error(
                f"Cannot use {what}: the model has not been compiled. Call compile() or the model "
                "first."
            )
        return self._runner

    def _require_online(self) -> None:
        require(
            self._options.connection_type != ConnectionType.Never,
            "Trying to run a model on an offline device (ConnectionType.Never)",
        )

    # ---- Attaching ----

    def isAttachedToDevice(self) -> bool:
        return self._is_attached

    @_exclusive
    def attachToDevice(self) -> None:
        """Uploads the weights, the optimizer's state and the random state."""
        runner = self._compiled("attachToDevice")
        self._require_online()
        if self._is_attached:
            raise Error("Device is already attached")
        runner.forget_short_way()
        if self._link.was_loaded:
            self.setOptimizer(self._link.optimizer)
        self._upload(lambda: runner.select(runner.programs[0]))

    @_exclusive
    def detachFromDevice(self) -> None:
        """Frees the executor's memory, after saving what training needs to the host."""
        self._compiled("detachFromDevice")
        if not self._is_attached:
            raise Error("Device is not attached")
        self._host.refresh()
        self._link.fetch()
        if self._has_run:
            self._random_state = self._device.random_state
        self._release()

    def _release(self) -> None:
        self._device.close()
        self._is_attached = self._link.is_stale = False

    @_exclusive
    def destroy(self) -> None:
        """Drops the compiled model. A trainer first syncs, and gives the module its class back."""
        if self._runner is None:
            return
        if self._is_attached:
            self.detachFromDevice()
        self._runner = self._random_state = None
        if self._training:
            self._host.unwrap()

    # ---- Weights ----

    @_exclusive
    def copyWeightsToHost(self) -> None:
        """Downloads the parameters and buffers, in place."""
        self._compiled("copyWeightsToHost")
        self._host.mark_fresh()
        if self._is_attached:
            self._device.download()
            self._host.tell_followers()

    def copyWeightsToHostIfNeeded(self) -> bool:
        """Downloads them if training has changed them, and says whether it had."""
        return self._host.refresh()

    @_exclusive
    def copyWeightsToDevice(self) -> None:
        """Uploads the parameters and buffers. Training that was not downloaded is discarded."""
        self._compiled("copyWeightsToDevice").forget_short_way()
        self._host.mark_fresh()
        if self._is_attached:
            self._device.upload()
        self._host.is_outrun = False

    @_exclusive
    def copyNamedBuffersToDevice(self) -> None:
        """Uploads only the buffers of `Options.updatableNamedBuffers`."""
        self._compiled("copyNamedBuffersToDevice").forget_short_way()
        names = getattr(self._options, "updatable_named_buffers", None)
        if not names:
            raise Error("No named buffers marked as updatable: see Options.updatableNamedBuffers")
        self._host.mark_fresh()
        if self._is_attached:
            self._device.upload(names)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> Any:
        """Loads the module, and uploads it."""
        result = self.model.load_state_dict(state_dict, strict)
        if self._is_attached:
            self.copyWeightsToDevice()
        return result

    @_exclusive
    def setOptimizer(self, optimizer: torch.optim.Optimizer) -> None:
        """Applies the optimizer's values as they are now, and any state that it has loaded."""
        if not self._training:
            raise Error("setOptimizer needs a trainingModel: inference has no optimizer")
        link, values = self._link, self._options.Training._values
        plan = link.read(optimizer)
        if accumulates_in_half(optimizer) and values[_STRATEGY] != MeanReductionStrategy.Running:
            if self._runner is not None:
                raise ValueError(
                    "a float16 accum_type needs MeanReductionStrategy.Running, but the model is "
                    f"already compiled with {values[_STRATEGY].name}"
                )
            values[_STRATEGY] = MeanReductionStrategy.Running
        link.adopt(optimizer)
        self._device.set_plan(plan)
        if self._runner is None or not self._is_attached:
            return
        if self._device.handle is None:
            self._runner.forget_short_way()
            self._runner.select(self._runner.programs[0])
        if link.was_loaded:
            link.push()
        else:
            link.is_stale = True

    # ---- Random numbers ----

    @property
    @_exclusive
    def rng_state(self) -> list[int] | None:
        """`[seed, *state]`. Setting it to an earlier value repeats the draws from there."""
        self._compiled("rng_state")
        state = (
            self._device.random_state if self._is_attached and self._has_run else self._random_state
        )
        if state is None:
            return None if self._seed is None else [self._seed]
        return [self._seed or 0, state & 0xFFFFFFFF, state >> 32]

    @rng_state.setter
    def rng_state(self, state: list[int]) -> None:
        self._compiled("rng_state")
        if len(state) not in (1, 3) or not all(isinstance(number, int) for number in state):
            raise Error(f"rng_state must be [seed], or a list that it gave, not {state!r:.80}")
        with self._lock:
            self._seed = state[0]
            self._random_state = state[1] | state[2] << 32 if len(state) == 3 else None
            if self._is_attached:
                self._push_random_state()

    def _push_random_state(self) -> None:
        state = self._seed if self._random_state is None else self._random_state
        if state is None:  # it follows torch.manual_seed, and takes nothing from torch's stream
            state = zlib.crc32(torch.get_rng_state().numpy())
        self._device.random_state = state % 2**64

    # ---- Files ----

    @_exclusive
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
        )
        _saved_file.write(filename, saved)

    def compileAndExport(
        self, filename: _Path, /, *args: Any, export_model: bool = True, **kwargs: Any
    ) -> None:
        self.compile(*args, **kwargs)
        self.save(filename, export_model)

    def loadExecutable(self, filename: _Path) -> None:
        """Compiles this executor's module for the arguments that the file was compiled for."""
        try:
            self._restore(_saved_file.read(filename))
        except _saved_file.VersionMismatch as mismatch:
            raise Error(f"Invalid file {filename}: {mismatch}") from None

    def _restore(self, saved: _saved_file.Saved) -> None:
        self._groupings.by_name.update(saved.groupings)
        self.compile(*saved.example[0], **saved.example[1])
        if saved.rng_state is not None:
            self.rng_state = saved.rng_state

    @_exclusive
    def exportOnnx(self, path: _Path) -> None:
        """Abele's addition: saves the captured model, with its present weights, as an ONNX file."""
        inspection.exported(self._compiled("exportOnnx").programs[0], self._device).save(path)

    # ---- Looking inside ----

    @_exclusive
    def getTensorNames(self) -> list[str]:
        """The names that `Options.anchorTensor` takes."""
        require(self._runner, "Model must be compiled before getTensorNames(): call compile()")
        return inspection.tensor_names(self._compiled("getTensorNames").programs[0], self._device)

    def getAnchoredTensor(self, short_name: str) -> torch.Tensor:
        """An anchored tensor of the latest call."""
        anchored = self._runner.anchored if self._runner else {}
        require(short_name in anchored, f"No tensor with name {short_name} found.")
        return anchored[short_name]

    @_exclusive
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
        return self._latency(("first", "input"), ("last", "input_complete"))

    def getComputeLatency(self) -> counters.Latency:
        return self._latency(("last", "input_complete"), ("last", "output"))

    def getIpuHostLatency(self) -> counters.Latency:
        return self._latency(("first", "output"), ("last", "output_complete"))

    def getLatency(self) -> counters.Latency:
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
