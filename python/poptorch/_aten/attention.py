"""Scaled dot-product attention."""

import math

import torch
from torch import Tensor

from .kit import alike, cast, op, rule


def _written_out(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, rate: float, scale: float
) -> Tensor:
    scores = (q @ k.mT) * scale
    if bias is None:
        return torch.dropout(scores.softmax(-1), rate, True) @ v
    # A row that sees nothing gives zeros.
    blind = (bias == -math.inf).all(-1, keepdim=True)
    weights = (scores + torch.where(blind, 0, bias)).softmax(-1)
    return torch.where(blind, 0, torch.dropout(weights, rate, True) @ v)


@rule("scaled_dot_product_attention")
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    rate: float,
    causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    q, k, v = alike(q, k, v)
    scale = 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else float(scale)
    if mask is not None and causal:
        raise RuntimeError("Explicit attn_mask should not be set when is_causal=True")
    if mask is not None and mask.dtype != torch.bool:
        mask = cast(mask, q.dtype)
    same_batch = (
        q.dim() == 4 and k.shape[:2] == v.shape[:2] and k.dim() == 4 and k.shape[0] == q.shape[0]
    )
    if (
        same_batch
        and (enable_gqa or k.shape[1] == q.shape[1])
        and rate == 0
        and q.numel()
        and k.numel()
        and scale > 0
    ):
        if mask is not None:
            mask = mask.expand([*mask.shape[:-2], q.shape[-2], k.shape[-2]])
        return op("Attention", q, k, v, mask, is_causal=int(causal), scale=scale)
    if enable_gqa:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    if causal:
        mask = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril()
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, q.new_zeros(()), -math.inf)
    return _written_out(q, k, v, mask, rate, scale)


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _with_log_sums(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    rate: float,
    causal: bool,
    *,
    attn_mask: Tensor | None,
    scale: float | None,
) -> tuple[Tensor, Tensor]:
    """PyTorch's decomposition gives the weights in place of the second result."""
    y = _attention(q, k, v, attn_mask, rate, causal, scale=scale, enable_gqa=True)
    keys = k.repeat_interleave(q.shape[-3] // k.shape[-3], -3)
    scores = (q @ keys.mT).detach() * (1 / math.sqrt(q.shape[-1]) if scale is None else scale)
    if causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)
    return y, (scores if attn_mask is None else scores + attn_mask).logsumexp(-1)
