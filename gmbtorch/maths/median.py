"""Batched weighted geometric medians. This module checks the input and solves it in chunks."""

import math
from collections.abc import Sequence
from typing import Literal, overload

import torch
from torch import Tensor, nn

from gmbtorch.maths.geometry import get_geometry
from gmbtorch.utils.allocator import reuse_freed_memory
from gmbtorch.utils.threads import map_on

# A CPU is fastest when a chunk's temporaries fit in cache, and a GPU when it launches few kernels.
_CPU_CHUNK_ELEMENTS = 2**20
_GPU_CHUNK_ELEMENTS = 2**26

Weights = Tensor | Sequence[float] | None


@overload
def geometric_median(
    points: Tensor,
    weights: Weights = ...,
    geometry: str = ...,
    *,
    return_residual: Literal[False] = ...,
) -> Tensor: ...
@overload
def geometric_median(
    points: Tensor, weights: Weights = ..., geometry: str = ..., *, return_residual: Literal[True]
) -> tuple[Tensor, Tensor]: ...
@torch.no_grad()
def geometric_median(
    points: Tensor,
    weights: Weights = None,
    geometry: str = "hellinger",
    *,
    return_residual: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Return the point `g` that minimises `sum_t weights[t] * divergence(points[t], g)`.

    Args:
        points: A floating-point tensor `[..., T, d]`. The points must be probability vectors
            unless the geometry is "l2" or "l1".
        weights: Non-negative weights, `[T]` or `[..., T]`. They are equal by default.
        geometry: "hellinger", "tv", "l2", "l1", "kl" or "vote". "kl" uses the Hellinger median,
            and "vote" returns each class's share of the vote.
        return_residual: Whether to also return the solver's error `[...]`. This is the norm of the
            smallest subgradient at the result, with the weights scaled to sum to 1. It is zero
            for "tv", "l1" and "vote", which are solved exactly.

    Returns:
        The median `[..., d]`, with the device and dtype of `points` and without gradients.

    Examples:
        >>> geometric_median(torch.tensor([[0.0], [0.0], [0.0], [10.0], [20.0]]), geometry="l2")
        tensor([0.])
    """
    solver = get_geometry(geometry)
    if not (isinstance(points, Tensor) and points.is_floating_point()):
        found = points.dtype if isinstance(points, Tensor) else type(points).__name__
        raise TypeError(f"points must be a floating-point tensor, got {found}")
    if points.ndim < 2 or 0 in points.shape[-2:]:
        raise ValueError(f"points must be [..., T, d] with T, d >= 1, got {list(points.shape)}")
    *batch, members, d = points.shape
    votes = _votes(weights, points).reshape(-1, members)
    points = points.reshape(-1, members, d)
    median, residual = points.new_empty(len(points), d), points.new_zeros(len(points))

    budget = _CPU_CHUNK_ELEMENTS if points.is_cpu else _GPU_CHUNK_ELEMENTS
    # Iterative solvers get larger chunks, since they make more calls and smaller temporaries.
    chunk_rows = max(1, budget * (2 if solver.residual else 1) // (members * d))
    if points.is_cpu and len(points) > chunk_rows:
        reuse_freed_memory()  # Otherwise half the time goes on page faults.
    working_dtype = torch.promote_types(points.dtype, torch.float32)

    def solve(start: int) -> None:
        rows = slice(start, start + chunk_rows)
        with torch.inference_mode(), torch.autocast(points.device.type, enabled=False):
            _check(points[rows], votes[rows], solver.on_simplex)
            chunk = points[rows].to(working_dtype).contiguous()
            median[rows] = solver.median(chunk, votes[rows])
            if return_residual and solver.residual:
                residual[rows] = solver.residual(chunk, votes[rows], median[rows])

    map_on(points.device, solve, range(0, len(points), chunk_rows))
    median = median.view(*batch, d)
    return (median, residual.view(batch)) if return_residual else median


class GeometricMedian(nn.Module):
    """A module that applies `geometric_median` to points `[..., T, d]` and returns `[..., d]`.

    Args:
        geometry: "hellinger", "tv", "l2", "l1", "kl" or "vote".
    """

    def __init__(self, geometry: str = "hellinger") -> None:
        super().__init__()
        get_geometry(geometry)
        self.geometry = geometry

    def forward(
        self, points: Tensor, weights: Weights = None, *, return_residual: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        if return_residual:
            return geometric_median(points, weights, self.geometry, return_residual=True)
        return geometric_median(points, weights, self.geometry)

    def extra_repr(self) -> str:
        return repr(self.geometry)


def _votes(weights: Weights, points: Tensor) -> Tensor:
    """Return the weights in float64, normalised and broadcast to `[..., T]`."""
    shape = points.shape[:-1]
    if weights is None:
        weights = [1.0] * shape[-1]
    votes = torch.as_tensor(weights, dtype=torch.float64, device=points.device)
    sizes = zip(reversed(votes.shape), reversed(shape), strict=False)
    fits = votes.ndim <= len(shape) and all(given in (1, full) for given, full in sizes)
    if votes.shape[-1:] != shape[-1:] or not fits:
        raise ValueError(f"weights must be [{shape[-1]}] or {list(shape)}, got {list(votes.shape)}")
    # Dividing by the total's size keeps a negative weight negative, for `_check` to find.
    return (votes / votes.sum(-1, keepdim=True).abs()).expand(shape)


def _check(points: Tensor, votes: Tensor, on_simplex: bool) -> None:
    """Raise unless the points and votes are valid. A GPU is asked only once."""
    sums = points.sum(-1) if on_simplex else votes
    figures = *points.aminmax(), (sums - 1).abs().amax(), votes.amin(), votes.sum(-1).amin()
    least, greatest, sum_error, least_vote, least_total = torch.stack(figures).tolist()
    if not (least_vote >= 0 and least_total > 0):
        raise ValueError("weights must be finite, non-negative and not all zero")
    if not (math.isfinite(least) and math.isfinite(greatest)):
        raise ValueError("points must be finite, but some are NaN or infinite")
    if on_simplex and (least < 0 or sum_error > max(1e-3, 4 * torch.finfo(points.dtype).eps)):
        raise ValueError(
            "points must be non-negative and sum to 1 in this geometry, but the least "
            f"entry is {least:.3g} and a sum is off by {sum_error:.3g}"
        )
