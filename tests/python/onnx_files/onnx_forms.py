"""Small ONNX models in the forms that files take, and the oracles that judge them."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import abele

node = helper.make_node


def draw(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def port(name, shape, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def tensor(name, array):
    return numpy_helper.from_array(np.asarray(array), name)


def constant(name, array):
    return node("Constant", [], [name], value=tensor("", array))


def make_model(nodes, inputs, outputs, stored=None, opset=17, functions=()):
    initializers = [tensor(name, array) for name, array in (stored or {}).items()]
    graph = helper.make_graph(nodes, "graph", inputs, outputs, initializers)
    imports = [helper.make_opsetid("", opset)]
    version = 10 if functions else helper.find_min_ir_version_for(imports)
    imports += [helper.make_opsetid("local", 1)] if functions else []
    return helper.make_model(graph, opset_imports=imports, ir_version=version, functions=functions)


def function(name, inputs, outputs, nodes, **more):
    imports = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs, outputs, nodes, imports, **more)


def mlp(opset=17):
    """x [batch, 20] to y [batch, 3]. Only w1 is large enough to become external data."""
    nodes = [
        node("MatMul", ["x", "w1"], ["product"]),
        node("Add", ["product", "b1"], ["sum"]),
        node("Relu", ["sum"], ["hidden"]),
        node("MatMul", ["hidden", "w2"], ["y"]),
    ]
    stored = {"w1": draw(20, 16), "b1": draw(16), "w2": draw(16, 3)}
    return make_model(nodes, [port("x", ["batch", 20])], [port("y", ["batch", 3])], stored, opset)


def load(proto):
    return abele.load(proto.SerializeToString())


def oracle(source, inputs):
    """ONNX Runtime's outputs for a path or a ModelProto."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else str(source)
    return onnxruntime.InferenceSession(source, options).run(None, inputs)


def assert_outputs(got, want):
    assert len(got) == len(want)
    for a, b in zip(got, want, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)


def run(model, inputs):
    return list(abele.Session(model, threads=1).run(inputs).values())


def save_checked(source, path):
    """Saves a model or a session, and returns the file, which ONNX's checker has passed."""
    source.save(path)
    onnx.checker.check_model(str(path), full_check=True)
    return onnx.load(path)


def names(model, role):
    return {stored.name for stored in model.stored if stored.role == role}


def trained(model):
    return {stored.name for stored in model.stored if stored.trained}
