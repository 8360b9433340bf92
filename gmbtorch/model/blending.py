"""Move the members' forecast of a window towards a pretrained model's, by averaging quantiles.

Most of the move goes into the window's anchor and scale, which all the members share. So it is not
limited by the bins, and unlike a vote it cannot be outvoted.
"""

from statistics import NormalDist
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.windows import Windowing
from gmbtorch.distributions.scaled import Scaling
from gmbtorch.pretrained.forecasters import QuantileForecaster, checked_quantiles
from gmbtorch.targets import Steps
from gmbtorch.targets.base import PROBABILITY_FLOOR

DECILES = [tenth / 10 for tenth in range(1, 10)]  # Every pretrained model gives these.
MAX_CONTEXT = 2048
_NORMAL_DECILES = [NormalDist().inv_cdf(level) for level in DECILES]
_MIN_CHANCE = 1e-3


class Blend(NamedTuple):
    """A pretrained model's part in the forecasts of W windows.

    Attributes:
        deciles: `[W, horizon, 9]`, its forecasts. They are NaN for a window without a past.
        weight: Its share of each quantile, which is below 1.
    """

    deciles: Tensor
    weight: float

    def take(self, windows: Tensor) -> "Blend":
        return self._replace(deciles=self.deciles[windows])

    def apply(self, target: Steps, points: Tensor, scaling: Scaling) -> tuple[Tensor, Scaling]:
        """Return the blended `points` `[W * horizon, d]`, and the scaling that they are on.

        The chance of a value on a bound stays the members' own. The more likely that is, the less
        nine deciles say about the other values, and so the less those move.
        """
        body, ends = target.decode(points)
        between = 1 - ends.double().sum(-1, keepdim=True)
        own = body.quantiles(DECILES)
        levels = ends[..., :1] + between * own.new_tensor(DECILES)
        scores = torch.special.ndtri(levels.clamp(_MIN_CHANCE, 1 - _MIN_CHANCE))
        values = _interpolate(scores, own.new_tensor(_NORMAL_DECILES).expand_as(own), self.deciles)
        theirs = (values - scaling.anchor[..., None]) / scaling.scale[..., None]
        blended = own.lerp(theirs.where(~theirs.isnan(), own), self.weight * between)

        stretch = (blended[..., -1:] - blended[..., :1]) / (own[..., -1:] - own[..., :1])
        stretch = stretch.nan_to_num(1, 1)
        shift = (blended - stretch * own).mean(-1, keepdim=True)
        anchor, scale = (
            scaling.anchor + scaling.scale * shift[..., 0],
            scaling.scale * stretch[..., 0],
        )

        # What is left is a change of shape, between the first and the last decile.
        knots = (blended - shift) / stretch
        edges = target.bins.edges[1:-1].expand(*own.shape[:-1], -1)
        moves = _interpolate(edges.clamp(knots[..., :1], knots[..., -1:]), knots, own - knots)
        cdf = pad(body.cdf((edges + moves).movedim(-1, 0)).movedim(0, -1), (0, 1), value=1)
        shares = pad(cdf.cummax(-1).values, (1, 0)).diff().flatten(0, 1).to(points.dtype)
        inner = points[:, 1:-1].sum(1, keepdim=True) * shares + PROBABILITY_FLOOR
        points = torch.cat([points[:, :1], inner, points[:, -1:]], dim=1)
        return points, scaling._replace(anchor=anchor, scale=scale)


def pretrained_deciles(
    forecaster: QuantileForecaster,
    windowing: Windowing,
    panel: Panel,
    origins: Tensor,
    device: torch.device,
) -> Tensor:
    """Return the forecaster's deciles `[W, horizon, 9]` for the windows at these `origins`.

    It sees a longer past than the members do, without outliers, censoring or the covariates'
    effects. Those effects are put back into its forecast.
    """
    windowing, parts = windowing.with_context(pretrained_context(panel)), []
    for chunk in origins.split(windowing.chunk_size):
        past, offset, factor = windowing.plain_past(panel, chunk)
        deciles = past.new_full([len(chunk), windowing.horizon, len(DECILES)], torch.nan)
        if (has_past := ~past.isnan().all(1)).any():
            known = past[has_past].to(device)
            deciles[has_past] = checked_quantiles(forecaster, known, windowing.horizon, DECILES)
        parts.append(offset[..., None] + factor[..., None] * deciles)
    return torch.cat(parts)


def pretrained_context(panel: Panel) -> int:
    """Return how many past steps a pretrained model gets."""
    return min(int((panel.stops - panel.starts).max()), MAX_CONTEXT)


def _interpolate(x: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Evaluate at `x` `[..., m]` the lines through `knots` and `values` `[..., k]`, and beyond."""
    right = torch.searchsorted(knots.contiguous(), x.contiguous()).clamp(1, knots.shape[-1] - 1)
    start, end = knots.gather(-1, right - 1), knots.gather(-1, right)
    share = ((x - start) / (end - start)).nan_to_num(0, 0, 0)
    return values.gather(-1, right - 1).lerp(values.gather(-1, right), share)
