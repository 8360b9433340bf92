"""The l1 and TV medians, which are weighted quantiles of each coordinate. Both are exact."""

import torch
from torch import Tensor

from gmbtorch.maths.steps import VOTE_TIE


class _Quantiles:
    """Each coordinate's weighted quantiles, from points `[n, T, d]` and votes `[n, T]`."""

    def __init__(self, points: Tensor, votes: Tensor) -> None:
        values = points.mT.contiguous()
        n, d, members = values.shape
        # On a CPU, NumPy's vectorised sort is several times faster than torch's.
        order = torch.from_numpy(values.numpy().argsort()) if values.is_cpu else values.argsort()
        self.values = values.gather(-1, order)
        self.vote_through = votes[:, None].expand_as(values).gather(-1, order).cumsum_(-1)
        self.first = torch.arange(0, n * d * members, members, device=values.device).view(n, d)

    def find(self, level: Tensor) -> Tensor:
        """Flat index `[n, d]` of the first value whose cumulative vote exceeds `level` `[n]`."""
        levels = level[:, None, None].expand(*self.first.shape, 1).contiguous()
        return self.first + torch.searchsorted(self.vote_through, levels, right=True)[..., 0]

    def values_at(self, index: Tensor) -> Tensor:
        return self.values.take(index).double()

    def jumps_around(self, index: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest levels `[n]`, below and above, at which any coordinate's quantile changes."""
        below = self.vote_through.take(index - 1).masked_fill_(index == self.first, 0)
        return below.amax(1), self.vote_through.take(index).amin(1)

    def box(self, level: Tensor) -> tuple[Tensor, Tensor]:
        """The least and the greatest `level`-quantile of each coordinate, both `[n, d]`."""
        below, above = (
            (level + shift).clamp(VOTE_TIE, 1 - VOTE_TIE) for shift in (-VOTE_TIE, VOTE_TIE)
        )
        return self.values_at(self.find(below)), self.values_at(self.find(above))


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
    while (searching := high - low > VOTE_TIE).any():
        index = quantiles.find(((low + high) / 2).clamp_max(1 - VOTE_TIE / 2))
        reached = quantiles.values_at(index).sum(-1) >= 1
        previous_jump, next_jump = quantiles.jumps_around(index)
        high = torch.where(searching & reached, previous_jump, high)
        low = torch.where(searching & ~reached, next_jump, low)

    lower, upper = quantiles.box(high)
    shortfall = 1 - lower.sum(-1, keepdim=True)
    room = (upper - lower).sum(-1, keepdim=True)
    return lower.lerp(upper, torch.where(room > 0, shortfall / room, 0).clamp(0, 1))
