"""An executor's life: compiling, calling, attaching, and keeping the host in step."""

import functools
import sys
import time
import zlib
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import torch
from tqdm import tqdm

import abele
from abele._locks import new_lock

from .. import optim
from .._arguments import Parameters
from .._capture.recorder import is_capturing, outside_capture
from .._impl import from_core, require, translated_errors
from .._logging import logger
from .._structure import describe
from ..enums import ConnectionType, MeanReductionStrategy, OutputMode
from ..options import Options
from ..poptorch_core import Error
from . import inspection
from .device import Device
from .grouping import Groupings
from .host import Host, shallow_copy
from .optimizer import OptimizerLink
from .program import Capturer
from .ranks import is_collecting
from .runner import Runner
from .settings import accumulates_in_half

_P = ParamSpec("_P")
_T = TypeVar("_T")
_E = TypeVar("_E", bound="Executor")
_STRATEGY = "meanAccumulationAndReplicationReductionStrategy"


def exclusive(
    method: Callable[Concatenate[_E, _P], _T],
) -> Callable[Concatenate[_E, _P], _T]:
    """For methods that use the session: threads take turns, and its errors become PopTorch's."""

    @functools.wraps(method)
    def locked(self: _E, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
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


class Executor:
    """The part of `PoplarExecutor` that runs. Other attributes are the module's."""

    def __init__(
        self,
        model: "torch.nn.Module | Executor",
        options: Options | None,
        training: bool,
        optimizer: torch.optim.Optimizer | None = None,
    ) -> None:
        module = model.model if isinstance(model, Executor) else model
        if not isinstance(module, torch.nn.Module):
            raise Error(f"the model must be a torch.nn.Module, but is {module!r:.80}")
        self._lock = new_lock()
        self._options = _own_options(options, training)
        self._training = training
        self._host = Host(module, self, training)
        self._captured_module = shallow_copy(module)
        self._device = Device(self._options, self._host)
        self._link = OptimizerLink(self._device, self._host, self._options, self._lock)
        self._groupings = Groupings(
            self._options.replication_factor * self._options.Distributed.numProcesses
        )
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
        if not vars(self).get("_is_attached") or sys.is_finalizing():
            return
        # The stages of a pipeline drop a last reference alike, but collect cycles at any time.
        ranks = self._device.ranks
        with outside_capture():
            if ranks.stages == 1 and not ranks.shard_from:
                self._link.fetch()
            if self._host.is_stale and (ranks.stages == 1 or not is_collecting()):
                Executor.copyWeightsToHost(self)
            elif self._host.is_stale:
                logger.warning("a pipeline's trained weights are lost: call destroy() to keep them")

    @property
    def model(self) -> torch.nn.Module:
        """The module that was wrapped."""
        return self._host.module

    @property
    def options(self) -> Options:
        """The options, which can no longer change."""
        return self._options

    def __getattr__(self, name: str) -> Any:
        if "_groupings" not in vars(self) or name.startswith("__"):
            raise AttributeError(name)
        value = getattr(self.model, name)
        if self._runner is None and name in vars(self.model)["_parameters"] and value is not None:
            self._groupings.offer(name, value)
        return value

    def __repr__(self) -> str:
        return repr(self.model)

    def __reduce__(self) -> tuple[Any, ...]:
        """A deep copy or a pickle is a new executor, not yet compiled, of a copy of the module."""
        self._link.fetch()
        return type(self), (self.model, self._options, self._training, self._link.optimizer)

    def __copy__(self) -> Self:
        """A shallow copy would share the one session, and so is the executor itself."""
        return self

    # ---- Compiling and calling ----

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs all the micro-batches of these inputs. In training, it updates the weights too."""
        if is_capturing():
            raise Error("A wrapped model cannot be called within another one: call its `model`")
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
            if self._device.report:
                self._device.report.count_call()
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

    @exclusive
    def compile(self, /, *args: Any, **kwargs: Any) -> None:
        """Captures and compiles for these arguments, and runs nothing."""
        if self._runner is not None:
            logger.warning("Call to compile() ignored: the model is already compiled")
        else:
            self._compile(args, kwargs)

    def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        options, start = self._options, time.perf_counter()
        self._host.look_again()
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
        form = describe((args, kwargs), tensors, arrays=True)
        self._example = form.build(x.detach().clone() for x in tensors)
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
        """Whether `compile` or a first call has happened."""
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
        """Whether the executor holds its copy of the weights."""
        return self._is_attached

    @exclusive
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

    @exclusive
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

    @exclusive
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

    @exclusive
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

    @exclusive
    def copyWeightsToDevice(self) -> None:
        """Uploads the parameters and buffers. Training that was not downloaded is discarded."""
        self._compiled("copyWeightsToDevice").forget_short_way()
        self._host.follow_edits(self._device.holds)
        self._host.mark_fresh()
        if self._is_attached:
            self._device.upload()
        self._host.is_outrun = False

    @exclusive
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

    @exclusive
    def setOptimizer(self, optimizer: torch.optim.Optimizer) -> None:
        """Applies the optimizer's values as they are now, and any state that it has loaded."""
        if not self._training:
            raise Error("setOptimizer needs a trainingModel: inference has no optimizer")
        link, values = self._link, self._options.Training._values
        if self._runner is None:
            self._host.look_again()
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
    @exclusive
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
            state = zlib.crc32(torch.get_rng_state().numpy().tobytes())
        self._device.random_state = state % 2**64
