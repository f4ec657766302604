"""Leaving modules as they were. A capture runs `forward` on stand-ins, which it may store anywhere:
snnTorch resets every neuron that was ever built."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from abele._locks import new_lock

from .tensor import Traced

_REGISTRIES = ("_parameters", "_buffers", "_non_persistent_buffers_set")
_WRITERS = ("__setattr__", "__delattr__", "register_buffer")


def _holds_stand_in(item: Any, depth: int = 0) -> bool:
    if isinstance(item, torch.Tensor):
        return isinstance(item, Traced)
    inner = item.values() if isinstance(item, dict) else item
    return (
        depth < 4
        and isinstance(item, (list, tuple, dict))
        and any(_holds_stand_in(x, depth + 1) for x in inner)
    )


class Journal:
    """What modules held before they were first written to."""

    def __init__(self) -> None:
        self._before: dict[int, tuple[nn.Module, dict[str, Any], dict[str, Any]]] = {}

    def note(self, module: nn.Module) -> None:
        if id(module) not in self._before and "_buffers" in vars(module):
            attributes = dict(vars(module))
            kinds = (list, dict, set)
            contents = {k: v.copy() for k, v in attributes.items() if type(v) in kinds}
            self._before[id(module)] = module, attributes, contents

    def modules(self) -> list[nn.Module]:
        return [module for module, _, _ in self._before.values()]

    def restore(self) -> None:
        """Undo what involves tensors. Other changes, such as a counter's, stay."""
        for module, attributes, contents in reversed(self._before.values()):
            now = vars(module)
            for name, item in list(now.items()):
                if name in contents and item is attributes[name]:
                    if name in _REGISTRIES or _holds_stand_in(item):
                        item.clear()
                        (item.extend if isinstance(item, list) else item.update)(contents[name])
                elif _holds_stand_in(item):
                    del now[name]
            now.update({name: item for name, item in attributes.items() if name not in now})


class _Journals(threading.local):
    active: Journal | None = None


_journals = _Journals()
_lock = new_lock()
_originals: dict[str, Any] = {}
_users = 0


def buffers() -> dict[tuple[int, str], Any]:
    """Those of the captured modules, and of any other that `forward` has written to."""
    noted = _journals.active.modules() if _journals.active else []
    return {(id(module), key): x for module in noted for key, x in vars(module)["_buffers"].items()}


def _noting(original: Any) -> Any:
    def write(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if _journals.active:
            _journals.active.note(module)
        return original(module, *args, **kwargs)

    write.__wrapped__ = original  # type: ignore[attr-defined]
    return write


@contextmanager
def restored_afterwards(root: nn.Module) -> Iterator[None]:
    global _users
    journal = _journals.active = Journal()
    for module in root.modules():
        journal.note(module)
    with _lock:
        _users += 1
        for name in _WRITERS if _users == 1 else ():
            _originals[name] = getattr(nn.Module, name)
            setattr(nn.Module, name, _noting(_originals[name]))
    try:
        yield
    finally:
        _journals.active = None
        journal.restore()
        with _lock:
            _users -= 1
            for name in _WRITERS if _users == 0 else ():
                setattr(nn.Module, name, _originals[name])
