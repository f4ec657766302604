"""The executable cache, and the programs in an executor's file."""

import pytest
import torch
from torch import nn

import abele
import poptorch
from abele import _core
from poptorch_twins import quiet_options, train

X = torch.linspace(-1, 1, 24).reshape(6, 4)


class Net(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.layers = nn.Sequential(nn.Linear(4, 64), nn.BatchNorm1d(64), nn.Linear(64, 1))

    def forward(self, x):
        return poptorch.identity_loss(self.layers(x) ** 2, "mean")


@pytest.fixture
def plans(monkeypatch):
    """The plan of each program that is compiled or loaded."""
    seen, compile_types = [], _core.session_compile_types

    def spy(*arguments):
        result = compile_types(*arguments)
        seen.append(abele.Plan(*result[0]))
        return result

    monkeypatch.setattr(_core, "session_compile_types", spy)
    return seen


def losses(executor):
    return [executor(X).item() for _ in range(3)]


def test_other_weights_run_on_the_cached_program(tmp_path, monkeypatch, plans):
    plain = losses(train(Net(1)))
    losses(train(Net(0), quiet_options().enableExecutableCaching(tmp_path)))
    monkeypatch.setenv("POPTORCH_CACHE_DIR", str(tmp_path))
    assert losses(train(Net(1))) == plain
    assert [plan.from_cache for plan in plans] == [False, False, True]


@pytest.mark.parametrize("offline", [False, True])
def test_a_file_holds_the_compiled_program(tmp_path, plans, offline):
    path, options = tmp_path / "saved", quiet_options()
    train(Net(), options.useOfflineIpuTarget() if offline else options).compileAndExport(path, X)
    plain, other = losses(train(Net())), train(Net())
    plans.clear()
    other.loadExecutable(path)
    assert losses(other) == losses(poptorch.load(path)) == plain
    assert [plan.from_cache for plan in plans] == [True, True]
    whole = path.read_bytes()
    path.write_bytes(whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:])
    with pytest.raises(poptorch.Error, match="damaged"):
        poptorch.load(path)


def test_moments_of_float16_take_half_the_bytes(plans):
    for dtype in (torch.float32, torch.float16):
        net = nn.Linear(4, 64, bias=False)
        model = Net()
        model.layers = net
        types = {f"{order}_order_momentum_accum_type": dtype for order in ("first", "second")}
        train(model, optimizer=poptorch.optim.AdamW(net.parameters(), **types)).compile(X)
    assert plans[0].optimizer_bytes - plans[1].optimizer_bytes == 2 * 2 * 256
