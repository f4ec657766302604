"""Stages, phases and the strategies that order them. On a CPU they all run in order."""

from collections.abc import Iterable, Sequence
from typing import Self

from ._impl import require
from ._option_store import check_type
from .enums import AutoStage, Liveness


class Stage:
    """Blocks that ran together on one IPU."""

    def __init__(self, *block_ids: str) -> None:
        for block_id in block_ids:
            check_type("the id of a block", block_id, str)
        self._blocks = list(block_ids)
        self._ipu: int | None = None

    @property
    def blocks(self) -> list[str]:
        """The ids of its blocks."""
        return self._blocks

    def ipu(self, ipu: int) -> Self:
        """Gives the stage the number of an IPU, which changes no result."""
        check_type("ipu", ipu, int)
        self._ipu = ipu
        return self


def _as_stage(value: Stage | str | Sequence[str]) -> Stage:
    check_type("a stage", value, Stage, str, list, tuple)
    if isinstance(value, Stage):
        return value
    return Stage(value) if isinstance(value, str) else Stage(*value)


class Phase:
    """Stages that ran side by side. Ids of blocks, in their place, form one stage."""

    def __init__(self, *arg: Stage | str) -> None:
        ids = [item for item in arg if isinstance(item, str)]
        require(len(ids) in (0, len(arg)), "a Phase takes either stages or ids of blocks, not both")
        self.stages = [Stage(*ids)] if ids else [_as_stage(stage) for stage in arg]

    def stage(self, idx: int) -> Stage:
        """The stage at this position."""
        return self.stages[idx]

    def ipus(self, *ipus: int) -> Self:
        """`Stage.ipu` for each of its stages."""
        require(
            len(ipus) == len(self.stages),
            f"the phase has {len(self.stages)} stages, but {len(ipus)} IPUs were given",
        )
        for stage, ipu in zip(self.stages, ipus, strict=True):
            stage.ipu(ipu)
        return self


class ExecutionStrategy:
    """With no stages listed, any block is welcome."""

    _increments = False  # each such block is a stage, whatever its IPU

    def __init__(self, stages: Iterable[Stage]) -> None:
        self._stages: dict[str, Stage] = {}
        for stage in stages:
            for block_id in stage.blocks:
                require(block_id not in self._stages, f"block {block_id!r} is in two stages")
                self._stages[block_id] = stage

    def stage(self, block_id: str) -> Stage:
        """The stage that lists this block."""
        require(
            block_id in self._stages,
            f"Unknown Block {block_id!r}: the strategy lists {list(self._stages)}",
        )
        return self._stages[block_id]

    def _marks(self, block_id: str, ipu_id: int | None, earlier: int) -> dict[str, int]:
        """The attributes of a block's nodes. `earlier` blocks have begun before it."""
        if not self._stages:
            ipu = earlier if ipu_id is None else ipu_id
            return {"__ipu_number": ipu, "__pipeline_stage": earlier if self._increments else ipu}
        stage = self.stage(block_id)
        number = list(dict.fromkeys(self._stages.values())).index(stage)
        ipu = next(ipu for ipu in (stage._ipu, ipu_id, number) if ipu is not None)
        return {"__ipu_number": ipu, "__pipeline_stage": number}


class PipelinedExecution(ExecutionStrategy):
    """Takes one `AutoStage`, or stages, ids of blocks and lists of ids."""

    def __init__(self, *args: AutoStage | Stage | str | Sequence[str]) -> None:
        listed = [arg for arg in args if not isinstance(arg, AutoStage)]
        require(len(listed) == len(args) or len(args) == 1, "an AutoStage must be given alone")
        super().__init__(map(_as_stage, listed))
        self._increments = any(arg is AutoStage.AutoIncrement for arg in args)


class ShardedExecution(PipelinedExecution):
    """Stages that ran one after another."""


class _PhasedExecution(ExecutionStrategy):
    def __init__(self, *phases: Phase | Stage | str | Sequence[Stage | str]) -> None:
        self._phases = [self._as_phase(phase) for phase in phases]
        self._separate_backward_phase = False
        self._tensors_liveness = Liveness.AlwaysLive
        super().__init__(stage for phase in self._phases for stage in phase.stages)

    @staticmethod
    def _as_phase(value: Phase | Stage | str | Sequence[Stage | str]) -> Phase:
        check_type("a phase", value, Phase, Stage, str, list, tuple)
        if isinstance(value, Phase):
            return value
        return Phase(value) if isinstance(value, (Stage, str)) else Phase(*value)

    def _marks(self, block_id: str, ipu_id: int | None, earlier: int) -> dict[str, int]:
        marks = super()._marks(block_id, ipu_id, earlier)
        found = (i for i, phase in enumerate(self._phases) if self.stage(block_id) in phase.stages)
        return {"__ipu_number": marks["__ipu_number"], "__execution_phase": next(found, earlier)}

    def phase(self, phase: int) -> Phase:
        """The phase at this position."""
        require(0 <= phase < len(self._phases), f"there is no phase {phase} of {len(self._phases)}")
        return self._phases[phase]

    def useSeparateBackwardPhase(self, use: bool = True) -> Self:
        """Tunes an IPU, and has no effect."""
        check_type("use", use, bool)
        self._separate_backward_phase = use
        return self


class SerialPhasedExecution(_PhasedExecution):
    """Phases that ran one after another on the same IPUs."""

    def setTensorsLiveness(self, liveness: Liveness) -> Self:
        """Unless they are `AlwaysLive`, activations are kept in a file between their uses."""
        check_type("liveness", liveness, Liveness)
        self._tensors_liveness = liveness
        return self


class ParallelPhasedExecution(_PhasedExecution):
    """Phases that alternated between two groups of IPUs."""

    def sendTensorsOffChipAfterFwd(self, off_chip: bool = True) -> Self:
        """Keeps activations in a file between their uses."""
        check_type("off_chip", off_chip, bool)
        self._tensors_liveness = Liveness.OffChipAfterFwd if off_chip else Liveness.AlwaysLive
        return self
