"""Regression whose target is itself a distribution."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gmbtorch.data.table.columns import as_matrix
from gmbtorch.estimators.table import GeoMedEstimator
from gmbtorch.targets import Distributions, Target


class GeoMedSimplexRegressor(GeoMedEstimator):
    """Predicts shares: `y` is `[n, d]` and its rows sum to 1. See `GeoMedEstimator` for options."""

    def predict(self, X: Any) -> NDArray[np.float64]:
        """`[n, d]`, with rows that sum to 1, in the order of `target_names_`."""
        return self._predict_shares(X)

    def predict_radius(self, coverage: float = 0.9) -> float:
        """After `conformalize`: a new row is within this divergence with chance `coverage`."""
        return self._conformal_level(coverage)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Minus the mean KL from `y` to the prediction, so that higher is better."""
        points, truth, weights = self._predict_beside(X, y, sample_weight)
        divergences = self.ensemble_.target.score("kl", points, truth)
        return -float(np.average(divergences.numpy(), weights=weights))

    def make_target(self, y: pd.DataFrame) -> Target:
        if y.shape[1] < 2:
            raise ValueError(
                "y must have a column for each share: for one number use GeoMedRegressor"
            )
        return Distributions.from_values(as_matrix(y))
