"""A member's step, and the rows' new weights: the heart of the paper's Algorithm 1."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from torch import Tensor

from gmbtorch.boosting.config import BoostingConfig
from gmbtorch.maths import steps

_MIN_EPSILON = 1e-6
# A repeat of the last member has no edge, but rounding can leave it a step of this order.
_MIN_STEP = 1e-10

# A member's divergence from each row's truth, `[n, 1]`. With `reweighting="surrogate"`, a second
# column holds the surrogate's cost, capped at 1.
Errors = Tensor

KEPT = ("accepted", "perfect")  # The statuses of a round that gave a member.


class RoundResult(NamedTuple):
    """How a round's member did. `step` is after shrinkage, and is the member's vote."""

    status: Literal["accepted", "perfect", "no edge", "diverged"]
    step: float = 0.0
    epsilon: float | None = None
    miss_rate: float | None = None
    mean_divergence: float | None = None


@dataclass
class RowWeights:
    """Two weights for each row, as float64 logs. They are equal until a member holds rows out.

    A member misses the rows that it held out more often, only because it never saw them. The
    theorem has to count those misses, but the next member has nothing to learn from them. So each
    round runs Algorithm 1 twice: on all the rows, and on those that the member could train on.

    Attributes:
        log_weights: `[n]`, from all the rows. They give each member's status, epsilon and vote.
            A censored row has no truth to miss. So it has no weight here, and keeps its other one.
        log_training_weights: `[n]`, the weights that members train on.
        log_product: The log of the product bound: the product of the rounds' normalising constants.
    """

    log_weights: Tensor
    log_training_weights: Tensor
    log_product: float = 0.0

    def update(self, errors: Errors, excluded: Tensor, config: BoostingConfig) -> RoundResult:
        """Take a member's step. `excluded` are the numbers of the rows that it never saw."""
        result, self.log_weights, log_normaliser = _reweight(self.log_weights, errors, config)
        self.log_product += log_normaliser
        is_judged, training = self.log_weights > -math.inf, self.log_training_weights
        if result.status == "no edge":  # The retry must train on the weights that will judge it.
            judged = self.log_weights + training[is_judged].logsumexp(0)
            self.log_training_weights = judged.where(is_judged, training)
        elif result.status == "accepted" and result.step:
            # The excluded rows keep their weights, and the others share out the rest anew.
            is_seen = is_judged.index_fill(0, excluded, 0)
            before = training[is_seen]
            _, after, _ = _reweight(before.log_softmax(0), errors[is_seen], config)
            after = after + before.logsumexp(0)
            self.log_training_weights = training.masked_scatter(is_seen, after)
        return result


def automatic_epsilon(divergences: Tensor, weights: Tensor, alpha: float) -> float:
    """Return the epsilon at which `divergences` `[n]` miss `(1 - alpha) / 2` of the weight."""
    return max(steps.weighted_quantile(divergences, weights, 1 - (1 - alpha) / 2), _MIN_EPSILON)


def _reweight(
    log_weights: Tensor, errors: Errors, config: BoostingConfig
) -> tuple[RoundResult, Tensor, float]:
    """Return the result of a round, the new log weights, and the log of what normalised them."""
    alpha, epsilon, weights = config.alpha, config.epsilon, log_weights.exp()
    divergences = errors[:, 0].contiguous()
    if epsilon is None:
        epsilon = automatic_epsilon(divergences, weights, alpha)
    missed = divergences > epsilon
    measured = float(epsilon), float(weights[missed].sum()), float(weights @ divergences)
    if config.shrinkage == 0:
        return RoundResult("accepted", 0.0, *measured), log_weights, 0.0

    if config.reweighting == "surrogate":
        costs, step = errors[:, 1], steps.line_search(log_weights, errors[:, 1], alpha)
    else:
        costs, step = missed.double(), steps.indicator_step(log_weights, missed, alpha)
    if step == math.inf and config.epsilon is None:
        # Too few rows, or tied ones, left none to miss. Take the intended miss rate's step.
        step = math.log((1 + alpha) / alpha)
    if step == math.inf:
        return RoundResult("perfect", step, *measured), log_weights, -math.inf
    if step < _MIN_STEP:
        return RoundResult("no edge", 0.0, *measured), log_weights, 0.0
    step *= float(config.shrinkage)
    log_weights, log_normaliser = steps.reweight(log_weights, costs, step, alpha)
    return RoundResult("accepted", step, *measured), log_weights, log_normaliser
