"""How the tensors of a call are cut into micro-batches, and how their results are laid out."""

from collections.abc import Sequence

import torch

from .._impl import require
from .._logging import logger
from ..enums import OutputMode
from ..options import Options
from ..poptorch_core import Error
from .grouping import group_of_each_replica
from .program import Result


class Batching:
    """Micro-batches go in the order [iteration, accumulation, replica]."""

    def __init__(self, options: Options) -> None:
        self.iterations: int = options.device_iterations
        self.replicas: int = options.replication_factor
        self.rounds: int = self.iterations * options.Training.gradient_accumulation
        self.total = self.rounds * self.replicas
        self.pieces = options._input_batches()
        self.shares_inputs = self.pieces != self.total
        self._groups = group_of_each_replica(
            options.input_group_type, options.input_group_size, self.replicas
        )
        self._warned: set[str] = set()

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            logger.warning(message)

    # ---- Inputs ----

    def check(self, tensors: Sequence[torch.Tensor], labels: Sequence[str]) -> None:
        for tensor, label in zip(tensors, labels, strict=True):
            rows = tensor.shape[0] if tensor.dim() else 1
            require(
                rows % self.pieces == 0,
                f"Invalid batch dimension: {label} has the shape {list(tensor.shape)}, and "
                f"{rows} is not divisible by {self.pieces} = deviceIterations({self.iterations}) x "
                f"gradientAccumulation({self.rounds // self.iterations}) x groups of replicas"
                f"({self.pieces // self.rounds})",
            )

    def dense(self, tensor: torch.Tensor, label: str) -> torch.Tensor:
        """An input as the session reads it: a slice for each micro-batch, back to back."""
        if not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_nested:
            raise Error(
                f"{label} must be a dense tensor on the CPU, but is {tensor.layout} on "
                f"{tensor.device}"
            )
        if tensor.requires_grad:
            self.warn_once("Input tensor has requires_grad=True set. It is detached.")
            tensor = tensor.detach()
        if not tensor.is_contiguous() or tensor.is_neg():
            self.warn_once("An input tensor is not contiguous, so each call copies it.")
            tensor = tensor.resolve_neg().contiguous()
        if self.shares_inputs:
            by_group = self._by_round(tensor if tensor.dim() else tensor[None], self.pieces)
            tensor = by_group[:, self._groups].flatten(0, 2).contiguous()
        return tensor

    def _by_round(self, tensor: torch.Tensor, pieces: int) -> torch.Tensor:
        return tensor.view(
            self.rounds, pieces // self.rounds, len(tensor) // pieces, *tensor.shape[1:]
        )

    def slice_shape(self, tensor: torch.Tensor) -> tuple[int, ...]:
        """Of an input as the caller gave it."""
        return (tensor.shape[0] // self.pieces, *tensor.shape[1:]) if tensor.dim() else ()

    def micro_batch(self, dense: torch.Tensor, shape: tuple[int, ...], index: int) -> torch.Tensor:
        return dense.view(self.total, *shape)[index]

    def write_back(self, given: torch.Tensor, dense: torch.Tensor) -> None:
        """Of the replicas that share an input, the first one's changes count."""
        if self.shares_inputs:
            firsts = [self._groups.index(group) for group in range(self.pieces // self.rounds)]
            dense = self._by_round(dense, self.total)[:, firsts]
        given.detach().copy_(dense.reshape(given.shape))

    # ---- Results ----

    def returned(self, mode: OutputMode, period: int) -> list[int]:
        """The micro-batch that fills each slice of a result or, of a sum, completes it."""
        if mode in (OutputMode.Final, OutputMode.Sum):
            return list(range(self.total - self.replicas, self.total))
        if self.iterations % period:
            raise Error(
                f"the output period {period} does not divide deviceIterations({self.iterations})"
            )
        each = self.total // self.iterations
        return [n for n in range(self.total) if (n // each + 1) % period == 0]

    def whole_shape(self, result: Result) -> tuple[int, ...]:
        count = len(self.returned(result.mode, result.period))
        if not result.shape:
            return (count,) if count > 1 else ()
        return (count * result.shape[0], *result.shape[1:])
