"""The user's module and its tensors, and how they learn that an executor has newer values.

While a trainer's weights are newer than the host's, each host tensor has a subclass that downloads
at the first touch. The download gives the tensors their own classes back, so a training loop pays
for this once, and what is saved or copied afterwards never mentions poptorch.
"""

import contextlib
import copy
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from abele._locks import new_lock

from .._capture.recorder import outside_capture
from ..poptorch_core import Error


class Slot(NamedTuple):
    """Where a module keeps a parameter or buffer. The user may put another tensor there."""

    table: dict[str, Any]
    key: str
    is_parameter: bool

    def get(self) -> Any:
        return self.table.get(self.key)


def find_slots(root: torch.nn.Module) -> dict[str, Slot]:
    """All of them by dotted name, those of tied tensors too. It touches no tensor."""
    for prefix, module in root.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            raise Error(
                f"{prefix or 'the model'} is a TorchScript module, which cannot be captured. Use "
                "the module that it was made from."
            )
    return {
        f"{prefix}.{key}" if prefix else key: Slot(vars(module)[kind], key, kind == "_parameters")
        for kind in ("_parameters", "_buffers")
        for prefix, module in root.named_modules()
        for key in vars(module)[kind]
    }


def shallow_copy(module: torch.nn.Module) -> torch.nn.Module:
    """Shares the parameters, buffers, submodules and hooks, and has the user's own class."""
    result: torch.nn.Module = object.__new__(_own_class(module))
    for name, value in vars(module).items():
        is_own_method = isinstance(value, types.MethodType) and value.__self__ is module
        vars(result)[name] = types.MethodType(value.__func__, result) if is_own_method else value
    return result


def _own_class(value: object) -> Any:
    kind = type(value)
    return vars(kind).get("_poptorch_replaces", kind)


def _subclass(base: type, members: dict[str, Any]) -> type:
    members.update(_poptorch_replaces=base, __module__=base.__module__, __slots__=())
    return type(base)(f"Poptorch{base.__name__}", (base,), members)


def _stale_class(base: Any, host: "Host") -> type:
    def __getattribute__(self: Any, name: str) -> Any:
        stale = type(self)
        host.refresh()
        if name == "__torch_function__":  # indexing asks twice, and needs the same answer
            host.mark(self, stale)
        return base.__getattribute__(self, name)

    def __torch_function__(
        cls: type, function: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        host.refresh()
        return function(*args, **(kwargs or {}))

    return _subclass(
        base,
        {
            "__getattribute__": __getattribute__,
            "__torch_function__": classmethod(__torch_function__),
        },
    )


def _wrapper_class(base: Any, host: "Host") -> type:
    def refreshing(table: str) -> property:
        def get(self: Any) -> Any:
            host.refresh()
            return vars(self)[table]

        return property(get, lambda self, value: vars(self).update({table: value}))

    def unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(self: Any, *args: Any) -> Any:
            host.refresh()
            with _with_own_class(self):
                return function(self, *args)

        return call

    def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
        host.refresh()
        return base.__call__(self, *args, **kwargs)

    def __getattr__(self: Any, name: str) -> Any:
        if name in host.slots and name not in host.rebound:
            host.refresh()
        return base.__getattr__(self, name)

    members = {
        "__new__": lambda _, *args, **kwargs: base(*args, **kwargs),  # as slicing a Sequential does
        "_parameters": refreshing("_parameters"),
        "_buffers": refreshing("_buffers"),
        "_get_name": lambda self: base.__name__,
        "__call__": __call__,
        "__getattr__": __getattr__,
        "__copy__": unwrapped(copy.copy),
        "__deepcopy__": unwrapped(copy.deepcopy),
        # Later protocols insist that the pickled class is the object's.
        "__reduce_ex__": unwrapped(lambda self, protocol: self.__reduce_ex__(1)),
        "copyWeightsToHostIfNeeded": lambda self: host.refresh(),
        "destroy": lambda self: host.destroy_executor(),
    }
    return _subclass(base, members)


@contextlib.contextmanager
def _with_own_class(module: Any) -> Iterator[None]:
    wrapper = type(module)
    object.__setattr__(module, "__class__", _own_class(module))
    try:
        yield
    finally:
        object.__setattr__(module, "__class__", wrapper)


_compiled: "weakref.WeakSet[Host]" = weakref.WeakSet()
_compiled_lock = new_lock()


class Host:
    """One executor's view of the user's module. It holds the executor weakly."""

    def __init__(self, module: torch.nn.Module, executor: Any, trains: bool) -> None:
        self.module = module
        self.slots = find_slots(module)
        self.rebound: set[str] = set()  # buffers that forward replaces; they are never stale
        self.is_stale = False  # this trainer has newer values than the module
        self.is_outrun = False  # a trainer has newer values than this inference executor
        self._executor = weakref.ref(executor)
        self._trains = trains
        self._marked: list[torch.Tensor] = []
        self._stale_classes: dict[type, type] = {}
        self._partners: weakref.WeakSet[Host] = weakref.WeakSet()  # trainers, or their followers

    def look_again(self) -> None:
        """For layers that were added or replaced since wrapping."""
        self.slots = find_slots(self.module)

    def follow_edits(self, compiled: Callable[[str], bool]) -> None:
        """Likewise after compiling. No parameter that is `compiled` may have gone."""
        slots = find_slots(self.module)
        for name, slot in self.slots.items():
            if slot.is_parameter and compiled(name) and name not in slots:
                raise Error(
                    f"the module has lost the parameter {name} since it was compiled. Call "
                    "destroy() and wrap it again."
                )
        self.slots.update(slots)

    def tensors(self) -> dict[str, torch.Tensor]:
        """Each parameter and buffer once, under the first of its names."""
        found: dict[int, tuple[str, torch.Tensor]] = {}
        for name, slot in self.slots.items():
            if (tensor := slot.get()) is not None:
                found.setdefault(id(tensor), (name, tensor))
        return dict(found.values())

    # ---- The module's class ----

    def wrap(self) -> None:
        kind = type(self.module)
        if _own_class(self.module) is not kind:
            raise RuntimeError(
                f"this {kind.__name__} has already been wrapped by poptorch.trainingModel. Call "
                "destroy() on it before wrapping it again."
            )
        object.__setattr__(self.module, "__class__", _wrapper_class(kind, self))

    def unwrap(self) -> None:
        kind = _own_class(self.module)
        if kind is type(self.module):
            raise Error("this model was never wrapped, or destroy() has restored it already")
        object.__setattr__(self.module, "__class__", kind)

    def destroy_executor(self) -> None:
        executor = self._executor()
        if executor is not None and executor.isCompiled():
            executor.destroy()
        else:
            self.unwrap()

    # ---- Staleness ----

    def mark_stale(self) -> None:
        tensors = [x for name, x in self.tensors().items() if name not in self.rebound]
        refresh_others(tensors)
        for tensor in tensors:
            kind = type(tensor)
            if kind not in self._stale_classes:
                self._stale_classes[kind] = _stale_class(kind, self)
            self.mark(tensor, self._stale_classes[kind])
        self.is_stale = True
        self.tell_followers()

    def mark(self, tensor: torch.Tensor, stale_class: type) -> None:
        """Until the next `refresh`."""
        tensor.__class__ = stale_class
        self._marked.append(tensor)

    def mark_fresh(self) -> None:
        self.is_stale = False
        for tensor in self._marked:
            tensor.__class__ = _own_class(tensor)
        self._marked = []

    @contextlib.contextmanager
    def untouched(self) -> Iterator[None]:
        """Within this, looking at the module's tensors does not make this trainer download."""
        was_stale = self.is_stale
        self.mark_fresh()
        refresh_others(list(self.tensors().values()))
        try:
            yield
        finally:
            if was_stale:
                self.mark_stale()

    def refresh(self) -> bool:
        """Downloads if the module is stale, and says whether it was."""
        was_stale = self.is_stale
        if was_stale or self._marked:
            self.mark_fresh()
        if not was_stale:
            return False
        executor = self._executor()
        if executor is not None:
            with outside_capture():
                executor.copyWeightsToHost()  # which programs replace, to count copies
        return True

    # ---- Inference executors that follow trainers ----

    def meet_partners(self) -> None:
        """Links trainers and inference executors that have a tensor in common."""
        own = set(map(id, self.tensors().values()))
        with _compiled_lock:
            others = list(_compiled)
            _compiled.add(self)
        for other in others:
            if other._trains != self._trains and own & set(map(id, other.tensors().values())):
                self._partners.add(other)
                other._partners.add(self)

    def tell_followers(self) -> None:
        for follower in self._partners if self._trains else ():
            follower.is_outrun = True


def refresh_others(tensors: list[torch.Tensor]) -> None:
    """Makes the trainers that have newer values of these tensors download them."""
    for tensor in tensors:
        if _own_class(tensor) is not type(tensor):
            tensor.dim()
