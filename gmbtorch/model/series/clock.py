"""The regular grid of times that series live on, and its calendar."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.frequencies import to_offset

from gmbtorch.model.columns import zone_name
from gmbtorch.model.series.closures import as_spans, find_closures

_DAY, _WEEK, _YEAR = (pd.Timedelta(days=days) for days in (1, 7, 365.2425))
_PERIODS = {"day": _DAY, "week": _WEEK, "year": _YEAR}
_LEAST_CYCLES = 2  # With fewer, a phase would only name the date.
_LONGEST_SEASON = 750
_MOST_STEPS, _MOST_STEPS_PER_ROW = 2_000_000, 50
_A_MONDAY = pd.Timestamp("2001-01-01")
_LONGEST_MONTH = np.timedelta64(31, "D")
_MONTH_STARTS = pd.offsets.MonthBegin, pd.offsets.QuarterBegin, pd.offsets.YearBegin
_MONTH_ENDS = pd.offsets.MonthEnd, pd.offsets.QuarterEnd, pd.offsets.YearEnd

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
class Clock:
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
        """The clock of these `times` `[n]`, in order within each series.

        `follows` `[n - 1]` says which are of the same series as the one before. If no clock fits
        every time, this is the closest, and `place` shows where it fails.
        """
        if freq is None and not follows.any():
            raise ValueError("no series has two times, so the frequency is unknown: set freq")
        if not isinstance(times, pd.DatetimeIndex):
            freq = _commonest(np.diff(times)[follows]) if freq is None else freq
            if not str(freq).isdigit() or int(freq) < 1:
                raise ValueError(f"freq must be a positive integer for integer times, got {freq!r}")
            return cls(int(freq), None, False, [])
        if isinstance(freq, int) or (freq and to_offset(freq).n < 1):
            raise ValueError(f"freq must be such as 'h' or 'D' for timestamps, got {freq!r}")

        # Business hours are hours with closures, which the rows show better than pandas' 9 to 5.
        if business_hours := isinstance(offset := to_offset(freq or "D"), pd.offsets.BusinessHour):
            freq = f"{offset.n}h"

        closest: tuple[int, Self] | None = None
        for clock in cls._candidates(times, follows, freq):
            misfits = int(clock.place(times, follows, clock.grid(times)).strays.sum())
            if closest is None or misfits < closest[0]:
                closest = misfits, clock
            if not misfits:
                break
        assert closest is not None
        clock, span = closest[1], times.max() - times.min()
        clock.cycles = [
            name
            for name, period in _PERIODS.items()
            if 1.5 * clock.duration < period <= span / _LEAST_CYCLES
        ]
        clock.closed = clock._find_closures(times, business_hours)
        return clock

    @property
    def duration(self) -> pd.Timedelta:
        """The mean length of a step between timestamps."""
        steps = pd.date_range("2001-01-01", periods=61, freq=str(self.freq))
        return (steps[-1] - steps[0]) / 60

    def seasons(self) -> list[int]:
        """The steps in a day and a week; or, for steps of a week or more, in a year."""
        if isinstance(self.freq, int):
            return []
        periods = [_DAY, _WEEK] if self.duration < _WEEK else [_YEAR]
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
        if (last - first) / step > max(_MOST_STEPS, _MOST_STEPS_PER_ROW * len(times)):
            raise ValueError(
                f"the times {first} to {last} span too many steps of {self.freq} for "
                f"{len(times)} rows: check those two times, or set freq"
            )
        if isinstance(self.freq, int):
            return pd.RangeIndex(first - first % step, last + ahead * step + 1, step)
        offset = to_offset(self.freq)
        # The start must not depend on the other series in the frame.
        start = first.floor(step) if _is_fixed(offset) else offset.rollback(first.normalize())
        if not self.closed:
            return pd.date_range(start, last + ahead * offset, freq=offset, unit=first.unit)
        is_open = self._open_steps()
        stop = last + (ahead // int(is_open.sum()) + 2) * _WEEK
        steps = pd.date_range(start - _WEEK, stop, freq=offset, unit=first.unit)
        counted = self._steps_since_monday(steps, getattr(times, "tz", None))
        return steps[is_open[counted % len(is_open)]]

    def place(self, times: pd.Index, follows: NDArray[np.bool_], grid: pd.Index) -> Placement:
        """Where the `times` `[n]` lie on the `grid`. `follows` is as in `fit`."""
        plain = self._plain(times)
        ticks = np.searchsorted(grid.to_numpy(), plain.to_numpy(), side="right") - 1
        own_lags, is_first = self._lags(plain, grid[ticks]), np.append(True, ~follows)
        # The greatest, since a series on the 30th of each month has to use the 28th of February.
        lags = np.maximum.reduceat(own_lags, np.flatnonzero(is_first))
        fits = self.lagged(grid[ticks], lags[is_first.cumsum() - 1]) == plain
        strays = follows & ((fits[1:] != fits[:-1]) | (ticks[1:] == ticks[:-1]))
        closed = own_lags >= self.duration if self.closed else np.zeros_like(fits)
        return Placement(ticks, lags, strays, closed)

    def lagged(self, steps: pd.Index, lags: NDArray[Any]) -> pd.Index:
        """These `steps` of the grid, each moved by its lag.

        For steps of months, a lag counts from the start of the step's month, as if all months had
        31 days. A day that a month lacks is its last one.
        """
        if not self._counts_months:
            return steps + lags
        later, within_month = np.divmod(lags, _LONGEST_MONTH)
        days, time_of_day = np.divmod(within_month, np.timedelta64(1, "D"))
        months = steps.to_numpy().astype("M8[M]") + later
        dates = np.minimum(months.astype("M8[D]") + days, (months + 1).astype("M8[D]") - 1)
        return pd.DatetimeIndex(dates + time_of_day)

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

    @property
    def _counts_months(self) -> bool:
        return isinstance(self.freq, str) and isinstance(
            to_offset(self.freq), _MONTH_STARTS + _MONTH_ENDS
        )

    def _lags(self, plain: pd.Index, steps: pd.Index) -> NDArray[Any]:
        """The inverse of `lagged`."""
        times = plain.to_numpy()
        if not self._counts_months:
            return times - steps.to_numpy()
        months = times.astype("M8[M]")
        lags = (months - steps.to_numpy().astype("M8[M]")).astype(int) * _LONGEST_MONTH
        if isinstance(to_offset(str(self.freq)), _MONTH_ENDS):
            dates = pd.DatetimeIndex(plain)
            lags += np.where(dates.is_month_end, 31 - dates.day, 0).astype("m8[D]")
        return lags + (times - months)

    def _find_closures(self, times: pd.DatetimeIndex, business_hours: bool) -> list[list[int]]:
        if not _is_fixed(to_offset(str(self.freq))) or _DAY % self.duration:
            return []
        grid, per_day = self.grid(times), _DAY // self.duration
        has_row = np.zeros(len(grid), dtype=bool)
        has_row[grid.searchsorted(self._plain(times), side="right") - 1] = True
        if has_row.all() and not business_hours:
            return []
        steps = self._steps_since_monday(grid, times.tz)
        closed = find_closures(steps, has_row, per_day)
        if business_hours:
            seen = steps[has_row] % len(closed)
            day, hour = np.divmod(np.arange(len(closed)), per_day)
            closed |= ~np.isin(hour, seen % per_day) | ((day >= 5) & ~np.isin(day, seen // per_day))
        return as_spans(closed)

    def _open_steps(self) -> NDArray[np.bool_]:
        """For each step of the week, whether it occurs."""
        is_open = np.ones(_WEEK // self.duration, dtype=bool)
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
        for name in [freq] if freq else _likely_frequencies(times.tz_localize(None), follows):
            daily = cls(name, zone, True, []).duration >= _DAY
            for wall in [daily] if zone is None else [daily, not daily]:
                yield cls(name, zone, wall, [])


def _likely_frequencies(times: pd.DatetimeIndex, follows: NDArray[np.bool_]) -> list[str]:
    gaps = np.diff(times.to_numpy())[follows]
    step = pd.Timedelta(_commonest(np.abs(gaps[gaps != np.timedelta64(0)])))
    if step % _DAY:
        return [to_offset(step).freqstr]
    if step == _DAY and times.day_of_week.max() < 5 and times.max() - times.min() > 2 * _WEEK:
        return ["B"]
    months = round(12 * step / _YEAR)
    if not months or abs(step - months * _YEAR / 12) > 4 * _DAY:
        return [f"{step.days}D"]
    anchors = ["ME", "MS"] if times.is_month_end.all() else ["MS", "BME", "BMS"]
    return [*(f"{months}{anchor}" for anchor in anchors), f"{step.days}D"]


def _commonest(values: NDArray[Any]) -> Any:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[counts.argmax()]


def _is_fixed(offset: Any) -> bool:
    """Whether all its steps are equally long."""
    return isinstance(offset, pd.offsets.Tick | pd.offsets.Day)


def _kind(dated: bool, zone: Any) -> str:
    if not dated:
        return "integer times"
    return f"timestamps {'without' if zone is None else 'with'} a time zone"
