"""Target encoding for columns with too many levels to one-hot encode, such as product codes.

A level's effect is the mean of its rows' targets, shrunk towards zero if they are few. A training
row must not see its own target in that mean. So the rows are put in a random order, and each gets
the effect from the rows before it, as in CatBoost's ordered statistics.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from gmbtorch.data.table.levels import LevelIndex, factorize_levels, level_names

Floats = NDArray[np.float64]

_MIN_INFORMED_ROWS = 20


@dataclass
class LevelEffects:
    """The features of each level: its effect on each of m targets, and how reliable those are.

    Attributes:
        levels: The names of the L levels.
        features: `[L, m + 1]`. An unseen level has zeros.
    """

    levels: list[str]
    features: list[list[float]]

    @classmethod
    def fit(
        cls, column: pd.Series, targets: Floats, weights: Floats, turns: NDArray[np.intp]
    ) -> tuple[Self, Floats] | None:
        """Return the effects and the training rows' features, or None if levels hardly repeat.

        Args:
            column: The training rows' levels.
            targets: `[n, m]`, centred.
            weights: `[n]`.
            turns: `[n]`. A row only sees the rows that have an earlier turn.
        """
        codes, values = factorize_levels(column)
        codes, weights = codes % (len(values) + 1), weights / weights.mean()  # Missing comes last.
        terms = pd.DataFrame(np.column_stack([weights, weights[:, None] * targets]))
        by_turn = terms.groupby([codes, turns]).sum()
        earlier = by_turn.groupby(level=0).cumsum() - by_turn
        earlier_sums = earlier.reindex(pd.MultiIndex.from_arrays([codes, turns])).to_numpy()
        if np.count_nonzero(earlier_sums[:, 0]) < _MIN_INFORMED_ROWS:
            return None

        sums = terms.groupby(codes).sum().to_numpy()
        between, within = _variances(sums, weights @ targets**2, len(codes))

        def features(sums: Floats) -> Floats:
            counts, totals = sums[:, :1], sums[:, 1:]
            precision = between / (counts * between + within)
            return np.hstack([precision * totals / np.sqrt(between), precision[:, :1] * counts])

        training, final = features(earlier_sums), features(sums)
        final[:, -1] = final[:, -1].clip(max=training[:, -1].max())  # No network saw more.
        names = [*level_names(values), ""][: len(sums)]
        return cls(names, final.round(5).tolist()), training

    def __call__(self, positions: Tensor) -> Tensor:
        """Return the features `[n, m + 1]` of the levels at `positions` `[n]` in the `index`."""
        return torch.from_numpy(self._table)[positions]

    @cached_property
    def index(self) -> LevelIndex:
        return LevelIndex(self.levels)

    @cached_property
    def _table(self) -> NDArray[np.float32]:
        # An unseen level's position is -1.
        return np.pad(self.features, ((0, 1), (0, 0))).astype(np.float32)


def ridge_residuals(features: NDArray[np.floating], targets: Floats, weights: Floats) -> Floats:
    """Return what a ridge regression on the features leaves of the `targets` `[n, m]`."""
    from sklearn.linear_model import Ridge  # Prediction should not wait for this import.

    features = features if features.size else np.zeros((len(targets), 1))
    ridge = Ridge().fit(features, targets, weights / weights.mean())
    return targets - ridge.predict(features).reshape(targets.shape)


def _variances(sums: Floats, squares: Floats, n_rows: int) -> tuple[Floats, Floats]:
    """Estimate the variances `[m]` between and within levels, by a one-way analysis of variance."""
    counts, explained = sums[:, 0], (sums[:, 1:] ** 2 / sums[:, :1]).sum(0)
    floor = 1e-4 * squares / n_rows + 1e-30
    within = np.maximum((squares - explained) / (n_rows - len(sums)), floor)
    between = (explained - len(sums) * within) / (n_rows - counts @ counts / n_rows)
    return np.maximum(between, floor), within
