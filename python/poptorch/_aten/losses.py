"""Losses."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .kit import (
    Ints,
    Number,
    Optional,
    along,
    cast,
    op,
    positions,
    real,
    rule,
    surrogate,
    take,
    widened,
)

# Their results are marked as losses.
LOSSES = frozenset(
    [
        "binary_cross_entropy",
        "binary_cross_entropy_with_logits",
        "cosine_embedding_loss",
        "cross_entropy_loss",
        "ctc_loss",
        "hinge_embedding_loss",
        "huber_loss",
        "kl_div",
        "l1_loss",
        "margin_ranking_loss",
        "mse_loss",
        "nll_loss",
        "nll_loss2d",
        "nll_loss_nd",
        "poisson_nll_loss",
        "smooth_l1_loss",
        "soft_margin_loss",
        "triplet_margin_loss",
    ]
)

_REDUCTIONS = ("none", "mean", "sum")


def reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == 0 else losses.mean() if reduction == 1 else losses.sum()


def _by_label(
    node: str, x: Tensor, labels: Tensor, weight: Tensor | None, reduction: int, ignored: int
) -> Tensor:
    if x.dim() == 1:
        return _by_label(node, x[None], labels.reshape(1), weight, reduction, ignored).reshape(())
    weight = None if weight is None else cast(weight, x.dtype)
    labels = cast(labels, torch.int64)
    return op(node, x, labels, weight, reduction=_REDUCTIONS[reduction], ignore_index=ignored)


@rule("cross_entropy_loss")
def _cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int, smoothing: float
) -> Tensor:
    if not 0 <= smoothing <= 1:
        raise RuntimeError(f"label_smoothing must be between 0.0 and 1.0. Got: {smoothing}")
    if not target.is_floating_point() and smoothing == 0:
        return _by_label("SoftmaxCrossEntropyLoss", x, target, weight, reduction, ignored)
    axis = min(x.dim() - 1, 1)
    classes, costs = x.shape[axis], -widened(x).log_softmax(axis)
    costs = costs if weight is None else costs * along(weight, axis, x.dim())
    if target.is_floating_point():
        if target.shape != x.shape:
            raise RuntimeError(
                f"class probabilities of size {list(target.shape)} do not suit {list(x.shape)}"
            )
        shares = target * (1 - smoothing) + smoothing / classes if smoothing else target
        return cast(reduced((costs * shares).sum(axis), reduction), x.dtype)
    counted = target != ignored
    spread = reduced(torch.where(counted, costs.sum(axis), 0), 2 if reduction else 0)
    if reduction == 1:
        each = 1 if weight is None else take(weight, torch.where(counted, target.long(), 0))
        spread = spread / (counted * each).sum()
    exact = _by_label("SoftmaxCrossEntropyLoss", x, target, weight, reduction, ignored)
    return cast(exact * (1 - smoothing) + spread * (smoothing / classes), x.dtype)


@rule("nll_loss_nd", "nll_loss", "nll_loss2d")
def _nll(x: Tensor, labels: Tensor, weight: Tensor | None, reduction: int, ignored: int) -> Tensor:
    return _by_label("NegativeLogLikelihoodLoss", x, labels, weight, reduction, ignored)


@rule("mse_loss")
def _mse(x: Tensor, target: Tensor, reduction: int) -> Tensor:
    difference = x - target
    return cast(reduced(widened(difference) * widened(difference), reduction), difference.dtype)


@rule("binary_cross_entropy")
def _binary_cross_entropy(
    p: Tensor, target: Tensor, weight: Tensor | None, reduction: int
) -> Tensor:
    """Logarithms stop at -100, and the gradient's divisor at 1e-12."""
    x, t = widened(p), widened(target)
    fixed = x.detach()
    losses = (t - 1) * (-fixed).log1p().clamp_min(-100) - t * fixed.log().clamp_min(-100)
    slope = (fixed - t.detach()) / (fixed * (1 - fixed)).clamp_min(1e-12)
    losses = losses + (x - fixed) * slope
    return cast(reduced(losses if weight is None else losses * weight, reduction), p.dtype)


@rule("binary_cross_entropy_with_logits")
@real
def _with_logits(
    x: Tensor, target: Tensor, weight: Optional, positive: Optional, reduction: int
) -> Tensor:
    miss = op("Softplus", -x)
    losses = (1 - target) * x + (miss if positive is None else miss * ((positive - 1) * target + 1))
    return reduced(losses if weight is None else losses * weight, reduction)


def _huber(x: Tensor, target: Tensor, delta: float) -> Tensor:
    size = (x - target).abs()
    return torch.where(size < delta, size * size / 2, (size - delta / 2) * delta)


@rule("huber_loss")
@real
def _huber_loss(x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    if delta <= 0:
        raise RuntimeError(f"huber_loss needs a positive delta, but got {delta}")
    return reduced(_huber(x, target, delta), reduction)


@rule("smooth_l1_loss")
@real
def _smooth_l1(x: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    if beta < 0:
        raise RuntimeError(f"smooth_l1_loss does not support a negative beta, but got {beta}")
    return reduced(_huber(x, target, beta) / beta if beta else (x - target).abs(), reduction)


@rule("soft_margin_loss")
@real
def _soft_margin(x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return reduced(op("Softplus", -x * target), reduction)


@rule("multi_margin_loss")
def _multi_margin(
    x: Tensor, labels: Tensor, p: Number, margin: Number, weight: Optional, reduction: int
) -> Tensor:
    scores, own = torch.atleast_2d(x), labels.reshape(-1, 1)  # type: ignore[no-untyped-call]
    gaps = (margin - scores.gather(1, own) + scores).relu() ** p
    gaps = gaps if weight is None else gaps * take(weight, own)
    losses = torch.where(positions(scores, 1) == own, 0, gaps).mean(1)
    return reduced(losses.reshape(labels.shape), reduction)


def _rows_of_labels(labels: Tensor, lengths: Tensor, width: int) -> Tensor:
    """From targets that lie end to end. What follows a target in its row is arbitrary."""
    places = (lengths.cumsum(0) - lengths)[:, None] + torch.arange(width)
    return take(labels, places.clamp_max(len(labels) - 1))


@rule("ctc_loss")
def _ctc(
    x: Tensor,
    labels: Tensor,
    steps: Tensor | Ints,
    lengths: Tensor | Ints,
    blank: int,
    reduction: int,
    zero_infinity: bool,
) -> Tensor:
    """ONNX has no such operator. The lengths stay data, so that they need no guard."""
    scores, labels = widened(x if x.dim() == 3 else x[:, None]), labels.long()
    frames, sizes = (torch.as_tensor(n).long().reshape(-1) for n in (steps, lengths))
    fitted = sizes
    if labels.dim() == 1:  # a target that is longer than the input has no path, however long
        labels = _rows_of_labels(labels, sizes, min(len(labels), len(x) + 1))
        fitted = sizes.clamp_max(len(x) + 1)
    losses = op("ai.graphcore.Ctc", scores, labels, frames, fitted, blank=blank, reduction="None")
    # PyTorch's gradient has the probabilities added, which a log_softmax in front cancels.
    mass = torch.where(positions(scores, 0) < frames[:, None], scores.exp(), 0).sum((0, 2))
    losses = surrogate(losses, losses + mass)
    losses = torch.where(losses.isinf(), 0, losses) if zero_infinity else losses
    losses = losses / sizes.clamp_min(1) if reduction == 1 else losses
    return cast(reduced(losses if x.dim() == 3 else losses[0], reduction), x.dtype)


@rule("torch_nn._linear_cross_entropy_batch_chunked")
def _chunked(
    x: Tensor, matrix: Tensor, target: Tensor, bias: Optional, weight: Optional, *settings: Any
) -> tuple[Tensor, ...]:
    """Not in chunks, and without the gradients that PyTorch's forward pass prepares."""
    reduction, ignored, smoothing = settings[:3]
    loss = F.cross_entropy(
        F.linear(x, matrix, bias),
        target,
        weight,
        ignore_index=ignored,
        reduction=reduction,
        label_smoothing=smoothing,
    )
    return loss, *(x.new_empty(0) for _ in range(3))


@rule("torch_nn._linear_cross_entropy_batch_chunked_no_reduction")
def _chunked_each(*args: Any) -> Tensor:
    return _chunked(*args[:5], "none", args[5], 0.0)[0]
