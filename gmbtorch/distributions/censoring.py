"""Stand-ins for censored values, drawn from the Kaplan-Meier estimate beyond their bounds."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gmbtorch.distributions.base import PredictiveDistribution
from gmbtorch.distributions.binning import Floats, find_atoms
from gmbtorch.distributions.scores import draw_pit

_TAIL_SHARE = 1 / 3  # The last known values, whose hazard goes on beyond the data.
_MAX_LEVEL = 1 - 1e-12


def impute(values: Floats, is_censored: NDArray[np.bool_], upper: float = math.inf) -> Floats:
    """Return `values` `[n]`, with a seeded draw from its bound to `upper` for each censored one.

    The result is distributed as the outcomes would be without censoring. Nothing is known beyond
    the largest value, so there the hazard is taken to stay as it last was.
    """
    if is_censored.all():
        raise ValueError("every row is censored, so no outcome is known")
    known, bounds, rng = values[~is_censored], values[is_censored], np.random.default_rng(0)
    times, counts = np.unique(known, return_counts=True)
    at_risk = len(values) - np.sort(values).searchsorted(times)
    hazards = np.append(0, -np.log1p(-counts / (at_risk + 0.5)).cumsum())  # Cumulative.
    drawn_hazards = hazards[times.searchsorted(bounds)] + rng.exponential(size=len(bounds))
    places, shares = hazards[1:].searchsorted(drawn_hazards), rng.random(len(bounds))

    # Spread each step of the estimate over the gap before it, or it would look like a point mass.
    ends = np.append(times, values.max())[places]
    starts = np.maximum(np.append(-math.inf, times)[places], bounds)
    inside = np.where(np.isin(ends, find_atoms(known)), ends, ends - shares * (ends - starts))
    beyond = values.max() + (drawn_hazards - hazards[-1]) * _tail_scale(values, known)
    if upper < math.inf:
        beyond = np.where(beyond < upper, beyond, upper - shares * (upper - values.max()))
    if (values == values.round()).all():
        inside, beyond = np.ceil(inside), np.floor(beyond)
    imputed = values.copy()
    imputed[is_censored] = np.where(places < len(times), inside, beyond)
    return imputed


def impute_by_pit(forecast: PredictiveDistribution, y: Tensor, is_censored: Tensor) -> Tensor:
    """Return `y` `[n]`, where each censored row's PIT is drawn from the higher PITs of all rows.

    So the stand-ins err as the known outcomes do, and do not flatter the forecasts.
    """
    pit = draw_pit(forecast, y, torch.Generator().manual_seed(0))
    pit = (forecast.cdf(y) - forecast.point_mass(y)).where(is_censored, pit)
    return forecast.icdf(impute_pits(pit, is_censored)).maximum(y).where(is_censored, y)


def impute_pits(pit: Tensor, is_censored: Tensor) -> Tensor:
    """Return the PITs `[n]`, with a draw from above its lower bound for each censored one."""
    # These are the Cox-Snell residuals, whose hazard is constant if the forecasts are right.
    residuals = -(-pit.clamp(0, _MAX_LEVEL)).log1p()
    levels = -(-torch.from_numpy(impute(residuals.numpy(), is_censored.numpy()))).expm1()
    return levels.clamp_max(_MAX_LEVEL)


def _tail_scale(values: Floats, known: Floats) -> float:
    """Return the mean of the exponential distribution that best fits the upper end of the data."""
    start = np.quantile(known, 1 - _TAIL_SHARE, method="lower")
    time_at_risk = np.maximum(values - start, 0).sum()
    return float(time_at_risk / np.count_nonzero(known >= start) or values.std() or 1)
