"""Predictions of rows that the members never saw, and the validation score that they give."""

from typing import NamedTuple

import torch
from torch import Tensor

from gmbtorch.boosting.config import BoostingConfig
from gmbtorch.maths.geometry import get_geometry
from gmbtorch.model.calibration import fit_sharpness
from gmbtorch.targets import Target

_TAIL_SHARE = 0.05


class OutOfFold(NamedTuple):
    """Uncalibrated medians `[n, d]` of members that never saw the rows, with `y` and weights."""

    points: Tensor
    y: Tensor
    weights: Tensor


def validation_score(predictions: OutOfFold, target: Target, config: BoostingConfig) -> float:
    """Return the score that `config.monitor` names, after any calibration. Lower is better."""
    points, y, weights = predictions
    if config.calibrate:
        points = target.sharpen(points, fit_sharpness(target, points, y, weights))
    if config.monitor in target.scores:
        scores = target.score(config.monitor, points, y)
    else:
        divergence = get_geometry(config.geometry).divergence
        scores = divergence(target.complete(points, y).double(), points.double())
    weights = weights / weights.sum()
    if config.monitor == "tail":
        scores, order = scores.sort(descending=True)
        in_tail = weights[order].cumsum(0).clamp_max(_TAIL_SHARE) / _TAIL_SHARE
        weights = in_tail.diff(prepend=in_tail.new_zeros(1))
    return float(torch.dot(weights, scores.double()))
