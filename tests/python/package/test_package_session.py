"""abele.Session, one batch at a time."""

import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import torch

import abele
from samples import (
    blobs,
    execute,
    loaded,
    make_model,
    mlp,
    port,
    reference_output,
    regression_with_loss,
)

X, Y = blobs(6).values()


def trainer(optimizer=None, **options):
    return abele.Session(loaded(mlp()), "cross-entropy", optimizer, **options)


def test_the_package_needs_no_framework():
    code = "import sys, abele; print(*{'torch', 'onnx', 'tqdm'} & set(sys.modules))"
    assert execute(sys.executable, "-c", code).stdout == "\n"


@pytest.mark.parametrize(
    "name", ["SGD", "Adam", "AdamW", "Adamax", "Adagrad", "RMSprop", "Adadelta"]
)
def test_optimizers_have_pytorchs_defaults(name):
    theirs = getattr(torch.optim, name)([torch.zeros(1)]).defaults
    ours = getattr(abele, name)().settings._asdict()
    ours["rho"] = ours["alpha"]
    shared = ours.keys() & theirs.keys()
    assert len(shared) >= 3
    assert {key: ours[key] for key in shared} == {key: theirs[key] for key in shared}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"lr": 0.1, "momentum": 0.8, "dampening": 0.3, "weight_decay": 0.2}),
        ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True}),
        ("SGD", {"lr": 0.1, "dampening": 0.3, "weight_decay": 0.2, "maximize": True}),
        ("Adam", {"lr": 0.5, "betas": (0.5, 0.3), "amsgrad": True}),
        ("AdamW", {"lr": 0.1, "weight_decay": 0.3, "maximize": True}),
        ("Adamax", {"lr": 0.1, "betas": (0.7, 0.8), "eps": 0.1, "weight_decay": 0.2}),
        ("Adagrad", {"lr": 0.1, "eps": 0.1, "weight_decay": 0.2}),
        ("RMSprop", {"lr": 0.1, "alpha": 0.7, "eps": 0.1, "weight_decay": 0.2}),
        ("RMSprop", {"lr": 0.1, "alpha": 0.7, "momentum": 0.5, "centered": True}),
        ("Adadelta", {"lr": 0.5, "rho": 0.7, "eps": 0.1, "weight_decay": 0.2}),
        ("Adam", {"lr": 0.1, "betas": (0.5, 0.7), "eps": 0.01, "weight_decay": 0.2}),
        ("AdamW", {"lr": 0.1, "betas": [0.5, 0.7], "eps": 0.01, "weight_decay": 0.2}),
    ],
)
def test_every_setting_reaches_the_optimizer(name, settings):
    session = abele.Session(
        loaded(regression_with_loss()), "squares", getattr(abele, name)(**settings)
    )
    w = torch.tensor(session.read("w"), requires_grad=True)
    optimizer = getattr(torch.optim, name)([w], **settings)
    for _ in range(3):
        optimizer.zero_grad()
        loss = (torch.tensor(X) @ w - 1).square().mean()
        loss.backward()
        optimizer.step()
        assert session.step([X, np.ones((6, 2))]) == pytest.approx(loss.item(), rel=1e-5)
    np.testing.assert_allclose(session.read("w"), w.detach(), atol=1e-5)


FORMS = {
    "dict": {"x": X},
    "list": [X],
    "tuple": (X,),
    "nested lists": [X.tolist()],
    "strided": np.repeat(X, 2, axis=1)[:, ::2],
    "fortran": np.asfortranarray(X),
    "big-endian": X.astype(">f4"),
    "float64": X.astype(np.float64),
    "read-only": np.frombuffer(X.tobytes(), np.float32).reshape(X.shape),
    "unaligned": np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape),
    "torch": torch.tensor(X),
}


@pytest.mark.parametrize("form", FORMS)
def test_inputs_in_any_form(form):
    outputs = abele.Session(loaded(mlp())).run(FORMS[form])
    assert list(outputs) == ["out"]
    np.testing.assert_allclose(outputs["out"], reference_output(mlp(), {"x": X}), atol=1e-5)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_scalars_and_empty_arrays(shape):
    model = make_model([("Neg", ["x"], "z")], [port("x", shape)], [port("z", shape)])
    x = np.full(shape, 2, np.float32)
    np.testing.assert_array_equal(abele.Session(loaded(model)).run(x)["z"], -x, strict=True)


def test_bfloat16_comes_back_as_float32():
    ports = [port("x", [2], 16)], [port("z", [2], 16)]
    model = loaded(make_model([("Identity", ["x"], "z")], *ports))
    assert model.inputs[0].dtype == "bfloat16"
    z = abele.Session(model).run(np.array([1.5, -3], ml_dtypes.bfloat16))["z"]
    np.testing.assert_array_equal(z, np.float32([1.5, -3]), strict=True)


def test_results_are_copies():
    session = abele.Session(loaded(mlp()))
    first = session.run(X)["out"]
    kept = first.copy()
    session.run(-X)["out"][:] = 0
    del session
    np.testing.assert_array_equal(first, kept)


@pytest.mark.parametrize(
    ("inputs", "error", "part"),
    [
        ({"z": X}, abele.InvalidError, "'z'"),
        ([X, X], abele.InvalidError, "2"),
        (X[:, :3], abele.InvalidError, r"\[6, 3\]"),
        (None, abele.InvalidError, "None"),
        (X.astype(complex), abele.UnsupportedError, "complex128"),
        (X.astype(str), abele.UnsupportedError, "<U"),
    ],
)
def test_bad_inputs(inputs, error, part):
    with pytest.raises(error, match=part):
        trainer().step(inputs, Y)


def test_bad_arguments():
    with pytest.raises(TypeError, match="a model is a path"):
        abele.Session(None)
    with pytest.raises(TypeError, match="'adam'"):
        trainer("adam")
    with pytest.raises(abele.InvalidError, match="needs a loss"):
        abele.Session(loaded(mlp()), optimizer=abele.SGD())
    with pytest.raises(abele.InvalidError, match="-1"):
        trainer(abele.SGD(lr=-1))


def test_tensors_gradients_and_the_learning_rate():
    session = trainer(abele.SGD(lr=1), threads=1)
    session.watch("hidden")
    session.watch_gradient("w2")
    session.write("b1", np.zeros(8))
    session.learning_rate = 0.25
    w1, w2 = session.read("w1"), session.read("w2")
    metrics = session.evaluate(X, Y)
    assert metrics.count == 6
    assert metrics.accuracy == pytest.approx(np.mean(session.run(X)["out"].argmax(1) == Y))
    assert session.step(X, Y) == pytest.approx(metrics.loss)
    np.testing.assert_allclose(session.read("hidden"), np.tanh(X @ w1), atol=1e-6)
    np.testing.assert_allclose(session.read("w2"), w2 - 0.25 * session.gradient("w2"), atol=1e-6)
    assert (session.learning_rate, session.threads) == (0.25, 1)
    assert session.isa in {"avx512", "avx2", "neon", "plain"}


def test_compiling_reports_a_plan_and_changes_nothing():
    session = trainer()
    before = session.read("w1")
    run, step = session.compile(X, mode="run"), session.compile(X, Y)
    assert step.kernel_count > run.kernel_count > 0
    assert step.weight_bytes >= 67 * 4
    assert step.unreached == []
    assert "matmul" in session.program_text()
    np.testing.assert_array_equal(session.read("w1"), before)


def test_a_loss_that_is_not_finite_raises():
    with pytest.raises(abele.NotFiniteError):
        trainer().step(X * np.nan, Y)


def test_threads_take_turns_on_one_session():
    shared, alone = trainer(), trainer()
    with ThreadPoolExecutor(4) as pool:
        losses = list(pool.map(lambda _: shared.step(X, Y), range(200)))
        outputs = list(pool.map(lambda n: shared.run(X[: n % 6 + 1])["out"], range(200)))
    assert sorted(losses) == sorted(alone.step(X, Y) for _ in range(200))
    for n, output in enumerate(outputs):
        np.testing.assert_array_equal(output, alone.run(X[: n % 6 + 1])["out"])
