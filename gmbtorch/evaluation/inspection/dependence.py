"""How the forecasts change with one column, on average over the others."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gmbtorch.data.table.categories import CategoryEncoder
from gmbtorch.data.table.features import DateEncoder, TableEncoder
from gmbtorch.data.table.levels import factorize_levels
from gmbtorch.data.table.names import match_names
from gmbtorch.estimators.table import GeoMedEstimator
from gmbtorch.evaluation.inspection.what_if import read_exposure, read_table, sample_rows, summarise
from gmbtorch.utils.checks import check_choice

_MAX_ROWS = 500
_MAX_NUMBERS, _MAX_DATES, _MAX_LEVELS = 30, 60, 20
_OUTER_SHARE = 0.01  # Of the values at each end, which would squeeze the others in a plot.


def partial_dependence(
    model: GeoMedEstimator,
    X: Any,
    column: str | int,
    quantiles: Sequence[float] = (0.05, 0.25, 0.75, 0.95),
    *,
    values: Any = None,
    exposure: Any = None,
) -> pd.DataFrame:
    """Return the average forecast for the rows of `X`, with `column` set to each of some values.

    The frame has a row for each value. For a number, its columns are the averages of the `mean`
    and of each quantile, such as `q0.05`. Otherwise they are the classes, shares or coordinates.

    Args:
        model: A fitted or loaded estimator for tables.
        X: The rows to average over, of which at most 500 are used.
        column: The column's name, or its number in an array.
        quantiles: The levels of the quantiles, which make the bands of a plot.
        values: The values to try. By default they span those in `X`, or are its commonest levels.
        exposure: As in `predict`, for a model that was fitted with one.
    """
    table, encoder, target = read_table(model, X), model.encoder_, model.predictor_.target
    (name,) = match_names([str(column)], list(encoder.columns))
    check_choice("column", name, encoder.columns)
    chosen = sample_rows(len(table), _MAX_ROWS)
    rows, exposure = table.iloc[chosen], read_exposure(model, exposure, len(table))[chosen]
    grid = pd.Index(_grid(table, encoder, name) if values is None else values, name=name)
    if grid.empty:
        raise ValueError(f"column {name!r} has no values to try")
    cells = encoder.encode(rows.iloc[[0] * len(grid)].assign(**{name: grid.array}))
    encoded, is_changed = encoder.encode(rows), np.array(list(encoder.columns)) == name

    def summary(forecast: Any) -> Tensor:
        if not target.is_ordered:
            return forecast
        return torch.column_stack([forecast.mean, forecast.quantiles(quantiles)])

    changed = (encoded.with_cells(cells.take([value]), is_changed) for value in range(len(grid)))
    averages = [summarise(model, one, exposure, summary).mean(axis=0) for one in changed]
    names = target.column_names(model.target_names_)
    if target.is_ordered:
        names = ["mean", *(f"q{level}" for level in quantiles)]
    frame = pd.DataFrame(averages, grid, names)
    quantity = model.target_names_[0] if target.is_ordered else target.output_name
    frame.attrs = {"name": quantity, "has_quantiles": target.is_ordered}
    return frame


def _grid(table: pd.DataFrame, encoder: TableEncoder, name: str) -> Any:
    """Return values of the column that show its effect: common levels, or spread-out numbers."""
    own = encoder.columns[name]
    if isinstance(own, CategoryEncoder):
        codes, levels = factorize_levels(table[name])
        commonest = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:_MAX_LEVELS]
        return pd.Categorical(levels[commonest])
    cells = TableEncoder({name: own}).encode(table).numbers
    numbers = cells[~np.isnan(cells)]
    if isinstance(own, DateEncoder):
        return pd.to_datetime(_spread_times(np.unique(numbers), own.periods), unit="s")
    if len(distinct := np.unique(numbers)) <= _MAX_NUMBERS:
        return distinct
    shares = np.linspace(_OUTER_SHARE, 1 - _OUTER_SHARE, _MAX_NUMBERS)
    return np.unique(np.quantile(numbers, shares, method="nearest"))


def _spread_times(seconds: Any, periods: list[float]) -> Any:
    """Return evenly spaced times that span the sorted, distinct `seconds`.

    They are whole days or weeks apart where the model knows such cycles. Otherwise each would fall
    on another weekday, and the weekly pattern would look like noise.
    """
    if len(seconds) <= _MAX_DATES:
        return seconds
    span = seconds[-1] - seconds[0]
    cycles = [period for period in periods if period * _MAX_DATES / 4 <= span]
    unit = max([np.diff(seconds).min(), *cycles])
    return np.arange(seconds[0], seconds[-1] + 1, unit * np.ceil(span / _MAX_DATES / unit))
