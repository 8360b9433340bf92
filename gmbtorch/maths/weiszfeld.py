"""The L2 median, computed by a variant of Weiszfeld's algorithm.

In this module, points are `[n, T, d]`, votes are `[n, T]` and sum to 1, and a centre `[n, d]` is
the current estimate of the median. The objective is the vote-weighted sum of the distances from
the centre to a row's `T` points, which are called members.
"""

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import embedding_bag

from gmbtorch.maths.divergences import l2
from gmbtorch.maths.iteration import can_branch, finish_on_cpu, iterate, pick, tolerance_for


def l2_median(points: Tensor, votes: Tensor) -> Tensor:
    """Return the point that minimises the weighted sum of Euclidean distances to the members."""
    # Dividing by a power of two is exact, and keeps the squares from overflowing.
    largest = points.abs().amax((1, 2))[:, None].clamp_min(torch.finfo(points.dtype).tiny)
    scale = (2 ** largest.double().log2().floor()).to(points.dtype)
    scaled, weights = points / scale[..., None], votes.to(points.dtype)
    centre, is_stalled = iterate(_step, weighted_sum(scaled, weights), scaled, weights)
    if torch.compiler.is_exporting():
        return centre * scale
    if not points.is_cpu:
        return finish_on_cpu(l2_median, points, votes, centre * scale, is_stalled)
    return _restart(scaled, weights, centre, is_stalled) * scale


def l2_residual(points: Tensor, votes: Tensor, median: Tensor) -> Tensor:
    """Return the norm `[n]` of the objective's smallest subgradient at `median`."""
    resultant, hold = forces(points.double() - median.double()[:, None], votes)
    return (vector_norm(resultant, dim=-1) - hold).clamp_min(0)


def forces(offsets: Tensor, votes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the parts of the subgradient at a centre, from the members' `offsets` `[n, T, d]`.

    Each member pulls with its vote. The first part `[n, d]` is the sum of those pulls. The second
    `[n]` is the vote of the members that lie exactly at the centre, and so can hold it there.
    """
    distances = vector_norm(offsets, dim=-1)
    on_centre = distances == 0
    springs = (votes / distances).masked_fill(on_centre, 0)
    return weighted_sum(offsets, springs), (votes * on_centre).sum(-1)


def weighted_sum(points: Tensor, weights: Tensor) -> Tensor:
    """Return the sums `[n, d]` of `points` `[n, T, d]` times their `weights` `[n, T]`."""
    if not (can_branch(points) and points.dtype == torch.float32):
        return (weights[:, None] @ points)[:, 0]
    # On small matrices, a batched matrix product takes up to ten times as long as this.
    members = torch.arange(weights.numel(), device="cpu").view(weights.shape)
    return embedding_bag(members, points.flatten(0, 1), mode="sum", per_sample_weights=weights)


def _step(centre: Tensor, points: Tensor, votes: Tensor) -> tuple[Tensor, Tensor]:
    """Minimise an upper bound on the objective. Also return which rows `[n]` still move.

    The bound keeps the exact distance to the member nearest the centre, and replaces the distances
    to all the others with springs. So a step can land exactly on an optimal member.
    """
    offsets = points - centre[:, None]
    distances = vector_norm(offsets, dim=-1).masked_fill(votes == 0, torch.inf)
    distance, index = distances.min(-1, keepdim=True)
    nearest, is_copy = pick(points, index), distances == distance
    if not can_branch(points) or is_copy.count_nonzero() > len(points):
        is_copy = is_copy & ((points == nearest[:, None]).all(-1) | (distance == 0))
    springs = (votes / distances).masked_fill(is_copy, 0)
    stiffness, hold = springs.sum(-1, keepdim=True), (votes * is_copy).sum(-1, keepdim=True)
    pull = weighted_sum(offsets, springs).addcmul(stiffness, centre - nearest)
    force = vector_norm(pull, dim=-1, keepdim=True)
    moved = torch.where(force > hold, nearest + (1 - hold / force) / stiffness * pull, nearest)

    length, rounding = l2(moved, centre), 2 * torch.finfo(points.dtype).eps
    is_moving = length * stiffness[:, 0] > tolerance_for(points.dtype)
    return moved, is_moving & (length > rounding * vector_norm(moved, dim=-1))


def _restart(points: Tensor, votes: Tensor, centre: Tensor, is_stalled: Tensor) -> Tensor:
    """Descend again from each member in the stalled rows, and keep each row's best centre."""
    if not is_stalled.any():
        return centre
    n, members, _ = points.shape
    for rows in is_stalled.nonzero()[:, 0].split(max(1, n // members)):
        each = rows.repeat_interleave(members)
        found, _ = iterate(_step, points[rows].flatten(0, 1), points[each], votes[each])
        candidates = torch.cat([centre[rows, None], found.view(len(rows), members, -1)], dim=1)
        distances = torch.cdist(
            points[rows].double(), candidates.double(), compute_mode="donot_use_mm_for_euclid_dist"
        )
        objectives = weighted_sum(distances, votes[rows].double())
        centre[rows] = pick(candidates, objectives.argmin(-1, keepdim=True))
    return centre
