"""ONNX's standard back-end interface. Importing this module needs the onnx package.

>>> import abele.backend
>>> outputs = abele.backend.prepare(onnx.load("model.onnx")).run([images])
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from . import _core
from ._arrays import Array, TensorOut, ValueOut, to_array
from ._dlpack import as_array
from ._errors import Error, InvalidError, UnsupportedError
from ._model import Model, ModelSource, load, path_or_bytes
from ._records import Port
from ._session import Session

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

_SESSION_OPTIONS = ("seed", "threads", "max_programs", "disabled_passes")


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, source: ModelSource, **options: Any) -> None:
        self._source = path_or_bytes(source)
        self._options = options
        model = _load_supported(self._source)
        self._input_names = [port.name for port in model.inputs]
        self._output_names = [port.name for port in model.outputs]
        self._outputs = base.namedtupledict("Outputs", self._output_names)
        # By the names of the initializers that the caller overrides.
        self._sessions = {frozenset[str](): (Session(model, **options), model.inputs)}

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name.

        `inputs` is a list in the order of the model's inputs, a dict by name, or one array. A dict
        may override the initializers that are also inputs. A sequence is a list of arrays, and an
        empty optional is None.
        """
        feeds = _by_name(inputs, self._input_names)
        overridden = frozenset(feeds).difference(self._input_names)
        if overridden not in self._sessions:
            model = _without_defaults(self._source, overridden)
            self._sessions[overridden] = Session(model, **self._options), model.inputs
        session, ports = self._sessions[overridden]
        for port in ports:
            _check_batch(port, feeds.get(port.name))
        with session._lock:
            results = dict(_core.session_run(session._handle, session._feeds(feeds)))
        return self._outputs(*(_to_value(results[name]) for name in self._output_names))


class Backend(base.Backend):
    """Abele as a back end. The module's functions are this class's methods.

    A model is a ModelProto, its bytes or a path. Of other keywords, `seed`, `threads`,
    `max_programs` and `disabled_passes` go to the session. The rest are ignored, because ONNX's
    test runner passes its tolerances in this way.
    """

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether the device is "CPU"."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelSource, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether Abele has the device, and the model's operators and input and output types."""
        try:
            _load_supported(model)
        except Error:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelSource, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Load a model, to run it many times."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"the device is {device!r}, but Abele runs on 'CPU'")
        return BackendRep(model, **{key: kwargs[key] for key in _SESSION_OPTIONS if key in kwargs})

    @classmethod
    def run_model(
        cls, model: ModelSource, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        """Load a model and run it once."""
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, in the opset `opset_version` or else the newest.

        A list of inputs has a value for each input that the node does not omit.
        """
        feeds = _by_name(inputs, [name for name in node.input if name])
        graph = helper.make_graph(
            [node],
            node.name or node.op_type,
            [helper.make_value_info(name, _type_of(value)) for name, value in feeds.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        versions = {node.domain: 1, "": kwargs.get("opset_version", onnx.defs.onnx_opset_version())}
        opsets = [helper.make_opsetid(*pair) for pair in versions.items()]
        return cls.run_model(
            helper.make_model(graph, opset_imports=opsets), feeds, device, **kwargs
        )


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device


def _load_supported(source: ModelSource) -> Model:
    model = load(source)
    model.check_operators()
    for port in (*model.inputs, *model.outputs):
        if isinstance(port.dtype, str) and port.dtype != "bfloat16":
            raise UnsupportedError(
                f"{port.name!r} has element type {port.dtype}, which is not supported"
            )
    return model


def _without_defaults(source: ModelSource, names: frozenset[str]) -> Model:
    """The model, in which these inputs have lost their initializers."""
    is_path = isinstance(source, (str, os.PathLike))
    proto = onnx.load(source) if is_path else onnx.load_from_string(source)  # type: ignore[arg-type]
    declared = [port.name for port in proto.graph.input]
    if unknown := sorted(names.difference(declared)):
        raise InvalidError(f"the model has no input {unknown[0]!r}; its inputs are {declared}")
    for tensors in (proto.graph.initializer, proto.graph.sparse_initializer):
        for i in reversed(range(len(tensors))):
            if getattr(tensors[i], "values", tensors[i]).name in names:
                del tensors[i]
    return load(proto)


def _by_name(inputs: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, (list, tuple)) else [inputs]
    if len(values) > len(names):
        raise InvalidError(f"{len(values)} values were given for the inputs {list(names)}")
    return dict(zip(names, values, strict=False))


def _check_batch(port: Port, value: Any) -> None:
    """A session runs a model with a batch of 1 on any batch, which the standard does not allow."""
    if value is None or port.is_sequence or not port.shape or port.shape[0] != 1:
        return
    shape = as_array(value).shape
    if shape[:1] != (1,):
        raise InvalidError(
            f"input {port.name!r} has the shape {list(shape)}, "
            f"but the model takes {list(port.shape)}"
        )


def _type_of(value: Any) -> onnx.TypeProto:
    if value is None:
        return helper.make_optional_type_proto(helper.make_tensor_type_proto(0, None))
    if isinstance(value, (list, tuple)):
        code = _type_of(value[0]).tensor_type.elem_type if value else 0
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(code, None))
    array = as_array(value)
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def _to_value(value: ValueOut) -> Any:
    if isinstance(value, tuple):
        return _to_array(value)
    return None if value is None else [_to_array(item) for item in value]


def _to_array(tensor: TensorOut) -> Array:
    _, code, shape, data = tensor
    if code == onnx.TensorProto.BFLOAT16:
        return np.frombuffer(data, ml_dtypes.bfloat16).reshape(shape)
    return to_array(tensor)
