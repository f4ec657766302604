"""Compiling a capture in the session, and describing its call to the library once."""

import contextlib
from typing import Any

import torch

import abele
from abele import _core
from abele._arrays import code_of

from .._capture.elements import Array, numpy_dtype, torch_dtype
from .._logging import logger
from ..enums import OutputMode
from ..options import Options
from ..poptorch_core import Error
from .batching import Batching
from .device import Device
from .program import REPLICA_INPUT, Program, Result

_RUN, _STEP = 0, 2
_SOURCES = {0: 0, 1: 2, 2: 3}  # the abele_source of each syntheticDataMode
_RETURNED_TYPES = {torch.int64: torch.int32, torch.float64: torch.float32}
_UPDATED = "UpdatedVar___"


def _code(dtype: torch.dtype) -> int:
    return code_of(numpy_dtype(dtype))


def _source(options: Options) -> int:
    mode = options._Popart.options.get("syntheticDataMode", 0)
    if mode not in _SOURCES:
        raise Error(f"syntheticDataMode must be 0, 1 or 2, but is {mode!r}")
    return _SOURCES[mode]


def _compile(program: Program, device: Device) -> None:
    """Where a shape depends on the data, compiling has to wait for the first run."""
    inputs = program.capture.inputs
    streams = tuple((x.name, _code(x.dtype), x.shape, 0, 0, None, 0) for x in inputs)
    with contextlib.suppress(abele.NeedsDataError):
        _core.session_compile_types(device.handle, streams, _STEP if device.plan else _RUN)
    if warning := _core.session_warning(device.handle):
        logger.warning("%s", warning)


def _anchored(device: Device, options: Options, name: str, mode: OutputMode, period: int) -> Result:
    if mode == OutputMode.Default:
        mode, period = options.output_mode, options.output_return_period
    if state := device.states.get(name.removeprefix(_UPDATED)):
        dtype, shape = state.dtype, state.shape
    else:
        _, code, listed, _ = _core.session_describe(device.handle, name)
        dtype, shape = torch_dtype(_core.dtype_name(code)), tuple(listed)
    return Result(name, _RETURNED_TYPES.get(dtype, dtype), shape, mode, period)


def compile_program(
    program: Program, device: Device, options: Options, batching: Batching, times: Array
) -> None:
    """The program's capture is the one that the device has selected."""
    captured = program.capture
    mode, period = options.output_mode, options.output_return_period
    outputs = [
        Result(f"output:{i}", _RETURNED_TYPES.get(y.dtype, y.dtype), y.shape, mode, period)
        for i, y in enumerate(captured.outputs)
    ]
    written = [
        Result(y.name, captured.inputs[i].dtype, y.shape, OutputMode.All, 1)
        for i, y in program.written_inputs.items()
    ]
    anchors = [(device.name_of(x), mode, n) for x, mode, n in options.anchored_tensors.values()]
    for name in [y.name for y in outputs + written] + [anchor[0] for anchor in anchors]:
        _core.session_watch(device.handle, name, False)
    _compile(program, device)
    program.results = outputs + [_anchored(device, options, *anchor) for anchor in anchors]
    program.templates = [
        torch.empty((), dtype=y.dtype, device="cpu").expand(batching.whole_shape(y))
        for y in program.results
    ]

    def lane(y: Result) -> tuple[Any, ...]:
        count = len(batching.returned(y.mode, y.period))
        return y.name, _code(y.dtype), y.shape, count, int(y.mode), y.period

    source = _source(options)
    streams = tuple(
        (x.name, _code(x.dtype), x.shape, batching.total, source * (x.name != REPLICA_INPUT), 0)
        for x in captured.inputs
    )
    lanes = tuple(map(lane, program.results + written))
    program.loop = _core.loop_create(batching.iterations, streams, lanes, times)
