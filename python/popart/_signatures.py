"""Tables of operators, and binding a call's arguments by them.

A row is `Type versions (inputs) (outputs) parameters`, and goes on in indented lines.

- An input or an output is a name, then perhaps its element types (`:f` floats, `:i` integers,
  `:n` both, `:b` bool), then `?` if it is optional, `+` for one or more, or `*` for any number.
- A parameter is `name:kind`, with `!` after it if it is required, or `name=default`, or
  `name:kind=default`. `_KINDS` lists the kinds. `debugContext` is last unless the row places it.
"""

import functools
import numbers
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from abele._dlpack import as_array

from ._enums import ReductionType, ScatterReduction
from ._errors import popart_exception
from ._model_io import id_list
from ._options import CommGroup
from ._tensor_info import onnx_code

DEBUG_KEYWORDS = ("debugContext", "debugPrefix", "debugName", "name")


class Formal(NamedTuple):
    name: str
    types: str
    arity: str  # "", "?", "+" or "*"


class Parameter(NamedTuple):
    name: str
    kind: str
    required: bool = False
    default: Any = None


@dataclass(frozen=True)
class Signature:
    op: str
    versions: tuple[int, ...]
    inputs: tuple[Formal, ...]
    outputs: tuple[Formal, ...]
    attributes: tuple[Parameter, ...]

    @functools.cached_property
    def counts_outputs(self) -> bool:
        """Whether the caller says how many outputs there are."""
        return any(output.arity for output in self.outputs)

    @functools.cached_property
    def parameters(self) -> dict[str, Parameter]:
        """Those of the method, in their order."""
        listed = [Parameter("args", "a", not all(i.arity for i in self.inputs))] * bool(self.inputs)
        listed += [Parameter("num_outputs", "i", True)] * self.counts_outputs
        ordered: dict[str, Parameter] = {}
        for parameter in (*listed, *self.attributes, Parameter("debugContext", "s")):
            ordered.setdefault(parameter.name, parameter)
        return ordered


# ---- Reading a table ----

_ROW = re.compile(r"(\w+) ([\d,]+) \((.*?)\) \((.*?)\)(.*)")
_FORMAL = re.compile(r"(\w+)(?::(\w))?([?+*]?)")
_PARAMETER = re.compile(r"(\w+)(?::(\w))?(!)?(?:=(\S+))?")


def _parameter(name: str, kind: str, required: str, text: str) -> Parameter:
    default: Any = text or None
    if re.fullmatch(r"-?\d+", text):
        kind, default = kind or "i", int(text)
    elif re.fullmatch(r"-?\d\S*", text):
        kind, default = kind or "f", float(text)
    return Parameter(name, kind or "s", bool(required), default)


def read_table(table: str) -> list[Signature]:
    return [
        Signature(
            op,
            tuple(map(int, versions.split(","))),
            tuple(map(Formal._make, _FORMAL.findall(inputs))),
            tuple(map(Formal._make, _FORMAL.findall(outputs))),
            tuple(_parameter(*parts) for parts in _PARAMETER.findall(parameters)),
        )
        for op, versions, inputs, outputs, parameters in _ROW.findall(table.replace("\n    ", " "))
    ]


def check_count(op: str, what: str, formals: Sequence[Formal], count: int) -> None:
    needed = [at + (f.arity != "*") for at, f in enumerate(formals) if f.arity != "?"]
    least = max(needed, default=int(what == "outputs" and bool(formals)))
    endless = bool(formals) and formals[-1].arity in ("+", "*")
    if least <= count and (endless or count <= len(formals)):
        return
    most = len(formals)
    wanted = f"at least {least}" if endless else least if least == most else f"{least} to {most}"
    names = ", ".join(formal.name for formal in formals)
    raise popart_exception(f"{op} has {count} {what}, but must have {wanted} ({names})")


# ---- Values ----


def _int(value: Any) -> int:
    number = int(value) if isinstance(value, np.bool_) else operator.index(value)
    if not -(2**63) <= number < 2**63:
        raise TypeError
    return int(number)


def _float(value: Any) -> float:
    value = value[()] if isinstance(value, np.ndarray) else value
    if not isinstance(value, (numbers.Real, np.bool_)):
        raise TypeError
    return float(value)


def _string(value: Any) -> str:
    if not isinstance(value, (str, bytes)):
        raise TypeError
    return value if isinstance(value, str) else value.decode()


def _list_of(item: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    def convert(values: Any) -> list[Any]:
        if isinstance(values, (str, bytes, Mapping)):
            raise TypeError
        return [item(value) for value in values]

    return convert


def _element_type(value: Any) -> int:
    """A plain number is ONNX's own."""
    plain = type(value) is int or isinstance(value, np.integer)
    return int(value) if plain else onnx_code(value)


def _member(kind: type[ReductionType | ScatterReduction], names: str) -> Callable[[Any], str]:
    return lambda value: names.split()[kind(_int(value))]


def _group(value: Any) -> list[int]:
    if not isinstance(value, CommGroup):
        raise TypeError
    return [int(value.type), int(value.replicaGroupSize)]


def _never(value: Any) -> None:
    raise TypeError


# For each kind: what it is called, its ONNX attribute type, and what checks and converts it.
_KINDS: dict[str, tuple[str, int, Callable[[Any], Any]]] = {
    "a": ("a list of tensor ids", 0, id_list),
    "f": ("a number", 1, _float),
    "i": ("an integer", 2, _int),
    "d": ("an element type", 2, _element_type),
    "s": ("a string", 3, _string),
    "r": ("a ReductionType", 3, _member(ReductionType, "Sum Mean None")),
    "x": ("a ScatterReduction", 3, _member(ScatterReduction, "sum max min mul none")),
    "t": ("an array", 4, as_array),
    "g": ("a Builder", 5, lambda builder: builder._graph),
    "F": ("a list of numbers", 6, _list_of(_float)),
    "I": ("a list of integers", 7, _list_of(_int)),
    "c": ("a CommGroup", 7, _group),
    "S": ("a list of strings", 8, _list_of(_string)),
    "L": ("a list of lists of integers", 7, _list_of(_list_of(_int))),
    "A": ("a list of lists of tensor ids", 0, _list_of(id_list)),
    "o": ("anything", 0, lambda value: value),
    "p": ("left out, since a type cannot be an attribute", 0, _never),
}


def attribute_type(kind: str) -> int:
    """ONNX's number for the type of attribute that holds this kind; 0 if none does."""
    return _KINDS[kind][1]


def convert(method: str, name: str, kind: str, value: Any) -> Any:
    what, _, check = _KINDS[kind]
    try:
        return check(value)
    except (TypeError, ValueError, AttributeError):
        raise TypeError(f"{method}(): '{name}' must be {what}, but is {value!r:.80}") from None


def debug_name(method: str, given: Any, keywords: Mapping[str, Any]) -> str:
    """The name under any of its keywords, which are all that `keywords` may hold."""
    for keyword in keywords:
        if keyword not in DEBUG_KEYWORDS:
            raise TypeError(f"{method}() has no parameter '{keyword}'")
    names = [name for name in (given, *keywords.values()) if name is not None and name != ""]
    if len(names) > 1:
        raise TypeError(f"{method}() got several debug names: {names}")
    return str(convert(method, "debugContext", "s", names[0])) if names else ""


def bind(
    method: str, parameters: Mapping[str, Parameter], args: Sequence[Any], keywords: dict[str, Any]
) -> dict[str, Any]:
    """The checked values that are given and set, and always `debugContext`."""
    if len(args) > len(parameters):
        raise TypeError(
            f"{method}() got {len(args)} arguments, but takes only {', '.join(parameters)}"
        )
    given = dict(zip(parameters, args, strict=False))
    others: dict[str, Any] = {}
    for keyword, value in keywords.items():
        if keyword in given:
            raise TypeError(f"{method}() got '{keyword}' twice")
        (given if keyword in parameters else others)[keyword] = value
    values = {"debugContext": debug_name(method, given.pop("debugContext", None), others)}
    for name, kind, required, _ in parameters.values():
        value = given.get(name)
        if value is None and required:
            raise TypeError(f"{method}() needs '{name}'; it takes {', '.join(parameters)}")
        if value is None:
            continue
        value = convert(method, name, kind, value)
        if required or not isinstance(value, list) or value:
            values[name] = value
    return values
