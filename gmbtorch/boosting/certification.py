"""Certify an ensemble, by running it on the rows that it was boosted on."""

import math

from torch import Tensor

from gmbtorch.boosting.worker import Worker
from gmbtorch.data.rows import Rows
from gmbtorch.maths.certificate import Certificate, Claim
from gmbtorch.model.ensemble import BoostedEnsemble


def certify(
    ensemble: BoostedEnsemble, claim: Claim, product_bound: float, rows: Rows, worker: Worker
) -> Certificate | None:
    """Return the certificate, or None where the claim's `alpha` is too small for any theorem."""
    if claim.beta() == math.inf:
        return None

    def examine(x: Tensor, y: Tensor) -> Tensor:
        members, truth = ensemble.member_points(x), ensemble.target.encode(y)
        return claim.examine(members, ensemble.votes, truth, ensemble.calibrate)

    is_calibrated = ensemble.sharpness != 1
    return claim.certify(worker.map(examine, rows), rows.weights, product_bound, is_calibrated)
