"""The release of PopART whose API this is, and the operator sets that it defaults to."""

from abele import _core

__all__ = [
    "__version__",
    "defaultAiGraphcoreOpset",
    "defaultAiOnnxMlOpset",
    "defaultAiOnnxOpset",
    "packageHash",
    "versionNumber",
    "versionString",
]

defaultAiOnnxOpset = 10
defaultAiOnnxMlOpset = 1
defaultAiGraphcoreOpset = 1


def versionNumber() -> tuple[int, int, int]:
    """PopART's last release. Programs compare it to choose between spellings of the API."""
    return (3, 4, 0)


def packageHash() -> str:
    """Names the build, which is a release of Abele."""
    return f"abele.{_core.version}"


def versionString() -> str:
    """The version of the API, and after a plus `packageHash()`."""
    return "{}.{}.{}+{}".format(*versionNumber(), packageHash())


__version__ = versionString()
