"""The regular grid of times that series live on, and its calendar."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.frequencies import to_offset

from gmbtorch.data.series import months
from gmbtorch.data.series.closures import as_spans, find_closures, outside_business_hours
from gmbtorch.data.series.frequencies import (
    DAY,
    WEEK,
    YEAR,
    commonest,
    is_fixed,
    likely_frequencies,
)
from gmbtorch.data.table.columns import zone_name

_PERIODS = {"day": DAY, "week": WEEK, "year": YEAR}
_MIN_CYCLES = 2  # With fewer, a phase would only name the date.
_LONGEST_SEASON = 750
_MAX_STEPS, _MAX_STEPS_PER_ROW = 2_000_000, 50
_A_MONDAY = pd.Timestamp("2001-01-01")

Integers = NDArray[np.int64]


class Placement(NamedTuple):
    """Where the rows of S series lie on a grid.

    Attributes:
        ticks: `[n]`, each row's step.
        lags: `[S]`, how far each series' times lag their steps.
        strays: `[n - 1]`, which rows are no whole number of steps before the next of their series.
        closed: `[n]`, which rows are at a step that the grid leaves out.
    """

    ticks: Integers
    lags: NDArray[Any]
    strays: NDArray[np.bool_]
    closed: NDArray[np.bool_]


@dataclass
class TimeGrid:
    """Steps of a pandas frequency, or of a whole number.

    A series may lag the grid by a constant, as weeks that start on different days do.

    Attributes:
        freq: A pandas frequency such as "h", "B" or "ME", or the step between integer times.
        zone: The time zone's name; "" if it has none to save, and None for times without a zone.
        wall: Whether steps follow the wall clock, as days do, or elapsed time, as hours do.
        cycles: Those of the day, the week and the year that the calendar features describe.
        closed: The steps that never occur, such as nights: spans `[start, stop]` of the week's
            steps, counted from Monday's midnight. The grid leaves them out.
    """

    freq: str | int
    zone: str | None
    wall: bool
    cycles: list[str]
    closed: list[list[int]] = field(default_factory=list)

    @classmethod
    def fit(cls, times: pd.Index, follows: NDArray[np.bool_], freq: str | int | None) -> Self:
        """The time grid of these `times` `[n]`, in order within each series.

        `follows` `[n - 1]` says which are of the same series as the one before. If no grid fits
        every time, this is the closest, and `place` shows where it fails.
        """
        if freq is None and not follows.any():
            raise ValueError("no series has two times, so the frequency is unknown: set freq")
        if not isinstance(times, pd.DatetimeIndex):
            freq = commonest(np.diff(times)[follows]) if freq is None else freq
            if not str(freq).isdigit() or int(freq) < 1:
                raise ValueError(f"freq must be a positive integer for integer times, got {freq!r}")
            return cls(int(freq), None, False, [])
        if isinstance(freq, int) or (freq and to_offset(freq).n < 1):
            raise ValueError(f"freq must be such as 'h' or 'D' for timestamps, got {freq!r}")

        # Business hours are hours with closures, which the rows show better than pandas' 9 to 5.
        if business_hours := isinstance(offset := to_offset(freq or "D"), pd.offsets.BusinessHour):
            freq = f"{offset.n}h"

        closest: tuple[int, Self] | None = None
        for time_grid in cls._candidates(times, follows, freq):
            misfits = int(time_grid.place(times, follows, time_grid.grid(times)).strays.sum())
            if closest is None or misfits < closest[0]:
                closest = misfits, time_grid
            if not misfits:
                break
        assert closest is not None
        time_grid, span = closest[1], times.max() - times.min()
        time_grid.cycles = [
            name
            for name, period in _PERIODS.items()
            if 1.5 * time_grid.duration < period <= span / _MIN_CYCLES
        ]
        time_grid.closed = time_grid._find_closures(times, business_hours)
        return time_grid

    @property
    def duration(self) -> pd.Timedelta:
        """The mean length of a step between timestamps."""
        steps = pd.date_range("2001-01-01", periods=61, freq=str(self.freq))
        return (steps[-1] - steps[0]) / 60

    def seasons(self) -> list[int]:
        """The steps in a day and a week; or, for steps of a week or more, in a year."""
        if isinstance(self.freq, int):
            return []
        periods = [DAY, WEEK] if self.duration < WEEK else [YEAR]
        lengths = [period / self.duration for period in periods]
        whole = [round(n) for n in lengths if abs(n - round(n)) < 0.01 * n]
        if self.closed:
            by_day = self._open_steps().reshape(7, -1).sum(1)
            days = set(by_day[by_day > 0].tolist())
            whole = sorted({*(days if len(days) == 1 else ()), int(by_day.sum())})
        return [n for n in whole if 1 < n <= _LONGEST_SEASON]

    def grid(self, times: pd.Index, ahead: int = 0) -> pd.Index:
        """Every step from the first of `times` to `ahead` steps past the last."""
        plain = self._plain(times)
        first, last = plain.min(), plain.max()
        step: Any = self.freq if isinstance(self.freq, int) else self.duration
        if (last - first) / step > max(_MAX_STEPS, _MAX_STEPS_PER_ROW * len(times)):
            raise ValueError(
                f"the times {first} to {last} span too many steps of {self.freq} for "
                f"{len(times)} rows: check those two times, or set freq"
            )
        if isinstance(self.freq, int):
            return pd.RangeIndex(first - first % step, last + ahead * step + 1, step)
        offset = to_offset(self.freq)
        # The start must not depend on the other series in the frame.
        start = first.floor(step) if is_fixed(offset) else offset.rollback(first.normalize())
        if not self.closed:
            return pd.date_range(start, last + ahead * offset, freq=offset, unit=first.unit)
        is_open = self._open_steps()
        stop = last + (ahead // int(is_open.sum()) + 2) * WEEK
        steps = pd.date_range(start - WEEK, stop, freq=offset, unit=first.unit)
        counted = self._steps_since_monday(steps, getattr(times, "tz", None))
        return steps[is_open[counted % len(is_open)]]

    def place(self, times: pd.Index, follows: NDArray[np.bool_], grid: pd.Index) -> Placement:
        """Where the `times` `[n]` lie on the `grid`. `follows` is as in `fit`."""
        plain = self._plain(times)
        ticks = np.searchsorted(grid.to_numpy(), plain.to_numpy(), side="right") - 1
        steps, is_first = grid[ticks], np.append(True, ~follows)
        own_lags = plain.to_numpy() - steps.to_numpy()
        if months.is_monthly(self.freq):
            own_lags = months.lags(plain, steps, str(self.freq))
        # The greatest, since a series on the 30th of each month has to use the 28th of February.
        lags = np.maximum.reduceat(own_lags, np.flatnonzero(is_first))
        fits = self.lagged(steps, lags[is_first.cumsum() - 1]) == plain
        strays = follows & ((fits[1:] != fits[:-1]) | (ticks[1:] == ticks[:-1]))
        closed = own_lags >= self.duration if self.closed else np.zeros_like(fits)
        return Placement(ticks, lags, strays, closed)

    def lagged(self, steps: pd.Index, lags: NDArray[Any]) -> pd.Index:
        """These `steps` of the grid, each moved by its lag."""
        return months.lagged(steps, lags) if months.is_monthly(self.freq) else steps + lags

    def restore(self, plain: pd.Index, zone: Any) -> pd.Index:
        """Times of the grid as users write them, in `zone`."""
        if zone is None or not isinstance(plain, pd.DatetimeIndex):
            return plain
        if not self.wall:
            return plain.tz_localize("UTC").tz_convert(zone)
        summer = np.ones(len(plain), dtype=bool)
        return plain.tz_localize(self.zone or zone, summer, "shift_forward").tz_convert(zone)

    def calendar(self, grid: pd.Index, zone: Any) -> NDArray[np.float32]:
        """`[len(grid), features]`: the weekday, and waves over the day and the year."""
        features: list[Any] = [np.empty((len(grid), 0))]
        if self.cycles:
            local = self._local(grid, zone)
        for cycle in self.cycles:
            if cycle == "week":
                features.append(np.eye(7)[local.day_of_week])
            else:
                turns = ((local - pd.Timestamp("2000-01-01")) / _PERIODS[cycle]).to_numpy()
                angles = 2 * np.pi * turns[:, None] * [1, 2]
                features += [np.sin(angles), np.cos(angles)]
        return np.concatenate(features, axis=1, dtype=np.float32)

    def _find_closures(self, times: pd.DatetimeIndex, business_hours: bool) -> list[list[int]]:
        if not is_fixed(to_offset(str(self.freq))) or DAY % self.duration:
            return []
        grid, per_day = self.grid(times), DAY // self.duration
        has_row = np.zeros(len(grid), dtype=bool)
        has_row[grid.searchsorted(self._plain(times), side="right") - 1] = True
        if has_row.all() and not business_hours:
            return []
        steps = self._steps_since_monday(grid, times.tz)
        closed = find_closures(steps, has_row, per_day)
        if business_hours:
            closed |= outside_business_hours(steps[has_row], per_day)
        return as_spans(closed)

    def _open_steps(self) -> NDArray[np.bool_]:
        """For each step of the week, whether it occurs."""
        is_open = np.ones(WEEK // self.duration, dtype=bool)
        for start, stop in self.closed:
            is_open[start:stop] = False
        return is_open

    def _steps_since_monday(self, grid: pd.Index, zone: Any) -> Integers:
        local = pd.DatetimeIndex(grid) if self.wall else self._local(grid, zone)
        return ((local - _A_MONDAY) // self.duration).to_numpy()

    def _local(self, grid: pd.Index, zone: Any) -> pd.DatetimeIndex:
        """What the wall clock shows at these steps."""
        return pd.DatetimeIndex(self.restore(grid, self.zone or zone)).tz_localize(None)

    def _plain(self, times: pd.Index) -> pd.Index:
        """Without a zone, so that steps are even."""
        found = _kind(isinstance(times, pd.DatetimeIndex), getattr(times, "tz", None))
        if found != (expected := _kind(isinstance(self.freq, str), self.zone)):
            raise ValueError(f"the model was fitted on {expected}, but these are {found}")
        if not isinstance(times, pd.DatetimeIndex) or times.tz is None:
            return times
        return times.tz_convert((self.zone or times.tz) if self.wall else "UTC").tz_localize(None)

    @classmethod
    def _candidates(
        cls, times: pd.DatetimeIndex, follows: NDArray[np.bool_], freq: str | None
    ) -> Iterator[Self]:
        zone = None if times.tz is None else zone_name(times.tz)
        for name in [freq] if freq else likely_frequencies(times.tz_localize(None), follows):
            daily = cls(name, zone, True, []).duration >= DAY
            for wall in [daily] if zone is None else [daily, not daily]:
                yield cls(name, zone, wall, [])


def _kind(dated: bool, zone: Any) -> str:
    if not dated:
        return "integer times"
    return f"timestamps {'without' if zone is None else 'with'} a time zone"
