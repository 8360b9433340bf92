"""The ensemble's validation score, from its members' stored outputs."""

import torch
from torch import Tensor

from gmbtorch.maths.geometry import get_geometry
from gmbtorch.maths.median import geometric_median
from gmbtorch.model.targets import Target

_TAIL_SHARE = 0.05


def ensemble_score(
    monitor: str,
    member_points: Tensor,
    votes: Tensor,
    y: Tensor,
    weights: Tensor,
    target: Target,
    geometry: str,
) -> float:
    """Score the median of `member_points` `[n, T, d]` against `y`, with row `weights` `[n]`."""
    points = geometric_median(member_points, votes, geometry)
    y, weights = y.to(points.device), weights.to(points.device) / weights.sum()
    if monitor in target.scores:
        scores = target.score(monitor, points, y)
    else:
        scores = get_geometry(geometry).divergence(target.encode(y).double(), points.double())
    if monitor == "tail":
        scores, order = scores.sort(descending=True)
        in_tail = weights[order].cumsum(0).clamp_max(_TAIL_SHARE) / _TAIL_SHARE
        weights = in_tail.diff(prepend=in_tail.new_zeros(1))
    return float(torch.dot(weights, scores))
