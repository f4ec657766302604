"""The user's optimizer and the device: its values go up, and its state goes both ways."""

import weakref
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

import torch

from abele._optimizers import Kind

from .. import optim
from .._logging import logger
from ..options import Options
from .device import OPTIMIZER_STATE, Device
from .host import Host
from .settings import KNOWN_CLASSES, Plan, kind_of, named_values, read_plan

_ADAM_STATE = {"exp_avg": "Accl1___", "exp_avg_sq": "Accl2___", "max_exp_avg_sq": "Accl3___"}
_TORCH_STATE = {
    Kind.SGD: {"momentum_buffer": "Accl1___"},
    Kind.ADAM: _ADAM_STATE,
    Kind.ADAMW: _ADAM_STATE,
    Kind.RMSPROP: {"square_avg": "Accl1___", "grad_avg": "Accl2___", "momentum_buffer": "Accl3___"},
}
_STEPS = "Step___"

# The `state` of torch optimizers that was fetched from a device. Loading replaces that object.
_fetched: "weakref.WeakKeyDictionary[torch.optim.Optimizer, object]" = weakref.WeakKeyDictionary()


def _weakly(method: Callable[[], None]) -> Callable[[object], None]:
    reference = weakref.WeakMethod(method)
    return lambda _: alive() if (alive := reference()) else None


class AttributeWatch:
    """Reports attributes that appear after the first look, which are likely to be misspelt."""

    def __init__(self, relaxed: bool) -> None:
        self._log = logger.debug if relaxed else logger.warning
        self._seen: dict[Kind, dict[str, set[str]]] = {}

    def look(self, optimizer: torch.optim.Optimizer) -> None:
        kind = kind_of(optimizer)
        is_first, seen = kind not in self._seen, self._seen.setdefault(kind, {})

        def check(what: str, where: str, names: Iterable[str], known: Iterable[str] = ()) -> None:
            old = seen.setdefault(what, set())
            new = [name for name in names if name not in old and not name.startswith("_")]
            old.update(new)
            if not is_first and (unknown := [name for name in new if name not in known]):
                self._log("Ignoring unexpected %s in %s optimizer: %s", where, kind.name, unknown)

        own = ["step", "variable_attrs", *getattr(optimizer, "_attributes", ())]
        keys = ["fused", "param_names", *getattr(optimizer, "_group_attributes", ())]
        check("attributes", "optimizer attribute", vars(optimizer), own)
        check("defaults", "default group variable", optimizer.defaults, keys)
        for i, group in enumerate(optimizer.param_groups):
            check("groups", f"group {i} attribute", group, keys)


class OptimizerLink:
    """An executor's optimizer, and which of the two has the newer state."""

    def __init__(
        self, device: Device, host: Host, options: Options, lock: AbstractContextManager[object]
    ) -> None:
        self.optimizer: Any = None
        self.is_stale = False  # the device has newer state than the optimizer
        self.was_loaded = False  # the optimizer has state that the device lacks
        self.calls = 0  # since `_steps_before`, for torch's state where the device counts no steps
        self._steps_before = 0
        self._steps_per_call: int = options.device_iterations
        self._device = device
        self._host = host
        self._lock = lock  # the executor's
        self._watch = AttributeWatch(options.relax_optimizer_checks)
        self._hooks: list[Any] = []
        self._members: list[list[int]] = []  # the ids of each group's parameters, as last read
        self._names: list[list[str]] = []

    def _parameters(self) -> dict[str, torch.Tensor]:
        slots = self._host.slots
        return {name: x for name, x in self._host.tensors().items() if slots[name].is_parameter}

    def read(self, optimizer: torch.optim.Optimizer) -> Plan:
        """It touches no tensor, and is quick for the same optimizer, as schedulers need."""
        members = [list(map(id, group["params"])) for group in optimizer.param_groups]
        if optimizer is not self.optimizer or members != self._members:
            known = {id(tensor): name for name, tensor in self._parameters().items()}
            self._names = [[known[x] for x in dict.fromkeys(ids) if x in known] for ids in members]
            self._members = members
        plan = read_plan(optimizer, self._names, self._device.plan)
        self._watch.look(optimizer)
        if optimizer is not self.optimizer and not any(names for names, _ in plan.groups):
            logger.warning("none of the optimizer's parameters is one of the model's")
        return plan

    def adopt(self, optimizer: torch.optim.Optimizer) -> None:
        """The old optimizer keeps the state as it is now."""
        if optimizer is self.optimizer:
            return
        if type(optimizer) not in KNOWN_CLASSES:
            logger.warning(
                "%s is trained as its base class %s: Python optimizer code is never run",
                type(optimizer).__name__,
                kind_of(optimizer).name,
            )
        self.fetch()
        for hook in self._hooks:
            hook.remove()
        self.optimizer = optimizer
        self.optimizer._opt_called = True  # or a scheduler warns that it steps first
        self._hooks = [
            optimizer.register_state_dict_pre_hook(_weakly(self.fetch)),
            optimizer.register_load_state_dict_post_hook(_weakly(self._note_load)),
        ]
        self.is_stale = False
        if isinstance(optimizer, optim.Optimizer):
            self.was_loaded = optimizer._was_loaded
        else:
            self.was_loaded = (
                bool(optimizer.state) and _fetched.get(optimizer) is not optimizer.state
            )

    def _note_load(self) -> None:
        self.is_stale, self.was_loaded = False, True

    # ---- From the device ----

    def fetch(self) -> None:
        with self._lock:
            self._fetch()

    def _fetch(self) -> None:
        device = self._device
        if not self.is_stale or device.plan is None:
            return
        self.is_stale = False
        state = {x: device.set_aside(device.read(x)) for x in device.names(OPTIMIZER_STATE)}
        if not isinstance(self.optimizer, optim.Optimizer):
            self._fetch_for_torch(state)
            return
        weights = [name for name in self._parameters() if device.holds(name)]
        numbers = named_values(device.plan, weights)
        self.optimizer._device_state = {
            "ipu_state": state,
            "ipu_param": {name: torch.tensor(number) for name, number in numbers.items()},
        }

    def _fetch_for_torch(self, state: dict[str, torch.Tensor]) -> None:
        kind = kind_of(self.optimizer)
        counted = self._steps_before + self.calls * self._steps_per_call
        for name, parameter in self._parameters().items():
            prefixes = _TORCH_STATE[kind].items()
            own = {key: state[prefix + name] for key, prefix in prefixes if prefix + name in state}
            steps = int(state[_STEPS + name]) if _STEPS + name in self._device.states else counted
            if own and steps:
                step = {} if kind == Kind.SGD else {"step": torch.tensor(float(steps))}
                self.optimizer.state[parameter] = step | own
        _fetched[self.optimizer] = self.optimizer.state

    # ---- To the device ----

    def push(self) -> None:
        """Whatever state the optimizer holds. The device keeps its own for what that lacks, unless
        a torch optimizer has loaded it: a weight without state then starts anew, as in PyTorch."""
        was_loaded, self.was_loaded = self.was_loaded, False
        is_own = isinstance(self.optimizer, optim.Optimizer)
        if was_loaded and not is_own:
            self._reset_torch_state()
        state = self.optimizer._device_state["ipu_state"] if is_own else self._state_of_torch()
        for name, value in (state or {}).items():
            self._device.write(name, value, OPTIMIZER_STATE)
        if is_own:
            self.optimizer._was_loaded = False
        if is_own and was_loaded and state is not None:
            if missing := [x for x in self._device.names(OPTIMIZER_STATE) if x not in state]:
                logger.warning(
                    "the loaded optimizer state lacks %s, which keep their values", missing
                )
        else:
            self.is_stale = True

    def _reset_torch_state(self) -> None:
        device, prefixes = self._device, (*_TORCH_STATE[kind_of(self.optimizer)].values(), _STEPS)
        for name in device.names(OPTIMIZER_STATE):
            if name.startswith(prefixes):
                device.write(name, device.read(name).zero_(), OPTIMIZER_STATE)
        self._steps_before = self.calls = 0

    def _state_of_torch(self) -> dict[str, torch.Tensor]:
        kind, state = kind_of(self.optimizer), {}
        for name, parameter in self._parameters().items():
            own = self.optimizer.state.get(parameter, {})
            for key, prefix in _TORCH_STATE[kind].items():
                if own.get(key) is not None:
                    state[prefix + name] = own[key]
                    state[_STEPS + name] = torch.tensor(int(own.get("step", 1)))
                    self._steps_before, self.calls = int(state[_STEPS + name]), 0
        return state
