"""Estimate a `Copula` from the normal scores of past forecasts."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from gmbtorch.distributions.copula import Copula, borrow_loadings, split_steps

_MAX_SCORE, _TINY_MASS = 3.7, 1e-9
_MIN_EIGENVALUE = 1e-4
_MAX_FACTORS, _MAX_WEAK_FACTORS = 8, 128
_CHANCE_MARGIN = 1.25  # A factor must be this much stronger than any among unrelated series.
_STANDARD_ERRORS = 2
_PRIOR_DATES = 2  # Independence counts as much as this many dates.
_MIN_RESOLUTION = 0.2
_MAX_PERSISTENCE = 100


class Dependence(NamedTuple):
    """How the errors of the S training series depend on each other, as a model file holds it.

    Attributes:
        step_correlation: `[horizon, horizon]`.
        series_loadings: `[S, k]`, on the passing shocks that are stronger than chance.
        weak_loadings: `[S, m]`, on all the other passing shocks. Zero for a series without errors.
        lasting_loadings: `[S, n]`, on the lasting shocks, both strong and weak.
        persistence: `[S]`.
    """

    step_correlation: Tensor
    series_loadings: Tensor
    weak_loadings: Tensor
    lasting_loadings: Tensor
    persistence: Tensor

    @classmethod
    def between_steps(cls, step_correlation: Tensor, n_series: int) -> Self:
        """Return the dependence of series that have nothing in common."""
        none = torch.zeros(n_series, 0, dtype=torch.float32, device="cpu")
        return cls(step_correlation, none, none.clone(), none.clone(), none.new_ones(n_series))

    @property
    def loadings(self) -> Tensor:
        """`[S, k + m]`, on all the passing shocks."""
        return torch.cat([self.series_loadings, self.weak_loadings], dim=1)

    def copula(self, series: Tensor, origins: Tensor, groups: Tensor) -> Copula:
        """Return the copula of W windows.

        Args:
            series: `[W]`, the position of each window's series in training, or -1 if it is new.
            origins: `[W]`, the date of its first step, counted in steps.
            groups: `[W]`. A series without errors of its own moves with the others of its group.
        """

        def by_window(loadings: Tensor) -> Tensor:
            has_errors = loadings.any(1)
            usual = loadings.sum(0) / has_errors.sum().clamp_min(1)
            is_known = has_errors[series] & (series >= 0)
            return borrow_loadings(
                loadings[series].where(is_known[:, None], usual), is_known, groups
            )

        passing = by_window(self.loadings)
        lasting, persistence = (
            by_window(self.lasting_loadings),
            pad(self.persistence, (0, 1), value=1),
        )
        return Copula(self.step_correlation, passing, origins, lasting, persistence[series])


class NormalScores(NamedTuple):
    """The errors of forecasts on the scale of the copula. Both are NaN where a truth is unknown.

    Attributes:
        values: The mean of the normal score, given the bin that the truth fell in.
        resolutions: The variance that the forecast expects of that. It is near 1 for fine bins, and
            low for a count that is mostly zero, whose values tell little about the score.
    """

    values: Tensor
    resolutions: Tensor


def normal_scores(points: Tensor, truth: Tensor) -> Tensor:
    """Return the `NormalScores` `[..., 2]` of bins' probabilities and the true bins `[..., d]`."""
    masses = points.double() / points.double().sum(-1, keepdim=True)
    # A censored truth has the forecast's own shape over all the bins from its bound on.
    through = masses.cumsum(-1).where(truth > 0, 0).amax(-1)
    mass = (masses / truth).where(truth > 0, 1).amin(-1)
    below, above = (through - mass).clamp(0, 1), through.clamp(0, 1)
    scores = (_density_at(below) - _density_at(above)) / mass
    scores = scores.where(mass > _TINY_MASS, torch.special.ndtri(above))

    # Only the two bounds are coarse bins. Each hides the variance of a normal tail of its mass.
    ends = masses[..., [0, -1]].clamp(_TINY_MASS, 1 - _TINY_MASS)
    densities = _density_at(ends)
    hidden = ends - torch.special.ndtri(ends) * densities - densities.square() / ends
    return torch.stack([scores.clamp(-_MAX_SCORE, _MAX_SCORE), 1 - hidden.sum(-1)], dim=-1)


def _density_at(levels: Tensor) -> Tensor:
    """Return the standard normal density at the quantiles of these levels."""
    return (-torch.special.ndtri(levels).square() / 2).exp() / math.sqrt(math.tau)


def fit_correlation(scores: NormalScores) -> Tensor:
    """Return the steps' correlation `[horizon, horizon]`, from scores `[windows, horizon]`."""
    known, values = (~scores.values.isnan()).double(), scores.values.nan_to_num(0)
    # The scores are not centred, since a bias shared by all steps also adds error to their total.
    squares = values.square().T @ known
    correlation = (values.T @ values / (squares * squares.T).sqrt()).nan_to_num(0)
    # Coarse scores show only a part of the correlation, in proportion to their resolution.
    resolution = (scores.resolutions.square().nansum() / scores.resolutions.nansum()).nan_to_num(1)
    correlation = (correlation / resolution.clamp_min(_MIN_RESOLUTION)).clamp(-1, 1)
    # Each pair of steps uses only the windows where both are known, so the matrix may not be
    # positive definite until its eigenvalues are clamped.
    eigenvalues, vectors = torch.linalg.eigh(correlation.fill_diagonal_(1))
    covariance = vectors * eigenvalues.clamp_min(_MIN_EIGENVALUE) @ vectors.T
    deviations = covariance.diagonal().sqrt()
    return covariance / deviations / deviations[:, None]


def fit_dependence(
    step_correlation: Tensor, scores: NormalScores, stride: int, n_held_out: int
) -> Dependence:
    """Return the dependence between series, from windows that start on the same dates.

    Args:
        step_correlation: `[horizon, horizon]`.
        scores: `[S, origins, horizon]`, with the latest origin first.
        stride: The steps from one origin to the next.
        n_held_out: How many of the first origins the forecaster was not trained on.
    """
    horizon, (_, shape) = len(step_correlation), split_steps(step_correlation)
    means = scores.values.nanmean(-1, keepdim=True)
    means = means.where(scores.values.isnan().double().mean(-1, keepdim=True) <= 0.5, torch.nan)
    passing = scores.values - means * shape / shape.mean() if horizon > 1 else means
    resolutions = scores.resolutions.nanmean((1, 2)).nan_to_num(1).clamp_min(_MIN_RESOLUTION)

    # The share of a series' variance that lasts, as seen and as it is beneath any coarse scores.
    seen_shares = means.square().nanmean((1, 2)) / scores.values.square().nanmean((1, 2))
    shares = (1 / horizon + (seen_shares - 1 / horizon) / resolutions).clamp(0.1 / horizon, 0.99)
    lasting_resolutions = (resolutions * shares / seen_shares).nan_to_num(1).clamp(resolutions)

    strong, weak = _fit_loadings(passing, resolutions, n_held_out, stride)
    lasting = _fit_loadings(means, lasting_resolutions.clamp_max(1), n_held_out, stride / horizon)
    n_windows = (~means.isnan()).sum((1, 2)) * stride / horizon
    parts = strong, weak, torch.cat(lasting, dim=1), _fit_persistence(shares, n_windows)
    return Dependence(step_correlation, *(part.float() for part in parts))


def _fit_persistence(shares: Tensor, n_windows: Tensor) -> Tensor:
    """Return each series' odds `[S]` of lasting to passing variance, over the typical odds.

    By empirical Bayes, they differ only as much as is beyond the chance of `n_windows` `[S]`.
    """
    noise = (2 / n_windows).where(~shares.isnan(), torch.nan)
    log_ratios = shares.logit() + noise / 2 - shares.nanmean().logit()
    usual = (log_ratios / noise).nansum() / (1 / noise).nansum()
    spread = (((log_ratios - usual) / noise).square() - 1 / noise).nansum() / noise.pow(-2).nansum()
    trust = spread.clamp_min(0) / (spread.clamp_min(0) + noise)
    return (trust * log_ratios).nan_to_num(0).exp().clamp(1 / _MAX_PERSISTENCE, _MAX_PERSISTENCE)


def _fit_loadings(
    scores: Tensor, resolutions: Tensor, n_held_out: int, dates_per_origin: float
) -> tuple[Tensor, Tensor]:
    """Return the loadings `[S, k]` and `[S, m]` on the strong and the weak shared shocks.

    Together they have the scores' own covariance, which is right on average for the total of any
    group. A correlation too weak to be seen in a pair can still rule the total of hundreds.

    Args:
        scores: `[S, origins, steps]`.
        resolutions: `[S]`.
        n_held_out: How many of the first origins the forecaster was not trained on.
        dates_per_origin: How many independent errors each origin adds to a series.
    """
    is_known = ~scores.isnan()
    unit = normalize(scores.nan_to_num(0).flatten(1)).view(scores.shape)
    known_shares = is_known.double().mean((1, 2))
    directions, strengths = _strong_factors(unit, known_shares, n_held_out, dates_per_origin)

    # As in probabilistic principal component analysis, noise has its part in every direction.
    factors, n_present = directions.T @ unit.flatten(1), unit.square().sum()
    noise = (n_present - strengths.sum()).clamp_min(0) / (n_present - len(strengths)).clamp_min(1)
    # A series that lacks some dates met only a part of each factor.
    met = (is_known.flatten(1).double() @ normalize(factors).square().T).clamp_min(0.1)
    strong = directions * ((strengths - noise).clamp_min(0) / met / resolutions[:, None]).sqrt()
    strong = strong / strong.norm(dim=1, keepdim=True).clamp_min(1)

    above_noise = (1 - noise.sqrt() / factors.norm(dim=1)).nan_to_num(0).clamp_min(0)
    weak = _with_few_columns(unit.flatten(1) - (directions * above_noise) @ factors)
    n_dates = known_shares * scores.shape[1] * dates_per_origin
    variances = (1 - strong.square().sum(1)).clamp_min(0) * n_dates / (n_dates + _PRIOR_DATES)
    return strong, normalize(weak) * variances.sqrt()[:, None]


def _strong_factors(
    unit: Tensor, known_shares: Tensor, n_held_out: int, dates_per_origin: float
) -> tuple[Tensor, Tensor]:
    """Return the directions `[S, k]` in which the series clearly move together, and how much `[k]`.

    All the dates serve to find the directions. But a network memorises much of the shocks on its
    training dates, so a direction that was clearly stronger on held-out ones takes that strength.

    Args:
        unit: The scores `[S, origins, steps]`, with 0 where unknown and a norm of 1 in each series.
        known_shares: `[S]`, the share of each series' scores that are known.
        n_held_out: How many of the first origins the forecaster was not trained on.
        dates_per_origin: How many independent errors each origin adds to a series.
    """
    n_series, n_origins, _ = unit.shape
    components, sizes, _ = torch.linalg.svd(unit.flatten(1), full_matrices=False)
    # Rolling each series by its own number of origins shows what chance alone would give.
    generator = torch.Generator().manual_seed(0)
    lags = torch.randperm(n_series, generator=generator, device="cpu") * n_origins // n_series
    orders = (torch.arange(n_origins, device="cpu")[:, None] + lags[:, None, None]) % n_origins
    by_chance = torch.linalg.matrix_norm(unit.take_along_dim(orders, dim=1).flatten(1), 2)
    k = min(int((sizes.square() > _CHANCE_MARGIN * by_chance.square()).sum()), _MAX_FACTORS)
    # A shock to all the series is always a candidate, since training may have hidden it wholly.
    basis, _ = torch.linalg.qr(torch.cat([known_shares.sqrt()[:, None], components[:, :k]], dim=1))

    def covariance(some: Tensor) -> Tensor:
        """Return the covariance along the basis, where a series has a mean variance of 1."""
        factors, n_present = basis.T @ some.flatten(1), some.flatten(1).any(1).sum()
        return (factors @ factors.T * n_present / some.square().sum()).nan_to_num(0)

    def relative_chance(n: int) -> float:
        """Return by what share of itself a variance from `n` origins may be too high."""
        return _STANDARD_ERRORS * math.sqrt(2 / (max(n, 1) * dates_per_origin))

    overall, held_out = covariance(unit), covariance(unit[:, :n_held_out]).diagonal()
    trained = covariance(unit[:, n_held_out:]).diagonal().clamp_min(1)
    # As in James-Stein shrinkage, the more a rise exceeds chance, the more of it is believed.
    trust = 1 - (relative_chance(n_held_out) * trained / (held_out - trained).clamp_min(0)).square()
    excesses = trust.clamp_min(0) * (held_out - overall.diagonal()).clamp_min(0)
    strengths, vectors = torch.linalg.eigh(overall + excesses.diag())
    is_strong = strengths > 1 + relative_chance(n_held_out or n_origins)
    return basis @ vectors[:, is_strong], strengths[is_strong]


def _with_few_columns(rows: Tensor) -> Tensor:
    """Return shorter rows with the same inner products: exactly if they can, or else on average."""
    if len(rows) <= _MAX_WEAK_FACTORS:
        return torch.linalg.qr(rows.T, mode="r").R.T
    generator, size = torch.Generator().manual_seed(0), (rows.shape[1], _MAX_WEAK_FACTORS)
    random = torch.randn(size, generator=generator, dtype=rows.dtype, device="cpu")
    return rows @ torch.linalg.qr(random).Q
