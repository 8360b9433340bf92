"""Classification on a table."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from torch import Tensor

from gmbtorch.data.table.levels import factorize_levels, find_levels, level_names
from gmbtorch.estimators.table import GeoMedEstimator
from gmbtorch.targets import Labels, Target


@dataclass(kw_only=True, eq=False, repr=False)
class GeoMedClassifier(ClassifierMixin, GeoMedEstimator):
    """Predicts a class, which is text, an integer or a boolean. Options: `GeoMedEstimator`."""

    @property
    def classes_(self) -> NDArray[Any]:
        return np.array(cast(Labels, self.ensemble_.target).classes)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """`[n, classes]`, in the order of `classes_`. For "vote" these are shares of the vote."""
        return self._predict_shares(X)

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest class, `[n]`."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose class is predicted, however `y` spells it."""
        rows = self.sample(X, y, sample_weight)
        truth = find_levels(rows.y.iloc[:, 0], self.classes_.tolist())
        is_right = self.predict_proba(rows.X).argmax(axis=1) == truth
        return float(np.average(is_right, weights=rows.weights))

    def staged_predict_proba(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """`predict_proba` of each of the `stages`."""
        return (stage.predict_proba(X) for stage in self.stages())

    def predict_set(self, X: Any, coverage: float = 0.9) -> NDArray[np.bool_]:
        """After `conformalize`: sets `[n, classes]` that hold the class with chance `coverage`."""
        least_probability = -self._conformal_level(coverage)
        # The slack absorbs rounding, so that rows tied with the level stay inside.
        return self.predict_proba(X) >= least_probability * (1 - 1e-5)

    def make_target(self, y: pd.DataFrame) -> Target:
        if y.shape[1] != 1:
            raise ValueError(f"y must be one column of labels, got {y.shape[1]}")
        labels = y.iloc[:, 0]
        _, levels = factorize_levels(labels)
        values = levels.tolist()
        if odd := [v for v in values if not (isinstance(v, str) or _is_whole(v))]:
            raise ValueError(
                f"labels must be text, integers or booleans, not continuous: got {odd[0]!r}"
            )
        if len({isinstance(value, str) for value in values}) > 1:
            raise ValueError("labels must not mix text and numbers")
        if merged := set(level_names(pd.Index(labels.unique()))) - set(level_names(levels)):
            warnings.warn(
                f"label {min(merged)!r} is one class with its other spellings", stacklevel=2
            )
        classes = np.array(sorted(values)).tolist()
        return Labels(len(classes), classes)

    def convert_y(self, y: pd.DataFrame, target: Target) -> Tensor:
        labels = y.iloc[:, 0]
        positions = find_levels(labels, cast(Labels, target).classes)
        if unknown := labels[positions < 0].drop_duplicates().tolist():
            raise ValueError(f"y has classes that the model was not trained on: {unknown[:5]}")
        return torch.from_numpy(positions)


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_) and float(value).is_integer()
