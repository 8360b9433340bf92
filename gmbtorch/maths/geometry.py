"""A geometry says how far apart two points are, and which median joins the members."""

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
        residual: Points, votes and their median -> `[n]`. An exact median has none.
        on_simplex: Whether points must be probability vectors.
    """

    divergence: Divergence
    squared_bound: Divergence
    median: Callable[[Tensor, Tensor], Tensor]
    residual: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None
    on_simplex: bool = False


def _half_kl(truth: Tensor, prediction: Tensor) -> Tensor:
    """At least TV^2 by Pinsker's inequality, and at least H^2 since `-log x >= 1 - x`."""
    return divergences.kl(truth, prediction) / 2


def _squared(divergence: Divergence) -> Divergence:
    return lambda truth, prediction: divergence(truth, prediction).square()


GEOMETRIES = {
    "hellinger": Geometry(
        divergences.hellinger,
        _half_kl,
        weiszfeld.hellinger_median,
        weiszfeld.hellinger_residual,
        on_simplex=True,
    ),
    "tv": Geometry(divergences.tv, _half_kl, quantile_medians.tv_median, on_simplex=True),
    "l2": Geometry(
        divergences.l2, _squared(divergences.l2), weiszfeld.l2_median, weiszfeld.l2_residual
    ),
    "l1": Geometry(divergences.l1, _squared(divergences.l1), quantile_medians.l1_median),
}


def get_geometry(name: str) -> Geometry:
    if name not in GEOMETRIES:
        raise ValueError(f"geometry must be one of {list(GEOMETRIES)}, got {name!r}")
    return GEOMETRIES[name]
