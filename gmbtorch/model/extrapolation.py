"""Continue a trend beyond the training range, as far as the outer part of that range supports it.

A network's output beyond its training rows is arbitrary. So it is only read inside the range, along
a line. A slope is fitted to the inner part of the line, and checked on the outer part.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gmbtorch.data.chunks import Lines
from gmbtorch.targets import Target

_OUTER_KNOTS = 3
_MAX_STEEPENING = 2
_WIGGLE_ERRORS = 1.5  # A change of slope within about this many standard errors is noise.
_MAX_DISTANCE = 20  # In lengths of the line. A value further out is more likely a mistake.
_NEAR = 0.1  # Within this distance, the forecast passes from the one at the edge to the trend's.
# A slope is uncertain by a share of itself, and of the change from the inner to the outer slope.
_DOUBT_OF_SLOPE, _DOUBT_OF_UNCHECKED_SLOPE, _DOUBT_OF_CHANGE = 0.18, 0.4, 0.7


class _Line(NamedTuple):
    """Least-squares lines `[n, m]`, and the root mean square of their residuals."""

    slope: Tensor
    at_edge: Tensor
    scatter: Tensor


def follow_lines(target: Target, points: Tensor, lines: Lines) -> Tensor:
    """Return the extended points `[m, d']` of rows, from their lines' `[m, 1 + knots, d]`."""
    values = target.trend_values(points.flatten(0, 1)).unflatten(0, (-1, points.shape[1]))
    shift, spread = extrapolate(values[:, 1:], lines)
    return target.extended.move(target.extend(points[:, 0]), shift, spread)


def extrapolate(values: Tensor, lines: Lines) -> tuple[Tensor, Tensor]:
    """Return the values' change `[n, m]` from the line's start to the row, and its deviation.

    Args:
        values: `[n, knots, m]`, such as the forecast's mean at each knot of a line.
        lines: Where the knots and the rows lie.
    """
    positions = lines.positions[..., None]
    distances = lines.distances.clamp_max(_MAX_DISTANCE)[:, None]
    whole, inner, outer = (
        _fit_line(values[:, part], positions[:, part])
        for part in (slice(None), slice(_OUTER_KNOTS, None), slice(_OUTER_KNOTS + 1))
    )
    # A column of two or three values has no inner part of its own.
    is_checked = positions[:, _OUTER_KNOTS] != positions[:, -1]
    slope = inner.slope.where(is_checked, whole.slope)
    change = outer.slope - slope

    # An outer slope that is nearly the inner one confirms it. One that is flat or opposite ends it.
    # A change that the network's own wiggles could explain does not count.
    wiggles = (inner.scatter + outer.scatter) / positions[:, _OUTER_KNOTS].abs() * _WIGGLE_ERRORS
    real_change = change * (1 - (wiggles / change).square()).nan_to_num(0).clamp_min(0)
    ratio = (1 + real_change / slope).nan_to_num(0).clamp(0, _MAX_STEEPENING)
    trend = slope * distances * ratio.where(ratio > 1, ratio.square() * (3 - 2 * ratio))
    # A network flattens a trend at the very edge, so there the line is the better guess.
    trust = (1 - (1 - ratio).abs()) * (distances / _NEAR).clamp_max(1)
    to_edge = (values[:, 0] - values[:, 1]) * lines.start[:, None] / positions[:, 1]
    shift = to_edge + trust * (whole.at_edge - values[:, 0]) + trend

    # A change of slope may come again. Over time it can come at any moment, as in a random walk.
    as_random_walk = (distances * (distances - positions[:, _OUTER_KNOTS])).sqrt()
    # In a skewed column the inner part is short, and says little about the far end.
    relevance = (-1 / positions[:, _OUTER_KNOTS] - 1).clamp_max(1)
    change = change * relevance.where(~lines.is_date[:, None], 1)
    errors = [
        lines.walks[:, None].expand_as(trend),
        whole.scatter * (distances / _NEAR).sqrt(),
        trend * torch.where(is_checked, _DOUBT_OF_SLOPE, _DOUBT_OF_UNCHECKED_SLOPE),
        change * as_random_walk.where(lines.is_date[:, None], distances) * _DOUBT_OF_CHANGE,
    ]
    return shift, torch.stack(errors).norm(dim=0)


def _fit_line(values: Tensor, positions: Tensor) -> _Line:
    centred = positions - positions.mean(1, keepdim=True)
    slope = (centred * values).sum(1) / centred.square().sum(1).clamp_min(torch.finfo().eps)
    at_edge = values.mean(1) - slope * positions.mean(1)
    residuals = values - at_edge[:, None] - slope[:, None] * positions
    return _Line(slope, at_edge, residuals.square().mean(1).sqrt())
