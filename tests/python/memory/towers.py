"""A model of equal layers, and ways to train it and to measure that."""

import json
import sys

import numpy as np
import onnx

import abele
from samples import execute, make_model, port

KINDS = ["weights", "optimizer", "accumulators", "activations"]


def tower(folder, layers, width, dropout=False, tied=False, external=False):
    """Residual layers with a norm. With `tied`, every second one has the weights of the first."""
    random = np.random.default_rng(layers)
    nodes, stored, x = [], {"rate": np.array(0.25, np.float32), "on": np.array(True)}, "x"
    for i in range(layers):
        own = 0 if tied and i % 2 == 0 else i
        stored[f"w{own}"] = random.normal(0, width**-0.5, (width, width)).astype(np.float32)
        stored[f"b{own}"] = random.normal(0, 0.1, width).astype(np.float32)
        stored[f"s{own}"] = random.normal(1, 0.1, width).astype(np.float32)
        nodes += [
            ("LayerNormalization", [x, f"s{own}"], f"n{i}"),
            ("Gemm", [f"n{i}", f"w{own}", f"b{own}"], f"g{i}", {"transB": 1}),
            ("Tanh", [f"g{i}"], f"t{i}"),
            ("Dropout", [f"t{i}", "rate", "on"], f"d{i}")
            if dropout
            else ("Neg", [f"t{i}"], f"d{i}"),
            ("Add", [x, f"d{i}"], x := f"x{i}"),
        ]
    path = folder / "tower.onnx"
    onnx.save(
        make_model(nodes, [port("x", ["N", width])], [port(x, ["N", width])], stored),
        path,
        save_as_external_data=external,
    )
    return path


def batch(rows, width, seed=0):
    return tuple(np.random.default_rng(seed).normal(size=(2, rows, width)).astype(np.float32))


def trained(path, data, steps=3, **options):
    """The session, and the bytes of its losses and of all its state."""
    session = abele.Session(abele.load(path), "mse", **options)
    losses = [session.step(*data) for _ in range(steps * options.get("accumulation", 1))]
    return session, [losses, *(session.read(name).tobytes() for name in session.state_names)]


_MEASURE = """
import json, sys
import numpy as np
import abele

def status(key):
    with open("/proc/self/status") as lines:
        return next(int(line.split()[1]) << 10 for line in lines if line.startswith(key))

path, rows, width, options = sys.argv[1], *map(json.loads, sys.argv[2:])
x = np.ones(np.append(rows, width), np.float32)
before = status("VmRSS")
if "memory" in options:
    options["memory"] += before
session = abele.Session(abele.load(path), "mse", **options)
for _ in range(2):
    session.step(x, x)
session.save(path + ".out")
session.save_checkpoint(path + ".state")
print(json.dumps([status("VmHWM") - before, session.compile(x, x)._asdict()]))
"""


def peak_and_plan(path, rows, width, **options):
    """How far a process grows from loading to saving, and the bytes that its plan has resident.

    A `memory` option is a budget for that growth.
    """
    done = execute(
        sys.executable, "-c", _MEASURE, path, json.dumps(rows), width, json.dumps(options)
    )
    peak, plan = json.loads(done.stdout)
    uses = ("weight", "optimizer", "constant", "activation", "scratch", "program")
    return peak, sum(plan[f"{use}_bytes"] for use in uses) - plan["offloaded_bytes"]
