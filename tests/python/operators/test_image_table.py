"""Each image case against PyTorch and ONNX Runtime, over opsets, element types and batches."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import abele
from image_cases import IMAGE_CASES
from operator_table import versions
from oracles import FULL, assert_close, ints, normal

each_case = pytest.mark.parametrize("case", IMAGE_CASES, ids=repr)


def opsets_of(case):
    return versions(case.op, *case.opsets)


def assert_like_twin(case, opset, dtype, tolerance):
    """All results, and the gradients of their weighted sum by each floating-point input."""
    graph, names = case.build(opset, dtype)
    leaves, wanted = case.twin_results(graph)
    upstream = {
        name: normal(*want.shape, seed=i).astype(dtype)
        for i, (name, want) in enumerate(zip(names, wanted, strict=True))
        if want.is_floating_point()
    }
    results = dict(zip(names, wanted, strict=True))
    terms = [
        results[name] * results[name].new_tensor(up.astype(float)) for name, up in upstream.items()
    ]
    sum(term.sum() for term in terms).backward()
    session = abele.Session(graph.model(*names), threads=1)
    for name, got in session.run(graph.feeds).items():
        assert_close(got, results[name].detach(), tolerance, name)
    reached = [name for name, leaf in leaves.items() if leaf.grad is not None]
    assert reached
    for name, got in session.gradients(graph.feeds, reached, upstream).items():
        assert_close(got, leaves[name].grad, tolerance, f"the gradient by {name}", floor=1)


@each_case
def test_values_and_gradients_are_pytorchs_in_each_version(case):
    assert opsets_of(case)
    for opset in opsets_of(case):
        assert_like_twin(case, opset, np.float32, 1e-5)


@each_case
def test_float64(case):
    # Attributes are float32, which bounds the agreement.
    assert_like_twin(case, opsets_of(case)[-1], np.float64, 2e-7)


@each_case
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16][: 1 + FULL])
def test_half_precision_is_rounded_once_or_twice(case, dtype):
    assert_like_twin(case, opsets_of(case)[-1], dtype, 2 * float(ml_dtypes.finfo(dtype).eps))


def exported_for_one_sample(case):
    """Each input has a leading batch axis of 1, which a first node takes away."""
    graph, names = case.build(opsets_of(case)[-1])
    for port in graph.inputs:
        name, shape, code = port.name, graph.feeds[port.name].shape, port.type.tensor_type.elem_type
        port.CopyFrom(helper.make_tensor_value_info(f"all {name}", code, [1, *shape]))
        graph.nodes.insert(
            0, helper.make_node("Reshape", [port.name, graph.stored(ints(*shape))], [name])
        )
    return graph, names


@each_case
def test_a_batch_gives_what_each_sample_gives_alone(case):
    graph, names = exported_for_one_sample(case)
    session = abele.Session(graph.model(*names), threads=1)
    batch = {
        f"all {name}": np.stack([x, np.flip(x), x * 0.75 if x.dtype.kind == "f" else x])
        for name, x in graph.feeds.items()
    }
    wanted = [name for name, x in batch.items() if x.dtype.kind == "f"]

    def results(feeds):
        return session.run(feeds) | session.gradients(feeds, wanted)

    alone = [results({name: x[i : i + 1] for name, x in batch.items()}) for i in range(3)]
    for name, got in results(batch).items():
        want = np.stack([each[name] for each in alone])
        assert_close(got.reshape(want.shape), want, what=name, floor=1)
