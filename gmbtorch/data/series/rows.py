"""Series as rows to boost: each window is an input, and each step of its horizon is a row."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Generator, Tensor

from gmbtorch.data.rows import Rows, has_room, subsample
from gmbtorch.data.series.anchors import unknown_at_end
from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.support import Limits
from gmbtorch.data.series.windows import Windowing
from gmbtorch.utils.devices import upload

# Windows overlap. Once they forecast each value this many times, more of them add only work.
_FORECASTS_PER_VALUE, _MIN_ROWS, _MAX_ROWS = 10, 150_000, 750_000
_CHUNK_ROWS = 4096  # Scoring a chunk then stays within a CPU's cache.
_YOUNG_SHARE = 0.08
# Beyond a bound that no row passes, nothing would shape the tail. So this share of the censored
# outcomes are trained on as the values that stand in for them.
_FILLED_SHARE = 0.25
_MIN_SHIFT_AGE = 4  # A younger shift looks like an outlier, and would teach heavy tails.
_SHIFT_SIZE = 0.9  # The deviation of the log of the factor.
# Many series show real changes of level, which simulated ones would only drown.
_MOST_SHIFTED, _LEAST_SHIFTED, _FEW_SERIES = 0.3, 0.02, 10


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
        n_rows = min(max(_FORECASTS_PER_VALUE * len(origins), _MIN_ROWS), _MAX_ROWS)
        origins = subsample(origins, n_rows // windowing.horizon, seed)
        origins = origins[panel.count_known(origins, -windowing.context) > 0]
        origins = origins[panel.count_known(origins, windowing.horizon) > 0]
        if not len(origins):
            raise ValueError("there is nothing to learn from: no series has two known values")
        return cls.at(panel, windowing, origins)

    @classmethod
    def at(cls, panel: Panel, windowing: Windowing, origins: Tensor) -> Self:
        """Return the windows at these `origins`."""
        weights = panel.weights_at(windowing.ahead(origins)).flatten()
        ages, chunk_size = panel.ages(origins), max(1, _CHUNK_ROWS // windowing.horizon)
        return cls(origins, weights, chunk_size, panel, windowing, ages=ages)

    def read(self, batches: Iterable[Tensor], generator: Generator | None = None) -> Iterable[Any]:
        panel, windowing = self.panel, self.windowing
        for windows in batches:
            origins = upload(self.ids[windows], panel.values.device)
            past, slots, lengths = windowing.past(panel, origins), windowing.ahead(origins), None
            ahead, is_censored = panel.values[slots], panel.censored_at(slots)
            if generator and is_censored is not None:
                chance = torch.rand(slots.shape, generator=generator, device="cpu")
                is_filled = upload(chance, slots.device) < _FILLED_SHARE
                ahead = self._filled_values[slots].where(is_filled, ahead)
                is_censored = is_censored & ~is_filled
            if generator:
                limits = windowing.support.limits(past)
                past, ahead = _with_level_shifts(
                    past, ahead, limits, self._shifted_share, generator
                )
                lengths = _some_cut_short(past, generator)
            x, scaling = windowing.inputs(panel, origins, past, lengths)
            yield x, windowing.outcomes(origins, ahead, scaling, is_censored)

    @property
    def _shifted_share(self) -> float:
        return max(_MOST_SHIFTED * min(_FEW_SERIES / len(self.panel.starts), 1), _LEAST_SHIFTED)

    @cached_property
    def _filled_values(self) -> Tensor:
        return self.windowing.uncensored(self.panel).values

    def to(self, device: torch.device) -> Self:
        """Move the panel to a GPU that has room for it, so that the windows are cut there."""
        tensors = self.panel.tensors
        if not has_room(device, tensors.values()):
            return self
        moved: dict[str, Any] = {name: tensor.to(device) for name, tensor in tensors.items()}
        return replace(
            self, panel=replace(self.panel, **moved), chunk_size=self.windowing.chunk_size
        )


def _some_cut_short(past: Tensor, generator: Generator) -> Tensor:
    """Return how many past steps `[batch]` each window may see. For a few, it is not all of them.

    Long series have few windows near their start, too few to learn how unsure to be of a new one.
    """
    n, context = past.shape
    chance, exponent = upload(torch.rand(2, n, generator=generator, device="cpu"), past.device)
    return (unknown_at_end(past) + (context**exponent).long()).where(chance < _YOUNG_SHARE, context)


def _with_level_shifts(
    past: Tensor, ahead: Tensor, limits: Limits, share: float, generator: Generator
) -> tuple[Tensor, Tensor]:
    """Rescale a `share` of the windows by a random factor, from a random time in their past on.

    Training data seldom show a lasting change of level. Without examples, a network memorises the
    usual level, and after a real change it goes on forecasting a return to that level.
    """
    n, context = past.shape
    draws = upload(torch.rand(3, n, 1, generator=generator, device="cpu"), past.device)
    chance, when, size = draws
    factors = (_SHIFT_SIZE * torch.special.ndtri(size.clamp_min(1e-6))).exp()
    ages = torch.arange(context, -ahead.shape[1], -1, device=past.device)
    shifted = (
        (chance < share)
        & limits.upper.isinf()
        & (ages <= _MIN_SHIFT_AGE * max(context / 2 / _MIN_SHIFT_AGE, 1) ** when)
    )
    values, floor = torch.cat([past, ahead], dim=1), limits.lower.nan_to_num(neginf=0)
    moved = floor + factors * (values - floor)
    values = moved.round().where(limits.whole, moved).where(shifted, values)
    return values[:, :context], values[:, context:]
