"""Divergences along the last axis. Each maps two tensors `[..., d]` to a tensor `[...]`."""

import math

import torch
from torch import Tensor
from torch.linalg import vector_norm


def l1(p: Tensor, q: Tensor) -> Tensor:
    """Return the L1 distance, `sum |p - q|`."""
    return (p - q).abs().sum(-1)


def l2(p: Tensor, q: Tensor) -> Tensor:
    """Return the Euclidean distance, `sqrt(sum (p - q)^2)`."""
    return vector_norm(p - q, dim=-1)


def tv(p: Tensor, q: Tensor) -> Tensor:
    """Return the total variation distance, `sum |p - q| / 2`, which lies in `[0, 1]`."""
    return l1(p, q) / 2


def hellinger(p: Tensor, q: Tensor) -> Tensor:
    """Return the Hellinger distance, `||sqrt(p) - sqrt(q)|| / sqrt(2)`, which lies in `[0, 1]`."""
    # The equivalent `sqrt(1 - sum sqrt(pq))` loses precision to cancellation when p is near q.
    return l2(p.sqrt(), q.sqrt()) / math.sqrt(2)


def kl(p: Tensor, q: Tensor) -> Tensor:
    """Return the Kullback-Leibler divergence, `KL(p || q) = sum p log(p / q)`, in nats.

    The result is infinite if `q` is zero anywhere that `p` is positive.
    """
    ratio = torch.where(p > 0, p / q, 1)
    # `q - p` sums to zero, and cancels the rounding error in the sums of p and q.
    return (p * ratio.log() + (q - p)).sum(-1).clamp_min(0)


def sqrt_kl(p: Tensor, q: Tensor) -> Tensor:
    """Return the square root of the Kullback-Leibler divergence, `sqrt(KL(p || q))`."""
    divergence = kl(p, q)
    # The root's slope is infinite at zero, which would turn a perfect row's gradient into NaN.
    perfect = divergence == 0
    return divergence.masked_fill(perfect, 1).sqrt().masked_fill(perfect, 0)


def zero_one(p: Tensor, q: Tensor) -> Tensor:
    """Return 1 where the most likely classes differ, 0 where they agree, and NaN if `q` has NaN."""
    differ = (p.argmax(-1) != q.argmax(-1)).to(q.dtype)
    return differ.masked_fill(q.isnan().any(-1), math.nan)
