"""`torch.autograd.Function`. Its backward is recorded right after its forward, on stand-ins for the
gradients."""

import functools
import inspect
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction, Function, FunctionMeta
from torch.nn.modules._functions import BackwardHookFunction
from torch.utils.checkpoint import CheckpointFunction

from abele._locks import new_lock

from . import checkpoints
from .graph import Backward, Value
from .recorder import Uncapturable, is_capturing, recorder, user_line
from .tensor import read, shadow, wrap, write


class _Context:
    """What a function's `ctx` offers."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._saved: tuple[Any, ...] = ()
        self._dirty: tuple[torch.Tensor, ...] = ()
        self._constant: tuple[torch.Tensor, ...] = ()

    def save_for_backward(self, *tensors: Any) -> None:
        self._saved = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """Copies, since the backward pass comes too early to write into what it saved."""
        return tuple(None if x is None else wrap(read(x)) for x in self._saved)

    saved_variables = saved_tensors

    def mark_dirty(self, *tensors: torch.Tensor) -> None:
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: torch.Tensor) -> None:
        self._constant = tensors

    def save_for_forward(self, *tensors: Any) -> None:
        """There is no forward mode."""

    def set_materialize_grads(self, value: bool) -> None:
        """A missing gradient always arrives as zeros."""


def _gradient_for(name: str, position: int, x: Value, given: torch.Tensor) -> Value:
    sizes = zip(reversed(x.shape), reversed(given.shape), strict=False)
    if given.dim() < len(x.shape) or any(own not in (1, other) for own, other in sizes):
        raise RuntimeError(
            f"{name}.backward returned a gradient of shape {list(given.shape)} at index "
            f"{position}, but its input has the shape {list(x.shape)}"
        )
    return read(given.sum_to_size(x.shape).to(x.dtype))


def _record_backward(
    function: Any, ctx: _Context, inputs: list[Value | None], results: list[Any], chosen: list[int]
) -> Backward:
    r = recorder()
    values = [read(results[k]) for k in chosen]
    backward = Backward(
        len(r.graph.nodes), [r.graph.upstream(y, k) for k, y in enumerate(values)], [], []
    )
    r.unknown.update(backward.upstream)
    arriving = [torch.zeros_like(y) if isinstance(y, torch.Tensor) else None for y in results]
    for k, upstream in zip(chosen, backward.upstream, strict=True):
        arriving[k] = wrap(upstream)
    defined = function.vjp if function.vjp is not Function.vjp else function.backward
    given = defined(ctx, *arriving)
    gradients = given if isinstance(given, tuple) else (given,)
    if len(gradients) < len(inputs) or any(x is not None for x in gradients[len(inputs) :]):
        raise RuntimeError(
            f"{function.__name__}.backward returned an incorrect number of gradients "
            f"(expected {len(inputs)}, got {len(gradients)})"
        )
    for position, (x, gradient) in enumerate(zip(inputs, gradients, strict=False)):
        if x is not None and gradient is not None:
            backward.of.append(x)
            backward.gradients.append(_gradient_for(function.__name__, position, x, gradient))
    return backward


def _apply(function: Any, *args: Any, **kwargs: Any) -> Any:
    if function is CheckpointFunction:
        with checkpoints.region():
            return args[0](*args[2:])
    r = recorder()
    if function.setup_context is not Function.setup_context:
        bound = inspect.signature(function.forward).bind(*args, **kwargs)
        bound.apply_defaults()
        args, kwargs = bound.args, bound.kwargs
    if function is BackwardHookFunction:
        raise Uncapturable(f"{user_line()} calls a module that has a backward hook")
    tracks = torch.is_grad_enabled()
    values = [read(x) if isinstance(x, torch.Tensor) else None for x in args]
    inputs = [x if tracks and x and x.tracked else None for x in values]
    ctx = _Context(tuple(x is not None for x in inputs))
    with torch.no_grad():
        if function.setup_context is not Function.setup_context:
            returned = function.forward(*args, **kwargs)
            function.setup_context(ctx, args, returned)
        else:
            returned = function.forward(ctx, *args, **kwargs)
        results = list(returned) if isinstance(returned, tuple) else [returned]
        chosen = [
            k
            for k, y in enumerate(results)
            if isinstance(y, torch.Tensor)
            and y.is_floating_point()
            and not any(y is other for other in ctx._constant)
        ]
        if not chosen or not any(inputs):
            return returned
        outputs = [read(results[k]) for k in chosen]
        try:
            backward = _record_backward(function, ctx, inputs, results, chosen)
        except Exception:
            if r.training:
                raise
            return returned  # inference needs none, and a function may lack one
    if backward.of:
        outputs = r.graph.with_backward(outputs, backward)
    for k, value in zip(chosen, outputs, strict=True):
        value = value if backward.of else r.graph.without_gradient(value)
        if any(results[k] is dirty for dirty in ctx._dirty):
            write(shadow(results[k]), value)
        else:
            results[k] = wrap(value)
    return tuple(results) if isinstance(returned, tuple) else results[0]


_APPLY: Any = vars(Function)["apply"]


def _hook(function: Any, *args: Any, **kwargs: Any) -> Any:
    if is_capturing():
        return _apply(function, *args, **kwargs)
    return _APPLY.__get__(None, function)(*args, **kwargs)


# An `apply` that was bound before the capture goes straight to PyTorch's C++. That asks the class
# for `_backward_cls`, turns gradients off, and asks for `forward`, which is _apply in disguise.


class _Entering(threading.local):
    function: Any = None
    tracks = False


_entering = _Entering()


def _disguised(function: Any, tracks: bool, *args: Any, **kwargs: Any) -> Any:
    own = args[1:] if args and isinstance(args[0], BackwardCFunction) else args
    with torch.set_grad_enabled(tracks):
        returned = _apply(function, *own, **kwargs)

    def fresh(y: Any) -> Any:
        """PyTorch would detach a result that is also an input."""
        return wrap(read(y)) if isinstance(y, torch.Tensor) else y

    return tuple(map(fresh, returned)) if isinstance(returned, tuple) else fresh(returned)


def _attribute(function: Any, name: str) -> Any:
    if name == "_backward_cls" and is_capturing():
        _entering.function, _entering.tracks = function, torch.is_grad_enabled()
    elif name == "forward" and _entering.function is function and not torch.is_grad_enabled():
        _entering.function = None
        return functools.partial(_disguised, function, _entering.tracks)
    return type.__getattribute__(function, name)


_lock = new_lock()
_users = 0


@contextmanager
def hooked() -> Iterator[None]:
    global _users
    classes: Any = Function, FunctionMeta
    with _lock:
        _users += 1
        if _users == 1:
            checkpoints.hook()
        classes[0].apply, classes[1].__getattribute__ = classmethod(_hook), _attribute
    try:
        yield
    finally:
        _entering.function = None
        with _lock:
            _users -= 1
            if _users == 0:
                checkpoints.unhook()
                classes[0].apply = _APPLY
                del classes[1].__getattribute__
