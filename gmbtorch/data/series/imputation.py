"""Fill in a window's censored values, so that a capped past does not pull its forecast down."""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d
from torch.special import log_ndtr, ndtr, ndtri

from gmbtorch.data.series.anchors import by_phase, row_mean

GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # Its multiples' fractional parts spread evenly over [0, 1].
_EM_STEPS = 10
_ANSCOMBE = 3 / 8  # Added to a count before its root, it evens out the variance of small ones.
_LEVEL_REACH = 14  # The local level is the mean of the values within this many steps.
_PRIOR_VALUES = 2  # The usual scale counts as much as this many values.
_FARTHEST_BOUND = 6.0  # In deviations. Further out, the normal tail underflows.


def impute(
    past: Tensor, bounds: Tensor, whole: Tensor, season: int, relative_scale: float
) -> Tensor:
    """Return `past` `[batch, context]`, with each censored value raised to a plausible true one.

    Each window gets its own Tobit model: a local level, a seasonal pattern and normal noise, fitted
    by the EM algorithm. Values are then taken at evenly spread quantiles beyond their bounds, so
    that the window varies as much as it would have without them.

    Args:
        past: NaN where a value is unknown.
        bounds: `[batch, context]`, the least that each censored value may be, and NaN elsewhere.
        whole: `[batch, 1]`, whether the values are counts.
        season: The steps in a season, or 1.
        relative_scale: A window's usual noise, as a share of the size of its values.
    """
    is_censored = ~(bounds.isnan() | past.isnan())
    bounds = bounds.where(is_censored, past)
    # The roots of counts and amounts are nearer to normal, and to having one variance.
    takes_root = ~(bounds < 0).any(1, keepdim=True)
    bounds = (bounds + _ANSCOMBE * whole).sqrt().where(takes_root, bounds)
    usual_deviation = relative_scale * row_mean(bounds.abs()) / (1 + takes_root)
    n_known = (~past.isnan()).sum(1, keepdim=True)

    filled, variances = bounds, torch.zeros_like(bounds)
    for _ in range(_EM_STEPS):
        expected = _smooth(filled, season)
        squares = ((filled - expected).square() + variances).nansum(1, keepdim=True)
        squares = squares + _PRIOR_VALUES * usual_deviation.square()
        deviation = (squares / (n_known + _PRIOR_VALUES)).sqrt()
        z = ((bounds - expected) / deviation).nan_to_num(0).clamp(-_FARTHEST_BOUND, _FARTHEST_BOUND)
        hazard = (-z.square() / 2 - log_ndtr(-z)).exp() / math.sqrt(math.tau)
        filled = (expected + deviation * hazard).maximum(bounds).where(is_censored, bounds)
        variances = deviation.square() * (1 + z * hazard - hazard.square()) * is_censored

    later_ones = is_censored.sum(1, keepdim=True) - is_censored.cumsum(1)
    levels = (0.5 + GOLDEN_RATIO * later_ones.double()).frac()  # The latest gets the median.
    drawn = (expected - deviation * ndtri(levels * ndtr(-z))).maximum(bounds)
    return (drawn.square() - _ANSCOMBE * whole).where(takes_root, drawn).where(is_censored, past)


def _smooth(values: Tensor, season: int) -> Tensor:
    """Return the local level plus the seasonal pattern `[batch, context]`.

    A value has no say in its own part of the pattern, or a censored one would keep raising itself.
    """
    is_known = (~values.isnan()).to(values.dtype)
    sums, counts = avg_pool1d(
        torch.stack([values.nan_to_num(0), is_known]), 2 * _LEVEL_REACH + 1, 1, _LEVEL_REACH
    )
    level = sums / counts
    if season == 1:
        return level
    cycles = by_phase(values - level, season)
    others = cycles.nansum(1, keepdim=True) - cycles
    pattern = others / (~cycles.isnan()).sum(1, keepdim=True)
    # The pattern counts only as far as it predicts the values that it left out.
    trust = (pattern * cycles).nansum((1, 2)) / pattern.square().nansum((1, 2))
    pattern = pattern * trust.nan_to_num(0).clamp(0, 1)[:, None, None]
    return level + pattern.flatten(1)[:, -values.shape[1] :]
