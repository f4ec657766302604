"""Checkpoints: a resumed run ends with the bits of an unbroken one."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

import abele
from samples import blobs, command
from state_kit import classifier, noisy_net, state_of

DATA = blobs(50)
TRAIN = ("train", "model.onnx", "--data", "train.npz", "--loss", "cross-entropy", "--seed", "3")


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(noisy_net(), "model.onnx")
    np.savez("train.npz", **DATA)


def fit(session, data=DATA, **options):
    settings = {"epochs": 3, "batch_size": 8, "progress": False, "validation": DATA}
    return session.fit(data, **settings | options)


@pytest.mark.parametrize("stop", [1, 4, 7, 13, 21])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"optimizer": abele.SGD(lr=0.05, momentum=0.9, dampening=0.1)},
        {"optimizer": abele.AdamW(amsgrad=True), "accumulation": 3, "max_grad_norm": 0.5},
    ],
)
def test_a_resumed_run_ends_with_the_same_bits(options, stop):
    unbroken = classifier(seed=5, **options)
    history = fit(unbroken)
    fit(classifier(seed=5, **options), checkpoint="run", callback=lambda p: p.step < stop)
    resumed = classifier(seed=6, **options)
    steps = []
    rest = fit(
        resumed,
        batch_size=None,
        checkpoint="run",
        resume=True,
        callback=lambda p: steps.append((p.step, p.steps)),
    )
    assert state_of(resumed) == state_of(unbroken)
    assert steps[0] == (stop + (stop % 7 > 0), 21)
    assert [(p.epoch, p.training, p.validation) for p in rest] == [
        (p.epoch, p.training, p.validation) for p in history[(stop - 1) // 7 :]
    ]


def test_checkpoints_come_every_so_many_steps_and_after_each_epoch():
    seen = set()

    def look(_):
        if Path("run").exists():
            with safetensors.safe_open("run", "numpy") as file:
                seen.add(int(file.metadata()["steps done"]))

    fit(classifier(), epochs=2, checkpoint="run", checkpoint_steps=3, callback=look)
    look(None)
    assert seen == {3, 6, 7, 9, 12, 14}


def test_a_schedule_goes_on_and_a_new_rate_is_kept():
    def run(session, until=99, **options):
        def decay(progress):
            session.learning_rate *= 0.9
            return progress.step < until

        fit(session, callback=decay, **options)
        return session

    run(classifier(), until=10, checkpoint="run")
    saved = Path("run").read_bytes()
    resumed = run(classifier(), checkpoint="run", resume=True)
    assert state_of(resumed) == state_of(run(classifier()))
    Path("run").write_bytes(saved)
    slower = classifier(optimizer=abele.Adam(lr=1e-5))
    fit(slower, checkpoint="run", resume=True)
    assert slower.learning_rate == 1e-5


def test_a_session_goes_on_from_its_checkpoint():
    first, second = classifier(seed=1), classifier()
    first.step(DATA["x"], DATA["y"])
    first.save_checkpoint("run")
    second.step(DATA["x"][:7], DATA["y"][:7])
    second.load_checkpoint("run")
    assert second.step(DATA["x"], DATA["y"]) == first.step(DATA["x"], DATA["y"])
    assert state_of(second) == state_of(first)
    np.testing.assert_array_equal(safetensors.numpy.load_file("run")["Step___w1"], 1)
    with pytest.raises(abele.InvalidError, match="no position in any data"):
        fit(second, checkpoint="run", resume=True)


@pytest.mark.parametrize(
    ("session", "options", "message"),
    [
        ({"model": noisy_net(hidden=9)}, {}, r"'w1' is float32\[8, 4\] in the file, but .*\[9, 4"),
        ({"model": noisy_net("Tanh")}, {}, "the model's graph differs"),
        ({"optimizer": abele.SGD(lr=0.1)}, {}, "optimizer differs: it was adam, and is now sgd"),
        ({"loss": "mse"}, {}, "loss differs: it was cross-entropy, and is now mse"),
        ({}, {"data": blobs(51)}, r"training data differs: .*\[50, 4\].* now .*\[51, 4\]"),
        ({}, {"data": {**DATA, "y": DATA["y"][::-1]}}, "training data differs"),
        ({}, {"shuffle": False}, "it was shuffled.* and is now in order"),
        ({}, {"epochs": 1}, "it has reached epoch 2, and the epochs in all are 1"),
        ({"accumulation": 4}, {}, "unfinished update differs"),
    ],
)
def test_a_checkpoint_of_something_else_says_what_differs(session, options, message):
    fit(classifier(accumulation=3), epochs=2, checkpoint="run")
    other = classifier(**{"accumulation": 3} | session)
    before, saved = state_of(other), Path("run").read_bytes()
    with pytest.raises(abele.InvalidError, match=f"cannot resume from 'run': .*{message}"):
        fit(other, checkpoint="run", resume=True, **options)
    assert state_of(other) == before
    assert Path("run").read_bytes() == saved


def test_other_frozen_weights_are_refused():
    classifier().save_checkpoint("run")
    model = abele.load("model.onnx")
    model.freeze("w1")
    with pytest.raises(abele.InvalidError, match=r"___w1'.* other weights were trained"):
        abele.Session(model, "cross-entropy").load_checkpoint("run")


def test_any_damage_is_found_and_changes_nothing():
    trained, session = classifier(), classifier()
    fit(trained, epochs=1, checkpoint="run")
    saved, before = Path("run").read_bytes(), state_of(session)
    for at in range(0, len(saved), 41):
        for damaged in (saved[:at], saved[:at] + bytes([saved[at] ^ 1]) + saved[at + 1 :]):
            Path("run").write_bytes(damaged)
            with pytest.raises(abele.Error, match="'run'"):
                session.load_checkpoint("run")
    assert state_of(session) == before
    Path("run").write_bytes(saved.replace(b'checkpoint":"1"', b'checkpoint":"2"'))
    with pytest.raises(abele.UnsupportedError, match="version 2"):
        session.load_checkpoint("run")


def test_weights_that_diverged_do_not_replace_a_checkpoint():
    session = classifier()

    def spoil(progress):
        if progress.step == 4:
            session.write("w2", np.full((8, 3), np.nan))

    with pytest.raises(abele.NotFiniteError):
        fit(session, checkpoint="run", checkpoint_steps=2, callback=spoil)
    assert np.isfinite(safetensors.numpy.load_file("run")["w2"]).all()


def test_the_command_resumes_for_more_epochs():
    command(*TRAIN, "--epochs", 4, "--output", "whole.onnx")
    command(*TRAIN, "--epochs", 2, "--output", "half.onnx", "--checkpoint", "run")
    for done in (4, 8):
        rest = command(*TRAIN, "--epochs=4", "--output=out.onnx", "--checkpoint=run", "--resume")
        assert f"resuming after step {done}" in rest.stdout
        assert Path("out.onnx").read_bytes() == Path("whole.onnx").read_bytes()


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--resume"], 2, "--resume needs --checkpoint FILE"),
        (["--checkpoint-steps", "3"], 2, "--checkpoint-steps needs --checkpoint FILE"),
        (["--checkpoint", "model.onnx"], 2, "a file of its own"),
        (["--checkpoint", "absent", "--resume"], 1, "cannot read 'absent'"),
        (["--checkpoint", "absent/run"], 1, "cannot write 'absent/run'"),
    ],
)
def test_the_command_refuses_before_it_trains(flags, status, message):
    done = command(*TRAIN, "--output", "out.onnx", *flags, status=status)
    assert message in done.stderr
    assert done.stdout == ""
