"""Loops, branches and windows whose place is known only at run time. All of them train."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

import abele

from .._capture import modules
from .._capture.assemble import GUARD, Assembly, add_plainly
from .._capture.graph import Node, Value
from .._capture.recorder import is_capturing, recorder
from .._capture.tensor import Cell, read, wrap
from .._option_store import check_type
from ..poptorch_core import Error
from ._nodes import expect_tensors, operands


def _checked_inputs(op: str, inputs: object) -> list[torch.Tensor]:
    if not isinstance(inputs, list):
        raise ValueError(
            f"poptorch.{op} takes its inputs as a list of tensors (Object is not list)"
        )
    for i, x in enumerate(inputs):
        if not isinstance(x, torch.Tensor):
            raise ValueError(f"input {i} of poptorch.{op} is not torch.tensor, but {type(x)}")
    return inputs


def _call(op: str, body: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    returned = body(*inputs)
    results = list(returned) if isinstance(returned, (list, tuple)) else [returned]
    for result in results:
        expect_tensors(op, result=result)
    return results


def for_loop(
    count: int, body: Callable[..., Any], inputs: list[torch.Tensor]
) -> list[torch.Tensor]:
    """Applies `body` `count` times, to copies of the inputs and then to its own results."""
    values = [x.clone() for x in _checked_inputs("for_loop", inputs)]
    for _ in range(count):
        values = _call("for_loop", body, values)
        if len(values) != len(inputs):
            raise Error(
                f"the body of for_loop takes {len(inputs)} tensors, but gives {len(values)}"
            )
    return values


class _Branch(NamedTuple):
    first: int  # the position of its first node
    results: list[Value]
    changed: dict[Cell, Value]  # the outer tensors that it changes in place, with their new values


def _record_branch(body: Callable[..., Any], inputs: list[torch.Tensor]) -> _Branch:
    r = recorder()
    first, buffers = len(r.graph.nodes), modules.buffers()
    old: dict[Cell, Value] = {}
    outer, r.branch = r.branch, old
    try:
        results = [read(y) for y in _call("cond", body, [x.clone() for x in inputs])]
    finally:
        r.branch = outer
    for place, buffer in modules.buffers().items():
        if buffer is not buffers.get(place, buffer):
            raise Error(f"a branch of cond rebinds the buffer {place[1]}: change it in place")
    changed = {cell: cell.value for cell in old}
    for cell, value in old.items():
        cell.value = value
    return _Branch(first, results, changed)


def _subgraph(first: int, end: int, results: list[Value], outer: dict[Value, Value]) -> abele.Model:
    """Copies the nodes between two positions that the results need, and takes them out of the main
    graph's runs. `outer` gains the values from before them, each with its name for the branch."""
    graph = recorder().graph
    copies: dict[Value | None, Any] = {None: None}
    nodes: list[Node] = []
    stem = f"/branch_{len(graph.nodes)}_{first}"

    def inner(x: Value | None) -> Any:
        if x is not None and x not in copies:
            if x.data is not None:
                copies[x] = Value(stem + x.name, x.dtype, x.shape, "constant", data=x.data)
            else:
                if x not in outer:
                    outer[x] = graph.append("Identity", [x], {}, [(x.dtype, x.shape)]).outputs[0]
                copies[x] = Value(outer[x].name, x.dtype, x.shape, "input")
        return copies[x]

    # A branch within this one knows its outer values by name.
    named = {
        x
        for node in graph.nodes[first:end]
        if node.attrs and node.op == "If"
        for x in node.inputs[1:]
    }
    for node in graph.nodes[first:end]:
        own = Node(node.op, tuple(map(inner, node.inputs)), node.attrs, node.label, len(nodes))
        own.outputs = [
            Value(y.name if y in named else stem + y.name, y.dtype, y.shape, node=own)
            for y in node.outputs
        ]
        copies.update(zip(node.outputs, own.outputs, strict=True))
        if old := node.backward:
            lists = (list(map(inner, values)) for values in (old.upstream, old.of, old.gradients))
            own.backward = type(old)(old.first - first, *lists)
        if node.op != GUARD:
            own.kept, node.kept = node.kept, False
        nodes.append(own)
    roots = list(map(inner, results))
    assembly = Assembly(nodes, roots, lambda node: node.kept)
    read_outside = [x for x in assembly.leaves if x.kind == "input"]
    add = functools.partial(add_plainly, labelled=False)  # a file's nodes need distinct names
    model = assembly.build(read_outside, lambda *_: None, add)
    for i, y in enumerate(roots):
        model.add_node("Identity", y.name, f"{stem}/result_{i}")
        model.add_output(f"{stem}/result_{i}")
    return model


def cond(
    condition: torch.Tensor,
    then_body: Callable[..., Any],
    then_inps: list[torch.Tensor],
    else_body: Callable[..., Any],
    else_inps: list[torch.Tensor],
) -> list[torch.Tensor]:
    """Runs one of the bodies on copies of its inputs. One capture serves both outcomes."""
    expect_tensors("cond", condition=condition)
    sides = [(then_body, then_inps), (else_body, else_inps)]
    for _, inputs in sides:
        _checked_inputs("cond", inputs)
    if condition.numel() != 1:
        raise Error(
            f"the condition must have one element, but has the shape {list(condition.shape)}"
        )
    if not is_capturing():
        body, inputs = sides[not condition]
        return _call("cond", body, [x.clone() for x in inputs])

    graph, chooser = recorder().graph, condition.reshape(()).bool()
    (test,) = operands("cond", [chooser])
    branches = [_record_branch(*side) for side in sides]
    bounds = [branch.first for branch in branches] + [len(graph.nodes)]
    types = [[(y.dtype, y.shape) for y in branch.results] for branch in branches]
    if types[0] != types[1]:
        raise Error(
            f"the branches of cond must give matching tensors, not {types[0]} and {types[1]}"
        )
    cells = list(dict.fromkeys(cell for branch in branches for cell in branch.changed))
    outer: dict[Value, Value] = {}
    attrs = {}
    for i, (name, branch) in enumerate(zip(("then_branch", "else_branch"), branches, strict=True)):
        results = branch.results + [branch.changed.get(cell, cell.value) for cell in cells]
        attrs[name] = _subgraph(bounds[i], bounds[i + 1], results, outer)
    all_types = types[0] + [(cell.value.dtype, cell.value.shape) for cell in cells]
    node = graph.append("If", [test, *outer.values()], attrs, all_types)
    for value in node.outputs:
        value.varies = True
    for cell, value in zip(cells, node.outputs[len(types[0]) :], strict=True):
        tracked = any(branch.changed.get(cell, cell.value).tracked for branch in branches)
        cell.assign(value if tracked else graph.without_gradient(value))
    return [wrap(value) for value in node.outputs[: len(types[0])]]


def _window(op: str, length: int, start: torch.Tensor, size: int, step: int) -> torch.Tensor:
    """Its indices. One that lies outside the tensor is an error when it is used."""
    check_type("size", size, int)
    if size == 0:
        raise Error(f"The start and end of a slice must be different, but {op} has the size 0.")
    if size < 0:
        raise Error(f"{op} has the size {size}, which puts the end less than the start.")
    if size > length or step < 1 or start.numel() != 1:
        raise Error(
            f"{op} needs a size of at most {length}, a positive step and one start, but has "
            f"{size}, {step} and a start of shape {list(start.shape)}"
        )
    return start.reshape(()).long() + torch.arange(0, size, step)


def dynamic_slice(
    tensor: torch.Tensor, dim: int, start: torch.Tensor, size: int, step: int
) -> torch.Tensor:
    """`[start : start + size : step]` along `dim`."""
    expect_tensors("dynamic_slice", tensor=tensor, start=start)
    return tensor.index_select(dim, _window("dynamic_slice", tensor.size(dim), start, size, step))


def dynamic_update(
    input: torch.Tensor, src: torch.Tensor, dim: int, start: torch.Tensor, size: int
) -> torch.Tensor:
    """`input`, with `[start : start + size]` along `dim` replaced by `src`."""
    expect_tensors("dynamic_update", input=input, src=src, start=start)
    if input.dim() != src.dim():
        raise Error(
            f"input and src tensors must have same dimensionality. ({input.dim()}) vs ({src.dim()})"
        )
    if input.dtype != src.dtype:
        raise Error(f"input and src tensors must have same dtype. ({input.dtype} vs {src.dtype})")
    return input.index_copy(dim, _window("dynamic_update", input.size(dim), start, size, 1), src)
