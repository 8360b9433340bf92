"""Share a forecast out among the columns of its row."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gmbtorch.data.table.features import EncodedTable
from gmbtorch.data.table.levels import find_levels
from gmbtorch.estimators.table import GeoMedEstimator
from gmbtorch.evaluation.inspection.shapley import Floats, Indices, shapley_values
from gmbtorch.evaluation.inspection.what_if import (
    Summary,
    read_exposure,
    read_table,
    sample_rows,
    summarise,
)
from gmbtorch.utils.checks import check_integer, check_number

_MAX_BACKGROUND_ROWS = 128


def explain(
    model: GeoMedEstimator,
    X: Any,
    quantile: float | None = None,
    *,
    exposure: Any = None,
    output: Any = None,
    background: Any = None,
    n_orders: int = 64,
) -> pd.DataFrame:
    """Return each column's part in each row's forecast: its Shapley value, in the units of `y`.

    The frame has the index of `X` and the model's columns. A row's parts add up to its forecast
    less `attrs["baseline"]`, which is the mean forecast for the background rows. `attrs["name"]`
    says what was explained, and `attrs["columns"]` lists the model's columns.

    Args:
        model: A fitted or loaded estimator for tables.
        X: The rows to explain, as `predict` takes them.
        quantile: The level of the quantile to explain. By default the mean is explained.
        exposure: As in `predict`, for a model that was fitted with one. The baseline is then at an
            exposure of 1, and one more part, "exposure", takes it to the row's own.
        output: The class, share or coordinate to explain. Of two classes, the default is the last.
        background: The rows to compare with, of which at most 128 are used. By default they are
            32 typical rows, which the model has made from the quantiles of its training columns.
        n_orders: In about how many orders to try the columns. More take longer, and
            only help where three or more columns interact.
    """
    table, encoder = read_table(model, X), model.encoder_
    check_integer("n_orders", n_orders, least=1)
    name, summary = _quantity(model, quantile, output)
    exposure, columns = read_exposure(model, exposure, len(table)), list(encoder.columns)
    others, chunk_rows = _background(model, background), model.predictor_.chunk_rows
    other_values = summarise(model, others, np.ones(len(others.features)), summary)

    def values_and_parts(rows: EncodedTable, exposure: Floats) -> tuple[Floats, Floats]:
        def mixed_values(row: Indices, other: Indices, is_own: NDArray[np.bool_]) -> Floats:
            mixed = others.take(other).with_cells(rows.take(row), is_own)
            return summarise(model, mixed, exposure[row], summary)

        values = summarise(model, rows, exposure, summary)
        return values, shapley_values(
            mixed_values, values, other_values, len(columns), n_orders, chunk_rows
        )

    values, parts = np.empty(len(table)), np.empty((len(table), len(columns)))
    for first in range(0, len(table), chunk_rows):
        chunk = slice(first, first + chunk_rows)
        rows = encoder.encode(table.iloc[chunk])
        values[chunk], parts[chunk] = values_and_parts(rows, exposure[chunk])

    frame, baseline = pd.DataFrame(parts, table.index, columns), float(other_values.mean())
    if model.predictor_.target.needs_exposure:
        label = "exposure (offset)" if "exposure" in columns else "exposure"
        frame[label] = np.where(exposure == 1, 0, values - parts.sum(axis=1) - baseline)
    frame.attrs = {"baseline": baseline, "name": name, "columns": columns}
    return frame


def _quantity(model: GeoMedEstimator, quantile: float | None, output: Any) -> tuple[str, Summary]:
    """Return the name of what is to be explained, and the function that reads it off a forecast."""
    target, y_name = model.predictor_.target, model.target_names_[0]
    if target.is_ordered:
        if output is not None:
            raise ValueError(f"output is for classes, shares and vectors, but {y_name} is a number")
        if quantile is None:
            return f"mean of {y_name}", lambda forecast: forecast.mean
        check_number("quantile", quantile, above=0, below=1)
        name = f"{100 * quantile:g}% quantile of {y_name}"
        return name, lambda forecast: forecast.quantiles([quantile])[:, 0]

    if quantile is not None:
        raise ValueError(f"only a number has quantiles, but the model predicts {target.kind}")
    names = target.column_names(model.target_names_)
    if output is None and (len(names) == 1 or (len(names) == 2 and target.is_density)):
        output = names[-1]
    if (position := int(find_levels(pd.Series([output]), names)[0])) < 0:
        raise ValueError(f"output must be one of {names}, got {output!r}")
    name = names[position] if target.is_numeric else f"probability of {names[position]}"
    return name, lambda forecast: forecast[:, position]


def _background(model: GeoMedEstimator, background: Any) -> EncodedTable:
    if background is not None:
        table = read_table(model, background, "background")
        rows = sample_rows(len(table), _MAX_BACKGROUND_ROWS, "background")
        return model.encoder_.encode(table.iloc[rows])
    if (domain := model.predictor_.domain) is None:
        raise ValueError(
            "a model saved by release 0.1.0 has no typical rows to compare with: "
            "pass some rows as background"
        )
    return domain.typical_rows(model.encoder_)
