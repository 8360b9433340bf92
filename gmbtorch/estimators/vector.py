"""Regression of vectors on a table."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from gmbtorch.data.table.columns import as_matrix
from gmbtorch.estimators.table import GeoMedEstimator
from gmbtorch.targets import Target, Vectors


@dataclass(kw_only=True, eq=False, repr=False)
class GeoMedVectorRegressor(RegressorMixin, GeoMedEstimator):
    """Predicts a point of R^d. See `GeoMedEstimator` for more options.

    Args:
        standardize: Measure distances, and so epsilon and every radius, in each column's
            standard deviations. Otherwise they are in the units of `y`.
    """

    standardize: bool = True

    def predict(self, X: Any) -> NDArray[np.float64]:
        """`[n, d]`, in the order of `target_names_`."""
        points = self.predict_points(X)
        return cast(Vectors, self.ensemble_.target).decode(points).numpy()

    def predict_members(self, X: Any) -> NDArray[np.float64]:
        """Each member's prediction, `[n, T, d]`, in the units of `y`."""
        points = torch.from_numpy(super().predict_members(X))
        return cast(Vectors, self.ensemble_.target).decode(points).numpy()

    def predict_radius(self, coverage: float = 0.9) -> float:
        """After `conformalize`: a new row is within this divergence with chance `coverage`."""
        return self._conformal_level(coverage)

    def make_target(self, y: pd.DataFrame) -> Target:
        return Vectors.from_values(as_matrix(y), self.standardize)
