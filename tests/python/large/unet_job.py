"""Stable Diffusion's UNet, trained for three steps in a process of its own.

    python unet_job.py eager|poptorch [--narrow] [--side-file PATH | --export PATH]

It prints the losses, the times and the peak resident memory as JSON.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from diffusers import UNet2DConditionModel

from peaks import resident_bytes

STEPS = 3
SETTINGS = {"lr": 1e-5, "weight_decay": 0.01}
NARROW = {
    "block_out_channels": (32, 64),
    "layers_per_block": 1,
    "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
    "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"),
}


class Denoiser(torch.nn.Module):
    def __init__(self, narrow: bool, mark: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.unet = UNet2DConditionModel(cross_attention_dim=768, **(NARROW if narrow else {}))
        self.mark = mark

    def forward(self, latents, timestep, text, noise):
        predicted = self.unet(latents, timestep, text).sample
        return predicted, self.mark(torch.nn.functional.mse_loss(predicted, noise))


def make_batch(narrow: bool) -> tuple[torch.Tensor, ...]:
    generator = torch.Generator().manual_seed(1)
    size = 8 if narrow else 64
    latents, noise = torch.randn(2, 1, 4, size, size, generator=generator)
    return latents, torch.tensor([481]), torch.randn(1, 77, 768, generator=generator), noise


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and the seconds that it took."""
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def three_steps(step: Callable[[], float]) -> dict[str, Any]:
    losses, seconds = zip(*(timed(step) for _ in range(STEPS)), strict=True)
    return {"losses": losses, "step_seconds": seconds, "peak_bytes": resident_bytes("VmHWM")}


def eager(narrow: bool) -> dict[str, Any]:
    torch.manual_seed(0)
    module, batch = Denoiser(narrow, lambda loss: loss), make_batch(narrow)
    optimizer = torch.optim.AdamW(module.parameters(), **SETTINGS)

    def step() -> float:
        optimizer.zero_grad()
        loss = module(*batch)[1]
        loss.backward()
        optimizer.step()
        return loss.item()

    return three_steps(step)


def trainer(narrow: bool, side_file: str | None = None) -> Any:
    import poptorch

    torch.manual_seed(0)
    module = Denoiser(narrow, lambda loss: poptorch.identity_loss(loss, reduction="none"))
    options = poptorch.Options()
    if side_file:
        options._Popart.set("saveInitializersToFile", side_file)
    optimizer = poptorch.optim.AdamW(module.parameters(), **SETTINGS)
    return poptorch.trainingModel(module, options, optimizer)


def compile_and_train(model: Any, narrow: bool) -> dict[str, Any]:
    batch = make_batch(narrow)
    _, seconds = timed(lambda: model.compile(*batch))
    return three_steps(lambda: model(*batch)[1].item()) | {"compile_seconds": seconds}


def export(narrow: bool, path: str) -> Any:
    model = trainer(narrow)
    model.compile(*make_batch(narrow))
    model.exportOnnx(path)
    return model


def in_own_process(*arguments: object) -> dict[str, Any]:
    command = [sys.executable, __file__, *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("engine", choices=["eager", "poptorch"])
    parser.add_argument("--narrow", action="store_true")
    parser.add_argument("--side-file")
    parser.add_argument("--export")
    args = parser.parse_args()
    # An executor lives until the process ends, or it would download all that it has learned.
    if args.engine == "eager":
        print(json.dumps(eager(args.narrow)))
    elif args.export:
        executor = export(args.narrow, args.export)
        print("{}")
    else:
        executor = trainer(args.narrow, args.side_file)
        print(json.dumps(compile_and_train(executor, args.narrow)))
