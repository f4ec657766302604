"""Capturing a PyTorch model: running `forward` once, on tensors without storage, to record it as
ONNX nodes. It runs below autograd, where layers arrive whole, and tracks gradients itself."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import nn

import abele
from abele import _core

from .._impl import createPoptorchError
from . import autograd, modules
from .assemble import Assembly
from .dispatch import Dispatch
from .elements import Array, to_numpy
from .export import exported
from .functions import Functions
from .graph import Graph, Value, add_node
from .loss import find_loss
from .recorder import Guard, Recorder, Uncapturable, current, is_capturing, recorder
from .state import Device, State, slot_of
from .tensor import read, wrap

__all__ = [
    "Capture",
    "Value",
    "capture",
    "failed_guard",
    "mark_loss",
    "slot_of",
]

_core.register_guard()


@dataclass
class Capture:
    """`forward` for one set of input types, shapes of buffers and outcomes of guards."""

    inputs: list[Value]
    outputs: list[Value]
    written_inputs: dict[int, Value]  # the last values of inputs that were changed in place
    loss: Value | None  # a scalar
    weights: dict[str, Value]  # by first name; those that are `tracked` train
    buffers_before: dict[str, Value]
    buffers_after: dict[str, Value]  # a buffer that is rebound to another type is another value
    updates: dict[Value, Value]  # the new values of buffers and frozen weights
    guards: list[Guard]
    graph: Graph

    def model(self, store: Callable[[abele.Model, Value], None]) -> abele.Model:
        """The model to run, as written. It declares no outputs, and has the values' names.

        `store` adds each weight and buffer that it uses. A run that ends at a guard raises
        abele.NeedsDataError, and `failed_guard` then tells more.
        """
        roots = [*self.outputs, *self.written_inputs.values(), *filter(None, [self.loss])]
        roots += [*self.updates, *self.updates.values()]
        model = Assembly(self.graph.nodes, roots, lambda node: node.kept).build(self.inputs, store)
        for old, new in self.updates.items():
            inputs = [old.name, new.name]
            add_node(model, "ai.graphcore.CopyVarUpdate", inputs, [f"/updated/{old.name}"], {})
        return model

    def export(self, data: Callable[[str], Array]) -> abele.Model:
        """An ordinary model. `data` gives the elements of a weight or buffer by its name."""
        return exported(self.graph.nodes, self.inputs, self.outputs, data)


def failed_guard() -> tuple[int, bytes]:
    """The index of the guard that last ended a run on this thread, and the bytes that it found."""
    return _core.failed_guard()


def mark_loss(tensor: torch.Tensor) -> None:
    recorder().losses.append(read(tensor))


@contextmanager
def _recording(r: Recorder, module: nn.Module) -> Iterator[None]:
    if is_capturing():
        raise createPoptorchError("A wrapped model cannot be called within another one")
    validates = torch.distributions.Distribution._validate_args
    with ExitStack() as stack:
        current.recorder = r
        stack.callback(setattr, current, "recorder", None)
        torch.distributions.Distribution.set_default_validate_args(False)
        stack.callback(torch.distributions.Distribution.set_default_validate_args, validates)
        # The fused path of the transformer layers needs nested tensors.
        mha = torch.backends.mha
        stack.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
        mha.set_fastpath_enabled(False)
        stack.enter_context(modules.restored_afterwards(module))
        stack.enter_context(autograd.hooked())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch._C._AutoDispatchBelowADInplaceOrView())
        yield


def _refusal(r: Recorder) -> Exception:
    listed = "".join(f"\n  {what}, called at {where}" for what, where in r.unsupported.items())
    return createPoptorchError(f"The model uses operators that are not supported:{listed}")


def _scalar_loss(r: Recorder, outputs: list[Value]) -> Value:
    loss = find_loss(r.losses, outputs)
    if not loss.dtype.is_floating_point:
        raise createPoptorchError(f"The loss must be floating-point, but is {loss.dtype}")
    if math.prod(loss.shape) != 1:
        loss = r.graph.one("ReduceSum", loss, keepdims=0)
    (named,) = r.graph.append(
        "Identity", [r.graph.reshape(loss, ())], {}, [(loss.dtype, ())]
    ).outputs
    named.name = "loss:0"
    return named


def capture(
    module: nn.Module,
    call: Callable[[list[torch.Tensor]], Sequence[torch.Tensor]],
    inputs: dict[str, torch.Tensor],
    *,
    training: bool,
    device: Device | None = None,
    settled: Sequence[bytes] = (),
    names_modules: bool = False,
) -> Capture:
    """Record `call`, which gets stand-ins for the inputs and returns the tensors that are wanted.

    `device` gives the parameters and buffers that differ from the module's own. `settled` has the
    bytes for the first guards, as a run found them. With `names_modules`, nodes are marked with
    the path of the module that made them. The module is left as it was.
    """
    r, state = Recorder(training, settled), State(module)
    if names_modules:
        r.module_paths = {id(inner): path for path, inner in module.named_modules() if path}
    values = [
        Value(
            name,
            x.dtype,
            tuple(x.shape),
            "input",
            fetch=functools.partial(to_numpy, x),
            varies=True,
        )
        for name, x in inputs.items()
    ]
    try:
        with _recording(r, module):
            with torch._C.DisableTorchFunction():
                state.enter(device)
            stand_ins: list[torch.Tensor] = [wrap(value) for value in values]
            with Dispatch(), Functions():
                state.apply_hooks()
                outputs = [read(y) for y in call(list(stand_ins))]
                state.leave()
                last = [read(x) for x in stand_ins]
    except Exception as error:
        if r.unsupported:
            raise _refusal(r) from None
        if isinstance(error, Uncapturable):
            raise createPoptorchError(f"The model cannot be captured: {error}") from error
        raise
    if r.unsupported:
        raise _refusal(r)
    written = {i: y for i, y in enumerate(last) if y is not values[i]}
    loss = _scalar_loss(r, outputs) if training else None
    stored = (state.weights, state.before, state.after, state.updates)
    return Capture(values, outputs, written, loss, *stored, r.guards, r.graph)
