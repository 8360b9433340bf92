"""A table model's scores on held-out rows, beside those of the unconditional distribution."""

from collections.abc import Callable

import pandas as pd
import torch
from torch import Tensor

from gmbtorch.data.table.inputs import Sample
from gmbtorch.estimators.table import GeoMedEstimator
from gmbtorch.targets import Target

_CHUNK_ROWS = 8192


def held_out_scores(model: GeoMedEstimator, baseline: Sample, test: Sample) -> pd.DataFrame:
    """Return a row for each score, with the columns "model" and "unconditional".

    The unconditional forecast is the mean point of the `baseline` rows: for outcomes, a histogram.
    """
    target, geometry = model.ensemble_.target, model.config_.geometry
    average = _mean_point(target, target.read(baseline.y))

    def score(predict: Callable[[pd.DataFrame], Tensor]) -> dict[str, float]:
        means: dict[str, Tensor] = {}
        for start in range(0, len(test.y), _CHUNK_ROWS):
            X, y, _ = test.take(slice(start, start + _CHUNK_ROWS))
            for name, scores in target.report_scores(predict(X), target.read(y), geometry).items():
                means[name] = means.get(name, 0) + scores.double().sum(0) / len(test.y)
        return {name: float(m.abs().mean() if m.ndim else m) for name, m in means.items()}

    unconditional = score(lambda X: average.expand(len(X), -1))
    return pd.DataFrame({"model": score(model.predict_points), "unconditional": unconditional})


def _mean_point(target: Target, y: Tensor) -> Tensor:
    sums = [target.encode(part).double().sum(0) for part in y.split(_CHUNK_ROWS)]
    total = torch.stack(sums).sum(0)
    if not target.is_one_hot:
        return total / len(y)
    smoothed = total + 0.1  # An empty bin would ruin the log score.
    return smoothed / smoothed.sum()
