"""Which rows a fitted model finds hard, and which columns it relies on."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gmbtorch.estimators.forecaster import GeoMedForecaster
from gmbtorch.estimators.table import GeoMedEstimator, read_sample

_PERMUTED_ROWS = 50_000  # Over all columns.
_MIN_ROWS, _MAX_ROWS = 50, 2000


def row_scores(model: GeoMedEstimator, X: Any, y: Any) -> pd.Series:
    """Return the target's default score, such as the CRPS, of each row whose `y` is known."""
    rows = read_sample(model, X, y)
    scores = _score(model, model.predict_points(rows.X), model.ensemble_.target.read(rows.y))
    return pd.Series(scores.numpy(), rows.X.index, name=model.ensemble_.target.scores[0])


def permutation_importance(model: GeoMedEstimator, X: Any, y: Any, seed: int = 0) -> pd.Series:
    """Return how much the default score rises when each column is shuffled, on sampled rows."""
    rows, columns = read_sample(model, X, y), model.encoder_.columns
    rng = np.random.default_rng(seed)
    count = int(np.clip(_PERMUTED_ROWS // len(columns), _MIN_ROWS, _MAX_ROWS))
    rows = rows.take(rng.permutation(len(rows.y))[:count])
    x, truth = torch.from_numpy(model.encoder_(rows.X)), model.ensemble_.target.read(rows.y)

    def score(x: Tensor) -> float:
        points = model.predictor_.map(model.ensemble_, [(x, None)])
        return float(_score(model, points, truth).mean())

    rises, start, unshuffled = {}, 0, score(x)
    for name, encode in columns.items():
        features = slice(start, start := start + encode(rows.X[name][:1]).shape[1])
        shuffled = x.clone()
        shuffled[:, features] = x[rng.permutation(len(x)), features]
        rises[name] = score(shuffled) - unshuffled
    return pd.Series(rises, name=model.ensemble_.target.scores[0]).sort_values(ascending=False)


def covariate_importance(
    model: GeoMedForecaster, df: Any, n_windows: int = 1, seed: int = 0
) -> pd.Series:
    """Return how much a backtest's WQL rises when each covariate is shuffled.

    A static covariate is shuffled among the series.
    """
    rows, roles = model.encoder_.read(df, model.absent, "df"), model.encoder_.roles
    frame, rng = rows.frame(roles), np.random.default_rng(seed)

    def score(frame: pd.DataFrame) -> float:
        return model.backtest(frame, n_windows, refit=False).scores["model"]["WQL"]

    rises, unshuffled = {}, score(frame)
    for name in roles.static + roles.past + roles.future:
        static = name in roles.static
        order = rng.permutation(rows.firsts)[rows.series] if static else rng.permutation(len(frame))
        if name != roles.id:
            rises[name] = score(frame.assign(**{name: frame[name].array[order]})) - unshuffled
    return pd.Series(rises, name="WQL", dtype=float).sort_values(ascending=False)


def _score(model: GeoMedEstimator, points: Tensor, truth: Tensor) -> Tensor:
    target = model.ensemble_.target
    parts = zip(points.split(_MAX_ROWS), truth.split(_MAX_ROWS), strict=True)
    return torch.cat([target.score(target.scores[0], *part) for part in parts])
