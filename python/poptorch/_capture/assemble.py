"""From recorded nodes to a model in C."""

from collections.abc import Callable, Iterable

import numpy as np

import abele

from .elements import Array, numpy_dtype
from .graph import OPSET, Node, Value, add_node

GUARD = "ai.abele.Expect"


def _names(values: Iterable[Value | None]) -> list[str]:
    return [value.name if value else "" for value in values]


def add_plainly(model: abele.Model, node: Node, labelled: bool = True) -> None:
    """Add a node, leaving out any backward pass of its own."""
    if node.backward is None:
        label = node.label if labelled else None
        # An If also lists what its branches read.
        inputs = node.inputs[:1] if node.op == "If" else node.inputs
        attrs = {**node.attrs, **node.marks} if labelled and node.marks else node.attrs
        add_node(model, node.op, _names(inputs), _names(node.outputs), attrs, label)
        return
    for x, y in zip(_names(node.inputs), _names(node.outputs), strict=True):
        model.add_node("Identity", x, y)


class Assembly:
    """The nodes that some values need, and those of them that only a backward pass does."""

    def __init__(self, nodes: list[Node], roots: Iterable[Value], keeps: Callable[[Node], bool]):
        self.nodes: list[Node] = []
        self._branches: dict[Node, list[Node]] = {}
        needed: set[Value | None] = set(roots)
        hidden: set[Node] = set()
        for node in reversed(nodes):
            if node in hidden or not (keeps(node) or not needed.isdisjoint(node.outputs)):
                continue
            self.nodes.append(node)
            needed.update(node.inputs)
            if node.backward:
                self._branches[node] = self._branch(nodes, node, needed)
                hidden.update(self._branches[node])
        self.nodes.reverse()
        self.leaves = sorted(
            (x for x in needed if x and x.node is None), key=lambda value: value.name
        )

    @staticmethod
    def _branch(nodes: list[Node], holder: Node, needed: set[Value | None]) -> list[Node]:
        """The nodes of a backward pass that nothing later reads. It adds what they need."""
        assert holder.backward
        wanted: set[Value | None] = {*holder.backward.gradients, *holder.backward.upstream}
        own = []
        for node in reversed(nodes[holder.backward.first : holder.position]):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
            elif not wanted.isdisjoint(node.outputs):
                own.append(node)
                wanted.update(node.inputs)
        needed.update(
            wanted.difference(y for node in own for y in node.outputs), holder.backward.of
        )
        return own[::-1]

    def build(
        self,
        inputs: Iterable[Value],
        store: Callable[[abele.Model, Value], None],
        add: Callable[[abele.Model, Node], None] = add_plainly,
    ) -> abele.Model:
        """`store` adds a weight or state, and `add` a node."""
        model = abele.Model(OPSET)
        for x in inputs:
            model.add_input(x.name, numpy_dtype(x.dtype), x.shape)
        for x in self.leaves:
            if x.data is not None:
                model.add_constant(x.name, x.data)
            elif x.kind != "input":
                store(model, x)
        true: Array = np.array(True)
        if self._branches:
            model.add_constant("/forward", true)
        for node in self.nodes:
            if node.backward:
                self._add_with_backward(model, node, add)
            else:
                add(model, node)
        return model

    def _add_with_backward(
        self, model: abele.Model, node: Node, add: Callable[[abele.Model, Node], None]
    ) -> None:
        """In the form that src/onnx/lower/backward.c reads."""
        assert node.backward
        pairs = list(zip(node.backward.gradients, node.backward.of, strict=True))
        attrs = {
            "then_branch": _branch_of(node, [], [], add),
            "else_branch": _branch_of(node, self._branches[node], pairs, add),
            "__backward": 1,
            **node.marks,
        }
        add_node(model, "If", ["/forward"], _names(node.outputs), attrs)


def _branch_of(
    holder: Node,
    nodes: list[Node],
    gradients: list[tuple[Value, Value]],
    add: Callable[[abele.Model, Node], None],
) -> abele.Model:
    graph = abele.Model(OPSET)
    made = {y for node in nodes for y in node.outputs}
    read = [*holder.inputs, *(x for node in nodes for x in node.inputs), *sum(gradients, ())]
    for x in dict.fromkeys(x for x in read if x and x not in made):
        graph.add_input(x.name, numpy_dtype(x.dtype), x.shape)
    for k, name in enumerate(_names(holder.inputs)):
        graph.add_node("Identity", name, f"value_{k}")
        graph.add_output(f"value_{k}")
    for node in nodes:
        add(graph, node)
    for i, pair in enumerate(gradients):
        add_node(graph, "CastLike", _names(pair), [f"gradient_{i}"], {"__gradient": 1})
    return graph
