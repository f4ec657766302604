"""A capture alone, run in a plain session beside eager PyTorch."""

import copy

import numpy as np
import torch
from torch.utils import _pytree as pytree

import abele
from oracles import assert_close
from poptorch._capture import capture
from poptorch._capture.elements import to_numpy


class Function(torch.nn.Module):
    """A function of parameters, and then of inputs."""

    def __init__(self, function, *parameters):
        super().__init__()
        self.function = function
        self.weights = torch.nn.ParameterList(parameters)

    def forward(self, *inputs):
        return self.function(*self.weights, *inputs)


def tensors_of(result):
    leaves = pytree.tree_leaves(dict(result) if isinstance(result, dict) else result)
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def record(module, *inputs, training=False, **options):
    named = {f"input_{i}": x for i, x in enumerate(inputs)}
    return capture(module, lambda xs: tensors_of(module(*xs)), named, training=training, **options)


def session_of(captured):
    """It keeps the outputs and the buffers' new values, and updates nothing."""

    def store(model, value):
        (model.add_weight if value.tracked else model.add_constant)(value.name, value.fetch())

    updates, captured.updates = captured.updates, {}
    outputs, captured.outputs = captured.outputs, [*captured.outputs, *updates.values()]
    session = abele.Session(captured.model(store), threads=1)
    for y in captured.outputs:
        session.watch(y.name)
    captured.updates, captured.outputs = updates, outputs
    return session


def feeds_of(inputs):
    return {f"input_{i}": to_numpy(x) for i, x in enumerate(inputs)}


def assert_like_eager(module, *inputs, tolerance=1e-5):
    """Compares the outputs, the parameters' gradients and the buffers. Returns the capture."""
    twin = copy.deepcopy(module)
    wanted = tensors_of(twin(*(x.clone() for x in inputs)))
    captured = record(module, *inputs)
    session, feeds = session_of(captured), feeds_of(inputs)
    session.run(feeds)
    for k, (y, want) in enumerate(zip(captured.outputs, wanted, strict=True)):
        assert (y.dtype, y.tracked) == (want.dtype, want.requires_grad), f"output {k}"
        assert_close(session.read(y.name), to_numpy(want), tolerance, f"output {k}")
    for name, after in captured.buffers_after.items():
        got = (
            session.read(captured.updates[after].name)
            if after in captured.updates
            else after.fetch()
        )
        assert_close(got, to_numpy(twin.get_buffer(name)), tolerance, name)

    generator, upstream, total = torch.Generator().manual_seed(0), {}, 0
    for y, want in zip(captured.outputs, wanted, strict=True):
        if want.requires_grad:
            weight = torch.randn(want.shape, generator=generator, dtype=want.dtype)
            upstream[y.name] = upstream.get(y.name, 0) + to_numpy(weight)
            total = total + (want * weight).sum()
    if upstream:
        total.backward()
        gradients = {n: p.grad for n, p in twin.named_parameters() if p.grad is not None}
        largest = max((float(g.abs().max()) for g in gradients.values() if g.numel()), default=0)
        floor = np.nan_to_num(largest, posinf=1) / 10
        for name, got in session.gradients(feeds, gradients, upstream).items():
            assert_close(got, to_numpy(gradients[name]), 10 * tolerance, name, floor)
    return captured
