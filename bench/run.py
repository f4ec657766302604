"""Measure Abele beside PyTorch, on all cores. Keep the machine quiet meanwhile."""

import argparse
from pathlib import Path

import torch

import matmul
import popart_run
import steps

PARTS = ["matmul", *steps.WORKLOADS, "popart"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--library", type=Path, default=Path("build/release/libabele.so"))
    args = parser.parse_args()
    print(f"PyTorch {torch.__version__} on {torch.get_num_threads()} threads")
    for part in args.only:
        if part == "matmul":
            matmul.report(args.library, args.rounds, seconds=0.1)
        elif part == "popart":
            popart_run.report(args.rounds, seconds=0.2)
        else:
            steps.report(part, args.rounds, seconds=1)


if __name__ == "__main__":
    main()
