"""Building ONNX models. The model lives in the core, which works out each tensor's type."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from abele import _core
from abele._arrays import ArrayLike, Path, to_tensor
from abele._dlpack import as_array, is_array
from abele._model import ModelSource

from ._annotations import RECOMPUTE, Annotations, attribute_of
from ._debug_info import record
from ._enums import CommGroupType, RecomputeType
from ._errors import popart_exception, translated
from ._graph import GRAPH, INT, OLDEST_OPSET, TENSOR, Attribute, Graph
from ._graphcore import AiGraphcore
from ._input_settings import InputSettings, entry_for
from ._model_io import id_list
from ._onnx_table import NEWEST_OPSET
from ._opsets import AiOnnx
from ._options import VariableSettings
from ._signatures import Parameter, bind, convert, debug_name
from ._tensor_info import TensorInfo, from_onnx_code, onnx_code

__all__ = ["Builder"]


def _split(method: str, args: tuple[Any, ...], kind: type) -> tuple[Any, Any]:
    """The settings and the debug name, each of which may be left out."""
    settings, rest = (args[0], args[1:]) if args and isinstance(args[0], kind) else (None, args)
    if len(rest) > 1:
        raise TypeError(f"{method}() ends with {kind.__name__} and a name, but got {args!r:.200}")
    return settings, rest[0] if rest else None


class Builder(Annotations):
    """A new model, or one that goes on from serialized bytes, a ModelProto or a file."""

    def __init__(
        self,
        modelProtoOrFilename: ModelSource | None = None,
        opsets: Mapping[str, int] | None = None,
    ) -> None:
        self._graph = Graph(modelProtoOrFilename)
        for domain, version in (opsets or {}).items():
            if domain in ("ai.onnx", ""):
                self._graph.fix_opset(version)
            elif domain == AiGraphcore.domain and version != 1:
                raise ValueError(f"ai.graphcore has only opset 1, not {version}")
            else:
                self._import(domain, version)

    def _import(self, domain: str, version: int) -> None:
        with translated():
            _core.builder_import(self._graph.handle, domain, version, 0)

    def createSubgraphBuilder(self) -> "Builder":
        """A builder for a callee or a body. Its nodes may read this builder's tensors."""
        inner = Builder.__new__(Builder)
        inner._graph = Graph(outer=self._graph)
        return inner

    # Operators

    @property
    def aiOnnx(self) -> AiOnnx:
        """ONNX's operators, in this model's opset."""
        return AiOnnx(self._graph, self._graph.opset)

    @property
    def aiGraphcore(self) -> AiGraphcore:
        """Graphcore's operators."""
        return AiGraphcore(self._graph)

    aiGraphcoreOpset1 = aiGraphcore

    def __getattr__(self, name: str) -> AiOnnx:
        """`aiOnnxOpset6` and so on."""
        match = re.fullmatch(r"aiOnnxOpset([1-9]\d*)", name)
        if not match or not OLDEST_OPSET <= int(match[1]) <= NEWEST_OPSET:
            raise AttributeError(f"a Builder has no attribute '{name}'")
        return AiOnnx(self._graph, int(match[1]))

    def customOp(
        self,
        opName: str,
        opVersion: int,
        domain: str,
        inputs: Iterable[str],
        attributes: Mapping[str, Any],
        numOutputs: int = 1,
        name: str = "",
        **debug: str,
    ) -> list[str]:
        """Any node. An attribute's type follows from its value."""
        name = debug_name("customOp", name, debug)
        if numOutputs < 0 or opVersion < 1:
            raise popart_exception(
                f"{opName} has version {opVersion} and {numOutputs} outputs, "
                "but needs a positive version and no negative count"
            )
        listed = [_custom_attribute(key, value) for key, value in attributes.items()]
        outputs = self._graph.add_node(opName, domain, id_list(inputs), numOutputs, listed, name)
        if domain not in ("", "ai.onnx"):
            self._import(domain, opVersion)
        return outputs

    def reshape_const(self, aiOnnx: AiOnnx, *args: Any, **keywords: Any) -> str:
        """`reshape_const(aiOnnx, [id], shape, debugContext)`: a Reshape to a list of sizes."""
        listed = Parameter("args", "a", True), Parameter("shape", "I", True)
        parameters = {p.name: p for p in (*listed, Parameter("debugContext", "s"))}
        values = bind("reshape_const", parameters, args, keywords)
        inputs, name = values["args"], values["debugContext"]
        if len(inputs) != 1:
            raise popart_exception(f"reshape_const takes one tensor, but got {inputs}")
        self._graph.describe(inputs[0])
        shape = aiOnnx.constant(np.array(values["shape"], np.int64), name=name and name + "_const")
        return str(aiOnnx.reshape([inputs[0], shape], name=name))

    def checkpointOutput(self, nodeOutputNames: Iterable[str]) -> list[str]:
        """Copies that the backward pass keeps and never recomputes."""
        ids = id_list(nodeOutputNames)
        for id in ids:
            self._graph.describe(id)
        kept = [(RECOMPUTE, INT, int(RecomputeType.Checkpoint))]
        return [self._graph.add_node("Identity", "", [id], 1, kept, "")[0] for id in ids]

    # Inputs and outputs

    def addInputTensor(self, *args: Any, **keywords: Any) -> str:
        """Adds an input that each run is given, and returns its id.

        `addInputTensor(tensorInfo or dataType and shape, [settings], debugContext)`
        """
        args += tuple(keywords.pop(k) for k in ("tensorInfo", "dataType", "shape") if k in keywords)
        if args and isinstance(args[0], TensorInfo):
            info, args = args[0], args[1:]
        elif len(args) >= 2 and not isinstance(args[1], str):
            info, args = TensorInfo(args[0], args[1]), args[2:]
        else:
            raise TypeError(f"addInputTensor() needs a TensorInfo, or a type and a shape: {args}")
        settings, name = _split("addInputTensor", args, InputSettings)
        settings = keywords.pop("settings", settings)
        id = self._graph.new_id(debug_name("addInputTensor", name, keywords) or "input")
        if any(size < 0 for size in info.shape()):
            raise popart_exception(f"input '{id}' has a negative dimension: {info.shape()}")
        self._graph.add_input(id, onnx_code(info.dataType()), info.shape())
        self._remember(id, settings)
        return id

    def addInitializedInputTensor(self, initVal: ArrayLike, *args: Any, **keywords: Any) -> str:
        """Adds a copy of an array as an initializer, which training updates, and returns its id.

        `addInitializedInputTensor(initVal, [variableSettings], debugContext)`
        """
        method = "addInitializedInputTensor"
        settings, name = _split(method, args, VariableSettings)
        settings = keywords.pop("variableSettings", settings)
        id = self._graph.new_id(debug_name(method, name, keywords) or "init_input")
        with translated():
            _core.builder_add_initializer(self._graph.handle, to_tensor(id, initVal))
        self._graph.claim([id])
        record("variable", api=method, tensorId=id)
        self._remember(id, settings)
        if settings is not None and settings.getSharedVariableDomain().type != CommGroupType.All:
            self._graph.has_group_weights = True
        return id

    def _remember(self, id: str, settings: InputSettings | VariableSettings | None) -> None:
        if settings is not None:
            _core.builder_set_metadata(self._graph.handle, *entry_for(id, settings))

    def addUntypedInputTensor(self, debugContext: str = "", **debug: str) -> str:
        """An input of a subgraph, whose type comes from the node that holds it."""
        name = debug_name("addUntypedInputTensor", debugContext, debug)
        return self._graph.add_input(self._graph.new_id(name or "input"), 0, None)

    def addInputTensorFromParentGraph(self, tensorId: str) -> None:
        """An input with the id and the type of a tensor around this subgraph."""
        if self._graph.outer is None:
            raise popart_exception(f"'{tensorId}' cannot come from outside the main graph")
        code, shape, _ = self._graph.outer.describe(tensorId)
        self._graph.add_input(tensorId, code, shape)

    def addOutputTensor(self, outputName: str) -> None:
        """Makes a tensor an output of the graph."""
        id = convert("addOutputTensor", "outputName", "s", outputName)
        with translated():
            _core.builder_add_output(self._graph.handle, id)

    # Queries

    def getTensorShape(self, id: str) -> list[int]:
        """The shape of any tensor. A dimension that a loaded model leaves free is -1."""
        _, shape, doubt = self._graph.describe(id)
        if shape is None:
            raise popart_exception(f"the shape of '{id}' is not known: {doubt}")
        return [size if isinstance(size, int) else -1 for size in shape]

    def getTensorDtypeString(self, id: str) -> str:
        """NumPy's name for its element type, such as "float32"."""
        code, _, doubt = self._graph.describe(id)
        if not code:
            raise popart_exception(f"the type of '{id}' is not known: {doubt}")
        return TensorInfo(from_onnx_code(code), ()).data_type_lcase()

    def getInputTensorIds(self) -> list[str]:
        """The inputs as the graph lists them, with those that are initialized."""
        return _core.model_listed_inputs(self._graph.model)

    def getOutputTensorIds(self) -> list[str]:
        """The graph's outputs, in the order in which they were added."""
        return [name for name, *_ in _core.model_outputs(self._graph.model)]

    def getValueTensorIds(self) -> list[str]:
        """The outputs of all nodes."""
        return self._graph.values()

    def getTrainableTensorIds(self) -> list[str]:
        """All initializers, whether or not a gradient reaches them."""
        return self._graph.initializers()

    def isInitializer(self, id: str) -> bool:
        """Whether the model stores a value under this id."""
        return _core.model_find_initializer(self._graph.model, id, False) is not None

    # Names

    @contextlib.contextmanager
    def nameScope(self, name: str) -> Iterator[None]:
        """Within the `with`, the ids of new tensors begin with this name."""
        self._graph.scopes.append(convert("nameScope", "name", "s", name))
        try:
            yield
        finally:
            self._graph.scopes.pop()

    def getNameScope(self, name: str = "") -> str:
        """`name` as it would stand in an id, behind the enclosing scopes."""
        return self._graph.scoped(name)

    def setGraphName(self, name: str) -> None:
        """Names the ONNX graph. `_serializeIr` lists a callee under its name."""
        _core.builder_set_name(self._graph.handle, name)

    # The model

    def embedReplicationFactor(self, replicationFactor: int) -> None:
        """Notes the number of replicas in the model, for the shapes of collectives."""
        factor = convert("embedReplicationFactor", "replicationFactor", "i", replicationFactor)
        _core.builder_set_metadata(self._graph.handle, "__replication_factor", str(factor))

    def getModelProto(self) -> bytes:
        """The serialized model. Past 2 GB only Abele can read it; see `saveModelProto`."""
        with translated():
            return _core.model_serialize(self._graph.model)

    def saveModelProto(self, filename: Path) -> None:
        """Writes the model as an ONNX file, atomically."""
        with translated():
            _core.model_save(self._graph.model, os.fsencode(filename))

    def saveInitializersExternally(self, ids: Iterable[str], filename: Path) -> None:
        """Moves the data of these initializers to a file, to which the model then points."""
        with translated():
            _core.builder_link(self._graph.handle, id_list(ids), os.fsencode(filename))


def _custom_attribute(name: str, value: Any) -> Attribute:
    if is_array(value):
        return name, TENSOR, as_array(value)
    if isinstance(value, Builder):
        return name, GRAPH, value._graph
    return attribute_of("customOp", name, value)
