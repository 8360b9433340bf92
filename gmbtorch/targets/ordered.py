"""What the targets whose points are the probabilities of bins have in common."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from gmbtorch.data.observations import Observations, values_of
from gmbtorch.maths.geometry import Geometry
from gmbtorch.targets.base import PROBABILITY_FLOOR, Target, one_hot

_CRPS_WEIGHT = 6.0
_MIN_EXPECTED_CRPS = 1e-6  # Below it, a float32 CDF holds only rounding.
_MIN_SHARE = 1e-9  # Of a bound's own bin. It keeps a bound beyond the last bin possible.


class Ordered(Target):
    """A target whose points are the probabilities of bins on the real line.

    `y` is `[n]`, or packed `Observations`, some of which may be censored. A censored row is trained
    and scored on the probability of its bound or more. That is sound as long as the bound says no
    more about the outcome than the input does.

    Attributes:
        gaps: `[d]`, the distance from each bin's mean to the next one's.
    """

    scores = ("crps", "log")
    is_one_hot = is_ordered = True
    gaps: Tensor

    @abstractmethod
    def locate(self, values: Tensor) -> Tensor:
        """Return the number `[n]` of each value's bin."""

    @abstractmethod
    def share_from(self, values: Tensor) -> Tensor:
        """Return the share `[n]` of each value's own bin that lies at the value or above it."""

    def encode(self, y: Tensor) -> Tensor:
        """Return the one-hot points `[n, d]` of the values. For censored rows, use `complete`."""
        return one_hot(self.locate(values_of(y)), self.d)

    def is_censored(self, y: Tensor) -> Tensor:
        flags = Observations.unpack(y).is_censored
        return super().is_censored(y) if flags is None else flags

    def likelihoods(self, y: Tensor) -> Tensor:
        """Return `[n, d]`: for an outcome in each bin, the chance that it agrees with the row."""
        values = values_of(y)
        offsets = torch.arange(self.d, device=y.device) - self.locate(values)[:, None]
        own_share = self.share_from(values).float().clamp_min(_MIN_SHARE)[:, None]
        from_bound = own_share.where(offsets == 0, offsets > 0)
        return from_bound.where(self.is_censored(y)[:, None], offsets == 0)

    def complete(self, points: Tensor, y: Tensor) -> Tensor:
        """Return the true points `[n, d]`. A censored row's is its forecast beyond the bound."""
        if y.ndim == 1:
            return self.encode(y)
        joint = points.detach() * self.likelihoods(y)
        return joint / joint.sum(-1, keepdim=True)

    def default_score(self, y: Tensor) -> str:
        """The CRPS needs every outcome, but the log score stays proper under censoring."""
        return "crps" if y.ndim == 1 else "log"

    def binned_log_score(self, points: Tensor, y: Tensor) -> Tensor:
        """Return minus the log `[n]` of the probability of each row's bin, or bound or more."""
        return -(points.double() * self.likelihoods(y)).sum(-1).log()

    def tabulate(self, forecast: Any, names: list[str], levels: Sequence[float]) -> pd.DataFrame:
        values = torch.cat([forecast.mean[..., None], forecast.quantiles(levels)], dim=-1)
        columns = ["mean", *(f"q{level}" for level in levels)]
        return pd.DataFrame(values.flatten(0, -2).cpu().numpy(), columns=columns)

    def sharpen(self, points: Tensor, sharpness: float | Tensor) -> Tensor:
        """Scale the log odds of the CDF, which keeps the median and any point masses."""
        masses = points.double()
        below, above = masses.cumsum(-1)[..., :-1], masses.flip(-1).cumsum(-1).flip(-1)[..., 1:]
        cdf = pad((sharpness * (below / above).log()).sigmoid(), (0, 1), value=1)
        return (pad(cdf, (1, 0)).diff() + PROBABILITY_FLOOR).to(points.dtype)

    def calibration_loss(self, points: Tensor, truth: Tensor) -> Tensor:
        """Return the CRPS up to a factor, taking each bin's mass to be at its mean."""
        errors = (points - truth).cumsum(-1)
        return (errors * errors) @ self.gaps.to(points.dtype)

    def log_loss(self, points: Tensor, y: Tensor, geometry: Geometry) -> Tensor:
        """Return the cross-entropy, plus the CRPS divided by the CRPS that the forecasts expect.

        The log score alone gives up on the rows that it finds hard, by widening their densities.
        The divisor keeps the two in balance whatever the scale and the noise of `y`. It must not
        depend on `y`: a batch that holds a rare large value would then count for less than one
        without, and the loss would no longer be a proper score.

        A censored row's CRPS is against its own forecast beyond the bound, as in the EM algorithm.
        At the true distribution, the expected gradient is then still zero.
        """
        gaps, cdf = self.gaps.to(points.dtype), points.cumsum(-1)
        if y.ndim == 1:
            index = self.locate(y)[:, None, None]
            chances = points.gather(2, index.expand(-1, cdf.shape[1], 1))
            true_cdf = (
                (torch.arange(self.d, device=y.device) - index + 1).clamp_(0, 1).to(cdf.dtype)
            )
        else:
            joint = points * self.likelihoods(y)[:, None]
            chances = joint.sum(-1, keepdim=True)
            true_cdf = (joint.cumsum(-1) / chances).detach()
        errors = cdf - true_cdf
        crps = (errors * errors).mean((0, 1)) @ gaps
        cdf = cdf.detach()
        expected_crps = cdf.addcmul(cdf, cdf, value=-1).mean((0, 1)) @ gaps
        cross_entropy = -chances.log().mean()
        return cross_entropy + _CRPS_WEIGHT * crps / expected_crps.clamp_min(_MIN_EXPECTED_CRPS)
