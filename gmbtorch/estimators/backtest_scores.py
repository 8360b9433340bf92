"""The scores of a backtest, as weighted means of a term for each row."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from gmbtorch.distributions.base import check_levels
from gmbtorch.distributions.scores import is_inside, pinball_loss

DECILES = [tenths / 10 for tenths in range(1, 10)]


class Scorer(NamedTuple):
    """Scores forecasts at the user's levels.

    Attributes:
        chosen: The quantiles' levels, each of which gets a service level. None is the deciles.
    """

    chosen: list[float] | None

    @classmethod
    def at(cls, quantiles: Sequence[float] | None) -> "Scorer":
        if quantiles is None:
            return cls(None)
        check_levels(quantiles)
        if not (levels := np.unique(np.array(quantiles, dtype=float)).tolist()) or {0, 1} & {
            *levels
        }:
            raise ValueError(f"quantiles must be levels above 0 and below 1, got {quantiles}")
        return cls(levels)

    @property
    def levels(self) -> list[float]:
        """The levels to forecast: the chosen ones, and those of MASE and the 80% coverage."""
        return sorted({0.1, 0.5, 0.9, *(self.chosen or DECILES)})

    def terms(self, table: Tensor, y: Tensor, scales: Tensor) -> pd.DataFrame:
        """Return each row's part in the scores. It is NaN where `y` is unknown.

        Args:
            table: `[windows, horizon, 1 + Q]`, the mean and the quantiles at the `levels`.
            y: `[windows, horizon]`.
            scales: `[windows]`, what MASE divides by. A window whose scale is 0 is left out of it.
        """

        def at(*levels: float) -> Tensor:
            return table[..., [1 + self.levels.index(level) for level in levels]]

        def known(is_true: Tensor) -> Tensor:
            return y.where(y.isnan(), is_true)

        scored, errors = self.chosen or DECILES, table[..., 0] - y
        terms = {
            "size": y.abs(),
            "WQL": 2 * pinball_loss(at(*scored), scored, y),
            "MASE": (y - at(0.5)[..., 0]).abs() / scales.where(scales > 0, np.nan)[:, None],
            "80% coverage": known(is_inside(at(0.1, 0.9), y)),
            "bias": errors,
            "relative bias": errors,
            "RMSE": errors.square(),
        }
        for lower in self.chosen or []:
            if lower < 0.5 and (upper := round(1 - lower, 12)) in scored:
                terms[f"{100 * (upper - lower):g}% coverage"] = known(
                    is_inside(at(lower, upper), y)
                )
        for level in self.chosen or []:
            terms[f"service level q{level}"] = known(y <= at(level)[..., 0])
        return pd.DataFrame({name: term.flatten().numpy() for name, term in terms.items()})


def scores_by(terms: pd.DataFrame, weights: pd.Series, groups: Any) -> pd.DataFrame:
    """Return the scores of each group of the rows. `groups` is as in `DataFrame.groupby`."""

    def weighted_sums(values: pd.DataFrame) -> pd.DataFrame:
        return values.mul(weights, axis=0).groupby(groups, dropna=False, observed=True).sum()

    means = weighted_sums(terms) / weighted_sums(terms.notna())
    sizes = means.pop("size")
    relative = {name: means[name] / sizes.where(sizes > 0) for name in ("WQL", "relative bias")}
    return means.assign(**relative, RMSE=means["RMSE"] ** 0.5)


def service_reached(stock: pd.DataFrame, demand: pd.Series, weights: pd.Series) -> pd.DataFrame:
    """Return, for each column of `stock`, how well holding that much would have met the demand."""
    surplus, shares = stock.sub(demand, axis=0), weights / weights.sum()
    return pd.DataFrame(
        {
            "service level": shares @ (surplus >= 0).astype(float),
            "fill rate": 1 + shares @ surplus.clip(upper=0) / (shares @ demand.abs()),
            "left over": shares @ surplus.clip(lower=0),
        }
    )
