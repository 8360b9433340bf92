"""Calibration: one number, the sharpness, that narrows or widens every predicted density."""

import math

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from gmbtorch.targets import Target
from gmbtorch.utils.devices import upload

_BOUNDS = math.log(1 / 4), math.log(2)
# The sharpness is shrunk towards 1, as if this many more rows had shown that it is 1.
_PRIOR_ROWS = 10
# Few rows leave the right width in doubt, and members stopped where they suited those very rows.
# So outcomes are widened by about this number over the number of rows.
_CAUTION_ROWS = 7
_EM_STEPS = 3
_LARGE_ATOM = 0.1

Sharpness = float | list[float]  # For series, one for each step of the horizon.


def fit_calibration(target: Target, points: Tensor, y: Tensor, weights: Tensor) -> Sharpness:
    """Return the best sharpness for out-of-fold `points`; for series, one for each step."""
    n = target.rows_per_input
    fitted = [fit_sharpness(target, points[k::n], y[k::n], weights[k::n]) for k in range(n)]
    return fitted if n > 1 else fitted[0]


def sharpen(target: Target, points: Tensor, sharpness: Sharpness) -> Tensor:
    """Return `points` `[n, d]` at this sharpness."""
    if not isinstance(sharpness, list):
        return target.sharpen(points, sharpness)
    by_step = torch.tensor(sharpness, dtype=torch.float64, device="cpu")[:, None]
    by_step = upload(by_step, points.device)
    return target.sharpen(points.unflatten(0, (-1, len(sharpness))), by_step).flatten(0, 1)


def fit_sharpness(target: Target, points: Tensor, y: Tensor, weights: Tensor) -> float:
    """Return the sharpness at which `points` `[n, d]` fit `y` best, under the `weights` `[n]`."""
    weights = weights * ~target.is_out_of_reach(y)
    if not (target.is_density and weights.any() and points.isfinite().all()):
        return 1.0
    points, weights = points.double(), weights / weights.sum()
    n_rows = float(1 / weights.square().sum())

    is_discrete = target.is_one_hot and (not target.is_ordered or target.atom_share > _LARGE_ATOM)

    def best_log_sharpness(truth: Tensor) -> float:
        if is_discrete:  # As in Platt scaling: a few rows without an error prove little.
            truth = truth.lerp(weights @ truth, 1 / (n_rows + 2))

        def loss(log_sharpness: float) -> float:
            sharpened = target.sharpen(points, math.exp(log_sharpness))
            return float(weights @ target.calibration_loss(sharpened, truth))

        best = minimize_scalar(loss, bounds=_BOUNDS, options={"xatol": 0.01})
        return best.x if best.fun < loss(0) else 0.0

    if not (best := best_log_sharpness(target.complete(points, y).double())):
        return 1.0
    # Censored rows are filled in by the very forecasts that are being calibrated, so iterate.
    for _ in range(_EM_STEPS - 1 if target.is_censored(y).any() else 0):
        best = best_log_sharpness(target.complete(target.sharpen(points, math.exp(best)), y))
    is_outcome = target.is_ordered and target.rows_per_input == 1
    caution = _CAUTION_ROWS / (n_rows + _PRIOR_ROWS) if is_outcome else 0
    return math.exp(best * n_rows / (n_rows + _PRIOR_ROWS) - caution)


def calibrated_scores(
    target: Target, points: Tensor, y: Tensor, weights: Tensor, max_rows: int = 20_000
) -> Tensor:
    """Return the target's selection score `[n]` after calibrating on at most `max_rows` rows.

    A network becomes overconfident long before it stops learning, and calibration removes the
    overconfidence. So networks are compared by the score that they would have once calibrated.
    """
    rows = torch.linspace(0, len(y) - 1, min(len(y), max_rows), device=y.device).round().long()
    sharpened = target.sharpen(points, fit_sharpness(target, points[rows], y[rows], weights[rows]))
    return target.selection_score(sharpened, y)
