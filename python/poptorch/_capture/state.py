"""A module's parameters and buffers as values of the graph, before and after `forward`."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn

from .._impl import createPoptorchError
from .._logging import logger
from .elements import Array, numpy_dtype, to_numpy
from .graph import Shape, Value
from .recorder import Uncapturable, recorder
from .tensor import Traced, adopt, apply_hook, read, wrap

# The device's dtype, shape and data for a parameter or buffer, by its first name.
Stored = tuple[torch.dtype, Shape, Callable[[], Array]]
Device = Callable[[str], Stored | None]


def slot_of(name: str, dtype: torch.dtype, shape: Shape) -> str:
    """A buffer's name on the device. `forward` may rebind it to a tensor of another shape."""
    return f"{name}:{str(dtype).removeprefix('torch.')}{list(shape)}"


def _entries(root: nn.Module, registry: str) -> Iterator[tuple[str, nn.Module, str]]:
    for prefix, module in root.named_modules():
        for key in list(vars(module)[registry]):
            yield f"{prefix}.{key}" if prefix else key, module, key


@dataclass
class State:
    root: nn.Module
    weights: dict[str, Value] = field(default_factory=dict)
    before: dict[str, Value] = field(default_factory=dict)  # the buffers
    after: dict[str, Value] = field(default_factory=dict)
    updates: dict[Value, Value] = field(default_factory=dict)
    _parameters: dict[str, torch.Tensor] = field(default_factory=dict)
    _buffers: set[str] = field(default_factory=set)
    # For the later names of a tensor: its first name among the buffers, or "", and its stand-in.
    _tied: dict[str, tuple[str, Traced]] = field(default_factory=dict)
    _attributes: list[tuple[str, nn.Module, str, torch.Tensor]] = field(default_factory=list)

    def enter(self, device: Device | None) -> None:
        """Give the parameters stand-ins, and put stand-ins in the place of the buffers."""
        shadows = recorder().shadows

        def stored(name: str, host: torch.Tensor | None) -> Stored | None:
            found = device(name) if device else None
            if found or host is None:
                return found
            return host.dtype, tuple(host.shape), functools.partial(to_numpy, host)

        for name, module, key in _entries(self.root, "_parameters"):
            host = module._parameters[key]
            if host is None:
                continue
            self._parameters[name] = host
            if id(host) not in shadows and (found := stored(name, host)):
                value = Value(name, *found[:2], "weight", fetch=found[2], varies=True)
                value.tracked = host.requires_grad
                self.weights[name] = value
                adopt(host, wrap(value))
        owners: dict[int, str] = {}
        for name, module, key in _entries(self.root, "_buffers"):
            buffer = module._buffers[key]
            self._buffers.add(name)
            if buffer is not None and id(buffer) in shadows:
                self._tied[name] = owners.get(id(buffer), ""), shadows[id(buffer)][1]
                module._buffers[key] = shadows[id(buffer)][1]
            elif found := stored(name, buffer):
                slot = slot_of(name, *found[:2])
                self.before[name] = Value(slot, *found[:2], "state", fetch=found[2], varies=True)
                module._buffers[key] = stand_in = wrap(self.before[name])
                if buffer is not None:
                    owners[id(buffer)] = name
                    adopt(buffer, stand_in)

        for prefix, module in self.root.named_modules():
            for key, item in vars(module).items():
                if isinstance(item, torch.Tensor) and id(item) not in shadows:
                    self._attributes.append((f"{prefix}.{key}".lstrip("."), module, key, item))

    def apply_hooks(self) -> None:
        for name in self.weights:
            host = self._parameters[name]
            if host._post_accumulate_grad_hooks and recorder().training:
                logger.warning("the post-accumulate-grad hooks of %s are never run", name)
            for hook in (host._backward_hooks or {}).values():
                apply_hook(recorder().shadows[id(host)][1], hook)

    def leave(self) -> None:
        """Find what `forward` has changed."""
        self._check_parameters()
        self._check_attributes()
        present = {name: m._buffers[key] for name, m, key in _entries(self.root, "_buffers")}
        for name in sorted(self._buffers - present.keys()):
            raise createPoptorchError(f"Buffer {name} is removed from the model in forward")
        for name, buffer in present.items():
            if buffer is None or self._is_still_tied(name, present):
                continue
            value, old = read(buffer), self.before.get(name)
            if old is None or (old.dtype, old.shape) != (value.dtype, value.shape):
                zeros = functools.partial(np.zeros, value.shape, numpy_dtype(value.dtype))
                slot = slot_of(name, value.dtype, value.shape)
                old = Value(slot, value.dtype, value.shape, "state", fetch=zeros, varies=True)
            self.after[name] = old
            if value is not old:
                self.updates[old] = value

    def _is_still_tied(self, name: str, present: dict[str, torch.Tensor | None]) -> bool:
        """Rebinding one name of a tensor leaves the others with its old value."""
        if name not in self._tied:
            return False
        first, stand_in = self._tied[name]
        return present[name] is stand_in and present.get(first, stand_in) is stand_in

    def _check_attributes(self) -> None:
        shadows = recorder().shadows
        for name, module, key, host in self._attributes:
            if id(host) not in shadows:
                continue
            was_written = shadows[id(host)][1]._cell.value.kind == "computed"
            if was_written or vars(module).get(key) is not host:
                logger.warning(
                    "forward reads and changes the tensor %s, but it is no buffer, so every call "
                    "starts from its present value. Use register_buffer to carry it on.",
                    name,
                )

    def _check_parameters(self) -> None:
        r = recorder()
        present = {name: m._parameters[key] for name, m, key in _entries(self.root, "_parameters")}
        for name, host in self._parameters.items():
            if present.get(name) is not host:
                what = "reassigned" if name in present else "removed"
                raise createPoptorchError(f"Parameter {name} is {what} in forward")
        for name, weight in self.weights.items():
            stand_in: Traced = r.shadows[id(self._parameters[name])][1]
            value = stand_in._cell.value
            while value.node and value.node.backward:  # hooks, and writes that autograd misses
                value = value.node.inputs[0] or value
            if value is not weight and r.training and weight.tracked:
                raise Uncapturable(f"forward writes into the parameter {name}, which is trained")
            if value is not weight:
                self.updates[weight] = value
