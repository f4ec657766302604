"""PopTorch's own operators, captured and eager."""

import collections
import itertools
import math

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import abele
import poptorch
from poptorch_twins import (
    CaptureCounter,
    Forward,
    assert_close,
    assert_same_state,
    infer,
    quiet_options,
    train,
    twins,
)


def assert_trains_like_eager(function, batches, **members):
    """`function(self, ...)` gives a tensor. It must be captured once."""

    def forward(self, *inputs):
        y = function(self, *inputs)
        return y, poptorch.identity_loss(y.square(), "mean")

    torch.manual_seed(0)
    model, twin = twins(Forward(forward, w=nn.Parameter(torch.rand(4) + 0.5), **members))
    executor, optimizer = train(model), torch.optim.SGD(twin.parameters(), 0.01)
    with CaptureCounter() as captures:
        for inputs in batches:
            optimizer.zero_grad(set_to_none=False)
            wanted = twin(*inputs)
            wanted[1].backward()
            optimizer.step()
            assert_close(executor(*inputs), wanted)
    assert captures.count == 1
    assert_same_state(model, twin)
    return executor, twin


def test_a_loop_trains_and_works_on_copies():
    def function(self, x):
        a, b = poptorch.for_loop(3, lambda a, b: (a * self.w, b.add_(a)), [x, x])
        return a + b + x

    x = torch.ones(4)
    assert_trains_like_eager(function, [(x,), (x * 2,)])
    assert poptorch.for_loop(3, lambda a: a.mul_(2), [x])[0].tolist() == [8] * 4 and x[0] == 1


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.sin()

    @staticmethod
    def backward(ctx, dy):
        return dy * 2


def test_one_capture_serves_both_branches(tmp_path):
    def function(self, x):
        def positive(x):
            inner = poptorch.cond(
                x[0, 0] > 1, lambda a: a + 1, [x], lambda: self.w.expand(2, 4), []
            )
            return (x * self.w).sqrt() + inner[0]

        def other(a, b):
            return Doubled.apply(self.norm(a) * b)

        return poptorch.cond(x.min() > 0, positive, [x], other, [x, self.w])[0]

    batches = [(torch.rand(2, 4) + shift,) for shift in (0, -1, 1, -1, 0)]
    executor, twin = assert_trains_like_eager(function, batches, norm=nn.BatchNorm1d(4))
    executor.exportOnnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for (x,) in batches[::2]:
        assert_close(torch.tensor(session.run(None, {"input.1": x.numpy()})[0]), twin(x)[0])


def test_only_the_chosen_branch_writes_into_outer_tensors():
    def function(self, x):
        y = x * self.w

        def positive():
            y[0] *= self.w
            return poptorch.cond(x.min() > 1, lambda: y.add_(self.w) * 2, [], lambda: y * 3, [])

        (z,) = poptorch.cond(x.min() > 0, positive, [], lambda: y - 1, [])
        return y * z

    assert_trains_like_eager(function, [(torch.rand(2, 4) + shift,) for shift in (0, -1, 1)])


def test_a_branch_cannot_rebind_a_buffer():
    def forward(self, x):
        def count():
            self.seen = self.seen + 1
            return x

        return poptorch.cond(x > 0, count, [], lambda: x, [])

    with pytest.raises(poptorch.Error, match="rebinds the buffer seen"):
        infer(Forward(forward, seen=torch.zeros(())))(torch.ones(1))


def test_the_branch_that_is_not_taken_does_not_run():
    def forward(self, x, i):
        return poptorch.cond(i < 2, lambda: x[i], [], lambda: x[0] * 0, [])

    executor, x = infer(Forward(forward)), torch.tensor([5.0, 6.0])
    assert [executor(x, torch.tensor(i))[0] for i in (1, 7)] == [6, 0]


def test_windows_move_without_a_recapture():
    def function(self, x, start):
        window = poptorch.dynamic_slice(x * self.w, 1, start, 3, 2)
        return poptorch.dynamic_update(x * self.w, window * 2, -1, start, 2)

    x = torch.randn(2, 4)
    executor, _ = assert_trains_like_eager(function, [(x, torch.tensor([i])) for i in (0, 1)])
    assert torch.equal(poptorch.dynamic_slice(x, 1, torch.tensor(1), 3, 2), x[:, 1:4:2])
    with pytest.raises(poptorch.Error, match="4"):
        executor(x, torch.tensor([2]))


def test_spikes_and_registered_operators_train():
    abele.register_operator(
        "Power",
        domain="test.poptorch",
        kernel=lambda x, exponent: x**exponent,
        gradient=lambda xs, ys, dys, exponent: dys[0] * exponent * xs[0] ** (exponent - 1),
    )

    def function(self, x):
        (y,) = poptorch.custom_op([x * self.w], "Power", "test.poptorch", 1, [x], {"exponent": 3})
        return y + poptorch.custom_op([y], "FastSigmoid", "custom.ops", 1, [y])[0]

    assert_trains_like_eager(function, [(torch.randn(4),) for _ in range(2)])
    x = torch.tensor([-1.0, 3.0], requires_grad=True)
    (spikes,) = poptorch.custom_op([x], "FastSigmoid", "custom.ops", 1, [x])
    spikes.sum().backward()
    assert spikes.tolist() == [0, 1] and x.grad.tolist() == [1 / 4, 1 / 16]


def test_python_runs_in_every_execution_and_trains():
    seen = []

    def on_host(x, n):
        seen.append((n.item(), poptorch.isRunningOnIpu()))
        return x.sin() * n, n + 1

    layer = poptorch.CPU(on_host, "mine")
    executor = infer(
        Forward(lambda self, x, n: layer(x, n)[1]), quiet_options().deviceIterations(2)
    )
    assert executor(torch.ones(2), torch.tensor([3, 4])).tolist() == [4, 5]
    assert seen == [(0, False), (3, False), (4, False)]
    batches = [(torch.randn(4), torch.tensor(n)) for n in (2, 3)]
    assert_trains_like_eager(lambda self, x, n: layer(x * self.w, n)[0], batches)


def test_printing(capfd):
    def forward(self, x):
        poptorch.ipu_print_tensor(x, "unused", open_bracket="<", close_bracket=">")
        return poptorch.identity_loss(poptorch.ipu_print_tensor(self.w * x, "y") * 3, "sum")

    train(Forward(forward, w=nn.Parameter(torch.tensor(0.5))))(torch.tensor([1.0, 2.0]))
    lines = sorted(capfd.readouterr().err.splitlines())
    assert lines == ["unused: <1, 2>", "y: (0.5, 1)", "y_gradient: (3, 3)"]


def likeliest_labellings(log_probs, blank):
    """By summing over every alignment."""
    totals = collections.Counter()
    steps, classes = log_probs.shape
    for path in itertools.product(range(classes), repeat=steps):
        labels = tuple(label for label, _ in itertools.groupby(path) if label != blank)
        totals[labels] += math.exp(log_probs[np.arange(steps), list(path)].sum())
    return totals.most_common()


@pytest.mark.parametrize("blank", [0, 2])
def test_a_wide_beam_finds_the_likeliest_labellings(blank):
    def decode(self, log_probs, lengths, width=200):
        return poptorch.ctc_beam_search_decoder(log_probs, lengths, blank, width, 3)

    torch.manual_seed(blank)
    log_probs, lengths = torch.randn(5, 4, 3).log_softmax(2), torch.tensor([5, 3, 1, 0])
    executor = infer(Forward(decode))
    scores, sizes, paths = results = executor(log_probs, lengths)
    assert_close(decode(None, log_probs, lengths), results)
    for i, length in enumerate(lengths):
        best = likeliest_labellings(log_probs[:length, i].numpy(), blank)[:3]
        assert [tuple(paths[i, k, : sizes[i, k]].tolist()) for k in range(len(best))] == [
            x for x, _ in best
        ]
        assert_close(scores[i].exp(), torch.tensor([p for _, p in best] + [0.0] * (3 - len(best))))
    assert (decode(None, log_probs, lengths, 3)[0][:, 0] <= scores[:, 0]).all()
    with pytest.raises(poptorch.Error, match="6"):
        executor(log_probs, lengths + 1)


def test_marks_change_nothing_and_scopes_name_tensors():
    def function(self, x):
        (x,) = poptorch.set_overlap_for_input([x], poptorch.OverlapMode.NoOverlap)
        with poptorch.NameScope("outer"), poptorch.NameScope("inner"):
            y = poptorch.nop(x * self.w)
        with poptorch.MultiConv().partialsTypes(torch.half).cycleBackOff(0.1):
            a, b = poptorch.recomputationCheckpoint(y, poptorch.set_available_memory(x, 0.3))
        return poptorch.serializedMatMul(a, b.t(), poptorch.MatMulSerializationMode.ReducingDim, 2)

    executor, _ = assert_trains_like_eager(function, [(torch.randn(2, 4),)])
    assert sum(name.startswith("outer/inner/") for name in executor.getTensorNames()) == 1


X, START = torch.ones(4), torch.tensor([0])


@pytest.mark.parametrize(
    ("call", "error", "phrase"),
    [
        (lambda: poptorch.identity_loss(X, "max"), AssertionError, "Unsupported reduction type!"),
        (lambda: poptorch.nop(1), poptorch.Error, "must take a torch.Tensor"),
        (lambda: poptorch.for_loop(1, abs, X), ValueError, r"\(Object is not list\)"),
        (lambda: poptorch.for_loop(1, abs, [1]), ValueError, "is not torch.tensor"),
        (lambda: poptorch.cond(X[0] > 0, abs, [X], abs, [X[:1]]), poptorch.Error, "matching"),
        (lambda: poptorch.dynamic_slice(X, 0, START, 0, 1), poptorch.Error, "must be different"),
        (lambda: poptorch.dynamic_slice(X, 0, START, -1, 1), poptorch.Error, "end less than the"),
        (
            lambda: poptorch.dynamic_update(X, X[None], 0, START, 4),
            poptorch.Error,
            "dimensionality",
        ),
        (lambda: poptorch.dynamic_update(X, X.int(), 0, START, 4), poptorch.Error, "same dtype"),
        (lambda: poptorch.custom_op([X], "None", "no.where", 1, [X]), poptorch.Error, "plug-ins"),
        (lambda: poptorch.custom_op([X], "Relu", "", 1, [X[:1]]), poptorch.Error, "its example"),
        (
            lambda: poptorch.custom_op([X], "A", "b", 1, [X], {"k": [1, 2.0]}),
            ValueError,
            "same type",
        ),
        (lambda: poptorch.MultiConv().partialsTypes(torch.int8), ValueError, "Invalid partials"),
        (lambda: poptorch.MultiConv().planType("a"), AssertionError, "Invalid plan type"),
        (lambda: poptorch.nearest(X, X), poptorch.Error, "out of scope"),
    ],
)
def test_bad_arguments(call, error, phrase):
    with pytest.raises(error, match=phrase):
        infer(Forward(lambda self: call()))()
