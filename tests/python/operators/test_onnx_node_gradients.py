"""The gradient of each of ONNX's node cases that has a floating-point input and output."""

import functools

import numpy as np

import abele
from node_cases import FLOATS, all_cases, as_value, element_type, has_known_types

# Cases in which no gradient reaches an input, and why.
UNREACHED = {
    "test_loop13_seq": "its only floating-point input is an empty sequence",
    "test_bernoulli_expanded": "the input is only compared",
    "test_bernoulli_double_expanded": "likewise",
    "test_bernoulli_seed_expanded": "likewise",
}

# The operators whose gradient is zero by rule.
STEPS = {"Bernoulli", "Ceil", "Floor", "Hardmax", "Round", "Sign"}


def is_real(x):
    return isinstance(x, np.ndarray) and x.dtype.kind not in "biu"


@functools.cache
def gradient_cases():
    def has_floats(ports):
        return not FLOATS.isdisjoint(map(element_type, ports))

    graphs = [(case, case.model.graph) for case in all_cases() if has_known_types(case)]
    return [case for case, g in graphs if has_floats(g.input) and has_floats(g.output)]


def loaded(case):
    return abele.load(case.model.SerializeToString()), as_value(list(case.data_sets[0][0]))


@functools.cache
def reports():
    return {case.name: check(case) for case in gradient_cases()}


def check(case):
    """On the case's own data, and where that saturates a function, on smaller numbers too."""
    model, inputs = loaded(case)
    report = abele.check(model, inputs, threads=1)
    if report.agrees and report.uncertain:
        return abele.check(model, [x / 16 if is_real(x) else x for x in inputs], threads=1)
    return report


def test_each_agrees_with_finite_differences_and_with_passes_off():
    assert len(reports()) > 1500
    faults = [f"{name}: {r}" for name, r in reports().items() if not r.agrees or r.uncertain]
    assert not faults, "\n".join(faults)


def test_a_gradient_reaches_an_input_of_each():
    assert {name for name, report in reports().items() if not report.gradients} == {*UNREACHED}


def test_step_functions_have_the_gradient_zero():
    cases = [case for case in gradient_cases() if case.model.graph.node[0].op_type in STEPS]
    assert {case.model.graph.node[0].op_type for case in cases} == STEPS
    for case in cases:
        model, inputs = loaded(case)
        (gradient,) = abele.Session(model).gradients(inputs, [model.inputs[0].name]).values()
        np.testing.assert_array_equal(gradient, np.zeros_like(inputs[0]), case.name, strict=True)


def test_no_other_operator_hides_behind_a_rule():
    """The check trusts a lowering that stops a gradient. Plain differences of outputs do not."""
    generator, tried = np.random.default_rng(0), 0
    for case in gradient_cases():
        model, inputs = loaded(case)
        if not (reports()[case.name].ruled and reports()[case.name].finite):
            continue
        for i in [i for i, x in enumerate(inputs) if is_real(x) and x.dtype.itemsize > 2]:
            tried += 1
            assert any(slope_agrees(model, inputs, i, generator) for _ in range(3)), (case.name, i)
    assert tried > 50


def slope_agrees(model, inputs, index, generator):
    session, name, step = abele.Session(model, threads=1), model.inputs[index].name, 1e-3
    x = inputs[index] + generator.uniform(0.01, 0.05, inputs[index].shape)
    way = generator.uniform(-step, step, x.shape)

    def at(value):
        return [*inputs[:index], value, *inputs[index + 1 :]]

    ahead, behind = session.run(at(x + way)), session.run(at(x - way))
    upstream = {key: generator.normal(size=y.shape) for key, y in ahead.items() if is_real(y)}
    seen = sum(((ahead[key] - behind[key]) * weight).sum() for key, weight in upstream.items())
    terms = 2 * way * session.gradients(at(x), [name], upstream)[name]
    return abs(terms.sum() - seen) <= 0.05 * np.linalg.norm(terms)
