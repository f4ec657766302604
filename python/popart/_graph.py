"""A graph that is being built: the core's builder, and PopART's rules for ids and opsets."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from abele import _core
from abele._arrays import to_tensor
from abele._model import ModelSource

from ._debug_info import record
from ._errors import popart_exception, translated
from ._model_io import read
from ._onnx_table import NEWEST_OPSET
from ._version import defaultAiOnnxOpset

# (name, ONNX's number for its type, value). A graph's value is a Graph.
Attribute: TypeAlias = tuple[str, int, Any]
FLOAT, INT, STRING, TENSOR, GRAPH, FLOATS, INTS, STRINGS = range(1, 9)

OLDEST_OPSET, LAST_POPART_OPSET = 6, 11

# PopART's builder checks the windows of these. It leaves all else about shapes to the session.
_WINDOWS = frozenset({"Conv", "ConvTranspose", "AveragePool", "MaxPool", "LpPool", "MultiConv"})

_numbers = itertools.count()
_errors = translated()


def _ir_version(opset: int) -> int:
    """PopART's, or 0 for the standard's where PopART had no such operator set."""
    return 3 if opset <= 8 else 4 if opset <= LAST_POPART_OPSET else 0


def for_core(attribute: Attribute) -> Attribute:
    name, kind, value = attribute
    if kind in (INTS, FLOATS):
        return (
            name,
            kind,
            to_tensor(None, np.array(value, np.int64 if kind == INTS else np.float32)),
        )
    if kind == TENSOR:
        return name, kind, to_tensor("", value)
    return (name, kind, value.model) if kind == GRAPH else attribute


class Graph:
    handle: object

    def __init__(self, source: ModelSource | None = None, outer: "Graph | None" = None) -> None:
        self.outer = outer
        self.scopes: list[str] = []
        self.annotations: dict[str, Attribute] = {}  # for each new node
        self.has_group_weights = False
        self._own: set[str] = set()
        self._below: set[str] = set()  # the ids of its subgraphs, and of theirs
        self._next_suffix: dict[str, int] = {}
        self._opset: int | None = None  # until it is fixed
        with _errors:
            if outer is not None:
                self.handle = _core.builder_create_subgraph(outer.handle)
            elif source is not None:
                self.handle = _core.builder_create(read(source, RuntimeError), True)
            else:
                self.handle = _core.builder_create(_core.model_create(defaultAiOnnxOpset), True)
        self.model = _core.builder_model(self.handle)
        if source is None:
            self._import_opset(self.opset)
            _core.builder_set_name(self.handle, f"BuilderGraph_{next(_numbers)}")
        else:
            self._opset = _core.model_opset(self.model) or None
            self._own.update(_core.model_listed_inputs(self.model), self.values())
            self._own.update(self.initializers())

    def initializers(self) -> list[str]:
        return [name for name, *_ in _core.model_initializers(self.model)]

    def values(self) -> list[str]:
        return [name for *_, outputs in _core.model_nodes(self.model) for name in outputs if name]

    # Operator sets

    @property
    def opset(self) -> int:
        """The one that is fixed, or else that of the graph around it, or else the default."""
        if self._opset is not None:
            return self._opset
        return self.outer.opset if self.outer else defaultAiOnnxOpset

    def _import_opset(self, opset: int) -> None:
        _core.builder_import(self.handle, "", opset, _ir_version(opset))

    def fix_opset(self, opset: int) -> None:
        if not OLDEST_OPSET <= opset <= NEWEST_OPSET:
            raise ValueError(f"ai.onnx opset {opset} is outside {OLDEST_OPSET} to {NEWEST_OPSET}")
        if self._opset is None:
            self._opset = opset
            self._import_opset(opset)
        if self._opset != opset:
            raise RuntimeError(
                f"the builder already uses ai.onnx opset {self._opset}, so it cannot use {opset}"
            )

    def _adopt(self, inner: "Graph") -> None:
        """A subgraph is read in this graph's operator set. Among PopART's own they may differ."""
        if inner._opset is None:
            return
        if self._opset is None and (self.outer is None or inner._opset != self.opset):
            self.fix_opset(inner._opset)
        if self.opset != inner._opset and max(self.opset, inner._opset) > LAST_POPART_OPSET:
            raise popart_exception(
                f"a subgraph of opset {inner._opset} cannot be part of a graph of {self.opset}"
            )

    # Ids

    def scoped(self, name: str) -> str:
        return "/".join((*self.scopes, name))

    def _family(self) -> Iterable["Graph"]:
        graph: Graph | None = self
        while graph is not None:
            yield graph
            graph = graph.outer

    def _is_taken(self, id: str) -> bool:
        return id in self._below or any(id in graph._own for graph in self._family())

    def new_id(self, name: str) -> str:
        """It is not taken until `claim`, so a call that fails uses up no id."""
        base = self.scoped(name)
        suffix = self._next_suffix.get(base, 0)
        while self._is_taken(id := f"{base}/{suffix}" if suffix else base):
            suffix += 1
        self._next_suffix[base] = suffix
        return id

    def claim(self, ids: Sequence[str]) -> None:
        self._own.update(ids)
        for graph in self.outer._family() if self.outer else ():
            graph._below.update(ids)

    # Tensors and nodes

    def describe(self, id: str) -> tuple[int, list[int | str | None] | None, str | None]:
        """The element type or 0, the shape or None, and why those are not both known."""
        with _errors:
            (_, code, shape, *_), doubt = _core.builder_describe(self.handle, id)
        return code, shape, doubt

    def add_input(self, id: str, code: int, shape: Sequence[int | str | None] | None) -> str:
        dims = [(d, None) if isinstance(d, int) else (-1, d) for d in shape or ()]
        with _errors:
            _core.builder_add_input(self.handle, (id, code, None if shape is None else dims))
        self.claim([id])
        record("variable", api="addInputTensor", tensorId=id)
        return id

    def _checks_window(self, op: str, inputs: list[str]) -> bool:
        """Declared shapes do not bind in a subgraph, and mixed types are the session's error."""
        if op not in _WINDOWS or self.outer is not None or self.has_group_weights:
            return False
        return len({self.describe(id)[0] for id in inputs if id}) == 1

    def add_node(
        self,
        op: str,
        domain: str,
        inputs: list[str],
        output_count: int,
        attributes: list[Attribute],
        name: str,
    ) -> list[str]:
        outputs = [self.new_id(f"{op}:{k}") for k in range(output_count)]
        for _, kind, value in attributes:
            if kind == GRAPH:
                self._adopt(value)
        if self.annotations:
            attributes = list((self.annotations | {a[0]: a for a in attributes}).values())
        with _errors:
            listed = [for_core(attribute) for attribute in attributes]
            node = (op, domain, self.scoped(name) if name else None, inputs, outputs, listed)
            _core.builder_add_node(self.handle, node, self._checks_window(op, inputs))
        self.claim(outputs)
        record("api", api=op, name=name, inputs=inputs, outputs=outputs)
        return outputs
