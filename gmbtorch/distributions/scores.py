"""Scores of predictive distributions, as functions that give a value for each row."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gmbtorch.distributions.base import PredictiveDistribution

_MIN_CHANCE = 1e-15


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
    if is_censored is None:
        return -forecast.log_prob(y)
    return -chance_from(forecast, y).log().where(is_censored, forecast.log_prob(y))


def is_inside(interval: Tensor, y: Tensor) -> Tensor:
    """Return whether `y` `[...]` lies in the `interval` `[..., 2]`, ends included."""
    return (interval[..., 0] <= y) & (y <= interval[..., 1])


def calibration_gaps(forecast: PredictiveDistribution, y: Tensor, n_levels: int = 99) -> Tensor:
    """Return `[..., n_levels]`: at even levels, the chance that the PIT is below, minus the level.

    The PIT is the forecast's CDF at `y`. For calibrated forecasts every gap averages to zero. On a
    point mass the PIT is spread evenly across the jump, so this holds for discrete forecasts too.
    """
    top, jump = forecast.cdf(y)[..., None], forecast.point_mass(y)[..., None]
    levels = torch.arange(1, n_levels + 1, dtype=top.dtype, device=top.device) / (n_levels + 1)
    return torch.where(jump > 0, (1 + (levels - top) / jump).clamp(0, 1), top <= levels) - levels


def outcome_columns(
    forecast: PredictiveDistribution, y: Tensor, generator: torch.Generator
) -> dict[str, Tensor]:
    """Return what checks a forecast, flattened: "y", the "mean", the "variance" and the "pit".

    On a point mass the PIT is drawn from across the jump, so that ties cannot hide an error.
    """
    draws = torch.rand(y.shape, generator=generator, dtype=torch.float64, device="cpu")
    pit = forecast.cdf(y).cpu() - draws * forecast.point_mass(y).cpu()
    columns = {"y": y, "mean": forecast.mean, "variance": forecast.variance, "pit": pit}
    return {name: values.flatten().cpu() for name, values in columns.items()}
