"""Perf counters and latencies, from the times at which micro-batches began and ended."""

from collections.abc import Sequence
from typing import TypeAlias

Counters: TypeAlias = dict[str, list[list[float]]]
Latency: TypeAlias = tuple[float, float, float]


def perf_counters(
    times: Sequence[float] = (), input_count: int = 0, outputs: Sequence[Sequence[int]] = ()
) -> Counters:
    """`outputs` has, for each output, the micro-batches whose results were returned.

    Inputs are read where they lie, and results are in place when a micro-batch ends, so a transfer
    is complete at the time that it begins.
    """
    starts, ends = list(times[0::2]), list(times[1::2])
    counters = {}
    for suffix in ("", "_complete"):
        counters["input" + suffix] = [starts.copy() for _ in range(input_count)] or [[]]
        counters["output" + suffix] = [[ends[n] for n in returned] for returned in outputs] or [[]]
    return counters


def _over_tensors(counters: Counters, event: tuple[str, str]) -> list[float]:
    which, key = event
    steps = zip(*counters[key], strict=False)
    return [min(step) if which == "first" else max(step) for step in steps]


def latency(counters: Counters, start: tuple[str, str], end: tuple[str, str]) -> Latency:
    """The least, the most and the mean between events such as ("first", "input")."""
    starts, ends = _over_tensors(counters, start), _over_tensors(counters, end)
    if not starts or not ends:
        return 0.0, 0.0, 0.0
    group = max(len(starts) // len(ends), 1)
    spans = [stop - min(starts[i * group : (i + 1) * group]) for i, stop in enumerate(ends)]
    least, most = min(spans), max(spans)
    return least, most, min(max(sum(spans) / len(spans), least), most)
