"""A session's program in the core: its anchors, its compile, and the types of its tensors."""

import numpy as np

import abele
from abele import _core
from abele._options import Options

from ._binding import FROM_SLICES, FROM_ZEROS, Port, Ports, numpy_type
from ._data_flow import DataFlow
from ._enums import ReplicatedStreamMode
from ._errors import popart_exception
from ._host_weights import states
from ._input_settings import input_settings
from ._logging import warn
from ._model_io import initializers
from ._replica_groups import groupings
from ._tensor_info import TensorInfo, from_onnx_code

_RUN, _STEP = 0, 2
_MAY_LOOP = ("Loop", "Scan", "If", "Call")
_VELOCITY_STAGES = ("Accl___", "AcclIntoReduce___", "AcclIntoUpdate___")


def _missing_anchor(id: str) -> popart_exception:
    hint = ""
    if id.startswith("Gradient___"):
        hint = (
            " Only in training, and only for a floating-point tensor that the loss depends on "
            "differentiably, is there a gradient."
        )
    return popart_exception(f"Anchor tensor `{id}' not in Ir Tensors.{hint}")


class Program:
    """It compiles at once. Errors of the core pass through."""

    def __init__(
        self,
        model: abele.Model,
        options: Options,
        inputs: dict[str, TensorInfo],
        flow: DataFlow,
        synthetic: int = 0,
    ) -> None:
        self.groupings = groupings(model, options)
        self._grouped = {id: own.group_of for id, own in self.groupings.items() if own.groups > 1}
        grouped = [(id, np.array(own, np.int64).tobytes()) for id, own in self._grouped.items()]
        self._model = model
        self._mode = _STEP if options.loss else _RUN
        self.handle = model._call(_core.session_create, options._replace(grouped=grouped))
        self._state_names = set(states(self.handle))
        for id in flow.anchors():
            try:
                _core.session_watch(self.handle, self._core_name(id), False)
            except abele.InvalidError:
                raise _missing_anchor(id) from None

        counts = flow.batchesPerStep(), options.accumulation, options.replicas
        modes = {id: own.replicatedStreamMode() for id, own in input_settings(model).items()}
        self._inputs = []
        for id, info in inputs.items():
            shared = modes.get(id) == ReplicatedStreamMode.Broadcast
            leading = [count for count in counts[: 2 if shared else 3] if count > 1]
            self._inputs.append(Port(id, id, info, leading, FROM_SLICES, shared))
        decided = self.compile()
        for port in self._inputs:
            port.is_read = decided or _core.session_reads_input(self.handle, port.id)
        anchors = []
        for id in flow.anchors():
            art, found = flow.art(id), self.info(id)
            if found is None:
                raise _missing_anchor(id)
            leading = art._leading_shape(*counts)
            anchors.append(Port(id, self._core_name(id), found, leading, art.id(), art._period))
        self.ports = Ports(self._inputs, anchors, synthetic)

    def _core_name(self, id: str) -> str:
        prefix, separator, subject = id.partition("___")
        if subject and prefix in ("Restored", "Stashed"):  # stages run in order, and stash nothing
            return subject
        # Older releases accumulated in a velocity even without momentum.
        has_velocity = f"Accl___{subject}" in self._state_names
        if prefix + separator in _VELOCITY_STAGES and not has_velocity:
            return f"Accum___{subject}" if f"Accum___{subject}" in self._state_names else id
        return id

    def compile(self) -> bool:
        """Sets `plan` and `draws`. Returns whether the program depends on the inputs' values."""
        lanes = tuple(port.lane(FROM_ZEROS) for port in self._inputs)
        try:
            plan, self.draws = _core.session_compile_types(self.handle, lanes, self._mode)
            decided = False
        except abele.NeedsDataError:
            # The gradient of a loop needs its number of trips. Each run compiles for its own.
            if self._mode != _STEP or all(node.op not in _MAY_LOOP for node in self._model.nodes):
                raise
            lanes = tuple(
                port.lane(FROM_SLICES, np.ones(port.shape, numpy_type(port.id, port.info)))
                for port in self._inputs
            )
            plan, self.draws = _core.session_compile_types(self.handle, lanes, self._mode)
            decided = True
        self.plan = abele.Plan(*plan)
        if warning := _core.session_warning(self.handle):
            warn(warning)
        return decided

    def info(self, id: str) -> TensorInfo | None:
        """The type that one replica sees, or None if there is no such tensor."""
        name = self._core_name(id)
        try:
            _, code, shape, _ = _core.session_describe(self.handle, name)
        except abele.InvalidError:
            return None
        if name in self._state_names and {name, name.partition("___")[2]} & self._grouped.keys():
            shape = shape[1:]
        return TensorInfo(from_onnx_code(code), shape)

    def tensor_ids(self) -> set[str]:
        ids = {*self.ports.inputs, *initializers(self._model)}
        ids.update(id for node in self._model.nodes for id in node.outputs if id)
        candidates = {*ids, *(f"Gradient___{id}" for id in ids), *self._state_names}
        if not self.draws:
            candidates.discard("randomSeed___")
        return {id for id in candidates if self.info(id)} | {port.id for port in self.ports.anchors}
