"""No operator of the standard is missing, and the manual lists those that Abele has."""

import pytest

import abele
from operator_table import MANUAL, OLDEST_OPSET, current_manual, definitions, versions
from oracles import Graph

WAITING = {
    "ImageDecoder": "decodes no images",
    "RegexFullMatch": "no strings",
    "StringConcat": "no strings",
    "StringNormalizer": "no strings",
    "StringSplit": "no strings",
}


def look_up(op, opset):
    graph = Graph(opset)
    graph.model(graph.node(op, graph.input(0.0))).check_operators()


def test_each_version_of_each_operator_is_there():
    names = {name for name, _ in definitions()} - WAITING.keys()
    assert len(names) > 190
    for op in names:
        for opset in versions(op, OLDEST_OPSET):
            look_up(op, opset)


@pytest.mark.parametrize("op", WAITING)
def test_one_that_is_missing_says_why(op):
    with pytest.raises(abele.UnsupportedError, match=f"{op}, as Abele .*{WAITING[op]}"):
        look_up(op, versions(op)[-1])


def test_the_manual_is_current():
    assert MANUAL.read_text() == current_manual(), "run tests/python/operators/operator_table.py"
