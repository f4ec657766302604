"""The arrays that a session reads and writes."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from abele._arrays import Array, ArrayLike
from abele._dlpack import as_array, is_array

from ._errors import popart_exception

__all__ = ["IStepIO", "IWeightsIO", "PyStepIO", "PyStepIOCallback", "PyWeightsIO"]


def dense(owner: str, id: str, given: Any, written: bool) -> Array:
    """An array's own memory. One that is only read may be anything that NumPy makes one of."""
    if isinstance(given, np.ndarray):
        array = given
    elif given is None or (written and not is_array(given)):
        raise TypeError(f"{owner} needs a NumPy or DLPack array for '{id}', but got {given!r:.80}")
    else:
        array = as_array(given)
    if not array.flags.c_contiguous:
        raise popart_exception(
            f"{owner} uses arrays in place, but the one for '{id}' is not C-contiguous; "
            "pass numpy.ascontiguousarray(array)"
        )
    return array


class IStepIO:
    """The base of what `run` takes."""

    _checks_sizes = True
    _binding: Any = None  # how the session that used it last reads it

    def enableRuntimeAsserts(self, enable: bool) -> None:
        """Without them an array may hold any number of slices, and runs go round it."""
        self._checks_sizes = bool(enable)
        self._binding = None


class PyStepIO(IStepIO):
    """Arrays by tensor id, for all the micro-batches of a run. They are used in place."""

    def __init__(self, inputs: Mapping[str, ArrayLike], outputs: Mapping[str, ArrayLike]) -> None:
        self._inputs = {id: dense("PyStepIO", id, array, False) for id, array in inputs.items()}
        self._outputs = {id: dense("PyStepIO", id, array, True) for id, array in outputs.items()}


class PyStepIOCallback(IStepIO):
    """Functions that give an array for each tensor, micro-batch and replica.

    Each array is copied at once, and then its "complete" function is called. Nothing is prefetched.
    """

    def __init__(
        self,
        input_callback: Callable[[str, bool], ArrayLike | None],
        input_complete_callback: Callable[[str], object],
        output_callback: Callable[[str], ArrayLike],
        output_complete_callback: Callable[[str], object],
    ) -> None:
        self._input, self._input_complete = input_callback, input_complete_callback
        self._output, self._output_complete = output_callback, output_complete_callback
        for function in (self._input, self._input_complete, self._output, self._output_complete):
            if not callable(function):
                raise TypeError(f"PyStepIOCallback takes functions, but got {function!r:.80}")


class IWeightsIO:
    """The base of what `readWeights` and `writeWeights` take."""

    _arrays: dict[str, Array]


class PyWeightsIO(IWeightsIO):
    """Arrays by the id of a weight. They are used in place, and unknown ids are passed over."""

    def __init__(self, weights: Mapping[str, ArrayLike]) -> None:
        self._arrays = {id: dense("PyWeightsIO", id, array, False) for id, array in weights.items()}
