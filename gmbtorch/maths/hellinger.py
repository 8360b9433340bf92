"""The Hellinger median: the L2 median of the points' square roots, on the unit sphere.

The median is a weighted sum of the T members' roots, so the steps need only the cosines between
them. A centre is known by its squared chords `[n, T]`, the squared distances to the members. They
are float64, since a short chord is the difference of two cosines near 1. The points `[n, T, d]` are
read only at the start and at the end. Votes are `[n, T]`, and sum to 1.
"""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vecdot, vector_norm

from gmbtorch.maths import cosines
from gmbtorch.maths.iteration import Step, finish_on_cpu, iterate, pick, tolerance_for
from gmbtorch.maths.weiszfeld import forces, weighted_sum

_ROUNDING = 1e-14  # A squared chord below this joins two copies of one point.
_TINY = 1e-30
_TIE = 1e-12  # Among objectives that are this close, the first wins.
_FLAT_CHORD = 1e-3  # Within this distance, the sphere's curvature is worth less than 1e-9.


def hellinger_median(points: Tensor, votes: Tensor) -> Tensor:
    """Return the distribution that minimises the weighted sum of Hellinger distances.

    The objective is not convex. Unless a row's first result is provably the global minimum, the
    solver restarts from every member and keeps the best result.
    """
    roots = _roots(points)
    table, step = cosines.tabulate(roots), partial(_step, tolerance=tolerance_for(points.dtype))
    if points.shape[-1] <= 2:
        # On an arc the objective is concave between members, so one of them is optimal.
        return pick(points, _best_member(table, votes))
    to_mean = cosines.with_sum(table, votes)
    start = 2 - 2 * to_mean / _dot(to_mean, votes).sqrt()
    if torch.compiler.is_exporting():  # A graph cannot restart, so it takes the best start.
        at_member = 2 - 2 * cosines.with_member(table, _best_member(table, votes))
        start = _best(torch.stack([at_member, start], dim=1), votes)
        return _place(iterate(step, start, table, votes)[0], points, roots, votes)
    squares, is_stalled = iterate(step, start, table, votes)
    is_hard = is_stalled | ~_is_global(squares, table, votes)
    if not points.is_cpu:
        medians = _place(squares, points, roots, votes)
        return finish_on_cpu(hellinger_median, points, votes, medians, is_hard)
    return _place(_restart(step, squares, table, votes, is_hard), points, roots, votes)


def hellinger_residual(points: Tensor, votes: Tensor, median: Tensor) -> Tensor:
    """Return the norm `[n]` of the smallest subgradient along the sphere, at `sqrt(median)`."""
    centre = _roots(median)
    resultant, hold = forces(_roots(points).sub_(centre[:, None]), votes)
    tangent = resultant - _dot(resultant, centre) * centre
    return (vector_norm(tangent, dim=-1) - hold).clamp_min(0)


class _Pull(NamedTuple):
    """The member nearest a centre, and the pull of all the others: their sum by vote / distance."""

    to_nearest: Tensor  # [n, T] each member's cosine with the nearest member
    to_pull: Tensor  # [n, T] each member's dot product with the pull
    length: Tensor  # [n, 1] the length of the pull
    cosine: Tensor  # [n, 1] that of the angle between the pull and the nearest member
    hold: Tensor  # [n, 1] the force of the nearest member and its copies, along the sphere


def _pull(squares: Tensor, table: Tensor, votes: Tensor) -> _Pull:
    least, nearest = squares.min(-1, keepdim=True)
    to_nearest = cosines.with_member(table, nearest)
    own_votes = votes * (to_nearest > 1 - _ROUNDING)
    springs = (votes - own_votes) * squares.clamp_min(_ROUNDING).rsqrt()
    to_pull = cosines.with_sum(table, springs)
    length = _dot(springs, to_pull).clamp_min(_TINY).sqrt()
    # A chord is concave in its angle, so its tangent at the present centre is an upper bound.
    hold = own_votes.sum(-1, keepdim=True) * (1 - least / 4).sqrt()
    return _Pull(to_nearest, to_pull, length, _dot(springs, to_nearest) / length, hold)


def _step(squares: Tensor, table: Tensor, votes: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
    """Minimise an upper bound on the objective. Also return which rows `[n]` still move.

    A plain Weiszfeld step would go in the direction of the pull. The nearest member turns it back
    along their great circle, by the angle at which the two forces balance. If that angle takes it
    all the way, the step lands exactly on that member.
    """
    to_nearest, to_pull, length, cosine, hold = _pull(squares, table, votes)
    sine_back = (hold / length).clamp(_TINY, 1)
    sine_left = (_sine(cosine) * _sine(sine_back) - cosine * sine_back).clamp_min(0)
    # The new centre is `sine_left` of the pull's direction, plus `sine_back` of the nearest member.
    norm = (sine_left * (sine_left + 2 * sine_back * cosine) + sine_back * sine_back).sqrt()
    to_centre = to_pull * (sine_left / (length * norm)) + to_nearest * (sine_back / norm)
    moved = (2 - 2 * to_centre).clamp_min(_ROUNDING)
    # The springs' relative changes bound the subgradient that is left.
    changes = ((moved - squares).abs() - _ROUNDING).clamp_min(0) / moved
    return moved, vecdot(votes, changes) > 2 * tolerance


def _place(squares: Tensor, points: Tensor, roots: Tensor, votes: Tensor) -> Tensor:
    """Return the distributions `[n, d]` that lie at these squared chords from the members."""
    median = weighted_sum(roots, votes * squares.clamp_min(_ROUNDING).rsqrt()).square()
    median = (median / median.sum(-1, keepdim=True)).to(points.dtype)
    # If the median is a member, return it as given, since squaring its root adds rounding error.
    least, nearest = squares.min(-1, keepdim=True)
    return median.lerp(pick(points, nearest), (least <= _ROUNDING).to(points.dtype))


def _is_global(squares: Tensor, table: Tensor, votes: Tensor) -> Tensor:
    """Return a mask `[n]` of the stationary centres that are provably global minima.

    If the objective is `F`, any better point lies at a distance `s <= 2F`. Moving there lowers the
    objective by at most `F s^2 / 4`, through the sphere's curvature. But a member at distance `r`
    raises it by at least `p^2 / (2 (r + s))` per unit of vote, where `p` is the component of the
    move that is perpendicular to the member's direction.
    """
    squares = squares.clamp_min(_ROUNDING)
    chords = squares.sqrt()
    objective = _dot(votes, chords)
    reach = (2 * objective).clamp_max(2**0.5)
    # The direction of a very near member is lost to rounding. Leaving it out only asks for more.
    springs = votes * (chords > _FLAT_CHORD) / (chords + reach)
    least_stiffness = springs.sum(-1, keepdim=True) - _largest_alignment(squares, table, springs)

    pull, is_on_member = _pull(squares, table, votes), squares.amin(-1, keepdim=True) <= _ROUNDING
    hold = pull.hold * is_on_member
    spare_hold = (hold - pull.length * _sine(pull.cosine)).clamp_min(0)
    is_stiff = least_stiffness + 2 * spare_hold / reach >= objective / 2
    return (is_stiff | (hold > 0.5) | (objective < _FLAT_CHORD))[:, 0]


def _largest_alignment(squares: Tensor, table: Tensor, springs: Tensor) -> Tensor:
    """Bound `[n, 1]` the largest eigenvalue of `sum_t springs[t] e_t e_t'` by its Frobenius norm.

    Here `e_t` is the unit vector from the centre to member t. The offsets of members s and t have
    the dot product `cosine(s, t) - shifts[s] - shifts[t]`, whose square is expanded below.
    """
    weights, shifts = springs / squares, (1 - squares) / 2
    shifted = weights * shifts
    squared_norm = (
        cosines.sum_of_squares(table, weights)[:, None]
        - 4 * _dot(shifted, cosines.with_sum(table, weights))
        + 2 * weights.sum(-1, keepdim=True) * _dot(shifted, shifts)
        + 2 * shifted.sum(-1, keepdim=True).square()
    )
    return squared_norm.clamp_min(0).sqrt()


def _restart(step: Step, squares: Tensor, table: Tensor, votes: Tensor, is_hard: Tensor) -> Tensor:
    """Descend again from each member in the hard rows, and keep each row's best centre."""
    if not is_hard.any():
        return squares
    n, members = votes.shape
    for rows in is_hard.nonzero()[:, 0].split(max(1, n // members)):
        each = rows.repeat_interleave(members)
        starts = 2 - 2 * torch.cat([*cosines.in_parts(table[rows])], dim=2).flatten(0, 1)
        found, _ = iterate(step, starts, table[each], votes[each])
        candidates = torch.cat([squares[rows, None], found.view(len(rows), members, -1)], dim=1)
        squares[rows] = _best(candidates, votes[rows])
    return squares


def _best(candidates: Tensor, votes: Tensor) -> Tensor:
    """Return the best of each row's centres `[n, k, T]`."""
    return pick(candidates, _first_least(_objectives(candidates.mT, votes)))


def _best_member(table: Tensor, votes: Tensor) -> Tensor:
    """Return the index `[n, 1]` of the member at which the objective is lowest."""
    parts = [_objectives(2 - 2 * part, votes) for part in cosines.in_parts(table)]
    return _first_least(torch.cat(parts, dim=1))


def _objectives(squares: Tensor, votes: Tensor) -> Tensor:
    """Return the objective `[n, k]` of k centres, from their squared chords `[n, T, k]`."""
    return weighted_sum((squares - _ROUNDING).clamp_min(0).sqrt(), votes)


def _first_least(objectives: Tensor) -> Tensor:
    is_tied = objectives <= objectives.amin(-1, keepdim=True) + _TIE
    return is_tied.to(objectives.dtype).argmax(-1, keepdim=True)


def _roots(points: Tensor) -> Tensor:
    """Return the square roots as float64 unit vectors."""
    roots = points.sqrt().double()
    return roots.mul_(vector_norm(roots, dim=-1, keepdim=True).reciprocal())


def _sine(cosine: Tensor) -> Tensor:
    return (1 - cosine * cosine).clamp_min(0).sqrt()


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(-1, keepdim=True)
