"""Optimizers on the device, against PyTorch's and against their equations."""

import copy
import io
import pickle

import pytest
import torch

import poptorch
from poptorch import optim
from poptorch_twins import (
    CaptureCounter,
    Regression,
    assert_close,
    assert_same_state,
    batch,
    eager_step,
    quiet_options,
    train,
    twins,
)

AS_TORCH = [
    ("SGD", {"lr": 0.1, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {"lr": 0.01, "betas": (0.8, 0.9), "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {"lr": 0.01, "eps": 1e-3}),
    ("RMSprop", {"lr": 0.01, "alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
]
TORCH_ALONE = [
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.5}),
    ("Adam", {"lr": 0.01, "weight_decay": 0.5, "decoupled_weight_decay": True}),
]


def grouped(model):
    return [{"params": model.first.parameters()}, {"params": model.second.parameters(), "lr": 0.03}]


def follow(executor, twin, optimizer, steps=4, tolerance=1e-5, **keywords):
    for step in range(steps):
        wanted = eager_step(twin, optimizer, *batch(seed=step), **keywords)
        assert_close(executor(*batch(seed=step)), wanted[-1], tolerance)
    assert_same_state(executor.model, twin, tolerance)


@pytest.mark.parametrize(
    ("package", "name", "values"),
    [(optim, *case) for case in AS_TORCH] + [(torch.optim, *c) for c in AS_TORCH + TORCH_ALONE],
)
def test_updates_follow_torch(package, name, values):
    model, twin = twins()
    executor = train(model, optimizer=getattr(package, name)(grouped(model), **values))
    follow(executor, twin, getattr(torch.optim, name)(grouped(twin), **values))


@pytest.mark.parametrize(
    "make",
    [
        lambda weights: optim.LAMB(weights, 0.05),
        lambda weights: optim.LAMB(weights, 0.05, bias_correction=False, max_weight_norm=0.5),
        lambda weights: optim.RMSprop(weights, momentum=0.5, centered=True, use_tf_variant=True),
        lambda weights: optim.RMSprop(weights, weight_decay=0.1, use_tf_variant=True),
        lambda weights: optim.AdamW(weights, loss_scaling=128.0),
        lambda weights: optim.SGD(weights, 0.1, 0.9, velocity_scaling=8.0, use_combined_accum=True),
    ],
)
def test_the_eager_step_and_the_device_agree(make):
    model, twin = twins()
    follow(train(model, optimizer=make(model.parameters())), twin, make(twin.parameters()))


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda w: optim.SGD(w, 0.1, dampening=0.25), lambda g: 0.1 * 0.75 * g),
        (lambda w: optim.SGD(w, 0.1, 0.9, dampening=0.25), lambda g: 0.1 * 0.75 * g),
        (
            lambda w: optim.AdamW(w, 0.1, (0.5, 0.75), 0.0, 0.0, bias_correction=False),
            lambda g: 0.1 * g.sign(),
        ),
    ],
)
def test_first_steps_that_differ_from_torch(make, change):
    model, twin = twins()
    train(model, optimizer=make(model.parameters()))(*batch())
    twin(*batch())[1].backward()
    assert_close(model.first.weight, twin.first.weight - change(twin.first.weight.grad))


def test_clipping_comes_after_unscaling_and_accumulating():
    model, twin = twins()
    options = quiet_options()
    options.Training.gradientAccumulation(2)
    optimizer = optim.SGD(model.parameters(), 0.5, loss_scaling=64.0, max_grad_norm=0.1)

    def clip():
        assert torch.nn.utils.clip_grad_norm_(twin.parameters(), 0.1) > 0.1

    eager = torch.optim.SGD(twin.parameters(), 0.5)
    follow(train(model, options, optimizer), twin, eager, pieces=2, before_update=clip)


@pytest.mark.parametrize(("package", "moves"), [(optim, True), (torch.optim, False)])
def test_a_weight_outside_every_group(package, moves):
    model, twin = twins()
    train(model, optimizer=package.SGD(model.second.parameters(), 0.1))(*batch())
    eager_step(twin, torch.optim.SGD((twin if moves else twin.second).parameters(), 0.1), *batch())
    assert_same_state(model, twin)


def test_values_change_at_set_optimizer_with_no_capture_and_no_download():
    model, twin = twins()
    own, eager = optim.SGD(grouped(model), 0.1), torch.optim.SGD(grouped(twin), 0.1)
    executor = train(model, optimizer=own)
    own.param_groups[0]["lr"] = 5.0
    follow(executor, twin, eager, 1)
    executor.copyWeightsToHost = None
    with CaptureCounter() as captures:
        for change in [
            {"lr": 0.2},
            {"weight_decay": 0.1},
            {"momentum": 0.9},
            {"momentum": 0.5},
        ] * 2:
            for optimizer in (own, eager):
                optimizer.param_groups[0].update(change)
            executor.setOptimizer(own)
            assert_close(executor(*batch()), eager_step(twin, eager, *batch())[0])
    assert captures.count == 0


def test_a_scheduler_drives_the_rate_and_the_betas():
    model, twin = twins()
    own, eager = optim.Adam(model.parameters()), torch.optim.Adam(twin.parameters())
    schedules = [torch.optim.lr_scheduler.OneCycleLR(x, 0.1, total_steps=9) for x in (own, eager)]
    executor = train(model, optimizer=own)
    for _ in range(8):
        follow(executor, twin, eager, 1)
        for schedule in schedules:
            schedule.step()
        executor.setOptimizer(own)


def test_another_object_keeps_the_moments_and_another_kind_keeps_the_weights():
    model, twin = twins()
    old, eager = optim.Adam(model.parameters(), 0.01), torch.optim.Adam(twin.parameters(), 0.01)
    executor = train(model, optimizer=old)
    follow(executor, twin, eager)
    executor.setOptimizer(optim.Adam(grouped(model), 0.03))
    eager.param_groups[0]["lr"] = 0.03
    follow(executor, twin, eager)
    assert old.state_dict()["ipu_state"]["Step___first.weight"] == 4
    executor(*batch())
    eager_step(twin, eager, *batch())
    executor.setOptimizer(optim.SGD([{"params": old.param_groups[0]["params"]}], 0.1, 0.9))
    follow(executor, twin, torch.optim.SGD(twin.parameters(), 0.1, 0.9))


@pytest.mark.parametrize("compiled", [False, True])
def test_a_state_dict_resumes_with_the_same_bits(compiled):
    model, other = Regression(), Regression(seed=1)
    optimizer, fresh = optim.AdamW(model.parameters(), 0.01), optim.AdamW(other.parameters(), 0.5)
    executor, resumed = train(model, optimizer=optimizer), train(other, optimizer=fresh)
    assert optimizer.state_dict()["ipu_state"] is None
    for step in range(3):
        executor(*batch(seed=step))
    file = io.BytesIO()
    torch.save(optimizer.state_dict(), file)
    saved = torch.load(io.BytesIO(file.getvalue()))
    assert saved["ipu_param"]["learningRate___specific___first.bias"] == 0.01
    if compiled:
        resumed(*batch())
    fresh.load_state_dict(saved)
    assert_close(fresh.state_dict()["ipu_state"], saved["ipu_state"], 0)
    resumed.load_state_dict(model.state_dict())
    for step in range(3):
        assert_close(resumed(*batch(seed=step)), executor(*batch(seed=step)), 0)
    assert_close(
        pickle.loads(pickle.dumps(fresh)).state_dict()["ipu_state"],
        optimizer.state_dict()["ipu_state"],
        0,
    )


def test_state_dicts_that_lack_entries_or_are_torchs(capsys):
    model = Regression()
    optimizer = optim.SGD(model.parameters(), 0.5, 0.9)
    executor = train(model, optimizer=optimizer)
    executor(*batch())
    saved = copy.deepcopy(optimizer.state_dict())
    kept = saved["ipu_state"].pop("Accl1___first.bias")
    optimizer.load_state_dict(saved)
    executor.setOptimizer(optimizer)
    assert "Accl1___first.bias" in capsys.readouterr().err
    executor.setOptimizer(optimizer)
    assert torch.equal(optimizer.state_dict()["ipu_state"]["Accl1___first.bias"], kept)
    with pytest.raises(RuntimeError, match="Only IPU optimizer states"):
        optimizer.load_state_dict(torch.optim.SGD(model.parameters(), 0.5).state_dict())


def test_the_numbers_of_plain_sgd():
    model = Regression()
    optimizer = optim.SGD(model.parameters(), 0.5, dampening=0.5, weight_decay=0.5, loss_scaling=2)
    executor = train(model, optimizer=optimizer)
    executor.compile(*batch())
    numbers = optimizer.state_dict()["ipu_param"]
    assert numbers["lossScaling_FLOAT"] == 2 and optimizer.state_dict()["ipu_state"] == {}
    assert numbers["scaledLearningRate0___specific___first.bias"] == 0.125
    assert numbers["weightDecayScaleFactor0___specific___first.bias"] == 0.875


@pytest.mark.parametrize(("name", "values"), AS_TORCH[1:] + TORCH_ALONE[:1])
def test_torchs_state_goes_both_ways(name, values):
    model, twin = twins()
    own, eager = (getattr(torch.optim, name)(x.parameters(), **values) for x in (model, twin))
    eager_step(twin, eager, *batch())
    model.load_state_dict(twin.state_dict())
    own.load_state_dict(copy.deepcopy(eager.state_dict()))
    executor = train(model, optimizer=own)
    follow(executor, twin, eager)
    assert_close(own.state_dict()["state"], eager.state_dict()["state"])


@pytest.mark.parametrize(("name", "values"), AS_TORCH[1:] + TORCH_ALONE[:1])
def test_loading_the_state_of_a_fresh_torch_optimizer_starts_over(name, values):
    model, twin = twins()
    own, eager = (getattr(torch.optim, name)(x.parameters(), **values) for x in (model, twin))
    executor, start = train(model, optimizer=own), copy.deepcopy(own.state_dict())
    follow(executor, twin, eager)
    for optimizer in (own, eager):
        optimizer.load_state_dict(start)
    follow(executor, twin, eager)
    assert_close(own.state_dict()["state"], eager.state_dict()["state"])


def test_float16_state():
    model, twin = twins()
    half = dict.fromkeys(["accum_type", "first_order_momentum_accum_type"], torch.float16)
    optimizer, options = optim.Adam(model.parameters(), 0.01, **half), quiet_options()
    options.Training.gradientAccumulation(2)
    executor = train(model, options, optimizer)
    strategy = executor.options.Training.meanAccumulationAndReplicationReductionStrategy
    assert strategy == poptorch.MeanReductionStrategy.Running
    follow(executor, twin, torch.optim.Adam(twin.parameters(), 0.01), tolerance=1e-3, pieces=2)
    assert optimizer.state_dict()["ipu_state"]["Accl1___first.bias"].dtype == torch.float16
    plain = train(twin)
    plain.compile(*batch())
    with pytest.raises(ValueError, match="is already compiled"):
        plain.setOptimizer(optim.Adam(twin.parameters(), **half))
    with pytest.raises(AssertionError, match="accum_type"):
        optim.Adam(model.parameters(), accum_type=torch.int32)


def test_what_is_refused_or_warned_of(capsys):
    class Custom(optim.SGD):
        pass

    model = Regression()
    with pytest.raises(AssertionError, match="Unsupported optimizer type"):
        train(model, optimizer=torch.optim.Rprop(model.parameters()))
    optimizer = Custom(model.parameters(), 0.1)
    executor = train(model, optimizer=optimizer)
    assert "Python optimizer code" in capsys.readouterr().err
    optimizer.los_scaling = optimizer.param_groups[0]["rate"] = 2
    for _ in range(2):
        executor.setOptimizer(optimizer)
    assert capsys.readouterr().err.count("Ignoring unexpected") == 2
    optimizer.param_groups[0]["lr"] = -1
    with pytest.raises(poptorch.Error, match="-1"):
        executor.setOptimizer(optimizer)


def test_variable_attributes():
    attributes = optim.Adam(Regression().parameters(), lr=0.1, loss_scaling=2.0).variable_attrs
    assert [attributes.isConstant(x) for x in ("lr", "loss_scaling", "eps")] == [False, False, True]
    attributes.markAsConstant("lr")
    attributes.markAsVariable("eps")
    assert attributes.isConstant("lr") and not attributes.isConstant("eps")
    with pytest.raises(AssertionError, match="Unknown attribute"):
        attributes.markAsVariable("other")


@pytest.mark.parametrize(("dtype", "factor"), [(torch.float16, 8), (torch.float32, None)])
def test_automatic_loss_scaling_matters_only_for_float16(dtype, factor):
    model, twin = twins()
    optimizer, options = optim.SGD(model.to(dtype).parameters(), 0.1), quiet_options()
    options.Training.setAutomaticLossScaling(True)
    executor, eager = train(model, options, optimizer), torch.optim.SGD(twin.parameters(), 0.1)
    for _ in range(3):
        loss = executor(*(x.to(dtype) for x in batch()))[1]
        assert_close(loss.float(), eager_step(twin, eager, *batch())[0][1], 2e-3)
    assert optimizer.state_dict()["ipu_state"].get("lossScaleUpdateFactor") == factor
