"""Make new forecasts of series out of others: by mixing scenarios, and by merging batches."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from gmbtorch.distributions.base import PredictiveDistribution
from gmbtorch.distributions.binned import BinnedDistribution
from gmbtorch.distributions.bins import Bins
from gmbtorch.distributions.scaled import Scaling, SeriesDistribution

# A mixture can be far wider and more skewed than any forecast that training saw, so it has its own
# bins. They are even in asinh(z), where z is 0 at a low value and 10 at a typical one.
_N_BINS, _BIN_WIDTH, _FIRST_EDGE, _TYPICAL_Z = 300, 0.06, -6.0, 10.0
_LOW_DEVIATIONS, _MIN_RELATIVE_SCALE = 4, 1e-12
_FLOOR = 1e-15


class Scenarios(NamedTuple):
    """The forecasts of n series under each of k scenarios, as masses on values.

    Attributes:
        values: `[n, k, horizon, bins]`, those between the bounds.
        masses: `[n, k, horizon, bins]`, their probabilities, given that the value is on no bound.
        ends: `[n, k, horizon, 2]`, the probabilities of the two bounds.
        bounds: `[n, k, 1, 2]`.
        whole: `[n, k, 1]`, whether values are rounded to whole numbers.
    """

    values: Tensor
    masses: Tensor
    ends: Tensor
    bounds: Tensor
    whole: Tensor

    @classmethod
    def of(cls, forecast: SeriesDistribution, k: int) -> Self:
        """Return a forecast `[n * k, horizon]`, with each bin's mass at the bin's mean."""
        anchor, scale, lower, upper, whole, *_ = (field[..., None] for field in forecast.scaling)
        values = anchor + scale * forecast.body.bins.within.mean_minus(0)
        least = (lower + 0.5).where(whole & (forecast.ends[..., :1] > 0), lower)
        bounds = torch.cat([lower, upper], dim=-1)
        fields = values.clamp(least, upper), forecast.body.probs, forecast.ends, bounds, whole[:, 0]
        return cls(*(field.unflatten(0, (-1, k)) for field in fields))

    def shifted(self, amounts: Tensor) -> Self:
        """Add the `amounts` `[n, k]` to the values."""
        return self._replace(values=self.values + amounts[..., None, None])

    def scaled(self, factors: Tensor) -> Self:
        """Multiply the means by the `factors` `[n, k]`.

        A slow seller of half the size does not sell half units, but sells half as often. So the
        nearer counts are to 1, the more of the change is in their chance of zero.
        """
        factors, (zero, top) = factors[..., None], self.ends.unbind(-1)
        usual_count = (self.values * self.masses).sum(-1).clamp_min(1)
        is_count = self.whole & (self.bounds[..., 0] == 0) & (top == 0)
        new_zero = (zero ** (factors ** (1 / usual_count))).where(is_count, zero)
        factors = factors * ((1 - zero) / (1 - new_zero)).nan_to_num(1, 1)
        ends = torch.stack([new_zero, top], dim=-1)
        return self._replace(values=self.values * factors[..., None], ends=ends)

    def mix(self, weights: Tensor) -> SeriesDistribution:
        """Return the mixtures `[n, horizon]` under `weights` `[k]`, with the likeliest's bounds."""
        likeliest = int(weights.argmax())
        bounds, whole = self.bounds[:, likeliest], self.whole[:, likeliest]
        lower, upper = bounds.unbind(-1)
        # Mass on a bound that the mixture lacks becomes that of an ordinary value.
        is_shared = self.bounds == bounds[:, None]
        ends = (weights[:, None, None] * self.ends * is_shared).sum(1)
        on_bounds = self.bounds.where(self.bounds.isfinite(), self.values[..., :1])
        between = (1 - self.ends.sum(-1, keepdim=True)).clamp_min(_FLOOR)
        masses = torch.cat([between * self.masses, self.ends * ~is_shared], dim=-1)
        masses = (weights[:, None, None] * masses).transpose(1, 2).flatten(2)
        masses = masses / masses.sum(-1, keepdim=True)
        values = torch.cat([self.values, on_bounds], dim=-1).transpose(1, 2).flatten(2)
        values = values.clamp(lower[..., None], upper[..., None])

        typical = (self.values * self.masses)[:, likeliest].sum(-1).clamp(lower, upper)
        deviation = (masses * (values - typical[..., None]).abs()).sum(-1)
        anchor = (typical - _LOW_DEVIATIONS * deviation).maximum(values.amin(-1))
        scale = ((typical - anchor) / _TYPICAL_Z).maximum(_MIN_RELATIVE_SCALE * anchor.abs())
        scale = scale.where(scale > 0, _FLOOR)
        body = _on_own_bins((values - anchor[..., None]) / scale[..., None], masses)
        nothing_known = torch.zeros_like(lower)
        scaling = Scaling(anchor, scale, lower, upper, whole, nothing_known.long(), nothing_known)
        return SeriesDistribution(body, ends, scaling, exact_ends=True)

    def correlation(self, weights: Tensor, thresholds: Tensor) -> Tensor:
        """Return the correlation `[n]` that a Gaussian copula needs for steps to share a scenario.

        It follows from how often two draws under one scenario lie on the same side of the
        `thresholds` `[n, horizon]`. That is exact at the median, and near enough elsewhere.
        """
        beyond = (self.masses * (self.values > thresholds[:, None, :, None])).sum(-1)
        chances = (1 - self.ends.sum(-1)) * beyond + self.ends[..., 1]
        overall = weights @ chances
        unexplained = (weights @ (chances * (1 - chances))).sum(1)
        return (math.pi / 2 * unexplained / (overall * (1 - overall)).sum(1)).cos().nan_to_num(0)


def _on_own_bins(z: Tensor, masses: Tensor) -> BinnedDistribution:
    """Share each of the `masses` `[..., m]` between the two bins that are nearest to its `z`."""
    edges = (_FIRST_EDGE + _BIN_WIDTH * torch.arange(_N_BINS + 1, device="cpu").double()).sinh()
    means = (edges[1:] + edges[:-1]) / 2
    below = ((z.float().asinh() - _FIRST_EDGE) / _BIN_WIDTH - 0.5).long().clamp(0, _N_BINS - 2)
    upward = masses * ((z - means[below]) / means.diff()[below]).clamp(0, 1)
    probs = z.new_full([*z.shape[:-1], _N_BINS], _FLOOR)
    probs = probs.scatter_add(-1, below, masses - upward).scatter_add(-1, below + 1, upward)
    return BinnedDistribution(probs, Bins(edges, (1.0, 1.0)))


def concatenate(parts: Sequence[SeriesDistribution]) -> SeriesDistribution:
    """Return the series of all the `parts`, which must have the same bins."""
    body = BinnedDistribution(torch.cat([part.body.probs for part in parts]), parts[0].body.bins)
    scaling = Scaling.cat([part.scaling for part in parts])
    ends = torch.cat([part.ends for part in parts])
    return SeriesDistribution(body, ends, scaling, exact_ends=parts[0].exact_ends)


class MergedDistribution(SeriesDistribution):
    """The forecasts `[S, horizon]` of two batches of series whose bins differ.

    Args:
        first: Those of the series that are not marked, in order.
        second: Those of the marked series, in order.
        is_second: `[S]`, the marks.
    """

    def __init__(
        self, first: SeriesDistribution, second: SeriesDistribution, is_second: Tensor
    ) -> None:
        self._parts, self._is_second, self.copula = (first, second), is_second, None
        # Each series' place when the second batch is put after the first.
        self._places = is_second.argsort(stable=True).argsort()
        steps = first.batch_shape[1]
        scalings = [
            s._replace(scale=s.scale.expand(-1, steps)) for s in (first.scaling, second.scaling)
        ]
        self.scaling = Scaling(*(field[self._places] for field in Scaling.cat(scalings)))
        self._lower, self._upper = self.scaling.lower, self.scaling.upper
        PredictiveDistribution.__init__(self, self.scaling.anchor.shape, is_second.device)

    def __getitem__(self, series: Any) -> SeriesDistribution:
        first, second = self._parts
        places, is_second = self._places[series], self._is_second[series]
        places = places - is_second * first.batch_shape[0]
        if is_second.all() or not is_second.any():
            chosen = (second if is_second.any() else first)[places]
        else:
            parts = first[places[~is_second]], second[places[is_second]]
            chosen = MergedDistribution(*parts, is_second)
        chosen.copula = self.copula and self.copula.of(series)
        return chosen

    @property
    def mean(self) -> Tensor:
        return torch.cat([part.mean for part in self._parts])[self._places]

    @property
    def variance(self) -> Tensor:
        return torch.cat([part.variance for part in self._parts])[self._places]

    def cdf(self, value: Any) -> Tensor:
        return self._by_part(SeriesDistribution.cdf, value)

    def point_mass(self, value: Any) -> Tensor:
        return self._by_part(SeriesDistribution.point_mass, value)

    def log_prob(self, value: Any) -> Tensor:
        return self._by_part(SeriesDistribution.log_prob, value)

    def icdf(self, value: Any) -> Tensor:
        return self._by_part(SeriesDistribution.icdf, value)

    def _by_part(self, method: Callable[[SeriesDistribution, Any], Tensor], value: Any) -> Tensor:
        value, masks = self._broadcast(value), (~self._is_second, self._is_second)
        found = [method(p, value[..., mask, :]) for p, mask in zip(self._parts, masks, strict=True)]
        return torch.cat(found, dim=-2)[..., self._places, :]
