"""Error radii around a median that can be computed without knowing the truth.

In this module, `distances` `[n, T]` run from each row's median to each of its `T` members.
"""

import torch
from torch import Tensor

from gmbtorch.maths.boostability import betas
from gmbtorch.maths.steps import VOTE_TIE


def disagreement_radius(distances: Tensor, votes: Tensor, alpha: float) -> Tensor:
    """Return the smallest radius `[n]` that holds more than `1 - alpha` of the `votes` `[T]`.

    This ball shares a member with any set of members that holds `alpha` of the vote. So if `alpha`
    of the vote is within `epsilon` of the truth, the median's error is at most `epsilon` plus this
    radius, whichever solver found the median.
    """
    radii, held = _balls(distances, votes)
    return radii.where(held > 1 - alpha + VOTE_TIE, torch.inf).amin(-1)


def shift_radius(distances: Tensor, votes: Tensor, gamma: float, metric: str, d: int) -> Tensor:
    """Bound how far `[n]` the median can move if `gamma / 2` of the vote goes to arbitrary points.

    The bound applies boostability with the current median in place of the truth. Each ball around
    the median gives a bound, `beta` times its radius, and the smallest is returned.
    """
    if gamma == 0:
        return distances.new_zeros(len(distances))
    radii, held = _balls(distances, votes)
    beta = betas((held - gamma / 2 - VOTE_TIE).clamp_min(0), metric, d)
    return (beta * radii).where(beta.isfinite(), torch.inf).amin(-1)


def _balls(distances: Tensor, votes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sorted distances `[n, T]`, and the share of the vote within each distance."""
    radii, order = distances.sort(-1)
    return radii, (votes.double() / votes.double().sum())[order].cumsum(-1)
