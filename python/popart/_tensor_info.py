"""Element types and shapes."""

import math
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from abele._arrays import ArrayLike
from abele._dlpack import as_array, is_array

from ._enums import DataType
from ._errors import popart_exception

__all__ = ["InputShapeInfo", "TensorInfo", "getTensorInfo"]


class _Element(NamedTuple):
    code: int  # ONNX's number, which is also the core's; 0 if there is none
    numpy: str
    size: int


_ELEMENTS = {
    DataType.UINT8: _Element(2, "uint8", 1),
    DataType.INT8: _Element(3, "int8", 1),
    DataType.FLOAT8_143: _Element(18, "float8_143", 1),
    DataType.FLOAT8_152: _Element(20, "float8_152", 1),
    DataType.UINT16: _Element(4, "uint16", 2),
    DataType.INT16: _Element(5, "int16", 2),
    DataType.INT32: _Element(6, "int32", 4),
    DataType.INT64: _Element(7, "int64", 8),
    DataType.UINT32: _Element(12, "uint32", 4),
    DataType.UINT64: _Element(13, "uint64", 8),
    DataType.BOOL: _Element(9, "bool", 1),
    DataType.FLOAT: _Element(1, "float32", 4),
    DataType.FLOAT16: _Element(10, "float16", 2),
    DataType.BFLOAT16: _Element(16, "bfloat16", 2),
    DataType.DOUBLE: _Element(11, "float64", 8),
    DataType.COMPLEX64: _Element(14, "complex64", 8),
    DataType.COMPLEX128: _Element(15, "complex128", 16),
    DataType.STRING: _Element(8, "string", 0),
    DataType.UNDEFINED: _Element(0, "undefined", 0),
}
_BY_CODE = {element.code: kind for kind, element in _ELEMENTS.items()}
_BY_NAME = {element.numpy: kind for kind, element in _ELEMENTS.items()} | DataType.__members__


def data_type(dtype: DataType | DTypeLike) -> DataType:
    """From a member, its name ("FLOAT"), or a NumPy type, dtype or name."""
    if isinstance(dtype, DataType):
        return dtype
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    if name not in _BY_NAME:
        known = ", ".join(DataType.__members__)
        raise popart_exception(f"{name!r} is not an element type; the types are {known}")
    return _BY_NAME[name]


def onnx_code(dtype: DataType | DTypeLike) -> int:
    """ONNX's number for an element type."""
    return _ELEMENTS[data_type(dtype)].code


def from_onnx_code(code: int) -> DataType:
    return _BY_CODE.get(code, DataType.UNDEFINED)


class TensorInfo:
    """An element type and a shape: `TensorInfo(dtype, shape)`, or `TensorInfo(array)`."""

    def __init__(self, dataType: Any, shape: Iterable[int] | None = None) -> None:
        if shape is None:
            if isinstance(dataType, TensorInfo):
                dataType, shape = dataType.dataType(), dataType.shape()
            elif is_array(dataType) or isinstance(dataType, np.generic):
                array = as_array(dataType)
                dataType, shape = array.dtype, array.shape
            else:
                raise TypeError(
                    f"TensorInfo takes a type and a shape, or an array, but got only {dataType!r}"
                )
        self._type = data_type(dataType)
        self._shape = tuple(operator.index(size) for size in shape)

    def __repr__(self) -> str:
        return f"TensorInfo({self._type.name!r}, {list(self._shape)})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorInfo):
            return NotImplemented
        return (self._type, self._shape) == (other._type, other._shape)

    def __hash__(self) -> int:
        return hash((self._type, self._shape))

    def shape(self) -> list[int]:
        """The sizes of the dimensions, as a new list."""
        return list(self._shape)

    def rank(self) -> int:
        """The number of dimensions."""
        return len(self._shape)

    def nelms(self) -> int:
        """The number of elements."""
        return math.prod(self._shape)

    def nbytes(self) -> int:
        """The size of a dense array of this type and shape."""
        return self.nelms() * _ELEMENTS[self._type].size

    def dim(self, i: int) -> int:
        """The size of dimension `i`, which counts from 0."""
        if not 0 <= i < len(self._shape):
            raise popart_exception(f"shape {self.shape()} has no dimension {i}")
        return self._shape[i]

    def dataType(self) -> DataType:
        """The element type, as a member of `DataType`."""
        return self._type

    def data_type(self) -> str:
        """PopART's name for the element type, such as "FLOAT"."""
        return self._type.name

    def data_type_lcase(self) -> str:
        """NumPy's name for the element type, such as "float32"."""
        return _ELEMENTS[self._type].numpy


def getTensorInfo(array: ArrayLike) -> TensorInfo:
    """The element type and the shape of an array."""
    return TensorInfo(as_array(array))


class InputShapeInfo:
    """Types and shapes for the inputs whose shape the model leaves open."""

    def __init__(self) -> None:
        self._infos: dict[str, TensorInfo] = {}

    def add(self, id: str, info: TensorInfo) -> None:
        """Gives an input its type and shape, in place of any that it was given before."""
        if not isinstance(info, TensorInfo):
            raise TypeError(f"the shape of '{id}' must be a TensorInfo, but is {info!r}")
        self._infos[id] = info

    def get(self, id: str) -> TensorInfo:
        """What `add` was given for this input."""
        if id not in self._infos:
            raise popart_exception(f"InputShapeInfo has no '{id}'; it has {list(self._infos)}")
        return self._infos[id]

    def has(self, id: str) -> bool:
        """Whether `add` was given this input."""
        return id in self._infos

    def getAllTensorIds(self) -> list[str]:
        """The inputs that `add` was given."""
        return list(self._infos)
