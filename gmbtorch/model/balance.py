"""Balance: factors for the bins or classes, which make the forecasts add up to the data.

A median of densities, or a calibrated one, keeps no average. Nor does a network that stopped early.
One set of factors restores the training rows' mean, and the rate of each class or point mass. It is
the least change that does so, in KL divergence. Before it, a tilt that depends on a forecast's size
corrects any bias that held-out rows show among the small forecasts or the large ones.
"""

from collections.abc import Callable

import torch
from scipy.optimize import brentq
from torch import Tensor

from gmbtorch.maths.outliers import winsorise
from gmbtorch.targets.base import PROBABILITY_FLOOR, Totals

_ROUNDS = 12
_MAX_LOG_FACTOR = 3.0
_MAX_SIZE_GROUPS, _MIN_GROUP_ROWS = 5, 200
_SIGNIFICANCE = 1.5  # A bias of this many standard errors is left alone, and a larger one in part.


def fit_balance(points: Tensor, weights: Tensor, totals: Totals) -> Tensor:
    """Return the factors `[d]` at which `points` `[n, d]` average to the `totals`."""
    points, weights = points.double(), weights / weights.sum()
    has_rate = ~totals.rates.isnan()
    wanted = totals.rates.where(has_rate, 1 - totals.rates.nansum()).clamp_min(1e-9)

    def average(log_factors: Tensor) -> Tensor:
        factors = log_factors.exp()
        return factors * ((weights / (points @ factors)) @ points)

    def match_rates(log_factors: Tensor) -> Tensor:
        """Take a step of iterative proportional fitting. Bins without a rate count as one."""
        found = average(log_factors)
        return log_factors + (wanted / found.where(has_rate, found[~has_rate].sum())).log()

    def match_mean(offsets: Tensor, deviations: Tensor) -> Tensor:
        """Return an exponential tilt of the bins that have no rate."""
        direction = deviations.where(~has_rate, 0) / deviations[~has_rate].abs().max()

        def excess(size: float) -> float:
            return float(average(offsets + size * direction) @ deviations)

        return nearest_root(excess, _MAX_LOG_FACTOR) * direction

    offsets, tilt = torch.zeros_like(wanted), torch.zeros_like(wanted)
    for _ in range(_ROUNDS):
        offsets = (match_rates(offsets + tilt) - tilt).clamp(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR)
        if totals.deviations is not None and totals.deviations[~has_rate].any():
            tilt = match_mean(offsets, totals.deviations)
    return (offsets + tilt).exp()


def tilt_by_size(points: Tensor, values: Tensor, tilts: Tensor) -> Tensor:
    """Tilt each of the `points` `[n, d]`, by an amount that depends on its mean.

    Args:
        points: The probabilities of the bins.
        values: `[d]`, the bins' means.
        tilts: `[2, k]`, some means in order, and the tilt at each. Between them it is linear.
    """
    (sizes, amounts), means = tilts, _means(points, values)
    passed = ((means[:, None] - sizes[:-1]) / sizes.diff()).nan_to_num(0).clamp(0, 1)
    return _tilt(points, (amounts[0] + passed @ amounts.diff())[:, None])


def fit_size_tilts(points: Tensor, values: Tensor, y: Tensor, weights: Tensor) -> Tensor | None:
    """Return the `tilts` for out-of-fold `points`, or None if they show no clear bias."""
    n_groups = min(len(y) // _MIN_GROUP_ROWS, _MAX_SIZE_GROUPS)
    if n_groups < 2:
        return None
    means, y = _means(points, values), winsorise(y.double())
    groups = means.argsort().tensor_split(n_groups)
    tilts = means.new_tensor(
        [
            [float(means[rows].median()) for rows in groups],
            [_fit_tilt(points[rows].double(), values, y[rows], weights[rows]) for rows in groups],
        ]
    )
    return tilts if tilts[1].any() else None


def chance_part(bias: Tensor, error: Tensor) -> Tensor:
    """Return how much of a `bias` with this standard `error` to put down to chance."""
    threshold = _SIGNIFICANCE * error
    return threshold.square() / bias if bias.abs() > threshold else bias


def nearest_root(function: Callable[[float], float], limit: float) -> float:
    """Return where a monotone `function` is zero, or is nearest to it, within `limit` of 0."""
    values = {end: function(end) for end in (-limit, limit)}
    if values[-limit] * values[limit] < 0:
        return brentq(function, -limit, limit, xtol=limit / 2000)
    values = {0.0: function(0.0)} | values
    return min(values, key=lambda place: abs(values[place]))


def _fit_tilt(points: Tensor, values: Tensor, y: Tensor, weights: Tensor) -> float:
    """Return the tilt that removes as much of the rows' bias as is beyond chance."""
    shares, means = weights / weights.sum(), _means(points, values)
    bias = shares @ (means - y)
    # Rows that happen to lack a large value understate the noise, so the forecasts have a say too.
    expected_noise = (points * (values - means[:, None]).square()).sum(1).median().sqrt()
    error = (shares * (means - y - bias)).norm().maximum(expected_noise * shares.norm())
    if (kept_bias := chance_part(bias, error)) == bias:
        return 0.0

    def excess(amount: float) -> float:
        return float(shares @ (_means(_tilt(points, amount), values) - y) - kept_bias)

    places = _places(points)
    width = (points @ places.square() - (points @ places).square()).mean().clamp_min(1e-6).sqrt()
    return nearest_root(excess, 1 / float(width))


def _tilt(points: Tensor, amounts: Tensor | float) -> Tensor:
    """Shift probability to the higher bins, or for negative `amounts` `[n, 1]` to the lower."""
    tilted = (points.log() + amounts * _places(points)).softmax(-1)
    return tilted.to(points.dtype).clamp_min(PROBABILITY_FLOOR)


def _places(points: Tensor) -> Tensor:
    return torch.linspace(0, 1, points.shape[1], dtype=points.dtype, device=points.device)


def _means(points: Tensor, values: Tensor) -> Tensor:
    return points.double() @ values / points.double().sum(1)
