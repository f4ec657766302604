"""With too few cores, training slows in proportion.

All runs on one core, and the measure is the processor time that a run and its rival take, which
other load on the machine does not change.
"""

import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import abele
from samples import loaded, make_model, port, random_weights

LAYERS, WIDTH, STEPS = 6, 256, 60


@pytest.fixture(autouse=True)
def one_core():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    yield
    os.sched_setaffinity(0, allowed)


def seconds_of(process):
    return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) * 1e-9


def cost(threads, rivals=()):
    nodes = [
        node
        for i in range(LAYERS)
        for node in [("MatMul", [f"h{i}", f"w{i}"], f"s{i}"), ("Tanh", [f"s{i}"], f"h{i + 1}")]
    ]
    weights = random_weights(**{f"w{i}": (WIDTH, WIDTH) for i in range(LAYERS)})
    ends = [[port(f"h{i}", [64, WIDTH])] for i in (0, LAYERS)]
    model = loaded(make_model(nodes, *ends, weights))
    session = abele.Session(model, f"h{LAYERS}", abele.SGD(lr=1e-4), threads=threads)
    x = np.ones((64, WIDTH), np.float32)
    session.step(x)
    start = time.process_time() + sum(map(seconds_of, rivals))
    for _ in range(STEPS):
        session.step(x)
    return time.process_time() + sum(map(seconds_of, rivals)) - start


@pytest.mark.parametrize("threads", [2, 8])
def test_more_threads_than_cores(threads):
    assert cost(threads) < 3 * cost(1)


@pytest.mark.parametrize("threads", [2, 8])
def test_beside_a_busy_process(threads):
    alone = cost(1)
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as rival:
        try:
            assert cost(threads, [rival]) < 3 * 2 * alone
        finally:
            rival.kill()
