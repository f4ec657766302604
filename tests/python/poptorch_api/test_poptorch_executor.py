"""The host and the device, the executor's life, and what can be asked of it."""

import copy
import gc
import io
import json
import pickle
import subprocess
import sys

import onnxruntime
import pytest
import torch
from torch import nn

import poptorch
from poptorch_twins import (
    Forward,
    Regression,
    assert_close,
    assert_same_state,
    batch,
    eager_step,
    infer,
    quiet_options,
    train,
    twins,
)


def trained_pair(steps=1):
    """An executor whose host is stale, and its eager twin."""
    model, twin = twins()
    executor, optimizer = train(model), torch.optim.SGD(twin.parameters(), 0.01)
    for _ in range(steps):
        executor(*batch())
        eager_step(twin, optimizer, *batch())
    return executor, twin


def count_downloads(executor):
    downloads, download = [], executor.copyWeightsToHost
    executor.copyWeightsToHost = lambda: (downloads.append(1), download())
    return downloads


@pytest.mark.parametrize(
    "access",
    [
        lambda model, old: list(model.parameters()),
        lambda model, old: list(model.buffers()),
        lambda model, old: model.state_dict(),
        lambda model, old: model(batch()[0]),
        lambda model, old: old.shape,
        lambda model, old: torch.cat([old, old]),
        lambda model, old: old + 1,
        lambda model, old: copy.copy(model),
        lambda model, old: copy.deepcopy(model),
        lambda model, old: pickle.dumps(model),
        lambda model, old: pickle.dumps(old),
        lambda model, old: model.copyWeightsToHostIfNeeded(),
    ],
)
def test_any_access_downloads_once_and_in_place(access):
    executor, twin = trained_pair(0)
    old, downloads = executor.model.first.weight, count_downloads(executor)
    alias, optimizer = old.detach(), torch.optim.SGD(twin.parameters(), 0.01)
    for _ in range(2):
        executor(*batch())
        eager_step(twin, optimizer, *batch())
    assert not downloads and isinstance(old, nn.Parameter)
    access(executor.model, old)
    assert_close(alias, twin.first.weight.data)
    access(executor.model, old)
    assert len(downloads) == 1 and executor.first.weight is old
    assert not executor.copyWeightsToHostIfNeeded()


def test_host_edits_wait_for_an_upload_which_discards_training():
    model, x = Regression(), batch()[0]
    executor = infer(model)
    before = executor(x)
    model.second.bias.data += 1
    assert_close(executor(x), before)
    executor.copyWeightsToDevice()
    assert_close(executor(x), before + 1)
    assert not executor.load_state_dict(Regression().state_dict()).missing_keys
    assert_close(executor(x), before)

    trainer, _ = trained_pair(3)
    trainer.copyWeightsToDevice()
    assert_close(trainer(*batch())[0], before)


def test_inference_downloads_buffers_only_when_asked():
    model = Forward(lambda self, x: self.a.add_(x) + self.b, a=torch.zeros(1), b=torch.zeros(1))
    executor = infer(model, quiet_options().updatableNamedBuffers(["b"]))
    executor(torch.ones(1))
    model.b.fill_(10)
    executor.copyNamedBuffersToDevice()
    assert executor(torch.ones(1)) == 12 and model.a == 0
    executor.copyWeightsToHost()
    assert model.a == 2
    with pytest.raises(poptorch.Error, match="'c'"):
        infer(model, quiet_options().updatableNamedBuffers(["c"])).compile(torch.ones(1))
    plain = infer(model)
    plain.compile(torch.ones(1))
    with pytest.raises(poptorch.Error, match="No named buffers marked as updatable"):
        plain.copyNamedBuffersToDevice()


def test_inference_follows_its_trainer_whichever_came_first():
    model, twin = twins()
    x, optimizer = batch()[0], torch.optim.SGD(twin.parameters(), 0.01)
    early = infer(model)
    early(x)
    trainer = train(model)
    late, part = infer(trainer), infer(model.first)
    for last in (False, False, True):
        trainer(*batch())
        eager_step(twin, optimizer, *batch())
        if last:
            trainer.destroy()
        assert_close((part(x), early(x), late(x)), (twin.first(x), twin(x), twin(x)))


def test_tied_and_frozen_weights():
    def forward(self, x):
        return poptorch.identity_loss(self.c(self.b(self.a(x))), "sum")

    model = Forward(forward, a=nn.Linear(4, 4), b=nn.Linear(4, 4), c=nn.Linear(4, 4))
    model.b.weight = model.a.weight
    model.c.weight.requires_grad = False
    model, twin = twins(model)
    train(model)(batch()[0])
    eager_step(twin, torch.optim.SGD(twin.parameters(), 0.01), batch()[0])
    assert_same_state(model, twin)
    assert model.b.weight is model.a.weight


def test_the_wrapped_class_and_what_is_saved_of_it():
    executor, twin = trained_pair()
    model = executor.model
    assert type(model).__name__ == "PoptorchRegression" and isinstance(model, Regression)
    assert repr(executor) == repr(twin)
    with pytest.raises(RuntimeError, match="already been wrapped"):
        train(model)
    for saved in (model, model.state_dict()):
        file = io.BytesIO()
        torch.save(saved, file)
        assert b"poptorch." not in file.getvalue() and b"Poptorch" not in file.getvalue()
    assert_same_state(pickle.loads(pickle.dumps(model)), twin)
    assert type(copy.deepcopy(model)) is Regression
    model.destroy()
    assert type(model) is Regression and not executor.isCompiled()
    train(model)(*batch())


def test_training_outlives_the_executor():
    executor, twin = trained_pair()
    model = executor.model
    del executor
    gc.collect()
    assert_same_state(model, twin)
    model.destroy()
    assert type(model) is Regression


def test_the_roots_attributes_are_fixed_at_wrap_time():
    class Scaled(nn.Module):
        scale = 2

        def forward(self, x):
            return x * self.scale * self.training

    model = Scaled()
    executor = infer(model)
    model.eval().scale = 3
    assert executor(torch.ones(1)) == 2


class Noisy(Regression):
    def forward(self, x, target):
        return super().forward(nn.functional.dropout(x, 0.3), target)


def noisy_trainer():
    model = Noisy()
    return train(
        model, quiet_options().randomSeed(3), poptorch.optim.Adam(model.parameters(), 0.01)
    )


def interrupted_by_detaching(executor, path):
    executor.detachFromDevice()
    assert not executor.isAttachedToDevice()
    return executor


def interrupted_by_saving(executor, path):
    executor.save(path / "new" / "model.poptorch")
    return poptorch.load(path / "new" / "model.poptorch")


@pytest.mark.parametrize("interrupt", [interrupted_by_detaching, interrupted_by_saving])
def test_training_resumes_with_the_same_bits(interrupt, tmp_path):
    straight, executor = noisy_trainer(), noisy_trainer()
    for step in range(6):
        executor = interrupt(executor, tmp_path) if step == 3 else executor
        assert torch.equal(executor(*batch(seed=step))[0], straight(*batch(seed=step))[0])
    assert_same_state(executor.model, straight.model, 0)


def test_attaching_and_its_errors():
    executor = infer(Regression())
    for method in [
        "attachToDevice",
        "detachFromDevice",
        "copyWeightsToHost",
        "copyWeightsToDevice",
    ]:
        with pytest.raises(poptorch.Error, match="has not been compiled"):
            getattr(executor, method)()
    executor.destroy()
    executor.compile(batch()[0])
    with pytest.raises(poptorch.Error, match="Device is already attached"):
        executor.attachToDevice()
    executor.detachFromDevice()
    with pytest.raises(poptorch.Error, match="Device is not attached"):
        executor.detachFromDevice()
    executor.model.second.bias.data += 1
    executor.attachToDevice()
    assert_close(executor(batch()[0]), executor.model(batch()[0]))


def test_an_offline_executor_compiles_for_a_file(tmp_path, capsys):
    executor, x = infer(Regression(), quiet_options().useOfflineIpuTarget()), batch()[0]
    executor.compileAndExport(tmp_path, x)
    assert executor.isCompiled() and not executor.isAttachedToDevice()
    assert "is a directory" in capsys.readouterr().err
    with pytest.raises(AssertionError, match="offline device"):
        executor(x)
    path = tmp_path / "model.poptorch"
    assert_close(poptorch.load(path)(x), Regression()(x))
    with pytest.raises(AssertionError, match="is not a directory"):
        executor.save(path / "inside")

    executor.save(path, export_model=False)
    with pytest.raises(AssertionError, match="export_model=False"):
        poptorch.load(path)
    other = infer(Regression(seed=1))
    other.loadExecutable(path)
    assert other.isCompiled()
    assert_close(other(x), Regression(seed=1)(x))

    path.write_bytes(path.read_bytes().replace(poptorch.__version__.encode(), b"0.1", 1))
    with pytest.raises(poptorch.Error, match="PopTorch version mismatch"):
        infer(Regression()).loadExecutable(path)
    with pytest.raises(AssertionError, match="version mismatch"):
        poptorch.load(path)


def test_the_random_state_replays():
    model, x = Forward(lambda self, x: x + torch.rand_like(x)), torch.zeros(8)
    unseeded, executor = infer(model), infer(model, quiet_options().randomSeed(7))
    unseeded.compile(x)
    executor.compile(x)
    assert unseeded.rng_state is None and executor.rng_state == [7]
    first = executor(x)
    state = executor.rng_state
    second = executor(x)
    assert state[0] == 7 and not torch.equal(first, second)
    for replayer in (executor, unseeded):
        replayer.rng_state = state
        assert replayer.rng_state == state
        assert torch.equal(replayer(x), second)
        replayer.rng_state = [7]
        assert torch.equal(replayer(x), first)


@pytest.mark.parametrize("accumulation", [1, 2])
def test_every_tensor_name_can_be_anchored(accumulation):
    def trainer(options):
        model = Regression()
        options.Training.gradientAccumulation(accumulation)
        return train(model, options, poptorch.optim.Adam(model.parameters(), 0.25))

    with pytest.raises(AssertionError, match="Model must be compiled"):
        trainer(quiet_options()).getTensorNames()
    probe, options = trainer(quiet_options()), quiet_options()
    probe.compile(*batch())
    for name in probe.getTensorNames():
        options.anchorTensor(name, name)
    executor, twin = trainer(options), Regression()
    loss = executor(*batch())[1]
    last = [x.chunk(accumulation)[-1] for x in batch()]
    twin(*last)[1].backward()
    anchored = executor.getAnchoredTensor
    assert_close((anchored("input"), anchored("loss:0")), (last[0], loss))
    assert_close(anchored("Gradient___first.weight"), twin.first.weight.grad)
    assert_close(anchored("UpdatedVar___first.weight"), executor.first.weight.data)
    assert anchored("learningRate___specific___first.bias") == 0.25
    with pytest.raises(AssertionError, match="No tensor with name other found"):
        anchored("other")


def test_counters_and_times(capsys):
    options = poptorch.Options().deviceIterations(3).logCycleCount(True)
    executor = train(Regression(), options)
    assert executor.getPerfCounters()["output"] == [[]] and executor.getLatency() == (0, 0, 0)
    with pytest.raises(poptorch.Error, match="run the model at least once"):
        executor.cycleCount()
    with pytest.raises(poptorch.Error, match="compile the model"):
        executor.compilationTime()
    executor(*batch())
    assert "Graph compilation: 100%" in capsys.readouterr().err
    counters = executor.getPerfCounters()
    assert [len(times) for times in counters["input_complete"] + counters["output"]] == [3, 3, 1, 1]
    span = counters["output_complete"][0][0] - counters["input"][0][0]
    assert executor.getLatency() == executor.getComputeLatency() == (span, span, span)
    assert 0 < executor.cycleCount() <= span * 1e9 + 1
    assert executor.compilationTime().total_seconds() > 0
    assert "SGD0VarUpdate" in {
        op["type"] for op in json.loads(executor._debugGetPopartIR())["maingraph"]
    }
    with pytest.raises(poptorch.Error, match="logCycleCount"):
        infer(Regression()).cycleCount()


def test_hooks_surround_a_capture_even_one_that_fails(monkeypatch):
    events = []

    class Patches:
        def replace(self):
            events.append("replace")

        def restore(self):
            events.append("restore")

    def forward(self, x):
        events.append(poptorch.isRunningOnIpu())
        raise KeyError("the model's own")

    manager = poptorch._poplar_executor._OverwriteContextManager
    monkeypatch.setattr(manager, "_classes", [])
    manager.registerSubsitutionManager(Patches)
    with pytest.raises(RuntimeError, match="must be callable"):
        poptorch.registerPreCompileHook(2)
    executor = infer(Forward(forward))
    with (
        poptorch.registerPreCompileHook(lambda: events.append("pre")),
        poptorch.registerPostCompileHook(lambda: events.append(poptorch.isRunningOnIpu())),
        pytest.raises(KeyError, match="the model's own"),
    ):
        executor(torch.ones(1))
    assert events == ["pre", "replace", True, "restore", False] and not executor.isCompiled()


def test_the_exported_file_has_the_trained_weights(tmp_path):
    executor, twin = trained_pair(3)
    executor.exportOnnx(tmp_path / "model.onnx")
    x, target = batch(seed=5)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    got = session.run(None, {"x": x.numpy(), "target": target.numpy()})
    assert_close(tuple(map(torch.tensor, got)), twin(x, target))


def test_an_inference_executor_exports_its_trainers_latest_weights(tmp_path):
    model, x = Regression(), batch()[0]
    trainer, follower = train(model), infer(model)
    follower(x)
    trainer(*batch())
    follower.exportOnnx(tmp_path / "model.onnx")
    (got,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x.numpy()})
    assert_close(torch.tensor(got), model(x))


def test_wrapping_checks_its_options():
    with pytest.raises(poptorch.Error, match=r"Expected poptorch\.Options"):
        poptorch.trainingModel(Regression(), {})
    options = quiet_options()
    options.Training.gradientAccumulation(2)
    with pytest.raises(poptorch.Error, match="gradientAccumulation to 1"):
        infer(Regression(), options)
    assert train(Regression(), options).options.output_mode == poptorch.OutputMode.Final
    assert options.defaultOutputMode()


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_training_never_imports_dynamo():
    result = run_python("""
import sys, torch, poptorch
class Model(torch.nn.Linear):
    def forward(self, x):
        return poptorch.identity_loss(super().forward(x), "sum")
model = Model(2, 2)
optimizer = poptorch.optim.AdamW(model.parameters())
poptorch.trainingModel(model, optimizer=optimizer)(torch.ones(1, 2))
optimizer.load_state_dict(optimizer.state_dict())
optimizer.zero_grad()
print("torch._dynamo" in sys.modules)
""")
    assert result.stdout == "False\n", result.stderr


def test_without_torch_the_import_says_what_to_install():
    result = run_python("import sys; sys.modules['torch'] = None; import poptorch")
    assert "pip install torch" in result.stderr


def test_a_copy_of_an_executor_trains_on_its_own():
    executor, twin = trained_pair()
    copied = copy.deepcopy(executor)
    assert isinstance(copied, poptorch.PoplarExecutor) and not copied.isCompiled()
    assert_close(copied(*batch()), twin(*batch()))
    assert_same_state(executor.model, twin)


def test_a_capture_may_meet_other_executors():
    trainer, twin = trained_pair()
    x, layer = batch()[0], trainer.model.first
    assert_close(infer(Forward(lambda self, x: layer(x)))(x), twin.first(x))
    with pytest.raises(poptorch.Error, match="within another"):
        infer(Forward(lambda self, x: trainer(*batch())))(x)


def test_the_cache_folder_gets_one_file_for_each_program(tmp_path):
    for rows, count in ((2, 1), (2, 1), (3, 2)):
        infer(Regression(), quiet_options().enableExecutableCaching(tmp_path)).compile(
            batch(rows)[0]
        )
        assert len(list(tmp_path.iterdir())) == count
