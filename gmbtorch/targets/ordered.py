"""What the targets whose points are the probabilities of bins have in common."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from gmbtorch.maths.geometry import Geometry
from gmbtorch.targets.base import PROBABILITY_FLOOR, Target, one_hot

_CRPS_WEIGHT = 6.0
_MIN_EXPECTED_CRPS = 1e-6  # Below it, a float32 CDF holds only rounding.


class Ordered(Target):
    """A target whose points are the probabilities of bins on the real line.

    Attributes:
        gaps: `[d]`, the distance from each bin's mean to the next one's.
    """

    scores = ("crps", "log")
    is_one_hot = is_ordered = True
    gaps: Tensor

    @abstractmethod
    def locate(self, y: Tensor) -> Tensor:
        """Return the number `[n]` of each value's bin."""

    def encode(self, y: Tensor) -> Tensor:
        return one_hot(self.locate(y), self.d)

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
        """
        index, gaps, cdf = self.locate(y)[:, None], self.gaps.to(points.dtype), points.cumsum(-1)
        true_cdf = (torch.arange(self.d, device=y.device) - index + 1).clamp_(0, 1).to(cdf.dtype)
        errors = cdf - true_cdf[:, None]
        crps = (errors * errors).mean((0, 1)) @ gaps
        cdf = cdf.detach()
        expected_crps = cdf.addcmul(cdf, cdf, value=-1).mean((0, 1)) @ gaps
        cross_entropy = -points.gather(2, index[:, None].expand(-1, cdf.shape[1], 1)).log().mean()
        return cross_entropy + _CRPS_WEIGHT * crps / expected_crps.clamp_min(_MIN_EXPECTED_CRPS)
