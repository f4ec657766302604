"""The training workloads that Abele's speed and memory are judged on.

Each function returns a Workload: a module whose forward returns the scalar loss, a maker of
batches, and the optimizer to train it with. Weights and data are random and seeded; nothing is
downloaded.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CLASSES = {label: str(label) for label in range(1000)}


class Workload(NamedTuple):
    model: nn.Module
    make_batch: Callable[[], tuple[Tensor, ...]]
    optimizer: str  # a class name in both torch.optim and poptorch.optim
    settings: dict[str, float]


class Classifier(nn.Module):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor, labels: Tensor) -> Any:
        return F.cross_entropy(self.net(x), labels)


class Labelled(nn.Module):
    """A transformers model that computes its own loss."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, ids: Tensor, labels: Tensor) -> Any:
        return self.net(input_ids=ids, labels=labels).loss


class Logits(nn.Module):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Any:
        return self.net(x).logits


class Denoiser(nn.Module):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, latents: Tensor, steps: Tensor, text: Tensor, noise: Tensor) -> Any:
        return F.mse_loss(self.net(latents, steps, text).sample, noise)


class LastState(nn.Module):
    def __init__(self, width: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, hidden, num_layers=2, batch_first=True)
        self.head = nn.Linear(hidden, classes)

    def forward(self, x: Tensor) -> Any:
        return self.head(self.lstm(x)[0][:, -1])


class Spiking(nn.Module):
    """Two layers of snnTorch neurons; the logits are spike counts over the time steps."""

    def __init__(self, hidden: int, steps: int) -> None:
        import snntorch

        super().__init__()
        self.steps = steps
        self.fc1, self.lif1 = nn.Linear(784, hidden), snntorch.Leaky(beta=0.9)
        self.fc2, self.lif2 = nn.Linear(hidden, 10), snntorch.Leaky(beta=0.9)

    def forward(self, x: Tensor) -> Any:
        mem1, mem2 = self.lif1.init_leaky(), self.lif2.init_leaky()
        spikes = []
        for step in range(self.steps):
            hidden, mem1 = self.lif1(self.fc1(x[:, step]), mem1)
            out, mem2 = self.lif2(self.fc2(hidden), mem2)
            spikes.append(out)
        return torch.stack(spikes).sum(0)


def images(batch: int, size: int) -> tuple[Tensor, ...]:
    return torch.randn(batch, 3, size, size), torch.randint(1000, (batch,))


def text(vocabulary: int, batch: int, length: int) -> tuple[Tensor, ...]:
    ids = torch.randint(vocabulary, (batch, length))
    return ids, ids.clone()


def mlp(batch: int = 32, hidden: int = 128) -> Workload:
    net = nn.Sequential(
        nn.Linear(784, hidden),
        nn.ReLU(),
        nn.Linear(hidden, hidden),
        nn.ReLU(),
        nn.Linear(hidden, 10),
    )

    def data() -> tuple[Tensor, ...]:
        return torch.randn(batch, 784), torch.randint(10, (batch,))

    return Workload(Classifier(net), data, "Adam", {"lr": 1e-3})


def snn(batch: int = 32, hidden: int = 256, steps: int = 25) -> Workload:
    def data() -> tuple[Tensor, ...]:
        return (torch.rand(batch, steps, 784) < 0.2).float(), torch.randint(10, (batch,))

    return Workload(Classifier(Spiking(hidden, steps)), data, "Adam", {"lr": 1e-3})


def lstm(batch: int = 32, hidden: int = 256, length: int = 64) -> Workload:
    def data() -> tuple[Tensor, ...]:
        return torch.randn(batch, length, 128), torch.randint(10, (batch,))

    return Workload(Classifier(LastState(128, hidden, 10)), data, "Adam", {"lr": 1e-3})


def resnet18(batch: int = 8, size: int = 224) -> Workload:
    from transformers import ResNetConfig, ResNetModel

    class Net(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            config = ResNetConfig(
                layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]
            )
            self.body, self.head = ResNetModel(config), nn.Linear(512, 1000)

        def forward(self, x: Tensor) -> Any:
            return self.head(self.body(x).pooler_output.flatten(1))

    data = partial(images, batch, size)
    return Workload(Classifier(Net()), data, "SGD", {"lr": 0.01, "momentum": 0.9})


def bert(batch: int = 8, length: int = 128) -> Workload:
    """The shape of all-MiniLM-L6-v2, with dropout."""
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )

    def data() -> tuple[Tensor, ...]:
        return torch.randint(config.vocab_size, (batch, length)), torch.randint(2, (batch,))

    return Workload(Labelled(BertForSequenceClassification(config)), data, "AdamW", {"lr": 1e-4})


def gpt2(batch: int = 2, length: int = 128) -> Workload:
    """The shape of distilgpt2, with dropout and tied embeddings."""
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=6, use_cache=False)
    data = partial(text, config.vocab_size, batch, length)
    return Workload(Labelled(GPT2LMHeadModel(config)), data, "AdamW", {"lr": 1e-4})


def unet(batch: int = 2, size: int = 32) -> Workload:
    """Stable Diffusion's UNet at a fifth of its width."""
    from diffusers import UNet2DConditionModel

    make: Any = UNet2DConditionModel
    net = make(block_out_channels=(64, 128, 256, 256), cross_attention_dim=256)

    def data() -> tuple[Tensor, ...]:
        latents, noise = torch.randn(batch, 4, size, size), torch.randn(batch, 4, size, size)
        return latents, torch.randint(1000, (batch,)), torch.randn(batch, 77, 256), noise

    return Workload(Denoiser(net), data, "AdamW", {"lr": 1e-4})


def mobilenet(batch: int = 8, size: int = 224) -> Workload:
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    net = MobileNetV2ForImageClassification(MobileNetV2Config(id2label=CLASSES))
    data = partial(images, batch, size)
    return Workload(Classifier(Logits(net)), data, "SGD", {"lr": 0.01, "momentum": 0.9})


def vit(batch: int = 4, size: int = 224) -> Workload:
    """The shape of ViT-Tiny."""
    from transformers import ViTConfig, ViTForImageClassification

    config = ViTConfig(
        hidden_size=192,
        num_attention_heads=3,
        intermediate_size=768,
        image_size=size,
        id2label=CLASSES,
    )
    net = Logits(ViTForImageClassification(config))
    return Workload(Classifier(net), partial(images, batch, size), "AdamW", {"lr": 1e-4})


def llama(batch: int = 2, length: int = 128) -> Workload:
    """Four layers of the width of SmolLM2-135M, with grouped heads."""
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=4,
        num_attention_heads=9,
        num_key_value_heads=3,
        use_cache=False,
    )
    data = partial(text, config.vocab_size, batch, length)
    return Workload(Labelled(LlamaForCausalLM(config)), data, "AdamW", {"lr": 1e-4})


WORKLOADS: dict[str, Callable[..., Workload]] = {
    make.__name__: make for make in (mlp, snn, lstm, resnet18, bert, gpt2, unet)
}

# These have no target but to be ahead.
OTHERS: dict[str, Callable[..., Workload]] = {
    make.__name__: make for make in (mobilenet, vit, llama)
}


def parse(spec: str) -> Workload:
    """The workload of a text such as "bert:batch=4,length=96"."""
    name, _, shape = spec.partition(":")
    return load(name, **{k: int(v) for k, v in (p.split("=") for p in shape.split(",") if p)})


def load(name: str, **shape: int) -> Workload:
    torch.manual_seed(0)
    workload = (WORKLOADS | OTHERS)[name](**shape)
    workload.model.train()
    return workload
