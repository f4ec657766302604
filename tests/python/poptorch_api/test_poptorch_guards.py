"""Captures by the outcomes of guards and by the shapes of buffers, over one state."""

import pytest
import torch
from torch import nn

import poptorch
from poptorch_twins import (
    CaptureCounter,
    Forward,
    assert_close,
    assert_same_state,
    eager_step,
    infer,
    quiet_options,
    train,
    twins,
)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.shared, self.left, self.right = (nn.Linear(3, 3) for _ in range(3))
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x):
        self.calls += 1
        y = (self.left if x.sum() > 0 else self.right)(self.shared(x))
        return y, poptorch.identity_loss(y.square(), "mean")


@pytest.mark.parametrize("accumulation", [1, 3])
def test_a_branch_in_the_middle_of_a_call_neither_loses_nor_repeats_an_update(accumulation):
    model, twin = twins(Branching())
    options = quiet_options().deviceIterations(4).outputMode(poptorch.OutputMode.All)
    options.Training.gradientAccumulation(accumulation)
    executor = train(model, options, torch.optim.AdamW(model.parameters(), 0.01, weight_decay=0.5))
    optimizer = torch.optim.AdamW(twin.parameters(), 0.01, weight_decay=0.5)
    with CaptureCounter() as captures:
        for _ in range(25):
            x = torch.randn(4 * accumulation * 2, 3)
            steps = [eager_step(twin, optimizer, part, pieces=accumulation) for part in x.chunk(4)]
            assert_close(executor(x)[0], torch.cat([y for step in steps for y, _ in step]), 1e-4)
    assert captures.count == 2
    assert_same_state(model, twin, 1e-4)


def test_a_recapture_neither_downloads_nor_sees_a_later_eval():
    def forward(self, x):
        y = self.drop(self.w * x)
        return y, poptorch.identity_loss(y if x[0] > 0 else -y, "sum")

    model = Forward(forward, w=nn.Parameter(torch.ones(64)), drop=nn.Dropout(0.5))
    executor, downloads = train(model), []
    executor.copyWeightsToHost = lambda: downloads.append(1)
    executor(torch.ones(64))
    model.drop.eval()
    assert (executor(-torch.ones(64))[0] == 0).any()
    assert not downloads and not model.drop.training


def test_a_recapture_trains_the_weights_that_the_first_capture_did():
    model, twin = twins(Branching())
    executor, optimizer = train(model), torch.optim.SGD(twin.parameters(), 0.01)
    for x in (torch.ones(1, 3), -torch.ones(1, 3)):
        executor(x)
        eager_step(twin, optimizer, x)
        model.right.requires_grad_(False)
    assert_same_state(model, twin)
    assert not model.right.weight.requires_grad


def test_forward_may_freeze_a_layer_for_some_of_its_uses(capsys):
    def forward(self, x):
        self.layer.requires_grad_(False)
        y = self.layer(x * self.w)
        for parameter in self.parameters():
            parameter.requires_grad = True
        return poptorch.identity_loss(self.layer(y).square(), "sum")

    def make():
        torch.manual_seed(0)
        idle = nn.Parameter(torch.ones(1), requires_grad=False)
        return Forward(forward, w=nn.Parameter(torch.ones(3)), idle=idle, layer=nn.Linear(3, 3))

    model, twin, x = make(), make(), torch.randn(2, 3)
    train(model)(x)
    eager_step(twin, torch.optim.SGD(twin.parameters(), 0.01), x)
    assert_same_state(model, twin)
    assert "parameter idle" in capsys.readouterr().err and not model.idle.requires_grad


def test_repeated_recapture_warns_once_with_the_line(capsys):
    def forward(self, x):
        return x * int(x.sum())

    executor = infer(Forward(forward))
    for number in [*range(20), 0]:
        assert executor(torch.tensor([number])).item() == number**2
    warnings = [line for line in capsys.readouterr().err.splitlines() if "captured" in line]
    assert len(warnings) == 1
    assert f"{__file__}:{forward.__code__.co_firstlineno + 1}" in warnings[0]


def test_a_branch_on_a_buffer_follows_the_device():
    def forward(self, x):
        self.step += 1
        return x * 2 if self.step % 3 == 0 else x

    executor = infer(Forward(forward, step=torch.tensor(0)), quiet_options().deviceIterations(4))
    assert [executor(torch.ones(4)).tolist() for _ in range(2)] == [[1, 1, 2, 1], [1, 2, 1, 1]]


def test_a_branch_on_a_random_number_takes_both_paths():
    model = Forward(lambda self, x: x + 1 if torch.rand([]) < 0.5 else x - 1)
    with CaptureCounter() as captures:
        y = infer(model, quiet_options().deviceIterations(200).randomSeed(1))(torch.zeros(200))
    assert captures.count == 2 and set(y.tolist()) == {-1, 1} and abs(y.mean()) < 0.25


def test_results_whose_rows_depend_on_the_data_are_concatenated():
    model = Forward(lambda self, x: x[: int(x[0])])
    x = torch.tensor([1, 7, 7, 3, 8, 9, 1, 5, 5])
    assert infer(model, quiet_options().deviceIterations(3))(x).tolist() == [1, 3, 8, 9, 1]
    with pytest.raises(poptorch.Error, match="different shapes"):
        infer(model, quiet_options().deviceIterations(3).outputMode(poptorch.OutputMode.Sum))(x)


class Neuron(nn.Module):
    """Its state starts empty and is rebound, as in snnTorch."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(0.5))
        self.register_buffer("mem", torch.zeros(0), persistent=False)

    def forward(self, x):
        if self.mem.shape != x.shape:
            self.mem = torch.zeros_like(x)
        self.mem = self.mem.detach() * 0.9 + self.gain * x
        return poptorch.identity_loss(self.mem.square(), "sum")


@pytest.mark.parametrize("iterations", [1, 3])
def test_a_rebound_buffer_is_carried_and_a_reset_is_seen(iterations):
    model, twin = twins(nn.Sequential(Neuron()))
    executor = train(model, quiet_options().deviceIterations(iterations))
    optimizer, downloads = torch.optim.SGD(twin.parameters(), 0.01), []
    download = executor.copyWeightsToHost
    executor.copyWeightsToHost = lambda: (downloads.append(1), download())
    resets = [None, None, torch.zeros_like, None, lambda _: torch.zeros(0), lambda mem: mem.mul_(2)]
    with CaptureCounter() as captures:
        for reset in resets:
            for neuron in (model[0], twin[0]) if reset else ():
                neuron.mem = reset(neuron.mem.detach())
            x = torch.randn(2 * iterations)
            losses = [eager_step(twin, optimizer, part)[0] for part in x.chunk(iterations)]
            assert_close(executor(x), losses[-1])
            assert_close(model[0].mem, twin[0].mem)
    assert captures.count == 2 and not downloads
    assert_same_state(model, twin)


def test_an_error_in_the_middle_of_a_call_keeps_the_earlier_updates():
    def forward(self, index):
        return poptorch.identity_loss(self.w[index], "sum")

    model = Forward(forward, w=nn.Parameter(torch.zeros(2)))
    executor = train(model, quiet_options().deviceIterations(3))
    with pytest.raises(poptorch.Error, match="5"):
        executor(torch.tensor([0, 5, 1]))
    assert_close(model.w.data, torch.tensor([-0.01, 0]))
    executor(torch.tensor([1, 1, 1]))
    assert_close(model.w.data, torch.tensor([-0.01, -0.03]))


def test_a_capture_that_fails_to_compile_leaves_the_others_working():
    options = quiet_options()
    options.anchorTensor("gradient", "Gradient___left.weight")
    model, twin = twins(Branching())
    executor, optimizer, x = (
        train(model, options),
        torch.optim.SGD(twin.parameters(), 0.01),
        torch.ones(1, 3),
    )
    for _ in range(2):
        assert_close(executor(x), eager_step(twin, optimizer, x)[0])
        with pytest.raises(poptorch.Error, match=r"left\.weight"):
            executor(-x)
