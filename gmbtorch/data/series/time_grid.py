"""Define the regular time grid that all series share, and its calendar features."""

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
_MIN_CYCLES = 2  # If the data spans fewer cycles, a calendar feature would only identify the date.
_LONGEST_SEASON = 750
# A grid is refused as too long only if it exceeds both limits.
_MAX_STEPS, _MAX_STEPS_PER_ROW = 2_000_000, 50
_A_MONDAY = pd.Timestamp("2001-01-01")
_DATED_BY_END = pd.offsets.Week, *months.ENDS

Integers = NDArray[np.int64]
Days = NDArray[np.datetime64]


class Placement(NamedTuple):
    """Record where the n rows of S series lie on a time grid.

    Attributes:
        ticks: `[n]`, the position of each row's step in the grid.
        lags: `[S]`, how far the times of each series lag behind their steps.
        strays: `[n - 1]`, True at i if rows i and i + 1 are in the same series but are not a whole
            number of steps apart.
        closed: `[n]`, whether each row falls on a closed step, which the grid leaves out.
    """

    ticks: Integers
    lags: NDArray[Any]
    strays: NDArray[np.bool_]
    closed: NDArray[np.bool_]


@dataclass
class TimeGrid:
    """Describe evenly spaced times, whose step is a pandas frequency or an integer.

    The times of a series may lag behind the grid by a constant amount. For example, weekly series
    that start on different weekdays share one grid.

    Attributes:
        freq: A pandas frequency such as "h", "B" or "ME", or the step between integer times.
        zone: The name of the time zone. It is "" if the time zone has no name that can be saved,
            and None if the times have no time zone.
        wall: True if steps follow local wall-clock time, as days do, and False if they follow
            elapsed time, as hours do.
        cycles: Which of "day", "week" and "year" the calendar features describe.
        closed: The steps that never occur, such as nights, and that the grid leaves out. Each span
            `[start, stop]` counts steps from 00:00 on Monday, and `stop` is exclusive.
    """

    freq: str | int
    zone: str | None
    wall: bool
    cycles: list[str]
    closed: list[list[int]] = field(default_factory=list)

    @classmethod
    def fit(cls, times: pd.Index, follows: NDArray[np.bool_], freq: str | int | None) -> Self:
        """Return the time grid that best fits `times`.

        If no grid fits every time, the closest is returned, and `place` shows which rows miss it.

        Args:
            times: `[n]`, integers or timestamps, sorted within each series.
            follows: `[n - 1]`, True at i if times i and i + 1 are in the same series.
            freq: The frequency, or None to infer it.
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

        # Treat business hours as plain hours with closed steps. The rows show the real opening
        # hours, whereas pandas assumes 9 to 5.
        if business_hours := isinstance(offset := to_offset(freq or "D"), pd.offsets.BusinessHour):
            freq = f"{offset.n}h"

        closest: tuple[int, Self] | None = None
        for time_grid in cls._candidates(times, follows, freq):
            n_strays = int(time_grid.place(times, follows, time_grid.grid(times)).strays.sum())
            if closest is None or n_strays < closest[0]:
                closest = n_strays, time_grid
            if not n_strays:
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
        """Return the mean length of one step. Only a grid of timestamps has a duration."""
        steps = pd.date_range("2001-01-01", periods=61, freq=str(self.freq))
        return (steps[-1] - steps[0]) / 60

    def seasons(self) -> list[int]:
        """Return the calendar's season lengths in steps, shortest first.

        The seasons are the day and the week, or the year if a step is a week or longer. Closed
        steps do not count. A season is left out if it is too long, or is not close to a whole
        number of at least two steps.
        """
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

    def check_kind(self, times: pd.Index) -> None:
        """Raise unless the times are of the grid's kind: integers, or with a zone, or without."""
        found = _kind(isinstance(times, pd.DatetimeIndex), getattr(times, "tz", None))
        if found != (expected := _kind(isinstance(self.freq, str), self.zone)):
            raise ValueError(f"the model was fitted on {expected}, but these are {found}")

    def grid(self, times: pd.Index, ahead: int = 0) -> pd.Index:
        """Return every step from the earliest of `times` to at least `ahead` steps past the latest.

        The steps have no time zone, and closed steps are left out.
        """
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
        # Round the start down, so that it does not depend on which series are in the frame.
        start = first.floor(step) if is_fixed(offset) else offset.rollback(first.normalize())
        if not self.closed:
            return pd.date_range(start, last + ahead * offset, freq=offset, unit=first.unit)
        is_open = self._open_steps()
        stop = last + (ahead // int(is_open.sum()) + 2) * WEEK
        steps = pd.date_range(start - WEEK, stop, freq=offset, unit=first.unit)
        counted = self._steps_since_monday(steps, getattr(times, "tz", None))
        return steps[is_open[counted % len(is_open)]]

    def place(self, times: pd.Index, follows: NDArray[np.bool_], grid: pd.Index) -> Placement:
        """Return where the `times` lie on the `grid`.

        Args:
            times: `[n]`, integers or timestamps, sorted within each series.
            follows: `[n - 1]`, True at i if times i and i + 1 are in the same series.
            grid: The steps, as the `grid` method returns them.
        """
        plain = self._plain(times)
        ticks = np.searchsorted(grid.to_numpy(), plain.to_numpy(), side="right") - 1
        steps, is_first = grid[ticks], np.append(True, ~follows)
        own_lags = plain.to_numpy() - steps.to_numpy()
        if months.is_monthly(self.freq):
            own_lags = months.lags(plain, steps, str(self.freq))
        # Take each series' largest lag, because a series on the 30th falls earlier in February.
        lags = np.maximum.reduceat(own_lags, np.flatnonzero(is_first))
        fits = self.lagged(steps, lags[is_first.cumsum() - 1]) == plain
        strays = follows & ((fits[1:] != fits[:-1]) | (ticks[1:] == ticks[:-1]))
        closed = own_lags >= self.duration if self.closed else np.zeros_like(fits)
        return Placement(ticks, lags, strays, closed)

    def lagged(self, steps: pd.Index, lags: NDArray[Any]) -> pd.Index:
        """Return the times that lag the grid's `steps` by `lags`."""
        return months.lagged(steps, lags) if months.is_monthly(self.freq) else steps + lags

    def restore(self, plain: pd.Index, zone: Any) -> pd.Index:
        """Convert the grid times `plain`, which have no time zone, to times in `zone`.

        The times are returned unchanged if they are integers or `zone` is None.
        """
        if zone is None or not isinstance(plain, pd.DatetimeIndex):
            return plain
        if not self.wall:
            return plain.tz_localize("UTC").tz_convert(zone)
        summer = np.ones(len(plain), dtype=bool)
        return plain.tz_localize(self.zone or zone, summer, "shift_forward").tz_convert(zone)

    def calendar(self, grid: pd.Index, zone: Any) -> NDArray[np.float32]:
        """Return the calendar features `[len(grid), features]` for the cycles in `self.cycles`.

        The week gives a one-hot weekday. The day and the year each give sines and cosines.
        """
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

    def days_spanned(self, times: pd.Index) -> tuple[Days, Days]:
        """Return the first local day `[n]` of the step at each time, and the day after its last.

        A step of months takes in whole months. A time starts its step, unless the frequency dates
        steps by their end, as "QE" and "W" do.
        """
        dates = pd.DatetimeIndex(times)
        dates = dates if dates.tz is None else dates.tz_convert(self.zone or dates.tz)
        n_months = round(12 * self.duration / YEAR) if months.counts_months(self.freq) else 0
        unit, length = ("M", n_months) if n_months else ("D", max(self.duration // DAY, 1))
        if isinstance(offset := to_offset(str(self.freq)), pd.offsets.BusinessDay):
            length = offset.n
        starts = dates.tz_localize(None).to_numpy().astype(f"M8[{unit}]")
        if isinstance(offset, _DATED_BY_END):
            starts = starts - (length - 1)
        return starts.astype("M8[D]"), (starts + length).astype("M8[D]")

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
        """Return a mask over the steps of one week, which is False at the closed steps."""
        is_open = np.ones(WEEK // self.duration, dtype=bool)
        for start, stop in self.closed:
            is_open[start:stop] = False
        return is_open

    def _steps_since_monday(self, grid: pd.Index, zone: Any) -> Integers:
        local = pd.DatetimeIndex(grid) if self.wall else self._local(grid, zone)
        return ((local - _A_MONDAY) // self.duration).to_numpy()

    def _local(self, grid: pd.Index, zone: Any) -> pd.DatetimeIndex:
        """Return the local wall-clock time of each step of `grid`, without a time zone."""
        return pd.DatetimeIndex(self.restore(grid, self.zone or zone)).tz_localize(None)

    def _plain(self, times: pd.Index) -> pd.Index:
        """Drop the time zone from the times, so that steps stay even across daylight saving.

        The result is in local time if `wall` is set, and otherwise in UTC. Times of a different
        kind than the grid was fitted on raise an error.
        """
        self.check_kind(times)
        if not isinstance(times, pd.DatetimeIndex) or times.tz is None:
            return times
        return times.tz_convert((self.zone or times.tz) if self.wall else "UTC").tz_localize(None)

    @classmethod
    def _candidates(
        cls, times: pd.DatetimeIndex, follows: NDArray[np.bool_], freq: str | None
    ) -> Iterator[Self]:
        """Yield the time grids that might fit `times`, the most likely first."""
        zone = None if times.tz is None else zone_name(times.tz)
        for name in [freq] if freq else likely_frequencies(times.tz_localize(None), follows):
            daily = cls(name, zone, True, []).duration >= DAY
            for wall in [daily] if zone is None else [daily, not daily]:
                yield cls(name, zone, wall, [])


def _kind(dated: bool, zone: Any) -> str:
    if not dated:
        return "integer times"
    return f"timestamps {'without' if zone is None else 'with'} a time zone"
