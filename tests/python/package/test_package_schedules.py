"""Schedules, early stopping, the log and the report of Session.fit."""

import json
import math
import os
import re
import sys

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler as schedulers

import abele
from samples import NO_COVERAGE, blobs, execute, loaded, mlp, random_weights, regression_with_loss

X, Y = blobs(50).values()
WEIGHTS = random_weights(w1=(4, 8), b1=8, w2=(8, 3), b2=3)
# A third of the labels are wrong, so the validation gets better and then worse.
HELD_OUT = (X, np.where(np.arange(50) % 3 == 0, (Y + 1) % 3, Y))


def trainer(optimizer=None, **options):
    return abele.Session(loaded(mlp()), "cross-entropy", optimizer or abele.SGD(lr=0.02), **options)


def state_of(session, names=None):
    return {name: session.read(name).tobytes() for name in names or session.state_names}


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def warmed(optimizer, steps, then):
    rise = schedulers.LinearLR(optimizer, 1 / steps, total_iters=steps - 1)
    return schedulers.SequentialLR(optimizer, [rise, then], [steps])


@pytest.mark.parametrize("accumulation", [1, 2])
@pytest.mark.parametrize(
    ("options", "scheduler"),
    [
        ({"warmup": 4}, lambda o, n: schedulers.LinearLR(o, 1 / 4, total_iters=3)),
        ({"schedule": "cosine"}, schedulers.CosineAnnealingLR),
        (
            {"schedule": "cosine", "warmup": 3, "min_lr": 0.001},
            lambda o, n: warmed(o, 3, schedulers.CosineAnnealingLR(o, n - 3, 0.001)),
        ),
        (
            {"schedule": "linear", "warmup": 0.25},
            lambda o, n: warmed(o, n // 4, schedulers.LinearLR(o, 1, 0, n - n // 4)),
        ),
        ({"schedule": "step"}, lambda o, n: schedulers.StepLR(o, n // 3)),
        (
            {"schedule": "step", "step_size": 1, "gamma": 0.5},
            lambda o, n: schedulers.StepLR(o, n // 6, 0.5),
        ),
    ],
)
def test_a_run_follows_pytorch(options, scheduler, accumulation):
    """With weight decay, clipping, and a group that has a rate of its own."""
    session = trainer(
        abele.AdamW(lr=0.05, weight_decay=0.1),
        groups=[(["b1", "b2"], abele.AdamW(lr=0.01, weight_decay=0))],
        max_grad_norm=0.5,
        accumulation=accumulation,
    )
    rates = []

    def note(progress):
        if progress.event == "step":
            rates.append(progress.learning_rate)

    run = {"epochs": 6, "batch_size": 12, "shuffle": False, "progress": False}
    session.fit(X[:48], Y[:48], callback=note, **run, **options)

    w = {name: torch.tensor(value, requires_grad=True) for name, value in WEIGHTS.items()}
    biases = {"params": [w["b1"], w["b2"]], "lr": 0.01, "weight_decay": 0}
    optimizer = torch.optim.AdamW([{"params": [w["w1"], w["w2"]]}, biases], 0.05, weight_decay=0.1)
    schedule, wanted = scheduler(optimizer, 24 // accumulation), []
    for step in range(24):
        x, y = (torch.tensor(array[step % 4 * 12 :][:12]) for array in (X, Y))
        scores = torch.tanh(x @ w["w1"] + w["b1"]) @ w["w2"] + w["b2"]
        (torch.nn.functional.cross_entropy(scores, y) / accumulation).backward()
        wanted.append(optimizer.param_groups[0]["lr"])
        if (step + 1) % accumulation == 0:
            torch.nn.utils.clip_grad_norm_(w.values(), 0.5)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    np.testing.assert_allclose(rates, wanted, 1e-9)
    for name, value in w.items():
        np.testing.assert_allclose(session.read(name), value.detach(), 1e-4, 1e-5)
    assert session.learning_rate == 0.05


def judged(**options):
    """The session, its history, and its weights after each epoch."""
    session, weights = trainer(), {}

    def note(progress):
        weights[progress.epoch] = state_of(session, WEIGHTS)

    history = session.fit(
        X, Y, epochs=40, validation=HELD_OUT, callback=note, progress=False, **options
    )
    return session, history, weights


@pytest.mark.parametrize(
    ("options", "monitor"),
    [({"patience": 3}, "loss"), ({"keep_best": True}, "loss"), ({"patience": 8}, "accuracy")],
)
def test_the_best_epoch_is_kept(options, monitor):
    session, history, weights = judged(monitor=monitor, **options)
    scores = [getattr(epoch.validation, monitor) for epoch in history]
    best = 1 + scores.index(min(scores) if monitor == "loss" else max(scores))
    assert 1 < best < len(history) == (best + options["patience"] if "patience" in options else 40)
    assert history[-1].best_epoch == best
    assert state_of(session, WEIGHTS) == weights[best] != weights[len(history)]
    assert session.score(*HELD_OUT) == history[best - 1].validation


def test_small_improvements_do_not_renew_the_patience_but_are_kept():
    _, history, _ = judged(patience=2, min_delta=10)
    assert (len(history), history[-1].best_epoch) == (3, 3)


def test_the_best_epoch_outlasts_a_divergence():
    session, best = trainer(), {}

    def spoil(progress):
        if progress.event == "epoch":
            best.update(state_of(session, WEIGHTS))
            session.write("w2", np.full((8, 3), np.nan))

    with pytest.raises(abele.NotFiniteError):
        session.fit(
            X, Y, epochs=2, validation=(X, Y), keep_best=True, callback=spoil, progress=False
        )
    assert state_of(session, WEIGHTS) == best


def test_a_large_best_copy_lies_in_a_file(tmp_path):
    model = regression_with_loss()
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = width = 2_200_000
    model.graph.initializer[0].dims[0] = width
    model.graph.initializer[0].raw_data = bytes(8 * width)
    data = (np.ones((1, width), np.float32), np.ones((1, 2), np.float32))

    def fit(epochs, **options):
        session = abele.Session(loaded(model), "squares", abele.SGD(lr=3 / width))
        session.fit(data, epochs=epochs, progress=False, **options)
        return session.read("w")

    options = {"validation": data, "keep_best": True, "checkpoint": tmp_path / "run.ckpt"}
    first = fit(1)
    assert first.all()
    np.testing.assert_array_equal(fit(2, **options), first)
    np.testing.assert_array_equal(fit(2, resume=True, **options), first)


@pytest.mark.parametrize("session_options", [{}, {"accumulation": 3}, {"precision": "bfloat16"}])
def test_a_run_that_is_resumed_anywhere_ends_with_the_same_bits(tmp_path, session_options):
    def run(folder, **options):
        session = trainer(abele.Adam(lr=0.03), **session_options)
        files = {"log": folder / "log", "checkpoint": folder / "run.ckpt"}
        history = session.fit(
            X, Y, validation=HELD_OUT, epochs=30, schedule="cosine", warmup=3, patience=2,
            reinitialize=True, progress=False, **files, **options,
        )  # fmt: skip
        lines = [line | {"seconds": 0} for line in lines_of(files["log"])]
        return history, state_of(session, WEIGHTS), lines

    history, *wanted = run(tmp_path)
    assert history[-1].best_epoch == len(history) - 2
    last = history[-1].step
    for stop in ("step", 1), ("step", last - 4), ("epoch", last - 4), ("step", last - 1):
        folder = tmp_path / "{}{}".format(*stop)
        folder.mkdir()
        run(folder, callback=lambda progress, stop=stop: (progress.event, progress.step) != stop)
        resumed, *got = run(folder, resume=True)
        assert resumed
        assert got == wanted
    assert run(tmp_path, resume=True) == ([], *wanted)


def test_the_best_epoch_is_of_one_validation_set(tmp_path):
    options = {"keep_best": True, "checkpoint": tmp_path / "run.ckpt", "progress": False}
    trainer().fit(X, Y, validation=HELD_OUT, **options)
    with pytest.raises(abele.InvalidError, match="the validation data differs"):
        trainer().fit(X, Y, validation=(X, Y), epochs=2, resume=True, **options)
    trainer().load_checkpoint(tmp_path / "run.ckpt")


def test_the_log_has_the_figures_of_each_step_and_epoch(tmp_path):
    log, seen = tmp_path / "log.jsonl", []
    log.write_text("older\n")
    labels = np.where(np.arange(50) < 32, -100, Y)
    options = {"validation": (X, Y), "epochs": 2, "warmup": 4, "shuffle": False}
    trainer().fit(X, labels, log=log, callback=seen.append, progress=False, **options)
    for line, p in zip(lines_of(log), seen, strict=True):
        own = p.batch if p.event == "step" else p.training
        assert line.pop("event") == p.event
        wanted = {"epoch": p.epoch, "step": p.step}
        wanted |= {"learning_rate": 0.005 * p.step, "seconds": round(p.seconds, 3)}
        if math.isnan(own.loss):
            assert line.pop("loss") is None
        else:
            wanted |= {"loss": own.loss, "accuracy": own.accuracy}
        if p.validation:
            wanted["validation_loss"] = p.validation.loss
            wanted["validation_accuracy"] = p.validation.accuracy
        assert line == pytest.approx(wanted, rel=1e-8)
    assert len(seen) == 6


def test_resuming_drops_the_lines_after_the_checkpoint(tmp_path):
    log, checkpoint = tmp_path / "log", tmp_path / "run.ckpt"
    trainer().fit(X, Y, epochs=1, checkpoint=checkpoint, progress=False)
    trainer().fit(X, Y, epochs=3, log=log, progress=False)
    trainer().fit(X, Y, epochs=2, log=log, checkpoint=checkpoint, resume=True, progress=False)
    whole = log.read_text()
    assert [line["step"] for line in lines_of(log)] == [1, 2, 2, 3, 4, 4]
    log.write_text(whole + '{"event": "st')
    trainer().fit(X, Y, epochs=2, log=log, checkpoint=checkpoint, resume=True, progress=False)
    assert log.read_text() == whole


def test_a_resumed_report_has_the_earlier_epochs(tmp_path):
    page = tmp_path / "run.html"
    options = {"checkpoint": tmp_path / "run.ckpt", "report": page, "progress": False}
    (first,) = trainer().fit(X, Y, validation=HELD_OUT, **options)
    page.unlink()
    (second,) = trainer().fit(X, Y, validation=HELD_OUT, epochs=2, resume=True, **options)
    for epoch in first, second:
        assert f"{epoch.validation.loss:.4g}" in page.read_text()


def test_a_resumed_report_draws_each_epoch_in_its_place(tmp_path):
    page = tmp_path / "run.html"
    options = {"checkpoint": tmp_path / "run.ckpt", "report": page, "progress": False}
    trainer().fit(X, Y, epochs=3, **options)
    trainer().fit(X, Y, epochs=4, resume=True, **options)
    dots = re.search('class="dots training" d="(.*?)"', page.read_text())[1]
    assert [float(x) for x in re.findall(r"M(\S+)", dots)] == [25, 50, 75, 100]


@pytest.mark.parametrize("stop", [3, 50, 513, 600])
def test_a_resumed_report_has_the_curves_of_an_unbroken_run(tmp_path, stop):
    page = tmp_path / "run.html"
    options = {"epochs": 12, "batch_size": 1, "schedule": "cosine", "validation": HELD_OUT}
    options |= {"report": page, "progress": False}
    trainer().fit(X, Y, **options)
    whole = re.findall("<path.*", page.read_text())
    options["checkpoint"] = tmp_path / "run.ckpt"
    trainer().fit(X, Y, callback=lambda progress: progress.step < stop, **options)
    page.unlink()
    trainer().fit(X, Y, resume=True, **options)
    assert len(whole) > 10 and re.findall("<path.*", page.read_text()) == whole


def test_a_log_that_fills_the_disk_does_not_stop_training():
    with pytest.warns(RuntimeWarning, match="cannot write the log '/dev/full': No space"):
        assert len(trainer().fit(X, Y, epochs=3, log="/dev/full", progress=False)) == 3


def test_a_limit_on_the_size_of_files_does_not_end_the_process(tmp_path):
    """Neither the log nor the copy of the best weights, which is large, has room."""
    code = """if True:
        import resource, signal, numpy as np, abele
        model = abele.Model()
        model.add_input("x", np.int64, ["N"])
        model.add_weight("table", np.zeros((1_100_000, 4), np.float32))
        model.add_node("Gather", ["table", "x"], "out")
        model.add_output("out")
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
        data = np.arange(4), np.arange(4)
        session = abele.Session(model, "cross-entropy", abele.SGD(lr=1))
        print(session.fit(*data, validation=data, keep_best=True, log="log")[0].best_epoch)
    """
    done = execute(sys.executable, "-c", code, cwd=tmp_path, env=os.environ | NO_COVERAGE)
    assert done.stdout == "1\n" and "the log 'log': File too large" in done.stderr


@pytest.mark.parametrize(
    ("options", "part"),
    [
        ({"schedule": "cosin"}, "did you mean 'cosine'"),
        ({"warmup": -1}, "warm-up.*-1"),
        ({"warmup": 2.5}, "whole number.*2.5"),
        ({"warmup": math.nan}, "warm-up.*nan"),
        ({"min_lr": 0.001}, "cosine and the linear"),
        ({"schedule": "cosine", "min_lr": 1}, "1, is above the peak, 0.02"),
        ({"gamma": 0.5}, "step schedule"),
        ({"schedule": "step", "gamma": 0}, "gamma is 0"),
        ({"schedule": "step", "step_size": 0}, "step_size is 0"),
        ({"patience": 2}, "early stopping needs validation"),
        ({"patience": 0}, "patience is 0"),
        ({"min_delta": 0.1}, "needs a patience"),
        ({"monitor": "accuracy"}, "needs a patience"),
        ({"log": "same", "report": "./same"}, "report needs .* './same' holds the log"),
        ({"log": "absent/log"}, "the log 'absent/log': No such"),
        ({"report": "absent/page"}, "absent/page"),
        ({"log": "log", "report": "page", "validation": (X, Y + 1)}, "validation data"),
    ],
)
def test_a_refusal_changes_nothing(options, part, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    session = trainer()
    with pytest.raises(abele.Error, match=part):
        session.fit(X, Y, reinitialize=True, **options)
    assert state_of(session) == state_of(trainer())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("role", ["log", "report", "checkpoint"])
@pytest.mark.parametrize(
    ("name", "what"),
    [("train.npz", "training data"), ("link", "validation data"), ("model.onnx", "model")],
)
def test_a_run_writes_over_nothing_that_it_reads(role, name, what, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("train.npz", x=X, y=Y)
    np.savez("test.npz", x=X, y=Y)
    os.symlink("test.npz", "link")
    trainer().save("model.onnx")
    before = (tmp_path / name).read_bytes()
    session = abele.Session("model.onnx", "cross-entropy")
    with pytest.raises(abele.InvalidError, match=f"the {role} needs .* holds the {what}"):
        session.fit("train.npz", validation="test.npz", **{role: tmp_path / name})
    assert (tmp_path / name).read_bytes() == before


def test_only_a_classifier_is_judged_by_accuracy():
    data = (X, X[:, :2])
    with pytest.raises(abele.InvalidError, match="only a cross-entropy"):
        abele.Session(loaded(regression_with_loss()), "squares").fit(
            data, validation=data, patience=1, monitor="accuracy"
        )
