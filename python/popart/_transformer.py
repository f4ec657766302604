"""Edits of a whole model."""

import os
from collections.abc import Iterable

from abele import _core
from abele._arrays import Path
from abele._model import ModelSource

from ._errors import translated
from ._model_io import id_list, read
from ._tensor_info import from_onnx_code, onnx_code

__all__ = ["GraphTransformer"]


class GraphTransformer:
    """Edits a copy of a model, which is serialized bytes, a ModelProto or a path."""

    def __init__(self, modelProtoOrFilename: ModelSource) -> None:
        self._model = read(modelProtoOrFilename)

    def getModelProto(self) -> bytes:
        """The edited model, serialized."""
        with translated():
            return _core.model_serialize(self._model)

    def removeUnusedInputs(self) -> None:
        """Drops the inputs and initializers that nothing reads."""
        with translated():
            _core.model_drop_unused(self._model)

    def prepareNodesForTraining(self) -> None:
        """Gives each BatchNormalization the outputs with which it uses the batch's statistics."""
        with translated():
            _core.model_use_batch_statistics(self._model)

    def _convert(self, old: str, new: str, clip: bool = False) -> None:
        with translated():
            _core.model_convert(self._model, onnx_code(old), onnx_code(new), clip)

    def convertFloatsToHalfs(self) -> None:
        """Makes FLOAT16 of all FLOAT tensors, declarations and casts."""
        self._convert("FLOAT", "FLOAT16")

    def convertDoublesToFloats(self) -> None:
        """Makes FLOAT of all DOUBLE tensors, declarations and casts."""
        self._convert("DOUBLE", "FLOAT")

    def convertDoublesToHalfs(self) -> None:
        """Makes FLOAT16 of all DOUBLE tensors, declarations and casts."""
        self._convert("DOUBLE", "FLOAT16")

    def convertBFloats16ToFloat32(self) -> None:
        """Makes FLOAT of all BFLOAT16 tensors, declarations and casts."""
        self._convert("BFLOAT16", "FLOAT")

    def convertUINT8ToINT32(self) -> None:
        """Makes INT32 of all UINT8 tensors, declarations and casts."""
        self._convert("UINT8", "INT32")

    def convertUINT16ToINT32(self) -> None:
        """Makes INT32 of all UINT16 tensors, declarations and casts."""
        self._convert("UINT16", "INT32")

    def convertINT8ToINT32(self) -> None:
        """Makes INT32 of all INT8 tensors, declarations and casts."""
        self._convert("INT8", "INT32")

    def convertINT16ToINT32(self) -> None:
        """Makes INT32 of all INT16 tensors, declarations and casts."""
        self._convert("INT16", "INT32")

    def convertINT64ToINT32(self, clip: bool = False) -> None:
        """A value that does not fit is an error, or with `clip` becomes the nearest that does."""
        self._convert("INT64", "INT32", clip)

    def convertInitializersToConstants(self, ids: Iterable[str]) -> None:
        """Makes Constant nodes of them, which training leaves alone."""
        with translated():
            _core.model_make_constants(self._model, id_list(ids))

    def convertAllFixedPointInitializersToConstants(self) -> None:
        """Makes Constant nodes of all integer and boolean initializers."""
        self.convertInitializersToConstants(
            name
            for name, code, *_ in _core.model_initializers(self._model)
            if "INT" in from_onnx_code(code).name or from_onnx_code(code).name == "BOOL"
        )

    def saveInitializersExternally(self, ids: Iterable[str], filename: Path) -> None:
        """Moves the data of these initializers to a file, to which the model then points."""
        with translated():
            _core.model_link(self._model, id_list(ids), os.fsencode(filename))
