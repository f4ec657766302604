"""Locks that a forked child does not wait on for a thread that stayed behind."""

import os
import threading
import weakref

_all: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()


def new_lock() -> "threading.RLock":
    lock = threading.RLock()
    _all.add(lock)
    return lock


def _free_those_of_other_threads() -> None:
    """The library itself refuses a session that such a thread has left halfway."""
    for lock in _all:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # type: ignore[attr-defined]


os.register_at_fork(after_in_child=_free_those_of_other_threads)
