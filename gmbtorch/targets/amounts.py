"""Amounts over an exposure, such as the sum of a policy's claims."""

import math
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from torch import Tensor

from gmbtorch.data.observations import Observations
from gmbtorch.data.table.features import TableEncoder
from gmbtorch.distributions.amounts import AmountDistribution, log_chance_of_zero
from gmbtorch.distributions.binned import BinnedDistribution
from gmbtorch.distributions.binning import Floats
from gmbtorch.distributions.censoring import impute
from gmbtorch.maths.geometry import Geometry
from gmbtorch.targets.base import PROBABILITY_FLOOR, at_least_float32
from gmbtorch.targets.exposure import MAX_BALANCE, OverExposure
from gmbtorch.targets.outcomes import Outcomes

_MAX_UNIT_RATE = 3  # Positive amounts in a unit. With many more, zero would be too rare to store.
_BLUR = 0.05  # A repeated amount is no point mass at other exposures, so the bins see it blurred.
# Whether an amount is zero counts this many times more. Else the noise in the sizes drowns it out.
_ZERO_WEIGHT = 4
_PRIOR_POOLING, _PRIOR_WEIGHT = 0.25, 5
_MIN_POOLING_ROWS, _MAX_POOLING_ROWS = 60, 5000


class Amounts(OverExposure):
    """An amount. A point is its distribution over a unit, and `AmountDistribution` does the rest.

    If any amount was zero, the first bin is that point mass. The learner's last output is then the
    log of how often amounts arise, and its others give their size, as in `Outcomes`.

    Args:
        pooling: As in `AmountDistribution`.
        arguments: Those of `OverExposure`.
    """

    kind = "amounts"

    def __init__(self, pooling: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.pooling, self.has_zeros = pooling, bool(self.bins.is_atom[0])
        if self.has_zeros:
            self.log_masses[0], self.log_rate = -1e4, math.log(-math.log(self.masses[0]))

    @classmethod
    def from_amounts(
        cls,
        amounts: Floats,
        is_censored: NDArray[np.bool_],
        exposure: Floats,
        n_bins: int,
        X: pd.DataFrame,
    ) -> Self:
        """Return the target for `amounts` `[n]` like these. `X` has their features."""
        is_positive, is_zero = amounts > 0, (amounts == 0) & ~is_censored
        unit, rate = float(np.median(exposure)), math.inf
        if is_zero.any():
            is_told = is_positive | is_zero
            rate = _fit_rate(is_positive[is_told], exposure[is_told])
            unit = min(unit, _MAX_UNIT_RATE / rate)
        growth = exposure / unit * np.expm1(-rate * unit) / np.expm1(-rate * exposure)
        sizes = impute((amounts / growth)[is_positive], is_censored[is_positive])
        blur = np.random.default_rng(0).lognormal(0, _BLUR, len(sizes))
        n_bins = max(round(n_bins * max(is_positive.mean(), 0.5)), 2)
        blurred = np.append(sizes * blur, _around(sizes))
        body = Outcomes.from_values(blurred, n_bins, (0, None), smooth_bell=False)

        arguments = body.config()
        if zero := math.exp(-rate * unit):
            arguments["edges"] = [0.0, *arguments["edges"]]
            arguments["masses"] = [zero, *((1 - zero) * mass for mass in body.masses)]
            arguments["positions"] = [0.0, *body.positions]
        known = np.flatnonzero(is_positive & ~is_censored)
        known = np.random.default_rng(0).permutation(known)[:_MAX_POOLING_ROWS]
        pooling = _fit_pooling(amounts[known], growth[known], X.iloc[known])
        return cls(unit=unit, pooling=pooling, **arguments)

    def over(self, per_unit: BinnedDistribution, units: Tensor) -> AmountDistribution:
        return AmountDistribution(per_unit, units, self.pooling)

    def forward(self, raw: Tensor) -> Tensor:
        sizes = super().forward(raw)
        if not self.has_zeros:
            return sizes
        log_rate = self.log_rate + at_least_float32(raw[..., -1:])
        return _joined(-log_rate.clamp_max(10).exp(), sizes[..., 1:])

    def log_loss(self, points: Tensor, y: Tensor, geometry: Geometry) -> Tensor:
        """Return the loss of `Outcomes`, with each row's chance of zero over its own exposure."""
        own = self._over_own_exposure(points, y)
        loss = super().log_loss(own, self._to_unit(points.detach().mean(1), y), geometry)
        return loss + _ZERO_WEIGHT * self._zero_loss(own, y).mean()

    def selection_score(self, points: Tensor, y: Tensor) -> Tensor:
        zero_loss = self._zero_loss(self._over_own_exposure(points[:, None], y), y)[:, 0]
        return super().selection_score(points, y) + _ZERO_WEIGHT * zero_loss

    def complete(self, points: Tensor, y: Tensor) -> Tensor:
        """Return the points, with what each positive amount shows about the sizes filled in."""
        sizes = super().complete(points, self._to_unit(points, y))
        if self.has_zeros:
            sizes = torch.cat([points[:, :1], (1 - points[:, :1]) * sizes[:, 1:]], dim=1)
        return sizes.where(y[:, :1] > 0, points)

    def is_out_of_reach(self, y: Tensor) -> Tensor:
        return y[:, 0] == 0

    def sharpen(self, points: Tensor, sharpness: float | Tensor) -> Tensor:
        """Widen or narrow the sizes. The chance of zero stays."""
        if not self.has_zeros:
            return super().sharpen(points, sharpness)
        positive = points[..., 1:].sum(-1, keepdim=True)
        sizes = super().sharpen(points[..., 1:] / positive, sharpness)
        return torch.cat([points[..., :1], positive * sizes], dim=-1)

    def rebalance(self, points: Tensor, factors: Tensor) -> Tensor:
        return super().rebalance(self._more_often(points, factors[0].to(points.dtype)), factors)

    def config(self) -> dict[str, Any]:
        return super().config() | {"pooling": self.pooling}

    def _fit_frequency(self, points: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        if not self.has_zeros:
            return super()._fit_frequency(points, y, weights)
        values, _, exposure = Observations.unpack(y)
        weights = weights * ((values > 0) | ~self.is_censored(y))  # At least zero says nothing.
        log_zero = log_chance_of_zero(points[:, 0], points[:, 1:].sum(1), self.units(exposure))

        def mismatch(factor: float) -> float:
            return float(weights @ ((factor * log_zero).exp() - (values == 0).double())) ** 2

        return weights.new_tensor(
            minimize_scalar(mismatch, bounds=(1 / MAX_BALANCE, MAX_BALANCE)).x
        )

    def _over_own_exposure(self, points: Tensor, y: Tensor) -> Tensor:
        """Return `points` `[n, branches, d]` with the chance of zero over each row's exposure."""
        units = self.units(Observations.unpack(y).exposure).to(points.dtype)
        return self._more_often(points, units[:, None, None])

    def _zero_loss(self, own: Tensor, y: Tensor) -> Tensor:
        """Return the log loss `[n, branches]` of whether each amount is zero, if that is known."""
        is_zero = y[:, :1] == 0
        is_known = ~(is_zero & self.is_censored(y)[:, None]) & self.has_zeros
        return -own[..., 0].where(is_zero, own[..., 1:].sum(-1)).log() * is_known

    def _more_often(self, points: Tensor, factors: Tensor) -> Tensor:
        """Return the points of amounts that arise `factors` times as often, with the same sizes."""
        if not self.has_zeros:
            return points
        zero, sizes = points[..., :1], points[..., 1:]
        positive = sizes.sum(-1, keepdim=True)
        return _joined(log_chance_of_zero(zero, positive, factors), sizes / positive)

    def _to_unit(self, points: Tensor, y: Tensor) -> Tensor:
        """Return the observations `[n, 2]` as they would have been over a unit."""
        values, is_censored, exposure = Observations.unpack(y)
        return Observations(self.distribution(points, exposure).to_unit(values), is_censored).pack()


def _joined(log_zero: Tensor, sizes: Tensor) -> Tensor:
    """Return points `[..., d]` from the log chance of zero `[..., 1]` and the `sizes`."""
    return torch.cat([log_zero.exp(), -log_zero.expm1() * sizes], dim=-1) + PROBABILITY_FLOOR


def _around(sizes: Floats) -> Floats:
    """Return two more sizes, so that even a single one gives bins of some width."""
    return np.median(sizes) * np.array([1 - _BLUR, 1 + _BLUR])


def _fit_rate(is_positive: NDArray[np.bool_], exposure: Floats) -> float:
    """Return the Poisson rate that best explains which exposures gave a positive amount."""

    def loss(log_rate: float) -> float:
        means = math.exp(log_rate) * exposure
        return float(means[~is_positive].sum() - np.log(-np.expm1(-means[is_positive])).sum())

    bounds = math.log(0.5 / exposure.sum()), math.log(50 / exposure.min())
    return math.exp(minimize_scalar(loss, bounds=bounds).x)


def _fit_pooling(amounts: Floats, growth: Floats, X: pd.DataFrame) -> float:
    """Return how fast the noise in positive `amounts` `[n]` falls with their `growth`.

    The noise is what a quick regression on the features `X` leaves of their logs.
    """
    # Prediction should not wait for these imports.
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.model_selection import cross_val_predict

    logs = np.log(growth) - np.log(growth).mean()
    if len(amounts) < _MIN_POOLING_ROWS or logs @ logs < _PRIOR_WEIGHT:
        return _PRIOR_POOLING
    trees = HistGradientBoostingRegressor(max_iter=60, max_leaf_nodes=8, learning_rate=0.15)
    sizes = np.log(amounts / growth)
    features = np.column_stack([TableEncoder.fit(X, with_effects=True)(X), logs])
    residuals = sizes - cross_val_predict(trees, features, sizes, cv=3)
    log_noise = np.log(np.abs(residuals) + 1e-9)
    fitted = (_PRIOR_WEIGHT * _PRIOR_POOLING - logs @ log_noise) / (_PRIOR_WEIGHT + logs @ logs)
    return float(np.clip(fitted, 0, 0.5))
