"""Scores of predictive distributions, as functions that give a value for each row."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gmbtorch.distributions.base import PredictiveDistribution

_MIN_CHANCE = 1e-15
_MIN_CONDITION = 1e-9  # A mean given a rarer event would be only rounding error.


def pinball_loss(quantiles: Tensor, levels: Sequence[float], y: Tensor) -> Tensor:
    """Return the loss `[...]` of `quantiles` `[..., Q]` for `y` `[...]`, averaged over levels."""
    errors = y[..., None] - quantiles
    return (errors * errors.new_tensor(levels) + (-errors).relu()).mean(-1)


def chance_from(forecast: PredictiveDistribution, bound: Tensor) -> Tensor:
    """Return `P(Y >= bound)` `[...]`. It is never so small as to be only a rounding error."""
    return (1 - forecast.cdf(bound) + forecast.point_mass(bound)).clamp(_MIN_CHANCE, 1)


def log_score(
    forecast: PredictiveDistribution, y: Tensor, is_censored: Tensor | None = None
) -> Tensor:
    """Return minus the log `[...]` of the density or mass at `y`, or if censored of `P(Y >= y)`."""
    if is_censored is None or not is_censored.any():
        return -forecast.log_prob(y)
    return -chance_from(forecast, y).log().where(is_censored, forecast.log_prob(y))


def is_inside(interval: Tensor, y: Tensor) -> Tensor:
    """Return whether `y` `[...]` lies in the `interval` `[..., 2]`, ends included."""
    return (interval[..., 0] <= y) & (y <= interval[..., 1])


def expected_outcomes(forecast: Any, y: Tensor, is_censored: Tensor | None) -> Tensor:
    """Return `y` `[n]`, with each censored row at its forecast's mean from the bound on."""
    if is_censored is None or not is_censored.any():
        return y
    excess = forecast.mean_excess(y) / chance_from(forecast, y).clamp_min(_MIN_CONDITION)
    return y + excess * is_censored


def pit_range(
    forecast: PredictiveDistribution, y: Tensor, is_censored: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return the top `[...]` and the width of the range in which each row's PIT lies.

    The PIT is the forecast's CDF at the outcome. It is one number, except on a point mass, where it
    is anywhere across the jump, and for a censored row, where it is anywhere beyond the bound.
    """
    top, width = forecast.cdf(y), forecast.point_mass(y)
    if is_censored is None:
        return top, width
    return top.masked_fill(is_censored, 1), width + (1 - top) * is_censored


def draw_pit(
    forecast: PredictiveDistribution,
    y: Tensor,
    generator: torch.Generator,
    is_censored: Tensor | None = None,
) -> Tensor:
    """Return a PIT `[...]` on the CPU, drawn from its range so that ties cannot hide an error."""
    top, width = pit_range(forecast, y, is_censored)
    draws = torch.rand(y.shape, generator=generator, dtype=torch.float64, device="cpu")
    return top.cpu() - draws * width.cpu()


def chance_inside(
    forecast: PredictiveDistribution, interval: Tensor, y: Tensor, is_censored: Tensor | None
) -> Tensor:
    """Return `is_inside`, or for a censored row the chance of that which its forecast gives."""
    if is_censored is None:
        return is_inside(interval, y)
    lower, upper = interval.unbind(-1)
    mass = chance_from(forecast, lower.maximum(y)) - (1 - forecast.cdf(upper))
    chance = (mass / chance_from(forecast, y)).clamp(0, 1) * (y <= upper)
    return chance.where(is_censored, is_inside(interval, y))


def calibration_gaps(
    forecast: PredictiveDistribution,
    y: Tensor,
    n_levels: int = 99,
    is_censored: Tensor | None = None,
) -> Tensor:
    """Return `[..., n_levels]`: at even levels, the chance that the PIT is below, minus the level.

    For calibrated forecasts every gap averages to zero. The PIT is spread evenly across its
    `pit_range`, so this holds for discrete forecasts and censored rows too.
    """
    top, width = (part[..., None] for part in pit_range(forecast, y, is_censored))
    levels = torch.arange(1, n_levels + 1, dtype=top.dtype, device=top.device) / (n_levels + 1)
    return torch.where(width > 0, (1 + (levels - top) / width).clamp(0, 1), top <= levels) - levels


def outcome_columns(
    forecast: PredictiveDistribution,
    y: Tensor,
    generator: torch.Generator,
    is_censored: Tensor | None = None,
) -> dict[str, Tensor]:
    """Return what checks a forecast, flattened: "y", the "mean", the "variance" and the "pit"."""
    columns = {
        "y": expected_outcomes(forecast, y, is_censored),
        "mean": forecast.mean,
        "variance": forecast.variance,
        "pit": draw_pit(forecast, y, generator, is_censored),
    }
    return {name: values.flatten().cpu() for name, values in columns.items()}
