"""Certify an ensemble, by running it on the rows that it was boosted on."""

import math
from dataclasses import replace

from torch import Tensor

from gmbtorch.boosting.worker import Worker
from gmbtorch.data.rows import Rows, subsample
from gmbtorch.maths.certificate import Certificate, Claim
from gmbtorch.model.ensemble import BoostedEnsemble

_MAX_NUMBERS = 2**21


def certify(
    ensemble: BoostedEnsemble, claim: Claim, product_bound: float, rows: Rows, worker: Worker
) -> Certificate | None:
    """Return the certificate, or None where the claim's `alpha` is too small for any theorem.

    The theorem needs one truth for a row, so the certificate leaves out the censored rows.
    With an exposure no row has one, since a point is not the distribution of its outcome.
    """
    if claim.beta() == math.inf or ensemble.target.needs_exposure:
        return None

    def examine(x: Tensor, y: Tensor) -> Tensor:
        members, truth = ensemble.member_points(x), ensemble.target.encode(y)
        return claim.examine(members, ensemble.votes, truth, ensemble.calibrate)

    examined, is_covered = worker.map(examine, rows), ~ensemble.target.is_censored(rows.y)
    y, weights = rows.y[is_covered], rows.weights[is_covered]
    certificate = claim.certify(
        examined[is_covered], weights, product_bound, ensemble.is_calibrated
    )
    baseline = _baseline_exceedance(ensemble, y, weights, certificate.radius)
    return replace(certificate, baseline_exceedance=baseline)


def _baseline_exceedance(
    ensemble: BoostedEnsemble, y: Tensor, weights: Tensor, radius: float
) -> float:
    """Return the share of a sample of the rows that lies beyond the `radius` from its average."""
    chosen = subsample(weights.nonzero()[:, 0], _MAX_NUMBERS // ensemble.target.d, seed=0)
    truth = ensemble.target.encode(y[chosen].to(ensemble.votes.device)).double().cpu()
    weights = weights[chosen] / weights[chosen].sum()
    average = ensemble.geometry.floored(weights @ truth)
    return min(1.0, float(weights[ensemble.geometry.divergence(truth, average) > radius].sum()))
