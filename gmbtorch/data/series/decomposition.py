"""Compute the anchor as seasonal patterns, a level and a trend, each fitted to the window's past.

Throughout this module, `past` has the shape `[batch, context]`, and NaN marks an unknown value.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from gmbtorch.data.series.anchors import by_phase, mean_deviation, typical_change
from gmbtorch.utils.devices import constant

_CYCLE_DECAY = 0.8  # A cycle's weight, beside that of the next nearer one.
_PRIOR_TRUST = 0.5  # In a pattern that has had no chance to repeat.
# A level is a mean whose weights fade over about this many steps. The first is the last value.
_MEMORIES = 0.1, 1.0, 5.0, 25.0, math.inf
_FADING_POWER = 6  # Unlike exponential weights, these do not underflow across a long gap.
_N_ORIGINS, _N_LEADS, _ORIGIN_DECAY = 24, 4, 0.95
_CHOOSINESS = 8  # A forecast's share of the blend is its error to minus this power.
_PRIOR_VALUES = 3  # A trend is shrunk as if this many more values had shown none.
_FEW_VALUES = 4  # With no more than these, the error is at least the past's own deviation.
_TINY = 1e-12


def decomposed_anchor(past: Tensor, horizon: int, seasons: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Return a baseline forecast `[batch, context + horizon]` and its typical error `[batch, 1]`.

    Over the context, the forecast is the patterns around the latest level. The `seasons` are in
    order, the shortest first.
    """
    context = past.shape[1]
    patterns = past.new_zeros(len(past), context + horizon)
    for season in seasons:
        # A weekend must not shape the next days, so all the seasons forget at the longest's pace.
        decay = _CYCLE_DECAY ** (season / seasons[-1])
        patterns += _pattern(past - patterns[:, :context], horizon, season, decay)
    if seasons:
        patterns *= _gains(past, patterns, seasons[0])
    level, slope, error = _level_and_trend(past - patterns[:, :context], horizon)
    leads = torch.arange(1 - context, horizon + 1, device=past.device).clamp_min(0)
    deviation = mean_deviation(past)
    error = error.where(~error.isnan(), deviation) + _hidden_error(past, seasons)
    # Among several forecasts of a few values, one does well by chance.
    doubt = (_FEW_VALUES / (~past.isnan()).sum(1, keepdim=True)).square().clamp(1e-3, 1)
    return level + slope * leads + patterns, error + doubt * deviation


def _hidden_error(past: Tensor, seasons: Sequence[int]) -> Tensor:
    """Return `[batch, 1]`: by how much its idle steps lower the mean error of a mostly flat series.

    Such a series seldom moves, but the scale must be that of its moves.
    """
    changes = past.diff()
    idle_share = (changes == 0).sum(1, keepdim=True) / changes.isfinite().sum(1, keepdim=True)
    move = typical_change(past, 1)
    for season in seasons:
        repeats = (past[:, season:] == past[:, :-season]).any(1, keepdim=True)
        seasonal_move = typical_change(past, season)
        move = move.fmin(seasonal_move).masked_fill(seasonal_move.isnan() & repeats, 0)
    return (idle_share * move).nan_to_num(0)


def _pattern(past: Tensor, horizon: int, season: int, decay: float) -> Tensor:
    """Return a season's pattern `[batch, context + horizon]`, as far as it has been repeating.

    Each cycle's pattern is predicted from the other cycles, so the past is left with honest errors.
    """
    cycles = _without_slopes(by_phase(past, season))
    shapes, is_known = (cycles - cycles.nanmean(2, keepdim=True)).nan_to_num(0), ~cycles.isnan()
    # The mean of a part of a cycle is not its level.
    weights = is_known * is_known.float().mean(2, keepdim=True).square()

    numbers = torch.arange(cycles.shape[1] + 1, device=past.device)
    distances = (numbers[:, None] - numbers[:-1]).abs()
    kernel = (decay**distances).clamp_min(_TINY) * (distances > 0)
    guesses = (kernel @ (weights * shapes) / (kernel @ weights)).nan_to_num(0)
    earlier, ahead = guesses[:, :-1], guesses[:, -1]
    trust = _trust(earlier, shapes, weights * kernel[-1, :, None].sqrt())
    phases = torch.arange(horizon, device=past.device) % season
    return trust * torch.cat([earlier.flatten(1)[:, -past.shape[1] :], ahead[:, phases]], dim=1)


def _without_slopes(cycles: Tensor) -> Tensor:
    """Remove the trend within each of the `cycles` `[batch, cycles, season]`, keeping its mean."""
    rises = pad(cycles.diff(dim=1).nanmean(2), (1, 1), value=math.nan)
    rises = rises.unfold(1, 2, 1).nanmean(2, keepdim=True).nan_to_num(0)
    season = cycles.shape[2]
    return cycles - rises * (torch.arange(season, device=cycles.device) + (1 - season) / 2) / season


def _gains(past: Tensor, patterns: Tensor, season: int) -> Tensor:
    """Return factors `[batch, context + horizon]` for `patterns` whose size changes over time.

    Each cycle shows its own size, which is believed as far as sizes last from cycle to cycle.
    """
    context = past.shape[1]
    expected = patterns[:, :context].masked_fill(past.isnan(), math.nan)
    seen, expected = (_without_slopes(by_phase(values, season)) for values in (past, expected))
    seen, expected = (cycles - cycles.nanmean(2, keepdim=True) for cycles in (seen, expected))
    energies = expected.square().nansum(2)
    energies = energies + energies.mean(1, keepdim=True) / 10  # A fragment of a cycle shows little.
    excess = (((seen - expected) * expected).nansum(2) / energies).nan_to_num(0).clamp(-1, 2)
    autocorrelation = (excess[:, 1:] * excess[:, :-1]).sum(1) / excess.square().sum(1)
    gains = 1 + autocorrelation.nan_to_num(0).clamp(0, 1).sqrt()[:, None] * excess
    by_step = gains[..., None].expand(-1, -1, season).flatten(1)[:, -context:]
    return torch.cat([by_step, gains[:, -1:].expand(-1, patterns.shape[1] - context)], dim=1)


def _trust(guesses: Tensor, shapes: Tensor, weights: Tensor) -> Tensor:
    """Return the slope `[batch, 1]`, from 0 to 1, of a regression of `shapes` on `guesses`."""

    def total(values: Tensor) -> Tensor:
        return (weights * values).sum((1, 2))[:, None]

    noise = total((shapes - guesses).square()) / total(weights.sign()) + _TINY
    slope = (total(guesses * shapes) + _PRIOR_TRUST * noise) / (total(guesses.square()) + noise)
    return slope.nan_to_num(0).clamp(0, 1)


def _level_and_trend(past: Tensor, horizon: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the level, its slope and their typical error, each `[batch, 1]`.

    Several simple forecasts are tried from recent origins, and blended by how well they did.
    """
    context, device = past.shape[1], past.device
    stride = max(1, min(context // _N_ORIGINS, horizon // 2))
    origins = (context - 1 - stride * torch.arange(_N_ORIGINS, device=device)).clamp_min(0)
    levels, slopes = _simple_forecasts(past, pad(origins, (1, 0), value=context))

    leads = torch.linspace(1, horizon, _N_LEADS, device=device).long()
    truths = pad(past, (0, horizon), value=math.nan)[:, None, origins[:, None] + leads - 1]
    misses = (truths - levels[..., 1:, None] - slopes[..., 1:, None] * leads).abs()
    recency = _ORIGIN_DECAY ** torch.arange(_N_ORIGINS, device=device)[:, None]
    errors = ((misses * recency).nansum(2) / (~misses[:, :1].isnan() * recency).sum(2)).nanmean(2)
    shares = (-_CHOOSINESS * (errors.nan_to_num(0) + _TINY).log()).softmax(1)
    level, slope, error = (
        (shares * part).sum(1, keepdim=True) for part in (levels[..., 0], slopes[..., 0], errors)
    )
    return level, slope, error


def _simple_forecasts(past: Tensor, origins: Tensor) -> tuple[Tensor, Tensor]:
    """Return the levels and the slopes `[batch, forecasts, origins]`, from before each origin.

    There are two forecasts for each length of memory: a flat one, and one with the past's trend.
    """
    ages = (origins - 1 - torch.arange(past.shape[1], device=past.device)[:, None])[:, None]
    spans = _FADING_POWER * constant(_MEMORIES, like=past)[:, None]
    weights = (1 + ages.clamp_min(0) / spans) ** -_FADING_POWER * (ages >= 0)
    is_known = (~past.isnan()).float()
    totals = torch.tensordot(is_known, weights, dims=1)
    levels = torch.tensordot(past.nan_to_num(0), weights, dims=1) / totals
    mean_ages = torch.tensordot(is_known, weights * ages, dims=1) / totals

    # The trend leads from the mean of all the past to that of the last few values.
    slope = (levels[:, 1] - levels[:, -1]) / (mean_ages[:, -1] - mean_ages[:, 1]).clamp_min(0.1)
    n_known = totals[:, -1]
    slopes = (slope * n_known / (n_known + _PRIOR_VALUES))[:, None].expand_as(levels)
    trending = levels + slopes * mean_ages
    return torch.cat([levels, trending], dim=1), torch.cat([0 * slopes, slopes], dim=1)
