"""InferenceSession and TrainingSession."""

import copy
import os
import pathlib
from collections.abc import Sequence
from typing import Any, NoReturn

import abele
from abele import _core
from abele._arrays import Path
from abele._model import ModelSource
from abele._options import Options

from . import _core_options, _model_io, _reports
from ._data_flow import DataFlow
from ._devices import DeviceInfo
from ._enums import IrSerializationFormat
from ._errors import popart_exception, popart_runtime_error
from ._logging import warn
from ._losses import Loss, add_total
from ._optimizers import Optimizer
from ._option_checks import Layout
from ._options import SessionOptions
from ._patterns import Patterns
from ._session_state import StatefulRunner
from ._tensor_info import InputShapeInfo

__all__ = ["InferenceSession", "TrainingSession"]

_EXECUTABLE, _VARIABLES = "executable.popef", ".variables"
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


def _file_at(path: Path, name_in_folder: str) -> str:
    text = os.fsdecode(path)
    is_folder = os.path.isdir(text) or text.endswith(os.sep)
    return os.path.join(text, name_in_folder) if is_folder else text


def _loss_objects(losses: Any) -> list[Loss]:
    listed = [losses] if isinstance(losses, Loss) else list(losses or ())
    if not all(isinstance(loss, Loss) for loss in listed):
        raise TypeError(f"losses must be a list of popart.Loss objects, not {losses!r:.200}")
    return listed


class _Session(StatefulRunner):
    """What both kinds of session have."""

    # Reports

    def _serializeIr(self, format: IrSerializationFormat) -> str:
        with self._in_use():
            return _reports.serialize_ir(self._handle, self._patterns, format)

    def getGraphReport(self, useCbor: bool = False) -> str:
        """JSON with the planned bytes, as those of one tile, and their uses."""
        self._require_prepared("getGraphReport")
        return _reports.graph_report(self._program.plan)

    def getExecutionReport(self, useCbor: bool = False, resetProfile: bool = True) -> str:
        """JSON with the instruction set, the threads and, when profiling, the kernels' times."""
        self._require_prepared("getExecutionReport")
        with self._in_use():
            return _reports.execution_report(self._handle, self._program.plan, self._kernel_times())

    def getSummaryReport(self, resetProfile: bool = True) -> str:
        """The graph report and the execution report as text."""
        self._require_prepared("getSummaryReport")
        with self._in_use():
            return _reports.summary_report(self._handle, self._program.plan, self._kernel_times())

    def getSerializedGraph(self) -> bytes:
        """The optimised program, in the text form of Abele's IR."""
        self._require_prepared("getSerializedGraph")
        with self._in_use():
            return _reports.serialized_graph(self._handle)

    def getReport(self) -> NoReturn:
        """Raises, since its result would be an object of Graphcore's pva package."""
        raise popart_exception("getReport needs Graphcore's pva package; use getGraphReport")

    # One address space leaves these nothing to do.

    def loadEngineAndConnectStreams(self) -> None:
        """Only checks that `prepareDevice` was called."""
        self._require_prepared("loadEngineAndConnectStreams")

    def updateEngineCache(self) -> None:
        """Does nothing: the constructor has used and written the cache."""

    # Ranks

    def broadcastWeights(self, rootRank: int = 0) -> None:
        """Gives all instances the weights of one, on the device and on the host."""
        instances = self._ranks.job.size // self._ranks.stages
        if not 0 <= rootRank < instances:
            count = "there is one process" if instances == 1 else f"there are {instances} instances"
            raise popart_runtime_error(f"{count}, and no rank {rootRank}")
        if instances == 1:
            return
        with self._in_use():
            if not self._host.is_apart:  # the device has had the first instance's from the start
                self._host.is_apart = True
                self._host.to_device()
            _core.session_broadcast(self._handle, rootRank)
            self._host.from_device()

    # Executables

    def compileAndExport(self, filename: Path) -> None:
        """Writes the compiled program alone. It needs no `prepareDevice`."""
        self.saveExecutable(filename, saveVariables=False)

    def saveExecutable(
        self, path: Path, savePopartMetadata: bool = True, saveVariables: bool = True
    ) -> None:
        """Writes the program and, to a file with ".variables" added to its name, the state."""
        file = _file_at(path, _EXECUTABLE)
        with self._in_use():
            os.makedirs(os.path.dirname(file) or ".", exist_ok=True)
            self._program.compile()
            _core.session_executable(self._handle, os.fsencode(file), False)
        if saveVariables:
            self.saveVariables(file + _VARIABLES)
        else:
            pathlib.Path(file + _VARIABLES).unlink(missing_ok=True)

    def saveVariables(self, path: Path) -> None:
        """Writes the device's weights, optimizer state and random state, as a checkpoint."""
        file = _file_at(path, _EXECUTABLE + _VARIABLES)
        with self._in_use():
            _core.session_save_file(self._handle, os.fsencode(file), True)

    def loadExecutable(self, filename: Path) -> None:
        """Takes the file's program and any variables beside it. If it cannot serve, it warns."""
        file = _file_at(filename, _EXECUTABLE)
        with self._in_use():
            try:
                _core.session_executable(self._handle, os.fsencode(file), True)
                problem = f"'{file}' holds no program for this model and these options"
            except (abele.InvalidError, abele.UnsupportedError) as error:
                problem = str(error)
            if os.path.exists(file + _VARIABLES):
                _core.session_load_file(self._handle, os.fsencode(file + _VARIABLES), True, False)
                self._host.from_device()
            self._program.compile()
        if not self._program.plan.from_cache:
            warn(f"{problem}, so the session has compiled its own.")


class InferenceSession(_Session):
    """Computes the anchors of a model, which is serialized bytes, a ModelProto or a path."""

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
        """The same as `getAllTensorIds`."""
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
