"""Tensors without storage. Each is a view of a cell that holds a value of the graph, and a write in
place gives the cell a new value."""

import math
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils.hooks import RemovableHandle

from . import strides
from .elements import Array, to_numpy, to_torch
from .graph import Backward, Graph, Value
from .recorder import (
    NO_DATA,
    Recorder,
    Uncapturable,
    is_capturing,
    outside_capture,
    recorder,
    user_line,
)
from .strides import Layout

_Hook = Callable[[torch.Tensor], Any]


class _Hooked(NamedTuple):
    """The gradient of `value` passes through the hooks, and goes to `plain`."""

    value: Value
    plain: Value
    hooks: list[_Hook]


class _HookHandle(RemovableHandle):
    """`graph` is the one whose gradients the hook has changed, if it has."""

    _graph: "weakref.ref[Graph] | None" = None  # a pickle leaves it out

    def __init__(self, graph: Graph | None) -> None:
        super().__init__(OrderedDict())
        self._graph = weakref.ref(graph) if graph else None

    def remove(self) -> None:
        if self._graph and is_capturing() and self._graph() is recorder().graph:
            raise Uncapturable(f"{user_line()} removes a gradient hook that forward has registered")


class Cell:
    """The memory that views share."""

    __slots__ = ("branch", "elements", "graph", "hooked", "used", "value")

    def __init__(self, value: Value) -> None:
        self.graph: Graph = recorder().graph
        self.value = value
        self.used: Value | None = None  # its value when it was last read with gradients on
        self.hooked: _Hooked | None = None
        self.branch = recorder().branch  # in which it was made
        self.elements: torch.Tensor | None = None  # once it is used after its capture

    def assign(self, value: Value) -> None:
        """A branch of `cond` learns of it, unless the cell is the branch's own."""
        branch = recorder().branch
        if branch is not None and branch is not self.branch:
            branch.setdefault(self, self.value)
        self.value = value


class Traced(torch.Tensor):
    """What `forward` sees in place of a tensor. No gradient passes one that is `_detached`."""

    _cell: Cell
    _layout: Layout
    _detached: bool
    _cached: tuple[Value, Value] | None  # the cell's value, and this view of it

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: Any, cell: Cell, layout: Layout, detached: bool = False) -> "Traced":
        shape, steps, offset = layout
        self: Traced = torch.Tensor._make_wrapper_subclass(
            cls, shape, steps, offset, dtype=cell.value.dtype
        )
        self._cell, self._layout, self._detached, self._cached = cell, layout, detached, None
        # A kernel that reads memory then raises, where it would crash.
        torch._C._set_throw_on_mutable_data_ptr(self)
        return self

    def __init__(self, *_: Any) -> None:
        pass

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if is_capturing():
            raise Uncapturable(f"{user_line()} calls {func} where the capture cannot see it")
        args, kwargs = pytree.tree_map_only(Traced, _left_behind, (args, kwargs or {}))
        return func(*args, **kwargs)

    @property
    def requires_grad(self) -> bool:
        return (self._cell.value.tracked and not self._detached) or bool(super().requires_grad)

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.requires_grad_(wanted)

    @property
    def data(self) -> torch.Tensor:
        x = shadow(self)
        return Traced(x._cell, x._layout, True)

    @data.setter
    def data(self, other: torch.Tensor) -> None:
        set_data(self, other)

    def register_hook(self, hook: _Hook) -> Any:
        x = shadow(self)
        if type(x._cell) is not Cell or x._layout != strides.dense(x._cell.value.shape):
            raise Uncapturable(f"{user_line()} puts a gradient hook on a view")
        before = x._cell.value
        apply_hook(x, hook)
        return _HookHandle(None if x._cell.value is before else x._cell.graph)

    def retain_grad(self) -> None:
        """Gradients stay on the device."""

    def tolist(self) -> Any:
        if not is_capturing():
            return _left_behind(self).tolist()
        return recorder().read(read(self)).tolist()

    def numpy(self, *, force: bool = False) -> Array:
        array = np.array(recorder().read(read(self)))
        array.flags.writeable = False  # a write would be lost
        return array

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any:
        return np.array(recorder().read(read(self))).__dlpack__(*args, **kwargs)

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return wrap(recorder().graph.without_gradient(read(self)))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return to_torch, (recorder().read(read(self)),)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        # What is printed changes no result, so it takes no guard.
        try:
            shown = to_torch(recorder().peek(read(self.data)))
        except (RuntimeError, Uncapturable):
            return f"tensor(..., size={self._layout.shape}, dtype={self._cell.value.dtype})"
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            return repr(shown)

    def __format__(self, spec: str) -> str:
        if self.dim():
            return repr(self)
        return format(recorder().peek(read(self.data)).item(), spec)

    def data_ptr(self) -> int:
        """Equal for tensors that begin at one element, but no address."""
        return id(self._cell) * 2**20 + self._layout.offset * self.element_size()


def _left_behind(x: Traced) -> torch.Tensor:
    """The ordinary tensor for a constant that outlived its capture, as in an `lru_cache`."""
    cell = x._cell
    if cell.value.varies:
        raise RuntimeError(NO_DATA)
    with outside_capture():
        if cell.elements is None:
            with torch.inference_mode(False):
                cell.elements = to_torch(Recorder(False, ()).peek(cell.value)).contiguous()
        return cell.elements.as_strided(*x._layout)


def wrap(value: Value) -> Traced:
    return Traced(Cell(value), strides.dense(value.shape))


def view(x: Traced, layout: Layout) -> Traced:
    return Traced(x._cell, layout, x._detached or not torch.is_grad_enabled())


def shadow(tensor: torch.Tensor) -> Traced:
    """The stand-in of any tensor. An ordinary one that is no weight or buffer is a constant."""
    r = recorder()
    if type(tensor) is Traced:
        if tensor._cell.graph is r.graph:
            return tensor
        if tensor._cell.value.varies:
            raise Uncapturable(f"{user_line()} uses a tensor that an earlier capture left behind")
        return shadow(_left_behind(tensor))
    if hasattr(tensor, "_materialize"):
        return shadow(tensor._materialize())
    if id(tensor) not in r.shadows:
        r.shadows[id(tensor)] = tensor, _alias_or_constant(tensor)
    return r.shadows[id(tensor)][1]


def _storage_key(tensor: torch.Tensor) -> int:
    with torch._C.DisableTorchFunction():
        return int(tensor.untyped_storage()._cdata)


def adopt(tensor: torch.Tensor, stand_in: Traced) -> None:
    """Make a stand-in that of an ordinary tensor, and of the views of it that exist."""
    r = recorder()
    r.shadows[id(tensor)] = tensor, stand_in
    with torch._C.DisableTorchFunction():
        if tensor.is_contiguous() and tensor.numel() and tensor.shape == stand_in.shape:
            r.storages.setdefault(_storage_key(tensor), (tensor, stand_in))


def _alias_or_constant(tensor: torch.Tensor) -> Traced:
    r = recorder()
    array = to_numpy(tensor)
    owner, stand_in = r.storages.get(_storage_key(tensor), (None, None))
    with torch._C.DisableTorchFunction():
        if owner is not None and stand_in is not None and owner.dtype == tensor.dtype:
            offset = int(tensor.storage_offset() - owner.storage_offset())
            span = sum(
                (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
            )
            if 0 <= offset <= offset + span < owner.numel():
                layout = Layout(tuple(tensor.shape), tensor.stride(), offset)
                return Traced(stand_in._cell, layout, not tensor.requires_grad)
    stand_in = wrap(r.graph.constant(array.copy(order="C")))
    stand_in._cell.branch = None  # the tensor may be older than the branch that first uses it
    adopt(tensor, stand_in)
    return stand_in


def read(tensor: torch.Tensor) -> Value:
    """The value that a tensor has now."""
    x = shadow(tensor)
    cell = x._cell
    if torch.is_grad_enabled() and not x._detached:
        cell.used = cell.value
    if x._cached is None or x._cached[0] is not cell.value:
        value = strides.read(cell.graph, cell.value, x._layout)
        x._cached = cell.value, cell.graph.without_gradient(value) if x._detached else value
    return x._cached[1]


def write(tensor: torch.Tensor, value: Value) -> None:
    """Give a tensor, and all that share its memory, a value of its type and shape."""
    x = shadow(tensor)
    cell, g = x._cell, x._cell.graph
    # Autograd does not see such a write, and passes gradients on as if nothing had happened.
    unseen = x._detached or not torch.is_grad_enabled()
    old = cell.value
    cell.assign(strides.write(g, old, x._layout, value))
    if unseen and old.tracked and not (x._detached and value.tracked):
        cell.assign(g.with_gradient_of(cell.value, old))
    elif x._detached and value.tracked:
        x._detached, x._cached = False, None


def become(tensor: torch.Tensor, other: Traced) -> None:
    """Make a tensor the view that another is."""
    if not isinstance(tensor, Traced):
        raise Uncapturable(f"{user_line()} changes the shape of an ordinary tensor in place")
    tensor._cell, tensor._layout, tensor._cached = other._cell, other._layout, None
    tensor._detached = other._detached
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        torch._C.TensorBase.data.__set__(tensor, other)  # type: ignore[attr-defined]


def set_data(tensor: torch.Tensor, other: torch.Tensor) -> None:
    """`tensor.data = other`"""
    x, given, value = shadow(tensor), shadow(other), read(other)
    if given._cell is x._cell and given._layout == x._layout:  # as after `tensor.data += 1`
        return
    if (value.dtype, value.shape) == (x._cell.value.dtype, x._layout.shape):
        if recorder().branch is None:  # views keep the old memory, but a cond follows only cells
            x._cell, x._layout, x._cached = Cell(read(x)), strides.dense(value.shape), None
        with torch.no_grad():
            write(x, x._cell.graph.without_gradient(value))
    else:
        become(tensor, wrap(x._cell.graph.without_gradient(value)))


def _has_passed_gradient_on(cell: Cell) -> bool:
    """A copy takes the value without a node. Comparisons and the like do not count."""
    if cell.used is not cell.value:
        return False
    readers = [node for node in cell.graph.nodes if cell.value in node.inputs]
    if not readers:
        return cell.value not in recorder().losses
    return any(y.tracked for node in readers for y in node.outputs)


def apply_hook(x: Traced, hook: _Hook) -> None:
    """Pass the gradient of a tensor's later uses through its earlier hooks, and then this one."""
    r, cell = recorder(), x._cell
    is_late = r.training and cell.value.tracked and _has_passed_gradient_on(cell)
    plain, hooks = cell.value, [hook]
    if cell.hooked and cell.hooked.value is cell.value:
        plain, hooks = cell.hooked.plain, [*cell.hooked.hooks, hook]
    first, upstream = len(r.graph.nodes), r.graph.upstream(plain)
    r.unknown.add(upstream)
    gradients = [upstream]
    with torch.no_grad():
        for each in hooks:
            given = wrap(gradients[-1])
            returned = each(given)
            gradients.append(read(given if returned is None else returned))
    if gradients[-1] is gradients[-2]:
        return
    if is_late:
        raise Uncapturable(
            f"{user_line()} changes the gradient of a tensor that has already been used. Register "
            "the hook before the first use."
        )
    backward = Backward(first, [upstream], [plain], gradients[-1:])
    (hooked,) = r.graph.with_backward([plain], backward)
    r.losses = [hooked if loss is cell.value else loss for loss in r.losses]
    cell.assign(hooked)
    cell.hooked = _Hooked(hooked, plain, hooks)


def element_count(x: Traced) -> int:
    """Of the whole storage."""
    return math.prod(x._cell.value.shape)
