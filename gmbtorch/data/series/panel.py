"""Hold many series end to end in flat tensors, so that windows are cut without a Python loop."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from gmbtorch.data.series.frames import name_series
from gmbtorch.data.series.time_grid import TimeGrid


@dataclass
class Panel:
    """S series, laid end to end in N slots.

    A series has a slot for each step from its first row to one horizon past its last row.

    Attributes:
        ids: `[S]`, or None for a single series without an id.
        values: `[N]`, float64, NaN where unknown.
        starts: `[S]`, each series' first slot.
        stops: `[S]`, the slot after its last row.
        static: `[S, features]`, the encoded static covariates.
        past: `[N, features]`, the encoded past covariates.
        future: `[N, features]`, the encoded future covariates, and then any holidays.
        calendar: `[len(grid), features]`, the calendar features of each step.
        shifts: `[S]`, what to add to a series' slot to get its position in the `grid`.
        time_grid: The frequency and the calendar.
        grid: Every time step that the panel spans.
        lags: `[S]`, how far a series' times lie after the steps of the grid.
        zone: The frame's time zone.
        weights: `[N]`, the sample weights, unless they are all equal. Their mean is about 1.
        censored: `[N]`, whether each value is only a lower bound, if the frame says so.
    """

    ids: pd.Index | None
    values: Tensor
    starts: Tensor
    stops: Tensor
    static: Tensor
    past: Tensor
    future: Tensor
    calendar: Tensor
    shifts: Tensor
    time_grid: TimeGrid
    grid: pd.Index
    lags: NDArray[Any]
    zone: Any
    weights: Tensor | None = None
    censored: Tensor | None = None

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The fields that are tensors, by name."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}

    def with_censoring(self, is_censored: Tensor) -> "Panel":
        """Return the panel with the values of these slots `[N]` as lower bounds.

        Where no value is negative, "at least zero" says nothing, so such a value becomes unknown.
        """
        is_censored = is_censored & ~self.values.isnan()
        says_nothing = is_censored & (self.values == 0) & ~(self.values < 0).any()
        values = self.values.masked_fill(says_nothing, torch.nan)
        return replace(self, values=values, censored=is_censored)

    def series_at(self, slots: Tensor) -> Tensor:
        return torch.searchsorted(self.starts, slots, right=True) - 1

    def weights_at(self, slots: Tensor) -> Tensor:
        """Return the sample weight of each slot, or 0 where its value is unknown."""
        is_known = (~self.values[slots].isnan()).double()
        return is_known if self.weights is None else is_known * self.weights[slots]

    def censored_at(self, slots: Tensor) -> Tensor | None:
        """Return whether each slot's value is a known lower bound, or None if none can be."""
        return None if self.censored is None else self.censored[slots] & ~self.values[slots].isnan()

    def known_stops(self) -> Tensor:
        """Return the slot `[S]` after each series' last known value; without one, its start."""
        counts = self._known_before
        return torch.searchsorted(counts, counts[self.stops]).maximum(self.starts)

    def ages(self, slots: Tensor) -> Tensor:
        """Return the steps `[n]` from each slot to the end of the data, past its last known value.

        Integer times that all start at one number count each series' own steps, and are not dates.
        The end is then each series' own.
        """
        ends, firsts = self.known_stops(), self.starts + self.shifts
        if not (isinstance(self.time_grid.freq, int) and (firsts == firsts[0]).all()):
            ends = (ends + self.shifts).where(ends > self.starts, 0).max() - self.shifts
        return ends[self.series_at(slots)] - slots

    def latest_size(self, slots: Tensor) -> Tensor:
        """Return the size `[n]` of the last non-zero value before each slot, or 0 without one."""
        latest = self._latest_nonzero[slots - 1]
        sizes = self.values[latest].abs().nan_to_num(0)
        return sizes.where(latest >= self.starts[self.series_at(slots)], 0)

    def count_known(self, slots: Tensor, steps: int) -> Tensor:
        """Count the known values `[n]` within `steps` of each slot. Negative steps look back."""
        series = self.series_at(slots)
        others = (slots + steps).clamp(self.starts[series], self.stops[series])
        return (self._known_before[others] - self._known_before[slots]).abs()

    @cached_property
    def _known_before(self) -> Tensor:
        return pad((~self.values.isnan()).cumsum(0), (1, 0))

    @cached_property
    def _latest_nonzero(self) -> Tensor:
        slots = torch.arange(len(self.values), device=self.values.device)
        return slots.where(self.values.abs() > 0, 0).cummax(0).values

    def times(self, slots: Tensor) -> pd.Index:
        """Return the times of `slots` `[n]`, written as the user's frame has them."""
        series = self.series_at(slots)
        steps = self.grid[(slots + self.shifts[series]).numpy()]
        times = self.time_grid.lagged(steps, self.lags[series.numpy()])
        return self.time_grid.restore(times, self.zone)

    def describe(self, slot: Tensor) -> str:
        """Name the series and the time of one slot, for a message."""
        slots = slot.reshape(1)
        return f"{name_series(self.ids, int(self.series_at(slots)))} at {self.times(slots)[0]}"
