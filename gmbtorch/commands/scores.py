"""A model's scores on held-out rows, beside those of the unconditional distribution."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torchmetrics import Metric

from gmbtorch.estimators.base import GeoMedEstimator
from gmbtorch.estimators.inputs import Sample
from gmbtorch.estimators.regressor import GeoMedRegressor
from gmbtorch.model import metrics
from gmbtorch.model.targets import Outcomes

_CHUNK_ROWS = 8192


def held_out_scores(model: GeoMedEstimator, train: Sample, test: Sample) -> pd.DataFrame:
    """A row for each score, with columns "model" and "unconditional".

    The unconditional forecast is the training rows' mean point: for outcomes, their histogram.
    """
    target = model.ensemble_.target

    def observed(sample: Sample) -> Tensor:
        return torch.from_numpy(sample.y).squeeze(1)

    total = sum(target.encode(y).double().sum(0) for y in observed(train).split(_CHUNK_ROWS))
    smoothed = torch.as_tensor(total) + 0.1  # An empty bin would ruin its log score.
    average = smoothed / smoothed.sum()
    forecasters: dict[str, Callable[[pd.DataFrame], Any]]
    if isinstance(target, Outcomes) and isinstance(model, GeoMedRegressor):
        new_metrics, truth = _outcome_metrics, observed(test)
        forecasters = {
            "model": model.predict_dist,
            "unconditional": lambda rows: target.distribution(average.expand(len(rows), -1)),
        }
    else:
        new_metrics, truth = _distribution_metrics, target.encode(observed(test))
        forecasters = {
            "model": model.predict,
            "unconditional": lambda rows: average.expand(len(rows), -1),
        }

    def score(forecaster: Callable[[pd.DataFrame], Any]) -> dict[str, float]:
        named = new_metrics()
        for start in range(0, len(truth), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            forecast = forecaster(test.table.iloc[rows])
            for metric in named.values():
                metric.update(forecast, truth[rows])
        return {name: float(metric.compute()) for name, metric in named.items()}

    return pd.DataFrame({name: score(forecaster) for name, forecaster in forecasters.items()})


def _outcome_metrics() -> dict[str, Metric]:
    return {
        "CRPS": metrics.CRPS(),
        "log score": metrics.LogScore(),
        "90% coverage": metrics.IntervalCoverage(0.9),
        "90% width": metrics.IntervalWidth(0.9),
        "calibration error": metrics.CalibrationError(),
    }


def _distribution_metrics() -> dict[str, Metric]:
    return {name: metrics.MeanDivergence(name.lower()) for name in ("KL", "Hellinger", "TV")}
