"""A table model's scores on held-out rows, beside those of the unconditional distribution."""

from collections import defaultdict
from collections.abc import Iterator
from typing import cast

import pandas as pd
import torch
from torch import Tensor

from gmbtorch.data.table.inputs import Sample
from gmbtorch.estimators.table import GeoMedEstimator, adjusted_points
from gmbtorch.estimators.table_task import read_truth
from gmbtorch.targets import Outcomes, Target

_CHUNK_ROWS = 8192
_EM_STEPS, _PRIOR_ROWS = 20, 50


def held_out_scores(
    model: GeoMedEstimator, baseline: Sample, test: Sample
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the scores, with the columns "model" and "unconditional", and each row's losses.

    The unconditional forecast is the mean point of the `baseline` rows: for outcomes, a histogram.
    The losses are the first score's, as `judge` takes them. A score that needs every outcome is
    left out if any row is censored.
    """
    plain, geometry, total = model.ensemble_.target, model.config_.geometry, test.weights.sum()
    average = _mean_point(plain, baseline)
    means: dict[str, dict[str, Tensor]] = {"model": {}, "unconditional": {}}
    losses = defaultdict(list)
    for rows in _chunks(test):
        forecasts = {
            "model": (model.predictor_.target, adjusted_points(model, rows.X)),
            "unconditional": (plain, average.expand(len(rows.y), -1)),
        }
        shares, y = torch.from_numpy(rows.weights / total), read_truth(plain, rows)
        for column, (target, points) in forecasts.items():
            by_row = target.report_scores(points, y, geometry)
            losses[column].append(next(iter(by_row.values())).double())
            for name, scores in by_row.items():
                means[column][name] = means[column].get(name, 0) + shares @ scores.double()

    table = pd.DataFrame(
        {column: {n: _summary(n, m) for n, m in sums.items()} for column, sums in means.items()}
    )
    if test.censored is not None:
        table = table.dropna()
    ours, theirs = (torch.cat(parts).numpy() for parts in losses.values())
    return table, pd.DataFrame({"model": ours, "baseline": theirs, "weight": test.weights})


def _summary(name: str, mean: Tensor) -> float:
    """Turn the mean of a score into the figure that is shown, as `report_scores` describes."""
    if name == "RMSE":
        return float(mean.sqrt())
    return float(mean.abs().mean() if mean.ndim else mean)


def _mean_point(target: Target, sample: Sample) -> Tensor:
    if sample.censored is not None or sample.exposure is not None:
        return _likeliest_point(cast(Outcomes, target), sample)
    unit = sample.weights.mean()
    sums = [
        torch.from_numpy(rows.weights / unit) @ target.encode(target.read(rows.y)).double()
        for rows in _chunks(sample)
    ]
    total = torch.stack(sums).sum(0)
    if not target.is_one_hot:
        return total / len(sample.y)
    smoothed = total + 0.1  # An empty bin would ruin the log score.
    return smoothed / smoothed.sum()


def _likeliest_point(target: Outcomes, sample: Sample) -> Tensor:
    """Fit one point to rows that are censored or have exposures, by the EM algorithm."""
    rows = sample.take(slice(None, None, 1 + len(sample.y) // _CHUNK_ROWS))
    y, point = read_truth(target, rows), target.marginal
    weights = torch.from_numpy(rows.weights / rows.weights.mean())
    for _ in range(_EM_STEPS):
        counts = weights @ target.complete(point.expand(len(y), -1), y)
        point = (counts + _PRIOR_ROWS * target.marginal) / (len(y) + _PRIOR_ROWS)
    return point


def _chunks(sample: Sample) -> Iterator[Sample]:
    starts = range(0, len(sample.y), _CHUNK_ROWS)
    return (sample.take(slice(start, start + _CHUNK_ROWS)) for start in starts)
