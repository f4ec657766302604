"""The loss objects of older releases. Each becomes nodes in a session's own copy of the model."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import abele
from abele import _core

from ._annotations import PIPELINE_STAGE, VIRTUAL_GRAPH
from ._enums import DataType, ReductionType
from ._errors import popart_exception
from ._graph import FLOAT, INT, INTS, STRING, TENSOR, Attribute, for_core
from ._tensor_info import onnx_code

__all__ = ["IdentityLoss", "L1Loss", "Loss", "NllLoss"]

_FIRST_OPSET_WITH_AXES_INPUT = 13
_UNREDUCED: Attribute = ("reduction", STRING, "None")


class _Appender:
    """Adds nodes that share some attributes to a model. Their outputs are named after `stem`."""

    def __init__(self, model: abele.Model, stem: str, marks: Sequence[Attribute] = ()) -> None:
        self.opset = model.opset
        self._model, self._stem, self._marks = model, stem, marks
        self._count = 0

    def __call__(self, op: str, inputs: list[str], *attributes: Attribute, id: str = "") -> str:
        domain, _, op = op.rpartition(".")
        self._count += 1
        id = id or f"{self._stem}___{op}:{self._count}"
        listed = [for_core(attribute) for attribute in (*attributes, *self._marks)]
        self._model._call(_core.model_add_node, (op, domain, None, inputs, [id], listed))
        return id


class Loss:
    """The base of the three. Its output holds one term for each sample, and is not reduced."""

    def __init__(self, inputs: list[str], output: str, reduction: ReductionType) -> None:
        self._inputs, self._output = inputs, output
        self._reduction = ReductionType(reduction)
        self._marks: dict[str, int] = {}

    def input(self, index: int) -> str:
        """The id of a tensor that the loss reads."""
        if not 0 <= index < len(self._inputs):
            raise popart_exception(f"the loss has {len(self._inputs)} inputs, and no input {index}")
        return self._inputs[index]

    def output(self, index: int = 0) -> str:
        """The id of its terms, which can be anchored."""
        if index != 0:
            raise popart_exception(f"a loss has one output, and no output {index}")
        return self._output

    def virtualGraph(self, index: int) -> None:
        """Places the loss's nodes on this IPU."""
        self._marks[VIRTUAL_GRAPH] = operator.index(index)

    def pipelineStage(self, stage: int) -> None:
        """Places the loss's nodes in this stage."""
        self._marks[PIPELINE_STAGE] = operator.index(stage)

    def _add_terms(self, add: _Appender, id: str) -> str:
        raise popart_exception("a loss is an IdentityLoss, an L1Loss or an NllLoss")

    def _samples(self, shape_of: Callable[[str], list[int]]) -> int:
        return math.prod(shape_of(self._inputs[-1]))


class IdentityLoss(Loss):
    """The tensor itself."""

    def __init__(
        self, input: str, output: str, reduction: ReductionType = ReductionType.Sum
    ) -> None:
        super().__init__([input], output, reduction)

    def _add_terms(self, add: _Appender, id: str) -> str:
        return add("ai.graphcore.IdentityLoss", self._inputs, _UNREDUCED, id=id)


class L1Loss(Loss):
    """For each index of the first axis, lambda times the sum of the sizes."""

    def __init__(
        self,
        input: str,
        output: str,
        lambda_: float | None = None,
        reduction: ReductionType = ReductionType.Sum,
        **keywords: float,
    ) -> None:
        factor = keywords.pop("lambda", lambda_)
        if factor is None or keywords:
            raise TypeError("L1Loss takes an input, an output, lambda and a reduction")
        super().__init__([input], output, reduction)
        self._lambda = float(factor)

    def getLambda(self) -> float:
        """The factor of each sum."""
        return self._lambda

    def _add_terms(self, add: _Appender, id: str) -> str:
        sizes = add("ai.graphcore.L1", self._inputs, _UNREDUCED, ("lambda", FLOAT, self._lambda))
        rows = add("Flatten", [sizes], ("axis", INT, 1))
        if add.opset < _FIRST_OPSET_WITH_AXES_INPUT:
            return add("ReduceSum", [rows], ("keepdims", INT, 0), ("axes", INTS, [1]), id=id)
        axes = add("Constant", [], ("value", TENSOR, np.array([1], np.int64)))
        return add("ReduceSum", [rows, axes], ("keepdims", INT, 0), id=id)

    def _samples(self, shape_of: Callable[[str], list[int]]) -> int:
        return math.prod(shape_of(self._inputs[0])[:1])


class NllLoss(Loss):
    """For each label, the negative logarithm of its probability."""

    def __init__(
        self,
        probabilities: str,
        labels: str,
        output: str,
        ignore_index: Any = None,
        reduction: ReductionType = ReductionType.Sum,
    ) -> None:
        if isinstance(ignore_index, ReductionType):
            ignore_index, reduction = None, ignore_index
        super().__init__([probabilities, labels], output, reduction)
        self._ignored = None if ignore_index is None else operator.index(ignore_index)

    def probsTensorId(self) -> str:
        """The id of the probabilities, whose last axis holds the classes."""
        return self._inputs[0]

    def labelTensorId(self) -> str:
        """The id of the class numbers."""
        return self._inputs[1]

    def _add_terms(self, add: _Appender, id: str) -> str:
        ignored = [] if self._ignored is None else [("ignoreIndex", INT, self._ignored)]
        return add("ai.graphcore.Nll", self._inputs, _UNREDUCED, *ignored, id=id)


def add_losses(
    model: abele.Model, losses: Sequence[Loss], shape_of: Callable[[str], list[int]]
) -> None:
    for loss in losses:
        add = _Appender(model, loss._output, [(key, INT, n) for key, n in loss._marks.items()])
        if loss._reduction == ReductionType.Mean:
            scale = ("scale", FLOAT, 1 / max(loss._samples(shape_of), 1))
            add("ai.graphcore.Scale", [loss._add_terms(add, "")], scale, id=loss._output)
        else:
            loss._add_terms(add, loss._output)


def add_total(model: abele.Model, losses: Sequence[Loss]) -> str:
    """The id of the sum of all elements of all the losses, which have been added."""
    add = _Appender(model, "finalLoss")
    sums = []
    for loss in losses:
        wide = add("Cast", [loss._output], ("to", INT, onnx_code(DataType.FLOAT)))
        sums.append(add("ReduceSum", [wide], ("keepdims", INT, 0)))
    return add("Sum", sums)
