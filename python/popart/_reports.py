"""What a session tells of its program: PopART's form of the IR, and the reports.

`session` is the core's handle, which the caller has locked.
"""

import collections
import json
from typing import Any, NamedTuple

from abele import KernelTime, Plan, _core

from ._enums import IrSerializationFormat
from ._errors import translated
from ._patterns import Patterns
from ._tensor_info import from_onnx_code

_FORWARD, _GRADIENT, _ACCUMULATION, _UPDATE = range(4)
_SGD, _LAST_ADAM = 0, 4


class _Part(NamedTuple):
    """The core's abele_part. A tensor begins with its name, its element type and its shape."""

    kind: int
    graph: str
    graph_index: int
    op: str
    name: str
    inputs: list[tuple[Any, ...]]
    outputs: list[tuple[Any, ...]]
    attributes: list[tuple[str, int, Any]]
    is_identity: bool
    optimizer: int


def _update_type(part: _Part) -> str:
    if part.optimizer != _SGD:
        return "AdamVarUpdate" if part.optimizer <= _LAST_ADAM else "ScaledVarUpdate"
    velocities = [name for name, *_ in part.inputs[2:]]
    if not velocities:
        return "SGD0VarUpdate"
    return "SGD1VarUpdate" if velocities[0].startswith("Accl___") else "SGD2VarUpdate"


def _op_type(part: _Part, patterns: Patterns) -> str:
    if part.kind == _ACCUMULATION:
        return "Accumulate"
    if part.kind == _UPDATE:
        return _update_type(part)
    op = "Identity" if part.is_identity and patterns.OpToIdentity else part.op
    return op + "Grad" if part.kind == _GRADIENT else op


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{' '.join(map(_text, value))}]"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _op(part: _Part, patterns: Patterns) -> dict[str, Any]:
    inputs = [
        {"name": name, "shape": _text(shape), "type": from_onnx_code(code).name, "index": str(i)}
        for i, (name, code, shape, *_) in enumerate(part.inputs)
        if code
    ]
    return {
        "type": _op_type(part, patterns),
        "name": part.name,
        "inputs": inputs,
        "outputs": [
            {"name": name, "index": str(i)} for i, (name, *_) in enumerate(part.outputs) if name
        ],
        "attributes": {name: _text(value) for name, _, value in part.attributes},
    }


def serialize_ir(session: object, patterns: Patterns, format: IrSerializationFormat) -> str:
    IrSerializationFormat(format)
    with translated():
        parts = [_Part(*part) for part in _core.session_outline(session)]
    listed: dict[int, tuple[str, list[dict[str, Any]]]] = {}
    for part in parts:
        listed.setdefault(part.graph_index, (part.graph, []))[1].append(_op(part, patterns))
    main, ops = listed.pop(0, ("", []))
    graphs = {main if main and "BuilderGraph_" not in main else "maingraph": ops}
    for index, (name, ops) in listed.items():
        # Each call holds its own copy of the callee, and equal ones show once.
        graphs[name if graphs.get(name, ops) == ops else f"{name}_{index}"] = ops
    return json.dumps(graphs)


def _bytes_by_use(plan: Plan) -> dict[str, int]:
    return {
        "weights": plan.weight_bytes,
        "optimizerState": plan.optimizer_bytes,
        "constants": plan.constant_bytes,
        "activations": plan.activation_bytes,
        "scratch": plan.scratch_bytes,
        "code": plan.program_bytes,
        "offloaded": -plan.offloaded_bytes,
    }


def graph_report(plan: Plan) -> str:
    """The resident bytes, as one tile. Both totals hold the arena whole, with its gaps."""
    uses = _bytes_by_use(plan)
    total = [sum(uses.values())]
    return json.dumps(
        {
            "target": {"type": "CPU", "numTiles": 1},
            "graph": {
                "numKernels": plan.kernel_count,
                "numSharedKernels": plan.shared_kernel_count,
            },
            "memory": {"byTile": {"total": total, "totalIncludingGaps": total}, "byCategory": uses},
        }
    )


def execution_report(session: object, plan: Plan, kernels: list[KernelTime]) -> str:
    isa, threads, *_ = _core.session_settings(session)
    facts = {
        "target": "CPU",
        "instructionSet": isa,
        "threads": threads,
        "kernels": plan.kernel_count,
    }
    return json.dumps({**facts, "profile": [k._asdict() for k in kernels]} if kernels else facts)


def summary_report(session: object, plan: Plan, kernels: list[KernelTime]) -> str:
    isa, threads, *_ = _core.session_settings(session)
    uses = _bytes_by_use(plan)
    rows = [
        f"  {use:<16}{size:>16,}" for use, size in {**uses, "total": sum(uses.values())}.items()
    ]
    layers: dict[str, float] = collections.defaultdict(float)
    for kernel in kernels:
        layers[kernel.layer] += 1e6 * kernel.seconds
    if layers:
        rows.append("Microseconds by layer:")
        rows += [f"  {layers[x]:>14,.1f}  {x}" for x in sorted(layers, key=lambda x: -layers[x])]
    heading = f"Target: CPU ({isa}), threads: {threads}\nKernels: {plan.kernel_count}"
    return "\n".join([heading, "Memory in bytes:", *rows, ""])


def serialized_graph(session: object) -> bytes:
    """The text form of the optimised program."""
    with translated():
        return _core.session_program_text(session).encode()
