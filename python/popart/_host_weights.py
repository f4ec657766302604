"""The host's copy of a session's weights and optimizer state.

The core holds the device's copy. The host's is made only when the two are about to differ.
"""

import functools
from typing import NamedTuple

import numpy as np

import abele
from abele import _core, _spill
from abele._arrays import Array, to_tensor

from ._binding import numpy_type
from ._errors import popart_exception
from ._model_io import initializers, read_initializer
from ._replica_groups import Grouping
from ._tensor_info import TensorInfo, from_onnx_code

MODEL_STATE, OPTIMIZER_STATE = 0, 1
_FIRST_REPLICA, _AS_CREATED = 0, -2


class State(NamedTuple):
    """An abele_state. It is idle if it serves a weight that no gradient reaches."""

    info: TensorInfo
    kind: int
    is_idle: bool


def states(handle: object) -> dict[str, State]:
    return {
        name: State(TensorInfo(from_onnx_code(code), shape), kind, is_idle)
        for name, code, shape, kind, _, is_idle in _core.session_states(handle)
    }


class HostWeights:
    """A value is the one in `_own`, or else the device's if `_shared`, or else the first one."""

    def __init__(self, handle: object, model: abele.Model, groupings: dict[str, Grouping]) -> None:
        self._handle, self._model = handle, model
        self._per_replica = {id: own for id, own in groupings.items() if own.is_read_per_replica}
        self._own: dict[str, Array] = {}
        self._shared = False
        self.is_apart = False  # the device may have changed since the two were last alike

    @functools.cached_property
    def _is_large(self) -> bool:
        infos = initializers(self._model) | self._on_device()
        return sum(info.nbytes() for info in infos.values()) >= _spill.LARGE_STATE_BYTES

    def _set_aside(self, copy: Array) -> Array:
        return _spill.spilled(copy) if self._is_large else copy

    def _on_device(self) -> dict[str, TensorInfo]:
        held = states(self._handle).items()
        return {name: s.info for name, s in held if s.kind <= OPTIMIZER_STATE and not s.is_idle}

    def _fetch(self, name: str, info: TensorInfo, replica: int) -> Array:
        array = np.empty(info.shape(), numpy_type(name, info))
        _core.session_get_state(self._handle, name, replica, array)
        return array

    def _value(self, name: str, on_device: dict[str, TensorInfo]) -> Array:
        if name in self._own:
            return self._own[name]
        if name not in on_device:
            return read_initializer(self._model, name)
        return self._fetch(name, on_device[name], _FIRST_REPLICA if self._shared else _AS_CREATED)

    def before_run(self) -> None:
        if self._shared:
            on_device = self._on_device()
            self._own |= {name: self._set_aside(self._value(name, on_device)) for name in on_device}
        self._shared, self.is_apart = False, True

    def from_device(self) -> None:
        self._own.clear()
        self._shared, self.is_apart = True, False

    def to_device(self) -> None:
        on_device = self._on_device()
        for name in on_device | self._own if self.is_apart else self._own:
            value = self._value(name, on_device)
            # Writing a constant makes it state, which programs cannot fold.
            if name in on_device or not np.array_equal(value, read_initializer(self._model, name)):
                _core.session_write(self._handle, to_tensor(name, value))
        self.is_apart = False
        if self._shared:
            self._own.clear()

    def _match(
        self, arrays: dict[str, Array], reads: bool = False
    ) -> list[tuple[str, Array, TensorInfo, Grouping | None]]:
        """Those that are weights. One that has a value for each replica comes with its groups."""
        infos = initializers(self._model) | self._on_device()
        matched = []
        for name in sorted(arrays.keys() & infos.keys()):
            array, info, grouping = arrays[name], infos[name], self._per_replica.get(name)
            if (
                reads
                and grouping
                and array.size * grouping.groups == info.nelms() * len(grouping.local)
            ):
                grouping = grouping._replace(group_of=grouping.local)
            if grouping and array.size * grouping.groups != info.nelms() * len(grouping.group_of):
                grouping = None
            if array.dtype != numpy_type(name, info) or not (
                grouping or array.size == info.nelms()
            ):
                raise popart_exception(
                    f"'{name}' is {info.data_type_lcase()}{info.shape()}, "
                    f"but its array is {array.dtype}{list(array.shape)}"
                )
            matched.append((name, array, info, grouping if array.size else None))
        return matched

    def read_into(self, arrays: dict[str, Array]) -> None:
        on_device = self._on_device()
        for name, array, _, grouping in self._match(arrays, reads=True):
            if not array.flags.writeable:
                raise popart_exception(f"the array for '{name}' is read-only")
            value = self._value(name, on_device)
            if grouping:
                value = value.reshape(grouping.groups, -1)[grouping.group_of]
            array[...] = value.reshape(array.shape)

    def write_from(self, arrays: dict[str, Array]) -> None:
        for name, array, info, grouping in self._match(arrays):
            if grouping:
                firsts = [grouping.group_of.index(group) for group in range(grouping.groups)]
                array = array.reshape(len(grouping.group_of), -1)[firsts]
            self._own[name] = self._set_aside(array.reshape(info.shape()).copy())

    def load(self, model: abele.Model, ignore_unknown: bool) -> None:
        """Takes the initializers of another model."""
        own = initializers(self._model) | self._on_device()
        given = initializers(model)
        for name, info in given.items():
            if name not in own and not ignore_unknown:
                raise popart_exception(f"the model has a weight '{name}' that the session lacks")
            if name in own and info != own[name]:
                raise popart_exception(
                    f"'{name}' is {info.data_type()}{info.shape()} in the model, "
                    f"but {own[name].data_type()}{own[name].shape()} in the session"
                )
        known = [name for name in given if name in own]
        self._own |= {name: self._set_aside(read_initializer(model, name)) for name in known}
