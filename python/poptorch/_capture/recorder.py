"""What one capture has recorded so far, and how Python's reads of values are answered."""

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

import abele

from ..poptorch_core import capturing
from .assemble import GUARD, add_plainly
from .elements import Array, numpy_dtype
from .graph import OPSET, Graph, Value, cone

if TYPE_CHECKING:
    from .tensor import Cell, Traced

_LIBRARIES = tuple(
    os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__))
)

# Beside what is asked for, a read keeps its latest values, for later reads to start at.
_KEPT_VALUES, _KEPT_ELEMENTS = 64, 1 << 22

NO_DATA = "this tensor stood for a value while a model was captured, and has no data"


def user_line() -> str:
    """The innermost line that is neither PyTorch's nor this package's."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith((*_LIBRARIES, "<frozen")):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _running_module(paths: dict[int, str]) -> str:
    """The path of the innermost of these modules that has a method under way, or ""."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        is_method = frame.f_code.co_varnames[:1] == ("self",)
        if is_method and (path := paths.get(id(frame.f_locals.get("self")))):
            return path
        frame = frame.f_back
    return ""


@dataclass(frozen=True)
class Guard:
    """The bytes of a value that Python read, which the model checks, and the line that read it."""

    data: bytes
    source: str


class Uncapturable(Exception):
    """The model does something that cannot be recorded."""


class Recorder:
    def __init__(self, training: bool, settled: Sequence[bytes]) -> None:
        self.graph = Graph()
        self.training = training
        self.module_paths: dict[int, str] | None = None  # by id, if nodes are marked with them
        # Within a branch of `cond`: the outer cells that it has written, with their old values.
        self.branch: dict[Cell, Value] | None = None
        self.guards: list[Guard] = []
        self.losses: list[Value] = []
        self.unsupported: dict[str, str] = {}  # what, and where it was first met
        self.unknown: set[Value] = set()  # values that cannot be computed while capturing
        # The stand-ins of ordinary tensors, by their id and by their storage.
        self.shadows: dict[int, tuple[torch.Tensor, Traced]] = {}
        self.storages: dict[int, tuple[torch.Tensor, Traced]] = {}
        self._settled = settled
        self._seen: dict[Value, Array] = {}
        self._guarded: set[Value] = set()

    def begin_operation(self, name: str) -> None:
        """Note where in the user's code the next nodes come from."""
        graph, line = self.graph, user_line()
        graph.label = f"{name} at {line}"
        if self.module_paths is not None:
            place = _running_module(self.module_paths) or f"{name} at {os.path.basename(line)}"
            graph.layer = f"{graph.scope}/{place}" if graph.scope else place

    def peek(self, value: Value) -> Array:
        """The elements of a value for the data at hand, with no guard."""
        if value.data is not None:
            return value.data
        if value not in self._seen:
            self._seen.update({value: value.fetch()} if value.fetch else self._compute(value))
        return self._seen[value]

    def read(self, value: Value) -> Array:
        """The same, and the model checks that it is what later runs find too."""
        if not value.varies or value in self._guarded:
            return self.peek(value)
        index = len(self.guards)
        if index < len(self._settled):
            data = np.frombuffer(self._settled[index], numpy_dtype(value.dtype))
            self._seen[value] = data.reshape(value.shape)
        array = self.peek(value)
        attrs = {"index": index, "value": array, "__effect": 1}
        self.graph.append(GUARD, [value], attrs, [(torch.bool, (0,))]).kept = True
        self.guards.append(Guard(array.tobytes(), user_line()))
        self._guarded.add(value)
        return array

    def _compute(self, wanted: Value) -> dict[Value, Array]:
        nodes = cone([wanted], self._seen.__contains__)
        made = dict.fromkeys(y for node in nodes for y in node.outputs)
        if not self.unknown.isdisjoint(made):
            raise Uncapturable(f"{user_line()} reads a value that is not known while capturing")
        model, feeds = abele.Model(OPSET), {}
        for x in dict.fromkeys(x for node in nodes for x in node.inputs if x and x not in made):
            if x.data is not None:
                model.add_constant(x.name, x.data)
            else:
                model.add_input(x.name, numpy_dtype(x.dtype), x.shape)
                feeds[x.name] = x.fetch() if x.fetch else self._seen[x]
        for node in nodes:
            add_plainly(model, node)
        session = abele.Session(model, seed=len(self._seen))
        latest = [y for y in list(made)[-_KEPT_VALUES:] if np.prod(y.shape) <= _KEPT_ELEMENTS]
        kept = [wanted, *(y for y in latest if y not in self._seen)]
        for y in kept:
            session.watch(y.name)
        session.run(feeds)
        return {y: session.read(y.name).astype(numpy_dtype(y.dtype), copy=False) for y in kept}


class _Current(threading.local):
    recorder: Recorder | None = None


current: Any = _Current()


def recorder() -> Recorder:
    active: Recorder | None = current.recorder
    if active is None:
        raise RuntimeError(NO_DATA)
    return active


def is_capturing() -> bool:
    return current.recorder is not None


@contextmanager
def outside_capture() -> Iterator[None]:
    """Real tensors, even if this thread is in the middle of a capture."""
    active, current.recorder = current.recorder, None
    try:
        with capturing(None), torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            yield
    finally:
        current.recorder = active
