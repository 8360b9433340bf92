"""Probabilistic regression on a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from torch import Tensor

from gmbtorch.data.table.columns import as_matrix
from gmbtorch.distributions.binned import BinnedDistribution
from gmbtorch.distributions.binning import Bounds
from gmbtorch.estimators.table import GeoMedEstimator
from gmbtorch.targets import Outcomes, Target


@dataclass(kw_only=True, eq=False, repr=False)
class GeoMedRegressor(RegressorMixin, GeoMedEstimator):
    """Forecasts the whole distribution of a number. See `GeoMedEstimator` for more options.

    Args:
        n_bins: About how many bins make a density.
        bounds: `(lower, upper)`, which no forecast leaves. None is unbounded, except that counts
            and amounts with a point mass at zero get the lower bound 0.
    """

    n_bins: int = 128
    bounds: Bounds = (None, None)

    def predict(self, X: Any) -> NDArray[np.float64]:
        """The mean, `[n]`."""
        return self.summarise(X, lambda law: law.mean)

    def predict_quantiles(self, X: Any, levels: Sequence[float]) -> NDArray[np.float64]:
        """The quantiles at `levels`, `[n, len(levels)]`."""
        return self.summarise(X, lambda law: law.quantiles(levels))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> NDArray[np.float64]:
        """The central interval that holds `coverage` of each forecast, `[n, 2]`.

        After `conformalize`, its quantile levels are those that held that share of its rows.
        """
        if getattr(self, "_conformal_scores", None) is None:
            return self.summarise(X, lambda law: law.interval(coverage))
        # The slack absorbs rounding, so that rows tied with the level stay inside.
        tail = min(-self._conformal_level(coverage), 0.5) * (1 - 1e-5)
        return self.predict_quantiles(X, [tail, 1 - tail])

    def predict_dist(self, X: Any) -> BinnedDistribution:
        """The forecasts as one torch distribution of batch shape `[n]`, on the CPU."""
        return self._law(self.predict_points(X))

    def summarise(
        self, X: Any, summary: Callable[[BinnedDistribution], Tensor]
    ) -> NDArray[np.float64]:
        """`summary` of the forecasts, `[n, ...]`, without holding all their bins at once."""
        return self._predict(X, lambda inputs: summary(self._law(self.ensemble_(inputs)))).numpy()

    def observed(self, y: pd.DataFrame) -> Tensor:
        """Unchecked, since a new row may lie outside the bounds that training inferred."""
        return torch.from_numpy(as_matrix(y)[:, 0])

    def _law(self, points: Tensor) -> BinnedDistribution:
        return cast(Outcomes, self.ensemble_.target).distribution(points)

    def make_target(self, y: pd.DataFrame) -> Target:
        if y.shape[1] != 1:
            raise ValueError(
                f"y must be one column, got {y.shape[1]}: for several, use "
                "GeoMedSimplexRegressor or GeoMedVectorRegressor"
            )
        return Outcomes.from_values(as_matrix(y)[:, 0], self.n_bins, self.bounds)
