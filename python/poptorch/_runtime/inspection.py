"""What can be asked of a compiled model: the names of its tensors, its graph, and an ONNX file."""

import collections
import json

import numpy as np

import abele

from .._capture.assemble import GUARD
from .._capture.elements import Array, numpy_dtype
from .._capture.graph import cone
from .._logging import logger
from ..options import Options
from ..poptorch_core import Error
from .device import OPTIMIZER_STATE, Device
from .host import Host
from .program import Program
from .settings import named_values


def check_options(options: Options, host: Host) -> None:
    """The checks that wait for the model."""
    options._Popart._check_keys()
    for name in getattr(options, "updatable_named_buffers", ()):
        if name not in host.slots or host.slots[name].is_parameter:
            buffers = [other for other, slot in host.slots.items() if not slot.is_parameter]
            raise Error(f"updatableNamedBuffers names {name!r}, but the buffers are {buffers}")


def tensor_names(program: Program, device: Device) -> list[str]:
    captured = program.capture
    roots = [*captured.outputs, *filter(None, [captured.loss])]
    nodes = cone(roots)
    read = {*roots, *(x for node in nodes for x in node.inputs)}
    weights = [name for name, value in captured.weights.items() if value in read]
    names = [x.name for x in captured.inputs] + weights
    names += [name for name, value in captured.buffers_before.items() if value in read]
    names += [y.name for node in nodes for y in node.outputs]
    if device.plan and captured.loss:
        reached = {x for node in cone([captured.loss]) for x in node.inputs if x and x.tracked}
        trained = [name for name in weights if captured.weights[name] in reached]
        names += [prefix + name for prefix in ("Gradient___", "UpdatedVar___") for name in trained]
        names += [*device.names(OPTIMIZER_STATE), *named_values(device.plan, trained)]
    return names


def serialized_ir(device: Device) -> str:
    """The latest program, as `popart.Session._serializeIr` gives it."""
    import popart
    from popart._reports import serialize_ir

    if device.handle is None:
        raise Error("Device is not attached")
    text = serialize_ir(device.handle, popart.Patterns(), popart.IrSerializationFormat.JSON)
    (_, main), *others = json.loads(text).items()
    return json.dumps({"maingraph": main, **dict(others)})


def exported(program: Program, device: Device) -> abele.Model:
    """The inputs take the names of `forward`'s parameters."""
    captured, labels = program.capture, program.form.labels
    if len(captured.inputs) > len(labels):
        raise Error("a model with a replicaGrouping cannot be exported: ONNX has no replicas")
    checks = [node for node in captured.graph.nodes if node.op == GUARD]
    on_data: set[object] = set(captured.inputs)
    for node in captured.graph.nodes:
        if not on_data.isdisjoint(node.inputs):
            on_data.update((node, *node.outputs))
    guards = [captured.guards[node.attrs["index"]] for node in checks if node in on_data]
    for source in dict.fromkeys(guard.source for guard in guards):
        logger.warning("%s branches on the inputs, and the file has only the latest path", source)
    types = {x.name: x for x in (*captured.weights.values(), *captured.buffers_before.values())}

    def data(name: str) -> Array:
        found = device.current_array(name)
        return (
            np.zeros(types[name].shape, numpy_dtype(types[name].dtype)) if found is None else found
        )

    taken = {*captured.weights, *captured.buffers_before, "output"}
    counts, seen = collections.Counter(labels), collections.Counter[str]()
    own_names = [x.name for x in captured.inputs]
    try:
        for x, label in zip(captured.inputs, labels, strict=True):
            name = f"{label}.{seen[label]}" if counts[label] > 1 else label
            seen[label] += 1
            x.name = name if name not in taken and name[0] != "#" else f"input.{name.lstrip('#')}"
        return captured.export(data)
    finally:
        for x, name in zip(captured.inputs, own_names, strict=True):
            x.name = name
