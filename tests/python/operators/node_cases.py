"""The cases that the onnx package generates for its back-end tests, and their outcomes."""

import functools
import os
import pickle
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

FLOATS = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16}
ELEMENT_TYPES = {*range(2, 8), TensorProto.BOOL, TensorProto.UINT32, TensorProto.UINT64, *FLOATS}

# Making the cases takes longer than running them, so they are kept among the build's files.
CACHE = Path(__file__).parents[3] / "build" / f"node-cases-{onnx.__version__}-{np.__version__}"


@functools.cache
def all_cases():
    if CACHE.exists():
        return pickle.loads(CACHE.read_bytes())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases(None)
    CACHE.parent.mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=CACHE.parent, delete=False) as file:
        pickle.dump(cases, file)
    os.replace(file.name, CACHE)
    return cases


def element_type(port):
    """That of a tensor, or of the tensors in a sequence or an optional."""
    kind = port.type
    while not kind.HasField("tensor_type"):
        kind = getattr(kind, kind.WhichOneof("value")).elem_type
    return kind.tensor_type.elem_type


def ports_of(case):
    return [*case.model.graph.input, *case.model.graph.output]


def is_classical(case):
    return any(node.domain == "ai.onnx.ml" for node in case.model.graph.node)


def has_known_types(case):
    return not is_classical(case) and {*map(element_type, ports_of(case))} <= ELEMENT_TYPES


def has_only_tensors(case):
    return all(port.type.HasField("tensor_type") for port in ports_of(case))


def as_value(value):
    if isinstance(value, list):
        return [as_value(item) for item in value]
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def assert_same(got, want, rtol, atol):
    """The rule of ONNX's runner, which here also counts the items of a sequence."""
    if not isinstance(want, np.ndarray):
        assert type(got) is type(want)
        assert len(got or ()) == len(want or ())
        for pair in zip(got or (), want or (), strict=True):
            assert_same(*pair, rtol, atol)
        return
    assert isinstance(got, np.ndarray)
    assert got.shape == want.shape, f"the shape is {got.shape}, not {want.shape}"
    if want.dtype.kind in "OU":
        np.testing.assert_array_equal(got, want)
        return
    assert got.dtype == want.dtype, f"the type is {got.dtype}, not {want.dtype}"
    if want.dtype.name == "bfloat16":
        got, want, rtol = got.astype(np.float32), want.astype(np.float32), max(rtol, 2**-6)
    np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)


def failure(case, prepare):
    """What a case raises, or None. `prepare` turns a model into a function of a list of inputs."""
    try:
        run = prepare(case.model)
        for inputs, outputs in case.data_sets:
            got = list(run(as_value(list(inputs))))
            assert_same(got, as_value(list(outputs)), case.rtol, case.atol)
    except Exception as error:
        return error
    return None
