"""InferenceSession and TrainingSession."""

import contextlib
import copy
import operator
import os
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

import abele
from abele import _core
from abele._arrays import Array, Path, to_tensor
from abele._optimizers import Options

from . import _core_options, _model_io, _reports
from ._binding import Binding, numpy_type
from ._data_flow import DataFlow
from ._devices import DeviceInfo
from ._enums import IrSerializationFormat
from ._errors import (
    popart_exception,
    popart_runtime_error,
    poplar_runtime_error,
    translate,
    translated,
)
from ._host_weights import MODEL_STATE, OPTIMIZER_STATE, HostWeights, states
from ._logging import warn
from ._losses import Loss, add_losses, add_total
from ._model_io import ModelSource
from ._optimizers import Optimizer
from ._option_checks import Layout, check_engine_options, check_options
from ._options import SessionOptions
from ._patterns import Patterns
from ._program import Program
from ._step_io import IStepIO, IWeightsIO
from ._tensor_info import InputShapeInfo, TensorInfo

__all__ = ["InferenceSession", "TrainingSession"]

_RANDOM_STATE = "randomSeed___"
_OLD_NAMES = {"dataFeed": "dataFlow", "passes": "patterns", "userOption": "userOptions"}
_KINDS: dict[str, type] = {
    "dataFlow": DataFlow,
    "deviceInfo": DeviceInfo,
    "inputShapeInfo": InputShapeInfo,
    "patterns": Patterns,
    "userOptions": SessionOptions,
    "optimizer": Optimizer,
}


def _arguments(owner: object, legacy: dict[str, Any], **given: Any) -> dict[str, Any]:
    """The arguments by their present names, with defaults and with their types checked."""
    name = type(owner).__name__
    for key, value in legacy.items():
        if key not in _OLD_NAMES or given[_OLD_NAMES[key]] is not None:
            raise TypeError(f"{name}() got the unexpected or repeated argument '{key}'")
        given[_OLD_NAMES[key]] = value
    for key, value in given.items():
        if value is None and key == "deviceInfo":
            raise popart_exception(f"{name} needs a deviceInfo, which a DeviceManager gives")
        if value is None and key in ("inputShapeInfo", "patterns", "userOptions"):
            given[key] = _KINDS[key]()
        elif not isinstance(value, _KINDS[key]):
            raise TypeError(f"{name}() needs a {_KINDS[key].__name__} as {key}, not {value!r:.80}")
    return given


def _loss_objects(losses: Any) -> list[Loss]:
    listed = [losses] if isinstance(losses, Loss) else list(losses or ())
    if not all(isinstance(loss, Loss) for loss in listed):
        raise TypeError(f"losses must be a list of popart.Loss objects, not {losses!r:.200}")
    return listed


class _Session:
    """What both kinds of session have."""

    _training = False

    def _set_up(self, source: ModelSource, losses: list[Loss], given: dict[str, Any]) -> None:
        self._options: SessionOptions = copy.deepcopy(given["userOptions"])
        self._patterns: Patterns = copy.deepcopy(given["patterns"])
        self._device: DeviceInfo = given["deviceInfo"]
        self.dataFlow: DataFlow = copy.deepcopy(given["dataFlow"])
        self._batches = self.dataFlow.batchesPerStep()
        self._constant = self._options.constantWeights and not self._training
        # The first is the one that is saved, and the second the one that runs.
        self._given = self._model = _model_io.load(source, self._constant)
        self._inputs = _model_io.input_infos(self._given, given["inputShapeInfo"])
        self._lock = threading.RLock()
        self._in_callback = self._prepared = self._uploaded = False
        self._nanoseconds: int | None = None
        self._is_timed = self._options.instrumentWithHardwareCycleCounter
        with translated():
            if losses:
                self._model = _model_io.load(source, self._constant)
                add_losses(self._model, losses, self._shape_in_given)
            layout = check_options(
                self._options,
                training=self._training,
                batches_per_step=self._batches,
                nodes=self._node_attributes(),
            )
            self.accumulationFactor, self.replicationFactor = layout
            options = self._core_options(layout, losses)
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
        """Threads take turns on a session."""
        with self._lock, translated(popart_runtime_error):
            if self._in_callback:
                raise popart_runtime_error("a session cannot be used from within its callbacks")
            yield

    def _require_prepared(self, call: str) -> None:
        if not self._prepared:
            reason = "" if self._options.compileEngine else ", with compileEngine on"
            raise popart_runtime_error(f"{call} needs prepareDevice to be called first{reason}")

    # Compiling and running

    def prepareDevice(self, loadEngine: bool = True) -> None:
        """Takes the memory that runs need. The program was compiled by the constructor."""
        check_engine_options(self._options)
        if self._options.compileEngine:
            with self._in_use():
                _core.session_reserve(self._handle)
            self._prepared = True

    def getInfo(self, id: str) -> TensorInfo:
        with self._lock:
            info = self._program.info(id)
        if info is None:
            raise popart_exception(f"the session has no tensor '{id}'")
        return info

    def getAllTensorIds(self) -> set[str]:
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
            if not stepio._checks_sizes:
                stepio._binding = binding.advanced()

    def getCycleCount(self, id: str = "") -> int:
        """How long the last run took, in cycles of a 1 GHz clock."""
        if self._nanoseconds is None:
            raise popart_runtime_error(
                "getCycleCount needs a run with the option instrumentWithHardwareCycleCounter"
            )
        return self._nanoseconds

    # Weights

    def weightsFromHost(self) -> None:
        with self._in_use():
            self._require_prepared("weightsFromHost")
            self._host.to_device()
            self._program.compile()  # a constant that was written is now state
            self._uploaded = True

    def weightsToHost(self) -> None:
        with self._in_use():
            self._require_prepared("weightsToHost")
            self._host.from_device()

    def readWeights(self, weightsIo: IWeightsIO) -> None:
        """From the host's copy to the arrays."""
        with self._in_use():
            self._host.read_into(_arrays_of(weightsIo))

    def _require_variables(self, call: str) -> None:
        if self._constant:
            raise popart_runtime_error(f"{call} needs the option constantWeights to be False")

    def writeWeights(self, weightsIo: IWeightsIO) -> None:
        """From the arrays to the host's copy. `weightsFromHost` takes it on."""
        self._require_variables("writeWeights")
        with self._in_use():
            self._host.write_from(_arrays_of(weightsIo))

    def resetHostWeights(
        self,
        modelProtoOrFilename: ModelSource,
        ignoreWeightsInModelWithoutCorrespondingHostWeight: bool = False,
    ) -> None:
        """From a model's initializers to the host's copy. `weightsFromHost` takes it on."""
        self._require_variables("resetHostWeights")
        model = _model_io.load(modelProtoOrFilename)
        with self._in_use():
            self._host.load(model, ignoreWeightsInModelWithoutCorrespondingHostWeight)

    def _is_saved(self, name: str, kind: int) -> bool:
        if kind != OPTIMIZER_STATE or not self._options.disableOptimizerStateTensorStreams:
            return kind in (MODEL_STATE, OPTIMIZER_STATE)
        return name.startswith("Accl___") and not self._options.disableGradAccumulationTensorStreams

    def modelToHost(self, path: Path) -> None:
        """Writes the model as it was given, with the device's weights and optimizer state."""
        with self._in_use():
            self._require_prepared("modelToHost")
            held = states(self._handle).items()
            names = [name for name, s in held if not s.is_idle and self._is_saved(name, s.kind)]
            _core.session_save_state(self._handle, os.fsencode(path), self._given._handle, names)
            self._host.from_device()

    def updateExternallySavedTensorLocations(self, fromLocation: Path, toLocation: Path) -> None:
        """Copies a file of external tensors, which `modelToHost` then writes to instead."""
        with self._in_use():
            _model_io.relocate(self._given, fromLocation, toLocation)

    # Random numbers

    def _random_state(self, call: str, value: int | None = None) -> int:
        """Sets it, if a value is given."""
        state = np.array(value or 0, np.uint64)
        with self._in_use():
            self._require_prepared(call)
            if value is None:
                _core.session_get_state(self._handle, _RANDOM_STATE, 0, state)
            else:
                _core.session_write(self._handle, to_tensor(_RANDOM_STATE, state))
        return int(state)

    def setRandomSeed(self, seedValue: int) -> None:
        seed = operator.index(seedValue)
        if not 0 <= seed < 2**64:
            raise TypeError(f"a seed is from 0 to 2**64 - 1, but this is {seed}")
        self._random_state("setRandomSeed", seed)
        if not self._program.draws and not self._options.enableStochasticRounding:
            warn("setRandomSeed has no effect, since the session draws no random numbers.")

    def getRandomSeed(self) -> int:
        """The seed with which `setRandomSeed` repeats the runs that come next."""
        return self._random_state("getRandomSeed")

    def _require_rng_option(self, call: str) -> None:
        if not self._options.enableLoadAndOffloadRNGState:
            raise popart_runtime_error(f"{call} needs the option enableLoadAndOffloadRNGState")

    def getRNGState(self) -> list[int]:
        self._require_rng_option("getRNGState")
        high, low = divmod(self._random_state("getRNGState"), 2**32)
        return [low, high]

    def setRNGState(self, rngValue: Sequence[int]) -> None:
        self._require_rng_option("setRNGState")
        words = [operator.index(word) for word in rngValue]
        if len(words) != 2 or not all(0 <= word < 2**32 for word in words):
            raise popart_runtime_error(
                f"the RNG state is two uint32 numbers, as getRNGState gives, not {words!r:.80}"
            )
        self._random_state("setRNGState", words[0] | words[1] << 32)

    # Reports

    def _serializeIr(self, format: IrSerializationFormat) -> str:
        with self._in_use():
            return _reports.serialize_ir(self._handle, self._patterns, format)

    def getGraphReport(self, useCbor: bool = False) -> str:
        self._require_prepared("getGraphReport")
        return _reports.graph_report(self._program.plan)

    def getExecutionReport(self, useCbor: bool = False, resetProfile: bool = True) -> str:
        self._require_prepared("getExecutionReport")
        with self._in_use():
            return _reports.execution_report(self._handle, self._program.plan)

    def getSummaryReport(self, resetProfile: bool = True) -> str:
        self._require_prepared("getSummaryReport")
        with self._in_use():
            return _reports.summary_report(self._handle, self._program.plan)

    def getSerializedGraph(self) -> bytes:
        self._require_prepared("getSerializedGraph")
        with self._in_use():
            return _reports.serialized_graph(self._handle)

    def getReport(self) -> NoReturn:
        raise popart_exception("getReport needs Graphcore's pva package; use getGraphReport")

    # One process and one address space leave these nothing to do.

    def loadEngineAndConnectStreams(self) -> None:
        self._require_prepared("loadEngineAndConnectStreams")

    def updateEngineCache(self) -> None:
        pass

    def broadcastWeights(self, rootRank: int = 0) -> None:
        if rootRank != 0:
            raise popart_runtime_error(f"there is one process, and no rank {rootRank}")

    # Executables

    def _no_executables(self, *arguments: object, **keywords: object) -> NoReturn:
        raise popart_exception(
            "compiled programs cannot be exported or loaded; save the model with modelToHost, "
            "and make a session of that file"
        )

    compileAndExport = saveExecutable = saveVariables = loadExecutable = _no_executables


def _arrays_of(weights: IWeightsIO) -> dict[str, Array]:
    if not isinstance(weights, IWeightsIO):
        raise TypeError(f"weights are given as a PyWeightsIO, not as {weights!r:.80}")
    return weights._arrays


class InferenceSession(_Session):
    """Computes the anchors of a model, which is serialized bytes or a path."""

    def __init__(
        self,
        fnModel: ModelSource,
        dataFlow: DataFlow | None = None,
        deviceInfo: DeviceInfo | None = None,
        inputShapeInfo: InputShapeInfo | None = None,
        patterns: Patterns | None = None,
        userOptions: SessionOptions | None = None,
        name: str = "inference",
        *,
        losses: Sequence[Loss] | None = None,
        **legacy: Any,
    ) -> None:
        given = _arguments(
            self,
            legacy,
            dataFlow=dataFlow,
            deviceInfo=deviceInfo,
            inputShapeInfo=inputShapeInfo,
            patterns=patterns,
            userOptions=userOptions,
        )
        if not given["dataFlow"].nAnchors():
            raise popart_exception("an inference session with no anchor would compute nothing")
        self._name = name
        self._set_up(fnModel, _loss_objects(losses), given)


class TrainingSession(_Session):
    """Minimises `loss`, the id of a tensor with one element, or else the sum of `losses`."""

    _training = True

    def __init__(
        self,
        fnModel: ModelSource,
        dataFlow: DataFlow | None = None,
        loss: str | Sequence[Loss] | None = None,
        optimizer: Optimizer | None = None,
        deviceInfo: DeviceInfo | None = None,
        inputShapeInfo: InputShapeInfo | None = None,
        patterns: Patterns | None = None,
        userOptions: SessionOptions | None = None,
        name: str = "training",
        *,
        losses: Sequence[Loss] | None = None,
        **legacy: Any,
    ) -> None:
        given = _arguments(
            self,
            legacy,
            dataFlow=dataFlow,
            optimizer=optimizer,
            deviceInfo=deviceInfo,
            inputShapeInfo=inputShapeInfo,
            patterns=patterns,
            userOptions=userOptions,
        )
        if loss and losses:
            raise TypeError("TrainingSession() takes a loss or losses, but not both")
        self._loss = loss if isinstance(loss, str) else ""
        objects = [] if self._loss else _loss_objects(loss or losses)
        if not self._loss and not objects:
            raise popart_exception("a training session needs a loss")
        self._name = name
        self._optimizer: Optimizer = copy.deepcopy(given["optimizer"])
        self._set_up(fnModel, objects, given)

    def _core_options(self, layout: Layout, losses: list[Loss]) -> Options:
        weights = _model_io.initializers(self._given)
        for id in (id for ids, _ in self._optimizer._clips for id in ids or ()):
            if id not in weights:
                raise popart_exception(f"'{id}' is to be clipped, but is no weight of the model")
        for id in self._optimizer._specifics.keys() - weights.keys():
            warn(f"the optimizer has specific values for '{id}', which is no weight of the model.")
        self._loss = self._loss or add_total(self._model, losses)
        return _core_options.for_training(
            self._options, layout, self._loss, self._optimizer, self.dataFlow.anchors()
        )

    def getTensorIds(self) -> set[str]:
        return self.getAllTensorIds()

    def updateOptimizerFromHost(self, optimizer: Optimizer) -> None:
        """Takes the values that are not const. State is kept, and nothing is compiled."""
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"the new optimizer must be a popart.Optimizer, not {optimizer!r:.80}")
        optimizer._check_replaces(self._optimizer)
        with self._in_use():
            for group, settings in enumerate(optimizer._all_settings().values()):
                _core.session_set_optimizer(self._handle, group, settings)

    updateOptimizer = updateOptimizerFromHost

    def optimizerFromHost(self) -> None:
        """Older programs call it after `updateOptimizer`, which has done all."""
