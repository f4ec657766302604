"""Inference from ONNX files, Abele beside ONNX Runtime, on the same number of threads.

The weights are random. Both engines are called from Python, and their results are compared first.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

import abele
from timing import burst, take_turns
from workloads import CLASSES, LastState

BATCHES = (1, 16)


class Network(NamedTuple):
    build: Callable[[], nn.Module]
    make_input: Callable[[int], Tensor]


class FirstOutput(nn.Module):
    """A transformers model that returns one tensor."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Any:
        return self.net(x)[0]


def images(batch: int) -> Tensor:
    return torch.randn(batch, 3, 224, 224)


def with_statistics(net: nn.Module) -> nn.Module:
    """Without statistics of some data, a fresh network's activations vanish or explode."""
    for module in net.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        net.train()(images(2))
    return FirstOutput(net)


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)
    )


def resnet50() -> nn.Module:
    from transformers import ResNetConfig, ResNetForImageClassification

    return with_statistics(ResNetForImageClassification(ResNetConfig(id2label=CLASSES)))


def mobilenet_v2() -> nn.Module:
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    config = MobileNetV2Config(id2label=CLASSES, tf_padding=False)
    return with_statistics(MobileNetV2ForImageClassification(config))


def minilm() -> nn.Module:
    from transformers import BertConfig, BertModel

    config = BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    return FirstOutput(BertModel(config, add_pooling_layer=False))


NETWORKS = {
    "mlp": Network(mlp, lambda batch: torch.randn(batch, 784)),
    "lstm": Network(partial(LastState, 128, 256, 10), lambda batch: torch.randn(batch, 64, 128)),
    "resnet50": Network(resnet50, images),
    "mobilenet_v2": Network(mobilenet_v2, images),
    "minilm": Network(minilm, lambda batch: torch.randint(30522, (batch, 128))),
}


def export(network: Network, path: Path) -> None:
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.build().eval(),
            (network.make_input(2),),
            path,
            input_names=["x"],
            output_names=["y"],
            dynamic_axes={"x": {0: "batch"}, "y": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )


def measure(
    network: Network, path: Path, batches: Sequence[int], rounds: int, seconds: float
) -> list[dict[str, float]]:
    """Each engine's seconds, for each batch size."""
    ours = abele.Session(abele.load(path))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = ours.threads
    theirs = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    times = []
    for batch in batches:
        feeds = {"x": network.make_input(batch).numpy()}
        engines = {"abele": partial(ours.run, feeds), "ort": partial(theirs.run, None, feeds)}
        wanted = engines["ort"]()[0]
        np.testing.assert_allclose(ours.run(feeds)["y"], wanted, atol=1e-3 * np.abs(wanted).max())
        bursts = {name: partial(burst, work, seconds) for name, work in engines.items()}
        times.append(take_turns(bursts, rounds))
    return times


def report(
    names: Sequence[str], batches: Sequence[int], folder: Path, rounds: int, seconds: float
) -> dict[tuple[str, int], float]:
    """The ratios by network and batch size."""
    print(f"\n{'inference':22}   Abele ms  ONNX Runtime ms  ratio")
    ratios = {}
    for name in names:
        if not (path := folder / f"{name}.onnx").exists():
            export(NETWORKS[name], path)
        times = measure(NETWORKS[name], path, batches, rounds, seconds)
        for batch, taken in zip(batches, times, strict=True):
            ratios[name, batch] = taken["ort"] / taken["abele"]
            print(
                f"{f'{name}, batch {batch}':22}  {1e3 * taken['abele']:9.3f}  "
                f"{1e3 * taken['ort']:15.3f}  {ratios[name, batch]:5.2f}",
                flush=True,
            )
    return ratios


def compile_and_step(path: Path) -> tuple[float, float]:
    """The seconds from an image classifier's file to its training step at batch 1, and for one."""
    batch = images(1).numpy(), np.zeros(1, np.int64)
    start = time.perf_counter()
    session = abele.Session(abele.load(path), "cross-entropy", optimizer=abele.SGD(lr=0))
    session.compile(*batch)
    return time.perf_counter() - start, burst(partial(session.step, *batch), seconds=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--batches", nargs="+", type=int, default=BATCHES)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--folder", type=Path, help="keeps the exported files for the next run")
    args = parser.parse_args()
    print(f"ONNX Runtime {onnxruntime.__version__}")
    with tempfile.TemporaryDirectory() as temporary:
        report(args.only, args.batches, args.folder or Path(temporary), args.rounds, args.seconds)


if __name__ == "__main__":
    main()
