"""The predictive distribution of a number, as probabilities of bins."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import constraints
from torch.nn.functional import pad

from gmbtorch.distributions.base import PredictiveDistribution, check_levels
from gmbtorch.distributions.bins import Bins


class BinnedDistribution(PredictiveDistribution):
    """A distribution given by the probability of each bin.

    Args:
        probs: `[..., K]`; the leading axes are the batch.
        bins: The K bins.

    Examples:
        >>> rain = BinnedDistribution(torch.tensor([0.75, 0.25]), Bins([0, 0, 8], (8, 8)))
        >>> rain.mean.item(), rain.cdf(0).item(), rain.icdf(0.875).item()
        (1.0, 0.75, 4.0)
    """

    arg_constraints: ClassVar[dict[str, Any]] = {"probs": constraints.simplex}

    def __init__(self, probs: Tensor, bins: Bins) -> None:
        if probs.shape[-1:] != (len(bins),):
            raise ValueError(f"probs must be [..., {len(bins)}], got {list(probs.shape)}")
        cumulative = pad(probs, (1, 0)).cumsum(-1, dtype=torch.float64)
        total = cumulative[..., -1:].clone()
        self.probs, self._cumulative = probs / total, cumulative.div_(total)
        self.bins = bins.to(probs.device)
        super().__init__(probs.shape[:-1], probs.device)

    def __getitem__(self, index: Any) -> "BinnedDistribution":
        """Return the distributions at `index` of the batch."""
        rows = index if isinstance(index, tuple) else (index,)
        return BinnedDistribution(self.probs[(*rows, slice(None))], self.bins)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "BinnedDistribution":
        return BinnedDistribution(self.probs.expand(*batch_shape, -1), self.bins)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.bins.edges[0], self.bins.edges[-1])

    @property
    def mean(self) -> Tensor:
        origin = self._origin()
        return origin + (self.probs * self.bins.within.mean_minus(origin[..., None])).sum(-1)

    @property
    def variance(self) -> Tensor:
        within = self.bins.within
        between = within.mean_minus(self.mean[..., None]).square()
        return (self.probs * (between + within.variance())).sum(-1)

    def log_prob(self, value: Any) -> Tensor:
        """Return the log probability on a point mass, and the log density elsewhere."""
        value, index = self._locate(value)
        inside = _take(self.probs, index).log() + self.bins.within.at(index).log_density(value)
        return inside.masked_fill(~self.bins.covers(value), -math.inf).where(~value.isnan(), value)

    def cdf(self, value: Any) -> Tensor:
        """Return `P(Y <= value)`."""
        value, index = self._locate(value)
        below, through = _take(self._cumulative, index), _take(self._cumulative, index + 1)
        return below.lerp(through, self.bins.within.at(index).cdf(value))

    def point_mass(self, value: Any) -> Tensor:
        """Return `P(Y = value)`."""
        value, index = self._locate(value)
        on_atom = self.bins.is_atom[index] & (self.bins.edges[index] == value)
        return _take(self.probs, index) * on_atom

    def icdf(self, value: Any) -> Tensor:
        """Return the least y with `cdf(y) >= value`."""
        level = self._levels(value)
        # searchsorted wants the batch first, and each row's levels last.
        n_sample_axes = level.ndim - len(self.batch_shape)
        samples, batch = level.shape[:n_sample_axes], level.shape[n_sample_axes:]
        by_row = level.reshape(samples.numel(), *batch).movedim(0, -1)
        return self.quantiles_by_row(by_row).movedim(-1, 0).reshape(level.shape)

    def quantiles(self, levels: Any) -> Tensor:
        """Return each row's quantiles `[..., Q]` at `levels` `[Q]`."""
        check_levels(levels)
        return self.quantiles_by_row(self._tensor(levels).view(-1).expand(*self.batch_shape, -1))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = (*sample_shape, *self.batch_shape)
        uniform = torch.rand(shape, dtype=torch.float64, device=self.probs.device)
        return self.icdf(uniform.clamp_min(2**-53)).detach()

    def mean_excess(self, value: Any) -> Tensor:
        """Return the mean of `max(Y - value, 0)`."""
        by_bin = self.bins.within.mean_excess(self._broadcast(value)[..., None])
        return (self.probs * by_bin).sum(-1)

    def crps(self, value: Any) -> Tensor:
        """Return the exact CRPS, `E|Y - value| - E|Y - Y'| / 2`."""
        value, index = self._locate(value)
        within, probs = self.bins.within, self.probs
        offsets = within.mean_minus(value[..., None])
        own_bin = within.at(index).mean_distance(value)
        distances = offsets.abs().scatter(-1, index[..., None], own_bin[..., None])
        # Draws from two bins differ, on average, by the difference of the bins' means.
        below_less_above = self._cumulative[..., :-1] + self._cumulative[..., 1:] - 1
        half_spread = offsets * below_less_above + probs * within.mean_difference() / 2
        return (probs * (distances - half_spread)).sum(-1)

    def quantiles_by_row(self, levels: Tensor) -> Tensor:
        """Return the quantiles `[..., Q]` at each row's own `levels` `[..., Q]`."""
        cumulative = self._cumulative.expand(*levels.shape[:-1], -1).contiguous()
        index = torch.searchsorted(cumulative, levels.contiguous()).sub_(1).clamp_min_(0)
        below, through = cumulative.gather(-1, index), cumulative[..., 1:].gather(-1, index)
        return self.bins.value_at(index, ((levels - below) / (through - below)).nan_to_num(0))

    def _origin(self) -> Tensor:
        """Return a value near each row's mode. Subtracting it first avoids rounding errors."""
        return self.bins.within.anchor[self.probs.argmax(-1)]

    def _locate(self, value: Any) -> tuple[Tensor, Tensor]:
        value = self._broadcast(value)
        return value, self.bins.locate(value)


def _take(per_bin: Tensor, index: Tensor) -> Tensor:
    """Return `per_bin[..., index]`, with a different index for each row."""
    return per_bin.expand(*index.shape, -1).gather(-1, index[..., None])[..., 0]
