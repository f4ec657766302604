"""Stable Diffusion's UNet, of 860 million weights, through poptorch and in eager PyTorch.

Each takes three AdamW steps in a process of its own, one after the other. It needs 17 GB of memory.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

JOB = Path(__file__).parent.parent / "tests" / "python" / "large" / "unet_job.py"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--narrow", action="store_true", help="a small UNet, to try the script")
    flags = ["--narrow"] if parser.parse_args().narrow else []
    eager, own = (
        json.loads(subprocess.check_output([sys.executable, JOB, engine, *flags]))
        for engine in ("eager", "poptorch")
    )
    for name, found in (("eager", eager), ("poptorch", own)):
        losses = " ".join(f"{loss:.6f}" for loss in found["losses"])
        step, peak = min(found["step_seconds"]), found["peak_bytes"] / 1e9
        print(f"{name:9} step {step:6.2f} s  peak {peak:5.2f} GB  losses {losses}")
    steps = own["compile_seconds"] / min(eager["step_seconds"])
    print(f"compile takes {own['compile_seconds']:.1f} s, or {steps:.2f} eager steps (target: 2)")
    print(f"the peak is {own['peak_bytes'] / eager['peak_bytes']:.2f} of eager's (target: 0.85)")


if __name__ == "__main__":
    main()
