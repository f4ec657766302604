"""What recomputation and slices of the batch save on a deep transformer, and what they cost."""

import argparse
import functools
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import nn

import abele
import poptorch
from timing import burst, take_turns

SETTINGS: dict[str, dict[str, Any]] = {
    "default": {},
    "nothing recomputed": {"disabled_passes": "recompute"},
    "norms": {"recompute": "norms"},
    "segments": {"recompute": "segments"},
    "4 slices": {"batch_slices": 4},
    "segments, 4 slices": {"recompute": "segments", "batch_slices": 4},
}


def transformer(layers: int, x: torch.Tensor) -> abele.Model:
    width = x.shape[-1]
    layer = functools.partial(nn.TransformerEncoderLayer, width, 4, 4 * width, 0.0, "gelu")
    net = nn.Sequential(*(layer(batch_first=True, norm_first=True) for _ in range(layers)))
    model = poptorch.inferenceModel(net, poptorch.Options().showCompilationProgressBar(False))
    model.compile(x)
    with tempfile.TemporaryDirectory() as folder:
        model.exportOnnx(Path(folder, "model.onnx"))
        return abele.load(Path(folder, "model.onnx").read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {
        "layers": 24,
        "width": 128,
        "batch": 16,
        "length": 128,
        "rounds": 3,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    x = torch.randn(args.batch, args.length, args.width)
    model, batch = transformer(args.layers, x), (x.numpy(), x.numpy())
    sessions = {name: abele.Session(model, "mse", **own) for name, own in SETTINGS.items()}
    sizes = {name: session.compile(*batch).activation_bytes for name, session in sessions.items()}
    for session in sessions.values():
        session.step(*batch)
    steps = {name: functools.partial(session.step, *batch) for name, session in sessions.items()}
    times = take_turns({n: functools.partial(burst, s, 0.2) for n, s in steps.items()}, args.rounds)
    print(f"{'':20} activations   less        step   longer")
    for name, size in sizes.items():
        print(
            f"{name:20} {size / 2**20:7.1f} MiB {sizes['default'] / size:5.2f}x "
            f"{1e3 * times[name]:8.1f} ms {times[name] / times['default']:7.2f}x"
        )


if __name__ == "__main__":
    main()
