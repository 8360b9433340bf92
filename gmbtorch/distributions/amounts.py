"""The predictive distribution of an amount, over any exposure."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import constraints

from gmbtorch.distributions.base import PredictiveDistribution, check_levels
from gmbtorch.distributions.binned import BinnedDistribution
from gmbtorch.distributions.bins import BinDistributions

_POWER_RANGE = 0.02, 2.5  # At a power of 4, an unbounded tail would have no mean.
_MAX_LOG_RATIO = 100
_LOG_UNSEEN_ZERO = math.log(1e-12)  # Keeps a score finite where training had no zero.
_TINY = 1e-100


def log_chance_of_zero(zero: Tensor, positive: Tensor, exposure: Tensor | float) -> Tensor:
    """Return the log of `P(Y = 0)` over an `exposure`, from the two probabilities over one unit."""
    return -exposure * (positive / zero).log1p()


class AmountDistribution(PredictiveDistribution):
    """An amount that builds up over an exposure, such as the sum of a policy's claims.

    The chance of zero is that of one unit, to the power of the exposure. The positive amounts grow
    by whatever factor keeps the mean in proportion to the exposure. So rare claims become more
    frequent, and hardly larger, whereas an amount that is never zero is multiplied.

    Args:
        unit: `[n]`, the distributions over one unit of exposure. Only zero may be a point mass.
        exposure: `[n]`, in those units.
        pooling: A sum of more parts varies less. So the spread of the positive amounts' logs is
            divided by their growth to this power: 0 for none, and 0.5 for independent parts.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.nonnegative

    def __init__(self, unit: BinnedDistribution, exposure: Tensor, pooling: float) -> None:
        self.unit, self.exposure, self.pooling = unit, exposure, pooling
        probs, is_zero = unit.probs, unit.bins.is_atom
        zero, positive = (probs * is_zero).sum(-1), (probs * ~is_zero).sum(-1)
        self._log_zero = log_chance_of_zero(zero, positive, exposure.clamp_min(_TINY))
        self._zero, self._positive = self._log_zero.exp(), -self._log_zero.expm1()
        growth = exposure.clamp_min(_TINY) * positive / self._positive.clamp_min(_TINY**2)

        # A positive amount is `factor * (size / centre) ** power`, where `size` is a unit's.
        self._sizes = BinnedDistribution(probs * ~is_zero, unit.bins)
        self._centre, self._power = self._sizes.mean, (growth**-pooling).clamp(*_POWER_RANGE)
        ratios = unit.bins.within.mean_minus(0) / self._centre[..., None]
        self._powered = ratios ** self._power[..., None]
        self._factor = growth * self._centre / (self._sizes.probs * self._powered).sum(-1)
        super().__init__(unit.batch_shape, probs.device)

    def __getitem__(self, rows: Any) -> "AmountDistribution":
        """Return the distributions of these rows."""
        return AmountDistribution(self.unit[rows], self.exposure[rows], self.pooling)

    @property
    def mean(self) -> Tensor:
        return self.exposure * self.unit.mean

    @property
    def variance(self) -> Tensor:
        probs, within = self._bins()
        between = within.mean_minus(self.mean[..., None]).square()
        return (probs * (between + within.variance())).sum(-1)

    def log_prob(self, value: Any) -> Tensor:
        """Return the log probability at zero, and the log density elsewhere."""
        value = self._broadcast(value)
        size = self.to_unit(value)
        stretch = self._positive * size / (self._power * value)
        density = (self._sizes.log_prob(size) + stretch.log()).masked_fill(value < 0, -math.inf)
        return self._log_zero.nan_to_num(neginf=_LOG_UNSEEN_ZERO).where(value == 0, density)

    def point_mass(self, value: Any) -> Tensor:
        """Return `P(Y = value)`."""
        return self._zero * (self._broadcast(value) == 0)

    def cdf(self, value: Any) -> Tensor:
        """Return `P(Y <= value)`."""
        value = self._broadcast(value)
        return (self._zero + self._positive * self._sizes.cdf(self.to_unit(value))) * (value >= 0)

    def icdf(self, value: Any) -> Tensor:
        """Return the least y with `cdf(y) >= value`."""
        shares = self._share_of_positive(self._levels(value))
        return self._from_unit(self._sizes.icdf(shares)).where(shares > 0, 0)

    def quantiles(self, levels: Any) -> Tensor:
        """Return each row's quantiles `[..., Q]` at `levels` `[Q]`."""
        check_levels(levels)
        by_level = self._tensor(levels).view(-1, *[1] * len(self.batch_shape))
        shares = self._share_of_positive(by_level).movedim(0, -1)
        sizes = self._sizes.quantiles_by_row(shares).movedim(-1, 0)
        return self._from_unit(sizes).movedim(0, -1).where(shares > 0, 0)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = (*sample_shape, *self.batch_shape)
        return self.icdf(torch.rand(shape, dtype=torch.float64, device=self._device))

    def mean_excess(self, value: Any) -> Tensor:
        """Return the mean of `max(Y - value, 0)`."""
        probs, within = self._bins()
        return (probs * within.mean_excess(self._broadcast(value)[..., None])).sum(-1)

    def crps(self, value: Any) -> Tensor:
        """Return the CRPS, `E|Y - value| - E|Y - Y'| / 2`."""
        (probs, within), value = self._bins(), self._broadcast(value)[..., None]
        # Draws from two bins differ, on average, by the difference of the bins' means.
        below_less_above = 2 * probs.cumsum(-1) - probs - 1
        half_spread = within.mean_minus(value) * below_less_above
        half_spread = half_spread + probs * within.mean_difference() / 2
        return (probs * (within.mean_distance(value) - half_spread)).sum(-1)

    def to_unit(self, value: Tensor) -> Tensor:
        """Return the amounts over one unit that rank among the positive ones as `value` does."""
        log_ratio = (value / self._factor).log() / self._power
        sizes = self._centre * log_ratio.clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()
        return sizes.masked_fill(value <= 0, 0)

    def _from_unit(self, sizes: Tensor) -> Tensor:
        return self._factor * (sizes / self._centre) ** self._power

    def _share_of_positive(self, levels: Tensor) -> Tensor:
        """Return the share of the positive amounts that lies below the quantile at each level."""
        return (1 - (1 - levels) / self._positive.clamp_min(_TINY**2)).clamp(0, 1)

    def _bins(self) -> tuple[Tensor, BinDistributions]:
        """Return each row's own bins `[n, K]`, taking the power to be linear within each."""
        bins, means = self.unit.bins, self._factor[..., None] * self._powered
        unit_means = bins.within.mean_minus(0)
        slopes = (self._power[..., None] * means / unit_means).masked_fill(bins.is_atom, 0)
        anchors = means + slopes * (bins.within.anchor - unit_means)
        probs = self._zero[..., None].where(
            bins.is_atom, self._positive[..., None] * self._sizes.probs
        )
        return probs, bins.within._replace(anchor=anchors, scale=slopes * bins.within.scale)
