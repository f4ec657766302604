"""Which operators there are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import abele
from abele import _core

from ._enums import DataType
from ._graph import OLDEST_OPSET
from ._graphcore import AiGraphcore, graphcore_signatures
from ._onnx_table import NEWEST_OPSET
from ._opsets import onnx_signatures, onnx_table
from ._signatures import Formal, Signature, attribute_type

__all__ = [
    "OperatorIdentifier",
    "getSupportedOperations",
    "getSupportedOperationsDefinition",
    "getUnsupportedOperations",
]

_FLOATS = [DataType[name] for name in ("FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE")]
_INTEGERS = [kind for kind in DataType if "INT" in kind.name]
_TYPES = {"f": _FLOATS, "i": _INTEGERS, "b": [DataType.BOOL], "n": _FLOATS + _INTEGERS}
_TYPES[""] = _TYPES["n"] + _TYPES["b"]


@dataclass(frozen=True, order=True)
class OperatorIdentifier:
    """An operator's domain and type, and the opset in which this form of it began."""

    domain: str
    type: str
    version: int

    def __str__(self) -> str:
        return f"{self.domain}.{self.type}:{self.version}"


class Operand(NamedTuple):
    """An input or an output of an operator, with the element types that it may have."""

    name: str
    supportedTensors: list[DataType]


class AttributeDefinition(NamedTuple):
    """The values that an attribute may have. They are checked when a model is compiled."""

    supportedValuesRegex: str = ".*"


class OpDefinition(NamedTuple):
    """An operator's inputs, outputs and attributes."""

    inputs: list[Operand]
    outputs: list[Operand]
    attributes: dict[str, AttributeDefinition]


def _operands(formals: Sequence[Formal]) -> list[Operand]:
    return [Operand(formal.name, list(_TYPES[formal.types])) for formal in formals]


def _defined(signature: Signature) -> OpDefinition:
    names = [a.name for a in signature.attributes if attribute_type(a.kind)]
    names = [name for name in names if name not in ("debugContext", "is_value_sparse")]
    attributes = dict.fromkeys(names, AttributeDefinition())
    return OpDefinition(_operands(signature.inputs), _operands(signature.outputs), attributes)


def _numbered(inputs: int, outputs: int) -> OpDefinition:
    """For an operator of which only the counts are known."""
    return OpDefinition(
        _operands([Formal(f"input{i}", "", "") for i in range(inputs)]),
        _operands([Formal(f"output{i}", "", "") for i in range(outputs)]),
        {},
    )


def _definitions(internal: bool) -> Iterator[tuple[OperatorIdentifier, OpDefinition]]:
    rows = {row.name: row for row in abele.operators()}
    for signature in onnx_table():
        row = rows.get(signature.op)
        for version in signature.versions:
            if row and max(version, OLDEST_OPSET) >= row.first_opset:
                yield OperatorIdentifier("ai.onnx", signature.op, version), _defined(signature)
    graphcore = {signature.op: signature for signature in graphcore_signatures().values()}
    for name, row in rows.items():
        domain, _, op = name.rpartition(".")
        if domain == AiGraphcore.domain and op in graphcore:
            yield OperatorIdentifier(domain, op, 1), _defined(graphcore[op])
        elif domain:
            inputs = row.min_inputs if row.max_inputs is None else row.max_inputs
            outputs = 1 if row.max_outputs is None else row.max_outputs
            yield OperatorIdentifier(domain, op, 1), _numbered(inputs, outputs)
    for name in _core.list_primitives() if internal else ():
        yield OperatorIdentifier("ai.abele.primitive", name, 1), _numbered(0, 0)


def getSupportedOperationsDefinition(
    includeInternal: bool,
) -> dict[OperatorIdentifier, OpDefinition]:
    """The operators that a model may use."""
    return dict(_definitions(includeInternal))


def getSupportedOperations(includeInternal: bool) -> list[OperatorIdentifier]:
    """The internal ones are the primitives onto which the others are lowered."""
    return list(getSupportedOperationsDefinition(includeInternal))


def getUnsupportedOperations(opsetVersion: int) -> list[OperatorIdentifier]:
    """The operators of a version of the standard that Abele lacks."""
    if not OLDEST_OPSET <= opsetVersion <= NEWEST_OPSET:
        raise ValueError(f"opset {opsetVersion} is outside {OLDEST_OPSET} to {NEWEST_OPSET}")
    first = {row.name: row.first_opset for row in abele.operators()}
    return [
        OperatorIdentifier("ai.onnx", s.op, max(v for v in s.versions if v <= opsetVersion))
        for s in onnx_signatures(opsetVersion).values()
        if first.get(s.op, NEWEST_OPSET + 1) > opsetVersion
    ]
