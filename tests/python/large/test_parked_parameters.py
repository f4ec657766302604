"""poptorch moves a large module's tensors to mapped files, and nobody can tell."""

import copy
import io
import os

import numpy as np
import pytest
import torch

import poptorch
from abele import _spill
from peaks import MIB, growth

WIDTH, LAYERS = 1024, 10
SIZE = LAYERS * WIDTH * WIDTH * 4
X = torch.randn(2, WIDTH, generator=torch.Generator().manual_seed(0))


class Chain(torch.nn.Sequential):
    def __init__(self, layers=LAYERS):
        torch.manual_seed(0)
        super().__init__(*(torch.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(layers)))

    def forward(self, x):
        for layer in self:
            x = x + layer(x)
        return x.square().mean()


def trainer(module, options=None, **settings):
    optimizer = torch.optim.SGD(module.parameters(), lr=0.01, **settings)
    return poptorch.trainingModel(module, options, optimizer), optimizer


def eager_step(module):
    module.zero_grad()
    module(X).backward()
    torch.optim.SGD(module.parameters(), lr=0.01).step()


def assert_alike(module, twin):
    for own, other in zip(module.parameters(), twin.parameters(), strict=True):
        torch.testing.assert_close(own, other)


@pytest.fixture(scope="module", autouse=True)
def warm():
    trainer(Chain(1))[0](X)


def test_the_device_s_weights_take_the_place_of_the_host_s():
    module = Chain()
    model, _ = trainer(module)
    with growth() as added:
        model(X)
    assert added.peak < SIZE / 3


def test_downloads_and_uploads_of_a_large_model_leave_no_copy(monkeypatch):
    monkeypatch.setattr(_spill, "LARGE_STATE_BYTES", SIZE)
    module = Chain()
    model, optimizer = trainer(module, momentum=0.9)
    model(X)
    with growth() as added:
        weights, state = module.state_dict(), optimizer.state_dict()
        model.copyWeightsToDevice()
    assert added.peak < SIZE / 2
    assert added.left < 4 * MIB
    twin = Chain()
    eager_step(twin)
    torch.testing.assert_close(weights, twin.state_dict())
    torch.testing.assert_close(state["state"][5]["momentum_buffer"], twin[5].weight.grad)


@pytest.mark.parametrize("is_large", [False, True])
def test_parked_parameters_are_ordinary_tensors(monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(_spill, "LARGE_STATE_BYTES", 0)
    module, twin = Chain(5), Chain(5)
    module[2].weight.data = module[2].weight.data.T.contiguous().T
    first, address = module[0].weight, module[0].weight.data_ptr()
    model, _ = trainer(module)
    model.compile(X)
    assert module[0].weight is first and first.data_ptr() != address
    assert module[2].weight.stride() == (1, WIDTH)
    view = first.detach()[3]
    for _ in range(2):
        with torch.no_grad():
            module[1].weight.mul_(0.5)
            twin[1].weight.mul_(0.5)
        model.copyWeightsToDevice()
        assert_alike(module, twin)
        model(X)
        eager_step(twin)
        assert_alike(module, twin)
        assert torch.equal(view, first[3])
    file = io.BytesIO()
    torch.save(module.state_dict(), file)
    file.seek(0)
    torch.testing.assert_close(torch.load(file), twin.state_dict())
    assert_alike(copy.deepcopy(module), twin)
    model.destroy()
    eager_step(module)
    eager_step(twin)
    assert_alike(module, twin)


def test_a_parameter_that_something_else_sees_stays_where_it_is():
    module = Chain(5)
    given = module[2].weight.detach().numpy().copy()
    module[2].weight.data = torch.from_numpy(given)
    module[3].share_memory()
    seen = [module[0].weight.detach()[1:], module[1].weight.detach().numpy(), given]
    addresses = [p.data_ptr() for p in module.parameters()]
    model, _ = trainer(module)
    model(X)
    moved = [p.data_ptr() != old for p, old in zip(module.parameters(), addresses, strict=True)]
    assert moved == [False, False, False, False, True]
    assert torch.equal(seen[0], module[0].weight[1:])
    assert np.array_equal(seen[1], module[1].weight.detach())
    assert np.array_equal(seen[2], module[2].weight.detach())


def test_a_forked_process_has_its_own_parameters():
    module = Chain(5)
    model = poptorch.inferenceModel(module)
    model.compile(X)
    elements = module[0].weight.detach().numpy()
    if (child := os.fork()) == 0:
        elements[:] = 0
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert_alike(module, Chain(5))


def test_saveInitializersToFile_writes_the_weights_and_parks_a_small_model(tmp_path):
    module, options = Chain(2), poptorch.Options()
    options._Popart.set("saveInitializersToFile", str(tmp_path / "weights"))
    model, _ = trainer(module, options)
    address = module[0].weight.data_ptr()
    model(X)
    assert module[0].weight.data_ptr() != address
    twin = Chain(2)
    first = b"".join(p.detach().numpy().tobytes() for p in twin.parameters())
    assert (tmp_path / "weights").read_bytes() == first
    (tmp_path / "weights").write_bytes(b"")
    model(X)
    eager_step(twin)
    eager_step(twin)
    assert_alike(module, twin)


def test_a_side_file_that_cannot_be_written_is_an_error_until_it_can(tmp_path):
    options = poptorch.Options()
    options._Popart.set("saveInitializersToFile", str(tmp_path / "folder" / "weights"))
    model, _ = trainer(Chain(1), options)
    with pytest.raises(poptorch.Error, match="folder/weights"):
        model.compile(X)
    (tmp_path / "folder").mkdir()
    model.compile(X)
    assert (tmp_path / "folder" / "weights").stat().st_size == WIDTH * WIDTH * 4
