"""Matching a step's arrays and callbacks to a session's inputs and anchors, for the core's loop."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from abele._arrays import Array

from ._errors import popart_exception, popart_runtime_error
from ._logging import warn
from ._step_io import IStepIO, PyStepIO, PyStepIOCallback, dense
from ._tensor_info import TensorInfo, onnx_code

# (name, element type, shape, abele_source or abele_return, broadcast or period, array, first slice)
Lane: TypeAlias = tuple[str, int, tuple[int, ...], int, int, Array | None, int]

FROM_SLICES, FROM_CALLBACK, FROM_ZEROS = range(3)

# PopART computed 64-bit integers in 32 bits, so programs give either for both.
_OTHER_WIDTH = {"int32": "int64", "int64": "int32", "uint32": "uint64", "uint64": "uint32"}


def numpy_type(id: str, info: TensorInfo) -> np.dtype[Any]:
    try:
        return np.dtype(info.data_type_lcase())
    except TypeError:
        raise popart_exception(
            f"'{id}' is {info.data_type()}, which NumPy lacks; for BFLOAT16, import ml_dtypes"
        ) from None


class Port:
    """An input or an anchor. `name` is the core's, and `leading` counts the slices of a run."""

    def __init__(
        self, id: str, name: str, info: TensorInfo, leading: list[int], kind: int, number: int
    ) -> None:
        self.id, self.name, self.info, self.leading = id, name, info, leading
        self.kind, self.number = kind, number
        self.shape, self.size, self.slices = tuple(info.shape()), info.nelms(), math.prod(leading)
        self.code = onnx_code(info.dataType())
        self.is_read = True
        self._codes: dict[np.dtype[Any], int] = {}

    def lane(self, kind: int, array: Array | None = None) -> Lane:
        return self.name, self.code, self.shape, kind, self.number, array, 0

    def code_of(self, array: Array) -> int:
        """The element type of an array that suits it."""
        if array.dtype not in self._codes:
            own = self.info.data_type_lcase()
            if array.dtype.name not in (own, _OTHER_WIDTH.get(own)) or not array.dtype.isnative:
                raise popart_runtime_error(
                    f"'{self.id}' is {self.info.data_type()}, "
                    f"so its array must be {own}, but is {array.dtype}"
                )
            self._codes[array.dtype] = onnx_code(array.dtype)
        return self._codes[array.dtype]

    def array_lane(self, array: Array, exact: bool) -> Lane:
        needed = self.size * self.slices if exact else self.size
        if array.size < needed or (exact and array.size > needed):
            raise popart_runtime_error(
                f"the array for '{self.id}' has the shape {list(array.shape)}, or {array.size} "
                f"elements, but a step has {self.size * self.slices}: {self.leading} for batches, "
                f"accumulation and replicas, each of {list(self.shape)}"
            )
        return self.name, self.code_of(array), self.shape, self.kind, self.number, array, 0


class Binding(NamedTuple):
    """The arguments of the core's loop, for the session that has these `ports`."""

    ports: "Ports"
    streams: tuple[Lane, ...]
    anchors: tuple[Lane, ...]
    fill: Callable[..., object] | None = None
    take: Callable[..., object] | None = None

    def advanced(self) -> "Binding":
        """For the next run, which goes on in arrays that hold more or less than one."""

        def move(port: Port, lane: Lane) -> Lane:
            held = lane[5].size // port.size if lane[5] is not None and port.size else 1
            return *lane[:6], (lane[6] + port.slices) % held

        return self._replace(
            streams=tuple(map(move, self.ports.inputs.values(), self.streams)),
            anchors=tuple(map(move, self.ports.anchors, self.anchors)),
        )


class Ports:
    """A session's inputs and anchors. `synthetic` is a SyntheticDataMode."""

    def __init__(self, inputs: list[Port], anchors: list[Port], synthetic: int) -> None:
        self.inputs = {port.id: port for port in inputs}
        self.anchors = anchors
        self._synthetic = synthetic
        self._warned: set[str] = set()

    def bind(self, stepio: IStepIO) -> Binding:
        if not isinstance(stepio, (PyStepIO, PyStepIOCallback)):
            raise TypeError(f"run takes a PyStepIO or a PyStepIOCallback, not {stepio!r:.80}")
        if self._synthetic:
            source = FROM_ZEROS + self._synthetic - 1
            return Binding(self, tuple(port.lane(source) for port in self.inputs.values()), ())
        if isinstance(stepio, PyStepIOCallback):
            return self._bind_callbacks(stepio)
        for id in stepio._inputs:
            if id not in self.inputs:
                raise popart_runtime_error(
                    f"the model has no input '{id}'; its inputs are {list(self.inputs)}"
                )
        exact, inputs, outputs = stepio._checks_sizes, stepio._inputs, stepio._outputs
        streams = [self._stream(port, inputs.get(id), exact) for id, port in self.inputs.items()]
        anchors = [_anchor(port, outputs.get(port.id), exact) for port in self.anchors]
        return Binding(self, tuple(streams), tuple(anchors))

    def _stream(self, port: Port, array: Array | None, exact: bool) -> Lane:
        if port.is_read:
            if array is None:
                raise popart_runtime_error(f"the PyStepIO has no array for input '{port.id}'")
            return port.array_lane(array, exact)
        if array is not None and port.id not in self._warned:
            self._warned.add(port.id)
            warn(f"input '{port.id}' is not read, since no anchor or loss depends on it.")
        return port.lane(FROM_ZEROS)

    def _bind_callbacks(self, stepio: PyStepIOCallback) -> Binding:
        inputs = list(self.inputs.values())
        # The functions are taken out, so that the binding does not keep its own owner alive.
        give, given = stepio._input, stepio._input_complete
        lend, filled = stepio._output, stepio._output_complete
        exact = stepio._checks_sizes

        def fill(index: int, done: Array | None = None) -> object:
            port = inputs[index]
            if done is not None:
                return given(port.id)
            array = give(port.id, False)
            if array is None:
                raise popart_runtime_error(
                    f"the input callback gave None for '{port.id}', but this is no prefetch"
                )
            array = _one_slice(port, dense("PyStepIOCallback", port.id, array, False), exact)
            if port.code_of(array) == port.code:
                return array
            converted = array.astype(numpy_type(port.id, port.info))
            if not np.array_equal(converted, array):
                raise popart_runtime_error(f"'{port.id}' cannot hold the values {array!r:.200}")
            return converted

        def take(index: int, done: Array | None = None) -> object:
            port = self.anchors[index]
            if done is not None:
                return filled(port.id)
            array = _one_slice(port, dense("PyStepIOCallback", port.id, lend(port.id), True), exact)
            if port.code_of(array) != port.code or not array.flags.writeable:
                raise popart_runtime_error(
                    f"the output callback must give a writable {port.info.data_type_lcase()} array "
                    f"for '{port.id}'"
                )
            return array

        streams = (port.lane(FROM_CALLBACK if port.is_read else FROM_ZEROS) for port in inputs)
        anchors = (port.lane(port.kind) for port in self.anchors)
        return Binding(self, tuple(streams), tuple(anchors), fill, take)


def _anchor(port: Port, array: Array | None, exact: bool) -> Lane:
    if array is None:
        raise popart_runtime_error(f"the PyStepIO has no array for the anchor '{port.id}'")
    if not array.flags.writeable:
        raise popart_runtime_error(f"the array for the anchor '{port.id}' is read-only")
    return port.array_lane(array, exact)


def _one_slice(port: Port, array: Array, exact: bool) -> Array:
    if array.size < port.size or (exact and array.size > port.size):
        raise popart_runtime_error(
            f"the callback's array for '{port.id}' has the shape {list(array.shape)}, "
            f"but one micro-batch has {list(port.shape)}"
        )
    return array
