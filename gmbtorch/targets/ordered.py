"""What the targets whose points are the probabilities of bins have in common."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from gmbtorch.maths.geometry import Geometry
from gmbtorch.targets.base import PROBABILITY_FLOOR, Target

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
        truth = self.encode(y).to(points.dtype)[..., None]
        crps = self.calibration_loss(points, truth.mT).mean()
        cdf = points.detach().cumsum(-1)
        expected_crps = ((cdf * (1 - cdf)) @ self.gaps.to(points.dtype)).mean()
        cross_entropy = -(points @ truth).log().mean()
        return cross_entropy + _CRPS_WEIGHT * crps / expected_crps.clamp_min(_MIN_EXPECTED_CRPS)
