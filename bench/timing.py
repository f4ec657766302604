"""Timing engines in turns, so that noise on the machine falls on all alike."""

import statistics
import time
from collections.abc import Callable, Mapping

# Long enough for the previous engine's threads to stop spinning.
PAUSE_SECONDS = 0.1


def burst(work: Callable[[], object], seconds: float) -> float:
    """The median time of one call, over calls that fill `seconds`."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < 2:
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def take_turns(bursts: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """The median of each engine's bursts."""
    times: dict[str, list[float]] = {name: [] for name in bursts}
    for _ in range(rounds):
        for name, measure in bursts.items():
            time.sleep(PAUSE_SECONDS)
            times[name].append(measure())
    return {name: statistics.median(values) for name, values in times.items()}
