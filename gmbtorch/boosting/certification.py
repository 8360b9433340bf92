"""Certify an ensemble, by running it on the rows that it was boosted on."""

import math
from dataclasses import replace

from torch import Tensor

from gmbtorch.boosting.worker import Worker
from gmbtorch.data.rows import Rows
from gmbtorch.maths.certificate import Certificate, Claim
from gmbtorch.model.ensemble import BoostedEnsemble

_MAX_NUMBERS = 2**21


def certify(
    ensemble: BoostedEnsemble, claim: Claim, product_bound: float, rows: Rows, worker: Worker
) -> Certificate | None:
    """Return the certificate, or None where the claim's `alpha` is too small for any theorem."""
    if claim.beta() == math.inf:
        return None

    def examine(x: Tensor, y: Tensor) -> Tensor:
        members, truth = ensemble.member_points(x), ensemble.target.encode(y)
        return claim.examine(members, ensemble.votes, truth, ensemble.calibrate)

    examined = worker.map(examine, rows)
    certificate = claim.certify(examined, rows.weights, product_bound, ensemble.is_calibrated)
    return replace(
        certificate, baseline_exceedance=_baseline_exceedance(ensemble, rows, certificate.radius)
    )


def _baseline_exceedance(ensemble: BoostedEnsemble, rows: Rows, radius: float) -> float:
    """Return the share of a sample of the rows that lies beyond the `radius` from its average."""
    chosen = rows.rows_of(rows.numbers(_MAX_NUMBERS // (ensemble.target.d * rows.per_input)))
    truth = ensemble.target.encode(rows.y[chosen].to(ensemble.votes.device)).double().cpu()
    weights = rows.weights[chosen] / rows.weights[chosen].sum()
    average = ensemble.geometry.floored(weights @ truth)
    return min(1.0, float(weights[ensemble.geometry.divergence(truth, average) > radius].sum()))
