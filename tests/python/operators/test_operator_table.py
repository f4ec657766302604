"""Each case of the table against PyTorch and ONNX Runtime, over opsets and element types."""

import re

import ml_dtypes
import numpy as np
import pytest
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

import abele
from operator_cases import CASES, WITHOUT_TWINS
from operator_table import NEWEST_OPSET, versions
from oracles import assert_close, ints, run_onnxruntime

each_case = pytest.mark.parametrize("case", CASES, ids=repr)


@each_case
def test_values_and_gradients_are_pytorchs_in_each_version(case):
    opsets = versions(case.op, *case.opsets)
    assert opsets
    for opset in opsets:
        case.assert_like_torch(opset)


@each_case
def test_float64(case):
    # Attributes are float32, which bounds the agreement.
    case.assert_like_torch(versions(case.op, *case.opsets)[-1], np.float64, 2e-7)


@each_case
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_is_rounded_once_or_twice(case, dtype):
    graph, names = case.build(versions(case.op, *case.opsets)[-1], dtype)
    for got, want in zip(graph.run(*names), case.twin_results(graph)[1], strict=True):
        want = want.detach().numpy()
        want = want.astype(dtype) if want.dtype.kind == "f" else want
        assert_close(got, want, 2 * float(ml_dtypes.finfo(dtype).eps))


def for_one_sample(graph):
    """Gives each input a leading batch axis of 1, which a first node takes away."""
    for port in graph.inputs:
        name, shape = port.name, graph.feeds[port.name].shape
        port.CopyFrom(
            helper.make_tensor_value_info(
                f"batch of {name}", port.type.tensor_type.elem_type, [1, *shape]
            )
        )
        reshape = helper.make_node("Reshape", [port.name, graph.stored(ints(*shape))], [name])
        graph.nodes.insert(0, reshape)


@pytest.mark.parametrize(
    "case",
    [
        c
        for c in CASES + WITHOUT_TWINS
        if all(x.size for x in c.operands if isinstance(x, np.ndarray))
    ],
    ids=repr,
)
def test_a_batch_gives_what_each_sample_gives_alone(case):
    graph, names = case.build((versions(case.op, *case.opsets) or [NEWEST_OPSET])[-1])
    for_one_sample(graph)
    session = abele.Session(graph.model(*names), threads=1)
    batch = [
        np.stack([x, np.roll(x, 1), np.flip(x)])
        if x.dtype.kind != "i"
        else np.stack([x, x // 2, x * 0])
        for x in graph.feeds.values()
    ]
    alone = [session.run([x[i : i + 1] for x in batch]) for i in range(3)]
    for name, got in session.run(batch).items():
        want = np.stack([results[name] for results in alone])
        assert_close(got.reshape(want.shape), want)


def test_values_are_onnxruntimes_wherever_it_has_the_operator():
    compared = set()
    for case in CASES:
        for opset in versions(case.op, *case.opsets):
            graph, names = case.build(opset)
            try:
                wanted = run_onnxruntime(graph.proto(*names), graph.feeds)
            except (ort_errors.NotImplemented, ort_errors.Fail) as error:
                assert re.search("NOT_IMPLEMENTED|under development", str(error)), case
                continue
            for got, want in zip(graph.run(*names), wanted, strict=True):
                assert got.dtype == want.dtype, case
                assert_close(got, want, what=f"{case} in opset {opset}")
            compared.add(case.op)
    lacking = {"Expm1", "GeGLU", "GroupedMatMul", "Log1p", "LogCumSumExp", "SwiGLU"}
    assert {case.op for case in CASES} - compared <= lacking
