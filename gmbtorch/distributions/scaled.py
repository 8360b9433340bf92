"""The predictive distribution of series."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.distributions import constraints

from gmbtorch.distributions.base import PredictiveDistribution
from gmbtorch.distributions.binned import BinnedDistribution
from gmbtorch.distributions.copula import Copula
from gmbtorch.distributions.scores import pinball_loss

_CRPS_LEVELS = [(step + 0.5) / 200 for step in range(200)]


class Scaling(NamedTuple):
    """How each window's standardised value `z` becomes a value: `anchor + scale * z`.

    Attributes:
        anchor: `[windows, horizon]`, a simple forecast made from the window's past.
        scale: `[windows, 1]` or `[windows, horizon]`, the typical error of that forecast.
        lower: `[windows, 1]`, the bound that no value goes below.
        upper: `[windows, 1]`, the bound that no value goes above.
        whole: `[windows, 1]`, whether values are rounded to whole numbers.
        n_known: `[windows, 1]`, how many past values the anchor and the scale rest on.
        volatility: `[windows, 1]`, from 0 to 1: the scale, beside the mean size of those values.
    """

    anchor: Tensor
    scale: Tensor
    lower: Tensor
    upper: Tensor
    whole: Tensor
    n_known: Tensor
    volatility: Tensor

    @classmethod
    def cat(cls, parts: Sequence["Scaling"]) -> "Scaling":
        """Return the windows of all the `parts`, in order."""
        return cls(*map(torch.cat, zip(*parts, strict=True)))


class SeriesDistribution(PredictiveDistribution):
    """A distribution for each step of S series, in their own units: batch shape `[S, horizon]`.

    A value lies on its lower bound, or on its upper bound, or else is `anchor + scale * z`, clipped
    to the bounds, and rounded if the series has whole numbers. Moments take each bin of `z` at its
    mean.

    Args:
        body: The distribution of `z`.
        ends: `[S, horizon, 2]`, the probabilities of the two bounds.
        scaling: The anchors, scales and bounds.
        copula: Joins the steps and the series of a sample. Without one, they are independent.
        exact_ends: Whether a whole number is kept from rounding onto a bound that has its own mass.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        body: BinnedDistribution,
        ends: Tensor,
        scaling: Scaling,
        copula: Copula | None = None,
        exact_ends: bool = False,
    ) -> None:
        self.body, self.scaling, self.copula = body, scaling, copula
        self._lower, self._upper, self._whole = scaling.lower, scaling.upper, scaling.whole
        self.ends = ends.double() * torch.stack([self._lower, self._upper], -1).isfinite()
        self.exact_ends = exact_ends
        # The least and greatest value that `z` can give.
        has_room = self._whole & (self._upper - self._lower > 1) & exact_ends
        margins = ((self.ends > 0) & has_room[..., None]).double()
        self._least, self._most = self._lower + margins[..., 0], self._upper - margins[..., 1]
        self._between = 1 - self.ends.sum(-1)
        super().__init__(body.batch_shape, body.probs.device)

    def __getitem__(self, series: Any) -> "SeriesDistribution":
        """Return the distributions of these series."""
        scaling = Scaling(*(field[series] for field in self.scaling))
        copula = self.copula and self.copula.of(series)
        return SeriesDistribution(
            self.body[series], self.ends[series], scaling, copula, self.exact_ends
        )

    @property
    def support(self) -> constraints.Constraint:
        return constraints.interval(self._lower, self._upper)

    @property
    def mean(self) -> Tensor:
        mean = self.scaling.anchor + self._expect(lambda values: values - self.scaling.anchor)
        return mean.clamp(self._lower, self._upper)

    @property
    def variance(self) -> Tensor:
        mean = self.mean
        return self._expect(lambda values: (values - mean).square())

    def cdf(self, value: Any) -> Tensor:
        """Return `P(Y <= value)`."""
        value = self._broadcast(value)
        through = self._latent_cdf((value.floor() + 0.5).where(self._whole, value))
        return through.masked_fill(value < self._lower, 0).masked_fill(value >= self._upper, 1)

    def point_mass(self, value: Any) -> Tensor:
        """Return `P(Y = value)`."""
        value = self._broadcast(value)
        below = self._latent_cdf((value.ceil() - 0.5).where(self._whole, value))
        below = below - self._between * self.body.point_mass(self._standard(value)) * ~self._whole
        below = below.masked_fill(value <= self._lower, 0).masked_fill(value > self._upper, 1)
        return (self.cdf(value) - below).clamp_min(0)

    def log_prob(self, value: Any) -> Tensor:
        """Return the log probability on a point mass, and the log density elsewhere."""
        value = self._broadcast(value)
        mass = self.point_mass(value)
        stretch = self._between / self.scaling.scale
        density = self.body.log_prob(self._standard(value)) + stretch.log()
        inside = (self._lower < value) & (value < self._upper) & ~self._whole
        return density.where(inside & (mass < 1e-12), mass.log())

    def icdf(self, value: Any) -> Tensor:
        """Return the least y with `cdf(y) >= value`."""
        level = self._levels(value)
        share = ((level - self.ends[..., 0]) / self._between).nan_to_num(0)
        values = self._values(self.body.icdf(share.clamp(0, 1)))
        on_upper = (share > 1) & (self.ends[..., 1] > 0)
        return values.where(share > 0, self._lower).where(~on_upper, self._upper)

    def sample(
        self, sample_shape: Sequence[int] = (), generator: torch.Generator | None = None
    ) -> Tensor:
        """Draw paths `[*sample_shape, S, horizon]`, which move together as the errors did."""
        copula = self.copula or Copula.independent(*self.batch_shape)
        return self.icdf(copula.draw(sample_shape, generator))

    def crps(self, value: Any) -> Tensor:
        """Return the CRPS, as twice the pinball loss over 200 levels."""
        return 2 * pinball_loss(self.quantiles(_CRPS_LEVELS), _CRPS_LEVELS, self._broadcast(value))

    def _standard(self, value: Tensor) -> Tensor:
        return (value - self.scaling.anchor) / self.scaling.scale

    def _values(self, z: Tensor) -> Tensor:
        values = self.scaling.anchor + self.scaling.scale * z
        # Adding zero turns the -0.0 of rounding into 0.0.
        return values.round().where(self._whole, values).clamp(self._least, self._most) + 0.0

    def _latent_cdf(self, value: Tensor) -> Tensor:
        share = self.body.cdf(self._standard(value))
        share = share.masked_fill(value < self._least, 0).masked_fill(value > self._most, 1)
        return self.ends[..., 0] + self._between * share

    def _expect(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        means = self.body.bins.within.mean_minus(0).view(-1, *[1] * len(self.batch_shape))
        by_bin = self.body.probs.movedim(-1, 0) * function(self._values(means))
        total = self._between * by_bin.sum(0)
        for mass, bound in zip(self.ends.unbind(-1), (self._lower, self._upper), strict=True):
            total = total + (mass * function(bound)).where(mass > 0, 0)
        return total
