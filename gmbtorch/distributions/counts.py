"""The predictive distribution of a count, over any exposure."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import constraints

from gmbtorch.distributions.base import PredictiveDistribution
from gmbtorch.distributions.binned import BinnedDistribution

_SCANNED_COUNTS = 32  # Quantiles below this are found by adding up masses, which is much faster.
_SEARCHES_AT_ONCE = 8192
_CRPS_NODES, _CRPS_RANGE = 64, (1e-5, 1 - 1e-4)
_MAX_EXPORTED_COUNT = 10**6
_TINY = 1e-300


def poisson_log_mass(count: Tensor, mean: Tensor) -> Tensor:
    """Return the log of `P(N = count)` for a Poisson count with this `mean`."""
    return count * mean.clamp_min(_TINY).log() - mean - (count + 1).lgamma()


def poisson_chance_from(count: Tensor, mean: Tensor) -> Tensor:
    """Return `P(N >= count)` for a Poisson count with this `mean`."""
    return torch.special.gammainc(count.ceil().clamp_min(1), mean).masked_fill(count <= 0, 1)


class CountDistribution(PredictiveDistribution):
    """A Poisson count whose rate is uncertain. Its mean is the rate times the exposure.

    Args:
        rates: `[n]`, the distributions of the rates. Each bin counts as its mean.
        exposure: `[n]`, in the unit that the rates are for.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.nonnegative_integer

    def __init__(self, rates: BinnedDistribution, exposure: Tensor) -> None:
        self.rates, self.exposure = rates, exposure
        self._means = exposure[..., None] * rates.bins.within.mean_minus(0)  # [n, bins]
        super().__init__(rates.batch_shape, rates.probs.device)

    def __getitem__(self, rows: Any) -> "CountDistribution":
        """Return the distributions of these rows."""
        return CountDistribution(self.rates[rows], self.exposure[rows])

    @property
    def mean(self) -> Tensor:
        return self._mix(self._means)

    @property
    def variance(self) -> Tensor:
        return self.mean + self._mix((self._means - self.mean[..., None]).square())

    def log_prob(self, value: Any) -> Tensor:
        """Return the log of `P(Y = value)`."""
        value = self._broadcast(value)
        by_bin = self.rates.probs.log() + poisson_log_mass(value[..., None], self._means)
        return by_bin.logsumexp(-1).masked_fill((value < 0) | (value % 1 > 0), -math.inf)

    def point_mass(self, value: Any) -> Tensor:
        """Return `P(Y = value)`."""
        return self.log_prob(value).exp().nan_to_num(0)

    def cdf(self, value: Any) -> Tensor:
        """Return `P(Y <= value)`."""
        return (1 - self._chance_from(self._broadcast(value).floor() + 1)).clamp_min(0)

    def icdf(self, value: Any) -> Tensor:
        """Return the least count with `cdf(count) >= value`."""
        levels = self._levels(value)
        counts, masses = torch.zeros_like(levels), (-self._means).exp()
        cdf = self._mix(masses)
        for count in range(1, _SCANNED_COUNTS + 1):
            if not (is_higher := (cdf < levels) & (levels < 1)).any():
                break
            counts, masses = counts + is_higher, masses * self._means / count
            cdf = cdf + self._mix(masses)
        return self._search_on(counts, levels).masked_fill(levels == 1, math.inf)

    def quantiles(self, levels: Any) -> Tensor:
        """Return each row's quantiles `[..., Q]` at `levels` `[Q]`."""
        if torch.compiler.is_exporting():
            return self._exported_quantiles(self._tensor(levels))
        return super().quantiles(levels)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        bins = torch.distributions.Categorical(self.rates.probs).sample(torch.Size(sample_shape))
        return torch.poisson(self.exposure * self.rates.bins.within.mean_minus(0)[bins])

    def mean_excess(self, value: Any) -> Tensor:
        """Return the mean of `max(Y - value, 0)`."""
        value = self._broadcast(value)
        by_bin = self._means * poisson_chance_from(value.floor()[..., None], self._means)
        return (self._mix(by_bin) - value * self._chance_from(value.floor() + 1)).clamp_min(0)

    def crps(self, value: Any) -> Tensor:
        """Return the CRPS, `E|Y - value| - E|Y - Y'| / 2`."""
        value = self._broadcast(value)
        return 2 * (self.mean_excess(value) - self.mean) + value + self._mean_of_lesser()

    def _mix(self, by_bin: Tensor) -> Tensor:
        return (self.rates.probs * by_bin).sum(-1)

    def _chance_from(self, count: Tensor) -> Tensor:
        return self._mix(poisson_chance_from(count[..., None], self._means))

    def _search_on(self, counts: Tensor, levels: Tensor) -> Tensor:
        """Return the quantiles, of which the scan has found the `counts` that are small."""
        if not (counts == _SCANNED_COUNTS).any():
            return counts
        found, n_rows = counts.flatten().clone(), self.batch_shape.numel()
        flat = CountDistribution(
            BinnedDistribution(self.rates.probs.reshape(n_rows, -1), self.rates.bins),
            self.exposure.reshape(n_rows),
        )
        for places in (found == _SCANNED_COUNTS).nonzero()[:, 0].split(_SEARCHES_AT_ONCE):
            found[places] = flat[places % n_rows]._bisect(levels.flatten()[places])
        return found.view_as(counts)

    def _bisect(self, levels: Tensor) -> Tensor:
        """Return the quantiles at `levels` `[n]`, within the range of Cantelli's inequality."""
        deviation, odds = self.variance.sqrt(), (levels / (1 - levels)).sqrt()
        below = ((self.mean - deviation / odds).floor() - 1).clamp_min(-1)
        above = (self.mean + deviation * odds).ceil().clamp_max(2**52)
        while (above - below > 1).any():
            middle = ((below + above) / 2).floor()
            is_enough = self.cdf(middle) >= levels
            below, above = below.where(is_enough, middle), middle.where(is_enough, above)
        return above

    def _exported_quantiles(self, levels: Tensor) -> Tensor:
        """Add up the masses of one count after another, since ONNX has no gamma function."""
        probs, log_means = self.rates.probs, self._means.log()
        wanted = levels.masked_fill(levels == 1, 0)

        def goes_on(count: Tensor, log_masses: Tensor, cdf: Tensor, found: Tensor) -> Tensor:
            return (count < _MAX_EXPORTED_COUNT) & (cdf < wanted).any()

        def add(count: Tensor, log_masses: Tensor, cdf: Tensor, found: Tensor) -> tuple[Any, ...]:
            log_masses = log_masses + log_means - (count + 1).log()
            mass = (probs * log_masses.exp()).sum(-1, keepdim=True)
            return count + 1, log_masses, cdf + mass, found + (cdf < wanted).double()

        zero = self._mix((-self._means).exp())[:, None]
        start = levels.new_zeros(()), -self._means, zero, 0 * zero * levels
        *_, cdf, found = torch.while_loop(goes_on, add, start)
        return found.masked_fill(cdf < wanted, math.nan).masked_fill(levels == 1, math.inf)

    def _mean_of_lesser(self) -> Tensor:
        """Return the mean of the lesser of two draws, which is the sum of `P(Y > k)` squared.

        Every count is a node if they are few. Else the terms between the nodes are interpolated.
        """
        first, last = self.quantiles(_CRPS_RANGE).unbind(-1)
        total, count, term = first, first, self._chance_from(first + 1).square()
        for node in range(1, _CRPS_NODES + 1):
            if (count > last).all():
                break
            step = (first + (last + 1 - first) * (node / _CRPS_NODES) ** 2 - count).round()
            step = step.clamp_min(1)
            next_term = self._chance_from(count + step + 1).square()
            total = total + (step * term + (step - 1) / 2 * (next_term - term)) * (count <= last)
            count, term = count + step, next_term
        return total
