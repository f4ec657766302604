"""Training a float32 model in 16 bits."""

import gzip
import json
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch

import abele
from samples import (
    blobs,
    command,
    encoder,
    loaded,
    make_model,
    mlp,
    port,
    random_weights,
    reference_accuracy,
    sentences,
    weights_in,
)
from state_kit import classifier, noisy_net, state_of

TYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
SPACING = {"float16": 2**-10, "bfloat16": 2**-7}
each_precision = pytest.mark.parametrize("precision", list(TYPES))


def rounded(array, precision):
    return array.astype(TYPES[precision]).astype(np.float32)


def tower(op, depth=24, dtype=np.float32):
    """Layers of one size, with an input for them."""
    weight, sample = {"MatMul": ((32, 32), (32,)), "Conv": ((8, 8, 1, 1), (8, 2, 2))}[op]
    nodes = []
    for i in range(depth):
        nodes += [(op, [f"x{i}", f"w{i}"], f"y{i}"), ("Tanh", [f"y{i}"], f"x{i + 1}")]
    weights = random_weights(**{f"w{i}": weight for i in range(depth)})
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model = make_model(
        nodes,
        [port("x0", ["N", *sample], code)],
        [port(f"x{depth}", ["N", *sample], code)],
        {name: w.astype(dtype) for name, w in weights.items()},
    )
    return loaded(model), np.zeros((512, *sample), np.float32)


@pytest.mark.parametrize("op", ["MatMul", "Conv"])
@each_precision
def test_the_planned_bytes_halve(op, precision):
    model, x = tower(op)
    whole = abele.Session(model, "mse").compile(x, x)
    session = abele.Session(model, "mse", precision=precision)
    half = session.compile(x, x)
    assert half.weight_bytes == whole.weight_bytes / 2
    counts = 24 * 64
    assert half.optimizer_bytes - counts == (whole.optimizer_bytes - counts) / 2
    assert half.activation_bytes < 0.62 * whole.activation_bytes
    products = re.findall(r"(\w+)\[.* = (?:matmul|conv\w*)\(", session.program_text())
    assert len(products) >= 3 * 23 and set(products) == {"float32"}


@pytest.mark.parametrize("op", ["MatMul", "Conv"])
def test_a_float16_model_keeps_no_float32_copies_for_the_backward_pass(op):
    (model, x), (narrow, _) = tower(op), tower(op, dtype=np.float16)
    whole = abele.Session(model, "mse").compile(x, x)
    assert abele.Session(narrow, "mse").compile(x, x).activation_bytes < (
        0.65 * whole.activation_bytes
    )


def convolutional():
    """Its max pool and its norm each compare or combine what the forward pass has stored."""
    return make_model(
        [
            ("Conv", ["x", "filters"], "maps"),
            ("MaxPool", ["maps"], "peaks", {"kernel_shape": [2, 2], "strides": [2, 2]}),
            ("Flatten", ["peaks"], "flat"),
            ("LayerNormalization", ["flat", "gain"], "normal"),
            ("Gemm", ["normal", "w"], "out", {"transB": 1}),
        ],
        [port("x", ["N", 2, 6, 6])],
        [port("out", ["N", 3])],
        random_weights(filters=(4, 2, 3, 3), gain=16, w=(3, 16)),
    )


@pytest.mark.parametrize("disabled", ["", "all"])
@each_precision
def test_gradients_are_those_of_pytorch_on_rounded_values(precision, disabled):
    random = np.random.default_rng(1)
    x, y = random.normal(size=(5, 2, 6, 6)).astype(np.float32), random.integers(0, 3, 5)
    session = classifier(convolutional(), precision=precision, disabled_passes=disabled)
    weights = {
        name: torch.tensor(session.read(name), dtype=torch.float32, requires_grad=True)
        for name in ("filters", "gain", "w")
    }
    for name in weights:
        session.watch_gradient(name)
    loss = session.step(x, y)

    def stored(value):
        return value + (value.to(getattr(torch, precision)).float() - value).detach()

    functional = torch.nn.functional
    peaks = functional.max_pool2d(stored(functional.conv2d(torch.tensor(x), weights["filters"])), 2)
    normal = stored(functional.layer_norm(peaks.flatten(1), (16,), weights["gain"]))
    expected = functional.cross_entropy(normal @ weights["w"].T, torch.tensor(y))
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    for name, weight in weights.items():
        np.testing.assert_allclose(session.gradient(name), weight.grad, rtol=1e-4, atol=1e-5)


def products():
    """Each of its weights has the gradient x / 4096."""
    nodes, weights = [("Mul", ["x", "w"], "y")], {"w": np.full(4096, 1.5, np.float32)}
    return loaded(make_model(nodes, [port("x", [4096])], [port("y", [4096])], weights))


@pytest.mark.parametrize("factor", [4096, -4096])
@each_precision
def test_updates_far_below_the_spacing_add_up(precision, factor):
    rate = SPACING[precision] / 50
    session = abele.Session(products(), "y", abele.SGD(lr=rate), precision=precision)
    for _ in range(200):
        session.step(np.full(4096, factor))
    moved = 1.5 - session.read("w").astype(np.float64).mean()
    assert moved == pytest.approx(200 * rate * np.sign(factor), rel=0.04)


@each_precision
def test_tiny_gradients_and_their_squares_do_not_vanish(precision):
    optimizer = abele.Adam(lr=1e-3, eps=1e-15)
    session = abele.Session(products(), "y", optimizer, precision=precision)
    for _ in range(300):
        session.step(np.full(4096, 4096e-10))
    assert session.read("Accl2___w").mean() == pytest.approx(1e-20 * (1 - 0.999**300), 0.01, 0)
    assert session.read("w").astype(np.float64).mean() == pytest.approx(1.2, abs=0.005)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": abele.SGD(lr=0.1, momentum=0.9), "accumulation": 2},
        {"optimizer": abele.LAMB(lr=0.03), "max_grad_norm": 1},
        {"optimizer": abele.RMSprop(centered=True), "replicas": 2},
        {"optimizer": abele.Adam(lr=0.03), "recompute": "all"},
        {"optimizer": abele.Adam(lr=0.03), "offload": "all", "stochastic_rounding": True},
    ],
)
@each_precision
def test_it_learns_and_resumes_with_other_options(precision, options, tmp_path):
    data, settings = blobs(96), {"epochs": 8, "batch_size": 16, "progress": False}
    whole, first, rest = (classifier(precision=precision, **options) for _ in range(3))
    whole.fit(data, **settings)
    assert whole.score(data).accuracy > 0.95
    first.fit(data, checkpoint=tmp_path / "run", callback=lambda p: p.step < 9, **settings)
    rest.fit(data, checkpoint=tmp_path / "run", resume=True, **settings)
    assert state_of(rest) == state_of(whole)
    with pytest.raises(abele.InvalidError, match=f"precision differs: 'w1' was {precision}"):
        classifier(**options).load_checkpoint(tmp_path / "run")


@each_precision
def test_a_lookup_widens_only_the_rows_that_it_takes(precision):
    model = loaded(encoder())
    model.add_head(4)
    model.freeze("table")
    session = abele.Session(model, "cross-entropy", abele.Adam(lr=0.03), precision=precision)
    assert session.fit(sentences(200), epochs=8, progress=False)[-1].training.accuracy > 0.9
    assert "float32[20, 16]" not in session.program_text()


@each_precision
def test_saved_models_are_float32_and_keep_what_is_frozen(precision, tmp_path):
    data, original = blobs(20), noisy_net()
    onnx.save(original, tmp_path / "model.onnx")
    model = loaded(original)
    model.freeze("w1")
    session = abele.Session(model, "cross-entropy", abele.SGD(lr=0.1), precision=precision)
    session.step(data["x"], data["y"])
    session.save(tmp_path / "out.onnx")
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    before, after = weights_in(tmp_path / "model.onnx"), weights_in(tmp_path / "out.onnx")
    np.testing.assert_array_equal(after["w1"], before["w1"], strict=True)
    np.testing.assert_array_equal(after["w2"], session.read("w2").astype(np.float32), strict=True)
    np.testing.assert_array_equal(after["w2"], rounded(after["w2"], precision))
    assert (after["mean"] != rounded(after["mean"], precision)).any()

    session.save_state(tmp_path / "state.onnx")
    model = abele.load(tmp_path / "state.onnx")
    model.freeze("w1")
    again = abele.Session(model, "cross-entropy", abele.SGD(lr=0.1), precision=precision)
    assert again.step(data["x"], data["y"]) == session.step(data["x"], data["y"])
    assert state_of(again) == state_of(session)


@each_precision
def test_weights_are_rounded_to_nearest(precision):
    halves = np.arange(2**16, dtype=np.uint16).view(TYPES[precision]).astype(np.float32)
    halves = np.sort(halves[np.isfinite(halves)])
    middles = halves[:-1] / 2 + halves[1:] / 2
    w = np.concatenate([halves, middles, np.nextafter(middles, 0), np.nextafter(middles, np.inf)])
    model = make_model(
        [("Mul", ["x", "w"], "y")], [port("x", w.shape)], [port("y", w.shape)], {"w": w}
    )
    session = abele.Session(loaded(model), precision=precision)
    np.testing.assert_array_equal(session.read("w"), rounded(w, precision))


def test_what_float16_cannot_hold_is_refused():
    model = mlp()
    model.graph.initializer[0].raw_data = np.full((4, 8), 7e4, np.float32).tobytes()
    with pytest.raises(abele.InvalidError, match=r"'w1' holds 70000, .* use bfloat16"):
        classifier(model, precision="float16")
    with pytest.raises(abele.InvalidError, match="precision"):
        classifier(precision="int8")


@each_precision
def test_the_command_takes_a_precision(precision, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp(), "model.onnx")
    np.savez("data.npz", **blobs(100))
    flags = ("--data", "data.npz", "--precision", precision, "--output")
    train = ("train", "model.onnx", "--loss", "cross-entropy", "--lr", 0.03, "--epochs", 6)
    command(*train, *flags, "out.onnx")
    assert reference_accuracy("out.onnx", blobs(50, seed=1)) > 0.9
    trained = weights_in("out.onnx")["w1"]
    np.testing.assert_array_equal(trained, rounded(trained, precision), strict=True)
    command("run", "model.onnx", *flags, "out.npy")
    session = abele.Session(loaded(mlp()), precision=precision)
    np.testing.assert_array_equal(np.load("out.npy"), session.run(blobs(100)["x"])["out"])
    report = command("inspect", "model.onnx", "--json", "--precision", precision).stdout
    for plan in ("inference", "training"):
        assert json.loads(report)["memory"][plan]["weights"] == 4 * 64


def fashion(part):
    def read(name, header):
        path = Path(f"/usr/share/datasets/fashion-mnist/{part}-{name}-ubyte.gz")
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    images = read("images-idx3", 16).reshape(-1, 1, 28, 28)
    return {"x": images / np.float32(255), "y": read("labels-idx1", 8)}


@pytest.mark.full
def test_fashion_mnist_ends_within_half_a_point_of_float32():
    weights = random_weights(filters=(16, 1, 3, 3), shift=16, w1=(576, 64), b1=64, w2=(64, 10))
    model = make_model(
        [
            ("Conv", ["x", "filters", "shift"], "maps", {"strides": [2, 2]}),
            ("Relu", ["maps"], "active"),
            ("MaxPool", ["active"], "peaks", {"kernel_shape": [2, 2], "strides": [2, 2]}),
            ("Flatten", ["peaks"], "flat"),
            ("Gemm", ["flat", "w1", "b1"], "sum"),
            ("Relu", ["sum"], "hidden"),
            ("MatMul", ["hidden", "w2"], "out"),
        ],
        [port("x", ["N", 1, 28, 28])],
        [port("out", ["N", 10])],
        {name: w / (2 if name == "filters" else 8) for name, w in weights.items()},
    )
    train, test = fashion("train"), fashion("t10k")
    accuracy = {}
    for precision in ("float32", *TYPES):
        session = classifier(model, precision=precision)
        for rate, epochs in ((2e-3, 3), (2e-4, 1)):
            session.learning_rate = rate
            session.fit(train, epochs=epochs, batch_size=64, progress=False)
        accuracy[precision] = session.score(test).accuracy
    print(accuracy)
    assert accuracy["float32"] > 0.86
    for precision in TYPES:
        assert abs(accuracy[precision] - accuracy["float32"]) <= 0.005
