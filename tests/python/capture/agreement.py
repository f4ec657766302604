"""Whether an operator's results, gradients and aliases are eager PyTorch's."""

import copy

import numpy as np
import torch

import abele
import poptorch
from captured import feeds_of, record, session_of, tensors_of
from oracles import assert_close
from poptorch._capture import is_capturing
from poptorch._capture.elements import to_numpy
from poptorch._capture.tensor import shadow

TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.float64: 1e-10}


def _memory(x):
    return id(shadow(x)._cell) if is_capturing() else x.untyped_storage()._cdata


class _Watched(torch.nn.Module):
    """Notes which results share memory with an operand, since a later write would reach both."""

    def __init__(self, model):
        super().__init__()
        self.model, self.shared = model, []

    def forward(self, *inputs):
        results = tensors_of(self.model(*inputs))
        operands = {_memory(x) for x in (*self.parameters(), *inputs)}
        self.shared[:] = [y.numel() > 0 and _memory(y) in operands for y in results]
        return results


def _upstream(y, k):
    return torch.randn(y.shape, generator=torch.Generator().manual_seed(k)).to(y.dtype)


def _eager(model, inputs):
    """The results, the gradients that are not zero, and the results that are aliases."""
    twin = copy.deepcopy(model)
    results = twin(*(x.clone() for x in inputs))
    pairs = [(y, _upstream(y, k)) for k, y in enumerate(results) if y.requires_grad]
    if pairs:
        torch.autograd.backward(*zip(*pairs, strict=True))
    gradients = {
        name: (torch.zeros_like(p) if p.grad is None else p.grad.to_dense().clone())
        for name, p in twin.named_parameters()
    }
    return results, gradients, twin.shared


def _differences(model, inputs):
    """The gradients of a model that is linear in its weights."""
    twin = copy.deepcopy(model).double().requires_grad_(False)

    def total():
        return sum((y * _upstream(y, k)).sum() for k, y in enumerate(twin(*inputs)))

    gradients = {name: torch.zeros_like(p) for name, p in twin.named_parameters()}
    for name, p in twin.named_parameters():
        for i in np.ndindex(p.shape):
            before = total()
            p[i] += 1
            gradients[name][i] = total() - before
    return gradients


def _gradients(captured, feeds):
    """A weight that no gradient reaches is left out."""
    upstream = {}
    for k, y in enumerate(captured.outputs):
        if y.tracked:
            part = to_numpy(_upstream(torch.empty(y.shape, dtype=y.dtype), k))
            upstream[y.name] = upstream.get(y.name, 0) + part
    names = [name for name, weight in captured.weights.items() if weight.tracked]
    while upstream and names:
        try:
            return session_of(captured).gradients(feeds, names, upstream)
        except abele.InvalidError as error:
            cause = str(error).partition("did you mean")[0]
            reached = [name for name in names if f"'{name}'" not in cause]
            if reached == names or not ("no gradient" in str(error) or "no tensor" in str(error)):
                raise
            names = reached
    return {}


def _public_values(model, inputs):
    options = poptorch.Options().showCompilationProgressBar(False)
    results = poptorch.inferenceModel(model, options)(*(x.clone() for x in inputs))
    return [to_numpy(y) for y in results]


def _values(model, inputs, captured):
    """inferenceModel narrows results to 32 bits, so a session gives the wider ones too."""
    if all(y.dtype.itemsize < 8 for y in captured.outputs) or _draws(captured):
        return _public_values(model, inputs)
    session = session_of(captured)
    session.run(feeds_of(inputs))
    wide = [session.read(y.name) for y in captured.outputs]
    if all((y == y.astype(np.int32)).all() for y in wide if y.dtype == np.int64):
        for narrow, exact in zip(_public_values(model, inputs), wide, strict=True):
            with np.errstate(over="ignore"):
                assert_close(narrow, exact.astype(narrow.dtype), 1e-6)
    return wide


def _draws(captured):
    return any(node.op.startswith(("Random", "Dropout")) for node in captured.graph.nodes)


def _compare(values, gradients, wanted, wanted_gradients, tolerance):
    for k, (got, want) in enumerate(zip(values, wanted, strict=True)):
        assert_close(got, to_numpy(want), tolerance, f"output {k}")
    for name, want in wanted_gradients.items():
        got = gradients.get(name, np.zeros(want.shape))
        assert_close(got, to_numpy(want), 10 * tolerance, f"gradient of {name}")


def assert_agrees(model, *inputs, by_differences=False):
    """Of a model that draws random numbers, only the types and shapes are compared.

    Where eager's own rounding passes the tolerance, eager in float64 decides.
    """
    model, seed = _Watched(model), torch.get_rng_state()
    wanted, wanted_gradients, shared = _eager(model, inputs)
    draws = not torch.equal(seed, torch.get_rng_state())
    if by_differences:
        wanted_gradients = _differences(model, inputs)
    captured = record(model, *inputs)
    gradients = _gradients(captured, feeds_of(inputs))
    types = [[(y.dtype, tuple(y.shape)) for y in each] for each in (captured.outputs, wanted)]
    assert types[0] == types[1], types
    values = _values(model, inputs, captured)
    assert model.shared == shared, "aliases"
    if draws and _draws(captured):
        return captured
    dtypes = {x.dtype for x in (*wanted, *inputs, *model.parameters()) if x.is_floating_point()}
    tolerance = max((TOLERANCES.get(dtype, 1e-5) for dtype in dtypes), default=0)
    try:
        _compare(values, gradients, wanted, wanted_gradients, tolerance)
    except AssertionError as error:
        wide = [x.double() if x.is_floating_point() else x for x in inputs]
        try:
            exact, exact_gradients, _ = _eager(copy.deepcopy(model).double(), wide)
            exact = [y.to(like.dtype) for y, like in zip(exact, wanted, strict=True)]
            rounded = {
                name: exact_gradients[name].to(g.dtype) for name, g in wanted_gradients.items()
            }
            _compare(values, gradients, exact, rounded, tolerance)
        except (AssertionError, RuntimeError):
            raise error from None
    return captured
