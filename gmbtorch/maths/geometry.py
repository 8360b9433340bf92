"""Geometries. Each pairs a divergence with the median that combines the members' predictions."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from gmbtorch.maths import divergences, hellinger, quantile_medians, weiszfeld

Divergence = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Geometry:
    """A divergence, and the median that combines `T` members' predictions under it.

    Attributes:
        divergence: Maps the truth `[..., d]` and a prediction `[..., d]` to their divergence.
        squared_bound: A smooth loss that is an upper bound on the squared divergence.
        median: Maps points `[n, T, d]` and float64 votes `[n, T]` that sum to 1 to `[n, d]`.
        metric: The name of the geometry whose divergence `median` minimises.
        residual: Maps points, votes and their median to the solver's error `[n]`. It is None if
            the solver is exact.
        on_simplex: Whether points must be probability vectors.
        floor_mass: The share of each member's probability that is spread evenly over all entries.
    """

    divergence: Divergence
    squared_bound: Divergence
    median: Callable[[Tensor, Tensor], Tensor]
    metric: str
    residual: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None
    on_simplex: bool = True
    floor_mass: float = 0.0

    def floored(self, points: Tensor) -> Tensor:
        """Mix `points` `[..., d]` with the uniform distribution, which gets weight `floor_mass`."""
        if not self.floor_mass:
            return points
        return points * (1 - self.floor_mass) + self.floor_mass / points.shape[-1]

    def ratio_bound(self, d: int) -> float | None:
        """Return the `V` for which the floor ensures `truth <= V * member`, or None if no floor."""
        return d / self.floor_mass if self.floor_mass else None

    def diameter(self, d: int) -> float:
        """Return the largest possible divergence from a truth to a member or a median."""
        if ratio_bound := self.ratio_bound(d):
            return math.sqrt(math.log(ratio_bound))
        return 1.0 if self.on_simplex else math.inf


def _kl_over(divisor: float) -> Divergence:
    return lambda truth, prediction: divergences.kl(truth, prediction) / divisor


def _squared(divergence: Divergence) -> Divergence:
    return lambda truth, prediction: divergence(truth, prediction).square()


def _vote_shares(points: Tensor, votes: Tensor) -> Tensor:
    """Return each class's share of the vote `[n, d]`. A member votes for its most likely class."""
    shares = torch.zeros_like(points[:, 0], dtype=votes.dtype)
    return shares.scatter_add_(1, points.argmax(-1), votes)


GEOMETRIES = {
    # KL / 2 is at least H^2 since -log x >= 1 - x, and at least TV^2 by Pinsker's inequality.
    "hellinger": Geometry(
        divergences.hellinger,
        _kl_over(2),
        hellinger.hellinger_median,
        metric="hellinger",
        residual=hellinger.hellinger_residual,
    ),
    "tv": Geometry(divergences.tv, _kl_over(2), quantile_medians.tv_median, metric="tv"),
    "kl": Geometry(
        divergences.sqrt_kl,
        divergences.kl,
        hellinger.hellinger_median,
        metric="hellinger",
        residual=hellinger.hellinger_residual,
        floor_mass=1e-4,
    ),
    # On a misclassified row the true class has probability at most 1/2, so KL is at least log 2.
    "vote": Geometry(divergences.zero_one, _kl_over(math.log(2)), _vote_shares, metric="vote"),
    "l2": Geometry(
        divergences.l2,
        _squared(divergences.l2),
        weiszfeld.l2_median,
        metric="l2",
        residual=weiszfeld.l2_residual,
        on_simplex=False,
    ),
    "l1": Geometry(
        divergences.l1,
        _squared(divergences.l1),
        quantile_medians.l1_median,
        metric="l1",
        on_simplex=False,
    ),
}


def get_geometry(name: str) -> Geometry:
    if name not in GEOMETRIES:
        raise ValueError(f"geometry must be one of {list(GEOMETRIES)}, got {name!r}")
    return GEOMETRIES[name]
