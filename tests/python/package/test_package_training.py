"""Weight groups, clipping, accumulation, loss scaling and saved state, against PyTorch."""

import numpy as np
import onnx
import pytest
import torch

import abele
from oracles import normal

W, B = normal(3, 4), normal(3)


def linear(dtype=np.float32, dropout=False, in_node=False):
    model = abele.Model(opset=17)
    model.add_input("x", dtype, ["batch", 4])
    if in_node:
        model.add_node("Constant", [], "w", value=W)
        model.train("w")
    else:
        model.add_weight("w", W.astype(dtype))
    model.add_weight("b", B.astype(dtype))
    model.add_node("Dropout" if dropout else "Identity", ["x"], "thinned")
    model.add_node("Gemm", ["thinned", "w", "b"], "y", transB=1)
    model.add_output("y")
    return model


def batch(seed, size=5):
    return normal(size, 4, seed=seed), normal(size, 3, seed=seed)


@pytest.mark.parametrize("accumulation", [1, 3])
@pytest.mark.parametrize("limit", [None, 0.5, 100])
def test_groups_clipping_and_accumulation(limit, accumulation):
    session = abele.Session(
        linear(),
        "mse",
        abele.SGD(0.1, 0.9, 0.2),
        groups=[(["b"], abele.AdamW(0.05, eps=0.1))],
        max_grad_norm=limit,
        accumulation=accumulation,
        loss_scaling=64,
    )
    w, b = (torch.tensor(x, requires_grad=True) for x in (W, B))
    theirs = [torch.optim.SGD([w], 0.1, 0.9, 0.2), torch.optim.AdamW([b], 0.05, eps=0.1)]
    for step in range(4):
        if step == 2:
            session.set_optimizer(abele.SGD(0.2, 0.5, 0.2))
            session.set_optimizer(abele.AdamW(0.01, eps=0.1), group=0)
            theirs[0].param_groups[0].update(lr=0.2, momentum=0.5)
            theirs[1].param_groups[0].update(lr=0.01)
        w.grad = b.grad = None
        for part in range(accumulation):
            x, y = batch(10 * step + part, size=2 + part)
            loss = torch.nn.functional.mse_loss(torch.tensor(x) @ w.T + b, torch.tensor(y))
            assert session.step(x, y) == pytest.approx(loss.item(), rel=1e-5)
            (loss / accumulation).backward()
        if limit:
            torch.nn.utils.clip_grad_norm_([w, b], limit)
        for optimizer in theirs:
            optimizer.step()
    np.testing.assert_allclose(session.read("w"), w.detach(), 1e-5, 1e-6)
    np.testing.assert_allclose(session.read("b"), b.detach(), 1e-5, 1e-6)
    np.testing.assert_allclose(
        session.read("Accl1___w"), theirs[0].state[w]["momentum_buffer"], 1e-4, 1e-6
    )


def test_lamb_scales_adamws_step_to_the_weights_norm():
    lamb, adamw = (abele.Session(linear(), "mse", kind(0.1)) for kind in (abele.LAMB, abele.AdamW))
    for session in lamb, adamw:
        session.step(*batch(0))
    step = adamw.read("w") - W
    expected = step * 0.1 * np.linalg.norm(W) / np.linalg.norm(step)
    np.testing.assert_allclose(lamb.read("w") - W, expected, 1e-4)


def test_automatic_scaling_saves_gradients_that_half_precision_would_lose():
    x, y = np.full((1000, 4), 1e-3, np.float16), np.zeros((1000, 3), np.float16)
    changes = []
    for scaling in (1, "auto"):
        model = linear(np.float16)
        session = abele.Session(model, "mse", abele.Adam(1e-3, eps=1e-20), loss_scaling=scaling)
        session.write("w", np.zeros((3, 4)))
        session.write("b", np.full(3, 1e-5))
        for _ in range(6):
            session.step(x, y)
        changes.append(np.abs(session.read("w")).max())
    assert changes[0] == 0 and changes[1] > 0
    assert session.read("lossScaleUpdateFactor") == 64


@pytest.mark.parametrize("in_node", [False, True])
def test_three_steps_a_saved_state_and_three_more_are_six_steps(in_node, tmp_path):
    unbroken = abele.Session(linear(dropout=True, in_node=in_node), "mse", abele.Adam(0.1), seed=7)
    for seed in range(3):
        unbroken.step(*batch(seed))
    unbroken.save_state(tmp_path / "state.onnx")
    onnx.checker.check_model(tmp_path / "state.onnx")
    resumed = abele.Session(abele.load(tmp_path / "state.onnx"), "mse", abele.Adam(0.1))
    for seed in range(3, 6):
        assert resumed.step(*batch(seed)) == unbroken.step(*batch(seed))
    assert {"Accl2___w", "Step___b", "randomSeed___"} < set(resumed.state_names)
    for name in unbroken.state_names:
        np.testing.assert_array_equal(resumed.read(name), unbroken.read(name), strict=True)
    resumed.save(tmp_path / "model.onnx")
    assert {t.name for t in onnx.load(tmp_path / "model.onnx").graph.initializer} == {"w", "b"}


def accumulating():
    session = abele.Session(linear(), "mse", accumulation=2)
    session.step(*batch(0))
    return session


@pytest.mark.parametrize(
    ("work", "text"),
    [
        (lambda: abele.Session(linear(), "mse", groups=[("v", abele.SGD())]), "'v' is no weight"),
        (lambda: abele.Session(linear(), "mse", groups=[("w", abele.SGD())] * 2), "more than one"),
        (lambda: abele.Session(linear(), "mse", max_grad_norm=-1), "not -1"),
        (lambda: abele.Session(linear(), "mse", accumulation=-1), "not -1"),
        (lambda: abele.Session(linear(), accumulation=2), "accumulates no gradients"),
        (lambda: abele.Session(linear(), "mse", loss_scaling=0), "above 0"),
        (lambda: abele.Session(linear(), "mse", loss_scaling="auto").step(*batch(0)), "no float16"),
        (lambda: accumulating().set_optimizer(abele.SGD()), "is Adam, and cannot become SGD"),
        (lambda: accumulating().set_optimizer(abele.Adam(amsgrad=True)), "variants"),
        (lambda: accumulating().set_optimizer(abele.Adam(), 0), "has 0 groups"),
        (lambda: accumulating().save_state("never.onnx"), "1 of 2 micro-batches"),
        (
            lambda: abele.Session(linear(), "mse", abele.SGD()).set_optimizer(abele.SGD(0.1, 0.9)),
            "need other state",
        ),
    ],
)
def test_settings_that_are_refused(work, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(abele.InvalidError, match=text):
        work()
