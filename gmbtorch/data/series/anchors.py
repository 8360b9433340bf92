"""Compute the anchor, a simple baseline forecast that a window's values are measured against.

Throughout this module, `past` has the shape `[batch, context]`, and NaN marks an unknown value.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

# In the seasonal pattern, each season has this weight relative to the season after it.
_CYCLE_DECAY = 0.75
# A row needs this many known values, and an outlier lies this many ranges beyond the other values.
_MIN_VALUES_FOR_OUTLIERS, _OUTLIER_RANGES = 12, 10


def blended_anchor(past: Tensor, horizon: int, season: int) -> tuple[Tensor, Tensor]:
    """Return a baseline forecast `[batch, context + horizon]` and its typical error `[batch, 1]`.

    The forecast blends the seasonal pattern with the last known value, and favours whichever would
    have had the smaller error in `past`. The caller must shift `past` so that its last known value
    is 0. Only models of format 1 use it.
    """
    whole_seasons = season * math.ceil(horizon / 2 / season)
    seasonal_error = typical_change(past, whole_seasons)
    lags = [1 + (horizon - 1) * third // 3 for third in range(4)]
    flat_error = row_mean(torch.cat([typical_change(past, lag) for lag in lags], dim=1))
    # An error estimate is NaN if the past is too short for the lag, or repeats exactly at the lag.
    deviation = mean_deviation(past)
    flat_error = flat_error.where(~flat_error.isnan(), deviation)
    repeats = (past[:, whole_seasons:] == past[:, :-whole_seasons]).any(1, keepdim=True)
    seasonal_error = seasonal_error.where(~seasonal_error.isnan(), flat_error * ~repeats)
    trust = (1 / (1 + (seasonal_error / flat_error) ** 4)).nan_to_num(0)
    error = flat_error.lerp(seasonal_error, trust) + deviation / 1000
    return trust * _pattern(past, horizon, season), error


def by_phase(past: Tensor, season: int) -> Tensor:
    """Split `past` into seasons `[batch, cycles, season]`, padding the start with NaN.

    The last season ends where `past` ends, so the first forecast step has phase 0.
    """
    return pad(past, (-past.shape[1] % season, 0), value=math.nan).unflatten(1, (-1, season))


def mean_deviation(values: Tensor) -> Tensor:
    """Return each row's mean absolute deviation `[batch, 1]` from its mean, ignoring NaN."""
    return row_mean((values - row_mean(values)).abs())


def latest_known(values: Tensor, dim: int) -> Tensor:
    """Return the last non-NaN value along `dim`, or NaN if there is none. `dim` keeps size 1."""
    backwards = values.flip(dim)
    return backwards.gather(dim, backwards.isnan().byte().argmin(dim, keepdim=True))


def unknown_at_end(past: Tensor) -> Tensor:
    """Return how many steps `[batch]` follow each row's last known value."""
    return past.isnan().flip(1).byte().argmin(1)


def mask_outliers(past: Tensor) -> Tensor:
    """Return `past` with outliers replaced by NaN.

    Only the two highest and the two lowest values of a row can be outliers, and only if they lie
    far outside the range of the row's other values.
    """
    if past.shape[1] < _MIN_VALUES_FOR_OUTLIERS:
        return past
    high = past.nan_to_num(-math.inf).topk(3).values[:, 2:]
    low = past.nan_to_num(math.inf).topk(3, largest=False).values[:, 2:]
    enough = (~past.isnan()).sum(1, keepdim=True) >= _MIN_VALUES_FOR_OUTLIERS
    reach = _OUTLIER_RANGES * (high - low)
    is_outlier = (past < low - reach) | (past > high + reach)
    return past.masked_fill(is_outlier & enough & (reach > 0), math.nan)


def typical_change(past: Tensor, lag: int) -> Tensor:
    """Return the mean size `[batch, 1]` of the non-zero changes over `lag` steps.

    Zero changes are left out, because they would understate the scale of a mostly flat series.
    """
    changes = (past[:, lag:] - past[:, :-lag]).abs().nan_to_num(0)
    return changes.sum(1, keepdim=True) / changes.sign().sum(1, keepdim=True)


def row_mean(values: Tensor) -> Tensor:
    """Return each row's mean `[batch, 1]`, ignoring NaN."""
    return values.nanmean(1, keepdim=True)


def _pattern(past: Tensor, horizon: int, season: int) -> Tensor:
    """Return the seasonal forecast `[batch, context + horizon]`.

    The forecast is the mean of the latest season plus the average seasonal shape, in which recent
    seasons weigh most.
    """
    cycles = by_phase(past, season)
    levels = cycles.nanmean(2, keepdim=True)
    recency = _CYCLE_DECAY ** torch.arange(cycles.shape[1], 0, -1, device=past.device)[:, None]
    weights = recency.clamp_min(1e-6) * ~cycles.isnan()
    shape = ((weights * (cycles - levels)).nansum(1) / weights.sum(1)).nan_to_num(0)
    phases = torch.arange(-past.shape[1], horizon, device=past.device) % season
    return (latest_known(levels[..., 0], dim=1) + shape)[:, phases]
