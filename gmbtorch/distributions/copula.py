"""How the errors at a horizon's steps move together."""

import torch
from torch import Tensor

_MIN_EIGENVALUE = 1e-4


def fit_correlation(points: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    """`[horizon, horizon]`: the correlation between the normal scores of forecasts' errors.

    `points` and `truth` are `[windows, horizon, d]`, and `known` is `[windows, horizon]`.
    """
    points, known = points.double(), known.double()
    mass, through = (points * truth).sum(-1), (points.cumsum(-1) * truth).sum(-1)
    scores = torch.special.ndtri((through - mass / 2).clamp(1e-4, 1 - 1e-4)) * known
    # Uncentred: a bias that all steps share matters to a total as much as any other error.
    squares = scores.square().T @ known
    correlation = (scores.T @ scores / (squares * squares.T).sqrt()).nan_to_num(0).fill_diagonal_(1)
    # Pairs have windows of their own, so the matrix need not be positive definite.
    values, vectors = torch.linalg.eigh(correlation)
    covariance = vectors * values.clamp_min(_MIN_EIGENVALUE) @ vectors.T
    deviations = covariance.diagonal().sqrt()
    return covariance / deviations / deviations[:, None]
