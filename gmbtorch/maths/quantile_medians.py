"""The l1 and TV medians, which are weighted quantiles of each coordinate. Both are exact."""

import torch
from torch import Tensor
from torch.nn.functional import pad

# Sums of votes this close are a tie; otherwise the order of summation would break it.
_TIE = 1e-12


class _Quantiles:
    """Each coordinate's weighted quantiles, from points `[n, T, d]` and votes `[n, T]`."""

    def __init__(self, points: Tensor, votes: Tensor) -> None:
        self.values, order = points.mT.contiguous().sort(dim=-1)
        sorted_votes = votes[:, None].expand_as(order).gather(-1, order)
        self.vote_below = pad(sorted_votes.cumsum(-1), (1, 0))

    def rank(self, level: Tensor) -> Tensor:
        """Index `[n, d, 1]` of the first value whose cumulative vote exceeds `level` `[n]`."""
        levels = level[:, None, None].expand(-1, self.values.shape[1], 1).contiguous()
        return torch.searchsorted(self.vote_below, levels, right=True) - 1

    def values_at(self, rank: Tensor) -> Tensor:
        return self.values.gather(-1, rank)[..., 0].double()

    def box(self, level: Tensor) -> tuple[Tensor, Tensor]:
        """The least and the greatest `level`-quantile of each coordinate, both `[n, d]`."""
        below, above = ((level + shift).clamp(_TIE, 1 - _TIE) for shift in (-_TIE, _TIE))
        return self.values_at(self.rank(below)), self.values_at(self.rank(above))


def l1_median(points: Tensor, votes: Tensor) -> Tensor:
    """The centre of the box of coordinate medians: `[n, T, d]`, float64 `[n, T]` -> `[n, d]`."""
    lower, upper = _Quantiles(points, votes).box(votes.new_full((len(votes),), 0.5))
    return lower.lerp(upper, 0.5)


def tv_median(points: Tensor, votes: Tensor) -> Tensor:
    """The point that sums to 1 and lies at the same quantile of every coordinate.

    Points `[n, T, d]` on the simplex and float64 votes `[n, T]` give `[n, d]`.
    """
    quantiles = _Quantiles(points, votes)
    low, high = votes.new_zeros(len(votes)), votes.new_ones(len(votes))
    # The quantiles' sum only jumps at cumulative votes, so each bisection snaps to the next one
    # and the search ends on the jump across 1 itself, in about log2(T d) steps.
    while (searching := high - low > _TIE).any():
        rank = quantiles.rank(((low + high) / 2).clamp_max(1 - _TIE / 2))
        reached = quantiles.values_at(rank).sum(-1) >= 1
        previous_jump = quantiles.vote_below.gather(-1, rank).amax((1, 2))
        next_jump = quantiles.vote_below.gather(-1, rank + 1).amin((1, 2))
        high = torch.where(searching & reached, previous_jump, high)
        low = torch.where(searching & ~reached, next_jump, low)

    lower, upper = quantiles.box(high)
    shortfall = 1 - lower.sum(-1, keepdim=True)
    room = (upper - lower).sum(-1, keepdim=True)
    return lower.lerp(upper, torch.where(room > 0, shortfall / room, 0).clamp(0, 1))
