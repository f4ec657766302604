"""How many batches a run makes, and which tensors it copies out."""

import operator
from collections.abc import Iterable, Mapping

from ._enums import AnchorReturnTypeId, ExchangeStrategy, TileSet
from ._errors import popart_exception
from ._model_io import id_list

__all__ = ["AnchorReturnType", "DataFlow"]

_KINDS = {kind.name.upper(): kind for kind in AnchorReturnTypeId}


class AnchorReturnType:
    """Which micro-batches of a run an anchor holds: "All", "EveryN", "Final" or "Sum"."""

    def __init__(
        self,
        name: str,
        returnPeriod: int | TileSet | None = None,
        tileSet: TileSet | ExchangeStrategy = TileSet.Compute,
        exchangeStrategy: ExchangeStrategy = ExchangeStrategy.JustInTime,
    ) -> None:
        if isinstance(tileSet, ExchangeStrategy):
            exchangeStrategy = tileSet
            tileSet = TileSet.Compute
        if isinstance(returnPeriod, TileSet):
            tileSet = returnPeriod
            returnPeriod = None
        if not isinstance(name, str):
            raise TypeError(f"an anchor type is a name such as 'All', but this is {name!r}")
        if name.upper() not in _KINDS:
            known = ", ".join(kind.name for kind in _KINDS.values())
            raise popart_exception(f"{name!r} is not an anchor type; the types are {known}")
        self._id = _KINDS[name.upper()]
        periodic = self._id == AnchorReturnTypeId.EveryN
        if periodic and (returnPeriod is None or operator.index(returnPeriod) < 1):
            raise popart_exception(f"EveryN needs a positive return period, not {returnPeriod}")
        if not periodic and returnPeriod is not None:
            raise popart_exception(
                f"only EveryN takes a return period, but {self._id.name} was given {returnPeriod}"
            )
        self._period = operator.index(returnPeriod or 0)
        self._tileSet = TileSet(tileSet)
        self._exchangeStrategy = ExchangeStrategy(exchangeStrategy)

    def __repr__(self) -> str:
        period = f", {self._period}" if self._period else ""
        return f"AnchorReturnType({self._id.name!r}{period})"

    def id(self) -> AnchorReturnTypeId:
        """Which of the four kinds it is."""
        return self._id

    def rp(self) -> int:
        """The period of an anchor that is returned for every N-th batch."""
        if not self._period:
            raise popart_exception(f"only EveryN has a return period, and this is {self._id.name}")
        return self._period

    def tileSet(self) -> TileSet:
        """The IPU's tiles that were asked for. They have no effect."""
        return self._tileSet

    def exchangeStrategy(self) -> ExchangeStrategy:
        """The IPU's strategy that was asked for. It has no effect."""
        return self._exchangeStrategy

    def _leading_shape(self, batches: int, accumulation: int, replicas: int) -> list[int]:
        """What precedes a tensor's own shape in its array."""
        if self._id in (AnchorReturnTypeId.Final, AnchorReturnTypeId.Sum):
            batches = accumulation = 1
        sizes = batches // (self._period or 1), accumulation, replicas
        return [size for size in sizes if size > 1]


class DataFlow:
    """`DataFlow(batchesPerStep, {id: type})`, or `DataFlow(batchesPerStep, ids, type)`."""

    def __init__(
        self,
        batchesPerStep: int,
        anchorTensors: Mapping[str, AnchorReturnType] | Iterable[str] = (),
        anchorReturnType: AnchorReturnType | None = None,
        *,
        anchorIds: Iterable[str] | None = None,
    ) -> None:
        anchors = anchorTensors if anchorIds is None else anchorIds
        if not isinstance(anchors, Mapping):
            anchors = dict.fromkeys(id_list(anchors), anchorReturnType or AnchorReturnType("All"))
        elif anchorReturnType is not None:
            raise TypeError("a dict of anchors has their types, so anchorReturnType does not apply")
        self._anchors: dict[str, AnchorReturnType] = dict(anchors)
        for id in id_list(self._anchors):
            if not isinstance(self._anchors[id], AnchorReturnType):
                raise TypeError(f"anchor '{id}' needs an AnchorReturnType, not {anchors[id]!r}")
        self.setBatchesPerStep(batchesPerStep)

    def __repr__(self) -> str:
        return f"DataFlow({self._batches}, {self._anchors})"

    def batchesPerStep(self) -> int:
        """How many batches one `run` goes through."""
        return self._batches

    def setBatchesPerStep(self, batchesPerStep: int) -> None:
        """For sessions that are made afterwards. Each return period must divide it."""
        batches = operator.index(batchesPerStep)
        if batches < 1:
            raise popart_exception(f"batchesPerStep is {batches}, but must be at least 1")
        for id, art in self._anchors.items():
            if art.id() == AnchorReturnTypeId.EveryN and batches % art.rp():
                raise popart_exception(
                    f"the return period of '{id}' is {art.rp()}, "
                    f"which does not divide the {batches} batches per step"
                )
        self._batches = batches

    def anchors(self) -> list[str]:
        """The ids of the anchored tensors."""
        return list(self._anchors)

    def nAnchors(self) -> int:
        """How many tensors are anchored."""
        return len(self._anchors)

    def isAnchored(self, id: str) -> bool:
        """Whether a run copies this tensor out."""
        return id in self._anchors

    def art(self, id: str) -> AnchorReturnType:
        """How this anchor is returned."""
        if id not in self._anchors:
            raise popart_exception(f"'{id}' is not anchored; the anchors are {self.anchors()}")
        return self._anchors[id]
