"""Which of ONNX's operators Abele has, found by asking it."""

import functools

import onnx

import abele
from oracles import NEWEST_OPSET, Graph


def is_supported(model):
    try:
        model.check_operators()
    except abele.UnsupportedError:
        return False
    return True


@functools.cache
def supported_operators():
    def has(op):
        graph = Graph(NEWEST_OPSET)
        return is_supported(graph.model(graph.node(op, graph.input(0.0))))

    return sorted(filter(has, {name for name, _ in definitions()}))


@functools.cache
def definitions():
    schemas = onnx.defs.get_all_schemas_with_history()
    return [(s.name, s.since_version) for s in schemas if not s.domain]


def versions(op, first=11, last=NEWEST_OPSET):
    """The opsets in a range at which an operator has a definition that differs from the last."""
    return sorted({max(v, first) for name, v in definitions() if name == op and v <= last})
