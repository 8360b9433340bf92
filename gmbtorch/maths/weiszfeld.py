"""The L2 and Hellinger medians, computed by a variant of Weiszfeld's algorithm.

The Hellinger median is the L2 median of the points' square roots, constrained to the unit sphere.
In this module, points are `[n, T, d]`, votes are `[n, T]` and sum to 1, and a centre `[n, d]` is
the current estimate of the median. The objective is the vote-weighted sum of the distances from
the centre to a row's `T` points, which are called members.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import matrix_norm, vecdot, vector_norm
from torch.nn.functional import embedding_bag, normalize

from gmbtorch.maths.divergences import l2

_MAX_STEPS = 500
_TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-10}
_LAST_LEAP = 40  # Extrapolation can overshoot, so later steps are plain ones, which always descend.
_MAX_RATIO = 0.9  # Caps the convergence ratio that extrapolation assumes.
_MIN_REDUCTION = 3  # Work in the members' span only if it has this many times fewer dimensions.
_MIN_PIVOT = 1e-6  # A smaller Cholesky pivot means that the members are nearly linearly dependent.


def l2_median(points: Tensor, votes: Tensor) -> Tensor:
    """Return the point that minimises the weighted sum of Euclidean distances to the members."""
    # Dividing by a power of two is exact, and keeps the squares from overflowing.
    exponent = torch.frexp(points.abs().amax((1, 2), keepdim=True)).exponent - 1
    scale = exponent.to(points.dtype).exp2()
    points, votes = points / scale, votes.to(points.dtype)
    centre, stalled = _descend(points, votes, _weighted_sum(points, votes), _flat_move)
    return _restart(points, votes, centre, stalled, _flat_move) * scale[:, 0]


def hellinger_median(points: Tensor, votes: Tensor) -> Tensor:
    """Return the distribution that minimises the weighted sum of Hellinger distances.

    The objective is not convex. Unless a row's first result is provably the global minimum, the
    solver restarts from every member and keeps the best result.
    """
    roots, votes = _roots(points), votes.to(points.dtype)
    n, members, d = points.shape
    if points.dtype == torch.float32 and d >= _MIN_REDUCTION * members and n > 1:
        centre, distances = _on_sphere_in_span(roots, votes)
    else:
        centre, distances = _on_sphere(roots, votes)
    # If the median is a member, return it as given, since squaring its root adds rounding error.
    distance, nearest = distances.min(-1, keepdim=True)
    return torch.where(distance == 0, _pick(points, nearest[:, 0]), centre.square())


def _on_sphere(roots: Tensor, votes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the medians `[n, d]` on the unit sphere, and their distances `[n, T]` to members."""
    if roots.shape[-1] <= 2:
        # On an arc the objective is concave between members, so one of them is optimal.
        centre = _best(roots, votes, candidates=roots)
    else:
        start = normalize(_weighted_sum(roots, votes), dim=-1)
        centre, stalled = _descend(roots, votes, start, _sphere_move)
        hard = stalled | ~_is_global_on_sphere(roots, votes, centre)
        centre = _restart(roots, votes, centre, hard, _sphere_move)
    return centre, l2(roots, centre[:, None])


def _on_sphere_in_span(roots: Tensor, votes: Tensor) -> tuple[Tensor, Tensor]:
    """Compute `_on_sphere` faster, by working in the `T` dimensions that the members span.

    The rows of the Gram matrix's Cholesky factor are the members' coordinates in that span.
    Computed in float64, they are more precise than the float32 roots, unless the members are nearly
    linearly dependent, as when two coincide. Such rows are solved in all `d` dimensions.
    """
    wide = roots.double()
    factor, failed = torch.linalg.cholesky_ex(wide @ wide.mT)
    flat = (failed > 0) | ~(factor.diagonal(dim1=1, dim2=2).amin(-1) > _MIN_PIVOT)
    if flat.all():
        return _on_sphere(roots, votes)
    distances = torch.ones_like(votes)
    distances[~flat] = _on_sphere(factor.float()[~flat].contiguous(), votes[~flat])[1]
    # At convergence, the centre is the members' mean weighted by vote / distance, normalised.
    centre = normalize(_weighted_sum(roots, votes / distances.clamp_min(1e-12)), dim=-1)
    if flat.any():
        centre[flat], distances[flat] = _on_sphere(roots[flat], votes[flat])
    return centre, distances


def l2_residual(points: Tensor, votes: Tensor, median: Tensor) -> Tensor:
    """Return the norm `[n]` of the objective's smallest subgradient at `median`."""
    forces = _forces(points.double(), votes, median.double())
    return (vector_norm(forces.resultant, dim=-1) - forces.hold).clamp_min(0)


def hellinger_residual(points: Tensor, votes: Tensor, median: Tensor) -> Tensor:
    """Return the norm `[n]` of the smallest subgradient along the sphere, at `sqrt(median)`."""
    centre = _roots(median.double())
    forces = _forces(_roots(points.double()), votes, centre)
    return (vector_norm(_tangent(forces.resultant, centre), dim=-1) - forces.hold).clamp_min(0)


class _Anchor(NamedTuple):
    """An upper bound on the objective, which one step minimises.

    The bound keeps the exact distance to the member nearest the centre, and replaces the distances
    to all other members with one quadratic.
    """

    point: Tensor  # [n, d] the nearest member
    vote: Tensor  # [n, 1] the total vote of the nearest member and its duplicates
    distance: Tensor  # [n, 1] the distance from the centre to the nearest member
    stiffness: Tensor  # [n, 1] the quadratic's curvature
    pull: Tensor  # [n, d] the quadratic's negative gradient at the nearest member


_Move = Callable[[_Anchor], Tensor]


def _anchor(points: Tensor, votes: Tensor, centre: Tensor) -> _Anchor:
    offsets = points - centre[:, None]
    distances = vector_norm(offsets, dim=-1).masked_fill_(votes == 0, torch.inf)
    distance, nearest = distances.min(-1, keepdim=True)
    point = _pick(points, nearest[:, 0])
    pooled = distances == distance
    if pooled.count_nonzero() > len(points):
        pooled &= (points == point[:, None]).all(-1) | (distance == 0)
    springs = (votes / distances).masked_fill_(pooled, 0)
    stiffness = springs.sum(-1, keepdim=True)
    pull = _weighted_sum(offsets, springs).addcmul_(stiffness, centre - point)
    return _Anchor(point, (votes * pooled).sum(-1, keepdim=True), distance, stiffness, pull)


def _flat_move(anchor: _Anchor) -> Tensor:
    """Return the bound's minimiser, a soft threshold that can land exactly on an optimal member."""
    force = vector_norm(anchor.pull, dim=-1, keepdim=True)
    reach = (1 - anchor.vote / force) / anchor.stiffness
    return torch.where(force > anchor.vote, anchor.point + reach * anchor.pull, anchor.point)


def _sphere_move(anchor: _Anchor) -> Tensor:
    """Take a step on the sphere, by soft-thresholding the angle from the nearest member.

    The step follows the great circle that leaves this member in the direction of `anchor.pull`.
    """
    radial = (anchor.pull * anchor.point).sum(-1, keepdim=True)
    tangent = anchor.pull - radial * anchor.point
    across, along = vector_norm(tangent, dim=-1, keepdim=True), anchor.stiffness + radial
    # Chord length is concave in the angle, so its tangent at the current centre is an upper bound.
    hold = anchor.vote * (1 - anchor.distance.square() / 4).sqrt()
    angle = across.atan2(along) - (hold / across.hypot(along)).asin()
    moved = angle.cos() * anchor.point + angle.sin() / across * tangent
    return torch.where(across > hold, moved, anchor.point)


def _descend(points: Tensor, votes: Tensor, centre: Tensor, move: _Move) -> tuple[Tensor, Tensor]:
    """Iterate `move` to convergence. Return the centres and a mask `[n]` of unconverged rows."""
    tolerance, rounding = _TOLERANCE[points.dtype], 2 * torch.finfo(points.dtype).eps
    result = centre.clone()
    rows = torch.arange(len(points), device=points.device)
    moving = torch.ones_like(rows, dtype=torch.bool)
    last = centre
    for count in range(1, _MAX_STEPS + 1):
        anchor = _anchor(points, votes, centre)
        moved = torch.where(moving[:, None], move(anchor), centre)
        change, centre = moved - centre, moved
        step = vector_norm(change, dim=-1)
        moving = step * anchor.stiffness[:, 0] > tolerance
        moving &= step > rounding * vector_norm(centre, dim=-1)
        remaining = int(moving.count_nonzero())
        if remaining == 0:
            break
        if count % 2 == 0 and count <= _LAST_LEAP:
            centre = centre + moving[:, None] * _leap(last, change)
        last = change
        if remaining <= len(rows) // 2:  # Dropping converged rows copies the rest, so do it rarely.
            result[rows] = centre
            kept = moving.nonzero()[:, 0]
            points, votes, centre, last, rows, moving = (
                t.index_select(0, kept) for t in (points, votes, centre, last, rows, moving)
            )
    result[rows] = centre
    return result, moving.new_zeros(len(result)).index_put_((rows,), moving)


def _leap(last: Tensor, change: Tensor) -> Tensor:
    """Return the sum of all future steps, if each shrinks by the ratio of `change` to `last`."""
    ratio = vecdot(last, change) / vecdot(last, last)
    ratio = ratio.nan_to_num(0).clamp(0, _MAX_RATIO)[:, None]
    return change * (ratio / (1 - ratio))


def _restart(points: Tensor, votes: Tensor, centre: Tensor, hard: Tensor, move: _Move) -> Tensor:
    """Restart the descent of the `hard` rows from each member, and keep each row's best centre."""
    n, members, _ = points.shape
    if not hard.any():
        return centre
    for rows in hard.nonzero()[:, 0].split(max(1, n // members)):
        each = rows.repeat_interleave(members)
        found, _ = _descend(points[each], votes[each], points[rows].flatten(0, 1), move)
        candidates = torch.cat([centre[rows, None], found.view(len(rows), members, -1)], dim=1)
        centre[rows] = _best(points[rows], votes[rows], candidates)
    return centre


def _best(points: Tensor, votes: Tensor, candidates: Tensor) -> Tensor:
    """Return each row's first candidate, out of `[n, k, d]`, with the lowest objective."""
    members, weights = points.double(), votes.double()
    # Take at most d candidates at a time, so the distances use no more memory than the points.
    distances = (
        torch.cdist(members, some.double(), compute_mode="donot_use_mm_for_euclid_dist")
        for some in candidates.split(points.shape[-1], dim=1)
    )
    objectives = torch.cat([_weighted_sum(part, weights) for part in distances], dim=1)
    return _pick(candidates, objectives.argmin(-1))


class _Forces(NamedTuple):
    """The parts of the objective's subgradient at a centre. Each member pulls with its vote."""

    distances: Tensor  # [n, T]
    directions: Tensor  # [n, T, d] unit vectors to the members; zero for a member at the centre
    resultant: Tensor  # [n, d] the vote-weighted sum of the directions
    hold: Tensor  # [n] the total vote of the members that lie exactly at the centre


def _forces(points: Tensor, votes: Tensor, centre: Tensor) -> _Forces:
    offsets = points - centre[:, None]
    distances = vector_norm(offsets, dim=-1)
    on_centre = distances == 0
    directions = offsets.div_(distances.masked_fill(on_centre, 1)[..., None])
    hold = (votes * on_centre).sum(-1)
    return _Forces(distances, directions, _weighted_sum(directions, votes), hold)


def _is_global_on_sphere(roots: Tensor, votes: Tensor, centre: Tensor) -> Tensor:
    """Return a mask `[n]` of the stationary centres that are provably global minima.

    If the objective is `F`, any better point lies at a distance `s <= 2F`. Moving there lowers the
    objective by at most `F s^2 / 4`, through the sphere's curvature. But a member at distance `r`
    raises it by at least `p^2 / (2 (r + s))` per unit of vote, where `p` is the component of the
    move that is perpendicular to the member's direction.
    """
    distances, directions, resultant, hold = _forces(roots, votes, centre)
    objective = (votes * distances).sum(-1)
    reach = (2 * objective).clamp_max(2**0.5)
    springs = (votes / (distances + reach[:, None])).masked_fill_(distances == 0, 0)
    scaled = directions.mul_(springs.sqrt()[..., None])
    gram = scaled @ scaled.mT if scaled.shape[1] < scaled.shape[2] else scaled.mT @ scaled
    # The Frobenius norm is an upper bound on the largest eigenvalue.
    least_stiffness = springs.sum(-1) - matrix_norm(gram)
    spare_hold = (hold - vector_norm(_tangent(resultant, centre), dim=-1)).clamp_min(0)
    return (hold > 0.5) | (least_stiffness + 2 * spare_hold / reach >= objective / 2)


def _roots(points: Tensor) -> Tensor:
    return (points / points.sum(-1, keepdim=True)).sqrt_()


def _tangent(vector: Tensor, unit: Tensor) -> Tensor:
    return vector - (vector * unit).sum(-1, keepdim=True) * unit


def _weighted_sum(points: Tensor, weights: Tensor) -> Tensor:
    # On small matrices, a batched matrix product takes up to ten times as long as embedding_bag.
    members = torch.arange(weights.numel(), device=points.device).view(weights.shape)
    return embedding_bag(members, points.flatten(0, 1), mode="sum", per_sample_weights=weights)


def _pick(points: Tensor, index: Tensor) -> Tensor:
    """Return member `index[i]` of each row `i`."""
    n, members, d = points.shape
    first = torch.arange(0, n * members, members, device=points.device)
    return points.reshape(-1, d).index_select(0, first + index)
