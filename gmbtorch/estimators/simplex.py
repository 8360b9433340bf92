"""Regression whose target is itself a distribution."""

import pandas as pd

from gmbtorch.data.table.columns import as_matrix
from gmbtorch.estimators.table import GeoMedEstimator
from gmbtorch.targets import Distributions, Target
from gmbtorch.utils.docstrings import inherit_docs


@inherit_docs
class GeoMedSimplexRegressor(GeoMedEstimator, kind=Distributions.kind):
    """Predicts shares: `y` is `[n, d]`, and its rows sum to 1. `score` is minus the mean KL.

    Examples:
        >>> from gmbtorch.datasets import queue
        >>> X, shares = queue(300).iloc[:, :5], queue(300).iloc[:, 5:]
        >>> GeoMedSimplexRegressor(preset="fast").fit(X[:250], shares[:250]).predict(X[250:]).shape
        (50, 32)
    """

    def predict_radius(self, coverage: float = 0.9) -> float:
        """Return the divergence within which a new row lies with probability `coverage`.

        Call `conformalize` first.
        """
        return self._conformal_level(coverage)

    def _make_target(self, y: pd.DataFrame) -> Target:
        if y.shape[1] < 2:
            raise ValueError(
                "y must have a column for each share: for one number use GeoMedRegressor"
            )
        return Distributions.from_values(as_matrix(y))
