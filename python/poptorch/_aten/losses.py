"""Losses."""

from typing import Any

import torch
from torch import Tensor

from .kit import cast, op, rule, widened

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
) -> Any:
    if target.is_floating_point() or smoothing > 0:
        return NotImplemented
    return _by_label("SoftmaxCrossEntropyLoss", x, target, weight, reduction, ignored)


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
