"""Loading, inspecting, building and saving ONNX models."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from . import _core
from ._arrays import Array, ArrayLike, Inputs, Path, code_of, dtype_of, to_tensor, to_tensors
from ._dlpack import is_array
from ._errors import InvalidError, choose
from ._locks import new_lock
from ._records import Node, Port, Stored

_T = TypeVar("_T")
_FLOAT, _INT, _STRING, _TENSOR, _GRAPH, _FLOATS, _INTS, _STRINGS = range(1, 9)
_ROLES: tuple[Literal["constant", "weight", "statistic"], ...] = ("constant", "weight", "statistic")


class ModelProto(Protocol):
    """An onnx.ModelProto, described so that the onnx package need not be installed."""

    def SerializeToString(self) -> bytes: ...


ModelSource: TypeAlias = Path | bytes | bytearray | memoryview | ModelProto


def path_or_bytes(source: ModelSource) -> Path | bytes | bytearray | memoryview:
    """The source itself, or the bytes of a ModelProto."""
    if isinstance(source, (str, os.PathLike, bytes, bytearray, memoryview)):
        return source
    if type(source).__name__ != "ModelProto":
        raise TypeError(
            f"a model is a path, serialized bytes or an onnx.ModelProto, but this is {source!r:.80}"
        )
    return source.SerializeToString()


def as_model(model: Model | ModelSource) -> Model:
    return model if isinstance(model, Model) else load(model)


def load(source: ModelSource, data_folder: Path | None = None) -> Model:
    """Read an ONNX model from a file, from its serialized bytes or from an onnx.ModelProto.

    External data must lie in the model's folder or under `data_folder`.
    """
    source = path_or_bytes(source)
    if isinstance(source, (bytes, bytearray, memoryview)):
        handle = _core.model_parse(source)
    elif data_folder is None:
        handle = _core.model_load(os.fsencode(source))
    else:
        handle = _core.model_load(os.fsencode(source), os.fsencode(data_folder))
    return Model._around(handle)


class Model:
    """An ONNX graph with its stored tensors. `Model()` is empty, and `load` reads one."""

    def __init__(self, opset: int = 17) -> None:
        self._adopt(_core.model_create(opset))

    @classmethod
    def _around(cls, handle: object) -> Model:
        model = cls.__new__(cls)
        model._adopt(handle)
        return model

    def _adopt(self, handle: object) -> None:
        self._handle = handle
        self._lock = new_lock()

    def _call(self, function: Callable[..., _T], *arguments: object) -> _T:
        with self._lock:
            return function(self._handle, *arguments)

    def __repr__(self) -> str:
        inputs = [port.name for port in self.inputs]
        outputs = [port.name for port in self.outputs]
        return f"<abele.Model inputs={inputs} outputs={outputs}>"

    def save(self, path: Path) -> None:
        """Write the model atomically. Past 2 GB, its tensors go to a data file beside it."""
        self._call(_core.model_save, os.fsencode(path))

    # Inspection

    @property
    def opset(self) -> int:
        """The version of the default operator set."""
        return self._call(_core.model_opset)

    @property
    def inputs(self) -> list[Port]:
        """The inputs, without initializers."""
        return [_port(*port) for port in self._call(_core.model_inputs)]

    @property
    def outputs(self) -> list[Port]:
        """The outputs."""
        return [_port(*port) for port in self._call(_core.model_outputs)]

    @property
    def nodes(self) -> list[Node]:
        """The nodes of the main graph."""
        return [
            Node(op, domain or "", name or "", tuple(inputs), tuple(outputs))
            for op, domain, name, inputs, outputs in self._call(_core.model_nodes)
        ]

    @property
    def stored(self) -> list[Stored]:
        """The stored floating-point tensors, and whether and why each is trained."""
        return [
            Stored(name, dtype_of(code), tuple(shape), _ROLES[role], trained, reason)
            for (name, code, shape, _), role, trained, reason in self._call(_core.model_stored)
        ]

    @property
    def warnings(self) -> list[str]:
        """What to know before training, such as weights that the exporter merged."""
        return self._call(_core.model_warnings)

    def check_operators(self) -> None:
        """Raise one UnsupportedError that lists every operator that Abele lacks."""
        self._call(_core.model_check_operators)

    def example_inputs(self, batch: int = 1) -> dict[str, Array]:
        """Arrays of zeros, in types and shapes that the model accepts. bfloat16 is float32."""
        examples = {}
        for name, code, shape, _ in self._call(_core.model_example_inputs, batch):
            dtype = dtype_of(code)
            examples[name] = np.zeros(shape, dtype if isinstance(dtype, np.dtype) else np.float32)
        return examples

    def infer(self, name: str, inputs: Inputs = ()) -> Port:
        """The type and shape of any tensor, for these inputs or for examples at batch 1."""
        _, code, shape, _ = self._call(_core.model_infer, name, to_tensors(inputs))
        return _port(name, code, shape)

    # Choosing what is trained

    def freeze(self, pattern: str) -> None:
        """Keep training from changing the tensors whose whole name matches (`*` and `?`)."""
        self._call(_core.model_freeze, pattern)

    def train(self, pattern: str) -> None:
        """Unfreeze the matching tensors, and make weights of those taken for constants."""
        self._call(_core.model_train, pattern)

    def untie(self, pattern: str) -> None:
        """Give each use of the matching shared weights its own copy."""
        self._call(_core.model_untie, pattern)

    # Building

    def add_input(
        self, name: str, dtype: DTypeLike, shape: Sequence[int | str | None] | None
    ) -> None:
        """Add an input. A dimension that is not fixed is a name, or None."""
        dims = None if shape is None else [_dimension(dim) for dim in shape]
        self._call(_core.model_add_input, (name, code_of(dtype), dims))

    def add_weight(self, name: str, array: ArrayLike) -> None:
        """Add a copy of the array as an initializer that training updates."""
        self._call(_core.model_add_stored, to_tensor(name, array), True)

    def add_constant(self, name: str, array: ArrayLike) -> None:
        """Add a copy of the array as an initializer that training leaves alone."""
        self._call(_core.model_add_stored, to_tensor(name, array), False)

    def add_node(
        self,
        op: str,
        inputs: str | Sequence[str],
        outputs: str | Sequence[str],
        *,
        domain: str = "",
        name: str | None = None,
        **attrs: Any,
    ) -> None:
        """Append any ONNX node. Its inputs must exist and its outputs must be new.

        An attribute's ONNX type follows from its value: an int, a float, a string, a list of one
        of those, an array (a tensor), a Model (a graph) or a NumPy type (its ONNX number).
        """
        listed = [(key, *_attribute(key, value)) for key, value in attrs.items()]
        node = (op, domain, name, _names(inputs), _names(outputs), listed)
        self._call(_core.model_add_node, node)

    def add_output(self, name: str) -> None:
        """Make a tensor an output, with the type and shape that Abele infers."""
        self._call(_core.model_add_output, name)

    def cut(self, name: str) -> None:
        """Make a tensor the only output, and drop all that it does not need."""
        self._call(_core.model_cut, name)

    def add_head(
        self,
        classes: int,
        from_: str | None = None,
        pool: Literal["mean", "first"] = "mean",
        seed: int = 0,
    ) -> None:
        """Put a new linear classifier, with the output "logits", on a tensor and cut there.

        `from_` defaults to the first output. A sequence is pooled by its mean under the attention
        mask or by its first position, and an image by its mean.
        """
        pooling = choose("pool", pool, ("mean", "first"))
        self._call(_core.model_add_head, classes, from_, pooling, operator.index(seed))


def _port(name: str, code: int, shape: Sequence[int | str | None] | None, *kinds: bool) -> Port:
    return Port(name, dtype_of(code), None if shape is None else tuple(shape), *kinds)


def _dimension(dim: int | str | None) -> tuple[int, str | None]:
    return (-1, dim) if dim is None or isinstance(dim, str) else (dim, None)


def _names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _attribute(name: str, value: Any) -> tuple[int, object]:
    if isinstance(value, (int, np.integer, np.bool_)):
        return _INT, int(value)
    if isinstance(value, (float, np.floating)):
        return _FLOAT, float(value)
    if isinstance(value, (str, bytes)):
        return _STRING, os.fsdecode(value)
    if isinstance(value, (type, np.dtype)):
        return _INT, code_of(value)
    if is_array(value):
        return _TENSOR, to_tensor("", value)
    if isinstance(value, Model):
        return _GRAPH, value._handle
    if isinstance(value, Sequence):
        items = [_attribute(name, item) for item in value]
        types = {item_type for item_type, _ in items}
        values = [item for _, item in items]
        if types <= {_INT}:
            return _INTS, to_tensor(None, np.array(values, np.int64))
        if types <= {_INT, _FLOAT}:
            return _FLOATS, to_tensor(None, np.array(values, np.float32))
        if types == {_STRING}:
            return _STRINGS, values
    raise InvalidError(f"attribute {name!r} is {value!r:.80}, which has no ONNX type")
