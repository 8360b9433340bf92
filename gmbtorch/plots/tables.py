"""Plots of a table estimator's forecasts, beside the truth."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gmbtorch.data.table.inputs import Sample
from gmbtorch.estimators.table import (
    GeoMedEstimator,
    adjusted_points,
    encoded,
    outcome_frame,
    read_sample,
)
from gmbtorch.plots.outcomes import quantile_calibration
from gmbtorch.plots.style import (
    MODEL,
    TRUTH,
    add_legend,
    against_diagonal,
    panels,
    styled,
)

_MAX_ROWS, _MAX_DOTS, _MAX_NAMES = 20_000, 1000, 12
_INTERVALS, _PANELS = 40, 6


@styled
def calibration(
    model: GeoMedEstimator,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    exposure: Any = None,
    censored: Any = None,
) -> Figure:
    """Plot stated against observed frequencies; for vectors, predicted against true values."""
    rows = read_sample(model, X, y, sample_weight, censored=censored, exposure=exposure)
    rows, target = _some(rows, _MAX_ROWS), model.predictor_.target
    if target.is_ordered:
        return quantile_calibration(outcome_frame(model, rows))
    pair = adjusted_points(model, rows.X), target.encode(target.read(rows.y))
    stated, truth = (tensor.double().numpy().ravel() for tensor in pair)
    if not target.is_density:
        return against_diagonal(stated[:_MAX_DOTS], truth[:_MAX_DOTS], "predicted", "true", ".")
    weights, tenths = rows.weights.repeat(target.d), (10 * stated // stated.max()).astype(int)
    totals, *sums = (np.bincount(tenths, weights * values) for values in (1, stated, truth))
    stated, truth = (values[totals > 0] / totals[totals > 0] for values in sums)
    return against_diagonal(stated, truth, "stated probability", "observed share")


@styled
def examples(
    model: GeoMedEstimator, X: Any, y: Any, *, exposure: Any = None, censored: Any = None
) -> Figure:
    """Plot the forecasts of a few random rows, with their true values."""
    rows = read_sample(model, X, y, censored=censored, exposure=exposure)
    target = model.predictor_.target
    if target.is_ordered:
        return _intervals(model, _some(rows, _INTERVALS))
    rows, names = _some(rows, _PANELS), target.column_names(model.target_names_)
    stated = target.decode(adjusted_points(model, rows.X)).numpy()
    truth = target.decode(target.encode(target.read(rows.y))).numpy()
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


def _intervals(model: GeoMedEstimator, rows: Sample) -> Figure:
    target, levels = model.predictor_.target, [0.05, 0.25, 0.5, 0.75, 0.95]
    forecast = model.predictor_.forecast(encoded(model, rows.X, rows.exposure))
    quantiles = forecast.quantiles(levels).numpy()
    order, places = quantiles[:, 2].argsort(), np.arange(len(quantiles))
    least, lower, _, upper, most = quantiles[order].T
    figure, (axes,) = panels(1, 1, height=3.6)
    axes.vlines(places, least, most, color=MODEL, alpha=0.3, lw=6, label="90%")
    axes.vlines(places, lower, upper, color=MODEL, alpha=0.7, lw=6, label="50%")
    y = target.read(rows.y).numpy()[order]
    is_bound = np.zeros(len(y), bool) if rows.censored is None else rows.censored[order]
    axes.plot(places[~is_bound], y[~is_bound], ".", color=TRUTH, label="truth")
    if is_bound.any():
        axes.plot(places[is_bound], y[is_bound], "^", color=TRUTH, ms=4, label="at least")
    axes.set(xticks=[], xlabel="rows, in order of their median", ylabel=model.target_names_[0])
    add_legend(figure)
    return figure


def _some(rows: Sample, count: int) -> Sample:
    return rows.take(np.random.default_rng(0).permutation(len(rows.y))[:count])
