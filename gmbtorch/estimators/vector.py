"""Regression of vectors on a table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from gmbtorch.data.table.columns import as_matrix
from gmbtorch.estimators.table import GeoMedEstimator
from gmbtorch.targets import Target, Vectors
from gmbtorch.utils.docstrings import inherit_docs


@inherit_docs
@dataclass(kw_only=True, eq=False, repr=False)
class GeoMedVectorRegressor(RegressorMixin, GeoMedEstimator, kind=Vectors.kind):
    """Predicts several numbers at once: `y` is `[n, d]`.

    Examples:
        >>> from gmbtorch.datasets import wine
        >>> X, y = wine().iloc[:, 2:], wine().iloc[:, :2]
        >>> GeoMedVectorRegressor(preset="fast").fit(X[::2], y[::2]).predict(X[1::2]).shape
        (89, 2)

    Args:
        standardize: Measure distances, and so epsilon and every radius, in each column's
            standard deviations. Otherwise they are in the units of `y`.
    """

    standardize: bool = True

    def predict_members(self, X: Any) -> NDArray[np.float64]:
        """Return each member's prediction `[n, T, d]`, in the units of `y`."""
        points = torch.from_numpy(super().predict_members(X))
        return self.ensemble_.target.decode(points).numpy()

    def predict_radius(self, coverage: float = 0.9) -> float:
        """Return the divergence within which a new row lies with probability `coverage`.

        Call `conformalize` first.
        """
        return self._conformal_level(coverage)

    def _make_target(self, y: pd.DataFrame) -> Target:
        return Vectors.from_values(as_matrix(y), self.standardize)
