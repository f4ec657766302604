"""A DataLoader whose batches are whole calls of an executor."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import IterableDataset, Sampler, Subset

from ._accessor import AsynchronousDataAccessor
from ._batches import combine
from ._impl import require
from ._logging import logger
from ._option_store import check_type
from .enums import DataLoaderMode
from .options import Options
from .poptorch_core import Error


def _share_of_process(options: Options, rows: int, step: int, drop_last: bool) -> range:
    index, count = options.Distributed.processId, options.Distributed.numProcesses
    size, extra = (rows // (step * count) * step, 0) if drop_last else divmod(rows, count)
    start = index * size + min(index, extra)
    return range(start, start + size + (index < extra))


class _ShuffledShare(Sampler[int]):
    """One process's part of a permutation that all processes draw alike, anew for each epoch."""

    def __init__(self, rows: int, share: range, seed: int) -> None:
        self._rows = rows
        self._share = share
        self._seed = seed

    def __len__(self) -> int:
        return len(self._share)

    def __iter__(self) -> Iterator[int]:
        generator = torch.Generator().manual_seed(self._seed)
        order = torch.randperm(self._rows, generator=generator)
        self._seed = int(torch.randint(2**62, (), generator=generator))
        yield from order[self._share.start : self._share.stop].tolist()


class DataLoader(torch.utils.data.DataLoader[Any]):
    """Yields `combinedBatchSize` rows: `batch_size` for each micro-batch of a call.

    Other keywords go to torch's DataLoader.
    """

    def __init__(
        self,
        options: Options,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        num_workers: int = 0,
        drop_last: bool = True,
        persistent_workers: bool | None = None,
        auto_distributed_partitioning: bool = True,
        mode: DataLoaderMode = DataLoaderMode.Sync,
        async_options: dict[str, Any] | None = None,
        rebatched_worker_size: int | None = None,
        batch_sampler: Any = None,
        **kwargs: Any,
    ) -> None:
        check_type("options", options, Options)
        check_type("mode", mode, DataLoaderMode)
        options._freeze()
        self._options = options
        self._accessor: AsynchronousDataAccessor | None = None
        self._drops_remainder = drop_last
        self._joined_batches = 1  # of a batch sampler
        self._combined_batch_size: int | None = None
        partitions = auto_distributed_partitioning and options.Distributed.numProcesses > 1
        if batch_sampler is not None:
            self._check_batch_sampler(batch_size, shuffle, partitions)
            self._joined_batches = options._input_batches()
            kwargs.update(batch_sampler=batch_sampler)
        elif batch_size is not None:
            self._combined_batch_size = batch_size * options._input_batches()
        combined = self._combined_batch_size

        kwargs.update(dataset=dataset, shuffle=shuffle, num_workers=num_workers)
        if partitions:
            kwargs.update(self._partition(dataset, shuffle, kwargs.get("sampler") is not None))
        self._warn_of_odd_batches(kwargs)
        rebatches = combined is not None and (
            mode == DataLoaderMode.AsyncRebatched
            or (mode == DataLoaderMode.Async and not drop_last)
        )
        if combined is not None and rebatches:
            size = combined if rebatched_worker_size is None else rebatched_worker_size
            require(
                size <= combined,
                f"rebatched_worker_size ({size}) must be <= the combined batch size ({combined})",
            )
            kwargs.update(batch_size=size, drop_last=False)
        elif batch_sampler is None:
            kwargs.update(batch_size=combined, drop_last=drop_last and combined is not None)
        persists = num_workers > 0 if persistent_workers is None else persistent_workers
        super().__init__(persistent_workers=persists, **kwargs)

        if mode != DataLoaderMode.Sync:
            accessor_options = dict(async_options or {})
            if rebatches:
                accessor_options.update(rebatched_size=combined)
            self._accessor = AsynchronousDataAccessor(copy.copy(self), **accessor_options)

    @staticmethod
    def _check_batch_sampler(
        batch_size: int | None, shuffle: bool | None, partitions: bool
    ) -> None:
        if batch_size != 1 or shuffle:
            raise Error("`batch_sampler` option is mutually exclusive with batch_size, shuffle.")
        if partitions:
            raise Error(
                "`batch_sampler` option is mutually exclusive with "
                "auto_distributed_partitioning=True."
            )

    def _partition(self, dataset: Any, shuffle: bool | None, has_sampler: bool) -> dict[str, Any]:
        """The arguments with which torch's loader reads only this process's share."""
        require(
            not isinstance(dataset, IterableDataset),
            "auto_distributed_partitioning not supported for IterableDataset: it has no indices",
        )
        require(
            self._combined_batch_size is not None,
            "batch_size=None not allowed when using auto_distributed_partitioning",
        )
        step = self._combined_batch_size or 1
        share = _share_of_process(self._options, len(dataset), step, self._drops_remainder)
        if not shuffle or has_sampler:
            return {"dataset": Subset(dataset, share)}
        require(
            self._options.exists("random_seed"),
            "with auto_distributed_partitioning and shuffle, call Options.randomSeed() so that all "
            "processes shuffle alike",
        )
        sampler = _ShuffledShare(len(dataset), share, self._options.random_seed)
        return {"sampler": sampler, "shuffle": False}

    def _warn_of_odd_batches(self, arguments: dict[str, Any]) -> None:
        dataset, combined = arguments["dataset"], self._combined_batch_size
        if isinstance(dataset, IterableDataset):
            if arguments["num_workers"] > 1 and "worker_init_fn" not in arguments:
                logger.warning(
                    "each of the %d workers yields the whole IterableDataset, unless it divides "
                    "itself among them or a worker_init_fn does",
                    arguments["num_workers"],
                )
            return
        rows = dataset if arguments.get("sampler") is None else arguments["sampler"]
        if not combined or self._drops_remainder or not hasattr(rows, "__len__"):
            return
        if rest := len(rows) % combined:
            logger.warning(
                "The number of elements in the dataset (%d) is not divisible by the number of "
                "elements processed per step (%d) and drop_last=False. The last tensor will "
                "have a batch size of %d, which needs Options.allowRecompilation().",
                len(rows),
                combined,
                rest,
            )

    @property
    def combinedBatchSize(self) -> int | None:
        """The rows of a batch, or None if the dataset or a batch sampler decides."""
        return self._combined_batch_size

    @property
    def options(self) -> Options:
        """Those that it was given, now frozen."""
        return self._options

    def terminate(self) -> None:
        """Ends the process that fetches ahead, if there is one."""
        if self._accessor is not None:
            self._accessor.terminate()

    def __len__(self) -> int:
        if self._accessor is not None:
            return len(self._accessor)
        whole, rest = divmod(super().__len__(), self._joined_batches)
        return whole + (rest > 0 and not self._drops_remainder)

    def __iter__(self) -> Any:
        if self._accessor is not None:
            return iter(self._accessor)
        if self._joined_batches > 1:
            return combine(super().__iter__(), self._joined_batches, self._drops_remainder)
        return super().__iter__()
