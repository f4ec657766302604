"""Calls. The session loops over the micro-batches; this picks the capture that each one needs.

A capture is for one form of the arguments, one set of buffer types and one outcome of its guards.
A guard that fails ends the loop before its micro-batch has changed anything, and the loop resumes
there with another capture.
"""

import functools
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import torch

from abele import _core

from .._arguments import Bound, CallForm, Parameters
from .._capture import failed_guard
from .._logging import logger
from .._structure import Mismatch, TensorForm
from ..options import Options
from ..poptorch_core import Error
from .batching import Batching
from .device import MAX_CAPTURES, Device
from .host import Host
from .loops import compile_program
from .program import REPLICA_INPUT, Capturer, Program
from .rebound import ReboundBuffers
from .results import Results, fresh

_RECAPTURES_BEFORE_WARNING = 8

# Captures that differ in rounding may disagree on a guard that lies on its edge.
_MAX_DISAGREEMENTS = 8


class _ShortWay(NamedTuple):
    """A call that is written as the last one was can skip binding and the choice of a capture."""

    positional_count: int
    names: tuple[str, ...]
    types: list[tuple[int, torch.dtype, torch.Size]]  # of the inputs, with their places in the call
    loop: object
    templates: list[torch.Tensor]
    build: Callable[[list[torch.Tensor]], Any]
    rebinds: bool


class Runner:
    """The captures of a compiled executor, and its calls."""

    def __init__(
        self,
        capturer: Capturer,
        parameters: Parameters,
        options: Options,
        device: Device,
        host: Host,
    ) -> None:
        self.batching = Batching(options)
        self.times = np.zeros(2 * self.batching.total)
        self.programs: list[Program] = []  # the selected one is first
        self.anchored: dict[str, torch.Tensor] = {}
        self._capturer = capturer
        self._parameters = parameters
        self._options = options
        self._device = device
        self._host = host
        self._rebound = ReboundBuffers(device, host)
        self._recaptures = 0
        self._short: _ShortWay | None = None
        first = options.Distributed.processId * self.batching.replicas
        self._replica_input = [first + torch.arange(self.batching.total) % self.batching.replicas]

    # ---- The short way: plain tensors, and nothing to do but run ----

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._short is None:
            return self._call_in_full(args, kwargs)
        count, names, types, loop, templates, build, rebinds = self._short
        if len(args) != count or (tuple(kwargs) != names if kwargs else names):
            return self._call_in_full(args, kwargs)
        addresses = []
        given = (*args, *kwargs.values()) if kwargs else args
        for position, dtype, shape in types:
            x = given[position]
            if (
                type(x) is not torch.Tensor
                or x.dtype is not dtype
                or not x.is_cpu
                or x.requires_grad
                or not x.is_contiguous()
                or x.is_neg()
                or x.shape != shape
            ):
                return self._call_in_full(args, kwargs)
            addresses.append(x.data_ptr())
        if rebinds and self._rebound.changed():
            return self._call_in_full(args, kwargs)
        outputs = fresh(templates, addresses)
        total = self.batching.total
        try:
            reached = _core.loop_run(self._device.handle, loop, addresses, 0, total)
        finally:
            if rebinds:
                self._rebound.download()
        if reached < total:
            return self._call_in_full(args, kwargs, (reached, outputs))
        return build(outputs)

    def _find_short_way(self, bound: Bound) -> None:
        program = self.programs[0]
        positions = program.form.plain_positions(bound)
        if (
            positions is None
            or (self._rebound and program.buffers_after != program.buffers_before)
            or self.batching.shares_inputs
            or self._capturer.groupings
            or self._options.anchored_tensors
            or program.written_inputs
        ):
            return
        types = [(position, form.dtype, form.shape) for position, form in positions]
        is_one = isinstance(program.output_form, TensorForm) and not program.passed_through
        build = (lambda outputs: outputs[0]) if is_one else program.build_outputs
        self._short = _ShortWay(
            bound.given_count,
            bound.given_names,
            types,
            program.loop,
            program.templates,
            build,
            bool(self._rebound),
        )

    def forget_short_way(self) -> None:
        """For when the session or the types of the buffers may have changed."""
        self._short = None

    # ---- The whole way ----

    def compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        form, given = self._match(self._parameters.bind(args, kwargs))
        self._choose(form, given, self._dense(form, given), 0, ())

    def _call_in_full(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        stopped: tuple[int, list[torch.Tensor]] | None = None,
    ) -> Any:
        """`stopped` says where a guard ended the short way, and has its outputs so far."""
        self._short = None
        bound = self._parameters.bind(args, kwargs)
        form, given = self._match(bound)
        dense = self._dense(form, given)
        results = Results(self.batching, dense)
        self._rebound.upload_resets()
        try:
            self._run(form, given, dense, results, stopped)
        finally:
            self._rebound.download()
        program, tensors = results.gather()
        for index, written in results.written.items():
            self.batching.write_back(given[index], written)
        count = len(program.capture.outputs)
        self.anchored = dict(zip(self._options.anchored_tensors, tensors[count:], strict=True))
        self._find_short_way(bound)
        return program.build_outputs(tensors[:count])

    def _run(
        self,
        form: CallForm,
        given: list[torch.Tensor],
        dense: list[torch.Tensor],
        results: Results,
        stopped: tuple[int, list[torch.Tensor]] | None,
    ) -> None:
        total, replicas = self.batching.total, self.batching.replicas
        at, disagreements = 0, 0
        settled: list[bytes] = []
        if stopped:
            at, settled = stopped[0], self._found(self.programs[0], given, dense, stopped[0])
            results.adopt(self.programs[0], stopped[1], at)
        while at < total:
            program = self._choose(form, given, dense, at, settled)
            retypes = program.buffers_after != program.buffers_before
            end = at - at % replicas + replicas if retypes else total
            addresses = results.addresses(program)
            reached = _core.loop_run(self._device.handle, program.loop, addresses, at, end)
            results.note(program, at, reached)
            if reached == end:
                self._device.buffer_types = dict(program.buffers_after)
            found = [] if reached == end else self._found(program, given, dense, reached)
            disagreements = 0 if reached > at else disagreements + (len(found) <= len(settled))
            if disagreements > _MAX_DISAGREEMENTS:
                source = program.capture.guards[len(found) - 1].source
                raise Error(
                    f"the value that {source} reads changes from run to run on the same data"
                )
            at, settled = reached, found

    def _found(
        self, program: Program, given: list[torch.Tensor], dense: list[torch.Tensor], at: int
    ) -> list[bytes]:
        """The values of the guards, at least up to the one that micro-batch `at` has failed."""
        guards = program.capture.guards
        if self._device.ranks.stages == 1:
            index, found = failed_guard()
            return [*(guard.data for guard in guards[:index]), found]
        # Only one stage has seen the value, so all work it out by capturing again.
        own = self._capture(program.form, given, dense, at, ()).capture.guards
        same = len(
            list(takewhile(bool, (a.data == b.data for a, b in zip(own, guards, strict=False))))
        )
        return [guard.data for guard in own[: same + 1]]

    def _match(self, bound: Bound) -> tuple[CallForm, list[torch.Tensor]]:
        """The form of the arguments, which is an earlier one if it can be, and their tensors."""
        for form in dict.fromkeys(program.form for program in self.programs):
            try:
                return form, form.collect(bound)
            except Mismatch as mismatch:
                if not self._options.allow_recompilation:
                    raise Error(
                        f"{mismatch} (the model was compiled for the first call's arguments; "
                        "Options.allowRecompilation() compiles it for others too)"
                    ) from None
        form = CallForm(self._parameters, bound)
        given = form.collect(bound)
        self.batching.check(given, form.labels)
        if form.has_dict:
            self.batching.warn_once("Dicts as inputs are matched by key, and must keep their keys.")
        return form, given

    def _dense(self, form: CallForm, given: list[torch.Tensor]) -> list[torch.Tensor]:
        dense = list(map(self.batching.dense, given, form.labels))
        return dense + self._replica_input if self._capturer.groupings else dense

    # ---- The cache of captures ----

    def _choose(
        self,
        form: CallForm,
        given: list[torch.Tensor],
        dense: list[torch.Tensor],
        at: int,
        settled: Sequence[bytes],
    ) -> Program:
        """Selects a capture for micro-batch `at`, whose first guards find what is `settled`."""
        types = self._device.buffer_types
        suited = (
            program
            for program in self.programs
            if program.form is form and program.buffers_before == types
            if program.agrees_with(settled)
        )
        program = next(suited, None) or self._capture(form, given, dense, at, settled)
        self.select(program)
        return program

    def select(self, program: Program) -> None:
        if self._device.has(program.capture):
            self._device.select(program.capture)
        else:
            self._add(program)
        self.programs = [program, *(other for other in self.programs if other is not program)]
        while len(self.programs) > MAX_CAPTURES:
            self._device.drop(self.programs.pop().capture)

    def _add(self, program: Program) -> None:
        try:
            with self._host.untouched():
                self._device.select(program.capture)
            compile_program(program, self._device, self._options, self.batching, self.times)
        except BaseException:
            if self.programs and self.programs[0] is not program:
                self._device.select(self.programs[0].capture)
                self._device.drop(program.capture)
            raise

    def _capture(
        self,
        form: CallForm,
        given: list[torch.Tensor],
        dense: list[torch.Tensor],
        at: int,
        settled: Sequence[bytes],
    ) -> Program:
        first = "input/0" if "input" in self._host.slots else "input"
        names = [f"input/{i}" if i else first for i in range(len(given))] + [REPLICA_INPUT]
        shapes = [*map(self.batching.slice_shape, given), (1,)]
        inputs = {
            name: self.batching.micro_batch(tensor, shape, at)
            for name, shape, tensor in zip(names, shapes, dense, strict=False)
        }
        values = functools.partial(self._device.stored, replica=at % self.batching.replicas)
        self._rebound.download()
        with self._host.untouched():
            program = self._capturer.capture(form, inputs, values, settled)
            self._rebound.add(program.rebound)
        self._recaptures += bool(settled)
        if settled and self._recaptures == _RECAPTURES_BEFORE_WARNING:
            logger.warning(
                "forward has been captured %d more times, because %s reads a value that changes "
                "with the data. torch.where or poptorch.cond would keep it in the graph.",
                self._recaptures,
                self.programs[0].capture.guards[len(settled) - 1].source,
            )
        return program
