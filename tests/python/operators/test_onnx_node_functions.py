"""ONNX's node cases again, with their graphs inside model-local functions of each form."""

import copy

import onnx
import pytest
from onnx import helper

import abele.backend
from node_cases import all_cases, failure, has_known_types
from oracles import FULL


def outline(model, name, pass_attributes=None, overload=""):
    """Moves the graph's nodes into a function. Their attributes may become the function's."""
    graph = model.graph
    inputs = [port.name for port in graph.input] + [tensor.name for tensor in graph.initializer]
    inputs, outputs = list(dict.fromkeys(inputs)), [port.name for port in graph.output]
    if not model.functions:
        model.opset_import.append(helper.make_opsetid("local", 1))
    body = helper.make_function("local", name, inputs, outputs, graph.node, model.opset_import)
    call = helper.make_node(name, inputs, outputs, domain="local")
    body.overload = call.overload = overload
    for i, attribute in enumerate(a for node in body.node for a in node.attribute):
        # A graph that is passed in cannot read what the function's other nodes make.
        if not pass_attributes or (attribute.HasField("g") and len(body.node) > 1):
            continue
        passed = copy.deepcopy(attribute)
        passed.name = f"a{i}"
        attribute.CopyFrom(
            onnx.AttributeProto(name=attribute.name, type=attribute.type, ref_attr_name=passed.name)
        )
        pass_attributes(body, call, passed)
    del graph.node[:]
    graph.node.append(call)
    model.functions.append(body)
    model.ir_version = max(model.ir_version, 10)


def by_the_call(body, call, attribute):
    body.attribute.append(attribute.name)
    call.attribute.append(attribute)


def as_defaults(body, call, attribute):
    body.attribute_proto.append(attribute)


def nested(model):
    outline(model, "Inner", by_the_call)
    outline(model, "Outer", as_defaults)


def overloaded(model):
    outline(model, "Same", overload="inner")
    outline(model, "Same", by_the_call, overload="outer")


FORMS = {
    "plain": lambda model: outline(model, "Plain"),
    "attributes": lambda model: outline(model, "Given", by_the_call),
    "defaults": lambda model: outline(model, "Defaulted", as_defaults),
    "nested": nested,
    "overloaded": overloaded,
}


def has_subgraph(case):
    return any(a.HasField("g") for node in case.model.graph.node for a in node.attribute)


def prepare(model):
    return abele.backend.prepare(model, threads=1).run


@pytest.mark.parametrize("form", FORMS)
def test_a_case_passes_inside_a_function_if_it_does_outside(form):
    def prepare_outlined(model):
        model = copy.deepcopy(model)
        FORMS[form](model)
        return prepare(model)

    turn = list(FORMS).index(form)
    cases = [
        case
        for i, case in enumerate(filter(has_known_types, all_cases()))
        if FULL or i % 25 == turn or (has_subgraph(case) and len(case.model.graph.node) < 5)
    ]
    errors = [(case, failure(case, prepare_outlined)) for case in cases]
    faults = [f"{c.name}: {error}" for c, error in errors if error and not failure(c, prepare)]
    assert len(cases) > 80 and not faults, "\n".join(faults)
