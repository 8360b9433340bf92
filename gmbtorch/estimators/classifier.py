"""Classification on a table."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from gmbtorch.data.table.levels import factorize_levels, find_levels, level_names
from gmbtorch.estimators.table import GeoMedEstimator, read_sample
from gmbtorch.targets import Labels, Target
from gmbtorch.utils.docstrings import inherit_docs


@inherit_docs
@dataclass(kw_only=True, eq=False, repr=False)
class GeoMedClassifier(ClassifierMixin, GeoMedEstimator, kind=Labels.kind):
    """Predicts the probability of each class. A label is text, an integer or a boolean.

    Examples:
        >>> from gmbtorch.datasets import wine
        >>> X = wine()
        >>> y = X.pop("target")
        >>> GeoMedClassifier(preset="fast").fit(X[::2], y[::2]).predict_proba(X[1::2]).shape
        (89, 3)
    """

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, in sorted order."""
        return np.array(cast(Labels, self.ensemble_.target).classes)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the probabilities `[n, classes]` of `classes_`; for "vote", shares of the vote."""
        return super().predict(X)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the likeliest class `[n]`."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy. Labels match whatever their type, case or spacing."""
        rows = read_sample(self, X, y, sample_weight)
        truth = find_levels(rows.y.iloc[:, 0], self.classes_.tolist())
        is_right = self.predict_proba(rows.X).argmax(axis=1) == truth
        return float(np.average(is_right, weights=rows.weights))

    def staged_predict_proba(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """Yield `predict_proba(X)` for each of the `stages`."""
        return (stage.predict_proba(X) for stage in self.stages())

    def predict_set(self, X: Any, coverage: float = 0.9) -> NDArray[np.bool_]:
        """Return masks `[n, classes]` that hold the true class with probability `coverage`.

        Call `conformalize` first.
        """
        least_probability = -self._conformal_level(coverage)
        # The slack absorbs rounding, so that rows tied with the level stay inside.
        return self.predict_proba(X) >= least_probability * (1 - 1e-5)

    def _make_target(self, y: pd.DataFrame) -> Target:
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


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_) and float(value).is_integer()
