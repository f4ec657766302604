"""Small models as ONNX files, with data to train them on. Each takes 'x' and learns 'y'."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Draft:
    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.nodes, self.tensors = [], []

    def tensor(self, value, name=None):
        name = name or f"t{len(self.tensors)}"
        self.tensors.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def weight(self, *shape, around=0.0, spread=0.2, name=None):
        return self.tensor(self.random.normal(around, spread, shape).astype(np.float32), name)

    def __call__(self, op, *inputs, **attributes):
        name = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def save(self, path, dtype, shape, output):
        x = helper.make_tensor_value_info("x", dtype, ["batch", *shape])
        y = helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "small", [x], [y], self.tensors)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), path)


def resnet(path, samples, seed=0):
    """Two residual blocks with batch norm."""
    d = Draft(seed)

    def layer(x, inputs):
        x = d("Conv", x, d.weight(8, inputs, 3, 3), pads=[1] * 4)
        scale, variance = (d.weight(8, around=1, spread=0.1) for _ in range(2))
        return d("BatchNormalization", x, scale, d.weight(8), d.weight(8), variance)

    x = d("Relu", layer("x", 3))
    for _ in range(2):
        x = d("Relu", d("Add", x, layer(d("Relu", layer(x, 8)), 8)))
    x = d("Flatten", d("GlobalAveragePool", x))
    d.save(path, 1, [3, 6, 6], d("Gemm", x, d.weight(5, 8), d.weight(5), transB=1))
    random = np.random.default_rng(1)
    return {"x": random.normal(size=(samples, 3, 6, 6)), "y": random.integers(0, 5, samples)}


def gpt2(path, samples, seed=0):
    """Two blocks with dropout, and an embedding that is also the output layer."""
    d = Draft(seed)
    words, length, width, heads = 37, 6, 16, 2

    def norm(x):
        return d("LayerNormalization", x, d.weight(width, around=1), d.weight(width))

    def drop(x):
        return d("Dropout", x, d.tensor(np.float32(0.1)))

    def linear(x, inputs, outputs):
        return d("MatMul", x, d.weight(inputs, outputs))

    def split(x, order):
        x = d("Reshape", linear(x, width, width), d.tensor([0, 0, heads, width // heads]))
        return d("Transpose", x, perm=order)

    table = d.weight(words, width, name="embedding")
    x = drop(d("Add", d("Gather", table, "x"), d.weight(length, width)))
    future = d.tensor(np.triu(np.ones((length, length), bool), 1))
    for _ in range(2):
        h = norm(x)
        scores = d("MatMul", split(h, [0, 2, 1, 3]), split(h, [0, 2, 3, 1]))
        scores = d("Where", future, d.tensor(np.float32(-1e9)), scores)
        h = d("MatMul", drop(d("Softmax", scores)), split(h, [0, 2, 1, 3]))
        h = d("Reshape", d("Transpose", h, perm=[0, 2, 1, 3]), d.tensor([0, 0, width]))
        x = d("Add", x, drop(linear(h, width, width)))
        h = d("Gelu", d("Add", linear(norm(x), width, 32), d.weight(32)))
        x = d("Add", x, drop(linear(h, 32, width)))
    d.save(path, 7, [length], d("MatMul", norm(x), d("Transpose", table)))
    ids = np.random.default_rng(1).integers(0, words, (samples, length + 1))
    return {"x": ids[:, :-1], "y": np.where(ids[:, 1:] % 5 == 0, -100, ids[:, 1:])}


def mlp(path, samples, seed=0, hidden=12):
    """Nothing in it depends on how a batch is divided. Some labels are ignored."""
    d = Draft(seed)
    x = d("Tanh", d("Gemm", "x", d.weight(hidden, 30, name="w"), d.weight(hidden), transB=1))
    d.save(path, 1, [30], d("Gemm", x, d.weight(hidden, 4), d.weight(4)))
    random = np.random.default_rng(1)
    labels = random.choice([-100, 0, 1, 2, 3], samples)
    return {"x": random.normal(size=(samples, 30)).astype(np.float32), "y": labels}


def write(make, folder, samples, **options):
    """Writes model.onnx and data.npz, and returns the data."""
    data = make(folder / "model.onnx", samples, **options)
    np.savez(folder / "data.npz", **data)
    return data


def weights(path):
    return {t.name: numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


def assert_same_weights(path, wanted_path, start_path):
    """Up to rounding, as measured against how far training has moved them."""
    got, wanted, start = weights(path), weights(wanted_path), weights(start_path)
    assert got.keys() == wanted.keys()
    floats = [name for name in start if start[name].dtype == np.float32]
    assert max(np.abs(wanted[name] - start[name]).max() for name in floats) > 1e-2
    for name in floats:
        np.testing.assert_allclose(got[name], wanted[name], rtol=0, atol=2e-5, err_msg=name)
