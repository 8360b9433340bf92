"""A Gaussian copula for the dependence of forecast errors, between steps and between series.

A normal score is the standard normal quantile of a forecast's CDF at the true value. A window's
scores have a lasting part, which makes up their sum over the horizon, and a passing part, which
cancels in that sum. Series share the two differently: a wrong level lasts, and a rainy day passes.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

_CHUNK_SCORES = 2**20


class Copula(NamedTuple):
    """Joins the forecasts of S series into paths.

    Each of a series' shocks mixes some that all the series share with one of its own.

    Attributes:
        step_correlation: `[horizon, horizon]`, between the steps of a typical series.
        loadings: `[S, k]`, the weights of the shared passing shocks, which are new on each date.
            Each row's norm is at most 1.
        origins: `[S]`, the date of each series' first step, counted in steps.
        lasting_loadings: `[S, m]`, those of the shared lasting shocks. None repeats the `loadings`.
        persistence: `[S]`, the variance of each series' lasting shock. None is 1, the typical one.
    """

    step_correlation: Tensor
    loadings: Tensor
    origins: Tensor
    lasting_loadings: Tensor | None = None
    persistence: Tensor | None = None

    @classmethod
    def independent(cls, n_series: int, horizon: int) -> "Copula":
        identity = torch.eye(horizon, dtype=torch.float64, device="cpu")
        return cls(identity, identity.new_zeros(n_series, 0), identity.new_zeros(n_series).long())

    def of(self, series: Any) -> "Copula":
        """Return the copula of these series alone."""
        by_series: list[Any] = [None if field is None else field[series] for field in self[1:]]
        return Copula(self.step_correlation, *by_series)

    def draw(self, sample_shape: Sequence[int], generator: torch.Generator | None) -> Tensor:
        """Return uniform levels `[*sample_shape, S, horizon]`."""
        if self.origins.ndim == 0:
            return self.of(None).draw(sample_shape, generator).squeeze(-2)
        sampler = PathSampler(self, math.prod(sample_shape), generator)
        chunks = torch.arange(len(self.origins), device="cpu").split(sampler.chunk_size)
        scores = torch.cat([sampler.scores(series) for series in chunks]).movedim(-1, 0)
        levels = torch.special.ndtr(scores.double()).clamp_(2**-53, 1 - 2**-53)
        return levels.reshape(*sample_shape, *levels.shape[1:])


class PathSampler:
    """Draws the shared shocks of a copula's paths once, and then a few series at a time.

    Attributes:
        chunk_size: How many series' paths fit in a CPU's cache.
    """

    def __init__(self, copula: Copula, n_paths: int, generator: torch.Generator | None) -> None:
        correlation, loadings, origins, lasting_loadings, persistence = copula
        horizon, self.n_paths, self._generator = len(correlation), n_paths, generator
        self.chunk_size = max(_CHUNK_SCORES // (horizon * max(n_paths, 1)), 1)
        self._passing_root, self._lasting_shape = (
            part.float() for part in split_steps(correlation)
        )
        self._passing_loadings = loadings.float()
        self._lasting_loadings = (
            loadings if lasting_loadings is None else lasting_loadings
        ).float()
        self._persistence = (
            torch.ones_like(origins) if persistence is None else persistence
        ).float()

        # Windows two horizons apart have no date in common, so they may reuse the same draws.
        self._origins, steps = origins % (2 * horizon), torch.arange(horizon, device="cpu")
        dates = (self._origins[:, None] + steps) % (2 * horizon)
        distinct_dates, self._date_numbers = dates.unique(return_inverse=True)
        self._shared_passing = self._normal(len(distinct_dates), loadings.shape[1])
        self._shared_lasting = self._normal(self._lasting_loadings.shape[1])

    def scores(self, series: Tensor) -> Tensor:
        """Return the normal scores `[n, horizon, n_paths]` of these `series` `[n]`."""
        weights = self._lasting_loadings[series]
        lasting = _own_weights(weights) * self._normal(len(series)) + weights @ self._shared_lasting
        shapes = self._persistence[series, None].sqrt() * self._lasting_shape
        scores = self._passing_root @ self._passing_shocks(series)
        scores.addcmul_(shapes[..., None], lasting[:, None])
        return scores.div_((self._passing_root.square().sum(1) + shapes.square()).sqrt()[..., None])

    def _passing_shocks(self, series: Tensor) -> Tensor:
        """Return the shocks `[n, horizon, n_paths]`, which are independent from date to date."""
        weights, origins = self._passing_loadings[series], self._origins[series]
        shocks = self._normal(len(series), len(self._passing_root))
        shocks *= _own_weights(weights)[..., None]
        for origin in origins.unique():
            (alike,) = (origins == origin).nonzero(as_tuple=True)
            for step, date in enumerate(self._date_numbers[series[alike[0]]].tolist()):
                shocks[:, step].index_add_(0, alike, weights[alike] @ self._shared_passing[date])
        return shocks

    def _normal(self, *shape: int) -> Tensor:
        size = (*shape, self.n_paths)
        return torch.randn(size, generator=self._generator, dtype=torch.float32, device="cpu")


def split_steps(step_correlation: Tensor) -> tuple[Tensor, Tensor]:
    """Split the correlation `[horizon, horizon]` of a window's scores into its two parts.

    Returns:
        A matrix `[horizon, horizon]` that turns independent shocks into the passing part, and what
        a lasting shock of 1 adds to each step `[horizon]`.
    """
    root = torch.linalg.cholesky(step_correlation)
    of_sum = normalize(root.sum(0), dim=0)
    return root - torch.outer(root @ of_sum, of_sum), root @ of_sum


def borrow_loadings(loadings: Tensor, is_known: Tensor, groups: Tensor) -> Tensor:
    """Give each series that is not known the loadings that the known ones in its group share.

    Args:
        loadings: `[S, k]`. Those of the unknown series are the loadings to fall back on.
        is_known: `[S]`.
        groups: `[S]`, the number of each series' group.
    """
    if is_known.all():
        return loadings
    usual, known_groups = loadings[~is_known].mean(0), groups[is_known]
    deviations, n_groups = loadings[is_known] - usual, int(groups.max()) + 1
    sums = loadings.new_zeros(n_groups, len(usual)).index_add_(0, known_groups, deviations)
    squares = loadings.new_zeros(n_groups).index_add_(0, known_groups, deviations.square().sum(1))
    sizes, norms = known_groups.bincount(minlength=n_groups), sums.square().sum(1)
    # A few series' mean is mostly their own noise. Only products of pairs show what they share.
    trust = ((1 - squares / norms) * sizes / (sizes - 1)).nan_to_num(0, 0, 0).clamp(0, 1)
    borrowed = usual + sums * (trust * (sizes > 1) / sizes.clamp_min(1))[:, None]
    return loadings.where(is_known[:, None], borrowed[groups])


def _own_weights(loadings: Tensor) -> Tensor:
    """Return the weights `[S, 1]` of the series' own shocks, which bring each variance to 1."""
    return (1 - loadings.square().sum(1, keepdim=True)).clamp_min(0).sqrt()
