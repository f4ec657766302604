"""Patterns: PopART's switches for graph rewrites.

No rewrite changes a result, and Abele has its own, so the switches are only recorded.
"""

from collections.abc import Iterable
from typing import Self

from ._enums import PatternsLevel
from ._logging import warn

__all__ = ["Patterns"]

_GRADIENTS = """Abs Atan2Arg0 Atan2Arg1 ConvFlipWeights Cos DivArg0 DivArg1 Exp Expm1 FmodArg0 Log
    Log1p MatMulLhs MatMulRhs MulArg PowArg0 PowArg1 Reciprocal Sin Sqrt SubtractArg1"""
_MANDATORY = """AllReduceToIdentity ConvDataGrad ConvTranspose CoshOp LoopScanOut MatMulOp
    ScanToLoop RandomNormalLikeOpPattern RandomUniformLikeOpPattern ZerosLikeOpPattern"""
_ON_BY_DEFAULT = """PreUniRepl PostNRepl InPlace OpToIdentity SoftmaxGradDirect
    NlllWithSoftmaxGradDirect ConvFlipWeightsDoubleFlip DecomposeBinaryConstScalar ExpandCast
    InitAccumulate LambSerialisedWeight NegativeOneScale PackedDataBlock PadSum
    RemoveUnnecessaryLossGradCast SplitGradOpToConcat SplitOp SumToAdd
    TransposeToIdentityOrReshapePattern UpsampleToResize"""
_OFF_BY_DEFAULT = """LSTMOp Slice2SliceSubsample SplitGather TiedGather TiedGatherAccumulate
    UpdateInplacePrioritiesForIpu"""

# The lowest level at which each pattern is on.
_LEVELS = {
    **{f"{name}GradOp": PatternsLevel.Minimal for name in _GRADIENTS.split()},
    **dict.fromkeys(_MANDATORY.split(), PatternsLevel.Minimal),
    **dict.fromkeys(_ON_BY_DEFAULT.split(), PatternsLevel.Default),
    **dict.fromkeys(_OFF_BY_DEFAULT.split(), PatternsLevel.All),
}


def _known(name: str) -> str:
    """The properties and older releases spell "Softmax" with a capital M."""
    if not isinstance(name, str):
        raise TypeError(f"a pattern's name must be a str, not {name!r:.80}")
    spelt = name.replace("SoftMax", "Softmax")
    if spelt not in _LEVELS:
        warn(f"PopART 3.4 has no pattern {name!r}")
    return spelt


class _Switch:
    """A pattern as a bool property."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, patterns: "Patterns | None", owner: type) -> "bool | Self":
        return self if patterns is None else patterns.isPatternEnabled(self._name)

    def __set__(self, patterns: "Patterns", enabled: bool) -> None:
        patterns.enablePattern(self._name, enabled)


class Patterns:
    """The patterns of a level, or only those that are named."""

    __slots__ = ("_enabled", "_runtime_asserts")

    InPlace = _Switch()
    MatMulLhsGradOp = _Switch()
    MatMulOp = _Switch()
    MatMulRhsGradOp = _Switch()
    MulArgGradOp = _Switch()
    NlllWithSoftMaxGradDirect = _Switch()
    OpToIdentity = _Switch()
    PostNRepl = _Switch()
    PreUniRepl = _Switch()
    SoftMaxGradDirect = _Switch()
    SubtractArg1GradOp = _Switch()

    def __init__(
        self,
        level: PatternsLevel | int | Iterable[str] = PatternsLevel.Default,
        *,
        patterns: Iterable[str] | None = None,
    ) -> None:
        chosen = level if patterns is None else patterns
        if isinstance(chosen, str):
            raise TypeError(f"Patterns takes a level or a list of names, not {chosen!r}")
        if isinstance(chosen, int):
            highest = PatternsLevel(chosen)
            chosen = [name for name, lowest in _LEVELS.items() if lowest <= highest]
        self._enabled = {_known(name) for name in chosen}
        self._runtime_asserts = True

    def enablePattern(self, patternName: str, enabled: bool) -> Self:
        """Switches a pattern on or off, and returns this object. An unknown name warns."""
        name = {_known(patternName)}
        self._enabled = self._enabled | name if enabled else self._enabled - name
        return self

    def isPatternEnabled(self, patternName: str) -> bool:
        """Whether it is switched on. An unknown name warns."""
        return _known(patternName) in self._enabled

    def enableRuntimeAsserts(self, enabled: bool) -> Self:
        """PopART then insisted on its mandatory patterns. Abele trains without any."""
        self._runtime_asserts = bool(enabled)
        return self

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Patterns)
            and self._enabled == other._enabled
            and self._runtime_asserts == other._runtime_asserts
        )

    def __repr__(self) -> str:
        return f"Patterns({sorted(self._enabled)})"
