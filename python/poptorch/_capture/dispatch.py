"""The dispatch mode: each ATen operator goes to its rule, or else to PyTorch's decomposition."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import abele

from .._aten import LOSSES, RULES, fit_into
from .._logging import logger
from .recorder import recorder, user_line
from .tensor import Traced, become, read, shadow, wrap, write

# Every tensor is dense and on the CPU, and draws from the device's random stream.
_IGNORED = {"device", "pin_memory", "non_blocking", "generator", "layout", "memory_format"}


class _Facts(NamedTuple):
    name: str  # without the namespace "aten"
    rule: Callable[..., Any] | None
    defaults: tuple[Any, ...]  # of the positional arguments
    keywords: dict[str, Any]
    outs: tuple[str, ...]
    in_place: bool
    functional: OpOverload | None  # of one that writes


def _signature(func: OpOverload) -> list[tuple[str, str]]:
    return [(a.name, str(a.type)) for a in func._schema.arguments if not a.is_out]


def _functional(func: OpOverload, name: str) -> OpOverload | None:
    """The overload of that name which takes the same arguments and writes none."""
    packet = getattr(getattr(torch.ops, func.namespace), name, None)
    others = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    own = _signature(func)
    extra = {"dtype", "layout", "device", "pin_memory"}
    for other in others:
        theirs = [item for item in _signature(other) if item in own or item[0] not in extra]
        if not other._schema.is_mutable and [t for _, t in theirs] == [t for _, t in own]:
            return other  # type: ignore[no-any-return]
    return None


@functools.cache
def _facts(func: OpOverload) -> _Facts:
    name, arguments = func.overloadpacket.__name__, func._schema.arguments
    full = name if func.namespace == "aten" else f"{func.namespace}.{name}"
    outs = tuple(a.name for a in arguments if a.is_out)
    first = arguments[0].alias_info if arguments else None
    in_place = not outs and first is not None and first.is_write
    plain = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    return _Facts(
        full,
        None if outs else RULES.get(f"{full}.{func._overloadname}", RULES.get(full)),
        tuple(a.default_value for a in arguments if not a.kwarg_only and a.name not in _IGNORED),
        {a.name: a.default_value for a in arguments if a.kwarg_only and a.name not in _IGNORED},
        outs,
        in_place,
        _functional(func, name if outs else plain) if outs or in_place else None,
    )


def _traced(item: Any) -> Any:
    if isinstance(item, torch.Tensor):
        return shadow(item)
    if isinstance(item, (list, tuple)):
        return [_traced(inner) for inner in item]
    return item


def _each(name: str, args: Any, kwargs: dict[str, Any]) -> list[torch.Tensor] | None:
    """A `_foreach_` operator is a method of tensors, called for each item of its lists."""
    if not hasattr(torch.Tensor, name) or not isinstance(args[0], list) or "out" in kwargs:
        raise NotImplementedError("call the plain operator for each tensor")
    columns = [item if isinstance(item, list) else [item] * len(args[0]) for item in args]
    results = []
    for x, *others in zip(*columns, strict=True):
        own = dict(kwargs)
        if name.startswith("addc") and len(others) == 3:
            own["value"] = others.pop()
        results.append(getattr(x, name)(*others, **own))
    return None if name.endswith("_") else results


class Dispatch(TorchDispatchMode):  # type: ignore[no-untyped-call]
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._open: list[OpOverload] = []  # the operators that are being decomposed
        self._depth = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # asking for that would import it

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "profiler":
            return func(*args, **kwargs)
        if self._depth == 0:
            recorder().begin_operation(_facts(func).name)
            if kwargs.get("generator") is not None:
                logger.warning("the generator at %s is ignored: every call draws anew", user_line())
        with self._reentered(), torch._C.DisableTorchFunction():
            try:
                return self._lower(func, args, kwargs)
            except NotImplementedError as error:  # abele.UnsupportedError is one
                if self._depth > 1:
                    raise
                return self._stand_in(func, args, kwargs, error)
            except abele.InvalidError as error:
                if self._depth > 1:
                    raise
                detail = str(error).partition("): ")[2] or error
                raise RuntimeError(f"{_facts(func).name} at {user_line()}: {detail}") from None

    @contextmanager
    def _reentered(self) -> Iterator[None]:
        self._depth += 1
        torch._C._push_on_torch_dispatch_stack(self)
        try:
            yield
        finally:
            torch._C._pop_torch_dispatch_stack(None)
            self._depth -= 1

    def _lower(self, func: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        facts = _facts(func)
        if kwargs.get("layout") not in (None, torch.strided):
            raise NotImplementedError(f"the layout {kwargs['layout']} is not supported")
        if facts.name.startswith("_foreach_"):
            return _each(facts.name.removeprefix("_foreach_"), args, kwargs)
        result = self._apply_rule(func, args, kwargs) if facts.rule else NotImplemented
        if result is NotImplemented and facts.functional is not None:
            given = {key: value for key, value in kwargs.items() if key not in facts.outs}
            result = self._lower(facts.functional, args, given)
        elif result is NotImplemented:
            result = self._decompose(func, args, kwargs)
            facts = facts._replace(in_place=False, outs=())
        if facts.name in LOSSES:
            recorder().losses.append(read(result))
        if facts.in_place and torch.Tag.inplace_view in func.tags:
            become(args[0], result)
        elif facts.in_place:
            write(args[0], fit_into(shadow(args[0]), result))
        elif facts.outs:
            targets = [kwargs[name] for name in facts.outs]
            for target, part in zip(targets, pytree.tree_leaves(result), strict=True):
                if shadow(target).shape == part.shape:
                    write(target, fit_into(shadow(target), part))
                else:
                    become(target, wrap(read(part.to(target.dtype))))
            return targets[0] if len(targets) == 1 else tuple(targets)
        return args[0] if facts.in_place else result

    def _apply_rule(self, func: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        """A rule gets every argument, with stand-ins for tensors."""
        facts = _facts(func)
        assert facts.rule
        named = zip(func._schema.arguments, args, strict=False)
        given = [_traced(item) for argument, item in named if argument.name not in _IGNORED]
        keywords = {key: _traced(kwargs.get(key, value)) for key, value in facts.keywords.items()}
        if isinstance(keywords.get("dtype"), int):  # a schema's default
            keywords["dtype"] = torch.int64
        return facts.rule(*given, *facts.defaults[len(given) :], **keywords)

    def _decompose(self, func: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        from torch._decomp import decomposition_table

        if self._open.count(func) < 4:
            self._open.append(func)
            try:
                result = func.decompose(*args, **kwargs)
                written = decomposition_table.get(func) or getattr(func, "impl_aten", None)
                if result is NotImplemented and written is not None:
                    result = written(*args, **kwargs)
                if result is not NotImplemented:
                    return result
            finally:
                self._open.pop()
        raise NotImplementedError(f"it needs {func}")

    def _stand_in(self, func: Any, args: Any, kwargs: dict[str, Any], error: Exception) -> Any:
        """Note the operator, and go on with results of the right shapes, to find the others."""
        r = recorder()
        reason = "" if str(error) == f"it needs {func}" else f" ({error})"
        r.unsupported.setdefault(f"{func}{reason}", user_line())

        def to_meta(x: torch.Tensor) -> torch.Tensor:
            return torch.empty(x.shape, dtype=x.dtype, device="meta")

        def to_traced(x: torch.Tensor) -> Traced:
            (value,) = r.graph.append(str(func), [], {}, [(x.dtype, tuple(x.shape))]).outputs
            value.varies = True
            r.unknown.add(value)
            return wrap(value)

        with torch._C._DisableTorchDispatch():
            args, kwargs = pytree.tree_map_only(torch.Tensor, to_meta, (args, kwargs))
            result = func(*args, **(kwargs | ({"device": "meta"} if "device" in kwargs else {})))
        return pytree.tree_map_only(torch.Tensor, to_traced, result)
