"""The ONNX nodes that a capture has recorded. Their types come from Abele's own rules."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch

import abele

from .elements import Array, numpy_dtype, torch_dtype

OPSET = 23

# Constants up to this many elements may be shapes, axes or counts, and are shared when equal.
_SMALL = 64

Shape = tuple[int, ...]
Type = tuple[torch.dtype, Shape]


@dataclass(eq=False, slots=True)
class Value:
    """A tensor of the graph. It never changes."""

    name: str
    dtype: torch.dtype
    shape: Shape
    kind: Literal["computed", "constant", "input", "weight", "state"] = "computed"
    node: "Node | None" = None
    data: Array | None = None  # of a constant
    fetch: Callable[[], Array] | None = None  # the present data of an input, a weight or state
    varies: bool = False  # it may differ from run to run
    tracked: bool = False  # PyTorch would say that it requires a gradient


@dataclass(eq=False, slots=True)
class Backward:
    """The backward pass of a node whose outputs are its inputs."""

    first: int  # the position of its first node
    upstream: list[Value]
    of: list[Value]
    gradients: list[Value]


@dataclass(eq=False, slots=True)
class Node:
    op: str  # with its domain in front, unless that is the default one
    inputs: tuple[Value | None, ...]
    attrs: dict[str, Any]
    label: str
    position: int
    outputs: list[Value] = field(default_factory=list)
    kept: bool = False  # it has an effect, or takes a random stream
    backward: Backward | None = None
    in_export: Value | None = None  # what an export puts in the place of an Identity's input
    marks: Mapping[str, Any] = field(default_factory=dict)  # attributes that change no result


def add_node(
    model: abele.Model,
    op: str,
    inputs: list[str],
    outputs: list[str],
    attrs: dict[str, Any],
    label: str | None = None,
) -> None:
    domain, _, name = op.rpartition(".")
    model.add_node(name, inputs, outputs, domain=domain, name=label, **attrs)


def _frozen(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return (np.ndarray, value.dtype, value.shape, value.tobytes())
    if isinstance(value, (list, tuple)):
        return (list, *map(_frozen, value))
    return (type(value), value)


def _thawed(value: Any) -> Any:
    if value[0] is np.ndarray:
        return np.frombuffer(value[3], value[1]).reshape(value[2])
    return [_thawed(item) for item in value[1:]] if value[0] is list else value[1]


@functools.lru_cache(maxsize=8192)
def _infer(op: str, operands: tuple[Any, ...], attrs: tuple[Any, ...], count: int) -> list[Type]:
    """The types of a node's outputs, from a model of that node alone."""
    model = abele.Model(OPSET)
    inputs = [f"operand {i}" if operand else "" for i, operand in enumerate(operands)]
    for name, operand in zip(inputs, operands, strict=True):
        if operand and operand[0] is np.ndarray:
            model.add_constant(name, _thawed(operand))
        elif operand:
            model.add_input(name, numpy_dtype(operand[0]), operand[1])
    outputs = [f"result {i}" for i in range(count)]
    add_node(model, op, inputs, outputs, {name: _thawed(value) for name, value in attrs})
    ports = [model.infer(name) for name in outputs]
    return [(torch_dtype(p.dtype), tuple(map(int, p.shape or ()))) for p in ports]  # type: ignore[arg-type]


def _signature(value: Value | None) -> Any:
    if value is not None and value.data is not None and value.data.size <= _SMALL:
        return _frozen(value.data)
    return value and (value.dtype, value.shape)


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.label = ""  # given to new nodes: where in the user's code they come from
        self.layer = ""  # likewise: what a profile counts them under
        self.scope = ""  # put before the names of new values
        self.marks: Mapping[str, Any] = {}  # given to new nodes
        self.blocks: dict[str, Mapping[str, int]] = {}  # the marks of each block so far, by its id
        self._count = 0
        self._shared: dict[Any, Any] = {}

    def _name(self, stem: str) -> str:
        self._count += 1
        return f"{self.scope}/{stem}_{self._count}_output_0"

    @contextmanager
    def marked(self, marks: Mapping[str, Any]) -> Iterator[None]:
        """Give these marks to the nodes that are added meanwhile, unless they have them already."""
        added = marks.keys() - self.marks.keys()
        self.marks = {**marks, **self.marks}
        try:
            yield
        finally:
            self.marks = {name: value for name, value in self.marks.items() if name not in added}

    def constant(self, array: Array) -> Value:
        key = _frozen(array) if array.size <= _SMALL else None
        value: Value | None = self._shared.get(key)
        if value is None:
            value = Value(self._name("Constant"), torch_dtype(array.dtype), array.shape, "constant")
            value.data = array
        if key:
            self._shared[key] = value
        return value

    def ints(self, numbers: Iterable[int]) -> Value:
        return self.constant(np.array(list(numbers), np.int64))

    def append(
        self, op: str, inputs: Sequence[Value | None], attrs: dict[str, Any], types: Sequence[Type]
    ) -> Node:
        """Add a node whose types are known. It is merged with no other."""
        marks = {**self.marks, "__layer": self.layer} if self.layer else self.marks
        node = Node(op, tuple(inputs), attrs, self.label, len(self.nodes), marks=marks)
        varies = any(x.varies for x in inputs if x)
        tracked = "__no_gradient" not in attrs and any(x.tracked for x in inputs if x)
        for dtype, shape in types:
            value = Value(self._name(op.rpartition(".")[2]), dtype, shape, node=node, varies=varies)
            value.tracked = tracked and dtype.is_floating_point
            node.outputs.append(value)
        self.nodes.append(node)
        return node

    def emit(
        self,
        op: str,
        inputs: Sequence[Value | None],
        attrs: dict[str, Any] | None = None,
        count: int = 1,
        *,
        draws: bool = False,
    ) -> list[Value]:
        """The outputs of a node, which is an earlier one if that is equal and not random."""
        attrs = attrs or {}
        frozen = tuple((name, _frozen(value)) for name, value in attrs.items())
        key = (op, *inputs, frozen, count)
        node: Node | None = None if draws else self._shared.get(key)
        if node is None:
            types = _infer(op, tuple(map(_signature, inputs)), frozen, count)
            node = self._shared[key] = self.append(op, inputs, attrs, types)
            node.kept = draws
            for value in node.outputs:
                value.varies |= draws
        return node.outputs

    def one(self, op: str, *inputs: Value, **attrs: Any) -> Value:
        return self.emit(op, inputs, attrs)[0]

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        if x.shape == tuple(shape):
            return x
        if x.node is not None and x.node.op == "Reshape" and "__no_gradient" not in x.node.attrs:
            assert x.node.inputs[0] is not None
            return self.reshape(x.node.inputs[0], shape)
        return self.one("Reshape", x, self.ints(shape), **({"allowzero": 1} if 0 in shape else {}))

    def without_gradient(self, x: Value) -> Value:
        if not (x.varies and x.dtype.is_floating_point):
            return x
        return self.emit("Identity", [x], {"__no_gradient": 1})[0]

    def upstream(self, y: Value, index: int = 0) -> Value:
        """What stands for the gradient of `y`, one of the values that have a backward pass."""
        (value,) = self.append("Identity", [y], {"__upstream": index}, [(y.dtype, y.shape)]).outputs
        value.varies, value.tracked = True, False
        return value

    def with_backward(self, values: Sequence[Value], backward: Backward) -> list[Value]:
        node = self.append("If", values, {}, [(y.dtype, y.shape) for y in values])
        node.backward = backward
        for value in node.outputs:
            value.varies = value.tracked = True
        return node.outputs

    def with_gradient_of(self, y: Value, x: Value) -> Value:
        """`y`, whose gradient goes to `x` as it is."""
        first, upstream = len(self.nodes), self.upstream(y)
        return self.with_backward([y], Backward(first, [upstream], [x], [upstream]))[0]


def cone(roots: Iterable[Value], stop: Callable[[Value], bool] = lambda _: False) -> list[Node]:
    """The nodes that values are computed from, in order, but for those behind a stop."""
    found: set[Node] = set()
    pending: list[Value | None] = list(roots)
    while pending:
        value = pending.pop()
        if value and value.node and value.node not in found and not stop(value):
            found.add(value.node)
            pending += value.node.inputs
    return sorted(found, key=lambda node: node.position)
