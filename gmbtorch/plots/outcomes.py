"""Plots that check forecasts of numbers, for tables and series alike.

Each takes a frame with the `outcome_columns` of each row, and its "weight".
"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import binom

from gmbtorch.plots.style import MODEL, TRUTH, add_legend, panels, styled

_LEVELS = np.array([0.01, 0.02, 0.05, *np.arange(1, 10) / 10, 0.95, 0.98, 0.99])
_TICKS = [0.01, 0.1, 0.5, 0.9, 0.99]
_EDGE = 0.002  # The axes stretch both tails, and so cannot reach 0 or 1.


@styled
def quantile_calibration(outcomes: pd.DataFrame) -> Figure:
    """Plot the share of the values below each quantile, and the band that chance allows."""
    shares = (outcomes["weight"] / outcomes["weight"].sum()).to_numpy()
    below = shares @ (outcomes["pit"].to_numpy()[:, None] <= _LEVELS)
    n_rows = round(1 / np.square(shares).sum())
    band = (np.array(binom.interval(0.95, n_rows, _LEVELS)) / n_rows).clip(_EDGE, 1 - _EDGE)

    figure, (axes,) = panels(1, 1, height=4.2, width=5)
    axes.plot(_LEVELS, below.clip(_EDGE, 1 - _EDGE), "o-", color=MODEL, markersize=4, label="found")
    axes.fill_between(_LEVELS, *band, color="0.87", zorder=0, label="95% band if right")
    axes.plot(_LEVELS, _LEVELS, color="0.6", lw=1, ls="--", zorder=1)
    axes.set(xscale="logit", yscale="logit", xlabel="quantile level", ylabel="values below it")
    axes.set_xticks(_TICKS, map(str, _TICKS))
    axes.set_yticks(_TICKS, [f"{tick:.0%}" for tick in _TICKS])
    axes.minorticks_off()
    add_legend(figure)
    return figure


@styled
def actual_by_decile(outcomes: pd.DataFrame) -> Figure:
    """Plot the average forecast and true value in each decile of the forecast mean."""
    rows = outcomes.sort_values("mean")
    middles = (rows["weight"].cumsum() - rows["weight"] / 2) / rows["weight"].sum()
    deciles = 1 + (10 * middles).astype(int)
    shares = rows["weight"] / rows["weight"].groupby(deciles).transform("sum")
    means = rows[["mean", "y"]].mul(shares, axis=0).groupby(deciles).sum()
    errors = ((shares * (rows["y"] - rows["mean"])) ** 2).groupby(deciles).sum() ** 0.5

    figure, (axes,) = panels(1, 1, height=3.6, width=7)
    axes.plot(means["mean"], "o-", color=MODEL, markersize=4, label="forecast")
    axes.errorbar(means.index, means["y"], 2 * errors, fmt="o", color=TRUTH, ms=4, label="actual")
    axes.set(xticks=means.index, xlabel="decile of the forecast mean", ylabel="average")
    add_legend(figure)
    return figure
