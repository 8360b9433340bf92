"""Balance an ensemble, by running it on the rows that it was boosted on."""

import torch
from torch import Tensor

from gmbtorch.boosting.validation import OutOfFold
from gmbtorch.boosting.worker import Worker
from gmbtorch.data.rows import Rows
from gmbtorch.model.balance import fit_balance, fit_size_tilts
from gmbtorch.model.ensemble import BoostedEnsemble

_MAX_NUMBERS = 2**22  # In the points of the rows that stand for all.


def balance(
    ensemble: BoostedEnsemble, rows: Rows, out_of_fold: OutOfFold | None, worker: Worker
) -> None:
    """Set the ensemble's `size_tilts` and `balance`, if its target has totals to match."""
    target, device = ensemble.target, worker.device
    if (totals := target.totals(rows.y, rows.weights)) is None:
        return
    if out_of_fold and (values := target.bin_means(torch.device("cpu"))) is not None:
        points, y, weights = (tensor.cpu() for tensor in out_of_fold)
        tilts = worker.first(fit_size_tilts(ensemble.calibrate(points), values, y, weights))
        ensemble.size_tilts = None if tilts is None else tilts.to(device)
    inputs, weights = _representatives(rows, _MAX_NUMBERS // target.d)
    points = worker.map(lambda x, _: ensemble(x), rows, inputs)
    ensemble.balance = worker.first(fit_balance(points, weights, totals)).to(device)


def _representatives(rows: Rows, limit: int) -> tuple[Tensor, Tensor]:
    """Return at most `limit` of the rows, with weights under which they stand for all.

    They are taken at even steps through the rows in order of `y`, so its mean hardly changes.
    """
    if len(rows) <= limit:
        return rows.numbers(), rows.weights
    order = rows.y.reshape(len(rows), -1)[:, 0].argsort(stable=True)
    shares = rows.weights[order].cumsum(0) / rows.weights.sum()
    levels = (torch.arange(limit, device="cpu").double() + 0.5) / limit
    chosen, counts = order[torch.searchsorted(shares, levels)].unique(return_counts=True)
    return chosen, counts.double()
