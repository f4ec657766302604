"""Time training on one rank and on several, beside PyTorch's DistributedDataParallel on gloo.

    python scaling.py resnet18 bert:batch=4 --ranks 2

It starts itself under mpirun, with one thread a rank. Each rank has the workload's whole batch, so
N ranks at best give N times the throughput. A pipeline of N stages takes 8 such batches for one
update, and is compared with one rank that takes them in turn. All engines live in the same
processes and take turns, so that noise on the machine falls on all alike. It ends with a prediction
for many machines.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.distributed
from torch.nn.parallel import DistributedDataParallel

import abele
import poptorch
import workloads

Step = Callable[..., object]

MICRO_BATCHES = 8


def abele_step(work: workloads.Workload, options: poptorch.Options) -> Step:
    optimizer = getattr(poptorch.optim, work.optimizer)(work.model.parameters(), **work.settings)
    options.broadcastBuffers(False).showCompilationProgressBar(False)
    return poptorch.trainingModel(work.model, options, optimizer=optimizer)


def abele_alone(work: workloads.Workload) -> Step:
    options = poptorch.Options()
    options.Distributed.disable()
    return abele_step(work, options)


def abele_sharded(work: workloads.Workload) -> Step:
    options = poptorch.Options()
    location = poptorch.TensorLocationSettings().useReplicatedTensorSharding(True)
    options.TensorLocations.setOptimizerLocation(location)
    return abele_step(work, options)


def abele_accumulating(work: workloads.Workload, is_pipeline: bool) -> Step:
    """Each micro-batch is the workload's whole batch."""
    options = poptorch.Options()
    options.Training.gradientAccumulation(MICRO_BATCHES)
    options.Distributed.pipelineStages(abele.join().size)
    if not is_pipeline:
        options.Distributed.disable()
    step = abele_step(work, options)
    return lambda *batch: step(*(torch.cat([x] * MICRO_BATCHES) for x in batch))


def torch_step(work: workloads.Workload, together: bool) -> Step:
    model: torch.nn.Module = work.model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    kind = getattr(torch.optim, work.optimizer)
    optimizer = kind(model.parameters(), fused=True, **work.settings)
    if together:
        model = DistributedDataParallel(
            model, forward_sync_buffers=False, gradient_as_bucket_view=True
        )

    def step(*batch: torch.Tensor) -> None:
        optimizer.zero_grad()
        model(*batch).backward()
        optimizer.step()

    return step


class Engine(NamedTuple):
    make: Callable[[workloads.Workload], Step]
    baseline: str | None = None  # without one, it runs on rank 0 alone
    is_pipeline: bool = False  # so its ranks share one batch


ENGINES = {
    "abele, one rank": Engine(abele_alone),
    "abele": Engine(lambda work: abele_step(work, poptorch.Options()), "abele, one rank"),
    "abele, sharded": Engine(abele_sharded, "abele, one rank"),
    "abele, 8 in turn": Engine(lambda work: abele_accumulating(work, is_pipeline=False)),
    "abele, pipeline": Engine(
        lambda work: abele_accumulating(work, is_pipeline=True), "abele, 8 in turn", True
    ),
    "torch, one rank": Engine(lambda work: torch_step(work, together=False)),
    "torch, DDP": Engine(lambda work: torch_step(work, together=True), "torch, one rank"),
}


def measure(spec: str, names: list[str], rounds: int, steps: int) -> dict[str, list[float]]:
    """Each engine's time for a step, in each round."""
    job = abele.join()
    own = {name: ENGINES[name] for name in names if ENGINES[name].baseline or job.rank == 0}
    runs = {name: engine.make(workloads.parse(spec)) for name, engine in own.items()}
    work = workloads.parse(spec)
    torch.manual_seed(job.rank)
    batches = itertools.cycle([work.make_batch() for _ in range(4)])
    times: dict[str, list[float]] = {name: [] for name in names}
    for _, name in itertools.product(range(1 + rounds), names):
        job.barrier()
        start = time.perf_counter()
        for _ in range(steps if name in runs else 0):
            runs[name](*next(batches))
        job.barrier()
        times[name].append((time.perf_counter() - start) / steps)
    return {name: values[1:] for name, values in times.items()}  # the first round warms up


def predict(alone: float, extra: float, size: int, machines: int, gigabits: float) -> float:
    """The efficiency, if no transfer overlaps the backward pass; see docs/scaling.md."""
    share = 2 * (machines - 1) / machines
    buckets = max(1, size // max(2**21, machines * 2**17))
    messages = 2 * (machines - 1) * buckets
    return alone / (alone + share * (extra + 8 * size / (gigabits * 1e9)) + 5e-6 * messages)


def report(spec: str, times: dict[str, list[float]], ranks: int) -> None:
    middle = {name: statistics.median(values) for name, values in times.items()}
    for name, values in times.items():
        line = f"{spec:10} {name:16} step {1e3 * middle[name]:8.1f} ms"
        if baseline := ENGINES[name].baseline:
            batches = 1 if ENGINES[name].is_pipeline else ranks
            gains = sorted(
                batches * one / own for one, own in zip(times[baseline], values, strict=True)
            )
            line += (
                f"  {statistics.median(gains):.2f}x one rank ({gains[0]:.2f} to {gains[-1]:.2f})"
            )
        print(line)
    if "abele" not in middle:
        return
    size = sum(weight.nbytes for weight in workloads.parse(spec).model.parameters())
    alone = middle["abele, one rank"]
    extra = max(middle["abele"] - alone, 0) * ranks / (2 * (ranks - 1))
    for gigabits in (10, 100):
        figures = (f"{n}: {predict(alone, extra, size, n, gigabits):.0%}" for n in (8, 64, 512))
        print(
            f"{spec:10} predicted, {size / 1e6:.1f} MB at {gigabits} Gbit/s  {'  '.join(figures)}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=["resnet18", "bert"])
    parser.add_argument("--engines", nargs="+", default=list(ENGINES), choices=list(ENGINES))
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=2, help="in one turn")
    parser.add_argument("--mpirun", default="mpirun")
    args = parser.parse_args()
    if args.ranks < 2:
        parser.error("--ranks must be at least 2")

    job = abele.join()
    if job.size == 1:
        with tempfile.TemporaryDirectory() as folder:
            variables = {"ABELE_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MEETING": folder}
            command = [args.mpirun, "-n", str(args.ranks), sys.executable, *sys.argv]
            sys.exit(subprocess.run(command, env=os.environ | variables).returncode)

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    meeting = f"file://{os.environ['MEETING']}/ranks"
    torch.distributed.init_process_group("gloo", meeting, rank=job.rank, world_size=job.size)
    torch.set_flush_denormal(True)
    needed = {*args.engines, *(ENGINES[name].baseline for name in args.engines)}
    for spec in args.workloads:
        times = measure(spec, [name for name in ENGINES if name in needed], args.rounds, args.steps)
        if job.rank == 0:
            report(spec, times, job.size)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
