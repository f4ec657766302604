"""A capture as an ordinary ONNX model."""

import dataclasses
from collections.abc import Callable

import abele

from .assemble import Assembly, add_plainly
from .elements import Array
from .graph import Node, Value, add_node


def _stored(statistic: Value | None) -> Value | None:
    """A running statistic as it was before earlier calls of its layer."""
    while statistic and statistic.node and statistic.node.op == "Identity":
        statistic = statistic.node.in_export or statistic.node.inputs[0]
    return statistic


def _for_inference(node: Node) -> Node:
    if node.in_export:
        return dataclasses.replace(node, inputs=(node.in_export,))
    if node.op == "BatchNormalization":
        return dataclasses.replace(node, inputs=(*node.inputs[:3], *map(_stored, node.inputs[3:])))
    return node


def _add_for_inference(model: abele.Model, node: Node) -> None:
    inputs = [x.name if x else "" for x in node.inputs]
    attrs = dict(node.attrs)
    if node.op == "BatchNormalization" and "__momentum" in attrs:
        del attrs["training_mode"]
        attrs["momentum"] = attrs.pop("__momentum")
        add_node(model, node.op, inputs, [node.outputs[0].name], attrs)
    elif node.op == "Dropout" and len(node.outputs) == 1:
        add_node(model, node.op, inputs[:2], [node.outputs[0].name], attrs)
    else:
        add_plainly(model, node, labelled=False)


def exported(
    nodes: list[Node], inputs: list[Value], outputs: list[Value], data: Callable[[str], Array]
) -> abele.Model:
    """Norms and random layers are in inference mode. Guards and updates of buffers are left out."""
    nodes = list(map(_for_inference, nodes))
    statistics = {x for node in nodes if node.op == "BatchNormalization" for x in node.inputs[3:]}

    def store(model: abele.Model, x: Value) -> None:
        trains = x.tracked or x in statistics
        (model.add_weight if trains else model.add_constant)(x.name, data(slots.get(x, x.name)))

    assembly = Assembly(nodes, outputs, lambda _: False)
    names = [f"output_{i}" for i in range(len(outputs))] if len(outputs) != 1 else ["output"]
    slots = {x: x.name for x in assembly.leaves if x.kind in ("weight", "state")}
    try:
        for x, slot in slots.items():
            own = slot.rpartition(":")[0] if x.kind == "state" else slot
            x.name = f"model.{own}" if own in names else own
        model = assembly.build(inputs, store, _add_for_inference)
    finally:
        for x, slot in slots.items():
            x.name = slot
    for name, y in zip(names, outputs, strict=True):
        model.add_node("Identity", y.name, name)
        model.add_output(name)
    return model
