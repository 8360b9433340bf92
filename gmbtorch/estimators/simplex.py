"""Regression whose target is itself a distribution."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gmbtorch.estimators.base import GeoMedEstimator
from gmbtorch.estimators.inputs import as_sample, as_table
from gmbtorch.model.targets import Distributions, Target


class GeoMedSimplexRegressor(GeoMedEstimator):
    """Predicts shares: `y` is `[n, d]` and its rows sum to 1. See `GeoMedEstimator` for options."""

    def predict(self, X: Any) -> NDArray[np.float64]:
        """`[n, d]`, with rows that sum to 1, in the order of `target_names_`."""
        shares = self._predict(X, lambda inputs: self.ensemble_(inputs)).double().numpy()
        return shares / shares.sum(axis=1, keepdims=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Minus the mean KL from `y` to the prediction, so that higher is better."""
        predicted = as_table(self.predict(X), "X")
        sample = as_sample(predicted, y, sample_weight, self.target_names_)
        target, truth = self.ensemble_.target, torch.from_numpy(sample.y)
        target.check(truth)
        divergences = target.score("kl", torch.from_numpy(sample.table.to_numpy(copy=True)), truth)
        return -float(np.average(divergences.numpy(), weights=sample.weights))

    def make_target(self, y: NDArray[np.float64]) -> tuple[Target, Tensor]:
        if y.shape[1] < 2:
            raise ValueError(
                "y must have a column for each share: for one number use GeoMedRegressor"
            )
        target, shares = Distributions(y.shape[1]), torch.from_numpy(y)
        target.check(shares)
        return target, shares
