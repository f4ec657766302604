"""How inputs and weights are shared among replicas. A model keeps that in its metadata."""

from typing import Any

import abele
from abele import _core

from ._enums import (
    CommGroupType,
    ExchangeStrategy,
    ReplicatedStreamMode,
    TileSet,
    VariableRetrievalMode,
)
from ._errors import popart_exception
from ._options import CommGroup, VariableSettings

__all__ = ["InputSettings"]

_INPUT, _VARIABLE = "popart.inputSettings:", "popart.variableSettings:"


class InputSettings:
    """`InputSettings(tileSet, exchangeStrategy)` or `InputSettings(replicatedStreamMode)`."""

    def __init__(
        self,
        tileSet: TileSet | ReplicatedStreamMode = TileSet.Compute,
        exchangeStrategy: ExchangeStrategy = ExchangeStrategy.JustInTime,
        replicatedStreamMode: ReplicatedStreamMode = ReplicatedStreamMode.Replicate,
    ) -> None:
        if isinstance(tileSet, ReplicatedStreamMode):
            replicatedStreamMode = tileSet
            tileSet = TileSet.Compute
        self._tileSet = TileSet(tileSet)
        self._exchangeStrategy = ExchangeStrategy(exchangeStrategy)
        self._replicatedStreamMode = ReplicatedStreamMode(replicatedStreamMode)

    def tileSet(self) -> TileSet:
        """The IPU's tiles that were asked for. They have no effect."""
        return self._tileSet

    def exchangeStrategy(self) -> ExchangeStrategy:
        """The IPU's strategy that was asked for. It has no effect."""
        return self._exchangeStrategy

    def replicatedStreamMode(self) -> ReplicatedStreamMode:
        """Whether each replica gets its own slice of the input, or all get the same."""
        return self._replicatedStreamMode


def entry_for(id: str, settings: InputSettings | VariableSettings) -> tuple[str, str]:
    """The key and the value in the metadata."""
    numbers: tuple[Any, ...]
    if isinstance(settings, InputSettings):
        prefix = _INPUT
        numbers = settings.tileSet(), settings.exchangeStrategy(), settings.replicatedStreamMode()
    else:
        prefix, group = _VARIABLE, settings.getSharedVariableDomain()
        numbers = group.type, group.replicaGroupSize, settings.getRetrievalMode()
    return prefix + id, " ".join(str(int(number)) for number in numbers)


def _read(model: abele.Model, prefix: str, *kinds: type[int]) -> dict[str, list[Any]]:
    found = {}
    for key, value in model._call(_core.model_metadata):
        if not key.startswith(prefix):
            continue
        try:
            numbers = zip(kinds, value.split(), strict=True)
            found[key.removeprefix(prefix)] = [kind(int(text)) for kind, text in numbers]
        except ValueError:
            raise popart_exception(f"the model's metadata '{key}' is damaged: {value!r}") from None
    return found


def input_settings(model: abele.Model) -> dict[str, InputSettings]:
    """Of the inputs that were given any."""
    found = _read(model, _INPUT, TileSet, ExchangeStrategy, ReplicatedStreamMode)
    return {id: InputSettings(*fields) for id, fields in found.items()}


def variable_settings(model: abele.Model) -> dict[str, VariableSettings]:
    """Of the initializers that were given any."""
    found = _read(model, _VARIABLE, CommGroupType, int, VariableRetrievalMode)
    return {
        id: VariableSettings(CommGroup(kind, size), mode)
        for id, (kind, size, mode) in found.items()
    }
