"""Series as rows to boost: each step of each window is one, and folds are stretches of time."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.support import Limits
from gmbtorch.data.series.windows import Windowing
from gmbtorch.training.rows import Fold, Rows, at_most

_MAX_ROWS = 1_500_000
_MAX_FOLD_ROWS = 32_000
_PASS_ROWS = 8192
_SHIFTED_SHARE, _SHIFT_SIZE = 0.2, 0.6


class WindowRows(Rows):
    """The steps of the windows at `origins` `[n]`. A step without a value has no weight."""

    def __init__(self, panel: Panel, windowing: Windowing, origins: Tensor) -> None:
        self.panel, self.windowing, self.per_input = panel, windowing, windowing.horizon
        known = ~panel.values[windowing.ahead(origins)].isnan()
        pass_size = max(1, min(_PASS_ROWS // self.per_input, 1024))
        super().__init__(origins, known.flatten().numpy(), pass_size, num_workers=0)

    def batches(self, indices: Iterable[Tensor], training: bool = False) -> Iterable[Any]:
        panel, windowing = self.panel, self.windowing
        for windows in indices:
            origins = self.dataset[windows]
            past, ahead = windowing.past(panel, origins), panel.values[windowing.ahead(origins)]
            if training:
                past, ahead = _with_level_shifts(past, ahead, windowing.support.limits(past))
            x, scaling = windowing.inputs(panel, origins, past)
            yield x, windowing.outcomes(origins, ahead, scaling).flatten()

    def fold(self, number: int, share: float, seed: int) -> Fold:
        """The last stretch of each series and the one before it, in turn.

        Its windows start within it. No value that they forecast is trained on.
        """
        series = self.panel.series_at(self.dataset)
        stretch = self._stretches(share)[series]
        age = self.panel.known_stops()[series] - self.dataset - number % 2 * stretch
        windows = ((age > 0) & (age <= stretch)).nonzero()[:, 0]
        reach = (stretch > 0) * (stretch + self.per_input - 1)
        depth = (stretch - age)[:, None] + torch.arange(self.per_input, device="cpu")
        barred = ((depth >= 0) & (depth < reach[:, None])).flatten().nonzero()[:, 0]
        return Fold(at_most(windows, _MAX_FOLD_ROWS // self.per_input, seed), barred)

    def split(self, share: float, seed: int) -> tuple["WindowRows", "WindowRows | None"]:
        """Rows to train on, and later ones to validate on, if the series can spare them."""
        panel, windowing = self.panel, self.windowing
        if not len(later := self.fold(0, share, seed).inputs):
            return self, None
        stops = panel.known_stops() - self._stretches(share)
        slots = torch.arange(len(panel.values), device="cpu")
        values = panel.values.where(slots < stops[panel.series_at(slots)], torch.nan)
        earlier = replace(panel, values=values, stops=stops)
        train = WindowRows(earlier, windowing, choose_origins(earlier, windowing, seed))
        return train, WindowRows(panel, windowing, self.dataset[later])

    def _stretches(self, share: float) -> Tensor:
        """`[S]`: that share of each series; but two horizons, where it can spare them."""
        lengths = self.panel.known_stops() - self.panel.starts
        least = (lengths // 4).clamp_max(2 * self.per_input) * (share > 0)
        return (share * lengths).long().maximum(least)


def choose_origins(panel: Panel, windowing: Windowing, seed: int) -> Tensor:
    """Where the boosted windows start: each has a known value in its past and in its horizon."""
    known = ~panel.values.isnan()
    # Windows deep inside a gap would teach little.
    origins = (known | known.roll(1)).nonzero()[:, 0]
    origins = at_most(origins, _MAX_ROWS // windowing.horizon, seed)
    past, ahead = (panel.count_known(origins, n) for n in (-windowing.context, windowing.horizon))
    if not len(origins := origins[(past > 0) & (ahead > 0)]):
        raise ValueError("there is nothing to learn from: no series has two known values")
    return origins


def _with_level_shifts(past: Tensor, ahead: Tensor, limits: Limits) -> tuple[Tensor, Tensor]:
    """Some of the windows, rescaled from a random time in their past on.

    A series seldom shows a lasting change before the one that matters. Without examples, a network
    learns the usual level by heart, and goes on forecasting a return to it.
    """
    n, context = past.shape
    chance, when = torch.rand(2, n, 1, device="cpu")
    factors = (_SHIFT_SIZE * torch.randn(n, 1, device="cpu")).exp()
    ages = torch.arange(context, -ahead.shape[1], -1, device="cpu")
    shifted = (chance < _SHIFTED_SHARE) & limits.upper.isinf() & (ages <= 1 + when**2 * context / 2)
    values, floor = torch.cat([past, ahead], dim=1), limits.lower.nan_to_num(neginf=0)
    moved = floor + factors * (values - floor)
    values = moved.round().where(limits.whole, moved).where(shifted, values)
    return values[:, :context], values[:, context:]
