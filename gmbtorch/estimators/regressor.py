"""Probabilistic regression on a table."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from torch import Tensor

from gmbtorch.data.table.columns import as_matrix
from gmbtorch.data.table.inputs import Sample
from gmbtorch.data.table.markers import mask_markers
from gmbtorch.distributions.amounts import AmountDistribution
from gmbtorch.distributions.binned import BinnedDistribution
from gmbtorch.distributions.binning import Bounds, check_bounds
from gmbtorch.distributions.counts import CountDistribution
from gmbtorch.estimators.table import GeoMedEstimator, adjusted_points, encoded, read_sample
from gmbtorch.estimators.table_task import read_truth
from gmbtorch.targets import Amounts, Counts, Outcomes, Target
from gmbtorch.targets.counts import are_counts
from gmbtorch.targets.exposure import check_amounts
from gmbtorch.utils.checks import check_integer
from gmbtorch.utils.docstrings import inherit_docs

Forecast = BinnedDistribution | CountDistribution | AmountDistribution

_NO_BOUNDS = (-math.inf, math.inf), (0, math.inf)


@inherit_docs
@dataclass(kw_only=True, eq=False, repr=False)
class GeoMedRegressor(RegressorMixin, GeoMedEstimator, kind=Outcomes.kind):
    """Forecasts the whole distribution of a number.

    Examples:
        >>> from gmbtorch.datasets import diabetes
        >>> X = diabetes()
        >>> y = X.pop("progression")
        >>> GeoMedRegressor(preset="fast").fit(X[:400], y[:400]).predict_interval(X[400:]).shape
        (42, 2)

    Args:
        n_bins: About how many bins make a density.
        bounds: `(lower, upper)`, which no forecast leaves. None is unbounded, except that counts,
            and amounts that are skewed or have a point mass at zero, get the lower bound 0.
    """

    n_bins: int = 128
    bounds: Bounds = (None, None)

    def predict(self, X: Any, exposure: Any = None) -> NDArray[np.float64]:
        """Return the mean `[n]` of each forecast.

        A model that was fitted with an `exposure` needs one here, and in every method that gives a
        forecast or a score: a number for each row, or one for all.
        """
        return self.summarise(X, lambda forecast: forecast.mean, exposure)

    def predict_quantiles(
        self, X: Any, levels: Sequence[float], exposure: Any = None
    ) -> NDArray[np.float64]:
        """Return the quantiles `[n, len(levels)]`."""
        return self.summarise(X, lambda forecast: forecast.quantiles(levels), exposure)

    def predict_interval(
        self, X: Any, coverage: float = 0.9, exposure: Any = None
    ) -> NDArray[np.float64]:
        """Return the central interval `[n, 2]` that holds `coverage` of each forecast.

        After `conformalize`, its ends are the quantiles that held that share of the conformal rows.
        """
        if "conformal_scores" not in self._predictor.adjustments:
            return self.summarise(X, lambda forecast: forecast.interval(coverage), exposure)
        # The slack absorbs rounding, so that rows tied with the level stay inside.
        tail = min(-self._conformal_level(coverage), 0.5) * (1 - 1e-5)
        return self.predict_quantiles(X, [tail, 1 - tail], exposure)

    def predict_dist(self, X: Any, exposure: Any = None) -> Forecast:
        """Return the forecasts as one torch distribution of batch shape `[n]`, on the CPU."""
        return self._predictor.forecast(encoded(self, X, exposure))

    def staged_predict(self, X: Any, exposure: Any = None) -> Iterator[NDArray[np.float64]]:
        """Yield `predict(X, exposure)` for each of the `stages`."""
        return (stage.predict(X, exposure) for stage in self.stages())

    def summarise(
        self, X: Any, summary: Callable[[Forecast], Tensor], exposure: Any = None
    ) -> NDArray[np.float64]:
        """Return `summary(forecast)` `[n, ...]`, without holding every row's bins at once."""
        return self._predictor.summarise(summary, encoded(self, X, exposure)).numpy()

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        exposure: Any = None,
        censored: Any = None,
    ) -> float:
        """Return the R² of the means. With flags for `censored`, return the mean log likelihood.

        A model that was fitted on censored rows needs those flags, or `censored=False`.
        """
        from sklearn.metrics import r2_score  # Prediction should not wait for this import.

        rows = read_sample(self, X, y, sample_weight, censored=censored, exposure=exposure)
        target = self.predictor_.target
        if rows.censored is None:
            means = self.predict(rows.X, rows.exposure)
            return float(r2_score(target.read(rows.y), means, sample_weight=rows.weights))
        scores = target.score("log", adjusted_points(self, rows.X), read_truth(target, rows))
        return -float(np.average(scores.numpy(), weights=rows.weights))

    def _target_for(self, rows: Sample) -> Target:
        if rows.exposure is None and rows.censored is None:
            return self._make_target(rows.y)
        values = _one_column(rows.y)
        if rows.exposure is None:
            return Outcomes.from_values(values, self.n_bins, self.bounds, censored=rows.censored)

        check_amounts(torch.from_numpy(values))
        check_integer("n_bins", self.n_bins, least=3)
        if check_bounds(self.bounds, values.min(), values.max()) not in _NO_BOUNDS:
            raise ValueError(
                f"y grows with its exposure, so it cannot have the bounds {self.bounds}"
            )
        censored = np.zeros(len(values), bool) if rows.censored is None else rows.censored
        if not values.any():
            raise ValueError("y is zero in every row, so there is no rate to learn")
        if are_counts(values):
            return Counts.from_counts(values, rows.exposure, self.n_bins)
        X = mask_markers(rows.X, self._missing_markers())
        return Amounts.from_amounts(values, censored, rows.exposure, self.n_bins, X)

    def _make_target(self, y: pd.DataFrame) -> Target:
        return Outcomes.from_values(_one_column(y), self.n_bins, self.bounds)


def _one_column(y: pd.DataFrame) -> NDArray[np.float64]:
    if y.shape[1] != 1:
        raise ValueError(
            f"y must be one column, got {y.shape[1]}: for several, use "
            "GeoMedSimplexRegressor or GeoMedVectorRegressor"
        )
    return as_matrix(y)[:, 0]
