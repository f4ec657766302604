"""Checkpoints, blocks and serialized products save memory, and train as eager PyTorch does."""

import copy
from unittest import mock

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

import abele
import poptorch
from abele import _core
from poptorch_twins import Forward, assert_same_state, eager_step, quiet_options, train

ROWS, WIDTH = 256, 8


def stack(call, middle=nn.Identity):
    """`call(block, x, index)` applies each of 12 blocks."""

    def block():
        return nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), middle(), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x):
        x = self.first(x)
        for index, layer in enumerate(self.blocks):
            x = x + call(layer, x, index)
        return poptorch.identity_loss(x * x, "mean")

    torch.manual_seed(0)
    blocks = nn.ModuleList(block() for _ in range(12))
    return Forward(forward, first=nn.Linear(WIDTH, WIDTH), blocks=blocks)


def plainly(layer, x, index):
    return layer(x)


def stepped(model, *inputs, options=None):
    """Trains for two steps, and gives the bytes of the activations."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    executor = train(model, (options or quiet_options()).randomSeed(3), optimizer)
    plans, compile_types = [], _core.session_compile_types

    def noting(*arguments):
        plans.append(compile_types(*arguments))
        return plans[-1]

    with mock.patch.object(_core, "session_compile_types", noting):
        executor.compile(*inputs)
    for _ in range(2):
        executor(*inputs)
    return abele.Plan(*plans[-1][0]).activation_bytes


def rows():
    return torch.randn(ROWS, WIDTH, generator=torch.Generator().manual_seed(1))


CALLS = {
    "reentrant": lambda layer, x, _: checkpoint(layer, x, use_reentrant=True),
    "not reentrant": lambda layer, x, _: checkpoint(layer, input=x, use_reentrant=False),
    "nested": lambda layer, x, _: checkpoint(
        lambda x: checkpoint_sequential(layer, 2, x, use_reentrant=False), x, use_reentrant=True
    ),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("middle", [nn.Dropout, lambda: nn.BatchNorm1d(4 * WIDTH)])
def test_torch_checkpoints_replay_dropout_and_update_statistics_once(name, middle):
    plain, marked = stack(plainly, middle), stack(CALLS[name], middle)
    assert 3 * stepped(marked, rows()) < stepped(plain, rows())
    assert_same_state(marked, plain)


def test_eager_checkpoints_work_after_a_capture():
    model, twin = stack(CALLS["not reentrant"]), stack(CALLS["not reentrant"])
    stepped(model, rows())
    optimizer = torch.optim.SGD(twin.parameters(), lr=0.05)
    for _ in range(2):
        eager_step(twin, optimizer, rows())
    assert_same_state(model, twin)


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable` is deprecated")
@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_of_transformers(reentrant):
    from transformers import GPT2Config, GPT2Model

    def forward(self, ids):
        return poptorch.identity_loss(self.net(ids).last_hidden_state.sin(), "mean")

    torch.manual_seed(0)
    sizes = {"n_layer": 6, "n_embd": 16, "n_head": 2, "vocab_size": 10, "n_positions": 32}
    net = GPT2Model(GPT2Config(**sizes, use_cache=False, bos_token_id=0, eos_token_id=0))
    plain, marked = Forward(forward, net=net), Forward(forward, net=copy.deepcopy(net))
    marked.net.gradient_checkpointing_enable({"use_reentrant": reentrant})
    ids = torch.randint(10, (4, 32))
    assert 2 * stepped(marked, ids) < stepped(plain, ids)
    assert_same_state(marked, plain)


def recomputing(mode):
    options = quiet_options()
    options._Popart.set("autoRecomputation", mode)
    return options


def test_blocks_bound_recomputation_by_stage():
    def in_halves(layer, x, index):
        with poptorch.Block(str(index // 6), ipu_id=index // 6):
            return layer(x)

    plain, staged = stack(plainly), stack(in_halves)
    whole, half = stepped(plain, rows()), stepped(staged, rows(), options=recomputing(3))
    assert 0.2 * whole < half < 0.6 * whole
    assert half > stepped(stack(plainly), rows(), options=recomputing(1))
    assert_same_state(staged, plain)


def test_manual_checkpoints_are_all_that_is_stored():
    def every(count):
        def call(layer, x, index):
            return layer(x if index % count else poptorch.recomputationCheckpoint(x))

        return stack(call)

    plain, few, many = stack(plainly), every(6), every(2)
    sizes = [stepped(model, rows(), options=recomputing(4)) for model in (many, few)]
    assert sizes[0] < sizes[1] < stepped(plain, rows())
    assert_same_state(many, plain)
    assert_same_state(few, plain)


def test_a_serialized_product_holds_a_part_of_the_logits():
    def model(mode):
        def forward(self, x, labels):
            logits = poptorch.serializedMatMul(self.first(x), self.table, mode, 4)
            return nn.functional.cross_entropy(logits, labels)

        torch.manual_seed(0)
        table = nn.Parameter(torch.randn(WIDTH, 300))
        return Forward(forward, first=nn.Linear(WIDTH, WIDTH), table=table)

    modes, labels = poptorch.MatMulSerializationMode, torch.arange(ROWS)
    whole, pieces = model(modes.Disabled), model(modes.InputChannels)
    assert 2.5 * stepped(pieces, rows(), labels) < stepped(whole, rows(), labels)
    assert_same_state(pieces, whole)


def test_a_budget_that_cannot_be_met_is_refused_when_compiling():
    executor = train(stack(plainly), quiet_options().memoryBudget("1MiB"))
    with pytest.raises(poptorch.Error, match=r"budget is 1048576 bytes.*largest tensors"):
        executor.compile(rows())
