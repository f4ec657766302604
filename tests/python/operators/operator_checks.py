"""Checks that the tests of several operator families share."""

import numpy as np
from onnx.reference import ReferenceEvaluator

import abele


def run_reference(graph, *names):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(graph.proto(*names)).run(None, graph.feeds)


def returned_type(dtype):
    """NumPy has no bfloat16, so such results come as float32."""
    return np.dtype(np.float32 if np.dtype(dtype).name == "bfloat16" else dtype)


def assert_same(got, want):
    want = want.astype(returned_type(want.dtype))
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    np.testing.assert_array_equal(got, want)


def assert_like_reference(graph, *names):
    for got, want in zip(graph.run(*names), run_reference(graph, *names), strict=True):
        assert_same(got, want)


def input_gradients(graph, output, upstream):
    """The gradients by all inputs. Unlike a training step, it allows infinite results."""
    session = abele.Session(graph.model(output), threads=1)
    return list(session.gradients(graph.feeds, graph.feeds, {output: upstream}).values())
