"""Small ONNX graphs, and their results from Abele and from ONNX Runtime."""

import os

import hypothesis
import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper

import abele

FULL = os.environ.get("ABELE_TEST_FULL") == "1"
NEWEST_OPSET = onnx.defs.onnx_opset_version()
PASSES = [
    "recognize",
    "fold",
    "simplify",
    "cse",
    "layout",
    "fuse",
    "epilogue",
    "schedule",
    "reuse",
    "all",
]

# These tensors are small, and idle threads of the oracles would spin against Abele's.
torch.set_num_threads(1)


def sampled(count):
    """Hypothesis settings for the same `count` examples in each run, or more in the full suite."""
    return hypothesis.settings(
        max_examples=count * 5 if FULL else count,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )


def normal(*shape, seed=0, dtype=np.float32):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def ints(*values):
    return np.array(values, np.int64)


class Graph:
    """Builds a model node by node. Tensors are names, and `feeds` holds the inputs' arrays."""

    def __init__(self, opset=21):
        self.opset = opset
        self.nodes, self.inputs, self.initializers, self.feeds = [], [], [], {}

    def input(self, array, shape=None):
        name, array = f"x{len(self.inputs)}", np.asarray(array)
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, code, shape or array.shape))
        self.feeds[name] = array
        return name

    def stored(self, array, name=None):
        name = name or f"c{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def node(self, op, *inputs, outputs=1, **attrs):
        """An input that is no name is stored, and None omits one."""
        names = ["" if x is None else x if isinstance(x, str) else self.stored(x) for x in inputs]
        name = f"n{len(self.nodes)}"
        results = [f"{name}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, name, **attrs))
        return results[0] if outputs == 1 else results

    def proto(self, *outputs):
        ports = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, ports, self.initializers)
        versions = {node.domain: 1 for node in self.nodes} | {"": self.opset}
        opsets = [helper.make_opsetid(*pair) for pair in versions.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def model(self, *outputs):
        return abele.load(self.proto(*outputs).SerializeToString())

    def run(self, *outputs):
        results = abele.Session(self.model(*outputs), threads=1).run(self.feeds)
        return [results[name] for name in outputs]

    def gradients(self, output, upstream, names):
        """The gradients of sum(output * upstream) by the named tensors."""
        loss = self.node("ReduceSum", self.node("Mul", output, self.input(upstream)), keepdims=0)
        session = abele.Session(self.model(loss), loss, abele.SGD(lr=0), threads=1)
        for name in names:
            session.watch_gradient(name)
        session.step(self.feeds)
        return [session.gradient(name) for name in names]

    def assert_like_onnxruntime(self, *outputs, tolerance=1e-5):
        wanted = run_onnxruntime(self.proto(*outputs), self.feeds)
        for name, got, want in zip(outputs, self.run(*outputs), wanted, strict=True):
            assert got.dtype == want.dtype, name
            assert_close(got, want, tolerance, name)


def run_onnxruntime(model, feeds):
    """The outputs of a ModelProto or a file, with no rewriting of the graph."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def assert_close(got, want, tolerance=1e-5, what="", floor=0.1):
    """Floats agree to `tolerance` of the largest finite element or of `floor`, others exactly."""
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape, what
    if want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want, what)
        return
    got, want = got.astype(np.float64), want.astype(np.float64)
    size = np.abs(want[np.isfinite(want)]).max(initial=floor)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * size, err_msg=what)
