"""The base of sessions: compiling a model for a data flow, and running it."""

import contextlib
import copy
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import abele
from abele import _core, _profile
from abele._arrays import Array
from abele._locks import new_lock
from abele._model import ModelSource
from abele._options import Options

from . import _core_options, _memory_options, _model_io
from ._binding import Binding, numpy_type
from ._data_flow import DataFlow
from ._devices import DeviceInfo
from ._errors import (
    popart_exception,
    popart_runtime_error,
    poplar_runtime_error,
    translate,
    translated,
)
from ._host_weights import HostWeights
from ._losses import Loss, add_losses
from ._option_checks import Layout, check_engine_options, check_options
from ._options import SessionOptions
from ._patterns import Patterns
from ._program import Program
from ._ranks import find_ranks
from ._step_io import IStepIO
from ._tensor_info import TensorInfo


class Runner:
    """It compiles at once. Threads take turns on it."""

    _training = False
    _name: str
    _report: _profile.AutoReport | None = None
    _times_kernels = _has_times = False

    def _set_up(self, source: ModelSource, losses: list[Loss], given: dict[str, Any]) -> None:
        self._options: SessionOptions = copy.deepcopy(given["userOptions"])
        self._patterns: Patterns = copy.deepcopy(given["patterns"])
        self._device: DeviceInfo = given["deviceInfo"]
        self.dataFlow: DataFlow = copy.deepcopy(given["dataFlow"])
        self._batches = self.dataFlow.batchesPerStep()
        self._constant = self._options.constantWeights and not self._training
        offloads = _memory_options.offloads_weights(self._options)
        # The first is the one that is saved, and the second the one that runs.
        self._given = self._model = _model_io.load(source, self._constant, offloads)
        self._inputs = _model_io.input_infos(self._given, given["inputShapeInfo"])
        self._lock = new_lock()
        self._in_callback = self._prepared = self._uploaded = False
        self._nanoseconds: int | None = None
        self._is_timed = self._options.instrumentWithHardwareCycleCounter
        with translated():
            if losses:
                self._model = _model_io.load(source, self._constant, offloads)
                add_losses(self._model, losses, self._shape_in_given)
            layout = check_options(
                self._options,
                training=self._training,
                batches_per_step=self._batches,
                nodes=self._node_attributes(),
            )
            self.accumulationFactor, self.replicationFactor = layout
            self._ranks = find_ranks(self._options, layout.replicas, self._training)
            options = self._core_options(layout, losses)._replace(**self._ranks._asdict())
            synthetic = int(self._options.syntheticDataMode)
            self._program = Program(self._model, options, self._inputs, self.dataFlow, synthetic)
        self._handle, self._ports = self._program.handle, self._program.ports
        self._host = HostWeights(self._handle, self._given, self._program.groupings)

    def _core_options(self, layout: Layout, losses: list[Loss]) -> Options:
        return _core_options.for_inference(self._options, layout)

    def _node_attributes(self) -> Iterator[dict[str, Any]]:
        yield from _model_io.node_attributes(self._model)

    def _shape_in_given(self, id: str) -> list[int]:
        replicas = max(self._options.replicatedGraphCount, 1)
        options = Options(dialect=_core_options.POPART_DIALECT, replicas=replicas)
        info = Program(self._given, options, self._inputs, DataFlow(1)).info(id)
        if info is None:
            raise popart_exception(f"a loss reads '{id}', which is no tensor of the model")
        return info.shape()

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        with self._lock, translated(popart_runtime_error):
            if self._in_callback:
                raise popart_runtime_error("a session cannot be used from within its callbacks")
            yield

    def _require_prepared(self, call: str) -> None:
        if not self._prepared:
            reason = "" if self._options.compileEngine else ", with compileEngine on"
            raise popart_runtime_error(f"{call} needs prepareDevice to be called first{reason}")

    def prepareDevice(self, loadEngine: bool = True) -> None:
        """Takes the memory that runs need. The program was compiled by the constructor."""
        check_engine_options(self._options)
        if self._options.compileEngine:
            with self._in_use():
                _core.session_reserve(self._handle)
                if not self._prepared:
                    self._begin_profiling()
            self._prepared = True

    def _begin_profiling(self) -> None:
        options = _profile.engine_options(self._options.engineOptions)
        folder = _profile.report_folder(options)
        self._times_kernels = bool(folder) or _profile.is_on(options, "debug.instrument")
        if folder:
            self._report = _profile.AutoReport(folder, self._name)
            self._report.follow(self._handle)
        elif self._times_kernels:
            _core.session_set_profiling(self._handle, True)

    def getInfo(self, id: str) -> TensorInfo:
        """The type and shape of any of `getAllTensorIds`, for one micro-batch of one replica."""
        with self._lock:
            info = self._program.info(id)
        if info is None:
            raise popart_exception(f"the session has no tensor '{id}'")
        return info

    def getAllTensorIds(self) -> set[str]:
        """The ids of the program's tensors, with their gradients and the optimizer's state."""
        with self._lock:
            return self._program.tensor_ids()

    def initAnchorArrays(self) -> dict[str, Array]:
        """An array for each anchor, to be filled by `run`."""
        return {
            port.id: np.zeros([*port.leading, *port.shape], numpy_type(port.id, port.info))
            for port in self._ports.anchors
        }

    def _before_run(self) -> None:
        with self._in_use():
            self._require_prepared("run")
            if self._training and not self._uploaded and _model_io.initializers(self._given):
                raise popart_runtime_error(
                    "a training run needs weightsFromHost to be called first"
                )
            self._host.before_run()

    def run(self, stepio: IStepIO, debugName: str = "") -> None:
        """One step of `batchesPerStep` batches. Other threads run meanwhile."""
        with self._lock:
            if self._in_callback or not self._host.is_apart:
                self._before_run()
            binding: Binding | None = getattr(stepio, "_binding", None)
            if binding is None or binding.ports is not self._ports:
                binding = stepio._binding = self._ports.bind(stepio)
            _, streams, anchors, fill, take = binding
            self._in_callback = fill is not None
            start = self._is_timed and time.perf_counter_ns()
            try:
                _core.session_iterate(self._handle, self._batches, streams, anchors, fill, take)
            except abele.Error as error:
                stopped = isinstance(error, abele.NotFiniteError) or "(Abort)" in str(error)
                kind = poplar_runtime_error if stopped else popart_runtime_error
                raise translate(error, kind) from None
            finally:
                self._in_callback = False
            if start:
                self._nanoseconds = time.perf_counter_ns() - start
            if self._times_kernels:
                self._count_timed_run()
            if not stepio._checks_sizes:
                stepio._binding = binding.advanced()

    def _count_timed_run(self) -> None:
        self._has_times = True
        if self._report:
            self._report.count_call()

    def _kernel_times(self) -> list[abele.KernelTime]:
        return _profile.kernel_times(self._handle) if self._has_times else []

    def getCycleCount(self, id: str = "") -> int:
        """How long the last run took, in cycles of a 1 GHz clock."""
        if self._nanoseconds is None:
            raise popart_runtime_error(
                "getCycleCount needs a run with the option instrumentWithHardwareCycleCounter"
            )
        return self._nanoseconds
