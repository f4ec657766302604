"""Resident memory stays flat over many steps and many sessions."""

import ctypes
import gc
import os
from pathlib import Path

import pytest

import abele
from host_kit import TRAINERS, Popart, Poptorch, check_in_child
from samples import blobs, loaded, mlp

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
LIBC = ctypes.CDLL(None)


class Heap(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = [("sizes", ctypes.c_size_t * 10)]


def allocated():
    LIBC.mallinfo2.restype = Heap
    sizes = LIBC.mallinfo2().sizes
    return sizes[4] + sizes[7]  # mapped, and in the arenas


def resident():
    """What malloc has kept of earlier tests could hide a leak, so it is given back first."""
    gc.collect()
    LIBC.malloc_trim(0)
    _, pages, of_files, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (pages - of_files) * os.sysconf("SC_PAGE_SIZE")


def handles():
    return [len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task")]


def check_flat(work, times):
    """In a child, where the threads of other libraries allocate nothing, and after a warm-up."""

    def check():
        gc.freeze()
        for _ in range(times // 10):
            work()
        memory, heap, opened = resident(), allocated(), handles()
        for _ in range(times):
            work()
        # Which pages of a large heap are in use wanders a little. The bytes in use do not.
        assert resident() - memory < 1 << 20
        assert allocated() - heap < 24 << 10
        # A thread that has been joined may still be listed.
        assert all(now <= then + 1 for now, then in zip(handles(), opened, strict=True))

    check_in_child(check)


@pytest.mark.parametrize(
    ("kind", "updates"),
    [(Popart, 20), (Poptorch, 20), *(pytest.param(k, 1, marks=pytest.mark.full) for k in TRAINERS)],
)
def test_a_million_updates(kind, updates):
    check_flat(kind(updates).train, 10**6 // updates)


@pytest.mark.parametrize("steps", [50_000, pytest.param(10**6, marks=pytest.mark.full)])
def test_steps_and_reads_of_a_classifier(steps):
    session, data = abele.Session(loaded(mlp()), "cross-entropy"), blobs(8)

    def work():
        session.step(data["x"], data["y"])
        session.read("w1")

    check_flat(work, steps)


def test_a_thousand_sessions_with_threads(tmp_path):
    path = str(tmp_path / "model.onnx")
    loaded(mlp()).save(path)
    data = blobs(1024)

    def work():
        session = abele.Session(abele.load(path), "cross-entropy", threads=2)
        session.step(data["x"], data["y"])
        assert handles()[1] > 1

    check_flat(work, 1000)


@pytest.mark.full
@pytest.mark.parametrize("kind", TRAINERS)
def test_a_thousand_trainers(kind):
    check_flat(lambda: kind(2).train(), 1000)
