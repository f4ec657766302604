"""`builder.aiOnnx` and its kin: objects whose methods add the operators of a table."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ._errors import popart_exception
from ._graph import INT, Attribute, Graph
from ._onnx_table import TABLE
from ._signatures import Parameter, Signature, attribute_type, bind, check_count, read_table

_LOGICAL = frozenset({"And", "Or", "Not", "Xor", "If"})


# Attributes that are wrong below these values, whatever the operands turn out to be.
_LEAST = {"strides": 1, "dilations": 1, "kernel_shape": 1, "shape": 0}


def _check_sizes(op: str, values: Mapping[str, Any]) -> None:
    for name, least in _LEAST.items():
        # In a Reshape, -1 stands for the size that is left.
        if op != "Reshape" and min(values.get(name) or [least]) < least:
            raise popart_exception(
                f"{op}: '{name}' is {values[name]}, but its elements must be at least {least}"
            )


class OperatorSet:
    """Has a method for each signature, which adds that node to the graph."""

    domain = ""

    def __init__(self, graph: Graph, version: int, signatures: Mapping[str, Signature]) -> None:
        self.version = version
        self._graph = graph
        self._signatures = signatures

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._signatures})

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_") or method not in self._signatures:
            raise AttributeError(f"{type(self).__name__} has no operator '{method}'")
        signature = self._signatures[method]

        def add(*args: Any, **keywords: Any) -> Any:
            return self._call(method, signature, args, keywords)

        add.__name__ = add.__qualname__ = method
        add.__doc__ = f"{method}({', '.join(signature.parameters)}) adds a {signature.op} node."
        return add

    def _call(
        self, method: str, signature: Signature, args: Sequence[Any], keywords: dict[str, Any]
    ) -> Any:
        raise NotImplementedError

    def _add(
        self, signature: Signature, values: dict[str, Any], more: Sequence[Attribute] = ()
    ) -> Any:
        """Returns a list of ids, one id where there is always one, or None."""
        inputs = values.pop("args", [])
        count = values.pop("num_outputs", len(signature.outputs))
        check_count(signature.op, "inputs", signature.inputs, len(inputs))
        check_count(signature.op, "outputs", signature.outputs, count)
        _check_sizes(signature.op, values)
        name = values.pop("debugContext")
        attributes = [
            (parameter.name, attribute_type(parameter.kind), values[parameter.name])
            for parameter in signature.attributes
            if parameter.name in values and attribute_type(parameter.kind)
        ]
        outputs = self._graph.add_node(
            signature.op, self.domain, inputs, count, [*attributes, *more], name
        )
        if signature.counts_outputs or count > 1:
            return outputs
        return outputs[0] if outputs else None


def name_may_come_early(
    parameters: Mapping[str, Parameter], args: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Sequence[Any], dict[str, Any]]:
    """For a method whose last parameter before the debug name may be left out."""
    if args and isinstance(args[-1], str) and len(args) == len(parameters) - 1:
        return args[:-1], {**keywords, "debugPrefix": args[-1]}
    return args, keywords


@functools.cache
def onnx_table() -> list[Signature]:
    return read_table(TABLE)


@functools.cache
def onnx_signatures(opset: int) -> dict[str, Signature]:
    """By the names of their methods."""
    return {
        ("logical_" if signature.op in _LOGICAL else "") + signature.op.lower(): signature
        for signature in onnx_table()
        if signature.versions[0] <= opset
    }


class AiOnnx(OperatorSet):
    """The operators of one version of the standard."""

    def __init__(self, graph: Graph, version: int) -> None:
        graph.fix_opset(version)
        super().__init__(graph, version, onnx_signatures(version))

    def _call(
        self, method: str, signature: Signature, args: Sequence[Any], keywords: dict[str, Any]
    ) -> Any:
        parameters = signature.parameters
        if signature.op == "Constant":
            args, keywords = name_may_come_early(parameters, args, keywords)
        values = bind(method, parameters, args, keywords)
        values.pop("is_value_sparse", None)  # the array is dense either way
        for name, _, _, default in signature.attributes:
            if default is not None and values.get(name) == default:
                del values[name]
        # Since opset 18 a Split without sizes states its number of outputs.
        counted = any(attribute.name == "num_outputs" for attribute in signature.attributes)
        if counted and not any(values["args"][1:]):
            return self._add(signature, values, [("num_outputs", INT, values["num_outputs"])])
        return self._add(signature, values)
