"""Forecast rows whose cells have been exchanged, which every way of inspecting a table needs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from gmbtorch.data.table.domain import as_chunk
from gmbtorch.data.table.features import EncodedTable
from gmbtorch.data.table.inputs import as_exposure
from gmbtorch.estimators.table import GeoMedEstimator, check_exposure, matched_columns
from gmbtorch.evaluation.inspection.shapley import Floats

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


def sample_rows(n_rows: int, count: int, what: str = "X") -> NDArray[np.intp]:
    """Return the positions of all the rows, or of `count` random ones if there are more."""
    if not n_rows:
        raise ValueError(f"{what} has no rows")
    return np.sort(np.random.default_rng(0).permutation(n_rows)[:count])


def read_exposure(model: GeoMedEstimator, exposure: Any, n_rows: int) -> Floats:
    """Return each row's exposure `[n]`. It is 1 for a model that was fitted without any."""
    check_exposure(model, exposure)
    return as_exposure(1 if exposure is None else exposure, np.ones(n_rows, dtype=bool))


def summarise(
    model: GeoMedEstimator, table: EncodedTable, exposure: Floats, summary: Summary
) -> Floats:
    """Return `summary(forecast)` `[n, ...]` for one chunk of encoded rows."""
    chunk = as_chunk(table, model.encoder_, model.predictor_.domain)
    if model.predictor_.target.needs_exposure:
        chunk = chunk._replace(exposure=torch.from_numpy(exposure))
    return model.predictor_.summarise(summary, [chunk]).numpy()
