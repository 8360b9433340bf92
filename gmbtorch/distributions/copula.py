"""A Gaussian copula for the dependence of forecast errors, between steps and between series.

A normal score is the standard normal quantile of a forecast's CDF at the true value.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

_MIN_EIGENVALUE = 1e-4
_MAX_FACTORS = 8
PRIOR_DATES = 150  # A fold of this many dates is half believed: they may all be calm, or all wild.
_CHANCE_MARGIN = 1.1  # A factor must be this much stronger than any among unrelated series.


class Copula(NamedTuple):
    """Joins the forecasts of S series into paths.

    On each date, a series' shock mixes k shocks that all the series share with one of its own.

    Attributes:
        step_correlation: `[horizon, horizon]`, between the steps of one series.
        loadings: `[S, k]`, the weights of the shared shocks. Each row's norm is at most 1.
        origins: `[S]`, the date of each series' first step, counted in steps.
    """

    step_correlation: Tensor
    loadings: Tensor
    origins: Tensor

    @classmethod
    def independent(cls, n_series: int, horizon: int) -> "Copula":
        identity = torch.eye(horizon, dtype=torch.float64, device="cpu")
        return cls(identity, identity.new_zeros(n_series, 0), identity.new_zeros(n_series).long())

    def of(self, series: Any) -> "Copula":
        """Return the copula of these series alone."""
        return self._replace(loadings=self.loadings[series], origins=self.origins[series])

    def draw(self, sample_shape: Sequence[int], generator: torch.Generator | None) -> Tensor:
        """Return uniform levels `[*sample_shape, S, horizon]`."""

        def normal(*shape: int) -> Tensor:
            size = (*sample_shape, *shape)
            return torch.randn(size, generator=generator, dtype=torch.float64, device="cpu")

        steps = torch.arange(len(self.step_correlation), device="cpu")
        dates, places = (self.origins[..., None] + steps).unique(return_inverse=True)
        own_share = (1 - self.loadings.square().sum(-1, keepdim=True)).clamp_min(0)
        shocks = own_share.sqrt() * normal(*places.shape)
        for loading in self.loadings.unbind(-1):
            shocks += loading[..., None] * normal(len(dates))[..., places]
        scores = shocks @ torch.linalg.cholesky(self.step_correlation).T
        return torch.special.ndtr(scores).clamp(2**-53, 1 - 2**-53)


def normal_scores(points: Tensor, truth: Tensor) -> Tensor:
    """Return the scores `[...]` of bins' probabilities `[..., d]`, given the true bins one-hot."""
    points = points.double()
    mass, through = (points * truth).sum(-1), (points.cumsum(-1) * truth).sum(-1)
    return torch.special.ndtri((through - mass / 2).clamp(1e-4, 1 - 1e-4))


def fit_correlation(scores: Tensor) -> Tensor:
    """Return the steps' correlation `[horizon, horizon]`.

    Args:
        scores: The normal scores `[windows, horizon]`, NaN where the truth is unknown.
    """
    known, scores = (~scores.isnan()).double(), scores.nan_to_num(0)
    # The scores are not centred, since a bias shared by all steps also adds error to their total.
    squares = scores.square().T @ known
    correlation = (scores.T @ scores / (squares * squares.T).sqrt()).nan_to_num(0).fill_diagonal_(1)
    # Each pair of steps uses only the windows where both are known, so the matrix may not be
    # positive definite until its eigenvalues are clamped.
    values, vectors = torch.linalg.eigh(correlation)
    covariance = vectors * values.clamp_min(_MIN_EIGENVALUE) @ vectors.T
    deviations = covariance.diagonal().sqrt()
    return covariance / deviations / deviations[:, None]


def fit_loadings(scores: Tensor, n_held_out: int) -> Tensor:
    """Return the series' loadings `[S, k]`, by probabilistic principal component analysis.

    Args:
        scores: The normal scores `[S, origins, horizon]`, NaN where the truth is unknown.
        n_held_out: How many of the first origins the forecaster was not trained on.
    """
    n_series, n_origins, _ = scores.shape
    is_known = ~scores.isnan()
    unit = torch.nn.functional.normalize(scores.nan_to_num(0).flatten(1)).view(scores.shape)
    directions, sizes, factors = torch.linalg.svd(unit.flatten(1), full_matrices=False)

    # Rolling each series by its own number of origins shows what chance alone would give.
    generator = torch.Generator().manual_seed(0)
    lags = torch.randperm(n_series, generator=generator, device="cpu") * n_origins // n_series
    orders = (torch.arange(n_origins, device="cpu")[:, None] + lags[:, None, None]) % n_origins
    by_chance = torch.linalg.svdvals(unit.take_along_dim(orders, dim=1).flatten(1))[0].square()
    variances = sizes.square()
    k = min(int((variances > _CHANCE_MARGIN * by_chance).sum()), _MAX_FACTORS, n_series - 1)

    # A network memorises some of the shocks on its training dates, so held-out ones may show more.
    held_out = torch.nn.functional.normalize(unit[:, :n_held_out].flatten(1))
    excess = ((directions[:, :k].T @ held_out).square().sum(1) - variances[:k]).clamp_min(0)
    strengths = variances[:k] + excess * n_held_out / (n_held_out + PRIOR_DATES)
    # Understating a total's risk costs more than overstating it, so add one standard error.
    strengths = strengths * (1 + (2 / n_origins) ** 0.5)
    noise = (variances.sum() - strengths.sum()).clamp_min(0) / (n_series - k)
    loadings = directions[:, :k] * (strengths - noise).clamp_min(0).sqrt()
    # A series that lacks some dates met only a part of each factor.
    met = is_known.flatten(1).double() @ factors[:k].square().T
    loadings = loadings / met.clamp_min(0.1).sqrt()
    return loadings / loadings.norm(dim=1, keepdim=True).clamp_min(1)
