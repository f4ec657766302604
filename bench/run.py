"""Measure Abele beside its peers on all cores, and write the figures into docs/performance.md.

Keep the machine quiet meanwhile.
"""

import argparse
import os
import platform
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

import torch

import inference
import matmul
import popart_run
import step_tables
from step_tables import table

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"


def machine() -> str:
    found = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    name = found[1] if found else platform.machine()
    vectors = torch.backends.cpu.get_cpu_capability()
    return f"{torch.get_num_threads()} cores of an {name} ({vectors}), PyTorch {torch.__version__}"


def summary(ratios: dict[str, float]) -> list[str]:
    lowest = min(ratios, key=lambda name: ratios[name])
    return [f"{geometric_mean(ratios.values()):.2f}x", f"{ratios[lowest]:.2f}x, at {lowest}"]


def products(args: argparse.Namespace) -> str:
    found = matmul.report(args.library, args.rounds, seconds=0.03)
    rows = [[f"{len(ratios)} {kind}", *summary(ratios)] for kind, ratios in found.items()]
    return table(["Shapes", "Geometric mean", "Lowest"], rows)


def files(args: argparse.Namespace) -> str:
    names, batches = list(inference.NETWORKS), inference.BATCHES
    with tempfile.TemporaryDirectory() as folder:
        ratios = inference.report(names, batches, Path(folder), args.rounds, seconds=0.3)
        compiling, step = inference.compile_and_step(Path(folder, "resnet50.onnx"))
    rows = [[name, *(f"{ratios[name, batch]:.2f}x" for batch in batches)] for name in names]
    return (
        f"{table(['Model', *(f'Batch {batch}' for batch in batches)], rows)}\n\n"
        f"The geometric mean is {geometric_mean(ratios.values()):.2f}x. Loading ResNet-50 and "
        f"compiling its training step takes {1e3 * compiling:.0f} ms, and a step at batch 1 "
        f"{1e3 * step:.0f} ms."
    )


def calls(args: argparse.Namespace) -> str:
    times = popart_run.measure(args.rounds, seconds=0.2)
    rows = [[name, f"{1e6 * time:.1f} µs"] for name, time in times.items()]
    return table(["One call of a Relu on 8 numbers", "Time"], rows)


PARTS: dict[str, Callable[[argparse.Namespace], str]] = {
    "steps": lambda args: step_tables.workloads(args.rounds, PAGE.with_name("speed.svg")),
    "shapes": lambda args: step_tables.other_shapes(args.rounds),
    "inference": files,
    "matmul": products,
    "calls": calls,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--library", type=Path, default=Path("build/release/libabele.so"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", cache)  # compile times are cold ones
        for part in args.only:
            text = f"{PARTS[part](args)}\n\n*Measured on {machine()}.*"
            print(f"\n{text}\n", flush=True)
            start, end = f"<!-- {part} -->\n", f"\n<!-- end of {part} -->"
            before, rest = PAGE.read_text().split(start)
            PAGE.write_text(before + start + text + rest[rest.index(end) :])


if __name__ == "__main__":
    main()
