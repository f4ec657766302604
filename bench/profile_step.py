"""Where the time of a workload's training step goes, kernel by kernel.

python bench/profile_step.py bert:batch=4,length=96
"""

import argparse
import time
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

import poptorch
import workloads
from abele import _core


def print_profile(session: object, rows: int) -> None:
    """Sum the kernels by their work, and then by their first primitive."""
    kernels = _core.session_profile(session)
    peak, bandwidth = _core.session_peaks(session)
    print(f"peaks: {peak / 1e9:.1f} GFLOP/s, {bandwidth / 1e9:.1f} GB/s")
    total = sum(kernel[3] for kernel in kernels)
    for words, shown in (None, rows), (1, 12), (0, 1):
        sums: dict[str, NDArray[np.float64]] = defaultdict(lambda: np.zeros(4))
        for work, _, _, *figures, _ in kernels:
            sums[" ".join(work.split()[:words])] += (*figures, 1)
        print("        ms  share count  FMA memory")
        for work in sorted(sums, key=lambda work: -sums[work][0])[:shown]:
            seconds, flops, moved, count = sums[work]
            print(
                f"{1e3 * seconds:10.3f} {seconds / total:6.1%} {count:5.0f} "
                f"{flops / seconds / peak:4.0%} {moved / seconds / bandwidth:6.0%}  {work:.110}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("--rows", type=int, default=30)
    parser.add_argument("--seconds", type=float, default=1.0)
    args = parser.parse_args()
    work = workloads.parse(args.workload)
    optimizer = getattr(poptorch.optim, work.optimizer)(work.model.parameters(), **work.settings)
    options = poptorch.Options().showCompilationProgressBar(False)
    model = poptorch.trainingModel(work.model, options, optimizer)
    batch = work.make_batch()
    model(*batch)
    session = model._device.handle
    _core.session_set_profiling(session, True)
    end = time.perf_counter() + args.seconds
    while time.perf_counter() < end:
        model(*batch)
    print_profile(session, args.rows)


if __name__ == "__main__":
    main()
