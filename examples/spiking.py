"""Train a spiking network of stock snnTorch neurons on Fashion-MNIST, through poptorch.

pip install torch snntorch; apt install dataset-fashion-mnist
python spiking.py --images 12800
"""

import argparse
import gzip
from pathlib import Path
from typing import Any

import numpy as np
import snntorch as snn
import snntorch.functional as SF
import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset

import poptorch

STEPS, BATCH, RATE = 25, 128, 2e-4
DATA = Path("/usr/share/datasets/fashion-mnist")


class Network(nn.Module):
    def __init__(self, spike: Any = None) -> None:
        super().__init__()
        self.fc1, self.lif1 = nn.Linear(784, 1000), snn.Leaky(beta=0.9, spike_grad=spike)
        self.fc2, self.lif2 = nn.Linear(1000, 10), snn.Leaky(beta=0.9, spike_grad=spike)
        self.loss = SF.ce_count_loss()

    def forward(self, images: Tensor, labels: Tensor | None = None) -> Any:
        mem1, mem2 = self.lif1.init_leaky(), self.lif2.init_leaky()
        recorded = []
        for _ in range(STEPS):
            hidden, mem1 = self.lif1(self.fc1(images.view(len(images), -1)), mem1)
            out, mem2 = self.lif2(self.fc2(hidden), mem2)
            recorded.append(out)
        spikes = torch.stack(recorded)
        if labels is None:
            return spikes
        return spikes, poptorch.identity_loss(self.loss(spikes, labels), "none")


def built_in_spike(x: Tensor) -> Any:
    return poptorch.custom_op([x], "FastSigmoid", "custom.ops", 1, example_outputs=[x])[0]


def fashion(
    part: str, dtype: torch.dtype, limit: int | None = None, folder: Path = DATA
) -> TensorDataset:
    def read(name: str, header: int) -> Tensor:
        path = folder / f"{part}-{name}-ubyte.gz"
        return torch.tensor(np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8)[header:])

    images = read("images-idx3", 16).view(-1, 1, 28, 28)[:limit]
    return TensorDataset((images / 255).to(dtype), read("labels-idx1", 8)[:limit].long())


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a spiking network on Fashion-MNIST.")
    parser.add_argument("--custom-op", action="store_true", help="use Abele's own spike function")
    parser.add_argument("--images", type=int, help="train on only so many")
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of the four .gz files")
    parser.add_argument("--workers", type=int, default=0, help="processes that load the data")
    args = parser.parse_args()
    if not args.data.is_dir():
        parser.error(f"there is no {args.data}: install dataset-fashion-mnist, or give --data")

    options = poptorch.Options().randomSeed(0)
    net = Network(built_in_spike if args.custom_op else None)
    optimizer = poptorch.optim.Adam(net.parameters(), lr=RATE, betas=(0.9, 0.999))
    trainer = poptorch.trainingModel(net, options=options, optimizer=optimizer)
    data = fashion("train", torch.float16, args.images, args.data)
    loader = poptorch.DataLoader(
        options, data, batch_size=BATCH, shuffle=True, num_workers=args.workers
    )
    for images, labels in loader:
        trainer(images, labels)
    trainer.detachFromDevice()

    runner = poptorch.inferenceModel(net, options=options)
    held_out = fashion("t10k", torch.float16, folder=args.data)
    test = poptorch.DataLoader(options, held_out, batch_size=125)
    right = sum(int((runner(images).sum(0).argmax(1) == labels).sum()) for images, labels in test)
    print(f"test accuracy {right / len(held_out):.2%}")


if __name__ == "__main__":
    main()
