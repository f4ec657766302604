"""One ONNX node on torch tensors: recorded while capturing, and otherwise run at once."""

from collections.abc import Sequence
from typing import Any

import torch

import abele

from .._capture.elements import numpy_dtype, to_numpy, to_torch, torch_dtype
from .._capture.graph import OPSET, Value, add_node
from .._capture.recorder import is_capturing, recorder
from .._capture.tensor import read, wrap
from .._impl import translated_errors
from ..poptorch_core import Error


def expect_tensors(op: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, torch.Tensor):
            raise Error(
                f"poptorch.{op} must take a torch.Tensor as {name}. {type(value)} is not supported."
            )


def operands(op: str, tensors: Sequence[torch.Tensor]) -> list[Value]:
    """Their values, for a node of the capture that is about to be added."""
    graph = recorder().graph
    recorder().begin_operation(op)
    values = [read(x) for x in tensors]
    return values if torch.is_grad_enabled() else list(map(graph.without_gradient, values))


def apply(
    op: str, inputs: Sequence[torch.Tensor], attrs: dict[str, Any], count: int, effect: bool = False
) -> list[torch.Tensor]:
    """A node with an `effect` runs even if nothing reads it, and is merged with no other."""
    with translated_errors():
        if not is_capturing():
            return list(_Eager.apply(op, attrs, count, *inputs))  # type: ignore[no-untyped-call]
        outputs = recorder().graph.emit(op, operands(op, inputs), attrs, count, draws=effect)
        return [wrap(value) for value in outputs]


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, op: str, attrs: dict[str, Any], count: int, *inputs: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        model = abele.Model(OPSET)
        ctx.inputs = [f"input {i}" for i in range(len(inputs))]
        ctx.outputs = [f"output {i}" for i in range(count)]
        for name, x in zip(ctx.inputs, inputs, strict=True):
            model.add_input(name, numpy_dtype(x.dtype), x.shape)
        add_node(model, op, ctx.inputs, ctx.outputs, attrs)
        for name in ctx.outputs:
            model.add_output(name)
        ctx.session = abele.Session(model)
        ctx.save_for_backward(*inputs)
        results = ctx.session.run([to_numpy(x) for x in inputs])
        return tuple(to_torch(results[y.name]).to(torch_dtype(y.dtype)) for y in model.outputs)

    @staticmethod
    def backward(ctx: Any, *upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs = ctx.saved_tensors
        wanted = [
            x for x, needed in zip(ctx.inputs, ctx.needs_input_grad[3:], strict=True) if needed
        ]
        given = zip(ctx.outputs, upstream, strict=True)
        arriving = {name: to_numpy(dy) for name, dy in given if dy.is_floating_point()}
        with translated_errors():
            found = ctx.session.gradients([to_numpy(x) for x in inputs], wanted, arriving)
        return None, None, None, *(to_torch(found[x]) if x in found else None for x in ctx.inputs)
