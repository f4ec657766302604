"""What the optimizers of `poptorch.optim` add to torch's: attributes, and the executor's state."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import torch

from ._impl import require

DeviceState = dict[str, dict[str, torch.Tensor] | None]


def undecorated(method: str) -> Callable[..., Any]:
    """A method of torch's optimizers, without the decorator that imports torch._dynamo."""
    return inspect.unwrap(getattr(torch.optim.Optimizer, method))  # type: ignore[no-any-return]


class VariableAttributes:
    """Which attributes PopTorch would have let change after compiling. Here all of them may."""

    def __init__(self, variable: Iterable[str], known: Iterable[str]) -> None:
        self._variable = set(variable)
        self._known = tuple(known)

    def isConstant(self, attr: str) -> bool:
        """True unless it was given to the constructor, or marked as variable."""
        return attr not in self._variable

    def markAsConstant(self, attr: str) -> None:
        """Changes only what `isConstant` says."""
        self._check(attr)
        self._variable.discard(attr)

    def markAsVariable(self, attr: str) -> None:
        """Changes only what `isConstant` says."""
        self._check(attr)
        self._variable.add(attr)

    def _check(self, attr: str) -> None:
        require(attr in self._known, f"Unknown attribute {attr}: there are {list(self._known)}")


class Optimizer(torch.optim.Optimizer):
    """The base of PopTorch's optimizers."""

    # The arguments that torch's optimizer lacks, with their defaults.
    _attributes: ClassVar[Mapping[str, Any]] = {}
    _group_attributes: ClassVar[Mapping[str, Any]] = {}

    def _set_up(self, params: Any, construct: Callable[..., None], **arguments: Any) -> None:
        """Hands torch's arguments to its constructor, and keeps the others. None is the default."""
        given = {name: value for name, value in arguments.items() if value is not None}
        own = {**self._attributes, **self._group_attributes}
        for name in own:
            if name.endswith("accum_type") and name in given:
                require(
                    given[name] in (torch.float16, torch.float32),
                    f"{name} must be torch.float16 or torch.float32, not {given[name]!r}",
                )
        construct(self, params, **{name: v for name, v in given.items() if name not in own})
        for name, default in self._attributes.items():
            setattr(self, name, given.get(name, default))
        for name, default in self._group_attributes.items():
            self.defaults[name] = given.get(name, default)
            for group in self.param_groups:
                group.setdefault(name, self.defaults[name])
        self.variable_attrs = VariableAttributes(given, arguments)
        self._device_state: DeviceState = {"ipu_state": None, "ipu_param": None}
        self._was_loaded = False  # and no executor has taken the state yet

    def has_state(self) -> bool:
        """Whether `state_dict()` holds an executor's state."""
        return self.state_dict()["ipu_state"] is not None

    def state_dict(self) -> dict[str, Any]:
        """Torch's entries, and the executor's state as `ipu_state` and `ipu_param`."""
        return {**undecorated("state_dict")(self), **self._device_state}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The state reaches the executor at its next call, attach or `setOptimizer`."""
        if "ipu_state" not in state_dict or "ipu_param" not in state_dict:
            raise RuntimeError(
                "Only IPU optimizer states can be loaded: this one has no 'ipu_state' and "
                "'ipu_param'. A torch.optim optimizer loads it, and trains here too."
            )
        own = {name: state_dict[name] for name in self._device_state}
        torch_part = {name: value for name, value in state_dict.items() if name not in own}
        self._device_state = own
        self._was_loaded = own["ipu_state"] is not None
        if "param_groups" not in torch_part:
            torch_part = {"state": {}, "param_groups": self._packed_groups()}
        undecorated("load_state_dict")(self, torch_part)

    def _packed_groups(self) -> Any:
        return undecorated("state_dict")(self)["param_groups"]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """As in torch. An executor sees the group after `setOptimizer`."""
        undecorated("add_param_group")(self, param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """As in torch. Only eager training needs it."""
        undecorated("zero_grad")(self, set_to_none)

    def __getstate__(self) -> dict[str, Any]:
        self.state_dict()  # which fetches the executor's
        names = (*self._attributes, "variable_attrs", "_device_state")
        own = {name: getattr(self, name) for name in names}
        return {**super().__getstate__(), **own, "_was_loaded": self.has_state()}
