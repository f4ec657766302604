"""Sessions among the threads and the forked children of a program."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import abele
from host_kit import ENDLESS, TRAINERS, check_in_child, looping, signalled
from samples import loaded

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
WIDE = 1 << 14  # enough for the session's threads to take part


def feeds(trips, value=1):
    return {"x": np.full((1, WIDE), value, np.float32), "trips": np.array(trips)}


@pytest.mark.parametrize("kind", TRAINERS)
def test_threads_take_turns_on_one_trainer(kind):
    trainer = kind(50)

    def work(_):
        for _ in range(10):
            trainer.train()
            assert trainer.count() % 50 == 0

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert trainer.count() == 2000


@pytest.mark.parametrize("kind", TRAINERS)
def test_each_thread_makes_and_trains_its_own(kind):
    def work(updates):
        trainer = kind(updates)
        trainer.train()
        return trainer.count()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(100, 108))) == list(range(100, 108))


def test_another_session_runs_during_an_endless_one():
    endless, other = (abele.Session(loaded(looping(WIDE)), threads=2) for _ in range(2))
    expected, started = other.run(feeds(2))["y"], threading.Event()

    def work():
        started.wait()
        return [other.run(feeds(2))["y"] for _ in range(20)]

    def handler(*_):
        started.set()
        if results.done():
            signal.setitimer(signal.ITIMER_PROF, 0)
            raise KeyboardInterrupt

    with ThreadPoolExecutor(1) as pool:
        results = pool.submit(work)
        with pytest.raises(KeyboardInterrupt), signalled(handler, every=0.05):
            endless.run(feeds(ENDLESS))
    assert all(np.array_equal(y, expected) for y in results.result())


@pytest.mark.parametrize("kind", TRAINERS)
def test_a_child_goes_on_beside_a_running_thread_and_never_hangs(kind):
    idle, busy, stop = kind(5), kind(2000), threading.Event()
    idle.train()

    def work():
        while not stop.is_set():
            busy.train()

    def check():
        for trainer, count in ((idle, 10), (kind(3), 3)):
            trainer.train()
            assert trainer.count() == count
        try:
            busy.train()
        except Exception as error:
            assert "when the process forked" in str(error)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        try:
            for _ in range(2):
                time.sleep(0.01)
                check_in_child(check)
        finally:
            stop.set()
        running.result()
    assert idle.count() == 5


def test_ctrl_c_works_in_the_child_of_another_thread():
    session = abele.Session(loaded(looping(WIDE)), threads=2)

    def check():
        with pytest.raises(KeyboardInterrupt), signalled():
            session.run(feeds(ENDLESS))

    with ThreadPoolExecutor(1) as pool:
        pool.submit(check_in_child, check).result()


class Features(torch.utils.data.Dataset):
    def __init__(self):
        self.session = abele.Session(loaded(looping(WIDE)), threads=2)

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return os.getpid(), self.session.run(feeds(2, index))["y"][0, :4]


def test_data_loader_workers_run_the_session_of_their_parent():
    features = Features()
    expected = [features[i][1].tolist() for i in range(6)]
    loader = torch.utils.data.DataLoader(
        features, None, num_workers=2, multiprocessing_context="fork", timeout=60
    )
    processes, rows = zip(*loader, strict=True)
    assert len({*processes, os.getpid()}) == 3
    assert [row.tolist() for row in rows] == expected
