"""`CPU`: Python in the middle of a program."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

import abele

from .._capture.elements import Array, numpy_dtype, to_numpy, to_torch
from .._capture.graph import Type
from .._capture.recorder import is_capturing, outside_capture, recorder
from .._capture.tensor import wrap
from ._nodes import expect_tensors, operands


class _Site:
    """One use of a `CPU` in a capture, whose node keeps it alive."""

    def __init__(self, function: Callable[..., Any], inputs: Sequence[Type]) -> None:
        self.number = next(_site_numbers)
        self._function = function
        self._input_types = [dtype for dtype, _ in inputs]
        with outside_capture():
            trial = function(*(torch.zeros(shape, dtype=dtype) for dtype, shape in inputs))
        self.is_one = isinstance(trial, torch.Tensor)
        self.types: list[Type] = [(y.dtype, tuple(y.shape)) for y in self._listed(trial)]
        _sites[self.number] = self

    def _listed(self, returned: Any) -> list[torch.Tensor]:
        results = [returned] if isinstance(returned, torch.Tensor) else returned
        for result in results if isinstance(results, (list, tuple)) else [results]:
            expect_tensors("CPU", result=result)
        return list(results)

    def _tensors(self, arrays: Sequence[Array]) -> list[torch.Tensor]:
        return [to_torch(x).to(dtype) for x, dtype in zip(arrays, self._input_types, strict=True)]

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        with outside_capture(), torch.no_grad():
            return [_array(y) for y in self._listed(self._function(*self._tensors(arrays)))]

    def gradients(self, arrays: Sequence[Array], upstream: Sequence[Array]) -> list[Array | None]:
        """PyTorch differentiates a second call."""
        with outside_capture(), torch.enable_grad():
            inputs = [x.requires_grad_(x.is_floating_point()) for x in self._tensors(arrays)]
            outputs = self._listed(self._function(*(x.clone() for x in inputs)))
            pairs = [(y, dy) for y, dy in zip(outputs, upstream, strict=True) if y.requires_grad]
            if pairs:
                torch.autograd.backward(
                    [y for y, _ in pairs],
                    [to_torch(dy).to(y.dtype) for y, dy in pairs],
                    inputs=[x for x in inputs if x.requires_grad],
                )
            return [None if x.grad is None else _array(x.grad) for x in inputs]


def _array(tensor: torch.Tensor) -> Array:
    return to_numpy(tensor.float() if tensor.dtype == torch.bfloat16 else tensor)


class _SiteNumber(int):
    """As a node's attribute, it ties the site's life to the capture's."""

    site: _Site


_site_numbers = itertools.count()
_sites: "weakref.WeakValueDictionary[int, _Site]" = weakref.WeakValueDictionary()

abele.register_operator(
    "Python",
    domain="ai.abele",
    shape=lambda *_, site, **__: [(numpy_dtype(t), shape) for t, shape in _sites[site].types],
    kernel=lambda *inputs, site, **_: _sites[site].run(inputs),
    gradient=lambda inputs, _, upstream, site, **__: _sites[site].gradients(inputs, upstream),
)


class CPU:
    """Wraps a callable, so that every execution of the model calls it on real tensors.

    A trial on zeros, during the capture, gives the shapes of its results.
    """

    def __init__(self, layer_to_call: Callable[..., Any], ID: str) -> None:
        self._layer_to_call = layer_to_call
        self._ID = ID

    def __call__(self, *inputs: torch.Tensor) -> Any:
        if not is_capturing():
            return self._layer_to_call(*inputs)
        for tensor in inputs:
            expect_tensors("CPU", inputs=tensor)
        values = operands(f"CPU {self._ID}", inputs)
        site = _Site(self._layer_to_call, [(x.dtype, x.shape) for x in values])
        number = _SiteNumber(site.number)
        number.site = site
        attrs = {"site": number, "__effect": 1}
        node = recorder().graph.append("ai.abele.Python", values, attrs, site.types)
        node.kept = True
        for value in node.outputs:
            value.varies = True
        results = tuple(wrap(value) for value in node.outputs)
        return results[0] if site.is_one else results
