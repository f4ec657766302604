"""The form of a value that holds tensors: to take them out, to put others in, and to compare."""

import abc
import copy
import dataclasses
import inspect
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch

from abele._dlpack import as_array, is_array

from .poptorch_core import Error


class ICustomArgParser(abc.ABC):
    """Takes the tensors out of a container of the program's own, and puts others in."""

    @abc.abstractmethod
    def yieldTensors(self, struct: Any) -> Iterable[torch.Tensor]:
        """The tensors of `struct`, always in the same order."""

    @abc.abstractmethod
    def reconstruct(self, original_structure: Any, tensor_iterator: Iterator[torch.Tensor]) -> Any:
        """A new container like the original, with the next tensors of the iterator."""


_parsers: dict[type, ICustomArgParser] = {}


def registerCustomArgParser(arg_data_type: type, arg_parser: ICustomArgParser | None) -> None:
    """Sets the parser of a type and its subclasses. None removes it."""
    if arg_parser is None:
        _parsers.pop(arg_data_type, None)
    elif isinstance(arg_parser, ICustomArgParser):
        _parsers[arg_data_type] = arg_parser
    else:
        raise Error(f"arg_parser must inherit from ICustomArgParser, but is {arg_parser!r:.80}")


def _parser_of(kind: type) -> ICustomArgParser | None:
    return next((_parsers[base] for base in kind.__mro__ if base in _parsers), None)


class Mismatch(Exception):
    """A value differs from the one that a form was taken of."""


class Form(abc.ABC):
    kind: type

    def collect(self, value: Any, name: str, tensors: list[torch.Tensor]) -> None:
        """Appends the tensors of a value, or raises Mismatch, which calls it `name`."""
        if type(value) is not self.kind:
            raise Mismatch(f"Type mismatch for {name}: expected {self.kind} but got {type(value)}")
        self._collect(value, name, tensors)

    @abc.abstractmethod
    def _collect(self, value: Any, name: str, tensors: list[torch.Tensor]) -> None: ...

    @abc.abstractmethod
    def build(self, tensors: Iterator[Any]) -> Any:
        """A value of this form, with the next tensors."""


def _as_tensor(value: Any) -> torch.Tensor | None:
    """Another library's array of numbers, in its own memory where PyTorch can have that."""
    if not is_array(value):
        return None
    array = as_array(value)
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        return None
    if not (array.flags.writeable and array.dtype.isnative) or min(array.strides, default=0) < 0:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class TensorForm(Form):
    kind = torch.Tensor

    def __init__(self, tensor: torch.Tensor) -> None:
        self.dtype = tensor.dtype
        self.shape = tensor.shape

    def collect(self, value: Any, name: str, tensors: list[torch.Tensor]) -> None:
        tensor = value if isinstance(value, torch.Tensor) else _as_tensor(value)
        if tensor is None:
            raise Mismatch(f"Type mismatch for {name}: expected {self.kind} but got {type(value)}")
        self._collect(tensor, name, tensors)

    def _collect(self, value: Any, name: str, tensors: list[torch.Tensor]) -> None:
        if value.dtype != self.dtype:
            raise Mismatch(
                f"Data type mismatch for {name}: expected {self.dtype} but got {value.dtype}"
            )
        if value.shape != self.shape:
            raise Mismatch(
                f"Shape mismatch for {name}: expected {self.shape} but got {value.shape}"
            )
        tensors.append(value)

    def build(self, tensors: Iterator[Any]) -> Any:
        return next(tensors)


def _are_equal(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if isinstance(first, np.ndarray):
        return first.dtype == second.dtype and np.array_equal(first, second)
    try:
        return bool(first == second or (first != first and second != second))
    except (RuntimeError, TypeError, ValueError):  # objects that compare their arrays
        return False


class ConstantForm(Form):
    def __init__(self, value: Any) -> None:
        self.kind = type(value)
        self.value = value.copy() if isinstance(value, (np.ndarray, set, bytearray)) else value

    def _collect(self, value: Any, name: str, tensors: list[torch.Tensor]) -> None:
        if not _are_equal(self.value, value):
            raise Mismatch(
                f"Value mismatch for {name}: expected {self.value!s:.200} but got {value!s:.200}"
            )

    def build(self, tensors: Iterator[Any]) -> Any:
        return self.value


class SequenceForm(Form):
    def __init__(self, kind: type, items: list[Form]) -> None:
        self.kind = kind
        self.items = items

    def _collect(self, value: Any, name: str, tensors: list[torch.Tensor]) -> None:
        if len(value) != len(self.items):
            raise Mismatch(
                f"Length mismatch for {name}: expected {len(self.items)} elements but got "
                f"{len(value)}"
            )
        for i, form in enumerate(self.items):
            form.collect(value[i], f"{name}[{i}]", tensors)

    def build(self, tensors: Iterator[Any]) -> Any:
        items = [form.build(tensors) for form in self.items]
        return self.kind(*items) if hasattr(self.kind, "_fields") else self.kind(items)


def check_keys(expected: Mapping[Any, Any], given: Mapping[Any, Any], name: str) -> None:
    if expected.keys() == given.keys():
        return
    text = f"Keys mismatch for {name}:"
    for what, one, other in (("Unexpected", given, expected), ("Missing", expected, given)):
        if keys := sorted(str(key) for key in one if key not in other):
            text += f" {what} arguments: {', '.join(keys)}."
    raise Mismatch(text)


def _own_copy(mapping: MutableMapping[Any, Any]) -> MutableMapping[Any, Any]:
    """With the same values. A plain copy of a class that wraps a dict would share that dict."""
    if isinstance(mapping, dict) or hasattr(mapping, "__copy__"):
        return copy.copy(mapping)
    return copy.deepcopy(mapping, {id(item): item for item in mapping.values()})


class MappingForm(Form):
    """Items are matched by key, and keep the order of the first value."""

    def __init__(self, value: Mapping[Any, Any], items: dict[Any, Form]) -> None:
        self.kind = type(value)
        self.items = items
        # A copy keeps attributes, such as a default factory.
        self._empty = _own_copy(value) if isinstance(value, MutableMapping) else {}
        self._empty.clear()
        own = getattr(value, "__dict__", {})
        self._also_attributes = [key for key in items if key in own and own[key] is value[key]]

    def _collect(self, value: Any, name: str, tensors: list[torch.Tensor]) -> None:
        check_keys(self.items, value, name)
        for key, form in self.items.items():
            form.collect(value[key], f"{name}[{key}]", tensors)

    def build(self, tensors: Iterator[Any]) -> Any:
        result = _own_copy(self._empty)
        for key, form in self.items.items():
            result[key] = form.build(tensors)
        for key in self._also_attributes:
            vars(result)[key] = result[key]
        return result


class RecordForm(Form):
    """An object by its attributes. One that is also a dict, as a ModelOutput is, keeps its keys."""

    def __init__(self, value: Any, fields: dict[str, Form]) -> None:
        self.kind = type(value)
        self.fields = fields
        self._keys = list(value) if isinstance(value, dict) else []

    def _collect(self, value: Any, name: str, tensors: list[torch.Tensor]) -> None:
        given = _attributes(value)
        check_keys(self.fields, given, name)
        for field, form in self.fields.items():
            form.collect(given[field], f"{name}.{field}", tensors)

    def build(self, tensors: Iterator[Any]) -> Any:
        result: Any = self.kind.__new__(self.kind)  # type: ignore[call-overload]
        for field, form in self.fields.items():
            object.__setattr__(result, field, form.build(tensors))
        for key in self._keys:
            result[key] = getattr(result, key)
        return result


class CustomForm(Form):
    def __init__(self, value: Any, parser: ICustomArgParser, items: list[Form]) -> None:
        self.kind = type(value)
        self._original = value
        self._parser = parser
        self._items = SequenceForm(list, items)

    def _collect(self, value: Any, name: str, tensors: list[torch.Tensor]) -> None:
        self._items.collect(list(self._parser.yieldTensors(value)), name, tensors)

    def build(self, tensors: Iterator[Any]) -> Any:
        return self._parser.reconstruct(self._original, iter(self._items.build(tensors)))


def _attributes(value: Any) -> dict[str, Any]:
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    named = {field.name: getattr(value, field.name) for field in fields}
    bases = [vars(base) for base in type(value).__mro__ if "__slots__" in vars(base)]
    slots = [name for base in bases for name, x in base.items() if inspect.ismemberdescriptor(x)]
    named |= {name: getattr(value, name) for name in slots if hasattr(value, name)}
    return {**named, **getattr(value, "__dict__", {})}


def _holds_tensor(value: Any, seen: set[int]) -> bool:
    if isinstance(value, torch.Tensor):
        return True
    if id(value) in seen or callable(value) or isinstance(value, type(torch)):
        return False
    seen.add(id(value))
    if isinstance(value, (list, tuple)):
        return any(_holds_tensor(item, seen) for item in value)
    parts = value if isinstance(value, Mapping) else _attributes(value)
    return any(_holds_tensor(item, seen) for item in parts.values())


def describe(
    value: Any, tensors: list[torch.Tensor], within: tuple[int, ...] = (), *, arrays: bool = False
) -> Form:
    """The form of a value, whose tensors are appended. `within` are the ids of its containers.

    With `arrays`, those of other libraries count as tensors, and are otherwise constants.
    """
    if id(value) in within:
        raise Error(f"a {type(value).__name__} that holds tensors contains itself")

    def part(item: Any) -> Form:
        return describe(item, tensors, (*within, id(value)), arrays=arrays)

    if isinstance(value, torch.Tensor):
        tensors.append(value)
        return TensorForm(value)
    if parser := _parser_of(type(value)):
        return CustomForm(value, parser, list(map(part, parser.yieldTensors(value))))
    if arrays and (tensor := _as_tensor(value)) is not None:
        return part(tensor)
    if isinstance(value, (list, tuple)):
        return SequenceForm(type(value), list(map(part, value)))
    if isinstance(value, (deque, set, frozenset)) and _holds_tensor(list(value), set()):
        raise Error(
            f"a {type(value).__name__} cannot carry tensors: use a list, or registerCustomArgParser"
        )
    is_dataclass = dataclasses.is_dataclass(value) and not isinstance(value, type)
    if isinstance(value, Mapping) and not is_dataclass:
        return MappingForm(value, {key: part(item) for key, item in value.items()})
    if is_dataclass or _holds_tensor(value, set()):
        return RecordForm(value, {name: part(item) for name, item in _attributes(value).items()})
    return ConstantForm(value)
