"""Probabilistic regression on a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from torch import Tensor

from gmbtorch.data.table.columns import as_matrix
from gmbtorch.distributions.binned import BinnedDistribution
from gmbtorch.distributions.binning import Bounds
from gmbtorch.estimators.table import GeoMedEstimator, encoded
from gmbtorch.targets import Outcomes, Target
from gmbtorch.utils.docstrings import inherit_docs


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

    def predict(self, X: Any) -> NDArray[np.float64]:
        """Return the mean `[n]` of each forecast."""
        return self.summarise(X, lambda forecast: forecast.mean)

    def predict_quantiles(self, X: Any, levels: Sequence[float]) -> NDArray[np.float64]:
        """Return the quantiles `[n, len(levels)]`."""
        return self.summarise(X, lambda forecast: forecast.quantiles(levels))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> NDArray[np.float64]:
        """Return the central interval `[n, 2]` that holds `coverage` of each forecast.

        After `conformalize`, its ends are the quantiles that held that share of the conformal rows.
        """
        if "conformal_scores" not in self._predictor.adjustments:
            return self.summarise(X, lambda forecast: forecast.interval(coverage))
        # The slack absorbs rounding, so that rows tied with the level stay inside.
        tail = min(-self._conformal_level(coverage), 0.5) * (1 - 1e-5)
        return self.predict_quantiles(X, [tail, 1 - tail])

    def predict_dist(self, X: Any) -> BinnedDistribution:
        """Return the forecasts as one torch distribution of batch shape `[n]`, on the CPU."""
        return self._predictor.forecast(encoded(self, X))

    def summarise(
        self, X: Any, summary: Callable[[BinnedDistribution], Tensor]
    ) -> NDArray[np.float64]:
        """Return `summary(forecast)` `[n, ...]`, without holding every row's bins at once."""
        return self._predictor.summarise(summary, encoded(self, X)).numpy()

    def _make_target(self, y: pd.DataFrame) -> Target:
        if y.shape[1] != 1:
            raise ValueError(
                f"y must be one column, got {y.shape[1]}: for several, use "
                "GeoMedSimplexRegressor or GeoMedVectorRegressor"
            )
        return Outcomes.from_values(as_matrix(y)[:, 0], self.n_bins, self.bounds)
