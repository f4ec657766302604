"""Whole training steps, Abele from an exported ONNX file beside eager PyTorch.

Each engine has a process of its own. PyTorch runs at its best: a fused optimizer, channels-last
images and no denormals. The 'tuned' engine also has an allocator that keeps freed memory.
"""

import itertools
import multiprocessing
import os
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import abele
from timing import burst, take_turns

KEEP_FREED_MEMORY = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184"

Batch = tuple[Tensor, Tensor]


class Workload(NamedTuple):
    """A classifier, trained with cross-entropy."""

    net: nn.Module
    make_batch: Callable[[], Batch]
    optimizer: str  # a class of both torch.optim and abele
    settings: dict[str, Any]


def mlp() -> Workload:
    net = nn.Sequential(
        nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)
    )
    return Workload(
        net, lambda: (torch.randn(32, 784), torch.randint(10, (32,))), "Adam", {"lr": 1e-3}
    )


class ResNet18(nn.Module):
    def __init__(self) -> None:
        from transformers import ResNetConfig, ResNetModel

        super().__init__()
        config = ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
        self.body, self.head = ResNetModel(config), nn.Linear(512, 1000)

    def forward(self, x: Tensor) -> Any:
        return self.head(self.body(x).pooler_output.flatten(1))


def resnet18() -> Workload:
    def make_batch() -> Batch:
        return torch.randn(8, 3, 224, 224), torch.randint(1000, (8,))

    return Workload(ResNet18(), make_batch, "SGD", {"lr": 0.01, "momentum": 0.9})


WORKLOADS = {"mlp": mlp, "resnet18": resnet18}


def torch_step(work: Workload, batches: list[Batch]) -> Callable[[], float]:
    torch.set_flush_denormal(True)
    net = work.net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = getattr(torch.optim, work.optimizer)(net.parameters(), fused=True, **work.settings)
    stream = itertools.cycle(batches)

    def step() -> float:
        x, labels = next(stream)
        optimizer.zero_grad()
        x = x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x
        loss: Any = nn.functional.cross_entropy(net(x), labels)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def abele_step(work: Workload, batches: list[Batch]) -> Callable[[], float]:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "net.onnx")
        training = torch.onnx.TrainingMode.TRAINING
        torch.onnx.export(
            work.net,
            batches[0][:1],
            path,
            dynamo=False,
            training=training,
            do_constant_folding=False,
        )
        model = abele.load(path)
    model.untie("*")
    optimizer = getattr(abele, work.optimizer)(**work.settings)
    session = abele.Session(model, loss="cross-entropy", optimizer=optimizer)
    stream = itertools.cycle([(x.numpy(), labels.numpy()) for x, labels in batches])
    return lambda: session.step(*next(stream))


def serve(engine: str, name: str, seconds: float, pipe: Connection) -> None:
    """Send the first two losses, then answer each request with the time of a step."""
    torch.manual_seed(0)
    work = WORKLOADS[name]()
    work.net.train()
    batches = [work.make_batch() for _ in range(16)]
    step = (abele_step if engine == "abele" else torch_step)(work, batches)
    pipe.send([step(), step()])
    while pipe.recv():
        pipe.send(burst(step, seconds))


def request(pipe: Connection) -> float:
    pipe.send(True)
    return float(pipe.recv())


def report(name: str, rounds: int, seconds: float) -> None:
    spawn = multiprocessing.get_context("spawn")
    pipes, losses = {}, {}
    for engine in ("eager", "tuned", "abele"):
        pipes[engine], theirs = spawn.Pipe()
        os.environ["GLIBC_TUNABLES"] = KEEP_FREED_MEMORY if engine == "tuned" else ""
        spawn.Process(target=serve, args=(engine, name, seconds, theirs), daemon=True).start()
        theirs.close()
        losses[engine] = pipes[engine].recv()
    torch.testing.assert_close(losses["abele"], losses["eager"], rtol=1e-3, atol=0)
    times = take_turns({engine: partial(request, pipe) for engine, pipe in pipes.items()}, rounds)
    for pipe in pipes.values():
        pipe.send(False)
    ours = times.pop("abele")
    peers = ", ".join(f"{engine} {1e3 * t:.3f} ms ({t / ours:.2f}x)" for engine, t in times.items())
    print(f"\n{name} step: Abele {1e3 * ours:.3f} ms, {peers}", flush=True)
