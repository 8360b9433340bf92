"""Plots of a table estimator's forecasts, beside the truth."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gmbtorch.data.table.inputs import Sample
from gmbtorch.estimators.classifier import GeoMedClassifier
from gmbtorch.estimators.regressor import GeoMedRegressor
from gmbtorch.estimators.table import GeoMedEstimator
from gmbtorch.plots.style import (
    MODEL,
    TRUTH,
    add_legend,
    against_diagonal,
    panels,
    quantile_calibration,
    styled,
)

_MAX_ROWS, _MAX_DOTS, _MAX_NAMES = 20_000, 1000, 12
_INTERVALS, _PANELS = 40, 6


@styled
def calibration(model: GeoMedEstimator, X: Any, y: Any) -> Figure:
    """Stated against observed frequencies; for vectors, predicted against true values."""
    rows, target = _some(model, X, y, _MAX_ROWS), model.ensemble_.target
    if isinstance(model, GeoMedRegressor):
        levels = np.arange(1, 20) / 20
        quantiles = model.predict_quantiles(rows.X, levels.tolist())
        return quantile_calibration(levels, quantiles, model.observed(rows.y).numpy())
    stated = model.predict_points(rows.X).double().numpy().ravel()
    truth = target.encode(model.observed(rows.y)).double().numpy().ravel()
    if not target.is_density:
        return against_diagonal(stated[:_MAX_DOTS], truth[:_MAX_DOTS], "predicted", "true", ".")
    tenths = 10 * stated // stated.max()
    means = pd.DataFrame({"stated": stated, "truth": truth}).groupby(tenths).mean()
    return against_diagonal(means["stated"], means["truth"], "stated probability", "observed share")


@styled
def examples(model: GeoMedEstimator, X: Any, y: Any) -> Figure:
    """The forecasts for a few random rows."""
    if isinstance(model, GeoMedRegressor):
        return _intervals(model, _some(model, X, y, _INTERVALS))
    rows = _some(model, X, y, _PANELS)
    truth = model.observed(rows.y)
    if isinstance(model, GeoMedClassifier):
        names, stated = list(map(str, model.classes_)), model.predict_proba(rows.X)
        truth = model.ensemble_.target.encode(truth)
    else:
        names, stated = model.target_names_, model.predict(rows.X)
    figure, all_axes = panels(2, _PANELS // 2, height=5)
    places, every = np.arange(len(names)), -(-len(names) // _MAX_NAMES)
    for axes, row, forecast, values in zip(all_axes, rows.X.index, stated, truth, strict=False):
        axes.bar(places, forecast, color=MODEL, alpha=0.6, label="forecast")
        axes.plot(places, values, ".", color=TRUTH, label="truth")
        axes.set_xticks(
            places[::every],
            [name[:16] for name in names[::every]],
            rotation=90 * (len(names[0]) > 2),
        )
        axes.set_title(f"row {row}")
    for axes in all_axes[len(stated) :]:
        axes.remove()
    add_legend(figure)
    return figure


def _intervals(model: GeoMedRegressor, rows: Sample) -> Figure:
    quantiles = model.predict_quantiles(rows.X, [0.05, 0.25, 0.5, 0.75, 0.95])
    order, places = quantiles[:, 2].argsort(), np.arange(len(quantiles))
    least, lower, _, upper, most = quantiles[order].T
    figure, (axes,) = panels(1, 1, height=3.6)
    axes.vlines(places, least, most, color=MODEL, alpha=0.3, lw=6, label="90%")
    axes.vlines(places, lower, upper, color=MODEL, alpha=0.7, lw=6, label="50%")
    axes.plot(places, model.observed(rows.y).numpy()[order], ".", color=TRUTH, label="truth")
    axes.set(xticks=[], xlabel="rows, in order of their median", ylabel=model.target_names_[0])
    add_legend(figure)
    return figure


def _some(model: GeoMedEstimator, X: Any, y: Any, count: int) -> Sample:
    rows = model.sample(X, y)
    return rows.take(np.random.default_rng(0).permutation(len(rows.y))[:count])
