"""Views, writes in place, autograd's own features and masks, against eager PyTorch."""

import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

import poptorch
from captured import Function, assert_like_eager, feeds_of, record, session_of
from oracles import sampled


def weights(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def random_view(x, dice):
    for _ in range(dice.randrange(4)):
        axis, other = (dice.randrange(max(x.dim(), 1)) for _ in range(2))
        size = x.shape[axis] if x.dim() else 0
        start = dice.randrange(size) if size else 0
        choices = [lambda x=x: x[None], lambda x=x: x.squeeze()]
        if x.is_contiguous():
            choices.append(lambda x=x: x.view(-1))
        if size:
            step = dice.randint(1, 3)
            choices += [
                lambda x=x, a=axis, b=other: x.transpose(a, b),
                lambda x=x, a=axis, s=start: x.select(a, s),
                lambda x=x, a=axis, s=start, k=step: x[(slice(None),) * a + (slice(s, None, k),)],
                lambda x=x, a=axis, s=start: x.narrow(a, 0, s + 1),
                lambda x=x, a=axis, s=start: x.unfold(a, s + 1, s + 1),
            ]
        if axis != other:
            choices.append(lambda x=x, a=axis, b=other: x.diagonal(0, a, b))
        x = dice.choice(choices)()
    return x


@sampled(60)
@given(st.integers(0, 2**32))
def test_writes_through_random_views_reach_all_others(seed):
    def program(w, x):
        dice, base = random.Random(seed), w * x
        views = [base]
        for _ in range(4):
            views.append(random_view(dice.choice(views), dice))
            target, term = dice.choice(views), dice.choice(views).sum()
            dice.choice([target.add_, target.copy_, target.sub_])(term / 10)
        return [view * 1 for view in views]

    assert_like_eager(Function(program, weights(3, 4, 6)), weights(6))


def unseen_write(w, x):
    y = w * x
    with torch.no_grad():
        y.clamp_(-0.5, 0.5)
    y.data.add_(1)
    return y * w


def reshaped_in_place(w, x):
    y = w * x
    y.t_().unsqueeze_(0)
    y[0, 1] = 7
    return y.squeeze_(0) * 2, torch.add(w.detach(), x, out=torch.empty(0))


def no_grad_block(w, x):
    with torch.no_grad():
        scale, flipped = (w * x).abs().max(), w.t()
    return w / scale, w.detach() * x, flipped.sum() * w


def hooked(w, x):
    y = w * x
    y.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
    return y * y


def hooked_thrice(w, x):
    y = w * x
    scale = (y > 0).float()
    y.register_hook(lambda gradient: gradient + 1)
    y.register_hook(lambda gradient: None)
    y.register_hook(lambda gradient: gradient * 3)
    return y * scale


def from_lists(w, x):
    made = torch.tensor([[x[0], 2.0], [x.sum(), x.max()]])
    return w[:2, :2] * made, x.new_tensor([x[1], x[2]]), w[x.argmax() % 3, 1:]


def by_position(w, x):
    y, row, column = w * x, x.argmin() % 3, x.argmax()
    line = y[row]
    line.mul_(2)
    y[..., None, column] = 5
    y[row, 1] += w[0, column]
    return y, line * 1


def through_masks(w, x):
    y = w * x
    y[y > 0.5] = 0
    y[y < 0] *= 3
    big = w.abs() > 1
    y[big] = y[big].exp() + w[big].abs().log()
    return y, w[w > 0].log().mean(), y[w[:, 0] > 0].sum()


def masked_with_a_weight(w, x):
    """What the mask leaves out would give the 0-d operands a gradient of NaN."""
    y = w * x + 2
    return (y[y > 2] - 2 - w[0, 0].abs() / 100).sqrt().sum(), ((y[y > 2] - 2).log() * w[1, 1]).sum()


def checkpointed(w, x):
    y = checkpoint(torch.sin, w * x, use_reentrant=True)
    return checkpoint(lambda z: z * w, y, use_reentrant=False)


class Stopped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.sin()

    @staticmethod
    def backward(ctx, gradient):
        return torch.zeros_like(gradient)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(x, factor):
        return x.view_as(x)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.factor = inputs[1]

    @staticmethod
    def backward(ctx, gradient):
        return -ctx.factor * gradient, None


class Several(torch.autograd.Function):
    """Its backward is not linear, writes into what it gets, and broadcasts."""

    @staticmethod
    def forward(ctx, a, b):
        count = (a > 0).float()
        ctx.save_for_backward(a, b)
        ctx.mark_non_differentiable(count)
        return a * b, count, a + b

    @staticmethod
    def backward(ctx, first, _, last):
        a, b = ctx.saved_tensors
        first = first.clone()
        first[a.abs() > 1] = 0
        return (first * b).tanh() + last, first * a if ctx.needs_input_grad[1] else None


class CheckpointFunction(Stopped):
    """It only has the name of PyTorch's."""


bound_earlier, reversed_earlier = Several.apply, Reversed.apply


def earlier_without_gradients(w, x):
    with torch.no_grad():
        y = reversed_earlier(w * x, 2)
    return y * reversed_earlier(w, 0.5), y


PROGRAMS = [
    unseen_write,
    reshaped_in_place,
    no_grad_block,
    hooked,
    hooked_thrice,
    from_lists,
    by_position,
    through_masks,
    masked_with_a_weight,
    checkpointed,
    earlier_without_gradients,
    lambda w, x: Stopped.apply(w) * x + w,
    lambda w, x: CheckpointFunction.apply(w) + w,
    lambda w, x: Reversed.apply(w * x, 0.5) * w,
    lambda w, x: Several.apply(w, w[0]),
    lambda w, x: bound_earlier(w, x)[0] * bound_earlier(w * 2, x)[2],
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_programs_that_need_no_guard(program):
    assert assert_like_eager(Function(program, weights(3, 4)), weights(4)).guards == []


def test_a_selection_keeps_its_gradient_wherever_its_length_is_first_read():
    def program(w, x):
        picked, other = (w * x)[w > 0], w[w < 0]
        with torch.no_grad():
            largest = picked.max()
        return picked / largest, other.data * 2

    assert_like_eager(Function(program, weights(3, 4)), weights(4))


def test_a_hook_on_a_parameter():
    model = nn.Linear(4, 3)
    model.weight.register_hook(lambda gradient: gradient * 0)
    model.weight.register_hook(lambda gradient: gradient + 2)
    session = session_of(captured := record(model, weights(2, 4)))
    upstream = {captured.outputs[0].name: weights(2, 3).numpy()}
    got = session.gradients(feeds_of([weights(2, 4)]), ["weight"], upstream)
    assert (got["weight"] == 2).all()


@pytest.mark.parametrize("use", [torch.sin, torch.clone])
def test_a_hook_that_would_miss_an_earlier_use_is_refused(use):
    def program(w, hook):
        y = w * 2
        loss = use(y).sum()
        y.register_hook(hook)
        return loss

    record(Function(lambda w: program(w, lambda _: None), weights(4)), training=True)
    with pytest.raises(poptorch.Error, match="has already been used"):
        record(Function(lambda w: program(w, torch.neg), weights(4)), training=True)


def test_a_hook_on_the_loss():
    def program(w):
        loss = nn.functional.mse_loss(w, torch.zeros(1))
        loss.register_hook(torch.neg)
        return loss

    captured = record(Function(program, torch.ones(1)), training=True)
    upstream = {captured.loss.name: torch.ones(()).numpy()}
    assert session_of(captured).gradients({}, ["weights.0"], upstream)["weights.0"] == -2


def test_removing_a_hook_within_forward_is_refused():
    with pytest.raises(poptorch.Error, match="removes a gradient hook"):
        record(Function(lambda w: (w * 2).register_hook(torch.neg).remove(), weights(4)))


def test_tied_weights_are_one_and_an_alias_follows_its_owner():
    model = nn.Sequential(nn.Embedding(5, 3, padding_idx=1), nn.Linear(3, 5, bias=False))
    model[1].weight = model[0].weight
    captured = assert_like_eager(model, torch.tensor([[0, 0, 1, 4]]))
    assert list(captured.weights) == ["0.weight"]
    alias = Function(lambda w, x: w * alias.rows * x, weights(3, 4))
    alias.rows = alias.weights[0].data[1]
    assert not any(
        x.data is not None and x.data.size == 4
        for node in record(alias, weights(4)).graph.nodes
        for x in node.inputs
    )


def test_inputs_that_are_written_to_are_reported():
    captured = record(Function(lambda x, y: x[1:].add_(y)), weights(4), weights(3))
    assert list(captured.written_inputs) == [0]


def test_half_precision_data_meets_float32_weights():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 3))
    x = weights(5, 1, 4, 4).half()
    assert record(model, x).outputs[0].dtype == torch.float16
    assert record(Function(torch.matmul, weights(4, 4)), x).outputs[0].dtype == torch.float32
