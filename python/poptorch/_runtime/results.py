"""The tensors that a call returns, while one capture or several fill them."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch

from ..enums import OutputMode
from ..poptorch_core import Error
from .batching import Batching
from .program import Program


def _refuse_backward(*args: Any, **kwargs: Any) -> NoReturn:
    raise Error(
        "backward() cannot be called explicitly on outputs of a PopTorch model. A call to a "
        "trainingModel makes the backward pass and the update itself."
    )


# The second keeps the first out of pickles, which then load without poptorch.
_ATTRIBUTES = {"backward": _refuse_backward, "__getstate__": type(None)}


def fresh(templates: Sequence[torch.Tensor], addresses: list[int]) -> list[torch.Tensor]:
    """New dense tensors of these types and shapes, whose addresses are appended."""
    tensors = []
    for template in templates:
        tensor = torch.empty_like(template, memory_format=torch.contiguous_format)
        tensor.__dict__ = _ATTRIBUTES.copy()
        tensors.append(tensor)
        addresses.append(tensor.data_ptr())
    return tensors


def _layout(program: Program) -> object:
    return tuple(result[1:] for result in program.results)


class Results:
    """Captures whose results have the same types and shapes fill the same tensors."""

    def __init__(self, batching: Batching, inputs: list[torch.Tensor]) -> None:
        self.written: dict[int, torch.Tensor] = {}  # the inputs that were changed in place
        self._batching = batching
        self._inputs = inputs
        self._tensors: dict[object, list[torch.Tensor]] = {}
        self._makers: list[Program] = []  # of each micro-batch so far

    def adopt(self, program: Program, tensors: list[torch.Tensor], reached: int) -> None:
        self._tensors[_layout(program)] = tensors
        self.note(program, 0, reached)

    def note(self, program: Program, start: int, end: int) -> None:
        self._makers += [program] * (end - start)

    def addresses(self, program: Program) -> list[int]:
        layout = _layout(program)
        if layout not in self._tensors:
            self._tensors[layout] = fresh(program.templates, [])
        for index in program.written_inputs.keys() - self.written.keys():
            self.written[index] = self._inputs[index].clone()
        written = [self.written[index] for index in program.written_inputs]
        return [x.data_ptr() for x in (*self._inputs, *self._tensors[layout], *written)]

    def gather(self) -> tuple[Program, list[torch.Tensor]]:
        """The capture of the last micro-batch, and its results for the whole call."""
        last = self._makers[-1]
        if len(self._tensors) == 1:
            return last, self._tensors[_layout(last)]
        return last, [self._joined(last, i) for i in range(len(last.results))]

    def _joined(self, last: Program, index: int) -> torch.Tensor:
        """A result that has as many rows as the data of each micro-batch decides."""
        result = last.results[index]
        returned = self._batching.returned(result.mode, result.period)
        makers = [self._makers[n] for n in returned]
        layouts = set(map(_layout, self._makers if result.mode == OutputMode.Sum else makers))
        if len(layouts) == 1:
            return self._tensors[layouts.pop()][index]
        parts = []
        for slot, maker in enumerate(makers):
            own = maker.results[index] if len(maker.results) == len(last.results) else None
            if not own or own.shape[1:] != result.shape[1:] or result.mode == OutputMode.Sum:
                raise Error(
                    f"the micro-batches of this call returned results of different shapes, which "
                    f"OutputMode.{result.mode.name} cannot put together"
                )
            whole = self._tensors[_layout(maker)][index]
            parts.append(whole.view(len(returned), *(own.shape or (1,)))[slot])
        return torch.cat(parts)
