"""One capture of `forward`, with the forms of its arguments and results."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from .._arguments import CallForm
from .._blocks import Block
from .._capture import Capture, Value, capture
from .._capture.graph import Type
from .._capture.state import Device as Values
from .._capture.tensor import Traced, read
from .._hooks import compile_hooks
from .._structure import Form, describe
from ..enums import OutputMode, ReductionType
from ..options import Options
from ..poptorch_core import Error, capturing
from .host import Slot, find_slots
from .reports import names_modules
from .strided_groups import StridedGroups

REPLICA_INPUT = "replica:0"

# As in DistributedDataParallel, the first replica's statistics are the ones that count.
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


class Result(NamedTuple):
    """A tensor that a call copies out of the session."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]  # for one micro-batch
    mode: OutputMode
    period: int


@dataclass(eq=False)
class Program:
    form: CallForm
    capture: Capture
    output_form: Form
    passed_through: dict[int, torch.Tensor]  # host tensors among the outputs, by their positions
    rebound: dict[str, Slot]
    buffers_before: dict[str, Type]
    buffers_after: dict[str, Type]

    # Set when it is first compiled. The results are the outputs, and then the anchored tensors.
    results: list[Result] = field(default_factory=list)
    templates: list[torch.Tensor] = field(default_factory=list)  # of a whole call's results
    loop: object = None

    @property
    def written_inputs(self) -> dict[int, Value]:
        """The inputs whose elements `forward` changes in place, with their last values."""
        inputs, written = self.capture.inputs, self.capture.written_inputs
        return {i: y for i, y in written.items() if y.shape == inputs[i].shape}

    def agrees_with(self, settled: Sequence[bytes]) -> bool:
        return [guard.data for guard in self.capture.guards[: len(settled)]] == list(settled)

    def build_outputs(self, tensors: Sequence[torch.Tensor]) -> Any:
        listed = list(tensors)
        for position, tensor in self.passed_through.items():
            listed.insert(position, tensor)
        return self.output_form.build(iter(listed))


class Capturer:
    """Captures one module, as often as is needed, as it was when it was first captured."""

    def __init__(
        self,
        module: torch.nn.Module,
        options: Options,
        trains: bool,
        groupings: Mapping[str, list[int]],
    ) -> None:
        self.groupings = groupings  # for parameters whose dim 0 indexes groups of replicas
        self._module = module
        self._options = options
        self._trains = trains
        self._modes = [(layer, layer.training) for layer in module.modules()]
        self._trained = [(x, x.requires_grad) for x in module.parameters()]

    def capture(
        self,
        form: CallForm,
        inputs: dict[str, torch.Tensor],
        values: Values,
        settled: Sequence[bytes],
    ) -> Program:
        """`inputs` are those of one micro-batch."""
        found: list[Any] = []

        def call(stand_ins: list[torch.Tensor]) -> list[torch.Tensor]:
            before = {name: slot.get() for name, slot in find_slots(self._module).items()}
            strided = self._options._Popart.options.get("groupNormStridedChannelGrouping")
            with (
                self._grouped(stand_ins.pop() if self.groupings else None),
                StridedGroups() if strided else contextlib.nullcontext(),
            ):
                args, kwargs = form.build(stand_ins)
                returned = self._module(*args, **kwargs)
            tensors: list[torch.Tensor] = []
            output_form = describe(returned, tensors)
            passed = {i: x for i, x in enumerate(tensors) if _is_untouched_host_tensor(x)}
            slots = find_slots(self._module)
            rebound = {name for name, slot in slots.items() if slot.get() is not before.get(name)}
            found.extend((output_form, passed, slots, rebound))
            return [x for i, x in enumerate(tensors) if i not in passed]

        with (
            compile_hooks(),
            self._in_first_modes(),
            self._frozen_as_at_first(),
            capturing(self._options),
        ):
            Block.useAutoId()
            captured = capture(
                self._module,
                call,
                inputs,
                training=self._trains,
                device=values,
                settled=settled,
                names_modules=names_modules(self._options),
            )
        output_form, passed, slots, rebound = found
        for position in passed:
            warnings.warn(
                f"Output expected to be computed by the model, but tensor {position} of the "
                "results is a host tensor. It is returned as it is, without batching.",
                stacklevel=2,
            )
        before, after = (
            {name: (value.dtype, value.shape) for name, value in buffers.items()}
            for buffers in (captured.buffers_before, captured.buffers_after)
        )
        rebound |= {name for name in after if after[name] != before.get(name)}
        self._check_broadcasting(captured, rebound)
        changed = {name: slots[name] for name in sorted(rebound) if name in after or name in before}
        return Program(form, captured, output_form, passed, changed, before, after)

    @contextlib.contextmanager
    def _in_first_modes(self) -> Iterator[None]:
        """A later `eval()`, meant for another executor, must not change a recapture."""
        changed = [(layer, mode) for layer, mode in self._modes if layer.training != mode]
        for layer, mode in changed:
            layer.training = mode
        try:
            yield
        finally:
            for layer, mode in changed:
                layer.training = not mode

    @contextlib.contextmanager
    def _frozen_as_at_first(self) -> Iterator[None]:
        """Likewise for `requires_grad`, which `forward` itself may set too."""
        present = [(x, x.requires_grad) for x, _ in self._trained]
        _set_requires_grad(self._trained)
        try:
            yield
        finally:
            _set_requires_grad(present)

    @contextlib.contextmanager
    def _grouped(self, replica: torch.Tensor | None) -> Iterator[None]:
        """Shows `forward` the replica's own slice of each grouped parameter."""
        reduction = self._options.Training.accumulation_and_replication_reduction_type
        for name, groups in self.groupings.items():
            assert replica is not None
            whole: Any = self._module._parameters[name]
            own = whole.index_select(0, torch.tensor(groups).index_select(0, replica)).squeeze(0)
            if self._trains and reduction == ReductionType.Mean:
                # The session divides by all replicas, but the mean is over those of one group.
                own = own.detach() + (own - own.detach()) * len(whole)
            vars(self._module)[name] = own
        try:
            yield
        finally:
            for name in self.groupings:
                del vars(self._module)[name]

    def _check_broadcasting(self, captured: Capture, rebound: set[str]) -> None:
        if self._options.replication_factor == 1 or not self._options.broadcast_buffers:
            return
        for name, value in captured.buffers_after.items():
            if value in captured.updates and name not in rebound and not name.endswith(_STATISTICS):
                raise Error(
                    f"forward changes the buffer {name}, and broadcasting buffers among replicas "
                    "is not supported. To give each replica its own, call "
                    "Options.broadcastBuffers(False)."
                )


def _set_requires_grad(flags: Sequence[tuple[torch.Tensor, bool]]) -> None:
    for parameter, wanted in flags:
        if parameter.requires_grad != wanted:
            parameter.requires_grad_(wanted)


def _is_untouched_host_tensor(tensor: torch.Tensor) -> bool:
    return type(tensor) is not Traced and read(tensor).kind == "constant"
