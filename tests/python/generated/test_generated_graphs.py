"""Random valid graphs against ONNX's reference evaluator, finite differences and plain programs.

ABELE_TEST_GRAPHS=COUNT or COUNT@FIRST runs other seeds.
"""

import os
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper

import abele
import abele.backend
from graph_drafts import FLOATS, TYPES, Draft
from graph_moves import MOVES

FULL = os.environ.get("ABELE_TEST_FULL") == "1"
COUNT, _, FIRST = os.environ.get("ABELE_TEST_GRAPHS", "2000" if FULL else "300").partition("@")
SEEDS = range(int(FIRST or 0), int(FIRST or 0) + int(COUNT))
GROUP = 50


def generate(seed):
    """A model, its inputs, and the Tensors of its outputs."""
    d = Draft(seed)
    d.grow(MOVES, d.between(2, 8))
    read = {name for node in d.nodes for name in node.input}
    made = [y for y in d.pool if y not in d.inputs]
    outputs = [y for y in made if y.name not in read or d.chance(0.1)]
    opsets = [helper.make_opsetid("", d.opset)]
    model = helper.make_model(d.graph(outputs), opset_imports=opsets)
    return model, {x.name: x.array for x in d.inputs}, outputs


def assert_values(model, feeds, outputs, passes=""):
    results = abele.backend.run_model(model, feeds, threads=1, disabled_passes=passes)
    for got, want in zip(results, outputs, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), want.name
        if want.dtype in FLOATS:
            got, plain = got.astype(np.float64), want.array.astype(np.float64)
            np.testing.assert_allclose(got, plain, 0, 4 * want.doubt, err_msg=want.name)
        else:
            np.testing.assert_array_equal(got, want.array, want.name)


def verify(seed):
    model, feeds, outputs = generate(seed)
    onnx.checker.check_model(model)
    assert_values(model, feeds, outputs)
    assert_values(model, feeds, outputs, "all")
    report = abele.check(abele.load(model.SerializeToString()), feeds, seed=seed, threads=1)
    assert report.agrees, f"{report.node}: {report.message}"
    return report


def operators_of(graph):
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from operators_of(attribute.g)


def test_the_graphs_are_varied():
    drawn = [generate(seed) for seed in range(150)]
    uses = Counter(op for model, _, _ in drawn for op in operators_of(model.graph))
    results = [y for _, _, outputs in drawn for y in outputs]
    assert len(uses) > 100
    assert min(uses["If"], uses["Loop"], uses["Scan"]) > 5
    assert len({model.opset_import[0].version for model, _, _ in drawn}) > 15
    assert {y.dtype for y in results} == {*TYPES}
    assert any(y.array.size == 0 for y in results)


@pytest.mark.parametrize("first", SEEDS[::GROUP])
def test_values_gradients_and_passes(first):
    faults, reports = [], []
    for seed in range(first, min(first + GROUP, SEEDS.stop)):
        try:
            reports.append(verify(seed))
        except (abele.Error, AssertionError) as error:
            faults.append(f"seed {seed}: {error}")
    assert not faults, "\n".join(faults)
    assert sum(r.uncertain for r in reports) <= 1 + sum(r.nodes for r in reports) / 20
