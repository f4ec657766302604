"""The budget holds for the whole process, and the plan is what the process takes."""

import re

import numpy as np
import pytest

import abele
from deep_models import assert_same_weights, convnet, labelled, new_session, transformer
from peaks import MIB, growth, resident_bytes
from samples import COMMAND, command, run_for_peak, weights_in

TRAIN = ["train", "model.onnx", "--data", "data.npz", "--loss", "cross-entropy"]


def write_job(net, batch):
    net.model.save("model.onnx")
    np.savez("data.npz", x=batch[0], y=batch[1])
    return [*TRAIN, "--optimizer", "sgd", "--lr", "0.05", "--batch-size", len(batch[0])]


def saved_weights(path):
    return np.concatenate([array.ravel() for _, array in sorted(weights_in(path).items())])


@pytest.mark.parametrize(
    ("width", "shape", "budgets"),
    [(32, (32, 64), [44, 30]), (256, (2, 8), [50, 34])],
    ids=["activations", "weights"],
)
def test_the_command_stays_within_its_budget(tmp_path, monkeypatch, width, shape, budgets):
    monkeypatch.chdir(tmp_path)
    words = write_job(transformer(12, width), labelled(*shape, width))
    _, plain = run_for_peak(COMMAND, *words, "--output", "plain.onnx")
    for budget in budgets:
        _, peak = run_for_peak(COMMAND, *words, "--output", "out.onnx", f"--memory={budget}MiB")
        assert peak <= budget * MIB < plain
        assert_same_weights(saved_weights("out.onnx"), saved_weights("plain.onnx"))


def test_an_update_that_clips_stays_within_the_budget(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = write_job(transformer(3, 512), labelled(2, 4, 512))
    words += ["--accumulation", 2, "--clip-norm", 0.5]
    command(*words, "--output", "plain.onnx")
    assert run_for_peak(COMMAND, *words, "--output", "out.onnx", "--memory=60MiB")[1] <= 60 * MIB
    assert_same_weights(saved_weights("out.onnx"), saved_weights("plain.onnx"))


def test_narrowing_a_file_of_weights_stays_within_the_budget(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = transformer(12, 256)
    write_job(net, labelled(2, 8, 256))
    new_session(net).save_checkpoint("state")
    words = ["run", "model.onnx", "--data", "data.npz", "--output", "out.npz"]
    words += ["--weights", "state", "--precision", "float16"]
    assert run_for_peak(COMMAND, *words, "--memory=34MiB")[1] <= 34 * MIB


def test_a_refusal_gives_the_bytes_that_do_and_the_largest_tensors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = [*write_job(convnet(3), labelled(1, 8, 256, 256)), "--output", "out.onnx"]
    refused = command(*words, "--memory", "2MiB", status=1)
    assert "the memory budget is 2097152 bytes" in refused.stderr
    assert re.search(r"largest tensors are .*'Conv\d+' \(float32\[1, 8, 256, 256\]", refused.stderr)
    assert not (tmp_path / "out.onnx").exists()
    needed = int(re.search(r"needs (\d+) bytes", refused.stderr)[1])
    assert run_for_peak(COMMAND, *words, "--memory", needed)[1] <= needed


def test_run_and_bench_take_a_budget(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_job(convnet(2), labelled(64, 8, 64, 64))
    words = ["run", "model.onnx", "--data", "data.npz", "--output"]
    _, plain = run_for_peak(COMMAND, *words, "plain.npz")
    budget = plain - 4 * MIB
    assert run_for_peak(COMMAND, *words, "out.npz", "--memory", budget)[1] <= budget
    np.testing.assert_allclose(np.load("out.npz")["y"], np.load("plain.npz")["y"], atol=1e-5)
    for training in ([], ["--train"]):
        refused = command("bench", "model.onnx", *training, "--memory", "1K", status=1)
        assert "the memory budget is 1024 bytes" in refused.stderr
    assert "--memory takes a size" in command(*words, "o.npz", "--memory", "lots", status=2).stderr


def test_each_step_is_taken_only_where_the_last_is_not_enough():
    net, batch = transformer(12, 32), labelled(256, 128, 32)
    whole = new_session(net).compile(*batch).activation_bytes
    found = []
    for share in (1.5, 0.6, 0.4, 0.12):
        with growth():
            budget = resident_bytes() + batch[0].nbytes + int(share * whole)
        plan = new_session(net, memory=budget).compile(*batch)
        assert plan.activation_bytes < share * whole
        assert plan.offloaded_bytes == 0
        found.append((plan.recompute, plan.batch_slices > 1, plan.kernel_count))
    kinds = [("cheap", False), ("segments", False), ("segments", False), ("segments", True)]
    assert [own[:2] for own in found] == kinds
    assert found[0][2] < found[1][2] < found[2][2], "more room means less recomputation"


def test_a_refused_session_is_as_it_was():
    net = convnet(2)
    session = new_session(net, memory=resident_bytes() + 64 * MIB)
    before = session.read(net.weights[0])
    image = np.broadcast_to(np.float32(0), (1, 8, 2048, 2048))
    with pytest.raises(abele.OutOfMemoryError, match="largest tensors"):
        session.step(image, [0])
    np.testing.assert_array_equal(session.read(net.weights[0]), before)
    assert np.isfinite(session.step(*labelled(2, 8, 8, 8)))


@pytest.mark.parametrize("budget", [0, -1, True, "", "6 GiBs", "-1G", "1e9", "inf"])
def test_what_is_no_budget(budget):
    with pytest.raises(abele.InvalidError, match=r"no size|positive number"):
        new_session(convnet(1), memory=budget)


@pytest.mark.parametrize("options", [{}, {"recompute": "segments"}, {"batch_slices": 3}])
@pytest.mark.parametrize("kind", ["transformer", "convnet"])
def test_the_arena_is_near_the_live_bytes(kind, options):
    net, batch = (
        (transformer(12, 96, dropout=0.1), labelled(16, 100, 96))
        if kind == "transformer"
        else (convnet(12, 24), labelled(16, 24, 30, 30))
    )
    plan = new_session(net, **options).compile(*batch)
    assert plan.live_bytes <= plan.activation_bytes <= 1.05 * plan.live_bytes


@pytest.mark.full
@pytest.mark.parametrize(("width", "samples"), [(128, 24), (384, 24)])
def test_the_plan_is_near_the_measured_peak(width, samples):
    net, batch = transformer(12, width), labelled(samples, 128, width)
    with growth() as measured:
        session = new_session(net)
        session.step(*batch)
    plan = session.compile(*batch)
    uses = ("weight", "optimizer", "constant", "activation", "scratch", "program")
    planned = sum(getattr(plan, f"{use}_bytes") for use in uses)
    assert planned == pytest.approx(measured.peak, rel=0.05)
