"""Exact L1 and total variation (TV) medians, computed from each coordinate's weighted quantiles."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from gmbtorch.maths.iteration import can_branch
from gmbtorch.maths.steps import VOTE_TIE

_MIN_BUCKETS = 64
_MIN_NARROWED_LEVELS = 4096  # Fewer are sorted sooner than they are narrowed down.


def l1_median(points: Tensor, votes: Tensor) -> Tensor:
    """Return the weighted median of each coordinate, or the midpoint where it is not unique.

    Points `[n, T, d]` and float64 votes `[n, T]` that sum to 1 give `[n, d]`.
    """
    lower, upper = _box(*_in_order(points, votes), torch.full_like(votes[:, :1], 0.5))
    return lower.lerp(upper, 0.5)


def tv_median(points: Tensor, votes: Tensor) -> Tensor:
    """Return the TV median, which sums to 1 and lies at the same quantile of every coordinate.

    Probability vectors `[n, T, d]` and float64 votes `[n, T]` that sum to 1 give `[n, d]`.
    """
    values, vote_through = _in_order(points, votes)
    # As the level rises from 0, the sum of the quantiles starts at the sum of the minima and jumps
    # at each cumulative vote. The median is at the level where this sum reaches 1.
    jumps = values.flatten(1).roll(-1, dims=1).view_as(values).sub_(values)
    jumps[..., -1] = 0
    needed = 1 - values[..., 0].sum(-1, keepdim=True)
    level = _crossing(vote_through.flatten(1), jumps.flatten(1), needed)

    lower, upper = _box(values, vote_through, level)
    shortfall = 1 - lower.sum(-1, keepdim=True)
    room = (upper - lower).sum(-1, keepdim=True)
    return lower.lerp(upper, torch.where(room > 0, shortfall / room, 0).clamp(0, 1))


def _in_order(points: Tensor, votes: Tensor) -> tuple[Tensor, Tensor]:
    """Return each coordinate's sorted values and cumulative votes, both `[n, d, T]` in float64."""
    n, members, d = points.shape
    if can_branch(points) and points.dtype == torch.float32:
        # NumPy's sort is many times faster than an argsort in NumPy or torch. So each value carries
        # its member's index in the 29 low bits, which are zero after a cast from float32.
        values = points.new_empty(n, d, members, dtype=torch.float64).copy_(points.mT)
        bits = values.view(torch.int64).bitwise_or_(torch.arange(members, device="cpu"))
        values.numpy().sort()
        order = bits & (2**29 - 1)
        bits ^= order
    else:
        values, order = points.mT.contiguous().sort()
    return values.double(), votes.gather(1, order.flatten(1)).view_as(order).cumsum_(-1)


def _box(values: Tensor, vote_through: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
    """Return each coordinate's lower and upper quantile, both `[n, d]`, at `level` `[n, 1]`."""
    sides = torch.stack([level - VOTE_TIE, level + VOTE_TIE], -1).clamp(VOTE_TIE, 1 - VOTE_TIE)
    sides = sides.expand(*values.shape[:2], 2).contiguous()
    ends = values.gather(-1, torch.searchsorted(vote_through, sides, right=True))
    return ends[..., 0], ends[..., 1]


def _crossing(levels: Tensor, jumps: Tensor, needed: Tensor) -> Tensor:
    """Return the lowest level at which the cumulative sum of `jumps` reaches `needed` `[n, 1]`.

    `levels`, which lie in [0, 1], and `jumps` are `[n, m]` and unsorted.
    """
    if can_branch(levels) and levels.numel() >= _MIN_NARROWED_LEVELS:
        levels, jumps, needed = _narrow_down(levels, jumps, needed)
    levels, order = levels.sort(1)
    through = jumps.gather(1, order).cumsum(1)
    return levels.gather(1, torch.searchsorted(through, needed.minimum(through[:, -1:])))


def _narrow_down(levels: Tensor, jumps: Tensor, needed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Keep only the bucket of levels that holds the crossing, since a CPU sorts slowly."""
    n_buckets = max(_MIN_BUCKETS, levels.shape[1] // 8)
    buckets = (levels * (n_buckets - 1)).long()
    through = jumps.new_zeros(len(jumps), n_buckets).scatter_add_(1, buckets, jumps).cumsum_(1)
    # An empty bucket adds nothing, so it could only be chosen if nothing were needed.
    chosen = torch.searchsorted(through, needed.minimum(through[:, -1:]))
    chosen = chosen.maximum(buckets.amin(1, keepdim=True))
    needed = needed - pad(through, (1, 0)).gather(1, chosen)

    # Rows keep different numbers of levels. Pad short rows with their last level and no jump.
    rows, columns = (buckets == chosen).nonzero(as_tuple=True)
    counts = rows.bincount()[:, None]
    places = torch.arange(int(counts.max()), device="cpu")
    kept = columns.take(counts.cumsum(0) - counts + places.minimum(counts - 1))
    return levels.gather(1, kept), jumps.gather(1, kept) * (places < counts), needed
