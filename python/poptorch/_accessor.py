"""Fetching the items of a dataset ahead, in a child process.

The two processes talk over one pipe. The parent sends `_TAKEN` for each message that it has read,
which bounds how far the child runs ahead, and a new generation number to start over. The child
marks each message with its generation, so that the parent can skip those of an abandoned epoch.
"""

import contextlib
import itertools
import multiprocessing.connection
import multiprocessing.util
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.multiprocessing

from ._batches import map_leaves, rebatch
from ._option_store import check_count, check_type
from .enums import SharingStrategy
from .poptorch_core import Error

_TAKEN, _STOP = -1, -2
_READY, _ITEM, _END, _FAILED = range(4)
_START_METHODS = {SharingStrategy.Fork: "fork", SharingStrategy.ForkServer: "forkserver"}
_SECONDS_TO_STOP = 2.0


def _shared_copy(leaf: Any) -> Any:
    """A copy, since a dataset may write its next item into the same tensor."""
    if not isinstance(leaf, torch.Tensor):
        return leaf
    copy: Any = torch.empty_like(leaf)
    return copy.share_memory_().copy_(leaf.detach())


@dataclass
class _Fetcher:
    """The child's side."""

    dataset: Iterable[Any]
    buffer_size: int
    load_indefinitely: bool
    rebatched_size: int | None
    drop_last: bool
    shares_by_file: bool
    seed: int

    def run(self, pipe: Any, parents_end: Any) -> None:
        if parents_end is not None:
            parents_end.close()
        torch.set_num_threads(1)
        torch.manual_seed(self.seed)
        if self.shares_by_file:
            torch.multiprocessing.set_sharing_strategy("file_system")  # type: ignore[no-untyped-call]
        with contextlib.suppress(
            KeyboardInterrupt, EOFError, BrokenPipeError, ConnectionResetError
        ):
            self._serve(pipe)

    def _messages(self) -> Iterator[tuple[int, Any]]:
        try:
            while True:
                items = self.dataset
                if self.rebatched_size is not None:
                    items = rebatch(items, self.rebatched_size, self.drop_last)
                for item in items:
                    yield _ITEM, map_leaves(_shared_copy, item)
                yield _END, None
                if not self.load_indefinitely:
                    return
        except Exception:
            yield _FAILED, traceback.format_exc()

    def _serve(self, pipe: Any) -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        begun = self._messages()
        first = next(begun)
        pipe.send((0, *first) if first[0] == _FAILED else (0, _READY, None))
        messages: Iterator[tuple[int, Any]] = itertools.chain([first], begun)
        generation, unread, is_idle = 0, 0, True
        while True:
            if is_idle or unread >= self.buffer_size or pipe.poll():
                if pipe not in multiprocessing.connection.wait([pipe, parent.sentinel]):
                    return
                command = pipe.recv()
                if command == _STOP:
                    return
                if command == _TAKEN:
                    unread -= 1
                    continue
                if generation:
                    messages = self._messages()
                generation, is_idle = command, False
            elif message := next(messages, None):
                pipe.send((generation, *message))
                unread += 1
            else:
                is_idle = True


def _stop(process: Any, pipe: Any) -> None:
    with contextlib.suppress(OSError):
        pipe.send(_STOP)
    pipe.close()
    process.join(_SECONDS_TO_STOP)
    if process.is_alive():
        process.kill()
        process.join()


class AsynchronousDataAccessor:
    """Iterates over any iterable while a child process fetches `buffer_size` items ahead.

    With `load_indefinitely` it runs on into the next epoch, and with `early_preload` it starts
    before the first `iter()`. `rebatched_size` re-forms batches of that many rows. Neither side
    polls, so `miss_sleep_time_in_ms` has no effect.
    """

    def __init__(
        self,
        dataset: Any,
        buffer_size: int = 3,
        miss_sleep_time_in_ms: float = 0.1,
        load_indefinitely: bool = True,
        early_preload: bool = False,
        sharing_strategy: SharingStrategy = SharingStrategy.ForkServer,
        rebatched_size: int | None = None,
    ) -> None:
        check_count("buffer_size", buffer_size)
        check_type("sharing_strategy", sharing_strategy, SharingStrategy)
        if rebatched_size is not None:
            check_count("rebatched_size", rebatched_size)
        if getattr(dataset, "_accessor", None) is not None:
            raise Error("this DataLoader already uses an AsynchronousDataAccessor, in async mode")
        self._fetcher = _Fetcher(
            dataset,
            buffer_size,
            load_indefinitely,
            rebatched_size,
            drop_last=getattr(dataset, "_drops_remainder", getattr(dataset, "drop_last", False)),
            shares_by_file=sharing_strategy == SharingStrategy.FileSystem,
            seed=torch.initial_seed(),
        )
        self._generation = 0
        self._is_at_start = False  # of an epoch that the child is fetching
        self._is_in_epoch = False
        self._start(_START_METHODS.get(sharing_strategy, "spawn"))
        if early_preload:
            self._start_over()

    def _start(self, method: str) -> None:
        context: Any = torch.multiprocessing.get_context(method)
        self._pipe, childs_end = context.Pipe()
        inherited = self._pipe if method == "fork" else None
        # Not a daemon, since a DataLoader in it starts workers of its own.
        process = context.Process(target=self._fetcher.run, args=(childs_end, inherited))
        process.start()
        childs_end.close()
        # This runs before multiprocessing waits for its children at exit.
        self._finalizer = multiprocessing.util.Finalize(
            self, _stop, (process, self._pipe), exitpriority=10
        )
        _, kind, reason = self._receive()
        if kind == _FAILED:
            self.terminate()
            raise Error(f"the AsynchronousDataAccessor's worker thread failed to start: {reason}")

    def terminate(self) -> None:
        """Ends the child process."""
        self._finalizer()

    def __len__(self) -> int:
        fetcher = self._fetcher
        dataset: Any = fetcher.dataset
        if fetcher.rebatched_size is None:
            return len(dataset)
        if not isinstance(dataset, torch.utils.data.DataLoader):
            raise TypeError("the number of rebatched items is known only for a DataLoader")
        is_stream = isinstance(dataset.dataset, torch.utils.data.IterableDataset)
        rows = len(dataset.dataset if is_stream else dataset.sampler)  # type: ignore[arg-type]
        whole, rest = divmod(rows, fetcher.rebatched_size)
        return whole + (rest > 0 and not fetcher.drop_last)

    def __iter__(self) -> Self:
        self._check_running()
        if not self._is_at_start:
            self._start_over()
        self._is_in_epoch = True
        return self

    def __next__(self) -> Any:
        if not self._generation:
            iter(self)
        if not self._is_in_epoch:
            raise StopIteration
        self._is_at_start = False
        while True:
            generation, kind, value = self._receive()
            self._send(_TAKEN)
            if generation == self._generation:
                break
        if kind == _ITEM:
            return value
        self._is_in_epoch = False
        if kind == _FAILED:
            raise Error(f"the AsynchronousDataAccessor could not read its dataset: {value}")
        self._is_at_start = self._fetcher.load_indefinitely
        raise StopIteration

    def _start_over(self) -> None:
        self._generation += 1
        self._is_at_start = self._is_in_epoch = True
        self._send(self._generation)

    def _send(self, command: int) -> None:
        self._check_running()
        with contextlib.suppress(BrokenPipeError):  # the next read reports it
            self._pipe.send(command)

    def _receive(self) -> Any:
        self._check_running()
        try:
            return self._pipe.recv()
        except (EOFError, OSError) as error:
            return self._generation, _FAILED, f"its process has ended ({error!r})"

    def _check_running(self) -> None:
        if not self._finalizer.still_active():
            raise Error("this AsynchronousDataAccessor has been terminated")
