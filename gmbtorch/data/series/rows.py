"""Series as rows to boost: each window is an input, and each step of its horizon is a row."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from gmbtorch.data.rows import Rows, subsample
from gmbtorch.data.series.anchors import unknown_at_end
from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.support import Limits
from gmbtorch.data.series.windows import Windowing

_MAX_ROWS = 1_500_000
_YOUNG_SHARE = 0.08
_SHIFTED_SHARE, _SHIFT_SIZE = 0.2, 0.6  # The size is the deviation of the log of the factor.


@dataclass(frozen=True, eq=False)
class WindowRows(Rows):
    """Windows that are cut from a panel on demand. A window's id is the slot of its origin."""

    panel: Panel
    windowing: Windowing

    @classmethod
    def of(cls, panel: Panel, windowing: Windowing, seed: int) -> Self:
        """Choose the windows to train on. A step whose value is unknown gets no weight."""
        is_known = ~panel.values.isnan()
        # Windows deep inside a gap would teach little.
        origins = (is_known | is_known.roll(1)).nonzero()[:, 0]
        origins = subsample(origins, _MAX_ROWS // windowing.horizon, seed)
        origins = origins[panel.count_known(origins, -windowing.context) > 0]
        origins = origins[panel.count_known(origins, windowing.horizon) > 0]
        if not len(origins):
            raise ValueError("there is nothing to learn from: no series has two known values")
        return cls.at(panel, windowing, origins)

    @classmethod
    def at(cls, panel: Panel, windowing: Windowing, origins: Tensor) -> Self:
        """Return the windows at these `origins`."""
        weights = (~panel.values[windowing.ahead(origins)].isnan()).flatten().double()
        ages = panel.ages(origins)
        return cls(origins, weights, windowing.chunk_size, panel, windowing, ages=ages)

    def read(self, batches: Iterable[Tensor], training: bool = False) -> Iterable[Any]:
        panel, windowing = self.panel, self.windowing
        for windows in batches:
            origins = self.ids[windows]
            past, ahead = windowing.past(panel, origins), panel.values[windowing.ahead(origins)]
            lengths = None
            if training:
                past, ahead = _with_level_shifts(past, ahead, windowing.support.limits(past))
                lengths = _some_cut_short(past)
            x, scaling = windowing.inputs(panel, origins, past, lengths)
            yield x, windowing.outcomes(origins, ahead, scaling).flatten()


def _some_cut_short(past: Tensor) -> Tensor:
    """Return how many past steps `[batch]` each window may see. For a few, it is not all of them.

    Long series have few windows near their start, too few to learn how unsure to be of a new one.
    """
    n, context = past.shape
    chance, exponent = torch.rand(2, n, device="cpu")
    return (unknown_at_end(past) + (context**exponent).long()).where(chance < _YOUNG_SHARE, context)


def _with_level_shifts(past: Tensor, ahead: Tensor, limits: Limits) -> tuple[Tensor, Tensor]:
    """Rescale some of the windows by a random factor, from a random time in their past on.

    Training data seldom show a lasting change of level. Without examples, a network memorises the
    usual level, and after a real change it goes on forecasting a return to that level.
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
