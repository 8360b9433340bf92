"""The l2 and Hellinger medians. Hellinger's is the l2 median of the roots, on the unit sphere.

Throughout, points are `[n, T, d]`, votes `[n, T]` sum to 1, and a centre is `[n, d]`.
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
_LAST_LEAP = 40  # A leap can overshoot; the plain steps after the last one always descend.
_MAX_RATIO = 0.9
_MIN_REDUCTION = 3
_MIN_PIVOT = 1e-6


def l2_median(points: Tensor, votes: Tensor) -> Tensor:
    """The point with the least weighted Euclidean distance to the members."""
    # Dividing by a power of two is exact, and keeps the squares from overflowing.
    exponent = torch.frexp(points.abs().amax((1, 2), keepdim=True)).exponent - 1
    scale = exponent.to(points.dtype).exp2()
    points, votes = points / scale, votes.to(points.dtype)
    centre, stalled = _descend(points, votes, _weighted_sum(points, votes), _flat_move)
    return _restart(points, votes, centre, stalled, _flat_move) * scale[:, 0]


def hellinger_median(points: Tensor, votes: Tensor) -> Tensor:
    """The distribution with the least weighted Hellinger distance to the members.

    The objective is not convex. Rows whose first descent provably found the global minimum are
    done; the others descend again from every member and keep the best result.
    """
    roots, votes = _roots(points), votes.to(points.dtype)
    n, members, d = points.shape
    if points.dtype == torch.float32 and d >= _MIN_REDUCTION * members and n > 1:
        centre, distances = _on_sphere_in_span(roots, votes)
    else:
        centre, distances = _on_sphere(roots, votes)
    # A median that is a member is returned as given, without the rounding of root and square.
    distance, nearest = distances.min(-1, keepdim=True)
    return torch.where(distance == 0, _pick(points, nearest[:, 0]), centre.square())


def _on_sphere(roots: Tensor, votes: Tensor) -> tuple[Tensor, Tensor]:
    """The best centres, and their distances `[n, T]` from the members."""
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
    """`_on_sphere`, in the T dimensions that the members span.

    The rows of the Gram matrix's Cholesky factor are the members' coordinates there. In float64
    they are more exact than float32 roots, unless members coincide; those rows keep all d.
    """
    wide = roots.double()
    factor, failed = torch.linalg.cholesky_ex(wide @ wide.mT)
    flat = (failed > 0) | ~(factor.diagonal(dim1=1, dim2=2).amin(-1) > _MIN_PIVOT)
    if flat.all():
        return _on_sphere(roots, votes)
    distances = torch.ones_like(votes)
    distances[~flat] = _on_sphere(factor.float()[~flat].contiguous(), votes[~flat])[1]
    # At rest, a centre is the members' mean with these weights.
    centre = normalize(_weighted_sum(roots, votes / distances.clamp_min(1e-12)), dim=-1)
    if flat.any():
        centre[flat], distances[flat] = _on_sphere(roots[flat], votes[flat])
    return centre, distances


def l2_residual(points: Tensor, votes: Tensor, median: Tensor) -> Tensor:
    """The norm `[n]` of the objective's smallest subgradient at `median`."""
    forces = _forces(points.double(), votes, median.double())
    return (vector_norm(forces.resultant, dim=-1) - forces.hold).clamp_min(0)


def hellinger_residual(points: Tensor, votes: Tensor, median: Tensor) -> Tensor:
    """As `l2_residual`, for the roots and along the sphere."""
    centre = _roots(median.double())
    forces = _forces(_roots(points.double()), votes, centre)
    return (vector_norm(_tangent(forces.resultant, centre), dim=-1) - forces.hold).clamp_min(0)


class _Anchor(NamedTuple):
    """The objective near a centre: exact for the nearest member, a quadratic bound for the rest."""

    point: Tensor  # [n, d] the nearest member
    vote: Tensor  # [n, 1] its vote, with that of its duplicates
    distance: Tensor  # [n, 1] from the centre
    stiffness: Tensor  # [n, 1] of the quadratic
    pull: Tensor  # [n, d] of the quadratic, on the nearest member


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
    """Minimise the bound: a soft threshold, which lands exactly on a member that is optimal."""
    force = vector_norm(anchor.pull, dim=-1, keepdim=True)
    reach = (1 - anchor.vote / force) / anchor.stiffness
    return torch.where(force > anchor.vote, anchor.point + reach * anchor.pull, anchor.point)


def _sphere_move(anchor: _Anchor) -> Tensor:
    """The same threshold, on the angle from the nearest member along the pull's great circle."""
    radial = (anchor.pull * anchor.point).sum(-1, keepdim=True)
    tangent = anchor.pull - radial * anchor.point
    across, along = vector_norm(tangent, dim=-1, keepdim=True), anchor.stiffness + radial
    # The chord is concave in the angle, so its tangent at the present centre bounds it.
    hold = anchor.vote * (1 - anchor.distance.square() / 4).sqrt()
    angle = across.atan2(along) - (hold / across.hypot(along)).asin()
    moved = angle.cos() * anchor.point + angle.sin() / across * tangent
    return torch.where(across > hold, moved, anchor.point)


def _descend(points: Tensor, votes: Tensor, centre: Tensor, move: _Move) -> tuple[Tensor, Tensor]:
    """Move each centre until it rests. Returns the centres, and which rows `[n]` still moved."""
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
        if remaining <= len(rows) // 2:  # Dropping rows copies the rest: wait until it pays.
            result[rows] = centre
            kept = moving.nonzero()[:, 0]
            points, votes, centre, last, rows, moving = (
                t.index_select(0, kept) for t in (points, votes, centre, last, rows, moving)
            )
    result[rows] = centre
    return result, moving.new_zeros(len(result)).index_put_((rows,), moving)


def _leap(last: Tensor, change: Tensor) -> Tensor:
    """The sum of all further steps, if they went on shrinking as from `last` to `change`."""
    ratio = vecdot(last, change) / vecdot(last, last)
    ratio = ratio.nan_to_num(0).clamp(0, _MAX_RATIO)[:, None]
    return change * (ratio / (1 - ratio))


def _restart(points: Tensor, votes: Tensor, centre: Tensor, hard: Tensor, move: _Move) -> Tensor:
    """Improve the `hard` rows' centres by descending from each of their members."""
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
    """The first of `candidates` `[n, k, d]` with the least objective."""
    members, weights = points.double(), votes.double()
    # At most d at a time, so that the distances take no more memory than the points.
    distances = (
        torch.cdist(members, some.double(), compute_mode="donot_use_mm_for_euclid_dist")
        for some in candidates.split(points.shape[-1], dim=1)
    )
    objectives = torch.cat([_weighted_sum(part, weights) for part in distances], dim=1)
    return _pick(candidates, objectives.argmin(-1))


class _Forces(NamedTuple):
    """How the members draw on a centre."""

    distances: Tensor  # [n, T]
    directions: Tensor  # [n, T, d] of unit length, or zero for a member on the centre
    resultant: Tensor  # [n, d]
    hold: Tensor  # [n] the vote that sits on the centre


def _forces(points: Tensor, votes: Tensor, centre: Tensor) -> _Forces:
    offsets = points - centre[:, None]
    distances = vector_norm(offsets, dim=-1)
    on_centre = distances == 0
    directions = offsets.div_(distances.masked_fill(on_centre, 1)[..., None])
    hold = (votes * on_centre).sum(-1)
    return _Forces(distances, directions, _weighted_sum(directions, votes), hold)


def _is_global_on_sphere(roots: Tensor, votes: Tensor, centre: Tensor) -> Tensor:
    """Which stationary centres `[n]` are proven to be global minima.

    With objective F, a better point would lie within a distance s <= 2F. Going there gains at
    most F s^2 / 4 from the sphere's curvature, while each member at distance d adds at least
    (the part of the move across its direction)^2 / (2 (d + s)).
    """
    distances, directions, resultant, hold = _forces(roots, votes, centre)
    objective = (votes * distances).sum(-1)
    reach = (2 * objective).clamp_max(2**0.5)
    springs = (votes / (distances + reach[:, None])).masked_fill_(distances == 0, 0)
    scaled = directions.mul_(springs.sqrt()[..., None])
    gram = scaled @ scaled.mT if scaled.shape[1] < scaled.shape[2] else scaled.mT @ scaled
    least_stiffness = springs.sum(-1) - matrix_norm(gram)  # Frobenius bounds the top eigenvalue.
    spare_hold = (hold - vector_norm(_tangent(resultant, centre), dim=-1)).clamp_min(0)
    return (hold > 0.5) | (least_stiffness + 2 * spare_hold / reach >= objective / 2)


def _roots(points: Tensor) -> Tensor:
    return (points / points.sum(-1, keepdim=True)).sqrt_()


def _tangent(vector: Tensor, unit: Tensor) -> Tensor:
    return vector - (vector * unit).sum(-1, keepdim=True) * unit


def _weighted_sum(points: Tensor, weights: Tensor) -> Tensor:
    # On small matrices, a batched product takes up to ten times as long.
    members = torch.arange(weights.numel(), device=points.device).view(weights.shape)
    return embedding_bag(members, points.flatten(0, 1), mode="sum", per_sample_weights=weights)


def _pick(points: Tensor, index: Tensor) -> Tensor:
    """Member `index[i]` of each row `i`."""
    n, members, d = points.shape
    first = torch.arange(0, n * members, members, device=points.device)
    return points.reshape(-1, d).index_select(0, first + index)
