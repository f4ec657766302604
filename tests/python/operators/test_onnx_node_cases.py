"""The cases that the onnx package generates for its own back-end tests."""

import copy
import fnmatch
import warnings

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import abele
from operator_table import is_supported, supported_operators

ELEMENT_TYPES = {*range(1, 8), *range(9, 14), TensorProto.BFLOAT16}

NUMPY_MASK = "it expects the mask that NumPy's generator draws"
ROUNDED_AWAY = "the function's older body takes log(1 + tiny), which is 0 in the input's type"

# Patterns of the cases that do not pass, with the failure that each must have, and why.
EXCEPTIONS = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        AssertionError,
        "it counts what overhangs the padding, which ONNX Runtime and PyTorch do not",
    ),
    "test_logsoftmax_small_log_probability_*_expanded": (AssertionError, ROUNDED_AWAY),
    "test_logsoftmax_small_log_probability_*_expanded_ver18": (AssertionError, ROUNDED_AWAY),
    "test_attention_4d_causal_fp16_expanded": (
        AssertionError,
        "its tolerance is one rounding of float16, and the function's body makes several",
    ),
    "test_identity_sequence": (abele.InvalidError, "an input that is no tensor has no type"),
    "test_identity_opt": (abele.InvalidError, "an input that is no tensor has no type"),
    "test_maxpool_with_argmax_*": (abele.UnsupportedError, "MaxPool gives no indices"),
    "test_training_dropout": (AssertionError, NUMPY_MASK),
    "test_training_dropout_default": (AssertionError, NUMPY_MASK),
    "test_training_dropout_mask": (AssertionError, NUMPY_MASK),
    "test_training_dropout_default_mask": (AssertionError, NUMPY_MASK),
}


@pytest.fixture(scope="module")
def cases():
    """The cases whose operators are all supported."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        every = collect_testcases(None)
    known = set(supported_operators())
    return [
        case
        for case in every
        if all(node.op_type in known and not node.domain for node in case.model.graph.node)
        and is_supported(abele.load(case.model.SerializeToString()))
    ]


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def run(case, inputs):
    """Feeds as many inputs as it can. The last ones may be shapes, which must be initializers."""
    ports = case.model.graph.input
    feeds = {port.name: as_array(x) for port, x in zip(ports, inputs, strict=True)}
    model = copy.deepcopy(case.model)
    while True:
        try:
            return abele.Session(abele.load(model.SerializeToString()), threads=1).run(feeds)
        except abele.UnsupportedError as error:
            if "depends on run-time data" not in str(error):
                raise
        name, array = feeds.popitem()
        model.graph.initializer.append(numpy_helper.from_array(array, name))


def check(case):
    for inputs, outputs in case.data_sets:
        results = run(case, inputs)
        for port, output in zip(case.model.graph.output, outputs, strict=True):
            got, want, rtol = results[port.name], as_array(output), case.rtol
            if want.dtype.name == "bfloat16":  # the rule of ONNX's own runner
                want, rtol = want.astype(np.float32), max(rtol, 2**-6)
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if want.dtype.kind == "f":
                np.testing.assert_allclose(got, want, rtol=rtol, atol=case.atol)
            else:
                np.testing.assert_array_equal(got, want)


def has_other_types(case):
    ports = [*case.model.graph.input, *case.model.graph.output]
    return any(port.type.tensor_type.elem_type not in ELEMENT_TYPES for port in ports)


def fault(case):
    """What is wrong with the outcome of a case, or None."""
    listed = [error for name, (error, _) in EXCEPTIONS.items() if fnmatch.fnmatch(case.name, name)]
    try:
        if has_other_types(case):  # strings, sequences, optionals, and numbers of under 16 bits
            with pytest.raises(abele.UnsupportedError):
                abele.load(case.model.SerializeToString()).infer(case.model.graph.output[0].name)
        else:
            check(case)
    except (abele.Error, AssertionError) as error:
        return None if isinstance(error, tuple(listed)) else f"{case.name}: {error}"
    return f"{case.name} passes, but is listed as an exception" if listed else None


def assert_all_pass(cases):
    assert cases
    faults = list(filter(None, map(fault, cases)))
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("op", supported_operators())
def test_single_nodes(cases, op):
    assert_all_pass([case for case in cases if [n.op_type for n in case.model.graph.node] == [op]])


def test_expanded_functions(cases):
    assert_all_pass([case for case in cases if len(case.model.graph.node) > 1])


@pytest.mark.parametrize("pattern", EXCEPTIONS)
def test_each_exception_names_a_case(cases, pattern):
    assert fnmatch.filter([case.name for case in cases], pattern)
