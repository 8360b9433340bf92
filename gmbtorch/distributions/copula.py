"""A Gaussian copula for the dependence between forecast errors at the steps of a horizon."""

import torch
from torch import Tensor

_MIN_EIGENVALUE = 1e-4


def fit_correlation(points: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    """Return the correlation `[horizon, horizon]` between the normal scores of forecast errors.

    A normal score is the standard normal quantile of the forecast's CDF at the true value.

    Args:
        points: The forecast probabilities of the bins, `[windows, horizon, d]`.
        truth: The true bins, one-hot, `[windows, horizon, d]`.
        known: A mask `[windows, horizon]` of the steps whose true value was observed.
    """
    points, known = points.double(), known.double()
    mass, through = (points * truth).sum(-1), (points.cumsum(-1) * truth).sum(-1)
    scores = torch.special.ndtri((through - mass / 2).clamp(1e-4, 1 - 1e-4)) * known
    # The scores are not centred, since a bias shared by all steps also adds error to their total.
    squares = scores.square().T @ known
    correlation = (scores.T @ scores / (squares * squares.T).sqrt()).nan_to_num(0).fill_diagonal_(1)
    # Each pair of steps uses only the windows where both are known, so the matrix may not be
    # positive definite until its eigenvalues are clamped.
    values, vectors = torch.linalg.eigh(correlation)
    covariance = vectors * values.clamp_min(_MIN_EIGENVALUE) @ vectors.T
    deviations = covariance.diagonal().sqrt()
    return covariance / deviations / deviations[:, None]
