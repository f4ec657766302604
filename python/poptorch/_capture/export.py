"""A capture as an ordinary ONNX model."""

from collections.abc import Callable

import abele

from .assemble import Assembly, add_plainly
from .elements import Array
from .graph import Node, Value, add_node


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
    """Batch norm and dropout are in inference mode. Guards and updates of buffers are left out."""

    statistics = {x for node in nodes if node.op == "BatchNormalization" for x in node.inputs[3:]}

    def store(model: abele.Model, x: Value) -> None:
        trains = x.tracked or x in statistics
        (model.add_weight if trains else model.add_constant)(x.name, data(slots.get(x, x.name)))

    assembly = Assembly(nodes, outputs, lambda _: False)
    slots = {x: x.name for x in assembly.leaves if x.kind == "state"}
    try:
        for x, slot in slots.items():
            x.name = slot.rpartition(":")[0]
        model = assembly.build(inputs, store, _add_for_inference)
    finally:
        for x, slot in slots.items():
            x.name = slot
    for i, y in enumerate(outputs):
        name = f"output_{i}" if len(outputs) > 1 else "output"
        model.add_node("Identity", y.name, name)
        model.add_output(name)
    return model
