"""Models as PopART reads them, for builders, transformers and sessions."""

import os
from collections.abc import Iterable
from typing import Any

import abele
from abele import _core
from abele._arrays import Array, Path, to_array
from abele._model import ModelSource, path_or_bytes

from ._enums import DataType
from ._errors import popart_exception, translate, translated
from ._tensor_info import InputShapeInfo, TensorInfo, from_onnx_code

_LONGEST_PATH = 4096


def _names_file(source: bytes) -> bool:
    return len(source) < _LONGEST_PATH and b"\0" not in source and os.path.isfile(source)


def read(source: ModelSource, missing_data: type[Exception] = popart_exception) -> object:
    """The core's model. `missing_data` is raised for a model file whose external data is gone."""
    source = path_or_bytes(source)
    if isinstance(source, (bytearray, memoryview)) or (
        isinstance(source, bytes) and not _names_file(source)
    ):
        with translated():
            return _core.model_parse_linked(source)
    if not os.path.exists(source):
        raise popart_exception(
            f"the model {os.fsdecode(source)!r:.300} is neither a file nor serialized bytes"
        )
    try:
        return _core.model_load_linked(os.fsencode(source))
    except abele.Error as error:
        lacks_data = isinstance(error, abele.FileError) and os.path.isfile(source)
        raise translate(error, missing_data if lacks_data else popart_exception) from None


def load(source: ModelSource, constant: bool = False, offloads: bool = False) -> abele.Model:
    """A session's model. Its floating-point initializers are weights, unless `constant`.

    Only weights can be offloaded, so with `offloads` those that are used as weights stay so.
    """
    handle = read(source)
    if not (constant and offloads):
        _core.model_mark_initializers(handle, not constant)
    return abele.Model._around(handle)


def input_infos(model: abele.Model, given: InputShapeInfo | None) -> dict[str, TensorInfo]:
    """The streamed inputs. `given` supplies those whose declaration is open."""
    infos = {}
    for name, code, shape, *_ in model._call(_core.model_inputs):
        dtype = from_onnx_code(code)
        sizes = [size for size in shape or () if isinstance(size, int)]
        if shape is not None and sizes == shape and dtype != DataType.UNDEFINED:
            infos[name] = TensorInfo(dtype, sizes)
        elif given is not None and given.has(name):
            infos[name] = given.get(name)
        else:
            declared = "no shape" if shape is None else f"the shape {shape}"
            raise popart_exception(
                f"the model gives input '{name}' the type {dtype.name} and {declared}, "
                "which is not fixed; give it a TensorInfo in inputShapeInfo"
            )
    return infos


def initializers(model: abele.Model) -> dict[str, TensorInfo]:
    return {
        name: TensorInfo(from_onnx_code(code), shape)
        for name, code, shape, _ in model._call(_core.model_initializers)
    }


def read_initializer(model: abele.Model, name: str) -> Array:
    """A copy of its value. bfloat16 becomes float32."""
    found = model._call(_core.model_find_initializer, name, True)
    if found is None or found[3] is None:
        raise popart_exception(f"the model has no initializer '{name}' that holds numbers")
    return to_array((name, found[1], found[2], found[3]))


def node_attributes(model: abele.Model) -> list[dict[str, Any]]:
    """For each of `model.nodes`, its attributes. A tensor or a graph is None."""
    return [
        {name: value for name, _, value in model._call(_core.model_node_attrs, index)}
        for index in range(len(model.nodes))
    ]


def id_list(ids: Iterable[str]) -> list[str]:
    """The ids of a collection. A bare id would be read as its letters, and is refused."""
    if isinstance(ids, str):
        raise TypeError(f"a list of tensor ids is needed, but this is the one id {ids!r}")
    listed = list(ids)
    if not all(isinstance(item, str) for item in listed):
        raise TypeError(f"tensor ids are strings, but these are {listed!r:.200}")
    return listed


def relocate(model: abele.Model, old: Path, new: Path) -> None:
    """Copies a file of external tensors, and points the model at the copy."""
    with translated():
        model._call(_core.model_move_data, os.fsencode(old), os.fsencode(new))
