"""Running and training a model."""

from __future__ import annotations

import contextlib
import itertools
import operator
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from . import _core
from ._arrays import (
    Array,
    ArrayLike,
    Inputs,
    Path,
    TensorIn,
    to_arrays,
    to_feeds,
    to_tensor,
    to_tensors,
    to_value,
)
from ._data_sets import DataSets, checked_batch_size
from ._errors import InvalidError, choose, suggestion
from ._job import Job, join
from ._locks import new_lock
from ._memory import budget_bytes, offloading
from ._model import Model, ModelSource, as_model
from ._optimizers import Adam, Optimizer, Settings
from ._options import AutoScaling, Memory, Options
from ._profile import KernelTime, kernel_times
from ._progress import Reporter
from ._records import Metrics, Plan, Progress

_LOSSES = {None: 0, "cross-entropy": 1, "binary-cross-entropy": 2, "mse": 3, "l1": 4}
_TENSOR_LOSS = 5
_PRECISIONS = {"float32": 1, "float16": 10, "bfloat16": 16}
_RECOMPUTED = ("cheap", "norms", "segments", "stages", "all")
_SCHEDULES = ("constant", "cosine", "linear", "step")
_SHARD_FROM = 256  # ABELE_DEFAULT_SHARD_FROM


class Session:
    """One copy of a model's weights, and the programs compiled over them.

    `model` is a Model, or whatever `load` takes.

    `loss` is None for inference, "cross-entropy", "binary-cross-entropy", "mse", "l1", or the name
    of a tensor whose mean is the loss. The named losses are taken of `loss_tensor`, by default the
    first floating-point output. The optimizer defaults to Adam. `seed` is that of dropout. With
    `threads` at 0, the session uses ABELE_NUM_THREADS or all cores. `max_programs` bounds the
    programs kept for different shapes, and `disabled_passes` names optimisations to leave out, or
    is "all".

    `groups` pairs names of weights with an optimizer of their own. `max_grad_norm` clips the joint
    norm of all gradients. With `accumulation`, every so many steps make one update from the mean
    of their gradients. `loss_scaling` and `stochastic_rounding` are for half-precision models.

    `memory` is the most that the process may keep resident, in bytes or as "6GiB"; by default
    the machine's. `recompute` is "cheap", "norms", "segments", "stages" or "all", and a batch is
    worked on in `batch_slices` pieces. To meet the budget, a compile goes beyond both and offloads.

    `offload` says what lives in a file between its uses: any of "weights", "optimizer",
    "accumulators" and "activations", or "all". The file is in `offload_folder`. A repeated run of
    at least `outline_threshold` kernels is compiled once; None leaves that to the compiler.

    Under an MPI launcher, a session with a loss trains with all ranks, unless `job` is a part of
    them or `Job()`. Each runs `replicas` replicas, which take turns at `step`; `fit` divides each
    batch among all of them. `shard_optimizer` divides the optimizer's state and work among the
    ranks, and `stages` makes pipelines of so many ranks.

    A `precision` of "float16" or "bfloat16" stores a float32 model's weights, activations and
    optimizer state in 16 bits. Compiled programs are kept for other sessions in the folder `cache`.

    Inputs are a dict by name, a list or tuple by position, or one array. Their element types are
    converted. A sequence is a list of arrays, and an empty optional is None. The model may change
    afterwards without effect. Threads take turns on one session.
    """

    def __init__(
        self,
        model: Model | ModelSource,
        loss: str | None = None,
        optimizer: Optimizer | None = None,
        seed: int = 0,
        threads: int = 0,
        max_programs: int = 0,
        disabled_passes: str = "",
        *,
        loss_tensor: str | None = None,
        groups: Sequence[tuple[Sequence[str], Optimizer]] = (),
        max_grad_norm: float | None = None,
        accumulation: int = 1,
        loss_scaling: float | Literal["auto"] = 1,
        stochastic_rounding: bool = False,
        memory: int | str | None = None,
        recompute: str = "cheap",
        batch_slices: int = 1,
        offload: str | Iterable[str] = (),
        offload_folder: Path | None = None,
        outline_threshold: float | None = None,
        replicas: int = 1,
        job: Job | None = None,
        shard_optimizer: bool = False,
        stages: int = 1,
        precision: str = "float32",
        cache: Path | None = None,
    ) -> None:
        model = as_model(model)
        if loss is None and optimizer is not None:
            raise InvalidError("a session with an optimizer needs a loss")
        if not isinstance(loss, str | None):
            raise TypeError(f"the loss must be a name such as 'cross-entropy', not {loss!r:.80}")
        if loss not in _LOSSES and loss_tensor is not None:
            raise InvalidError(f"the loss is the tensor {loss!r}, so loss_tensor does not apply")
        if job is None:
            job = Job() if loss is None and stages == 1 else join()
        self._job = job
        automatic = loss_scaling == "auto"
        self._loss_scaling = 1.0 if automatic else float(loss_scaling)
        options = Options(
            _LOSSES.get(loss, _TENSOR_LOSS),
            loss_tensor if loss in _LOSSES else loss,
            _settings(optimizer or Adam())._replace(loss_scaling=self._loss_scaling),
            operator.index(seed),
            threads,
            max_programs,
            disabled_passes or None,
            [
                ([names] if isinstance(names, str) else [*names], _settings(own))
                for names, own in groups
            ],
            [] if max_grad_norm is None else [([], max_grad_norm, False)],
            AutoScaling(tracking=automatic),
            accumulation,
            replicas,
            job=job,
            shard_from=_SHARD_FROM if shard_optimizer else 0,
            stages=stages,
            precision=[*_PRECISIONS.values()][choose("precision", precision, [*_PRECISIONS])],
            cache_folder=_path(cache),
            stochastic_rounding=stochastic_rounding,
            memory=Memory(
                budget_bytes(memory),
                choose("recompute", recompute, _RECOMPUTED),
                operator.index(batch_slices),
                offload=offloading(offload, offload_folder),
                outline_threshold=0 if outline_threshold is None else max(outline_threshold, 1),
            ),
        )
        try:
            self._handle = model._call(_core.session_create, options)
        except InvalidError as error:
            if loss in _LOSSES or f"no tensor '{loss}'" not in str(error):
                raise
            raise _unknown_loss(str(loss), error) from None
        self._lock = new_lock()
        self._trains = loss is not None
        self._shuffle_seeds = itertools.count(operator.index(seed))
        self._ports = model.inputs
        self._data_sets = DataSets([port.name for port in self._ports], loss in _LOSSES)
        self._all_tensors = not any(port.is_sequence or port.is_optional for port in self._ports)
        self._warned = False
        self._warnings = model.warnings

    @property
    def isa(self) -> str:
        """The instruction set of the kernels: "avx512", "avx2", "neon" or "plain"."""
        with self._lock:
            return _core.session_settings(self._handle)[0]

    @property
    def threads(self) -> int:
        """How many threads the session computes on."""
        with self._lock:
            return _core.session_settings(self._handle)[1]

    @property
    def learning_rate(self) -> float:
        """The optimizer's rate. A new one takes effect at the next step, with no compile."""
        with self._lock:
            return _core.session_settings(self._handle)[2]

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        with self._lock:
            _core.session_set_learning_rate(self._handle, rate)

    def set_optimizer(self, optimizer: Optimizer, group: int | None = None) -> None:
        """Change the numbers of the session's optimizer, or of a group's, and keep its state.

        A change to any but the learning rate costs a compile.
        """
        settings = _settings(optimizer)._replace(loss_scaling=self._loss_scaling)
        if group is not None and group < 0:
            raise InvalidError(f"group is {group}, but must be at least 0")
        with self._lock:
            _core.session_set_optimizer(self._handle, 0 if group is None else group + 1, settings)

    @property
    def state_names(self) -> list[str]:
        """The weights, statistics, optimizer state and random state, for `read` and `write`."""
        with self._lock:
            return [state[0] for state in _core.session_states(self._handle)]

    def save_state(self, path: Path) -> None:
        """Write the model with all its state, so that a session on the file goes on exactly."""
        with self._lock:
            _core.session_save_state(self._handle, os.fsencode(path))

    def save(self, path: Path) -> None:
        """Write the model with the session's weights, atomically and in inference mode."""
        with self._lock:
            _core.session_save(self._handle, os.fsencode(path))

    def save_checkpoint(self, path: Path) -> None:
        """Write the weights, the optimizer's state and the random state, atomically."""
        with self._lock:
            _core.session_save_file(self._handle, os.fsencode(path), True)

    def load_checkpoint(self, path: Path) -> None:
        """Take all state from a checkpoint of the same model, loss and kind of optimizer."""
        with self._lock:
            _core.session_load_file(self._handle, os.fsencode(path), True, False)

    def save_weights(self, path: Path) -> None:
        """Write the weights and statistics as a safetensors file."""
        with self._lock:
            _core.session_save_file(self._handle, os.fsencode(path), False)

    def load_weights(self, path: Path, *, partial: bool = False) -> None:
        """Take weights and statistics from a safetensors file. With `partial`, it may lack some."""
        with self._lock:
            _core.session_load_file(self._handle, os.fsencode(path), False, partial)

    def save_executable(self, path: Path) -> None:
        """Write the programs that have been compiled. The file holds no weights."""
        with self._lock:
            _core.session_executable(self._handle, os.fsencode(path), False)

    def load_executable(self, path: Path) -> None:
        """Take programs from this file where they suit, instead of compiling them."""
        with self._lock:
            _core.session_executable(self._handle, os.fsencode(path), True)

    # One batch

    def run(self, inputs: Inputs = ()) -> dict[str, Any]:
        """The outputs by name. Batch norm and dropout are in inference mode."""
        with self._lock:
            outputs = _core.session_run(self._handle, self._feeds(inputs))
        return {name: to_value(value) for name, value in outputs}

    def gradients(
        self, inputs: Inputs, names: Iterable[str], upstream: Mapping[str, ArrayLike] | None = None
    ) -> dict[str, Array]:
        """The gradients by any tensors, inputs included. It needs no loss and changes nothing.

        `upstream` names tensors and gives the gradients that arrive at them. By default, ones
        arrive at all floating-point outputs. The outputs can be read afterwards.
        """
        names = [names] if isinstance(names, str) else list(names)
        with self._lock:
            for name in names:
                self.watch_gradient(name)
            _core.session_backward(self._handle, self._feeds(inputs), to_tensors(upstream or {}))
            return {name: self.gradient(name) for name in names}

    def evaluate(self, inputs: Inputs, target: ArrayLike | None = None) -> Metrics:
        """The loss and accuracy of a batch in inference mode."""
        with self._lock:
            return Metrics(*_core.session_evaluate(self._handle, self._feeds(inputs), _of(target)))

    def step(self, inputs: Inputs, target: ArrayLike | None = None) -> float:
        """Train on a batch and return its loss. A step that fails changes nothing."""
        with self._lock:
            return _core.session_step(self._handle, self._feeds(inputs), _of(target))[0]

    def compile(
        self,
        inputs: Inputs,
        target: ArrayLike | None = None,
        mode: Literal["run", "evaluate", "step"] | None = None,
    ) -> Plan:
        """Compile for arrays of these shapes and types, and report the planned memory.

        The mode defaults to "step" if the session has a loss, and otherwise to "run".
        """
        mode = mode or ("step" if self._trains else "run")
        code = choose("mode", mode, ("run", "evaluate", "step"))
        with self._lock:
            return Plan(
                *_core.session_compile(self._handle, self._feeds(inputs), _of(target), code)
            )

    def program_text(self) -> str:
        """The text form of the program that was last compiled or run."""
        with self._lock:
            return _core.session_program_text(self._handle)

    @contextlib.contextmanager
    def profile(
        self, page: Path | None = None, *, trace: Path | None = None, title: str | None = None
    ) -> Iterator[list[KernelTime]]:
        """Time each kernel of the calls within a `with` block. It changes no result.

        When the block ends, the list that it was given is filled with the kernels of the program
        that took the most time. `page` gets a report in HTML, and `trace` JSON for Perfetto.
        """
        paths = _path(page), _path(trace)
        for path in paths:
            if path is not None:
                _core.check_writable(path)
        kernels: list[KernelTime] = []
        with self._lock:
            _core.session_set_profiling(self._handle, True)
        try:
            yield kernels
            with self._lock:
                kernels += kernel_times(self._handle)
                if any(paths):
                    heading = title.encode(errors="replace") if title else None
                    _core.session_save_profile(self._handle, *paths, heading)
        finally:
            with self._lock:
                _core.session_set_profiling(self._handle, False)

    # Tensors

    def watch(self, name: str) -> None:
        """Make later calls keep a tensor of the graph for `read`."""
        with self._lock:
            _core.session_watch(self._handle, name, False)

    def watch_gradient(self, name: str) -> None:
        """Make later steps keep the gradient of the loss by a tensor for `gradient`."""
        with self._lock:
            _core.session_watch(self._handle, name, True)

    def read(self, name: str) -> Any:
        """A copy of a stored tensor, or of an output or watched tensor of the last call."""
        with self._lock:
            return to_value(_core.session_read(self._handle, name, False))

    def gradient(self, name: str) -> Array:
        """A copy of a watched gradient of the last step."""
        with self._lock:
            gradient: Array = to_value(_core.session_read(self._handle, name, True))
        return gradient

    def write(self, name: str, array: ArrayLike) -> None:
        """Set a weight, a statistic or other state."""
        with self._lock:
            _core.session_write(self._handle, to_tensor(name, array))

    # Whole data sets

    def fit(
        self,
        data: Inputs | Path | Iterable[Any],
        target: ArrayLike | str | None = None,
        *,
        epochs: int = 1,
        batch_size: int | None = None,
        validation: Inputs | Path | Iterable[Any] | None = None,
        shuffle: bool = True,
        seed: int | None = None,
        callback: Callable[[Progress], bool | None] | None = None,
        progress: bool = True,
        checkpoint: Path | None = None,
        checkpoint_steps: int = 0,
        resume: bool = False,
        accumulate_within: bool = False,
        schedule: Literal["constant", "cosine", "linear", "step"] = "constant",
        warmup: float = 0,
        min_lr: float = 0,
        step_size: int | None = None,
        gamma: float | None = None,
        patience: int | None = None,
        keep_best: bool = False,
        monitor: Literal["loss", "accuracy"] = "loss",
        min_delta: float = 0,
        reinitialize: bool = False,
        log: Path | None = None,
        report: Path | None = None,
    ) -> list[Progress]:
        """Train on a data set, and return the progress at the end of each epoch.

        `data` is the inputs, or the path of a .npz file. `target` is an array, or the name of one
        in `data` ("y" by default). `validation` is a pair (inputs, target array), or data that
        holds its target. Batches have 32 samples unless the model fixes another number. `seed`
        is that of the shuffling; by default it is the session's, plus one for each earlier call.

        Either may instead be any iterable of batches, such as a torch DataLoader. A batch is
        (inputs, target), (input, ..., target), or a dict that holds its target. In a job, each rank
        loads batches of its own.

        The rate rises over `warmup` updates or, below 1, that share of them. A "cosine" or "linear"
        `schedule` then lowers it to `min_lr`, and "step" multiplies it by `gamma` (0.1) after every
        `step_size` epochs (a third of them). The session keeps its own rate, the peak.

        With `keep_best` the session ends with the weights of the epoch whose validation was best by
        `monitor`. `patience` implies that, and stops after so many epochs that did not improve by
        more than `min_delta`. `reinitialize` first draws the trained weights anew, from `seed`.

        `log` gets a line of JSON for each step and each epoch, and `report` a page with the curves.
        `progress` is a bar on a terminal or in a notebook, and plain lines anywhere else.

        Each batch is one of the session's accumulated micro-batches. With `accumulate_within` it is
        cut into all of them and makes one update, which lets the stages of a pipeline overlap.

        `callback` is called after each step and each epoch; it may use the session, and stops
        training by returning False. After Ctrl-C or an error the session keeps the steps done.

        All state and the position in the data go to the file `checkpoint` after each epoch, after
        every `checkpoint_steps` steps, and when Ctrl-C or the callback stops training. With
        `resume`, training goes on from that file until `epochs` are done in all. The random
        state of an iterable, such as a DataLoader that shuffles, is not in the file.
        """
        for what, count in ("epochs", epochs), ("step_size", step_size), ("patience", patience):
            if count is not None and count < 1:
                raise InvalidError(f"{what} is {count}, but must be at least 1")
        if gamma == 0:
            raise InvalidError("gamma is 0, but must be above 0")
        sets = self._data_sets.for_target(target)
        training = sets.source(data, target, epochs)
        held_out = sets.validation(validation, data, training, epochs)
        reporter = Reporter(
            callback, progress and self._job.rank == 0, held_out is not None, self._warnings
        )
        with self._lock, reporter:
            warning_before = _core.session_warning(self._handle)
            _core.fit(
                self._handle,
                training,
                held_out,
                sets.target_name,
                epochs,
                checked_batch_size(batch_size),
                next(self._shuffle_seeds) if seed is None else operator.index(seed),
                shuffle,
                reporter,
                (_path(checkpoint), checkpoint_steps, resume),
                accumulate_within,
                (
                    choose("schedule", schedule, _SCHEDULES),
                    warmup,
                    min_lr,
                    step_size or 0,
                    gamma or 0,
                ),
                (
                    keep_best,
                    patience or 0,
                    min_delta,
                    choose("monitor", monitor, ("loss", "accuracy")) == 1,
                ),
                reinitialize,
                (_path(log), _path(report)),
            )
            warning = _core.session_warning(self._handle)
        if warning and warning != warning_before:
            self._warned = True
            warnings.warn(warning, RuntimeWarning, stacklevel=2)
        return reporter.history

    def score(
        self,
        data: Inputs | Path | Iterable[Any],
        target: ArrayLike | str | None = None,
        *,
        batch_size: int | None = None,
    ) -> Metrics:
        """The loss and accuracy over a data set, given as to `fit`."""
        sets = self._data_sets.for_target(target)
        source, size = sets.source(data, target), checked_batch_size(batch_size)
        with self._lock:
            return Metrics(*_core.score(self._handle, source, sets.target_name, size))

    def predict(self, data: Inputs | Path, *, batch_size: int | None = None) -> dict[str, Array]:
        """The outputs for a data set, computed in batches if a size is given."""
        arrays = self._data_sets.arrays(data)
        with self._lock:
            return to_arrays(_core.predict(self._handle, arrays, checked_batch_size(batch_size)))

    def _feeds(self, inputs: Inputs) -> list[TensorIn]:
        if not self._warned and (warning := _core.session_warning(self._handle)):
            self._warned = True
            warnings.warn(warning, RuntimeWarning, stacklevel=3)
        return to_tensors(inputs) if self._all_tensors else to_feeds(inputs, self._ports)


def _unknown_loss(loss: str, error: InvalidError) -> InvalidError:
    names = [name for name in _LOSSES if name]
    known = f"the loss is one of {', '.join(names)} or the name of a tensor"
    hint = suggestion(loss, names)
    return InvalidError(f"{known}, not {loss!r}{hint}" if hint else f"{known}, and {error}")


def _settings(optimizer: Optimizer) -> Settings:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"the optimizer must be one such as abele.SGD, not {optimizer!r:.80}")
    return optimizer.settings


def _path(path: Path | None) -> bytes | None:
    encoded = None if path is None else os.fsencode(path)
    if encoded and b"\0" in encoded:
        raise InvalidError(f"the path {path!r} holds a null character")
    return encoded


def _of(target: ArrayLike | None) -> TensorIn | None:
    return None if target is None else to_tensor(None, target)
