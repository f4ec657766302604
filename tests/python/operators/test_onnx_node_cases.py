"""The cases that the onnx package generates for back ends: their values, and their gradients.

Run this file as a script to print the counts for Abele and ONNX Runtime.
"""

import fnmatch
import functools
import os

import onnxruntime
import pytest

import abele
import abele.backend
from node_cases import (
    all_cases,
    failure,
    has_known_types,
    has_only_tensors,
)

DRAWS = "it expects the numbers that NumPy's generator draws"
IMAGES = "Abele decodes no images"

# Patterns of the cases on Abele's element types that fail, and why.
FAILURES = {
    "test_attention_4d_causal_fp16_expanded": (
        "its tolerance is one rounding of float16, and the function's body makes several"
    ),
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts what overhangs the padding, which ONNX Runtime and PyTorch do not"
    ),
    "test_bernoulli*": DRAWS,
    "test_dft_inverse": "it expects float32's rounding error of 2e-7 where the result is 0",
    "test_dft_inverse_opset19": "likewise",
    "test_image_decoder_*": IMAGES,
    "test_training_dropout": DRAWS,
    "test_training_dropout_default": DRAWS,
    "test_training_dropout_default_mask": DRAWS,
    "test_training_dropout_mask": DRAWS,
}


def lookup(patterns, case):
    return next((why for name, why in patterns.items() if fnmatch.fnmatch(case.name, name)), None)


def prepare_abele(model):
    return abele.backend.prepare(model, threads=1).run


def prepare_onnxruntime(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [port.name for port in model.graph.input]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=False)))


@functools.cache
def failures(prepare):
    """What each case raises, or None, by its name."""
    return {case.name: failure(case, prepare) for case in all_cases()}


def count_passed(prepare, cases):
    return sum(failures(prepare)[case.name] is None for case in cases)


def counted_cases():
    """Those with tensors of Abele's element types, but for the ones that expect NumPy's draws."""
    cases = [case for case in all_cases() if has_known_types(case) and has_only_tensors(case)]
    return [case for case in cases if lookup(FAILURES, case) != DRAWS]


def assert_no_faults(fault, cases):
    assert cases
    faults = [f"{case.name}: {found}" for case in cases if (found := fault(case))]
    assert not faults, "\n".join(faults)


def test_the_cases_that_fail_are_those_that_are_listed():
    def fault(case):
        error, reason = failures(prepare_abele)[case.name], lookup(FAILURES, case)
        if reason and not error:
            return "it passes, but is listed as a failure"
        expected = abele.UnsupportedError if reason == IMAGES else AssertionError
        return None if reason and isinstance(error, expected) else error

    assert_no_faults(fault, [case for case in all_cases() if has_known_types(case)])


def test_other_element_types_and_classical_models_are_refused_as_unsupported():
    def fault(case):
        error = failures(prepare_abele)[case.name]
        return None if isinstance(error, abele.UnsupportedError) else error

    assert_no_faults(fault, [case for case in all_cases() if not has_known_types(case)])


def test_99_percent_pass():
    assert count_passed(prepare_abele, counted_cases()) >= 0.99 * len(counted_cases())


@pytest.mark.full
def test_more_cases_pass_than_in_onnxruntime(monkeypatch):
    monkeypatch.setenv("ALLOW_RELEASED_ONNX_OPSET_ONLY", "0")
    theirs = count_passed(prepare_onnxruntime, all_cases())
    assert count_passed(prepare_abele, all_cases()) > theirs > len(all_cases()) / 2


if __name__ == "__main__":
    os.environ["ALLOW_RELEASED_ONNX_OPSET_ONLY"] = "0"
    for name, prepare in ("Abele", prepare_abele), ("ONNX Runtime", prepare_onnxruntime):
        counts = [f"{count_passed(prepare, c)} of {len(c)}" for c in (counted_cases(), all_cases())]
        print(f"{name}: {counts[0]} on Abele's types, and {counts[1]} in all")
