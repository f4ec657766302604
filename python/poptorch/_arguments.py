"""The arguments of a call: bound to `forward`'s parameters, and checked against an earlier call."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from ._impl import require
from ._structure import Form, Mismatch, TensorForm, check_keys, describe
from .poptorch_core import Error

_Kind = inspect.Parameter


class Bound(NamedTuple):
    """A call's values with defaults filled in, however it was written."""

    positional: list[Any]
    named: dict[str, Any]  # keyword-only parameters and `**kwargs`
    given_count: int  # how it was written: this many by position,
    given_names: tuple[str, ...]  # and these by name


class Parameters:
    """The signature of a `forward`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            listed = list(inspect.signature(function).parameters.values())
        except ValueError:  # a built-in function
            listed = [_Kind("args", _Kind.VAR_POSITIONAL), _Kind("kwargs", _Kind.VAR_KEYWORD)]
        self._positional = [p for p in listed if p.kind < _Kind.VAR_POSITIONAL]
        self._keyword_only = [p for p in listed if p.kind == _Kind.KEYWORD_ONLY]
        self._takes_more = any(p.kind == _Kind.VAR_POSITIONAL for p in listed)
        self._takes_any_name = any(p.kind == _Kind.VAR_KEYWORD for p in listed)
        self.names = [p.name for p in self._positional]

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Bound:
        if len(args) > len(self.names) and not self._takes_more:
            raise AssertionError(
                f"Too many arguments provided: expected {self.names} ({len(self.names)}) but got "
                f"{len(args)}"
            )
        named = dict(kwargs)
        for name in self.names[: len(args)]:
            if name in named:
                raise AssertionError(f"Parameter {name} was passed more than once")
        if named and not self._takes_any_name:
            known = self.names + [p.name for p in self._keyword_only]
            for name in named:
                require(name in known, f"{name} is not a valid parameter: there are {known}")
        positional = [*args, *(_value(p, named) for p in self._positional[len(args) :])]
        keyword_only = {p.name: _value(p, named) for p in self._keyword_only}
        return Bound(positional, {**keyword_only, **named}, len(args), tuple(kwargs))


def _value(parameter: inspect.Parameter, named: dict[str, Any]) -> Any:
    value = named.pop(parameter.name, parameter.default)
    if value is _Kind.empty:
        raise Error(f"Mandatory parameter {parameter.name} missing")
    return value


class CallForm:
    """The form of a call's arguments. `labels` has the argument's name for each tensor."""

    def __init__(self, parameters: Parameters, bound: Bound) -> None:
        extra = range(len(parameters.names), len(bound.positional))
        names = [*parameters.names, *(f"#{i + 1}" for i in extra)]
        self.labels: list[str] = []
        self.has_dict = any(isinstance(x, dict) for x in (*bound.positional, *bound.named.values()))
        self.positional = list(zip(names, map(self._add, names, bound.positional), strict=True))
        self.named = {name: self._add(name, value) for name, value in bound.named.items()}
        self._given_count = bound.given_count
        self._given_names = bound.given_names

    def _add(self, name: str, value: Any) -> Form:
        tensors: list[torch.Tensor] = []
        form = describe(value, tensors, arrays=True)
        self.labels += [name] * len(tensors)
        return form

    def collect(self, bound: Bound) -> list[torch.Tensor]:
        """The tensors of a call, in this form's order. Raises Mismatch for another form."""
        if len(bound.positional) != len(self.positional):
            raise Mismatch(
                f"Number of positional arguments mismatch: expected {len(self.positional)} "
                f"arguments but got {len(bound.positional)}"
            )
        tensors: list[torch.Tensor] = []
        for (name, form), value in zip(self.positional, bound.positional, strict=True):
            form.collect(value, name, tensors)
        check_keys(self.named, bound.named, "named arguments")
        for name, form in self.named.items():
            form.collect(bound.named[name], name, tensors)
        return tensors

    def build(self, tensors: Iterable[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Arguments with these tensors, written as the first call was: decorators may care."""
        remaining = iter(tensors)
        positional = [(name, form.build(remaining)) for name, form in self.positional]
        values = dict(positional) | {name: f.build(remaining) for name, f in self.named.items()}
        args = tuple(value for _, value in positional[: self._given_count])
        return args, {name: values[name] for name in self._given_names}

    def plain_positions(self, bound: Bound) -> list[tuple[int, TensorForm]] | None:
        """If a call gave only tensors: for each in this form's order, its place among the values
        as they were written, and its form."""
        forms = [*self.positional, *self.named.items()]
        written = [*(name for name, _ in self.positional[: bound.given_count]), *bound.given_names]
        plain = [(name, form) for name, form in forms if name in written]
        tensors = [(written.index(name), f) for name, f in plain if isinstance(f, TensorForm)]
        return tensors if len(tensors) == len(written) == len(self.labels) else None
