"""abele train."""

import json
import os
import pty
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import abele
from samples import (
    COMMAND,
    blobs,
    command,
    encoder,
    execute,
    mlp,
    mlp_with_spare,
    reference_accuracy,
    regression_with_loss,
    sentences,
    weights_in,
)

TRAIN = ("train", "model.onnx", "--data", "train.npz", "--output", "out.onnx")
CLASSIFY = (*TRAIN, "--loss", "cross-entropy")


def changed():
    before, after = weights_in("model.onnx"), weights_in("out.onnx")
    return {name for name in before if name in after and (before[name] != after[name]).any()}


def trained_bytes(*flags):
    command(*CLASSIFY, *flags)
    return Path("out.onnx").read_bytes()


def test_it_learns_and_reports_the_accuracy_of_the_saved_file():
    done = command(*CLASSIFY, "--validate", "test.npz", "--epochs=6", "--lr", "0.03")
    onnx.checker.check_model("out.onnx", full_check=True)
    lines = [line for line in done.stdout.splitlines() if line.startswith("epoch")]
    assert len(lines) == 6
    assert re.match(r"epoch 6/6  step 24/24  loss \S+  accuracy \S+%  .* left$", lines[-1])
    accuracy = reference_accuracy("out.onnx", blobs(50, seed=1))
    assert accuracy > 0.9
    assert f"validation accuracy {accuracy:.2%}" in lines[-1]
    assert done.stderr == ""
    assert "\033" not in done.stdout


@pytest.mark.parametrize(
    ("loss", "optimizer", "flags"),
    [
        ("cross-entropy", abele.Adam(), []),
        ("binary-cross-entropy", abele.SGD(lr=0.1), ["--optimizer", "sgd", "--lr", "0.1"]),
        ("mse", abele.AdamW(), ["--optimizer", "adamw"]),
        ("l1", abele.Adam(), ["--optimizer", "adam"]),
    ],
)
def test_it_trains_as_the_package_does(loss, optimizer, flags):
    data = blobs(100)
    np.savez("train.npz", x=data["x"], wanted=np.eye(3)[data["y"]])
    shared = ["--target", "wanted", "--epochs", 2, "--batch-size", 7, "--seed", 5]
    command(*TRAIN, "--loss", loss, *shared, *flags)
    session = abele.Session(abele.load("model.onnx"), loss, optimizer, seed=5)
    session.fit("train.npz", "wanted", epochs=2, batch_size=7, progress=False)
    for name, value in weights_in("out.onnx").items():
        np.testing.assert_array_equal(value, session.read(name))


@pytest.mark.parametrize(
    ("flags", "session_options", "fit_options"),
    [
        (
            "--weight-decay 0.1 --clip-norm 0.2 --accumulation 2",
            {"optimizer": abele.Adam(weight_decay=0.1), "max_grad_norm": 0.2, "accumulation": 2},
            {"accumulate_within": True},
        ),
        (
            "--optimizer sgd --momentum 0.9 --schedule step --step-size 2 --gamma 0.5 --reinit",
            {"optimizer": abele.SGD(momentum=0.9)},
            {"schedule": "step", "step_size": 2, "gamma": 0.5, "reinitialize": True},
        ),
        (
            "--optimizer adamw --weight-decay 0 --schedule cosine --warmup 3 --min-lr 0.0001",
            {"optimizer": abele.AdamW(weight_decay=0)},
            {"schedule": "cosine", "warmup": 3, "min_lr": 0.0001},
        ),
        ("--schedule linear --warmup 0.5", {}, {"schedule": "linear", "warmup": 0.5}),
        ("--patience 2 --min-delta 9", {}, {"patience": 2, "min_delta": 9}),
        (
            "--lr 0.1 --keep-best --monitor accuracy",
            {"optimizer": abele.Adam(lr=0.1)},
            {"keep_best": True, "monitor": "accuracy"},
        ),
    ],
)
def test_the_loop_has_the_options_of_the_package(flags, session_options, fit_options):
    session = abele.Session(abele.load("model.onnx"), "cross-entropy", **session_options)
    session.fit("train.npz", validation="test.npz", epochs=5, progress=False, **fit_options)
    command(*CLASSIFY, "--validate", "test.npz", "--epochs", 5, *flags.split())
    for name, value in weights_in("out.onnx").items():
        np.testing.assert_allclose(value, session.read(name), rtol=0, atol=1e-6)


def test_early_stopping_saves_the_best_model_and_records_the_run():
    held_out = blobs(60, seed=1)
    held_out["y"][::3] = 0
    np.savez("test.npz", **held_out)
    flags = "--validate test.npz --lr 0.02 --epochs 50 --patience 2 --log log --report page"
    printed = command(*CLASSIFY, *flags.split()).stdout
    lines = [json.loads(line) for line in Path("log").read_text().splitlines()]
    losses = [line["validation_loss"] for line in lines if line["event"] == "epoch"]
    best = 1 + losses.index(min(losses))
    assert len(lines) == 5 * len(losses) == 5 * (best + 2)
    assert f"stopped early, after epoch {best + 2}\nkept the best, epoch {best}: " in printed
    assert not set("\r\033") & set(printed)
    score = json.loads(command("eval", "out.onnx", "--data", "test.npz", "--json").stdout)
    assert score["loss"] == pytest.approx(min(losses), rel=1e-6)
    assert f"{min(losses):.4g}" in Path("page").read_text()


def test_the_seed_decides_the_result():
    assert trained_bytes("--seed", 1) == trained_bytes("--seed", 1) != trained_bytes("--seed", 2)


def test_data_in_other_forms_gives_the_same_result():
    clean, data = trained_bytes(), blobs(100)
    x, y = data["x"], data["y"]
    for arrays in [
        {"pixels": x, "y": y},
        {"arr_0": x, "arr_1": y},
        {"x": np.asfortranarray(x, ">f8"), "y": y.astype(np.uint8)[:, None]},
        {"x": x, "y": y, "ids": np.arange(7)},
        {"pixels": x, "y": y, "classes": np.array(["a", "b", "c"])},
    ]:
        np.savez_compressed("train.npz", **arrays)
        assert trained_bytes() == clean, list(arrays)


@pytest.mark.parametrize("variant", [mlp(batch=1), mlp(last="Softmax"), mlp(last="LogSoftmax")])
def test_a_fixed_batch_of_one_or_a_final_softmax_changes_nothing(variant):
    command(*CLASSIFY, "--optimizer", "sgd", "--lr", 0.1)
    plain = weights_in("out.onnx")
    onnx.save(variant, "model.onnx")
    command(*CLASSIFY, "--optimizer", "sgd", "--lr", 0.1)
    for name, value in weights_in("out.onnx").items():
        np.testing.assert_allclose(value, plain[name], atol=1e-6)


def test_a_larger_fixed_batch_is_the_default():
    onnx.save(mlp(batch=10), "model.onnx")
    assert "step 10/10" in command(*CLASSIFY, "--validate", "test.npz").stdout


def test_a_larger_fixed_batch_takes_a_last_short_batch():
    options = *CLASSIFY, "--batch-size", 8, "--validate", "test.npz"
    command(*options)
    plain = weights_in("out.onnx")
    onnx.save(mlp(batch=8), "model.onnx")
    command(*options)
    for name, value in weights_in("out.onnx").items():
        np.testing.assert_array_equal(value, plain[name])


def test_a_tensor_can_be_the_loss():
    onnx.save(regression_with_loss(), "model.onnx")
    x, truth = blobs(100)["x"], np.arange(8).reshape(4, 2) / 8
    np.savez("train.npz", wanted=x @ truth, x=x)
    command(*TRAIN, "--loss", "squares", "--optimizer", "sgd", "--lr", 0.2, "--epochs", 100)
    np.testing.assert_allclose(weights_in("out.onnx")["w"], truth, atol=1e-3)


@pytest.mark.parametrize(
    ("flags", "trained"),
    [
        ([], {"w1", "b1", "w2", "b2"}),
        (["--freeze", "w1", "--freeze", "b?"], {"w2"}),
        (["--freeze", "*", "--train", "*2"], {"w2", "b2"}),
        (["--train", "w*", "--freeze", "*1"], {"w2", "b2"}),
    ],
)
def test_patterns_choose_the_weights(flags, trained):
    command(*CLASSIFY, *flags)
    assert changed() == trained


@pytest.mark.parametrize(
    ("flags", "trained"),
    [
        ([], {"table", "mix"}),
        (["--freeze", "*"], set()),
        (["--freeze", "*", "--train", "head.*", "--train", "mix"], {"mix"}),
    ],
)
def test_a_new_head_learns(flags, trained):
    onnx.save(encoder(), "model.onnx")
    np.savez("train.npz", **sentences(400))
    command(*CLASSIFY, "--head", 4, *flags, "--epochs", 10, "--lr", 0.05)
    assert changed() == trained
    assert reference_accuracy("out.onnx", sentences(200, seed=1)) > 0.9


def test_a_head_on_an_inner_tensor_drops_the_rest():
    command(*CLASSIFY, "--head", 3, "--from", "hidden")
    assert set(weights_in("out.onnx")) == {"w1", "b1", "head.weight", "head.bias"}


def test_it_names_weights_that_no_gradient_reaches():
    onnx.save(mlp_with_spare(), "model.onnx")
    assert command(*CLASSIFY).stderr == "abele: warning: no gradient reaches the weight spare\n"
    assert "spare" not in changed()
    done = command(*CLASSIFY, "--freeze", "*", "--train", "spare", status=1)
    assert "no gradient reaches any" in done.stderr


def test_the_output_may_replace_the_model():
    expected = trained_bytes()
    command(*CLASSIFY, "--output", "model.onnx")
    assert Path("model.onnx").read_bytes() == expected


@pytest.mark.parametrize(("epochs", "ending"), [(1, "%  0 s left"), (2, "%")])
def test_a_run_that_resumes_with_its_validation_guesses_no_time(epochs, ending):
    data = {"data": "train.npz", "validation": "test.npz", "progress": False}
    session = abele.Session("model.onnx", "cross-entropy")
    session.fit(**data, checkpoint="out.onnx.ckpt", callback=lambda p: p.step < p.steps)
    shown = command(*CLASSIFY, "--validate", "test.npz", "--resume", "--epochs", epochs).stdout
    assert re.search("^epoch 1/.*", shown, re.MULTILINE)[0].endswith(ending)


def test_a_terminal_gets_a_bar():
    ours, theirs = pty.openpty()
    subprocess.run(
        [COMMAND, *CLASSIFY], stdout=theirs, env={**os.environ, "TERM": "xterm"}, check=True
    )
    os.write(theirs, b"END")
    shown = b""
    while not shown.endswith(b"END"):
        shown += os.read(ours, 4096)
    os.close(theirs)
    os.close(ours)
    assert re.search(rb"\r\[#+\.+\] epoch 1/1  loss \S+  accuracy \S+%  .* left", shown)


def test_a_closed_pipe_loses_no_training():
    reader, writer = os.pipe()
    os.close(reader)
    subprocess.run([COMMAND, *CLASSIFY], stdout=writer, check=True)
    os.close(writer)
    assert changed()


@pytest.mark.parametrize(
    ("flags", "texts"), [("--log log >&- 2>&-", 0), ("--log /dev/stdout >log", 3)]
)
def test_the_log_and_the_printed_lines_do_not_spoil_each_other(flags, texts):
    execute("sh", "-c", f'"$@" --epochs 1 {flags}', "sh", COMMAND, *CLASSIFY)
    lines = Path("log").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines if line[0] == "{"] == [1, 2, 3, 4, 4]
    assert len(lines) == 5 + texts


def test_the_best_epoch_outlasts_a_divergence():
    steady = (*CLASSIFY, "--validate=test.npz", "--optimizer=sgd", "--lr=0.01", "--keep-best")
    rising = ("--schedule=step", "--step-size=1", "--gamma=1e30", "--epochs=3")
    assert (
        "the best epoch, 1, is saved in 'out.onnx.best'"
        in command(*steady, *rising, status=1).stderr
    )
    assert not Path("out.onnx").exists()
    command(*steady, "--epochs", "1")
    assert Path("out.onnx.best").read_bytes() == Path("out.onnx").read_bytes()
