"""What the options and their groups share: named values that can be frozen."""

import copy
from typing import Any, ClassVar, Self

from ._impl import require
from ._option_table import SETTERS, announce


def check_type(what: str, value: object, *types: type) -> None:
    """A bool does not pass for an int."""
    names = " or ".join(kind.__name__ for kind in types)
    require(
        isinstance(value, types) and (bool in types or not isinstance(value, bool)),
        f"Unexpected type {type(value).__name__} for {what}: expected {names}, but got {value!r}",
    )


def check_count(what: str, value: int) -> None:
    check_type(what, value, int)
    require(value > 0, f"{what} must be positive, but is {value}")


class OptionStore:
    """Values read back as attributes."""

    _path: ClassVar[str] = ""  # of the group, in the table of options
    _frozen = False

    def __init__(self, **defaults: Any) -> None:
        self._values = defaults

    def exists(self, name: str) -> bool:
        """Whether the option has a value."""
        return name in self._values

    def set(self, **values: Any) -> Self:
        """Changes values that exist, to others of the same type."""
        self._check_not_frozen()
        for name, value in values.items():
            require(self.exists(name), f"Invalid option {name}: there are {list(self._values)}")
            check_type(name, value, type(self._values[name]))
        self._values.update(values)
        return self

    def toDict(self) -> dict[str, Any]:
        """A copy of the values, by name."""
        return copy.deepcopy(self._values)

    def _record(self, setter: str, /, **values: Any) -> Self:
        """What every setter ends with. A value that exists keeps its type."""
        self.set(**{name: value for name, value in values.items() if self.exists(name)})
        self._values.update(values)
        announce(self._path + setter, SETTERS[self._path + setter])
        return self

    def _record_count(self, setter: str, name: str, count: int) -> Self:
        self._check_not_frozen()
        check_count(name, count)
        return self._record(setter, **{name: count})

    def _groups(self) -> dict[str, "OptionStore"]:
        return {name: v for name, v in vars(self).items() if isinstance(v, OptionStore)}

    def _freeze(self, frozen: bool = True) -> None:
        vars(self)["_frozen"] = frozen
        for group in self._groups().values():
            group._freeze(frozen)

    def _check_not_frozen(self) -> None:
        if self._frozen:
            raise AttributeError(
                "Can't modify frozen Options: a model or a DataLoader uses them. Change a clone()."
            )

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["_values"][name]
        except KeyError:
            raise AttributeError(f"Invalid option {name}: it is unknown or not set") from None

    def __setattr__(self, name: str, value: Any) -> None:
        self._check_not_frozen()
        if name in vars(self).get("_values", ()):
            self.set(**{name: value})
        else:
            super().__setattr__(name, value)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        result = memo[id(self)] = object.__new__(type(self))
        vars(result).update(copy.deepcopy(vars(self), memo), _frozen=False)
        return result

    def __repr__(self) -> str:
        items = {**self._values, **self._groups()}
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in items.items())})"
