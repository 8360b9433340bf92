"""A model's scores on held-out rows, beside those of the unconditional distribution."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torchmetrics import Metric

from gmbtorch.data.table.inputs import Sample
from gmbtorch.estimators.table import GeoMedEstimator
from gmbtorch.evaluation import metrics
from gmbtorch.targets import Distributions, Labels, Outcomes, Target, Vectors

_CHUNK_ROWS = 8192

_METRICS: dict[str, dict[str, Callable[..., Metric]]] = {
    Outcomes.kind: {
        "CRPS": metrics.CRPS,
        "log score": metrics.LogScore,
        "90% coverage": metrics.IntervalCoverage,
        "90% width": metrics.IntervalWidth,
        "calibration error": metrics.CalibrationError,
    },
    Distributions.kind: {
        "KL": partial(metrics.MeanDivergence, "kl"),
        "Hellinger": partial(metrics.MeanDivergence, "hellinger"),
        "TV": partial(metrics.MeanDivergence, "tv"),
    },
    Labels.kind: {
        "log loss": partial(metrics.MeanDivergence, "kl"),
        "error rate": partial(metrics.MeanDivergence, "zero_one"),
    },
    Vectors.kind: {
        "l2": partial(metrics.MeanDivergence, "l2"),
        "l1": partial(metrics.MeanDivergence, "l1"),
    },
}


def held_out_scores(model: GeoMedEstimator, train: Sample, test: Sample) -> pd.DataFrame:
    """A row for each score, with columns "model" and "unconditional".

    The unconditional forecast is the training rows' mean point: for outcomes, their histogram.
    """
    target = model.ensemble_.target
    average = _mean_point(target, model.observed(train.y))
    forecasters: dict[str, Callable[[pd.DataFrame], Tensor]] = {
        "model": model.predict_points,
        "unconditional": lambda X: average.expand(len(X), -1),
    }

    def score(forecaster: Callable[[pd.DataFrame], Tensor]) -> dict[str, float]:
        # After a distributed fit, one process scores alone.
        named = {
            name: new_metric(sync_on_compute=False)
            for name, new_metric in _METRICS[target.kind].items()
        }
        if model.geometry == "vote":
            del named["log loss"]  # Shares of a vote are not probabilities.
        for start in range(0, len(test.y), _CHUNK_ROWS):
            rows = test.take(slice(start, start + _CHUNK_ROWS))
            forecast, truth = _comparable(model, forecaster(rows.X), rows.y)
            for metric in named.values():
                metric.update(forecast, truth)
        return {name: float(metric.compute()) for name, metric in named.items()}

    return pd.DataFrame({name: score(forecaster) for name, forecaster in forecasters.items()})


def _comparable(model: GeoMedEstimator, points: Tensor, y: pd.DataFrame) -> tuple[Any, Tensor]:
    """The forecast and the truth, as the metrics take them."""
    target = model.ensemble_.target
    if isinstance(target, Outcomes):
        return target.distribution(points), model.observed(y)
    return points, target.encode(model.observed(y))


def _mean_point(target: Target, y: Tensor) -> Tensor:
    sums = [target.encode(part).double().sum(0) for part in y.split(_CHUNK_ROWS)]
    total = torch.stack(sums).sum(0)
    if not target.is_one_hot:
        return total / len(y)
    smoothed = total + 0.1  # An empty bin would ruin the log score.
    return smoothed / smoothed.sum()
