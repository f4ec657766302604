"""PopART's exceptions."""

from types import TracebackType

import abele
from abele._errors import printable

__all__ = [
    "OutOfMemoryException",
    "PrepareDeviceException",
    "popart_exception",
    "popart_internal_exception",
    "popart_runtime_error",
    "poplar_exception",
    "poplar_runtime_error",
    "poplibs_exception",
]


class popart_exception(Exception):
    """A model or an argument is wrong. Also the base of the errors of a session."""

    __module__ = "popart"

    def __str__(self) -> str:
        return printable(super().__str__())


class popart_runtime_error(popart_exception):
    """A session failed while it was in use."""

    __module__ = "popart"


class popart_internal_exception(popart_exception):
    """A fault of the library itself."""

    __module__ = "popart"


class OutOfMemoryException(popart_exception):
    """The program does not fit in memory."""

    __module__ = "popart"

    def getSummaryReport(self) -> str:
        """The error's message."""
        return str(self)

    def getProfilePath(self) -> str:
        """Empty, since a program that does not fit has no profile."""
        return ""


PrepareDeviceException = OutOfMemoryException


class poplibs_exception(Exception):
    """Programs catch it around the IPU's kernels."""

    __module__ = "popart"


class poplar_exception(Exception):
    """An engine option or a device is wrong."""

    __module__ = "popart"


class poplar_runtime_error(poplar_exception):
    """The device stopped a run."""

    __module__ = "popart"


def translate(error: abele.Error, kind: type[Exception] = popart_exception) -> Exception:
    """The exception that stands for an error of the core: `kind`, unless memory ran out."""
    return (OutOfMemoryException if isinstance(error, abele.OutOfMemoryError) else kind)(str(error))


class translated:
    """`with translated():` raises the core's errors as PopART's. One object serves many uses."""

    def __init__(self, kind: type[Exception] = popart_exception) -> None:
        self._kind = kind

    def __enter__(self) -> None:
        pass

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, abele.Error):
            raise translate(error, self._kind) from None
