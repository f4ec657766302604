"""The builder's methods on the attributes of nodes. PopART's annotations are such attributes."""

import contextlib
import numbers
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import numpy as np

from abele import _core

from ._enums import RecomputeType
from ._errors import popart_exception, translated
from ._graph import FLOAT, FLOATS, INT, INTS, STRING, STRINGS, Attribute, Graph, for_core
from ._model_io import id_list
from ._options import TensorLocation
from ._signatures import attribute_type, convert

Ids: TypeAlias = str | Iterable[str]

VIRTUAL_GRAPH = "__ipu_number"
PIPELINE_STAGE = "__pipeline_stage"
EXECUTION_PHASE = "__execution_phase"
RECOMPUTE = "__recompute_output_in_backward_pass"
_PARTIALS = "__partials_type"

_TYPE_NAMES = {
    FLOAT: "a float",
    INT: "an integer",
    STRING: "a string",
    FLOATS: "a list of floats",
    INTS: "a list of integers",
    STRINGS: "a list of strings",
}
_SERIALIZE_MODES = ("input_channels", "output_channels", "reducing_dim", "none")


def _typed(method: str, name: str, kind: str, value: Any) -> Attribute:
    return name, attribute_type(kind), convert(method, name, kind, value)


def _kind_of(value: Any) -> str:
    if isinstance(value, (str, bytes)):
        return "s"
    return "i" if isinstance(value, (numbers.Integral, np.bool_)) else "f"


def attribute_of(method: str, name: str, value: Any) -> Attribute:
    """An attribute whose type follows from its value: a number, a string or a list of one kind."""
    if not isinstance(value, (list, tuple, np.ndarray)):
        return _typed(method, name, _kind_of(value), value)
    kinds = {_kind_of(item) for item in value}
    return _typed(method, name, "S" if "s" in kinds else "F" if "f" in kinds else "I", value)


def _ids(ids: Ids) -> list[str]:
    return [ids] if isinstance(ids, str) else id_list(ids)


class Annotations:
    """The part of `Builder` that reads and sets the attributes of nodes."""

    _graph: Graph

    # Any attribute. A node is named by the set of all its outputs.

    def _maker(self, id: str) -> tuple[int, str, list[str]]:
        """The number, the operator and the outputs of a node."""
        found = _core.model_find_node(self._graph.model, id)
        if found is None:
            raise popart_exception(f"no node of this graph has the output '{id}'")
        index, (op, *_, outputs) = found
        return index, op, [output for output in outputs if output]

    def _whole_node(self, nodeOutputNames: Ids) -> str:
        """One of the outputs."""
        ids = sorted(set(_ids(nodeOutputNames)))
        if not ids:
            raise popart_exception("a node is named by its outputs, but none is given")
        outputs = self._maker(ids[0])[2]
        if sorted(outputs) != ids:
            raise popart_exception(f"no node has exactly the outputs {ids}; one has {outputs}")
        return ids[0]

    def _attributes(self, id: str) -> dict[str, tuple[int, Any]]:
        listed = _core.model_node_attrs(self._graph.model, self._maker(id)[0])
        return {name: (kind, value) for name, kind, value in listed}

    def _set(self, ids: Ids, *attributes: Attribute) -> None:
        """Sets the attributes of each node that makes one of the tensors."""
        listed = _ids(ids)
        for id in listed:
            self._maker(id)
        with translated():
            for id in listed:
                for attribute in attributes:
                    _core.builder_set_attr(self._graph.handle, id, for_core(attribute))

    def _get(self, name: str, id: str, kind: int | None = None) -> Any:
        attributes = self._attributes(id)
        if name not in attributes:
            raise popart_exception(
                f"the node of '{id}' has no attribute '{name}'; it has {list(attributes)}"
            )
        found, value = attributes[name]
        if kind not in (None, found):
            what = _TYPE_NAMES.get(found, "a tensor or a graph")
            raise popart_exception(
                f"attribute '{name}' of the node of '{id}' is {what}, not {_TYPE_NAMES[kind or 0]}"
            )
        return value

    def addNodeAttribute(
        self, attributeName: str, attributeValue: Any, nodeOutputNames: Ids
    ) -> None:
        """Adds an attribute to the node that has these outputs."""
        id = self._whole_node(nodeOutputNames)
        if attributeName in self._attributes(id):
            raise popart_exception(f"the node of '{id}' already has attribute '{attributeName}'")
        self._set(id, attribute_of("addNodeAttribute", attributeName, attributeValue))

    def removeNodeAttribute(self, attributeName: str, nodeOutputNames: Ids) -> None:
        """Removes an attribute from the node that has these outputs. It must have it."""
        id = self._whole_node(nodeOutputNames)
        self._get(attributeName, id)
        with translated():
            _core.builder_set_attr(self._graph.handle, id, attributeName)

    def nodeHasAttribute(self, attributeName: str, nodeOutputNames: Ids) -> bool:
        """Whether the node that has exactly these outputs has the attribute."""
        return attributeName in self.getAllNodeAttributeNames(nodeOutputNames)

    def getAllNodeAttributeNames(self, nodeOutputNames: Ids) -> list[str]:
        """Of the node that has exactly these outputs, its annotations included."""
        return list(self._attributes(self._whole_node(nodeOutputNames)))

    def getInt64NodeAttribute(self, attributeName: str, nodeOutputNames: Ids) -> int:
        """The attribute of the node with these outputs, which must be an integer."""
        return int(self._get(attributeName, self._whole_node(nodeOutputNames), INT))

    def getFloatNodeAttribute(self, attributeName: str, nodeOutputNames: Ids) -> float:
        """The attribute of the node with these outputs, which must be a float."""
        return float(self._get(attributeName, self._whole_node(nodeOutputNames), FLOAT))

    def getStringNodeAttribute(self, attributeName: str, nodeOutputNames: Ids) -> str:
        """The attribute of the node with these outputs, which must be a string."""
        return str(self._get(attributeName, self._whole_node(nodeOutputNames), STRING))

    def getInt64VectorNodeAttribute(self, attributeName: str, nodeOutputNames: Ids) -> list[int]:
        """The attribute of the node with these outputs, which must be a list of integers."""
        return list(self._get(attributeName, self._whole_node(nodeOutputNames), INTS))

    def getFloatVectorNodeAttribute(self, attributeName: str, nodeOutputNames: Ids) -> list[float]:
        """The attribute of the node with these outputs, which must be a list of floats."""
        return list(self._get(attributeName, self._whole_node(nodeOutputNames), FLOATS))

    def getStringVectorNodeAttribute(self, attributeName: str, nodeOutputNames: Ids) -> list[str]:
        """The attribute of the node with these outputs, which must be a list of strings."""
        return list(self._get(attributeName, self._whole_node(nodeOutputNames), STRINGS))

    # Annotations for the nodes that are added within a `with`, or for nodes that exist.

    @contextlib.contextmanager
    def _within(self, attribute: Attribute) -> Iterator[None]:
        outer = self._graph.annotations
        self._graph.annotations = {**outer, attribute[0]: attribute}
        try:
            yield
        finally:
            self._graph.annotations = outer

    def _annotate(self, method: str, name: str, kind: str, first: Any, value: Any) -> Any:
        """`first` is the value for a `with`, unless the value follows it."""
        given = [item for item in (first, value) if item is not None]
        if not given:
            raise TypeError(f"{method}() needs a value")
        last = given[-1].serialize() if isinstance(given[-1], TensorLocation) else given[-1]
        attribute = _typed(method, name, kind, last)
        return self._within(attribute) if len(given) == 1 else self._set(first, attribute)

    def _has(self, name: str, ids: Ids | None) -> bool:
        if ids is None:
            return name in self._graph.annotations
        return self.nodeHasAttribute(name, ids)

    def _current(self, name: str, what: str, ids: Ids | None) -> int:
        if ids is not None:
            return self.getInt64NodeAttribute(name, ids)
        if name not in self._graph.annotations:
            raise popart_exception(f"no {what} is set here")
        return int(self._graph.annotations[name][2])

    def virtualGraph(self, nodeOutputNames: Any = None, value: int | None = None) -> Any:
        """Names the IPU of a node, or of those added within a `with`."""
        return self._annotate("virtualGraph", VIRTUAL_GRAPH, "i", nodeOutputNames, value)

    def hasVirtualGraph(self, nodeOutputNames: Ids | None = None) -> bool:
        """Whether a node has an IPU or, with no outputs given, an enclosing `with` names one."""
        return self._has(VIRTUAL_GRAPH, nodeOutputNames)

    def getVirtualGraph(self, nodeOutputNames: Ids | None = None) -> int:
        """The IPU of a node or, with no outputs given, of the enclosing `with`."""
        return self._current(VIRTUAL_GRAPH, "virtual graph", nodeOutputNames)

    def pipelineStage(self, nodeOutputNames: Any = None, value: int | None = None) -> Any:
        """Sets the stage of a node, or of those added within a `with`."""
        return self._annotate("pipelineStage", PIPELINE_STAGE, "i", nodeOutputNames, value)

    def hasPipelineStage(self, nodeOutputNames: Ids | None = None) -> bool:
        """Whether a node has a stage or, with no outputs given, an enclosing `with` sets one."""
        return self._has(PIPELINE_STAGE, nodeOutputNames)

    def getPipelineStage(self, nodeOutputNames: Ids | None = None) -> int:
        """The stage of a node or, with no outputs given, of the enclosing `with`."""
        return self._current(PIPELINE_STAGE, "pipeline stage", nodeOutputNames)

    def executionPhase(self, nodeOutputNames: Any = None, value: int | None = None) -> Any:
        """Sets the phase of a node, or of those added within a `with`."""
        return self._annotate("executionPhase", EXECUTION_PHASE, "i", nodeOutputNames, value)

    def hasExecutionPhase(self, nodeOutputNames: Ids | None = None) -> bool:
        """Whether a node has a phase or, with no outputs given, an enclosing `with` sets one."""
        return self._has(EXECUTION_PHASE, nodeOutputNames)

    def getExecutionPhase(self, nodeOutputNames: Ids | None = None) -> int:
        """The phase of a node or, with no outputs given, of the enclosing `with`."""
        return self._current(EXECUTION_PHASE, "execution phase", nodeOutputNames)

    def recomputeOutput(
        self, nodeOutputNames: Any = None, value: RecomputeType | None = None
    ) -> Any:
        """Marks a node, or those added within a `with`, to be kept or computed again."""
        return self._annotate("recomputeOutput", RECOMPUTE, "i", nodeOutputNames, value)

    def recomputeOutputInBackwardPass(
        self, nodeOutputNames: Ids, value: RecomputeType = RecomputeType.Recompute
    ) -> None:
        """Marks a node to be computed again in the backward pass."""
        self._set(nodeOutputNames, _typed("recomputeOutputInBackwardPass", RECOMPUTE, "i", value))

    def getRecomputeOutputInBackwardPass(self, nodeOutputNames: Ids) -> bool:
        """Whether the node's mark is `Recompute`. A node without a mark is an error."""
        return self.getInt64NodeAttribute(RECOMPUTE, nodeOutputNames) == RecomputeType.Recompute

    def outputTensorLocation(
        self, nodeOutputNames: Any = None, value: TensorLocation | None = None
    ) -> Any:
        """Says where the results of a node, or of those added within a `with`, lie."""
        name = "__output_tensor_location"
        return self._annotate("outputTensorLocation", name, "I", nodeOutputNames, value)

    def schedulePriority(self, value: float) -> AbstractContextManager[None]:
        """Records a priority on the nodes that are added within a `with`. It has no effect."""
        return self._within(_typed("schedulePriority", "__schedule_priority", "f", value))

    def outlineAttributes(self, attributes: Mapping[str, str]) -> AbstractContextManager[None]:
        """Keys and values in turn, after those of an enclosing `with`."""
        name = "__outline_attribute"
        outer = self._graph.annotations.get(name, (name, STRINGS, []))[2]
        pairs = [text for pair in attributes.items() for text in pair]
        return self._within(_typed("outlineAttributes", name, "S", [*outer, *pairs]))

    def commGroup(self, type: int = 0, groupSize: int = 0) -> AbstractContextManager[None]:
        """Sets the groups of replicas for the collectives that are added within a `with`."""
        return self._within(_typed("commGroup", "__collectiveCommGroup", "I", [type, groupSize]))

    # Tuning for the IPU, which is recorded.

    def _require(self, method: str, ids: Ids, *ops: str) -> None:
        for id in _ids(ids):
            op = self._maker(id)[1]
            if op not in ops:
                raise popart_exception(
                    f"{method} applies to {' and '.join(ops)}, but '{id}' is made by {op}"
                )

    def setInplacePreferences(self, nodeOutputName: str, priorities: Mapping[str, float]) -> None:
        """Records priorities by operator name. Abele chooses itself what runs in place."""
        self._set(
            nodeOutputName,
            _typed("setInplacePreferences", "__inplace_op_names", "S", list(priorities)),
            _typed("setInplacePreferences", "__inplace_op_priorities", "F", priorities.values()),
        )

    def setPartialsType(self, nodeOutputName: str, partialsType: str) -> None:
        """Records the type in which an IPU would sum a Conv or a MatMul. It has no effect."""
        self._require("setPartialsType", nodeOutputName, "Conv", "MatMul")
        self._set(nodeOutputName, _typed("setPartialsType", _PARTIALS, "s", partialsType))

    def getPartialsType(self, nodeOutputName: str) -> str:
        """What `setPartialsType` recorded, or "FLOAT"."""
        return str(self._attributes(nodeOutputName).get(_PARTIALS, (STRING, "FLOAT"))[1])

    def setAvailableMemoryProportion(
        self, nodeOutputNames: Ids, availableMemoryProportion: float
    ) -> None:
        """Records a share of an IPU's memory, in (0, 1]. It has no effect."""
        name = "__available_memory_proportion"
        attribute = _typed("setAvailableMemoryProportion", name, "f", availableMemoryProportion)
        if not 0 < attribute[2] <= 1:
            raise popart_exception(
                f"availableMemoryProportion is {availableMemoryProportion}, but must be in (0, 1]"
            )
        self._set(nodeOutputNames, attribute)

    def setSerializeMatMul(
        self, nodeOutputName: Ids, mode: str, factor: int = 0, keep_precision: bool = False
    ) -> None:
        """Computes a MatMul in `factor` parts, along the axis that `mode` names."""
        method = "setSerializeMatMul"
        if mode not in _SERIALIZE_MODES:
            raise popart_exception(
                f"the mode is {mode!r}, but must be one of {', '.join(_SERIALIZE_MODES)}"
            )
        ids = _ids(nodeOutputName)
        self._require(method, ids, "MatMul")
        self._set(
            ids,
            ("__serialize_matmul_mode", STRING, mode),
            _typed(method, "__serialize_matmul_factor", "i", factor),
            _typed(method, "__serialize_matmul_precision", "i", keep_precision),
        )

    def setEnableConvDithering(self, nodeOutputName: str, enableConvDithering: int) -> None:
        """Records the IPU's setting on a node. It has no effect."""
        name = "__enable_conv_dithering"
        self._set(nodeOutputName, _typed("setEnableConvDithering", name, "i", enableConvDithering))

    def excludePatterns(self, nodeOutputName: str, patternNames: Iterable[str]) -> None:
        """Records the patterns that are to leave a node alone. It has no effect."""
        self._set(
            nodeOutputName, _typed("excludePatterns", "__exclude_patterns", "S", patternNames)
        )
