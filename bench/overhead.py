"""The cost of a poptorch training call beside eager PyTorch's step, on models that compute little.

Run: python bench/overhead.py
"""

import argparse
import functools
from collections.abc import Callable

import torch
from torch import nn

import poptorch
from timing import burst, take_turns


class Toy(nn.Module):
    """One layer with its loss. `idle` more parameters are in the model and the optimizer."""

    def __init__(self, idle: int) -> None:
        super().__init__()
        self.layer = nn.Linear(8, 4)
        self.idle = nn.ParameterList(nn.Parameter(torch.zeros(1)) for _ in range(idle))

    def forward(self, x: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return nn.functional.mse_loss(self.layer(x), target)


def eager_step(model: nn.Module, kind: str, *batch: torch.Tensor) -> Callable[[], object]:
    optimizer = getattr(torch.optim, kind)(model.parameters(), lr=0.01)

    def step() -> None:
        optimizer.zero_grad()
        model(*batch).backward()
        optimizer.step()

    return step


def compiled_step(model: nn.Module, kind: str, *batch: torch.Tensor) -> Callable[[], object]:
    options = poptorch.Options().showCompilationProgressBar(False)
    optimizer = getattr(poptorch.optim, kind)(model.parameters(), lr=0.01)
    executor = poptorch.trainingModel(model, options, optimizer)
    return lambda: executor(*batch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    batch = torch.randn(4, 8), torch.randn(4, 4)
    print("| Optimizer | Parameters | Eager, µs | poptorch, µs | Share |\n|---|---|---|---|---|")
    for kind, idle in (("SGD", 0), ("Adam", 0), ("SGD", 1000)):
        makers = {"eager": eager_step, "poptorch": compiled_step}
        steps = {name: make(Toy(idle), kind, *batch) for name, make in makers.items()}
        for step in steps.values():
            step()
        bursts = {name: functools.partial(burst, step, 0.1) for name, step in steps.items()}
        eager, own = (1e6 * seconds for seconds in take_turns(bursts, rounds).values())
        print(f"| {kind} | {2 + idle} | {eager:.1f} | {own:.1f} | {own / eager:.3f} |")


if __name__ == "__main__":
    main()
