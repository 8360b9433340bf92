"""Step sizes and row weights for boosting, as in Algorithm 1 of the GeoMedBoost paper.

Row weights sum to 1, and are stored as their logarithms, `log_weights` `[n]`.
"""

import math

import torch
from torch import Tensor

# Vote totals this close count as tied. Otherwise rounding error could decide a majority.
VOTE_TIE = 1e-12


def indicator_step(log_weights: Tensor, missed: Tensor, alpha: float) -> float:
    """Return the optimal step in closed form, for a cost of 1 on `missed` rows and 0 on the rest.

    With weighted miss rate `e`, the step is `log((1 - e) / e) + log((1 - alpha) / alpha)`. It is
    zero if `e >= 1 - alpha`, and infinite if the member misses no row.
    """
    log_odds = log_weights[~missed].logsumexp(0) - log_weights[missed].logsumexp(0)
    return max(0.0, float(log_odds) + math.log((1 - alpha) / alpha))


def line_search(log_weights: Tensor, costs: Tensor, alpha: float) -> float:
    """Return the step in `[0, inf]` that minimises `sum_i w_i exp(step (cost_i - (1 - alpha)))`."""
    weighted = log_weights > -math.inf
    log_weights, excess = log_weights[weighted], costs[weighted] - (1 - alpha)

    def descending(step: float) -> bool:
        return bool((log_weights + step * excess).softmax(0) @ excess < 0)

    if not descending(0.0):
        return 0.0
    if excess.max() <= 0:
        return math.inf
    low, high = 0.0, 1.0
    while descending(high):
        low, high = high, 2 * high
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if descending(middle) else (low, middle)
    return high


def reweight(log_weights: Tensor, costs: Tensor, step: float, alpha: float) -> tuple[Tensor, float]:
    """Multiply each weight by `exp(step * cost)` and normalise.

    Return the new log weights and `log Z`, where the potential `Z` is
    `sum_i w_i exp(step (cost_i - (1 - alpha)))`.
    """
    tilted = log_weights + step * (costs - (1 - alpha))
    return tilted.log_softmax(0), float(tilted.logsumexp(0))


def weighted_quantile(values: Tensor, weights: Tensor, level: float) -> float:
    """Return a threshold that has at least a share `level` of the `weights` `[n]` below it.

    The threshold lies midway between two of the `values`, or just above the largest, so that
    rounding cannot move a value across it.
    """
    values, order = values.sort()
    cumulative = weights[order].cumsum(0)
    reached = values[torch.searchsorted(cumulative, level * cumulative[-1])]
    above = values[values > reached]
    return float((reached + above[0]) / 2 if len(above) else reached * (1 + 1e-4))


def votes_from_steps(steps: Tensor) -> Tensor:
    """Normalise the members' `steps` `[T]` into votes that sum to 1.

    Infinite steps share the whole vote. If all steps are zero, the votes are equal.
    """
    if steps.isinf().any():
        steps = steps.isinf().to(steps.dtype)
    elif not steps.any():
        steps = torch.ones_like(steps)
    return steps / steps.sum()
