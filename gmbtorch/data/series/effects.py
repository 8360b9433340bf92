"""A simple regression on the future covariates, whose effect becomes part of each window's anchor.

A network that had to learn a tenfold promotion by itself would have to reach far beyond the scale
of the window, from the few windows that hold a promotion. With the effect taken out of the past and
put into the anchor, the network only learns what the regression leaves.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from gmbtorch.data.rows import subsample
from gmbtorch.data.series.panel import Panel
from gmbtorch.maths.outliers import winsorise
from gmbtorch.utils.devices import constant

_MAX_PAIRS = 200_000
_MIN_PAIRS_PER_FEATURE = 10
_MIN_IMPROVEMENT = 0.03  # The share of the error that the effects must remove to be used.
_NEWTON_STEPS = 12
_PRIOR_PRECISION = 16  # Of a log factor, in units of the shares' noise.
_MAX_LOG_FACTOR = 7.0
_GAIN_STEPS, _MAX_GAIN_STEP = 3, 0.5
_MIN_GAIN_SPREAD, _MIN_GAIN_PENALTY, _STANDARD_ERRORS = 0.1, 0.05, 2
# A value whose factor is this far below the others, as on a closed day, says nothing of the level.
_FAINT = 1 / 20


@dataclass
class CovariateEffects:
    """A linear function of the encoded future covariates, which all the series share.

    Attributes:
        coefficients: One for each feature.
        multiplies: If True, the function is the log of a factor. If False, it is added.
        limits: Its least and greatest value in training, which it never leaves.
        lag: The steps between the values that were compared.
        gain_penalty: If series clearly differ in how strongly they respond, each window multiplies
            the function by a gain of its own. This ridge penalty draws that gain towards 1.
    """

    coefficients: list[float]
    multiplies: bool
    limits: list[float]
    lag: int = 1
    gain_penalty: float | None = None

    def __call__(self, features: Tensor, gains: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return `offset` and `factor` `[...]`, where `value = offset + factor * plain value`."""
        effect = (features @ constant(self.coefficients, features)).double().clamp(*self.limits)
        if gains is not None:
            effect = (gains * effect).clamp(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR)
        if self.multiplies:
            return torch.zeros_like(effect), effect.exp()
        return effect, torch.ones_like(effect)

    def gains(self, values: Tensor, features: Tensor) -> Tensor | None:
        """Return how strongly `[batch, 1]` the `values` `[batch, steps]` respond, or None."""
        if self.gain_penalty is None:
            return None
        effect, later = self(features)[1].log(), values[:, self.lag :]
        shares = later / (later + values[:, : -self.lag])
        is_usable = (shares >= 0) & (shares <= 1)
        changes = (effect[:, self.lag :] - effect[:, : -self.lag]) * is_usable
        shares, gains = shares.where(is_usable, 0), values.new_ones(len(values), 1)
        for _ in range(_GAIN_STEPS):  # Newton's method, on the model of `_fit_log_factors`.
            expected = (gains * changes).sigmoid()
            slope = (changes * (shares - expected)).sum(1, keepdim=True)
            curvature = (changes.square() * expected * (1 - expected)).sum(1, keepdim=True)
            step = (slope - self.gain_penalty * (gains - 1)) / (curvature + self.gain_penalty)
            gains = gains + step.clamp(-_MAX_GAIN_STEP, _MAX_GAIN_STEP)
        return gains.clamp_min(0)

    def remove(self, values: Tensor, features: Tensor, gains: Tensor | None = None) -> Tensor:
        """Return the plain values `[batch, steps]`, with NaN for those that the effects drown."""
        offset, factor = self(features, gains)
        plain = (values - offset) / factor
        if not self.multiplies or self.limits[0] - self.limits[1] > math.log(_FAINT):
            return plain
        usual = factor.where(~values.isnan(), math.nan).nanmedian(1, keepdim=True).values
        return plain.masked_fill(factor < _FAINT * usual, math.nan)


def fit_effects(panel: Panel, season: int, provisional: bool = False) -> CovariateEffects | None:
    """Return the effects that best explain the series' changes, or None if none explains much.

    Each value is compared with the one a step or a season earlier, so a series' level drops out.
    `provisional` effects are factors wherever those are possible, however little they explain.
    """
    n_features = panel.future.shape[1]
    if not n_features:
        return None
    pairs = min((_pairs(panel, lag) for lag in (1, season)), key=lambda p: _change(panel, p))
    if pairs.shape[1] < _MIN_PAIRS_PER_FEATURE * n_features:
        return None
    values, features = panel.values[pairs], panel.future[pairs]
    changes, weights = (features[1] - features[0]).double(), panel.weights_at(pairs).amin(0)
    units = _inverse_sizes(panel, pairs[1], values)

    def error(effects: CovariateEffects, gains: Tensor | None = None) -> float:
        offset, factor = effects(features, gains)
        plain = (values - offset) / factor
        size = factor.mean(0).minimum(factor.amin(0) / (2 * _FAINT))
        return float(weights @ winsorise(units * (plain[1] - plain[0]).abs() * size))

    fitted = {False: _fit_offsets(changes, values[1] - values[0], units * weights.sqrt())}
    if (values >= 0).all():
        fitted[True] = _fit_log_factors(changes, values, weights)
    candidates = [_limited(panel, slopes, multiplies) for multiplies, slopes in fitted.items()]
    if provisional:
        return candidates[-1]
    errors = [error(effects) for effects in candidates]
    if (factors := candidates[-1]).multiplies and (found := _fit_gains(panel, pairs, factors)):
        factors.lag, (factors.gain_penalty, gains) = int(pairs[1, 0] - pairs[0, 0]), found
        errors[-1] = error(factors, gains)
    without = CovariateEffects([0.0] * n_features, False, [0, 0])
    is_useful = min(errors) < (1 - _MIN_IMPROVEMENT) * error(without)
    return candidates[errors.index(min(errors))] if is_useful else None


def _pairs(panel: Panel, lag: int) -> Tensor:
    """Return the slots `[2, n]` of known values that are `lag` apart, the earlier ones first."""
    is_known = ~panel.values.isnan()
    later = subsample((is_known & is_known.roll(lag)).nonzero()[:, 0], _MAX_PAIRS, seed=0)
    later = later[later - lag >= panel.starts[panel.series_at(later)]]
    return torch.stack([later - lag, later])


def _change(panel: Panel, pairs: Tensor) -> float:
    return float(panel.values[pairs].diff(dim=0).abs().mean().nan_to_num(torch.inf))


def _inverse_sizes(panel: Panel, slots: Tensor, values: Tensor) -> Tensor:
    """Return one over the mean change `[n]` of each pair's series, so that all count alike."""
    series, changes = panel.series_at(slots), (values[1] - values[0]).abs()
    sizes = (series.bincount(changes) / series.bincount())[series]
    return (1 / sizes).where(sizes > 0, 0)


def _fit_offsets(changes: Tensor, differences: Tensor, weights: Tensor) -> Tensor:
    """Return the slopes `[features]` of a weighted ridge regression."""
    unit = weights.square().mean().sqrt().clamp_min(1e-300)
    design, y = changes * (weights / unit)[:, None], winsorise(differences * weights) / unit
    ridge = 0.1 * torch.eye(design.shape[1], dtype=design.dtype, device="cpu")
    return torch.linalg.solve(design.T @ design + ridge, design.T @ y)


def _fit_log_factors(changes: Tensor, values: Tensor, weights: Tensor) -> Tensor:
    """Return the slopes `[features]` of a logistic regression of the later value's share.

    The odds of that share are the ratio of the two values. Unlike the log of the ratio, the share
    allows for zeros, and is bounded however wild a value is.
    """
    has_total = values.sum(0) > 0
    design, shares = changes[has_total], (values[1] / values.sum(0))[has_total]
    weighted, slopes = design.T * weights[has_total], design.new_zeros(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        expected = (design @ slopes).sigmoid()
        penalty = _PRIOR_PRECISION * (shares - expected).square().mean().nan_to_num(1) + 1e-6
        curvature = weighted * (expected * (1 - expected)) @ design
        curvature.diagonal().add_(penalty)
        slopes += torch.linalg.solve(curvature, weighted @ (shares - expected) - penalty * slopes)
    return slopes


def _fit_gains(
    panel: Panel, pairs: Tensor, effects: CovariateEffects
) -> tuple[float, Tensor] | None:
    """Return the penalty on gains and each pair's gain `[n]`, unless the series are too alike.

    What the earlier and the later half of each series agree on is spread, and the rest is noise.
    """
    values, changes = panel.values[pairs], effects(panel.future[pairs])[1].log().diff(dim=0)[0]
    series, expected = panel.series_at(pairs[1]), changes.sigmoid()
    halves = 2 * series + (2 * pairs[1] > (panel.starts + panel.stops)[series])

    def by_half(terms: Tensor) -> Tensor:
        return halves.bincount(terms.where(values.sum(0) > 0, 0), 2 * len(panel.starts)).view(-1, 2)

    slopes = by_half(changes * (values[1] / values.sum(0) - expected))
    curvatures = by_half(changes.square() * expected * (1 - expected))
    agreement = slopes.prod(1)
    variance = agreement.sum() / curvatures.prod(1).sum()
    if not (
        agreement.sum() > _STANDARD_ERRORS * agreement.norm() and variance > _MIN_GAIN_SPREAD**2
    ):
        return None
    disagreement = (slopes / curvatures).diff()[:, 0].square()
    noise = (disagreement * curvatures.prod(1) / curvatures.sum(1)).nanmean()
    penalty = max(float(noise / variance), _MIN_GAIN_PENALTY)
    return penalty, (1 + slopes.sum(1) / (curvatures.sum(1) + penalty))[series]


def _limited(panel: Panel, slopes: Tensor, multiplies: bool) -> CovariateEffects:
    limits = torch.stack((panel.future @ slopes.float())[~panel.values.isnan()].aminmax())
    if multiplies:
        limits = limits.clamp(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR)
    return CovariateEffects(slopes.tolist(), multiplies, limits.tolist())
