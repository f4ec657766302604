"""Train ONNX models on the CPU, with no framework.

>>> session = abele.Session(abele.load("model.onnx"), loss="cross-entropy")
>>> session.fit(images, labels, epochs=5)
>>> session.save("trained.onnx")
"""

from . import _core
from ._check import CheckReport, check
from ._errors import (
    Error,
    FileError,
    InvalidError,
    NeedsDataError,
    NotFiniteError,
    OutOfMemoryError,
    UnsupportedError,
)
from ._job import Job, join
from ._model import Model, load
from ._operators import operators, register_operator
from ._optimizers import LAMB, SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, Optimizer, RMSprop
from ._profile import KernelTime
from ._records import Metrics, Node, OperatorInfo, Plan, Port, Progress, Stored
from ._session import Session

__version__ = _core.version

__all__ = [
    "LAMB",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "CheckReport",
    "Error",
    "FileError",
    "InvalidError",
    "Job",
    "KernelTime",
    "Metrics",
    "Model",
    "NeedsDataError",
    "Node",
    "NotFiniteError",
    "OperatorInfo",
    "Optimizer",
    "OutOfMemoryError",
    "Plan",
    "Port",
    "Progress",
    "RMSprop",
    "Session",
    "Stored",
    "UnsupportedError",
    "check",
    "join",
    "load",
    "operators",
    "register_operator",
]
