"""The base of the classes whose fields are rows of the option table."""

import copy
import numbers
import operator
import os
from enum import Enum
from typing import Any, ClassVar

import numpy as np

from ._option_table import TABLE, Nested, Option


class Record:
    """Has the fields that the table lists under the class's name, and no others.

    A field keeps the type of its default. Containers and records are copied as they are set, and
    are edited in place afterwards.
    """

    _classes: ClassVar[dict[str, type["Record"]]] = {}
    _fields: ClassVar[dict[str, Option]]

    def __init_subclass__(cls) -> None:
        if Record in cls.__bases__:
            cls._fields = {option.name: option for option in TABLE[cls.__name__]}
            Record._classes[cls.__name__] = cls

    def __init__(self, *args: Any, **fields: Any) -> None:
        for name, option in self._fields.items():
            self.__dict__[name] = _default(option)
        for name, value in self._bind(args, fields).items():
            self.__dict__[name] = self._converted(self._fields[name], value)

    def _bind(self, args: tuple[Any, ...], fields: dict[str, Any]) -> dict[str, Any]:
        """PopART overloads its constructors, so an enum or a record goes to a field of its type."""
        for name in fields.keys() - self._fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {name!r}")
        for value in args:
            free = [name for name in self._fields if name not in fields]
            if not free:
                raise TypeError(f"{type(self).__name__} has only {len(self._fields)} fields")
            if isinstance(value, Enum | Record):
                free = [name for name in free if type(self.__dict__[name]) is type(value)] or free
            fields[free[0]] = value
        return fields

    def _converted(self, option: Option, value: Any) -> Any:
        default = _default(option)
        try:
            return _like(default, value)
        except (TypeError, ValueError):
            wanted = "list" if default is None else type(default).__name__
            raise TypeError(
                f"{type(self).__name__}.{option.name} takes a value of type {wanted}, "
                f"not {value!r:.80}"
            ) from None

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{type(self).__name__} has no field {name!r}", name=name, obj=self)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(getattr(type(self), name, None), property):
            super().__setattr__(name, value)
            return
        option = self._fields.get(name) or self.__getattr__(name)
        self.__dict__[name] = self._converted(option, value)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        changed = [
            f"{name}={value}" if isinstance(value, Enum) else f"{name}={value!r}"
            for name, value in vars(self).items()
            if value != _default(self._fields[name])
        ]
        return f"{type(self).__name__}({', '.join(changed)})"


def _default(option: Option) -> Any:
    if isinstance(option.default, Nested):
        return Record._classes[option.default.settings]()
    return copy.copy(option.default)


def _like(default: Any, value: Any) -> Any:
    """`value` in the type of `default`. A default of None stands for a list that may be None."""
    kind = type(default)
    if default is None:
        return None if value is None else _like([], value)
    if isinstance(default, Record):
        if isinstance(value, kind):
            return copy.deepcopy(value)
        if isinstance(value, Enum):
            return kind(value)
    elif isinstance(default, Enum):
        if isinstance(value, kind) or not isinstance(value, Enum):
            return kind(operator.index(value))
    elif kind is bool:
        if value is None or isinstance(value, numbers.Real | np.bool_):
            return bool(value)
    elif kind is int:
        return int(operator.index(value))
    elif kind is str:
        return os.fsdecode(value)
    elif not isinstance(value, str | bytes):
        return kind(value)
    raise TypeError
