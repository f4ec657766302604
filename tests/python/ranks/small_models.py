"""A ResNet and a GPT-2 in plain PyTorch, small enough to train on several ranks in a test."""

import torch
import torch.nn.functional as F
from torch import nn

import poptorch

VOCABULARY, LENGTH, CLASSES = 37, 6, 5


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width))
            for _ in range(2)
        )

    def forward(self, x):
        return F.relu(x + self.second(F.relu(self.first(x))))


class ResNet(nn.Module):
    """The stem's result goes past all the blocks."""

    def __init__(self, width=8):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, width, 3, bias=False), nn.BatchNorm2d(width))
        self.blocks = nn.ModuleList(Residual(width) for _ in range(4))
        self.head = nn.Linear(width, CLASSES)
        self.unused = nn.Linear(3, 3)

    def forward(self, images, labels):
        x = stem = self.stem(images)
        for block in self.blocks:
            x = block(x)
        scores = self.head((x + stem).mean((2, 3)))
        return scores, F.cross_entropy(scores, labels)

    @staticmethod
    def data(shape):
        return torch.randn(*shape, 3, 7, 6), torch.randint(CLASSES, shape)


class Decoder(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.qkv, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 2 * width), nn.GELU("tanh"), nn.Linear(2 * width, width)
        )
        self.drop = nn.Dropout(0.2)

    def forward(self, x):
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        rate = self.drop.p * self.training
        y = F.scaled_dot_product_attention(q, k, v, dropout_p=rate, is_causal=True)
        x = x + self.drop(self.out(y.transpose(1, 2).flatten(2)))
        return x + self.drop(self.mlp(self.norms[1](x)))


class GPT2(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.tokens, self.places = nn.Embedding(VOCABULARY, width), nn.Embedding(LENGTH, width)
        self.drop = nn.Dropout(0.2)
        self.blocks = nn.ModuleList(Decoder(width) for _ in range(4))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, VOCABULARY, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, ids, labels):
        x = self.drop(self.tokens(ids) + self.places(torch.arange(LENGTH)))
        for block in self.blocks:
            x = block(x)
        scores = self.head(self.norm(x))
        return scores, F.cross_entropy(scores.transpose(1, 2), labels)

    @staticmethod
    def data(shape):
        ids = torch.randint(VOCABULARY, (*shape, LENGTH + 1))
        return ids[..., :-1], ids[..., 1:]


class Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (x > 0).float()

    @staticmethod
    def backward(ctx, dy):
        return (dy * 2).tanh() / (1 + ctx.saved_tensors[0].abs()) ** 2


class Branching(nn.Module):
    """Python chooses a layer by the labels, late in a path that has gradients of its own."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Linear(8, 8) for _ in range(4))
        self.norm, self.even, self.odd = nn.BatchNorm1d(8), nn.Linear(8, 3), nn.Linear(8, 3)

    def forward(self, x, labels):
        x = self.norm(x)
        for block in self.blocks:
            x = x + Step.apply(block(x))
        scores = self.odd(x) if labels.sum() % 2 else self.even(x)
        return scores, F.cross_entropy(scores, labels)

    @staticmethod
    def data(shape):
        return torch.randn(*shape, 8), torch.randint(3, shape)


def with_blocks(model, count):
    for stage in range(count):
        layer = model.blocks[stage * len(model.blocks) // count] if stage else model
        poptorch.BeginBlock(layer, ipu_id=stage)
    return model
