"""Balance an ensemble, by running it on the rows that it was boosted on."""

from typing import cast

import torch
from torch import Tensor

from gmbtorch.boosting.validation import OutOfFold
from gmbtorch.boosting.worker import Worker
from gmbtorch.data.rows import Rows
from gmbtorch.model.balance import fit_balance, fit_size_tilts
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.targets import Outcomes
from gmbtorch.targets.exposure import OverExposure

_MAX_NUMBERS = 2**22  # In the points of the rows that stand for all.
_LARGEST_SHARE = 1 / 16  # Of those rows, which stand only for themselves.
_EM_STEPS = 3


def balance(
    ensemble: BoostedEnsemble, rows: Rows, out_of_fold: OutOfFold | None, worker: Worker
) -> None:
    """Set the ensemble's `size_tilts` and `balance`, if its target has totals to match."""
    target, device = ensemble.target, worker.device
    values = target.bin_means(torch.device("cpu"))
    is_packed = values is not None and rows.y.ndim > 1  # It has censoring or exposures.
    totals = None if is_packed else target.totals(rows.y, rows.weights)
    if totals is None and not is_packed:
        return
    if out_of_fold and values is not None and not target.needs_exposure:
        points, y, weights = (tensor.cpu() for tensor in out_of_fold)
        points = ensemble.calibrate(points)
        y = cast(Outcomes, target).expected_values(points, y) if y.ndim > 1 else y
        tilts = worker.first(fit_size_tilts(points, values, y, weights))
        ensemble.size_tilts = None if tilts is None else tilts.to(device)

    inputs, weights = _representatives(rows, _MAX_NUMBERS // target.d)
    points = worker.map(lambda x, _: ensemble(x), rows, inputs)
    if totals is not None:
        factors = fit_balance(points, weights, totals)
    elif target.needs_exposure:
        factors = cast(OverExposure, target).fit_balance(points.double(), rows.y[inputs], weights)
    else:
        factors = _fit_censored(cast(Outcomes, target), points, rows.y[inputs], weights)
    ensemble.balance = worker.first(factors).to(device)


def _fit_censored(target: Outcomes, points: Tensor, y: Tensor, weights: Tensor) -> Tensor:
    """Return the factors `[d]`. The balanced forecasts fill in the totals, so this iterates."""
    factors = weights.new_ones(target.d)
    for _ in range(_EM_STEPS):
        totals = target.expected_totals(target.rebalance(points, factors), y, weights)
        factors = fit_balance(points, weights, totals)
    return factors


def _representatives(rows: Rows, limit: int) -> tuple[Tensor, Tensor]:
    """Return at most `limit` of the rows, with weights under which they stand for all.

    They are the largest in `y`, and others at even steps in its order, so its mean hardly changes.
    """
    if len(rows) <= limit:
        return rows.numbers(), rows.weights
    n_largest = max(int(limit * _LARGEST_SHARE), 1)
    order = rows.y.reshape(len(rows), -1)[:, 0].argsort(stable=True)
    others, largest, n_steps = order[:-n_largest], order[-n_largest:], limit - n_largest
    passed = rows.weights[others].cumsum(0)
    step = passed[-1] / n_steps
    levels = (torch.arange(n_steps, device="cpu").double() + 0.5) * step
    chosen, counts = others[torch.searchsorted(passed, levels)].unique(return_counts=True)
    return torch.cat([chosen, largest]), torch.cat([counts * step, rows.weights[largest]])
