"""Time one training step of Abele beside PyTorch, as ratios from a single run.

    python compare.py mlp bert:batch=4,length=96 --engines eager tuned inductor abele

Every engine lives in a process of its own and they take turns, so that noise on the machine
falls on all alike. A step is forward, backward and the optimizer's update. 'tuned' is eager with an
allocator that keeps freed memory; 'inductor' is torch.compile with that allocator. 'abele' is
poptorch, 'single' the same on one thread, and 'onnx' trains the file that PyTorch exports.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import torch

import workloads

Step = Callable[..., float]

# Makes glibc keep what is freed, as the caching allocators that PyTorch's tuning guide advises do.
KEEP_FREED_MEMORY = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184"


def torch_step(work: workloads.Workload, compiled: bool) -> Step:
    """PyTorch at its best: fused optimizer, no denormals, channels-last images."""
    torch.set_flush_denormal(True)
    model = work.model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = getattr(torch.optim, work.optimizer)(
        model.parameters(), fused=True, **work.settings
    )
    forward = torch.compile(model) if compiled else model

    def step(*batch: torch.Tensor) -> float:
        optimizer.zero_grad()
        loss = forward(
            *(x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x for x in batch)
        )
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def abele_step(work: workloads.Workload) -> Step:
    import poptorch

    optimizer = getattr(poptorch.optim, work.optimizer)(work.model.parameters(), **work.settings)
    model = poptorch.trainingModel(work.model, optimizer=optimizer)
    return lambda *batch: model(*batch).item()


def single_step(work: workloads.Workload) -> Step:
    os.environ["ABELE_NUM_THREADS"] = "1"
    return abele_step(work)


def onnx_step(work: workloads.Workload) -> Step:
    import abele

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            work.model,
            work.make_batch(),
            path := Path(folder, "net.onnx"),
            output_names=["loss"],
            dynamo=False,
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
        )
        model = abele.load(path)
    model.untie("*")
    optimizer = getattr(abele, work.optimizer)(**work.settings)
    session = abele.Session(model, loss="loss", optimizer=optimizer)
    return lambda *batch: session.step([x.numpy() for x in batch])


PEERS = ("eager", "tuned", "inductor")
ENGINES: dict[str, Callable[[workloads.Workload], Step]] = {
    "eager": lambda work: torch_step(work, compiled=False),
    "tuned": lambda work: torch_step(work, compiled=False),
    "inductor": lambda work: torch_step(work, compiled=True),
    "abele": abele_step,
    "single": single_step,
    "onnx": onnx_step,
}


def resident_mib(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def serve(engine: str, spec: str, seconds: float, pipe: Connection) -> None:
    """Answer each request with the median time of a burst of steps."""
    work = workloads.parse(spec)
    batches = itertools.cycle([work.make_batch() for _ in range(16)])
    weights = sum(weight.nbytes for weight in work.model.parameters()) / 2**20
    baseline = resident_mib("VmRSS") - weights
    start = time.perf_counter()
    step = ENGINES[engine](work)
    loss = step(*next(batches))
    pipe.send({"first_step_s": time.perf_counter() - start, "first_loss": loss})
    for _ in range(2):
        step(*next(batches))
    pipe.send("warm")
    while pipe.recv():
        times: list[float] = []
        while sum(times) < seconds:
            start = time.perf_counter()
            loss = step(*next(batches))
            times.append(time.perf_counter() - start)
        pipe.send(statistics.median(times))
    pipe.send({"last_loss": loss, "peak_mib": resident_mib("VmHWM") - baseline})


def compare(
    spec: str, engines: list[str], rounds: int, seconds: float
) -> dict[str, dict[str, float]]:
    spawn = multiprocessing.get_context("spawn")
    pipes, results = {}, {}
    for engine in engines:
        ours, theirs = spawn.Pipe()
        os.environ["GLIBC_TUNABLES"] = KEEP_FREED_MEMORY if engine in ("tuned", "inductor") else ""
        spawn.Process(target=serve, args=(engine, spec, seconds, theirs), daemon=True).start()
        theirs.close()
        try:
            results[engine] = ours.recv()
            ours.recv()
            pipes[engine] = ours
        except EOFError:
            results.pop(engine, None)
            print(f"{spec}: {engine} failed")
    times: dict[str, list[float]] = {engine: [] for engine in pipes}
    for _ in range(rounds):
        for engine, pipe in pipes.items():
            time.sleep(0.25)  # lets the previous engine's threads stop spinning
            pipe.send(True)
            times[engine].append(pipe.recv())
    for engine, pipe in pipes.items():
        pipe.send(False)
        results[engine] |= pipe.recv() | {"step_ms": 1e3 * statistics.median(times[engine])}
    return results


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=list(workloads.WORKLOADS))
    parser.add_argument("--engines", nargs="+", default=[*PEERS, "abele"], choices=list(ENGINES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0, help="length of one burst")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    args = parser.parse_args()

    report = {}
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", cache)  # compile times are cold ones
        for spec in args.workloads:
            report[spec] = results = compare(spec, args.engines, args.rounds, args.seconds)
            peers = [r["step_ms"] for engine, r in results.items() if engine in PEERS]
            for engine, r in results.items():
                ratio = f"{min(peers) / r['step_ms']:.2f}x the fastest peer" if peers else ""
                print(
                    f"{spec:10} {engine:9} step {r['step_ms']:9.3f} ms  "
                    f"first {r['first_step_s']:6.2f} s  peak {r['peak_mib']:6.0f} MiB  "
                    f"loss {r['first_loss']:.3f} -> {r['last_loss']:.3f}  {ratio}",
                    flush=True,
                )
    if args.json:
        args.json.write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
