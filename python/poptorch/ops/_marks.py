"""Operators that mark a tensor or a part of the model, and change no value."""

from collections.abc import Iterable, Sequence
from typing import Any, Self, TypeVar

import torch

from .._capture import mark_loss
from .._capture.recorder import is_capturing, recorder
from .._capture.tensor import read, wrap
from .._impl import require
from .._option_store import check_type
from .._structure import describe
from ..enums import MatMulSerializationMode, MultiConvPlanType, OverlapMode
from ._nodes import expect_tensors

_T = TypeVar("_T")

_CHECKPOINT = {"__recompute_output_in_backward_pass": 1}


def identity_loss(x: torch.Tensor, reduction: str) -> torch.Tensor:
    """Marks `x`, reduced by "sum", "mean" or "none", as the loss."""
    require(
        reduction in ("sum", "mean", "none"),
        f"Unsupported reduction type! It is 'sum', 'mean' or 'none', not {reduction!r}",
    )
    expect_tensors("identity_loss", x=x)
    loss = x if reduction == "none" else x.sum() if reduction == "sum" else x.mean()
    if is_capturing():
        mark_loss(loss)
    return loss


def nop(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor itself."""
    expect_tensors("nop", tensor=tensor)
    return tensor


def set_available_memory(tensor: torch.Tensor, available_memory_proportion: float) -> torch.Tensor:
    """The tensor itself. The proportion tunes an IPU, and has no effect."""
    expect_tensors("set_available_memory", tensor=tensor)
    return tensor


def _overlapped(op: str, tensors: _T, mode: OverlapMode) -> _T:
    check_type("mode", mode, OverlapMode)
    found: list[torch.Tensor] = []
    describe(tensors, found)
    if not found:
        expect_tensors(op, tensors=tensors)
    return tensors


def set_overlap_for_input(input_tensors: _T, mode: OverlapMode) -> _T:
    """The tensors themselves. Overlapping is for an IPU's transfers."""
    return _overlapped("set_overlap_for_input", input_tensors, mode)


def set_overlap_for_output(output_tensors: _T, mode: OverlapMode) -> _T:
    """The tensors themselves. Overlapping is for an IPU's transfers."""
    return _overlapped("set_overlap_for_output", output_tensors, mode)


def _stored(tensor: torch.Tensor) -> torch.Tensor:
    graph, x = recorder().graph, read(tensor)
    with graph.marked(_CHECKPOINT):
        return wrap(graph.append("Identity", [x], {}, [(x.dtype, x.shape)]).outputs[0])


def _like(given: Any, items: Iterable[torch.Tensor]) -> Any:
    return getattr(given, "_make", type(given))(items)


def recomputationCheckpoint(*tensors: Any) -> Any:
    """Gives back one tensor, one list or tuple, or a tuple of several tensors."""
    given = tensors[0] if len(tensors) == 1 else tensors
    for tensor in given if isinstance(given, (list, tuple)) else [given]:
        expect_tensors("recomputationCheckpoint", tensors=tensor)
    if not is_capturing():
        return given
    return _stored(given) if isinstance(given, torch.Tensor) else _like(given, map(_stored, given))


def serializedMatMul(
    lhs: torch.Tensor,
    rhs: torch.Tensor,
    mode: MatMulSerializationMode,
    factor: int = 0,
    keep_precision: bool = False,
) -> torch.Tensor:
    """`matmul` in `factor` pieces, with the work around it. Pieces are summed in float32."""
    expect_tensors("serializedMatMul", lhs=lhs, rhs=rhs)
    check_type("mode", mode, MatMulSerializationMode)
    check_type("factor", factor, int)
    check_type("keep_precision", keep_precision, bool)
    if mode != MatMulSerializationMode.Disabled:
        require(factor > 0, f"factor must be positive with {mode.name}, but is {factor}")
    if mode == MatMulSerializationMode.Disabled or not is_capturing():
        return torch.matmul(lhs, rhs)
    marks = {"__serialize_matmul_mode": mode.value, "__serialize_matmul_factor": factor}
    with recorder().graph.marked(marks):
        return torch.matmul(lhs, rhs)


class NameScope:
    """A context manager whose name goes before those of the tensors that are made within it."""

    def __init__(self, name: str) -> None:
        check_type("name", name, str)
        self._name = name
        self._outer: list[str] = []

    def __enter__(self) -> None:
        if is_capturing():
            graph = recorder().graph
            self._outer.append(graph.scope)
            graph.scope = f"{graph.scope}/{self._name}" if graph.scope else self._name

    def __exit__(self, *exception: object) -> None:
        if is_capturing():
            recorder().graph.scope = self._outer.pop()


class MultiConv:
    """A context manager around convolutions that an IPU ran side by side. It has no effect."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass

    def availableMemoryProportions(self, value: float | Sequence[float]) -> Self:
        """Checks the value. It has no effect."""
        for proportion in _listed(value):
            check_type("available memory proportions", proportion, float, int)
        return self

    def partialsTypes(self, value: torch.dtype | Sequence[torch.dtype]) -> Self:
        """Checks the value. It has no effect."""
        if any(dtype not in (torch.float32, torch.float16) for dtype in _listed(value)):
            raise ValueError(f"Invalid partials types {value!r}: each is torch.float or torch.half")
        return self

    def enableConvDithering(self, value: bool | Sequence[bool]) -> Self:
        """Checks the value. It has no effect."""
        for enabled in _listed(value):
            check_type("enableConvDithering", enabled, bool)
        return self

    def planType(self, value: MultiConvPlanType | None) -> Self:
        """Checks the value. It has no effect."""
        require(
            value is None or isinstance(value, MultiConvPlanType),
            f"Invalid plan type {value!r}: it is a poptorch.MultiConvPlanType",
        )
        return self

    def perConvReservedTiles(self, value: int) -> Self:
        """Checks the value. It has no effect."""
        check_type("perConvReservedTiles", value, int)
        return self

    def cycleBackOff(self, value: float) -> Self:
        """Checks the value. It has no effect."""
        check_type("cycleBackOff", value, float, int)
        return self


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, (list, tuple)) else [] if value is None else [value]
