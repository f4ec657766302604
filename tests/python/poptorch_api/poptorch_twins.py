"""Small models, and eager PyTorch as the oracle of an executor."""

import copy

import torch
from torch import nn

import poptorch


def quiet_options():
    return poptorch.Options().showCompilationProgressBar(False)


class Forward(nn.Module):
    """`function(self, ...)` as a module, with these layers, parameters and buffers."""

    def __init__(self, function, **members):
        super().__init__()
        self.forward = function.__get__(self)
        for name, member in members.items():
            is_buffer = isinstance(member, torch.Tensor) and not isinstance(member, nn.Parameter)
            (self.register_buffer if is_buffer else self.__setattr__)(name, member)


class Regression(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.first = nn.Linear(4, 5)
        self.second = nn.Linear(5, 3)

    def forward(self, x, target=None):
        y = self.second(torch.tanh(self.first(x)))
        return y if target is None else (y, nn.functional.mse_loss(y, target))


def batch(rows=6, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(rows, 4, generator=generator), torch.randn(rows, 3, generator=generator)


def twins(model=None):
    model = model or Regression()
    return model, copy.deepcopy(model)


def infer(model, options=None):
    return poptorch.inferenceModel(model, options or quiet_options())


def train(model, options=None, optimizer=None):
    return poptorch.trainingModel(model, options or quiet_options(), optimizer)


def eager_step(model, optimizer, *inputs, pieces=1, mean=True, before_update=None):
    """One update from `pieces` micro-batches. The loss is the last output. Returns all outputs."""
    optimizer.zero_grad()
    outputs = [model(*part) for part in zip(*(x.chunk(pieces) for x in inputs), strict=True)]
    for output in outputs:
        loss = output[-1] if isinstance(output, tuple) else output
        (loss / pieces if mean else loss).backward()
    if before_update:
        before_update()
    optimizer.step()
    return outputs


def assert_close(got, wanted, tolerance=1e-5):
    torch.testing.assert_close(got, wanted, rtol=tolerance, atol=tolerance)


def assert_same_state(model, twin, tolerance=1e-5):
    assert_close(dict(model.state_dict()), dict(twin.state_dict()), tolerance)


class CaptureCounter:
    def __enter__(self):
        self.count = 0
        self._handle = poptorch.registerPreCompileHook(self._add)
        return self

    def _add(self):
        self.count += 1

    def __exit__(self, *exception):
        self._handle.remove()
