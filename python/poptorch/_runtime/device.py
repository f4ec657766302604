"""The "device": one session, whose weights, buffers and optimizer state all captures share."""

import functools
import math
import os
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import torch

import abele
from abele import _core, _spill
from abele._arrays import TensorIn, to_tensor
from abele._options import AutoScaling
from abele._options import Options as SessionOptions
from abele._profile import AutoReport

from .._capture import Capture, Value, slot_of
from .._capture.elements import Array, numpy_dtype, to_numpy, to_torch, torch_dtype
from .._capture.graph import Type, cone
from .._capture.recorder import outside_capture
from .._capture.state import Stored
from .._logging import logger
from ..enums import MeanReductionStrategy, ReductionType
from ..options import Options
from . import executables, overlaps, parking
from .host import Host, refresh_others
from .memory import disabled_passes, memory_options
from .ranks import Ranks, find_ranks
from .reports import open_report
from .settings import Plan

RANDOM_STATE = "randomSeed___"
MAX_CAPTURES = 16

MODEL_STATE, OPTIMIZER_STATE, _ACCUMULATOR_STATE, _GENERATOR_STATE = range(4)
_TENSOR_LOSS, _CAPTURED_DIALECT, _TRACK_ALL = 5, 2, 1
_MEAN, _RUNNING_MEAN, _SUM = range(3)


class State(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    kind: int


class _Model(NamedTuple):
    number: int  # in the session
    capture: Capture
    weights: list[TensorIn]  # the host's memory, which the model refers to in place of a copy


def type_of(tensor: torch.Tensor) -> Type:
    return tensor.dtype, tuple(tensor.shape)


def _is_plain(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor.is_contiguous() and not tensor.is_neg()


def _has_half_gradients(loss: Value) -> bool:
    values = (x for node in cone([loss]) for x in node.inputs if x)
    return any(x.tracked and x.dtype == torch.float16 for x in values)


def _session_options(options: Options, plan: Plan | None, capture: Capture) -> SessionOptions:
    backend, training = options._Popart.options, options.Training
    folder = backend.get("cachePath", "session_cache")
    common = SessionOptions(
        max_programs=2 * MAX_CAPTURES,
        replicas=options.replication_factor,
        dialect=_CAPTURED_DIALECT,
        stochastic_rounding=bool(backend.get("enableStochasticRounding")),
        check_floats=bool(backend.get("enableFloatingPointChecks")),
        disabled_passes=disabled_passes(options),
        memory=memory_options(options),
        cache_folder=os.fsencode(folder) if backend.get("enableEngineCaching") else None,
    )
    if plan is None or capture.loss is None:
        return common
    strategy = training.meanAccumulationAndReplicationReductionStrategy
    mean = _RUNNING_MEAN if strategy == MeanReductionStrategy.Running else _MEAN
    sums = training.accumulation_and_replication_reduction_type == ReductionType.Sum
    adapts = training.automatic_loss_scaling and _has_half_gradients(capture.loss)
    return common._replace(
        loss=_TENSOR_LOSS,
        loss_tensor=capture.loss.name,
        optimizer=plan.all_settings()[0],
        groups=plan.groups,
        clippings=[] if plan.max_grad_norm == math.inf else [([], plan.max_grad_norm, False)],
        auto_scaling=AutoScaling(_TRACK_ALL if adapts else 0),
        accumulation=training.gradient_accumulation,
        reduction=_SUM if sums else mean,
    )


class Device:
    """The session exists from the first `select` until `close`, and holds what its models use."""

    def __init__(self, options: Options, host: Host) -> None:
        self.handle: object = None
        self.executable = b""  # from a file, for the sessions to come
        self.plan: Plan | None = None  # None in inference
        self.ranks = Ranks()
        self.report: AutoReport | None = None
        self.states: dict[str, State] = {}
        self.buffer_types: dict[str, Type] = {}  # of the values that the buffers have now
        self._options = options
        self._host = host
        self._side_file = options._Popart.options.get("saveInitializersToFile")
        self._is_large = False  # so that no second copy of the state may stay in memory
        self._models: dict[int, _Model] = {}  # by the ids of their captures
        self._waiting: dict[str, tuple[int, torch.Tensor]] = {}  # state of no model so far
        self._waiting_copies: dict[str, dict[int, torch.Tensor]] = {}  # of it, for later replicas

    def close(self) -> None:
        if self.report:
            self.report.follow(None)
        self.handle = None
        self.states, self._models, self._waiting, self._waiting_copies = {}, {}, {}, {}

    # ---- Models ----

    def has(self, capture: Capture) -> bool:
        return id(capture) in self._models

    def select(self, capture: Capture) -> None:
        """Makes the session run this capture. State that is new starts from the host's values."""
        if not self.has(capture):
            self._add(capture)
        _core.session_select_model(self.handle, self._models[id(capture)].number)

    def drop(self, capture: Capture) -> None:
        if self.has(capture):
            _core.session_drop_model(self.handle, self._models[id(capture)].number)
            del self._models[id(capture)]

    def _add(self, capture: Capture) -> None:
        self._separate_tensors(capture)
        tensors = self._host_tensors()
        plan, constants, borrowed = self.plan, {}, []
        grouped = {name for names, _ in plan.groups for name in names} if plan else set()

        def store(model: abele.Model, value: Value) -> None:
            host = tensors.get(value.name)
            if host is not None and type_of(host) == (value.dtype, value.shape):
                data = to_numpy(host)
            else:
                data = np.zeros(value.shape, numpy_dtype(value.dtype))
            if value.kind != "weight" or not value.dtype.is_floating_point:
                model.add_constant(value.name, data)
                constants[value.name] = data
                return
            if self._is_large and not data.flags.c_contiguous:
                data = _spill.spilled(data)
            borrowed.append(to_tensor(value.name, data))
            _core.model_borrow_weight(model._handle, borrowed[-1])
            if plan and not (value.tracked and (plan.default or value.name in grouped)):
                model.freeze(value.name)

        if self.handle is None:
            self.ranks = find_ranks(self._options, plan is not None)
        # Ranks may capture different paths, but must list the same weights in one order.
        common = capture.weights if self.handle is None and self.ranks.instances > 1 else {}
        unlisted = list(common.values())

        def store_after_common(model: abele.Model, value: Value) -> None:
            while unlisted:
                store(model, unlisted.pop(0))
            if value.name not in common:
                store(model, value)

        model = capture.model(store_after_common)
        for i, output in enumerate(capture.outputs):  # by its own name, state is seen updated
            model.add_node("Identity", output.name, f"output:{i}")
        if self.handle is None:
            self._write_side_file(model, [name for name, *_ in borrowed if name], constants)
            settings = _session_options(self._options, plan, capture)
            settings = settings._replace(**self.ranks._asdict())
            self.handle, index = _core.session_create(model._handle, settings), 0
            self.report = self.report or open_report(self._options, plan is not None)
            if self.report:
                self.report.follow(self.handle)
            if self.executable:
                executables.offer(self.handle, self.executable)
        else:
            loss = capture.loss.name if capture.loss else None
            index = _core.session_add_model(self.handle, model._handle, loss)
        self._models[id(capture)] = _Model(index, capture, borrowed)
        _core.session_select_model(self.handle, index)
        # Writing makes a constant state. All ranks must do that in one order.
        for name in sorted(constants.keys() - self.states.keys()):
            _core.session_write(self.handle, to_tensor(name, constants[name]))
        self._list_states()

    def _separate_tensors(self, capture: Capture) -> None:
        changed = {
            name
            for name, x in (capture.weights | capture.buffers_after).items()
            if x in capture.updates or (x.tracked and self.plan)
        }
        overlaps.separate(self._host.tensors(), changed)

    def _write_side_file(self, model: abele.Model, *names: Iterable[str]) -> None:
        """The weights and buffers as they were first compiled, back to back."""
        path = self._side_file
        if path:
            _core.model_link(model._handle, [x for part in names for x in part], os.fsencode(path))
        self._side_file = None

    def _list_states(self) -> None:
        self.states = {
            name: State(torch_dtype(_core.dtype_name(code)), tuple(shape), kind)
            for name, code, shape, kind, *_ in _core.session_states(self.handle)
            if kind != _ACCUMULATOR_STATE
        }
        for name in self._waiting.keys() & self.states.keys():
            copies = self._waiting_copies.get(name, {})
            self.write(name, self._waiting.pop(name)[1])
            for replica, value in copies.items():
                _core.session_set_state(self.handle, to_tensor(name, to_numpy(value)), replica)

    def set_plan(self, plan: Plan) -> None:
        """Another structure needs another session, which the next `select` makes."""
        old, keeps_session = self.plan, self.handle is not None
        if keeps_session and old and old.structure() == plan.structure():
            for group, settings in enumerate(plan.all_settings()):
                _core.session_set_optimizer(self.handle, group, settings)
        else:
            for settings in plan.all_settings():
                _core.optimizer_check(settings)
            same_kind = old and old.all_settings()[0].kind == plan.all_settings()[0].kind
            kinds = [MODEL_STATE, _GENERATOR_STATE, *([OPTIMIZER_STATE] if same_kind else [])]
            kept = {
                name: (kind, self.set_aside(self.read(name)))
                for kind in kinds
                for name in self.names(kind)
            }
            buffers = kept.keys() & map(self.name_of, self.buffer_types)
            copies = {name: self._other_copies(name, kept[name][1]) for name in buffers}
            self.close()
            self._waiting, self._waiting_copies = kept, copies
        self.plan = plan

    def _other_copies(self, name: str, first: torch.Tensor) -> dict[int, torch.Tensor]:
        """The replicas' values of a buffer that differ from the first one's."""
        replicas = range(1, self._options.replication_factor)
        values = ((replica, self.read(name, replica=replica)) for replica in replicas)
        return {replica: value for replica, value in values if not torch.equal(value, first)}

    # ---- State by its name in the session ----

    def names(self, kind: int) -> list[str]:
        present = [name for name, state in self.states.items() if state.kind == kind]
        return present + [name for name, (own, _) in self._waiting.items() if own == kind]

    def holds(self, name: str) -> bool:
        return name in self.states or name in self._waiting

    def read(self, name: str, into: torch.Tensor | None = None, replica: int = 0) -> torch.Tensor:
        state = self.states.get(name)
        if state and into is not None and type_of(into) == state[:2] and _is_plain(into):
            self._fetch(name, into, replica)
            torch.autograd.graph.increment_version(into)
            return into
        if state:
            with torch.inference_mode(False):
                value = torch.empty(state.shape, dtype=state.dtype, device="cpu")
            self._fetch(name, value, replica)
        else:
            value = self._waiting_copies.get(name, {}).get(replica, self._waiting[name][1]).clone()
        if into is None:
            return value
        if not overlaps.repeats_elements(into):
            with torch.inference_mode(into.is_inference()):
                into.detach().copy_(value)
        elif not torch.equal(into, value):
            into.data = value
        return into

    def set_aside(self, copy: torch.Tensor) -> torch.Tensor:
        """For a copy of state that is to be kept."""
        return parking.parked(copy) if self._is_large else copy

    def _fetch(self, name: str, into: torch.Tensor, replica: int) -> None:
        if into.numel():
            _core.session_get_state(self.handle, name, replica, parking.bytes_of(into))

    def write(self, name: str, value: torch.Tensor, kind: int = MODEL_STATE) -> None:
        self._waiting_copies.pop(name, None)
        if name in self.states:
            _core.session_write(self.handle, to_tensor(name, to_numpy(value)))
        else:
            self._waiting[name] = kind, self.set_aside(value.detach().clone())

    @property
    def random_state(self) -> int:
        return int(to_numpy(self.read(RANDOM_STATE)))

    @random_state.setter
    def random_state(self, state: int) -> None:
        self.write(RANDOM_STATE, to_torch(np.array(state, np.uint64)), _GENERATOR_STATE)

    # ---- Parameters and buffers by their names in the module ----

    def name_of(self, name: str) -> str:
        """In the session. A buffer has one for each type that it has had."""
        return slot_of(name, *self.buffer_types[name]) if name in self.buffer_types else name

    def _host_tensors(self) -> dict[str, torch.Tensor]:
        """By their names in the session."""
        tensors = self._host.tensors()
        return {
            name if self._host.slots[name].is_parameter else slot_of(name, *type_of(tensor)): tensor
            for name, tensor in tensors.items()
        }

    def upload(self, names: Collection[str] | None = None) -> None:
        """All parameters and buffers, or these. Those that no model uses yet are left out."""
        tensors = self._host.tensors()
        chosen = list(self._host.slots) if names is None else names
        refresh_others([tensors[name] for name in chosen if name in tensors])
        if names is None:
            self._park(tensors.values())
        for name in chosen:
            self.buffer_types.pop(name, None)
            if (tensor := tensors.get(name)) is None:
                continue
            if not self._host.slots[name].is_parameter:
                self.buffer_types[name] = type_of(tensor)
            if self.holds(self.name_of(name)):
                self.write(self.name_of(name), tensor)
            if self._is_large:
                parking.park_again(tensor)

    def _park(self, tensors: Collection[torch.Tensor]) -> None:
        size = sum(x.numel() * x.element_size() for x in tensors)
        self._is_large = size >= _spill.LARGE_STATE_BYTES
        if size >= parking.MIN_MODEL_BYTES or self._side_file:
            parking.park(tensors)

    def download(self) -> None:
        """In place. Buffers that `forward` rebinds are always current on the host."""
        for name, slot in self._host.slots.items() if self.plan else ():
            if slot.is_parameter and slot.get() is None and self.holds(name):
                logger.warning("the module has lost the parameter %s, which is not copied", name)
        for name, tensor in self._host.tensors().items():
            if name not in self._host.rebound and self.holds(self.name_of(name)):
                self.read(self.name_of(name), tensor)
                if self._is_large:
                    parking.park_again(tensor)

    def stored(self, name: str, replica: int = 0) -> Stored | None:
        """A parameter or buffer as a capture wants it, if the device has its own value."""
        name = self.name_of(name)
        if not self.holds(name):
            return None
        own = self.states[name][:2] if name in self.states else type_of(self._waiting[name][1])
        return *own, functools.partial(self._array, name, replica)

    def _array(self, name: str, replica: int) -> Array:
        with outside_capture():  # a capture asks in the middle of `forward`
            return to_numpy(self.read(name, replica=replica))

    def current_array(self, name: str) -> Array | None:
        """By its name in the session: the device's value, or else the host's."""
        if self.holds(name):
            return self._array(name, 0)
        tensor = self._host_tensors().get(name)
        return None if tensor is None else to_numpy(tensor)
