"""Forecast rows whose cells have been exchanged, which every way of inspecting a table needs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from gmbtorch.data.table.domain import as_chunk
from gmbtorch.data.table.features import EncodedTable
from gmbtorch.estimators.table import GeoMedEstimator, matched_columns

Summary = Callable[[Any], Tensor]


def read_table(model: GeoMedEstimator, X: Any, what: str = "X") -> pd.DataFrame:
    """Return `X` with the model's columns, after the checks that a prediction makes."""
    if not isinstance(model, GeoMedEstimator):
        raise TypeError(
            f"model must be an estimator for tables, got a {type(model).__name__}. "
            "For a forecaster, use covariate_importance"
        )
    table = matched_columns(model, X, what)
    model.encoder_.check_levels(table)
    return table


def sample_rows(table: pd.DataFrame, count: int, what: str = "X") -> pd.DataFrame:
    """Return all the rows, or `count` random ones if there are more."""
    if table.empty:
        raise ValueError(f"{what} has no rows")
    return table if len(table) <= count else table.sample(count, random_state=0)


def summarise(model: GeoMedEstimator, table: EncodedTable, summary: Summary) -> NDArray[np.float64]:
    """Return `summary(forecast)` `[n, ...]` for one chunk of encoded rows."""
    chunk = as_chunk(table, model.encoder_, model.predictor_.domain)
    return model.predictor_.summarise(summary, [chunk]).numpy()
