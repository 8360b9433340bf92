"""Forecast series that have no history, by analogy with those that have.

A regression of the other series' forecasts on their covariates says how large a new series may be.
Each plausible size is a scenario. In it, the new series behaves as a similar series of about that
size would under the new one's future covariates. The forecast is the mixture of the scenarios.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from scipy.stats import t as student
from torch import Tensor

from gmbtorch.data.series.new_series import Traits
from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.windows import Windowing
from gmbtorch.distributions.copula import Copula, split_steps
from gmbtorch.distributions.mixture import Scenarios, concatenate
from gmbtorch.distributions.scaled import SeriesDistribution
from gmbtorch.maths.mixed_model import Prediction, predict_new_cases
from gmbtorch.model.predictor import Predictor

_N_SCENARIOS, _FARTHEST_SCORE = 33, 3.2  # Scenarios lie evenly among the size's normal scores.
_N_CANDIDATES = 64
_MAX_NEGATIVE_SHARE = 0.05
_MIN_FREEDOM = 3
_MAX_CORRELATION, _MAX_SHARED_ERRORS = 0.999, 256
_PRIOR_SERIES = 50  # The residuals of this many series are half believed about the errors' shape.
_FARTHEST_SIZE = 1.5  # In deviations of the error, beyond the most extreme series.
# In the distance between two series, a different category counts 1, and so does this gap in size.
_SIZE_GAP, _JITTER = 1.5, 0.3


class NewForecasts(NamedTuple):
    """The forecasts of n new series, and what their paths need.

    Attributes:
        positions: `[S]`, where each of the panel's series is among them, or -1 if it is not new.
        distribution: `[n, horizon]`.
        correlation: `[n]`, between two steps of a series, from not knowing its size.
        shares: `[n, terms]`, the parts of that uncertainty. They sum to 1.
        groups: `[n, terms - 1]`: series with the same number share that part. The last part is
            each series' own.
    """

    positions: Tensor
    distribution: SeriesDistribution
    correlation: Tensor
    shares: Tensor
    groups: Tensor

    def with_size_errors(self, copula: Copula, series: Tensor) -> Copula:
        """Add the error in each new one's size to the lasting shocks of these `series` `[W]`."""
        assert copula.persistence is not None
        assert copula.lasting_loadings is not None
        positions, (_, lasting_shape) = self.positions[series], split_steps(copula.step_correlation)
        correlation = self.correlation.clamp(0, _MAX_CORRELATION)[positions] * (positions >= 0)
        added = correlation / (1 - correlation) / lasting_shape.square().mean()
        persistence = copula.persistence + added
        share = (added / persistence).nan_to_num(0)[:, None]
        loadings = (
            (1 - share).sqrt() * copula.lasting_loadings,
            share.sqrt() * self._loadings()[positions],
        )
        return copula._replace(lasting_loadings=torch.cat(loadings, 1), persistence=persistence)

    def _loadings(self) -> Tensor:
        """Return the weights `[n, shocks]` of the errors that matter most among the shared ones."""
        n_terms, shared = self.groups.shape[1], self.shares[:, :-1]
        _, shocks = (self.groups * n_terms + torch.arange(n_terms, device="cpu")).unique(
            return_inverse=True
        )
        sizes = shocks.flatten().bincount()
        covariances = shocks.flatten().bincount(shared.flatten()) * (sizes - 1)
        kept = covariances.topk(min(len(sizes), _MAX_SHARED_ERRORS)).indices
        return (shared.sqrt()[..., None] * (shocks[..., None] == kept)).sum(1)


def forecast_new_series(
    predictor: Predictor, windowing: Windowing, panel: Panel, traits: Traits, is_new: Tensor
) -> NewForecasts:
    """Forecast the series that are marked `[S]`."""
    (new,), (others,) = is_new.nonzero(as_tuple=True), (~is_new).nonzero(as_tuple=True)
    phases = (panel.stops + panel.shifts) % windowing.season
    parts = []
    for phase in phases[new].unique():
        # The others go back to the same point of the season, such as the same weekday.
        origins = panel.stops[others] - (phases[others] - phase) % windowing.season
        origins = origins.maximum(panel.starts[others])
        has_past = panel.count_known(origins, -windowing.context) > 0
        analogues = _Analogues(
            predictor, windowing, panel, origins.where(has_past, panel.stops[others])
        )
        parts += analogues.forecast(new[phases[new] == phase], traits)

    order = phases[new].argsort(stable=True).argsort()
    distributions, *columns = zip(*parts, strict=True)
    correlation, variances = (torch.cat(column)[order] for column in columns)
    groups = torch.cat([traits.groups[new], torch.zeros_like(new)[:, None]], dim=1)
    shares = variances / variances.sum(1, keepdim=True)
    positions = (is_new.cumsum(0) - 1).where(is_new, -1)
    return NewForecasts(positions, concatenate(distributions)[order], correlation, shares, groups)


@dataclass
class _Analogues:
    """The windows at these `origins`, one of each series that has a history."""

    predictor: Predictor
    windowing: Windowing
    panel: Panel
    origins: Tensor

    def forecast(
        self, new: Tensor, traits: Traits
    ) -> list[tuple[SeriesDistribution, Tensor, Tensor]]:
        """Return chunks of the `new` series' forecasts, correlations and sizes' variances."""
        origins, sizes, is_log = self._sizes()
        known = self.panel.series_at(origins)
        cases, n_known = torch.cat([known, new]), len(known)
        plans = self.panel.future[self.windowing.ahead(torch.cat([origins, self.panel.stops[new]]))]
        features = [traits.numbers[cases], plans.mean(1).double()]
        prior_variance = 1.0 if is_log else float(sizes.square().mean()) or 1.0
        prediction = predict_new_cases(sizes, traits.groups[cases], features, prior_variance)
        wanted_sizes, weights = _scenarios(prediction, sizes)
        size_unit = _SIZE_GAP * (
            1.0 if is_log else float(prediction.variances.sum(1).mean().sqrt())
        )

        parts, numbers = [], torch.cat(features, dim=1)
        chunk_size = max(self.windowing.chunk_size // _N_SCENARIOS, 1)
        for some in torch.arange(len(new), device="cpu").split(chunk_size):
            distances = torch.cdist(numbers[n_known + some], numbers[:n_known]).square()
            distances += (traits.groups[new[some], None] != traits.groups[known]).sum(2)
            chosen = _choose(distances, sizes / size_unit, wanted_sizes[some] / size_unit)
            scenarios = self._imitate(
                origins[chosen], plans[n_known + some], wanted_sizes[some], is_log
            )
            mixture = scenarios.mix(weights)
            correlation = scenarios.correlation(weights, mixture.mean)
            parts.append((mixture, correlation, prediction.variances[some]))
        return parts

    def _sizes(self) -> tuple[Tensor, Tensor, bool]:
        """Return the origins that can serve, their sizes in order, and whether those are logs.

        A size is the mean forecast over the horizon, without the effects of the covariates.
        """
        windowing, origins = self.windowing, self.origins
        chunks = windowing.chunks(self.panel, origins)
        means = self.predictor.summarise(lambda forecast: forecast.mean.mean(1), chunks)
        offset, factor = self._mean_effects(self.panel.future[windowing.ahead(origins)])
        sizes = (means - offset) / factor
        # A new item is not like one that has stopped selling.
        pasts = (windowing.past(self.panel, part) for part in origins.split(windowing.chunk_size))
        is_alive = torch.cat([(past > 0).any(1) for past in pasts]) & (sizes > 0)
        if is_log := bool(is_alive.any() and (sizes < 0).double().mean() <= _MAX_NEGATIVE_SHARE):
            origins, sizes = origins[is_alive], sizes[is_alive].log()
        sizes, order = sizes.sort(stable=True)
        return origins[order], sizes, is_log

    def _imitate(self, origins: Tensor, plans: Tensor, sizes: Tensor, is_log: bool) -> Scenarios:
        """Forecast the windows `[n, k]` under `plans` `[n, horizon, f]`, at these `sizes`."""
        repeated = plans.repeat_interleave(_N_SCENARIOS, dim=0)
        chunks = self.windowing.chunks(self.panel, origins.flatten(), repeated)
        forecast = self.predictor.forecast(chunks)
        offset, factor = self._mean_effects(plans)
        wanted = offset[:, None] + factor[:, None] * (sizes.exp() if is_log else sizes)
        scenarios, means = (
            Scenarios.of(forecast, _N_SCENARIOS),
            forecast.mean.mean(1).view_as(sizes),
        )
        if not is_log:
            return scenarios.shifted(wanted - means)
        return scenarios.scaled((wanted / means).clamp_min(0).nan_to_num(1, 1))

    def _mean_effects(self, plans: Tensor) -> tuple[Tensor, Tensor]:
        """Return the covariates' offset and factor `[n]`, as means over the horizon."""
        if not self.windowing.effects:
            zeros = plans.new_zeros(len(plans), dtype=torch.float64)
            return zeros, zeros + 1
        offset, factor = self.windowing.effects(plans)
        return offset.mean(1), factor.mean(1)


def _scenarios(prediction: Prediction, known_sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Return each new series' size `[n, k]` in each scenario, and the scenarios' weights `[k]`."""
    mean, variances, freedom, residuals = prediction
    scores = torch.linspace(-_FARTHEST_SCORE, _FARTHEST_SCORE, _N_SCENARIOS, device="cpu").double()
    levels, deviation = torch.special.ndtr(scores), variances.sum(1, keepdim=True).sqrt()
    errors = torch.from_numpy(student.ppf(levels, freedom.clamp_min(_MIN_FREEDOM)[:, None]))
    # Where the error is mostly the series' own, many residuals show its shape, such as a skew.
    observed = (residuals / residuals.square().mean().sqrt()).nan_to_num(0).quantile(levels)
    own_share = variances[:, -1:] / deviation.square()
    trust = own_share.square() * len(residuals) / (len(residuals) + _PRIOR_SERIES)
    sizes = mean[:, None] + deviation * errors.lerp(observed, trust)
    # The mean of an exponential would rest on the far tail, for which there is no evidence.
    least = mean.minimum(known_sizes.min())[:, None] - _FARTHEST_SIZE * deviation
    most = mean.maximum(known_sizes.max())[:, None] + _FARTHEST_SIZE * deviation
    return sizes.clamp(least, most), (-scores.square() / 2).softmax(0)


def _choose(distances: Tensor, sizes: Tensor, wanted_sizes: Tensor) -> Tensor:
    """Return the series `[n, k]` to imitate in each scenario.

    Args:
        distances: `[n, known]`, between the covariates of the new series and of the known ones.
        sizes: `[known]`, in the units of the distances.
        wanted_sizes: `[n, k]`, likewise.
    """
    # Noise spreads the choice over similar series, so that the mixture shows how they differ.
    generator = torch.Generator().manual_seed(0)
    n_candidates = min(_N_CANDIDATES, len(sizes))
    noise = torch.rand(len(sizes), generator=generator, device="cpu")
    nearest, candidates = (distances + _JITTER * noise).topk(n_candidates, largest=False)
    noise = torch.rand(_N_SCENARIOS, n_candidates, generator=generator, device="cpu")
    gaps = (wanted_sizes[..., None] - sizes[candidates][:, None]).square()
    return candidates.gather(1, (nearest[:, None] + gaps + 2 * _JITTER * noise).argmin(2))
