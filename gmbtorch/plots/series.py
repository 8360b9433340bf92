"""Plots of a forecaster's forecasts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gmbtorch.data.table.inputs import as_table, with_names_matched
from gmbtorch.data.table.levels import find_levels
from gmbtorch.estimators.backtest import Backtest
from gmbtorch.estimators.forecaster import GeoMedForecaster
from gmbtorch.plots.outcomes import quantile_calibration
from gmbtorch.plots.style import MODEL, TRUTH, add_legend, panels, styled

_INTERVALS = {"95%": (0.025, 0.975), "80%": (0.1, 0.9), "50%": (0.25, 0.75)}
_MAX_SERIES = 4


@styled
def fan_chart(
    model: GeoMedForecaster,
    history: Any,
    future: Any = None,
    ids: Sequence[Any] | None = None,
    n_past: int | None = None,
    truth: Any = None,
) -> Figure:
    """Plot each series' last values, and its forecast's median and 50%, 80% and 95% intervals.

    Args:
        model: A fitted forecaster.
        history: The series so far, as in `predict`.
        future: The future covariates, as in `predict`.
        ids: The series to draw, which may be new ones of `future`; by default the first four.
        n_past: How many past rows to draw; by default three horizons.
        truth: A frame like `history`, whose values within the horizon are drawn too.
    """
    roles = model.encoder_.roles
    past = model.encoder_.read(history, model.absent).frame(roles)
    known = past[:0]
    if truth is not None:
        known = model.encoder_.read(truth, model.absent, "truth").frame(roles)
    levels = [0.5, *(level for ends in _INTERVALS.values() for level in ends)]
    if roles.id not in past.columns:
        shown = {"": [past, known, model.predict(past, levels, future)]}
    else:
        ids = past[roles.id].unique()[:_MAX_SERIES].tolist() if ids is None else ids
        forecasts = _forecast_some(model, past, future, ids, levels)
        names = forecasts[roles.id].drop_duplicates().tolist()
        wanted = find_levels(pd.Series(ids), names)
        if (wanted < 0).any():
            raise ValueError(f"history has no series {ids[int(wanted.argmin())]!r}")
        frames = [(rows, find_levels(rows[roles.id], names)) for rows in (past, known, forecasts)]
        shown = {str(names[k]): [rows[series == k] for rows, series in frames] for k in wanted}

    figure, all_axes = panels(len(shown), 1, height=0.6 + 2.2 * len(shown))
    for axes, (name, (rows, later, forecast)) in zip(all_axes, shown.items(), strict=True):
        recent = rows.tail(n_past or max(3 * model.horizon, 24))
        axes.plot(recent[roles.time], recent[roles.target], color=TRUTH, lw=1.2, label="history")
        forecast = forecast.set_index(roles.time)
        _draw_fan(axes, forecast)
        if truth is not None:
            later = later[later[roles.time].isin(forecast.index)]
            axes.plot(later[roles.time], later[roles.target], ".", color=TRUTH, label="truth")
        axes.set(title=name, ylabel=roles.target)
    add_legend(figure)
    return figure


@styled
def backtest_calibration(backtest: Backtest) -> Figure:
    """Plot the share of the true values that lie below each predicted quantile."""
    return quantile_calibration(backtest.outcomes)


def _forecast_some(
    model: GeoMedForecaster,
    past: pd.DataFrame,
    future: Any,
    ids: Sequence[Any],
    levels: list[float],
) -> pd.DataFrame:
    """Forecast just these series, unless the others have a say: in a new one, or in the bias."""
    column = model.encoder_.roles.id
    names = past[column].drop_duplicates().tolist()
    if ((wanted := find_levels(pd.Series(ids), names)) >= 0).all() and not model.tracks_bias_:
        past = past[np.isin(find_levels(past[column], names), wanted)]
        if future is not None:
            future = with_names_matched(as_table(future, "future"), [column])
        if future is not None and column in future.columns:
            future = future[np.isin(find_levels(future[column], names), wanted)]
    return model.predict(past, levels, future)


def _draw_fan(axes: Axes, forecast: pd.DataFrame) -> None:
    for shade, (label, levels) in enumerate(_INTERVALS.items()):
        lower, upper = (forecast[f"q{level}"] for level in levels)
        style: dict[str, Any] = {"color": MODEL, "alpha": 0.12 + 0.1 * shade, "label": label}
        if len(forecast) > 1:
            axes.fill_between(forecast.index, lower, upper, lw=0, **style)
        else:
            axes.vlines(forecast.index, lower, upper, lw=8, **style)
    axes.plot(forecast["q0.5"], "-" if len(forecast) > 1 else "_", color=MODEL, label="median")
