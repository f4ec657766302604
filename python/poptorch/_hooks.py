"""What runs around every capture of the process."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from torch.utils.hooks import RemovableHandle

_Hooks = OrderedDict[int, Callable[[], object]]

_before: _Hooks = OrderedDict()
_after: _Hooks = OrderedDict()


def _register(hooks: _Hooks, hook: Callable[[], object]) -> RemovableHandle:
    if not callable(hook):
        raise RuntimeError(f"a compile hook must be callable, but this is {hook!r:.80}")
    handle = RemovableHandle(hooks)
    hooks[handle.id] = hook
    return handle


def registerPreCompileHook(hook: Callable[[], object]) -> RemovableHandle:
    """Calls `hook()` just before each capture."""
    return _register(_before, hook)


def registerPostCompileHook(hook: Callable[[], object]) -> RemovableHandle:
    """Calls `hook()` just after each capture, even one that fails."""
    return _register(_after, hook)


class _OverwriteContextManager:
    """Libraries register classes here that patch functions for the time of a capture."""

    _classes: ClassVar[list[Any]] = []

    @classmethod
    def registerSubsitutionManager(cls, manager_class: Any) -> None:
        if manager_class not in cls._classes:
            cls._classes.append(manager_class)


@contextlib.contextmanager
def compile_hooks() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(lambda: [hook() for hook in list(_after.values())])
        for hook in list(_before.values()):
            hook()
        for manager_class in _OverwriteContextManager._classes:
            manager = manager_class()
            manager.replace()
            stack.callback(manager.restore)
        yield
