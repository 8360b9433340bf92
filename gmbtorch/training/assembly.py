"""From the ledger to a certified ensemble."""

import copy
import math

from torch import Tensor

from gmbtorch.boosting.booster import Ledger
from gmbtorch.boosting.options import Resolved
from gmbtorch.maths.certificate import Claim
from gmbtorch.model.calibration import Sharpness
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.training.data import BoostingData
from gmbtorch.training.module import BoostingModule


def assemble(
    ledger: Ledger,
    n_members: int,
    module: BoostingModule,
    data: BoostingData,
    options: Resolved,
    gamma: float,
    sharpness: Sharpness,
) -> BoostedEnsemble:
    """The first `n_members` members, on the CPU, certified by running them on the boosted rows."""
    votes, records = ledger.votes(n_members), ledger.member_records()[:n_members]
    states = [state for state, vote in zip(ledger.states, votes, strict=False) if vote > 0]
    target, geometry, alpha = copy.deepcopy(module.target), options.geometry, options.alpha
    ensemble = BoostedEnsemble(module.blueprint, states, votes[votes > 0], target, geometry, alpha)
    ensemble.sharpness = sharpness
    calibrate = None if sharpness == 1 else ensemble.calibrate

    # A member that hits within its own epsilon hits within the largest.
    epsilon = max(record["epsilon"] for record in records)
    claim = Claim(geometry, target.d, target.is_one_hot, epsilon, alpha, gamma)

    def examine(x: Tensor, y: Tensor) -> Tensor:
        return claim.examine(ensemble.member_points(x), ensemble.votes, target.encode(y), calibrate)

    if claim.beta() < math.inf:
        ensemble.to(module.device)
        examined = data.train.map(examine, module.device)
        ensemble.certificate = claim.certify(
            examined, data.train.weights, records[-1]["product_bound"]
        )
    return ensemble.cpu()
