"""Blocks, which placed layers on IPUs. They bound recomputation, and leave results unchanged."""

import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch

from ._capture.recorder import is_capturing, recorder
from .poptorch_core import Error, options_in_capture

_P = ParamSpec("_P")
_T = TypeVar("_T")


class _AutoIds(threading.local):
    next = 0


_auto_ids = _AutoIds()


class Block(torch.nn.Module):
    """A context manager around the layers of one block."""

    def __init__(self, user_id: str | None = None, ipu_id: int | None = None) -> None:
        super().__init__()
        self._user_id = user_id
        self._ipu_id = ipu_id

    @staticmethod
    def useAutoId() -> None:
        """The next blocks without an id are "0", "1" and so on."""
        _auto_ids.next = 0

    @staticmethod
    def start(user_id: str | None = None, ipu_id: int | None = None) -> None:
        """Starts a block that lasts until the next one."""
        options = options_in_capture()
        if options is None or not is_capturing():
            return
        if user_id is None:
            user_id = str(_auto_ids.next)
            _auto_ids.next += 1
        graph = recorder().graph
        if user_id not in graph.blocks:
            marks = options._execution_strategy._marks(user_id, ipu_id, len(graph.blocks))
            graph.blocks[user_id] = marks
        graph.marks = {**graph.marks, **graph.blocks[user_id]}

    def __enter__(self) -> None:
        Block.start(self._user_id, self._ipu_id)

    def __exit__(self, *exception: object) -> None:
        pass


def BlockFunction(
    user_id: str | None = None, ipu_id: int | None = None
) -> Callable[[Callable[_P, _T]], Callable[_P, _T]]:
    """A decorator that runs a function as a block."""

    def decorate(function: Callable[_P, _T]) -> Callable[_P, _T]:
        @functools.wraps(function)
        def in_block(*args: _P.args, **kwargs: _P.kwargs) -> _T:
            with Block(user_id, ipu_id):
                return function(*args, **kwargs)

        return in_block

    return decorate


class _BlockHook:
    def __init__(self, user_id: str | None, ipu_id: int | None, layer_name: str) -> None:
        self._user_id = user_id
        self._ipu_id = ipu_id
        self._layer_name = layer_name

    def __call__(self, module: torch.nn.Module, args: object) -> None:
        Block.start(self._user_id, self._ipu_id)

    def annotated_name(self) -> str:
        return f"BeginBlock(user_id={self._user_id}, ipu_id={self._ipu_id}) {self._layer_name}"


class _CallableLayer(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self._function = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


def _block_hooks(module: torch.nn.Module) -> list[int]:
    return [key for key, hook in module._forward_pre_hooks.items() if isinstance(hook, _BlockHook)]


def BeginBlock(
    layer_to_call: Callable[..., Any], user_id: str | None = None, ipu_id: int | None = None
) -> torch.nn.Module:
    """Marks a module, in place, as the start of a block. Any other callable is wrapped in one."""
    if not callable(layer_to_call):
        raise Error(
            f"BeginBlock: {layer_to_call!r:.80} is not an instance of torch.nn.Module or function."
        )
    is_module = isinstance(layer_to_call, torch.nn.Module)
    layer: Any = layer_to_call if is_module else _CallableLayer(layer_to_call)
    if _block_hooks(layer):
        raise Error(f"this {type(layer).__name__} module has already been assigned to a block.")
    hook = _BlockHook(user_id, ipu_id, layer._get_name())
    layer.register_forward_pre_hook(hook)
    layer._get_name = hook.annotated_name  # which a module's repr calls
    return layer  # type: ignore[no-any-return]


def removeBlocks(module: torch.nn.Module) -> None:
    """Undoes `BeginBlock` on a module and all that it contains."""
    for layer in module.modules():
        for key in _block_hooks(layer):
            del layer._forward_pre_hooks[key]
            vars(layer).pop("_get_name", None)
