"""Cut windows from a panel. Each is scaled using its own past only, so nothing leaks."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from gmbtorch.data.series.anchors import (
    blended_anchor,
    latest_known,
    mask_outliers,
    mean_deviation,
    row_mean,
)
from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.support import Support
from gmbtorch.distributions.binning import Bounds
from gmbtorch.distributions.scaled import Scaling
from gmbtorch.utils.limits import MAX_CONTEXT, MAX_HORIZON, check_limit

_CHUNK_ROWS, _MAX_CHUNK_WINDOWS = 16_384, 1024
_FARTHEST_INPUT = 50
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@dataclass
class Windowing:
    """Cuts windows. A window's origin is the slot of the first value that it forecasts.

    Attributes:
        context: The steps before the origin that a window reads.
        horizon: The steps that it forecasts.
        season: The steps in the shortest season, or 1.
        support: The values that the series can take.
        typical: The median size of a training value. It is the scale of a past that is all zero.
    """

    context: int
    horizon: int
    season: int
    support: Support
    typical: float

    def __post_init__(self) -> None:
        check_limit("horizon", self.horizon, MAX_HORIZON)
        check_limit("context", self.context, MAX_CONTEXT)
        if self.context < self.season:
            raise ValueError(
                f"context must hold a season of {self.season} steps, got {self.context}"
            )

    @classmethod
    def fit(cls, panel: Panel, context: int, horizon: int, season: int, bounds: Bounds) -> Self:
        known = panel.values[~panel.values.isnan()]
        sizes = known[known != 0].abs()
        typical = float(sizes.median()) if len(sizes) else 1.0
        return cls(context, horizon, season, Support.fit(known, bounds), typical)

    @property
    def chunk_size(self) -> int:
        """How many windows to forecast at a time, so that memory stays bounded."""
        return min(_MAX_CHUNK_WINDOWS, _CHUNK_ROWS // self.horizon)

    def chunks(self, panel: Panel, origins: Tensor) -> Iterator[tuple[Tensor, Scaling]]:
        """Yield the `inputs` of the windows at these `origins`, a chunk at a time."""
        for part in origins.split(self.chunk_size):
            yield self.inputs(panel, part, self.past(panel, part))

    def past(self, panel: Panel, origins: Tensor) -> Tensor:
        """Return the values `[batch, context]` before each origin. Unknown ones are NaN."""
        slots = origins[:, None] + torch.arange(-self.context, 0, device="cpu")
        starts = panel.starts[panel.series_at(origins), None]
        return panel.values[slots.clamp_min(0)].where(slots >= starts, torch.nan)

    def ahead(self, origins: Tensor) -> Tensor:
        """Return the slots `[batch, horizon]` to forecast."""
        return origins[:, None] + torch.arange(self.horizon, device="cpu")

    def inputs(self, panel: Panel, origins: Tensor, past: Tensor) -> tuple[Tensor, Scaling]:
        """Return a learner's inputs `[batch, context + horizon, channels]`, and their scaling.

        The channels are listed in docs/series.md.
        """
        limits = self.support.limits(past)
        past = mask_outliers(past)
        # Differences from a value of the window keep their precision in float32.
        base = latest_known(past, dim=1)
        size = past.abs().nan_to_num(0).amax(1, keepdim=True)
        size = size.where(size > 0, self.typical)
        centred = ((past - base) / size).float()
        anchor, scale = blended_anchor(centred, self.horizon, self.season)
        n_known = (~past.isnan()).sum(1, keepdim=True)
        scale = scale.where(scale > 0, (1 / n_known).where(base != 0, 1))
        spread = scale + mean_deviation(centred)

        residuals = (centred - anchor[:, : self.context]) / scale
        residuals = pad(residuals, (0, self.horizon), value=math.nan)
        height = (anchor + (base / size).float()) / scale
        own = [
            _squash(residuals.nan_to_num(0)),
            ~residuals.isnan(),
            _squash((anchor - row_mean(centred)) / spread),
            _squash(anchor / scale),
            (height.abs() + 1).log().copysign(height) / 2,
            ((spread / scale).log() / 2).expand_as(anchor),
        ]
        x = torch.cat([torch.stack(own, dim=-1), *self._covariates(panel, origins)], dim=-1)
        return x, Scaling(base + size * anchor[:, self.context :], size * scale, *limits)

    def outcomes(self, origins: Tensor, values: Tensor, scaling: Scaling) -> Tensor:
        """Return the targets `[batch, horizon]`: `asinh((values - anchor) / scale)`.

        A value on a bound gives an infinity, and an unknown value gives 0.
        """
        slots, (anchor, scale, lower, upper, whole) = self.ahead(origins), scaling
        # A whole number stands for all values that round to it, so it is dithered evenly.
        spread = values + whole * ((slots.double() * _GOLDEN_RATIO).frac() - 0.5)
        scaled = ((spread - anchor) / scale).asinh().nan_to_num(0)
        return scaled.where(values != upper, math.inf).where(values != lower, -math.inf)

    def config(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        arguments: dict[str, Any] = config | {"support": Support(**config["support"])}
        return cls(**arguments)

    def _covariates(self, panel: Panel, origins: Tensor) -> list[Tensor]:
        series = panel.series_at(origins)
        steps = torch.arange(-self.context, self.horizon, device="cpu")
        starts = panel.starts[series, None]
        inside = (origins[:, None] + steps >= starts)[..., None]
        slots = (origins[:, None] + steps).maximum(starts)
        return [
            panel.calendar[slots + panel.shifts[series, None]] * inside,
            panel.future[slots] * inside,
            panel.past[slots].where(inside & (steps < 0)[:, None], 0),
            panel.static[series, None].expand(-1, len(steps), -1),
        ]


def _squash(values: Tensor) -> Tensor:
    """Leave values up to 2 nearly alone, and take the root of larger ones. asinh is far slower."""
    values = values.clamp(-_FARTHEST_INPUT, _FARTHEST_INPUT)
    return values * (1 + values.square() / 4).rsqrt().sqrt()
