"""What the targets for outcomes over an exposure have in common."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from gmbtorch.data.observations import Observations
from gmbtorch.distributions.base import PredictiveDistribution
from gmbtorch.distributions.binned import BinnedDistribution
from gmbtorch.distributions.scores import expected_outcomes
from gmbtorch.maths.outliers import winsorise
from gmbtorch.targets.base import PROBABILITY_FLOOR, one_hot, refuse_rows
from gmbtorch.targets.outcomes import MISSING_EXPOSURE, Outcomes

MAX_BALANCE = 3.0  # Balancing multiplies or divides by no more than this.
_EM_STEPS = 6


class OverExposure(Outcomes):
    """Outcomes that build up over an exposure, such as a policy's claims over its years.

    A point describes one `unit` of exposure. No learner sees a row's own exposure, which only
    enters when the point is decoded. So a forecast's mean is exactly in proportion to it.
    `y` is packed `Observations` `[n, 3]`.

    Args:
        unit: The exposure that a point describes, which is typical of the training rows.
        outcomes: The arguments of `Outcomes`.
    """

    needs_exposure = True

    def __init__(self, unit: float, **outcomes: Any) -> None:
        super().__init__(**outcomes)
        self.unit = unit

    @abstractmethod
    def over(self, per_unit: BinnedDistribution, units: Tensor) -> PredictiveDistribution:
        """Return the forecasts over this many `units` `[n]`, from the points' distributions."""

    def distribution(self, points: Tensor, exposure: Tensor | None = None) -> Any:
        """Return the forecasts that `points` `[n, K]` stand for, over this `exposure` `[n]`."""
        return self.over(self.binned(points), self.units(exposure).to(points.device))

    def units(self, exposure: Tensor | None) -> Tensor:
        """Return the `exposure` `[n]` as multiples of the `unit`."""
        if exposure is None:
            raise ValueError(MISSING_EXPOSURE)
        return exposure.double() / self.unit

    def per_unit(self, values: Tensor, y: Tensor) -> Tensor:
        return values / self.units(Observations.unpack(y).exposure)

    def encode(self, y: Tensor) -> Tensor:
        """Return the bins `[n, d]` of the values per unit. They only hint at the true points."""
        return one_hot(self.locate(self.per_unit(y[:, 0], y)), self.d)

    def check(self, y: Tensor) -> None:
        values, _, exposure = Observations.unpack(y)
        units = self.units(exposure)
        refuse_rows(~(units.isfinite() & (units > 0)), y[:, 2], "exposure must be positive")
        check_amounts(values)

    def selection_score(self, points: Tensor, y: Tensor) -> Tensor:
        return self.score("log", points, y)

    def project(self, cdf: Callable[[Tensor], Tensor]) -> Tensor:
        raise ValueError("a learner with predict_cdf cannot be fitted with an exposure")

    def fit_balance(self, points: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        """Return the `factors` of `rebalance` at which the forecasts add up to the rows' total."""
        values, is_censored, exposure = Observations.unpack(y)
        factors = torch.stack([self._fit_frequency(points, y, weights), weights.new_ones(())])
        for _ in range(_EM_STEPS if self.is_censored(y).any() else 2):
            forecast = self.distribution(self.rebalance(points, factors), exposure)
            total = weights @ winsorise(expected_outcomes(forecast, values, is_censored))
            factors[1] *= total / (weights @ forecast.mean)
            factors = factors.clamp(1 / MAX_BALANCE, MAX_BALANCE)
        return factors

    def rebalance(self, points: Tensor, factors: Tensor) -> Tensor:
        """Multiply how often the outcome is positive, and its size, by the two `factors`."""
        means = self.bin_means(points.device)
        # Each bin's mass goes to the two bins around its new mean, in shares that keep that mean.
        passed = ((factors[1] * means[:, None] - means[:-1]) / means.diff()).clamp(0, 1)
        passed = passed.where(means[:-1] > 0, means[:, None] > 0)  # Nothing else becomes zero.
        moves = -pad(pad(passed, (1, 0), value=1), (0, 1)).diff()
        return points @ moves.to(points.dtype) + PROBABILITY_FLOOR

    def config(self) -> dict[str, Any]:
        return super().config() | {"unit": self.unit}

    def _fit_frequency(self, points: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        """Return the first of the `factors`. It is 1 unless the points have a mass at zero."""
        return weights.new_ones(())


def check_amounts(values: Tensor) -> None:
    """Raise unless the `values` `[n]` could have built up over an exposure."""
    is_valid = values.isfinite() & (values >= 0)
    refuse_rows(~is_valid, values, "with an exposure, y must be finite and not negative")
