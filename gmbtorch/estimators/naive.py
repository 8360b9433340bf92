"""The seasonal naive forecast, which backtests score beside the model."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from gmbtorch.data.series.anchors import by_phase, latest_known
from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.windows import Windowing


class SeasonalNaive(NamedTuple):
    """Repeats the last season of each of W windows.

    Attributes:
        centres: `[W, horizon]`, the last value at the same point of the season.
        errors: `[W, n]`, its errors in the context when looking one season ahead. Some are NaN.
        season: The steps in a season.
    """

    centres: Tensor
    errors: Tensor
    season: int

    @classmethod
    def of(cls, panel: Panel, windowing: Windowing, origins: Tensor) -> Self:
        past, season = windowing.past(panel, origins), windowing.season
        phases = torch.arange(windowing.horizon, device="cpu") % season
        lasts = latest_known(by_phase(past, season), dim=1)[:, 0]
        centres = lasts.where(~lasts.isnan(), latest_known(past, dim=1))[:, phases]
        changes = pad(past[:, season:] - past[:, :-season], (0, 1), value=torch.nan)
        return cls(centres, changes, season)

    def table(self, quantiles: Sequence[float]) -> Tensor:
        """Return the mean and then the quantiles `[W, horizon, 1 + Q]`.

        The spread is that of the errors. As in a random walk, it grows with the root of the seasons
        ahead.
        """
        both_signs, levels = torch.cat([self.errors, -self.errors], 1), [0.5, *quantiles]
        spread = both_signs.nanquantile(both_signs.new_tensor(levels), dim=1).T.nan_to_num(0)
        seasons_ahead = torch.arange(self.centres.shape[1], device="cpu") // self.season + 1
        return self.centres[..., None] + spread[:, None] * seasons_ahead.sqrt()[:, None]

    def added(self, groups: Tensor, is_counted: Tensor) -> "SeasonalNaive":
        """Return the forecast of the totals of `groups` `[W]`, of the steps that are counted."""
        errors = add_up(self.errors, groups)
        return SeasonalNaive(add_up(self.centres * is_counted, groups), errors, self.season)

    def over_horizon(self) -> "SeasonalNaive":
        """Return the forecast of each window's sum, as a window of one step."""
        horizon = self.centres.shape[1]
        # A change is missed at its own step, and again in each later season of the horizon.
        times_missed = torch.arange(horizon - 1, -1, -1, device="cpu") // self.season + 1
        runs = pad(self.errors, (0, horizon), value=torch.nan).unfold(1, horizon, 1)
        return SeasonalNaive(self.centres.sum(1, keepdim=True), runs @ times_missed.double(), 1)


def add_up(values: Tensor, groups: Tensor) -> Tensor:
    """Return the sums `[G, ...]` of the known `values` `[W, ...]`. A sum of none is NaN."""
    zeros = values.new_zeros(int(groups.max()) + 1, *values.shape[1:])
    n_known = zeros.index_add(0, groups, (~values.isnan()).to(values.dtype))
    return zeros.index_add(0, groups, values.nan_to_num(0)).where(n_known > 0, torch.nan)


def mase_scales(panel: Panel, season: int, origins: Tensor) -> Tensor:
    """Return MASE's scale `[windows]`: the series' mean seasonal change before its first window."""
    series = panel.series_at(origins)
    firsts = panel.stops.scatter_reduce(0, series, origins, "amin")
    slots = torch.arange(len(panel.values), device="cpu")
    owners = panel.series_at(slots)
    earlier = (slots - season >= panel.starts[owners]) & (slots < firsts[owners])
    changes = (panel.values - panel.values.roll(season)).abs().where(earlier, torch.nan)
    errors = pd.Series(changes.numpy()).groupby(owners.numpy()).mean()
    return torch.from_numpy(errors.to_numpy()[series.numpy()])
