"""Radii around a median that need no truth. Distances `[n, T]` are from it to each member."""

import torch
from torch import Tensor

from gmbtorch.maths.boostability import betas
from gmbtorch.maths.steps import VOTE_TIE


def disagreement_radius(distances: Tensor, votes: Tensor, alpha: float) -> Tensor:
    """The least radius `[n]` that holds more than `1 - alpha` of the `votes` `[T]`.

    Such a ball shares a member with any set that holds alpha. So where that much of the vote is
    within eps of the truth, the median is within eps plus this radius, whatever solver found it.
    """
    radii, held = _balls(distances, votes)
    return radii.where(held > 1 - alpha + VOTE_TIE, torch.inf).amin(-1)


def shift_radius(distances: Tensor, votes: Tensor, gamma: float, metric: str, d: int) -> Tensor:
    """How far `[n]` the median could move if `gamma / 2` of the vote went anywhere at all.

    This is boostability with the median in the place of the truth, for the best of its balls.
    """
    if gamma == 0:
        return distances.new_zeros(len(distances))
    radii, held = _balls(distances, votes)
    beta = betas((held - gamma / 2 - VOTE_TIE).clamp_min(0), metric, d)
    return (beta * radii).where(beta.isfinite(), torch.inf).amin(-1)


def _balls(distances: Tensor, votes: Tensor) -> tuple[Tensor, Tensor]:
    """Each ball's radius `[n, T]`, and the vote that it holds."""
    radii, order = distances.sort(-1)
    return radii, (votes.double() / votes.double().sum())[order].cumsum(-1)
