"""The training loop, through Session.fit, score and predict."""

import math
import re
import signal
import sys
import threading

import numpy as np
import pytest

import abele
from samples import blobs, loaded, mlp, mlp_with_spare, reference_output, regression_with_loss

DATA = blobs(50)
X, Y = DATA.values()


def trainer(lr=0.1):
    return abele.Session(loaded(mlp()), "cross-entropy", abele.SGD(lr=lr))


def batches_seen(**options):
    """The sample numbers in each batch."""
    session, seen = trainer(lr=0), []
    session.watch("x")

    def note(progress):
        if progress.event == "step":
            seen.append(session.read("x")[:, 0].astype(int).tolist())

    numbered = np.arange(10.0).repeat(4).reshape(10, 4)
    session.fit(numbered, Y[:10], batch_size=4, callback=note, progress=False, **options)
    return seen


def test_each_epoch_shuffles_all_samples_anew():
    seen = batches_seen(epochs=2)
    assert [len(batch) for batch in seen] == [4, 4, 2] * 2
    first, second = np.concatenate(seen[:3]).tolist(), np.concatenate(seen[3:]).tolist()
    assert sorted(first) == sorted(second) == list(range(10))
    assert sorted(first) != first != second
    assert seen == batches_seen(epochs=2) != batches_seen(epochs=2, seed=1)
    assert batches_seen(shuffle=False) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]


def test_validation_arrays_without_names_end_with_their_target(tmp_path):
    np.savez(tmp_path / "held_out.npz", X, Y)
    wanted = trainer().fit(X, Y, validation=(X, Y), progress=False)[0].validation
    for held_out in [X, Y], tmp_path / "held_out.npz":
        assert trainer().fit(X, Y, validation=held_out, progress=False)[0].validation == wanted


def test_arrays_without_names_go_by_their_numbers(tmp_path):
    np.savez(tmp_path / "packed.npz", arr_1=Y, arr_0=X)
    assert trainer().score(tmp_path / "packed.npz").loss == trainer().score(X, Y).loss


def test_a_second_call_shuffles_anew():
    session = trainer(lr=0)
    first, second = (session.fit(X, Y, progress=False)[0].batch for _ in range(2))
    assert first != second == trainer(lr=0).fit(X, Y, seed=1, progress=False)[0].batch


def test_every_sample_is_as_likely_in_every_place():
    orders = np.concatenate(batches_seen(epochs=1000)).reshape(1000, 10)
    counts = np.array([np.bincount(place) for place in orders.T])
    assert np.abs(counts - 100).max() < 45  # the standard deviation is 9.5


def test_it_takes_the_steps_that_a_loop_would():
    fitted, stepped = trainer(), trainer()
    (epoch,) = fitted.fit(X, Y, shuffle=False, progress=False)
    losses = stepped.step(X[:32], Y[:32]), stepped.step(X[32:], Y[32:])
    assert epoch.training.loss == pytest.approx(np.average(losses, weights=[32, 18]))
    np.testing.assert_array_equal(fitted.read("w1"), stepped.read("w1"))


def test_data_in_any_form_gives_the_same_history(tmp_path):
    np.savez(tmp_path / "data.npz", **DATA)

    def history(*data, validation):
        epochs = trainer().fit(*data, validation=validation, epochs=2, progress=False)
        return [(epoch.epoch, epoch.step, epoch.training, epoch.validation) for epoch in epochs]

    expected = history(X, Y, validation=(X, Y))
    assert [row[:2] for row in expected] == [(1, 2), (2, 4)]
    assert history([X], Y.tolist(), validation=DATA) == expected
    assert history((X, Y), validation=[X, Y]) == expected
    assert history(DATA, validation=({"x": X}, Y)) == expected
    assert history({"a": X, "b": Y}, "b", validation=(X, Y)) == expected
    assert history(tmp_path / "data.npz", validation=str(tmp_path / "data.npz")) == expected


def test_a_loss_tensor_takes_no_target():
    session = abele.Session(loaded(regression_with_loss()), "squares", abele.SGD(lr=0.1))
    inputs = (X, X[:, :2])
    history = session.fit(inputs, validation=inputs, epochs=50, progress=False)
    assert history[-1].validation.loss < 0.01 * history[0].validation.loss
    assert math.isnan(history[-1].training.accuracy)
    with pytest.raises(abele.InvalidError, match="no target"):
        session.fit(inputs, Y)


@pytest.mark.parametrize("replicas", [1, 3])
def test_a_loss_of_one_number_weighs_as_its_samples(replicas):
    model = loaded(regression_with_loss())
    model.add_node("ReduceMean", ["squares"], "mean", keepdims=0)
    session = abele.Session(model, "mean", abele.SGD(lr=0), replicas=replicas)
    inputs = (X, X[:, :2])
    wanted = pytest.approx((session.evaluate(inputs).loss, len(X)), rel=1e-5)
    (epoch,) = session.fit(inputs, validation=inputs, batch_size=len(X) - 1, progress=False)
    for metrics in epoch.training, epoch.validation, session.score(inputs, batch_size=7):
        assert (metrics.loss, metrics.count) == wanted


def test_metrics_weigh_terms_and_skip_batches_with_none():
    labels = np.where(np.arange(50) < 13, -100, Y)
    session = trainer(lr=0)
    whole = session.evaluate(X, labels)
    (epoch,) = session.fit(
        X, labels, validation=(X, labels), batch_size=8, shuffle=False, progress=False
    )
    for metrics in epoch.training, epoch.validation, session.score(X, labels, batch_size=3):
        assert metrics.count == 37
        assert (metrics.loss, metrics.accuracy) == pytest.approx((whole.loss, whole.accuracy))


def test_predict_joins_batches():
    outputs = abele.Session(loaded(mlp(batch=1))).predict(DATA, batch_size=7)
    np.testing.assert_allclose(outputs["out"], reference_output(mlp(), DATA), atol=1e-5)


def test_the_callback_can_stop():
    events = []

    def note(progress):
        events.append((progress.event, progress.epoch, progress.step, progress.steps))
        return np.less(progress.step, 3)

    history = trainer().fit(X, Y, epochs=5, callback=note, progress=False)
    assert events == [
        ("step", 1, 1, 10),
        ("step", 1, 2, 10),
        ("epoch", 1, 2, 10),
        ("step", 2, 3, 10),
    ]
    assert [(epoch.epoch, epoch.validation) for epoch in history] == [(1, None)]


def test_an_exception_in_the_callback_comes_out():
    with pytest.raises(ZeroDivisionError):
        trainer().fit(X, Y, callback=lambda _: 1 / 0, progress=False)


def test_ctrl_c_stops_it_and_leaves_the_session_usable():
    session = trainer()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
            session.fit(X, Y, epochs=10**9, progress=False)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert math.isfinite(session.step(X, Y))


def test_progress_is_plain_lines_in_a_pipe(capsys):
    trainer().fit(X, Y, validation=(X, Y), epochs=2)
    figures = (
        r"loss [\d.]+  accuracy [\d.]+%  validation loss [\d.]+  validation accuracy [\d.]+%\n"
    )
    lines = f"epoch 1/2  step 2/4  {figures}epoch 2/2  step 4/4  {figures}"
    assert re.fullmatch(lines, capsys.readouterr().err)


def test_progress_is_a_bar_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    trainer().fit(X, Y, validation=(X, Y), epochs=2)
    last = capsys.readouterr().err.split("\r")[-1]
    for part in "epoch 2/2", "100%|", "4/4", "accuracy", "validation loss":
        assert part in last
    trainer().fit(X, Y, progress=False)
    assert capsys.readouterr().err == ""


def test_it_warns_of_weights_that_no_gradient_reaches():
    with pytest.warns(UserWarning, match="no gradient reaches.*spare") as caught:
        abele.Session(loaded(mlp_with_spare()), "cross-entropy").fit(X, Y, progress=False)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("options", "part"),
    [
        ({"validation": (X, Y + 1)}, "validation data: sample .*0 to 2.*is 3"),
        ({"validation": {}}, "validation data.*no arrays"),
        ({"epochs": 0}, "epochs is 0"),
        ({"batch_size": 0}, "batch_size is 0"),
    ],
)
def test_a_refusal_comes_before_any_step(options, part):
    session = trainer()
    with pytest.raises(abele.InvalidError, match=part):
        session.fit(X, Y, **options)
    np.testing.assert_array_equal(session.read("w1"), trainer().read("w1"))


def test_a_session_with_no_loss_cannot_fit():
    with pytest.raises(abele.InvalidError, match="no loss"):
        abele.Session(loaded(mlp())).fit(X, Y)
