"""Plain forecasts from a `past` `[batch, context]`, in which NaN is unknown."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

_CYCLE_DECAY = 0.75
_MIN_VALUES_FOR_OUTLIERS, _OUTLIER_RANGES = 12, 10


def blended_anchor(past: Tensor, horizon: int, season: int) -> tuple[Tensor, Tensor]:
    """A forecast `[batch, context + horizon]` and its error `[batch, 1]`. `past` must end on 0.

    It blends the seasonal pattern with that last value, by how each would have fared.
    """
    whole_seasons = season * math.ceil(horizon / 2 / season)
    seasonal_error = _typical_change(past, whole_seasons)
    lags = [1 + (horizon - 1) * third // 3 for third in range(4)]
    flat_error = row_mean(torch.cat([_typical_change(past, lag) for lag in lags], dim=1))
    # A short past has no such pairs, and one that repeats exactly has no change.
    deviation = mean_deviation(past)
    flat_error = flat_error.where(~flat_error.isnan(), deviation)
    repeats = (past[:, whole_seasons:] == past[:, :-whole_seasons]).any(1, keepdim=True)
    seasonal_error = seasonal_error.where(~seasonal_error.isnan(), flat_error * ~repeats)
    trust = (1 / (1 + (seasonal_error / flat_error) ** 4)).nan_to_num(0)
    error = flat_error.lerp(seasonal_error, trust) + deviation / 1000
    return trust * _pattern(past, horizon, season), error


def by_phase(past: Tensor, season: int) -> Tensor:
    """`[batch, cycles, season]`, where the origin's phase is 0."""
    return pad(past, (-past.shape[1] % season, 0), value=math.nan).unflatten(1, (-1, season))


def mean_deviation(values: Tensor) -> Tensor:
    return row_mean((values - row_mean(values)).abs())


def latest_known(values: Tensor, dim: int) -> Tensor:
    """The last value along `dim` that is not NaN, if there is one. That axis stays, at size 1."""
    backwards = values.flip(dim)
    return backwards.gather(dim, backwards.isnan().byte().argmin(dim, keepdim=True))


def mask_outliers(past: Tensor) -> Tensor:
    """Without up to two values at each end that lie far beyond the range of the others."""
    if past.shape[1] < _MIN_VALUES_FOR_OUTLIERS:
        return past
    high = past.nan_to_num(-math.inf).topk(3).values[:, 2:]
    low = past.nan_to_num(math.inf).topk(3, largest=False).values[:, 2:]
    enough = (~past.isnan()).sum(1, keepdim=True) >= _MIN_VALUES_FOR_OUTLIERS
    reach = _OUTLIER_RANGES * (high - low)
    wild = (past < low - reach) | (past > high + reach)
    return past.masked_fill(wild & enough & (reach > 0), math.nan)


def _typical_change(past: Tensor, lag: int) -> Tensor:
    """`[batch, 1]`. Where most steps change nothing, the size of a change is what matters."""
    changes = (past[:, lag:] - past[:, :-lag]).abs().nan_to_num(0)
    return changes.sum(1, keepdim=True) / changes.sign().sum(1, keepdim=True)


def row_mean(values: Tensor) -> Tensor:
    return values.nanmean(1, keepdim=True)


def _pattern(past: Tensor, horizon: int, season: int) -> Tensor:
    """The latest season's level plus the recent seasons' shape, over the whole window."""
    cycles = by_phase(past, season)
    levels = cycles.nanmean(2, keepdim=True)
    recency = _CYCLE_DECAY ** torch.arange(cycles.shape[1], 0, -1, device="cpu")[:, None]
    weights = recency.clamp_min(1e-6) * ~cycles.isnan()
    shape = ((weights * (cycles - levels)).nansum(1) / weights.sum(1)).nan_to_num(0)
    phases = torch.arange(-past.shape[1], horizon, device="cpu") % season
    return (latest_known(levels[..., 0], dim=1) + shape)[:, phases]
