"""Counts over an exposure, such as the number of a policy's claims."""

import math
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from gmbtorch.data.observations import Observations
from gmbtorch.distributions.binned import BinnedDistribution
from gmbtorch.distributions.binning import Floats
from gmbtorch.distributions.counts import CountDistribution, poisson_chance_from, poisson_log_mass
from gmbtorch.maths.geometry import Geometry
from gmbtorch.maths.iteration import can_branch
from gmbtorch.maths.outliers import winsorise
from gmbtorch.targets.base import refuse_rows
from gmbtorch.targets.exposure import OverExposure

_SMALL_COUNT, _FAR_FROM_ZERO = 20, 10
_LEAST_RATE = 1 / 300  # Of the overall rate, where some rows are zero.
# How many bins there are for each unit of a rate's log, and of the square root of a count.
_BINS_PER_LOG, _BINS_PER_ROOT = 5, 3
_FIRST_SPREAD = 0.5  # The deviation of the log rate, for a learner's output of zero.
_LEAST_LOG_LIKELIHOOD = -60.0


def are_counts(values: Floats) -> bool:
    """Return whether these are counts, as opposed to amounts, which may be whole numbers too."""
    positives = values[values > 0]
    if (values != values.round()).any() or np.quantile(positives, 0.1) > _SMALL_COUNT:
        return False
    return len(positives) > len(values) / 2 or float(np.median(positives)) <= _FAR_FROM_ZERO


class Counts(OverExposure):
    """A Poisson count, whose rate is uncertain. A point is a distribution over bins of that rate.

    A narrow one gives a Poisson count, and a wide one more zeros and a longer tail. The head is a
    bell curve in the log of the rate, with the free shape of `Outcomes`.
    """

    kind = "counts"

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        rates = self.bins.within.mean_minus(0)
        per_log = float((self.bell.places[-1] - self.bell.places[0]) / (rates[-1] / rates[0]).log())
        log_precision = -math.log(_FIRST_SPREAD * per_log)
        self.bell.shape = self.bell.shape._replace(speed=per_log, log_precision=log_precision)
        self.log_masses = torch.gradient(rates.log())[0].log().float()
        self.atom_share = float(self.marginal.double() @ (-rates).exp())

    @classmethod
    def from_counts(cls, counts: Floats, exposure: Floats, n_bins: int) -> Self:
        """Return the target for `counts` `[n]` like these, with at most `n_bins` bins."""
        unit, counts = float(np.median(exposure)), winsorise(torch.from_numpy(counts)).numpy()
        units = exposure / unit
        overall = max(counts.sum(), 1) / units.sum()
        edges = _rate_edges(counts, units, overall, n_bins)
        rates = np.array([edges[0] / 2, *(edges[1:] + edges[:-1]) / 2, 2 * edges[-1] - edges[-2]])

        # Over all rows the rate is taken to be log-normal, with the variance beyond Poisson's.
        means, logs = overall * units, np.log(rates / overall)
        excess = ((counts - means) ** 2 - means).sum() / (means**2).sum()
        variance = max(math.log1p(max(excess, 0)), np.diff(logs).max() ** 2 / 16)
        masses = np.gradient(logs) * np.exp(-((logs + variance / 2) ** 2) / (2 * variance)) + 1e-12
        return cls(
            unit=unit,
            edges=[0, *edges.tolist(), math.inf],
            tail_scales=[edges[0], edges[-1] - edges[-2]],
            masses=(masses / masses.sum()).tolist(),
            positions=(0.5 + logs / (2 * np.abs(logs).max())).tolist(),
            log_scale=[0.0, edges[0]],
        )

    def over(self, per_unit: BinnedDistribution, units: Tensor) -> CountDistribution:
        return CountDistribution(per_unit, units)

    def check(self, y: Tensor) -> None:
        super().check(y)
        refuse_rows(y[:, 0] % 1 > 0, y[:, 0], "the model was fitted on counts, so y must be whole")

    def likelihoods(self, y: Tensor) -> Tensor:
        """Return `[n, d]`: the chance of the row's count at each rate, over that at the best."""
        values, _, exposure = Observations.unpack(y)
        counts, is_censored = values[:, None], self.is_censored(y)[:, None]
        means = self.units(exposure)[:, None] * self.bin_means(y.device)
        logs = poisson_log_mass(counts, means)
        if not can_branch(is_censored) or is_censored.any():
            # Where the chance underflows, the count is so high that its own mass is most of it.
            logs = poisson_chance_from(counts, means).log().maximum(logs).where(is_censored, logs)
        return (logs - logs.amax(1, keepdim=True)).clamp_min(_LEAST_LOG_LIKELIHOOD).float().exp()

    def log_loss(self, points: Tensor, y: Tensor, geometry: Geometry) -> Tensor:
        """Return minus the log likelihood of the counts, up to a constant."""
        return -(points * self.likelihoods(y)[:, None]).sum(-1).log().mean()


def _rate_edges(counts: Floats, units: Floats, overall: float, n_bins: int) -> Floats:
    """Return edges that span every plausible rate, and are closer where counts tell rates apart."""
    shrunk = (counts + 0.5) / (units + 0.5 / overall)
    most = max(2 * shrunk.max(), 1.5 * (counts / np.maximum(units, 1)).max())
    least = shrunk.min() / 3 if counts.all() else min(shrunk.min() / 10, _LEAST_RATE * overall)
    rates = np.geomspace(least, most, 1000)
    large_counts = rates * np.quantile(units, 0.9)
    numbers = _BINS_PER_LOG * np.log(rates) + _BINS_PER_ROOT * np.sqrt(large_counts)
    n_edges = max(min(math.ceil(numbers[-1] - numbers[0]), n_bins - 1), 2)
    return np.interp(np.linspace(numbers[0], numbers[-1], n_edges), numbers, rates)
