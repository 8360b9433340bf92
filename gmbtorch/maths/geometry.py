"""A geometry says how far apart two points are, and which median joins the members."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from gmbtorch.maths import divergences, quantile_medians, weiszfeld

Divergence = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Geometry:
    """
    Attributes:
        divergence: From the truth `[..., d]` to a prediction `[..., d]`.
        squared_bound: A smooth loss that is at least the squared divergence.
        median: Points `[n, T, d]` and float64 votes `[n, T]` that sum to 1 -> `[n, d]`.
        metric: The geometry whose divergence that median minimises.
        residual: Points, votes and their median -> `[n]`. An exact median has none.
        on_simplex: Whether points must be probability vectors.
        floor_mass: The share of each member's mass that is spread evenly.
    """

    divergence: Divergence
    squared_bound: Divergence
    median: Callable[[Tensor, Tensor], Tensor]
    metric: str
    residual: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None
    on_simplex: bool = True
    floor_mass: float = 0.0

    def floored(self, points: Tensor) -> Tensor:
        """A head's points `[..., d]` as members of this geometry."""
        if not self.floor_mass:
            return points
        return points * (1 - self.floor_mass) + self.floor_mass / points.shape[-1]

    def ratio_bound(self, d: int) -> float | None:
        """The V that the floor makes true: `truth <= V * member`."""
        return d / self.floor_mass if self.floor_mass else None

    def diameter(self, d: int) -> float:
        """The largest divergence from any truth to any member or median."""
        if ratio_bound := self.ratio_bound(d):
            return math.sqrt(math.log(ratio_bound))
        return 1.0 if self.on_simplex else math.inf


def _kl_over(divisor: float) -> Divergence:
    return lambda truth, prediction: divergences.kl(truth, prediction) / divisor


def _squared(divergence: Divergence) -> Divergence:
    return lambda truth, prediction: divergence(truth, prediction).square()


def _vote_shares(points: Tensor, votes: Tensor) -> Tensor:
    """The vote `[n, d]` for each class, whose largest entry is the plurality."""
    shares = votes.new_zeros(len(points), points.shape[-1])
    return shares.scatter_add_(1, points.argmax(-1), votes)


GEOMETRIES = {
    # KL / 2 is at least H^2 since -log x >= 1 - x, and at least TV^2 by Pinsker's inequality.
    "hellinger": Geometry(
        divergences.hellinger,
        _kl_over(2),
        weiszfeld.hellinger_median,
        metric="hellinger",
        residual=weiszfeld.hellinger_residual,
    ),
    "tv": Geometry(divergences.tv, _kl_over(2), quantile_medians.tv_median, metric="tv"),
    "kl": Geometry(
        divergences.sqrt_kl,
        divergences.kl,
        weiszfeld.hellinger_median,
        metric="hellinger",
        residual=weiszfeld.hellinger_residual,
        floor_mass=1e-4,
    ),
    # A class that is not the likeliest has probability at most 1/2, which costs a bit or more.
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
