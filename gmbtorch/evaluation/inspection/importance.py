"""Which rows a fitted model finds hard, and which columns it relies on."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gmbtorch.data.table.domain import as_chunk
from gmbtorch.data.table.features import EncodedTable
from gmbtorch.estimators.forecaster import GeoMedForecaster
from gmbtorch.estimators.table import GeoMedEstimator, adjusted_points, read_sample
from gmbtorch.estimators.table_task import read_truth
from gmbtorch.evaluation.verdict import mean_and_error
from gmbtorch.targets import Target

_PERMUTED_ROWS = 50_000  # Over all columns.
_MIN_ROWS, _MAX_ROWS = 50, 2000


def row_scores(
    model: GeoMedEstimator, X: Any, y: Any, *, exposure: Any = None, censored: Any = None
) -> pd.Series:
    """Return the target's default score, such as the CRPS, of each row whose `y` is known."""
    rows = read_sample(model, X, y, censored=censored, exposure=exposure)
    truth = read_truth(target := model.predictor_.target, rows)
    scores = _score(target, adjusted_points(model, rows.X), truth)
    return pd.Series(scores.numpy(), rows.X.index, name=target.default_score(truth))


def permutation_importance(
    model: GeoMedEstimator,
    X: Any,
    y: Any,
    seed: int = 0,
    sample_weight: Any = None,
    *,
    exposure: Any = None,
    censored: Any = None,
) -> pd.Series:
    """Return how much the default score rises when each column is shuffled, on sampled rows.

    The result's `attrs["standard_errors"]` has the standard error of each rise, by column.
    """
    rows = read_sample(model, X, y, sample_weight, censored=censored, exposure=exposure)
    columns = model.encoder_.columns
    rng, target = np.random.default_rng(seed), model.predictor_.target
    count = int(np.clip(_PERMUTED_ROWS // len(columns), _MIN_ROWS, _MAX_ROWS))
    rows = rows.take(rng.permutation(len(rows.y))[:count])
    table, truth = model.encoder_.encode(rows.X), read_truth(target, rows)

    def scores(table: EncodedTable) -> Tensor:
        chunk = as_chunk(table, model.encoder_, model.predictor_.domain)
        return _score(target, model.predictor_.points([chunk]), truth)

    rises, unshuffled = {}, scores(table)
    for column, name in enumerate(columns):
        is_shuffled = np.arange(len(columns)) == column
        shuffled = table.with_cells(table.take(rng.permutation(len(truth))), is_shuffled)
        rises[name] = mean_and_error(scores(shuffled) - unshuffled, rows.weights)
    return _ranked(rises, target.default_score(truth))


def covariate_importance(
    model: GeoMedForecaster, df: Any, n_windows: int = 1, seed: int = 0
) -> pd.Series:
    """Return how much a backtest's WQL rises when each covariate is shuffled.

    A static covariate is shuffled among the series. Standard errors are as for a table.
    """
    rows, roles = model.encoder_.read(df, model.absent, "df"), model.encoder_.roles
    frame, rng = rows.frame(roles), np.random.default_rng(seed)

    def losses(frame: pd.DataFrame) -> pd.Series:
        by_window = model.backtest(frame, n_windows, refit=False).window_losses["model"]
        return by_window * len(by_window)

    rises, unshuffled = {}, losses(frame)
    for name in roles.static + roles.past + roles.future:
        static = name in roles.static
        order = rng.permutation(rows.firsts)[rows.series] if static else rng.permutation(len(frame))
        if name != roles.id:
            changes = losses(frame.assign(**{name: frame[name].array[order]})) - unshuffled
            rises[name] = mean_and_error(changes, np.ones(len(changes)))
    return _ranked(rises, "WQL")


def _ranked(rises: dict[str, tuple[float, float]], score: str) -> pd.Series:
    ranked = pd.Series({name: rise for name, (rise, _) in rises.items()}, name=score, dtype=float)
    ranked.attrs["standard_errors"] = {name: error for name, (_, error) in rises.items()}
    return ranked.sort_values(ascending=False)


def _score(target: Target, points: Tensor, truth: Tensor) -> Tensor:
    parts = zip(points.split(_MAX_ROWS), truth.split(_MAX_ROWS), strict=True)
    return torch.cat([target.score(target.default_score(truth), *part) for part in parts])
