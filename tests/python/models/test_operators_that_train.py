"""Operators for which other trainers have no gradient, each trained through."""

import numpy as np
import onnx
import pytest

import abele
from oracles import assert_close, normal, run_onnxruntime

# Each makes y from an image h, and may read the weights f, r and s.
LAYERS = {
    "Resize": """k = Constant<value_floats = [1., 1., 1.5, 2.]>()
        y = Resize<mode = "linear">(h, "", k)""",
    "ConvTranspose": "y = ConvTranspose<strides = [2, 2]>(h, f)",
    "GRU": "a = Constant<value_ints = [0]>() t = Squeeze(h, a) y = GRU<hidden_size = 4>(t, r, r)",
    "ReduceMin": "y = ReduceMin<axes = [2]>(h)",
    "Atan": "y = Atan(h)",
    "LayerNormalization": "y = LayerNormalization(h, s)",
    "If": """m = ReduceMin(h) n = ReduceMax(h) c = Less(m, n) y = If(c) <
        then_branch = yes() => (float[] a) { a = Mul(h, s) },
        else_branch = no() => (float[] b) { b = Neg(h) }>""",
    "Loop": """n = Constant<value_int = 3>() y = Loop(n, "", h) <body = trip(
        int64 i, bool go, float[] a) => (bool on, float[] b) {
        on = Identity(go) t = Add(a, s) b = Tanh(t) }>""",
    "Scan": """y = Scan(s, h) <num_scan_inputs = 1, scan_input_axes = [2], body = trip(
        float[] a, float[] row) => (float[] b) {
        m = ReduceMean<axes = [0, 1], keepdims = 0>(row) t = Add(a, m) b = Tanh(t) }>""",
}


@pytest.mark.parametrize("op", LAYERS)
def test_it_trains(op, tmp_path):
    proto = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 17]>
        layer(float[1, 2, 4, 4] x) => (float[] y) {{ h = MatMul(x, w) {LAYERS[op]} }}"""
    )
    shapes = {"w": (4, 4), "f": (2, 3, 2, 2), "r": (1, 12, 4), "s": (4,)}
    stored = [onnx.numpy_helper.from_array(normal(*s) / 2, name) for name, s in shapes.items()]
    proto.graph.initializer.extend(stored)
    model, x = abele.load(proto.SerializeToString()), normal(1, 2, 4, 4)
    assert abele.check(model, x, threads=1)

    teacher = abele.Session(model, threads=1)
    teacher.write("w", normal(4, 4) / 2 + normal(4, 4, seed=1) / 4)
    target = teacher.run(x)["y"]
    session = abele.Session(model, "mse", abele.Adam(lr=0.01), threads=1)
    losses = [session.step(x, target) for _ in range(200)]
    assert losses[-1] < losses[0] / 20
    assert np.abs(session.read("w") - normal(4, 4) / 2).max() > 0.01
    session.save(tmp_path / "trained.onnx")
    assert_close(run_onnxruntime(tmp_path / "trained.onnx", {"x": x})[0], session.run(x)["y"])
