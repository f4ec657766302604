"""Values that Python reads, state, the loss, and captures that fail."""

import logging
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import abele
import poptorch
from captured import Function, assert_like_eager, feeds_of, record, session_of
from poptorch._capture import failed_guard

X = torch.tensor([1.0, -2.0, 3.0])

READS = {
    "bool": lambda x: x * 2 if x.sum() > 0 else x * 3,
    "item": lambda x: x * x.sum().item(),
    "int": lambda x: x[: int(x[0].abs())],
    "tolist": lambda x: x * sum(x.tolist()),
    "numpy": lambda x: x * float(x.numpy()[1]),
    "asarray": lambda x: x * float(np.asarray(x)[1]),
    "dlpack": lambda x: x * float(np.from_dlpack(x)[1]),
    "pickle": lambda x: x * pickle.loads(pickle.dumps(x))[1],
    "equal": lambda x: x * torch.equal(x, X),
    "length": lambda x: x * len(x[x > 0]),
    "nonzero": lambda x: (x > 0).nonzero(),
}


@pytest.mark.parametrize("name", READS)
def test_a_value_that_python_reads_is_never_stale(name):
    model, other = Function(READS[name]), X * -2
    captured = assert_like_eager(model, X)
    assert [guard.source.rpartition(":")[0] for guard in captured.guards] == [__file__]
    with pytest.raises(abele.NeedsDataError):
        session_of(captured).run(feeds_of([other]))
    index, found = failed_guard()
    again = record(model, X, settled=[found])
    session = session_of(again)
    session.run(feeds_of([other]))
    assert index == 0
    assert session.read(again.outputs[0].name).tolist() == model(other).tolist()


def test_constants_shapes_and_printing_take_no_guard(capsys):
    def program(x):
        print(x * 2, f"{x.sum():.1f}")
        return x * int(torch.arange(4).sum()) if x.shape[0] == 3 else x

    assert assert_like_eager(Function(program), X).guards == []
    assert capsys.readouterr().out == "tensor([ 2., -4.,  6.]) 2.0\n" * 2


def test_a_random_comparison_takes_a_guard_on_its_outcome():
    captured = record(Function(lambda x: x if torch.rand([]) < 0.0 else -x), X)
    assert [guard.data for guard in captured.guards] == [b"\0"]


def test_a_repeated_read_takes_one_guard():
    model = Function(lambda x: sum(x * i for i in range(50) if model.mode == 1))
    model.register_buffer("mode", torch.tensor(1))
    assert len(record(model, X).guards) == 1


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.tensor(0))
        self.register_buffer("trace", torch.zeros(0))
        self.register_buffer("late", None)
        self.history = []

    def forward(self, x):
        self.calls += 1
        self.trace = x if self.trace.shape != x.shape else self.trace + x
        self.late = x.sum()
        self.last = x * 2
        self.history.append(x)
        return self.trace * self.calls


def test_buffers_are_state_and_the_module_is_left_as_it_was():
    model = Stateful()
    before = dict(model._buffers)
    captured = assert_like_eager(model, X)
    assert all(model._buffers[name] is buffer for name, buffer in before.items())
    assert (model.calls, model.history, hasattr(model, "last")) == (0, [], False)
    assert [x.shape for x in captured.buffers_before.values()] == [(), (0,)]
    assert [x.shape for x in captured.buffers_after.values()] == [(), (3,), ()]


@pytest.fixture
def log(caplog):
    logger = logging.getLogger("poptorch::python")
    logger.addHandler(caplog.handler)
    yield caplog
    logger.removeHandler(caplog.handler)


@pytest.mark.parametrize(
    "change", [lambda m, x: m.total.add_(x), lambda m, x: setattr(m, "total", m.total + x)]
)
def test_state_that_is_no_buffer_warns(change, log):
    model = Function(lambda x: (change(model, x), model.total)[1])
    model.total = torch.zeros(3)
    record(model, X)
    assert "changes the tensor total, but it is no buffer" in log.text
    assert not model.total.any()


def test_a_module_outside_the_model_is_left_alone_too():
    outside = Stateful()
    record(Function(lambda x: outside(x)), X)
    assert (outside.calls, outside.trace.shape, outside.late) == (0, (0,), None)
    assert not hasattr(outside, "last")


def test_batch_norm_keeps_pytorchs_statistics():
    model, x = nn.BatchNorm1d(1), torch.tensor([[0.0], [4.0]])
    captured = assert_like_eager(model, x)
    session = session_of(captured)
    session.run(feeds_of([x]))
    got = [
        session.read(captured.updates[value].name).item()
        for value in captured.buffers_after.values()
    ]
    assert got == pytest.approx([0.2, 1.7, 1])


def test_the_device_ipu_is_the_cpu():
    captured = record(Function(lambda x: x.to("ipu") + torch.ones(3, device="ipu:0")), X)
    assert captured.outputs[0].shape == (3,)


def test_all_unsupported_operators_are_named_with_their_lines():
    def program(x):
        first = torch.linalg.eigvalsh(x.diag())
        return torch.linalg.svdvals(first.diag())

    line = program.__code__.co_firstlineno
    with pytest.raises(poptorch.Error) as caught:
        record(Function(program), X)
    for name, offset in [("eigvalsh", 1), ("svdvals", 2)]:
        assert any(
            name in text and f"{__file__}:{line + offset}" in text
            for text in str(caught.value).splitlines()
        )


def test_a_failed_capture_raises_the_users_error_and_undoes_its_hooks():
    model = Stateful()
    model.register_forward_hook(lambda *_: 1 / 0)
    setter, apply = nn.Module.__setattr__, vars(torch.autograd.Function)["apply"]
    with pytest.raises(ZeroDivisionError):
        record(model, X)
    assert nn.Module.__setattr__ is setter
    assert vars(torch.autograd.Function)["apply"] is apply
    assert "__getattribute__" not in vars(type(torch.autograd.Function))
    assert model.trace.shape == (0,)
    assert (X.clone().requires_grad_() * 2).grad_fn is not None


def test_wrong_shapes_name_the_line_and_the_values():
    with pytest.raises(RuntimeError, match=r"add at .*guards.py:\d+: the shapes \[3\] and \[2\]"):
        record(Function(lambda x: x + x[1:]), X)


def test_a_stand_in_that_escapes_says_what_it_is():
    kept = []
    record(Function(lambda x: kept.append(x) or x), X)
    with pytest.raises(RuntimeError, match="stood for a value while a model was captured"):
        kept[0] + 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda m: setattr(m, "weight", nn.Parameter(torch.ones(1, 3))),
            "Parameter weight is reassigned",
        ),
        (lambda m: m.weight.data.clamp_(0, 1), "writes into the parameter weight"),
        (lambda m: delattr(m, "count"), "Buffer count is removed"),
        (lambda m: torch.autograd.grad(m.weight.sum(), m.weight), "calls grad within forward"),
    ],
)
def test_what_forward_may_not_do(change, message):
    model = nn.Linear(3, 1)
    model.register_buffer("count", torch.zeros(1))
    weight = model.weight
    model.register_forward_pre_hook(lambda m, _: (change(m), None)[1])
    with pytest.raises(poptorch.Error, match=message):
        record(model, X, training=True)
    assert model.weight is weight
    assert model.count == 0


def loss_of(program):
    captured = record(Function(program, X.clone()), X * 2, training=True)
    session = session_of(captured)
    session.watch("loss:0")
    session.run(feeds_of([X * 2]))
    return session.read("loss:0").item()


@pytest.mark.parametrize(
    ("program", "loss", "warns"),
    [
        (lambda w, x: (F.mse_loss(w, x), w)[1], 14 / 3, False),
        (lambda w, x: F.l1_loss(w, x, reduction="none"), 6, False),
        (lambda w, x: F.mse_loss(w, x) + 1, 14 / 3, False),
        (lambda w, x: 5 * F.mse_loss(w, x), 14 / 3, True),
        (lambda w, x: F.l1_loss(F.l1_loss(w, x), x[0] * 4), 6, False),
        (lambda w, x: F.l1_loss(w, x) + F.mse_loss(w, x), 2 + 14 / 3, False),
        (lambda w, x: ((w * x).sum(), x.sum()), 28, False),
        (lambda w, x: (F.l1_loss(w, x), F.mse_loss(w.detach(), x)), 2, False),
    ],
)
def test_finding_the_loss(program, loss, warns, log):
    assert loss_of(program) == pytest.approx(loss)
    assert ("identity_loss" in log.text) == warns


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda w, x: w * x, "Couldn't find a loss in graph!"),
        (lambda w, x: (F.l1_loss(w, x), F.mse_loss(w, x)), "Multiple independent losses"),
    ],
)
def test_no_loss_or_several(program, message):
    with pytest.raises(poptorch.Error, match=message):
        loss_of(program)
