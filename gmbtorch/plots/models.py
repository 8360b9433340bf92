"""Plots for any kind of model."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gmbtorch.estimators.base import BoostedEstimator
from gmbtorch.plots.style import MODEL, TRUTH, panels, styled

_MAX_BARS = 20
_PROGRESS = {
    "mean_divergence": "member's mean divergence",
    "product_bound": "product bound",
    "effective_rows": "effective rows",
    "validation_score": "validation score",
}


@styled
def progress(model: BoostedEstimator) -> Figure:
    """Plot the main columns of the model's `history_` by round."""
    history = model.history_.set_index("round")[list(_PROGRESS)].dropna(axis=1, how="all")
    figure, all_axes = panels(1, history.shape[1], height=2.6)
    for axes, name in zip(all_axes, history.columns, strict=True):
        axes.plot(history[name].astype(float), "o-", color=MODEL, markersize=4)
        axes.set(title=_PROGRESS[name], xlabel="round")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    return figure


@styled
def importance(rises: pd.Series) -> Figure:
    """Plot the greatest results of `permutation_importance` or `covariate_importance`.

    The bars show two standard errors.
    """
    top = rises.nlargest(_MAX_BARS)[::-1]
    figure, (axes,) = panels(1, 1, height=0.9 + 0.25 * len(top), width=7)
    errors = [2 * rises.attrs.get("standard_errors", {}).get(name, 0) for name in top.index]
    labels = [str(name)[:40] for name in top.index]
    axes.barh(range(len(top)), top, xerr=errors, color=MODEL, ecolor=TRUTH, tick_label=labels)
    axes.set_xlabel(f"rise in the score ({rises.name}) when shuffled")
    return figure
