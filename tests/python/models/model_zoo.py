"""Narrow versions of well-known architectures in PyTorch, with random batches for them."""

import copy
import functools

import torch
import transformers
from torch import nn

CLASSES = 5
VOCABULARY = 50
ENCODER = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
}


class Logits(nn.Module):
    """A classifier of transformers, as a function from tensors to a tensor."""

    def __init__(self, kind, config, attention="eager"):
        super().__init__()
        config.num_labels = CLASSES
        self.net = kind.from_config(config, attn_implementation=attention)

    def forward(self, *inputs):
        return self.net(*inputs).logits


class InvertedResidual(nn.Module):
    """A block of MobileNetV3, with squeeze and excitation."""

    def __init__(self, width, wide):
        super().__init__()
        self.expand = nn.Sequential(
            *conv_norm(width, wide, 1),
            nn.Hardswish(),
            *conv_norm(wide, wide, 5, groups=wide),
            nn.Hardswish(),
        )
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(wide, 8, 1),
            nn.ReLU(),
            nn.Conv2d(8, wide, 1),
            nn.Hardsigmoid(),
        )
        self.project = nn.Sequential(*conv_norm(wide, width, 1))

    def forward(self, x):
        y = self.expand(x)
        return x + self.project(y * self.gate(y))


def conv_norm(inputs, outputs, kernel, **options):
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False, **options)
    return conv, nn.BatchNorm2d(outputs)


def mlp(*ending):
    layers = nn.Linear(20, 33), nn.ReLU(), nn.Linear(33, 17), nn.Tanh(), nn.Linear(17, CLASSES)
    return nn.Sequential(*layers, *ending)


def resnet18(width, activation="relu"):
    config = transformers.ResNetConfig(
        embedding_size=width,
        hidden_sizes=[width, 2 * width, 4 * width, 8 * width],
        depths=[2, 2, 2, 2],
        layer_type="basic",
        hidden_act=activation,
    )
    return image_classifier(config)


def mobilenet_v3():
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, CLASSES)
    blocks = InvertedResidual(16, 40), InvertedResidual(16, 24)
    return nn.Sequential(*conv_norm(3, 16, 3, stride=2), nn.Hardswish(), *blocks, *head)


def image_classifier(config, attention="eager"):
    return Logits(transformers.AutoModelForImageClassification, config, attention)


def text_classifier(config, attention="eager"):
    config.vocab_size, config.max_position_embeddings = VOCABULARY, 24
    return Logits(transformers.AutoModelForSequenceClassification, config, attention)


def distilbert():
    rates = {"dropout": 0.0, "attention_dropout": 0.0, "seq_classif_dropout": 0.0}
    config = transformers.DistilBertConfig(dim=32, n_layers=2, n_heads=4, hidden_dim=48, **rates)
    return text_classifier(config, "sdpa")


def floats(*shape):
    return lambda size, generator: (torch.randn(size, *shape, generator=generator),)


def text(size, generator):
    """Tokens and a mask. No token is the padding one, whose row PyTorch alone leaves untrained."""
    tokens = torch.randint(2, VOCABULARY, (size, 11), generator=generator)
    lengths = torch.randint(3, 11, (size, 1), generator=generator)
    return tokens, (torch.arange(11) < lengths).long()


class Network:
    """A module with all its tensors random, so that no exporter merges two of them."""

    def __init__(self, build, draw):
        self.build, self.draw = build, draw

    @functools.cached_property
    def original(self):
        torch.manual_seed(0)
        module = self.build()
        for tensor in module.state_dict().values():
            if tensor.is_floating_point():
                tensor += 0.05 * torch.randn_like(tensor) * (1 if tensor.dim() < 4 else 0.1)
        return module.eval()

    def module(self, dtype=torch.float32):
        return copy.deepcopy(self.original).to(dtype)

    def batch(self, size, seed=0, dtype=torch.float32):
        """The inputs and the labels."""
        generator = torch.Generator().manual_seed(seed)
        inputs = [x.to(dtype) if x.is_floating_point() else x for x in self.draw(size, generator)]
        return inputs, torch.randint(CLASSES, (size,), generator=generator)


NETWORKS = {
    "mlp": Network(mlp, floats(20)),
    "resnet18": Network(lambda: resnet18(64), floats(3, 40, 40)),
    "narrow-resnet18": Network(lambda: resnet18(6), floats(3, 40, 40)),
    # Among many ReLUs, float32's rounding puts some on either side of the kink, which changes
    # gradients by percents. This one has none, so that float32 can be compared closely.
    "smooth-resnet18": Network(lambda: resnet18(10, "silu"), floats(3, 40, 40)),
    "mobilenet-v2": Network(
        lambda: image_classifier(
            transformers.MobileNetV2Config(depth_multiplier=0.25, classifier_dropout_prob=0.0)
        ),
        floats(3, 40, 40),
    ),
    "mobilenet-v3": Network(mobilenet_v3, floats(3, 17, 17)),
    "bert": Network(lambda: text_classifier(transformers.BertConfig(**ENCODER)), text),
    "distilbert": Network(distilbert, text),
    "roberta": Network(lambda: text_classifier(transformers.RobertaConfig(**ENCODER)), text),
    "vit": Network(
        lambda: image_classifier(
            transformers.ViTConfig(image_size=12, patch_size=4, **ENCODER), "sdpa"
        ),
        floats(3, 12, 12),
    ),
}
