"""Ctrl-C ends a long call, and the session stays usable."""

import numpy as np
import pytest
import safetensors

import abele
import popart
from host_kit import ENDLESS, TRAINERS, Poptorch, looping, signalled
from samples import loaded

MANY = 1 << 23
X = np.ones((2, 4), np.float32)


def feeds(trips):
    return {"x": X, "trips": np.array(trips)}


@pytest.mark.parametrize("kind", TRAINERS)
def test_many_updates_stop_after_a_whole_one(kind):
    trainer, done = kind(MANY), 0
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt), signalled():
            trainer.train()
        assert done < trainer.count() < done + MANY
        done = trainer.count()


@pytest.mark.parametrize(
    "call",
    [
        lambda session, data: session.run(data),
        lambda session, data: session.step(data),
        lambda session, data: session.evaluate(data),
        lambda session, data: session.gradients(data, "x"),
        lambda session, data: session.compile(data),
        lambda session, data: session.predict(data),
        lambda session, data: session.score(data),
        lambda session, data: session.fit(data, progress=False),
    ],
)
def test_an_endless_loop_ends_and_leaves_no_trace(call):
    session, calm = (abele.Session(loaded(looping()), "y") for _ in range(2))
    with pytest.raises(KeyboardInterrupt), signalled():
        call(session, feeds(ENDLESS))
    assert session.step(feeds(3)) == calm.step(feeds(3))
    assert session.read("w").tolist() == calm.read("w").tolist() != [1] * 4


def test_an_endless_check_ends():
    model = loaded(looping())
    with pytest.raises(KeyboardInterrupt), signalled():
        abele.check(model, feeds(ENDLESS))
    assert abele.check(model, feeds(2)).agrees


def test_an_endless_loop_ends_in_popart():
    shapes = popart.InputShapeInfo()
    shapes.add("x", popart.TensorInfo("FLOAT", [2, 4]))
    device = popart.DeviceManager().createCpuDevice()
    model = looping().SerializeToString()
    session = popart.InferenceSession(model, popart.DataFlow(1, ["y"]), device, shapes)
    session.prepareDevice()
    anchors = session.initAnchorArrays()
    with pytest.raises(KeyboardInterrupt), signalled():
        session.run(popart.PyStepIO(feeds(ENDLESS), anchors))
    session.run(popart.PyStepIO(feeds(1), anchors))
    np.testing.assert_allclose(anchors["y"], np.cos(X), rtol=1e-6)


def test_a_handler_may_save_but_not_run(tmp_path):
    session = abele.Session(loaded(looping()), "y")

    def handler(*_):
        session.save_checkpoint(tmp_path / "run")
        with pytest.raises(abele.Error, match="middle of a run"):
            session.run(feeds(1))
        raise SystemExit(7)

    session.run(feeds(1))
    with pytest.raises(SystemExit, match="7"), signalled(handler):
        session.run(feeds(ENDLESS))
    session.load_checkpoint(tmp_path / "run")


def test_a_handler_that_returns_lets_the_run_go_on():
    trainer, seen = Poptorch(MANY), []

    def handler(*_):
        seen.append(trainer.count())
        if len(seen) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), signalled(handler, every=0.05):
        trainer.train()
    assert 0 < seen[0] <= seen[1] <= seen[2] == trainer.count() < MANY
    assert seen[0] < seen[2]


def test_a_fit_with_a_checkpoint_finishes_its_step_unless_asked_twice(tmp_path):
    session = abele.Session(loaded(looping(1024)), "y", threads=1)
    data = {"x": np.ones((64, 1024), np.float32), "trips": np.array(5)}
    options = {"epochs": 10**6, "batch_size": 1, "progress": False, "checkpoint": tmp_path / "run"}
    with pytest.raises(KeyboardInterrupt), signalled():
        session.fit(data, **options)
    saved = safetensors.safe_open(tmp_path / "run", "numpy").get_tensor("w")
    assert saved.tolist() == session.read("w").tolist() != [1] * 1024

    asked = []

    def handler(*_):
        asked.append(True)
        if len(asked) <= 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), signalled(handler, every=0.05):
        session.fit(data | {"trips": np.array(ENDLESS)}, **options)
    assert len(asked) >= 2
