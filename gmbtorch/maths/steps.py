"""Algorithm 1's step size and row weights. Weights `[n]` are kept as logs that sum to 1."""

import math

import torch
from torch import Tensor

# Sums of votes this close are a tie: otherwise the order of summation would decide a majority.
VOTE_TIE = 1e-12


def indicator_step(log_weights: Tensor, missed: Tensor, alpha: float) -> float:
    """The line search in closed form, for the cost that is 1 on the `missed` rows and else 0.

    With miss rate e it is `log((1 - e) / e) + log((1 - alpha) / alpha)`: zero for a member with
    no edge (e >= 1 - alpha), and infinite for one that misses nothing.
    """
    log_odds = log_weights[~missed].logsumexp(0) - log_weights[missed].logsumexp(0)
    return max(0.0, float(log_odds) + math.log((1 - alpha) / alpha))


def line_search(log_weights: Tensor, costs: Tensor, alpha: float) -> float:
    """The step in [0, inf] that minimises `sum_i w_i exp(step (C_i - (1 - alpha)))`."""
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
    """Multiply each weight by `exp(step * cost)` and normalise. Also the log of the potential Z."""
    tilted = log_weights + step * (costs - (1 - alpha))
    return tilted.log_softmax(0), float(tilted.logsumexp(0))


def weighted_quantile(values: Tensor, weights: Tensor, level: float) -> float:
    """A point with a share `level` of the `weights` `[n]` below it, at least.

    It lies midway between two of the `values`, so that rounding moves none across it.
    """
    values, order = values.sort()
    cumulative = weights[order].cumsum(0)
    reached = values[torch.searchsorted(cumulative, level * cumulative[-1])]
    above = values[values > reached]
    return float((reached + above[0]) / 2 if len(above) else reached * (1 + 1e-4))


def votes_from_steps(steps: Tensor) -> Tensor:
    """Steps `[T]` as shares of the vote. An infinite step takes it all; all zeros share it."""
    if steps.isinf().any():
        steps = steps.isinf().to(steps.dtype)
    elif not steps.any():
        steps = torch.ones_like(steps)
    return steps / steps.sum()
