"""The regular grid of times that series live on, and its calendar."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.frequencies import to_offset

_DAY, _WEEK, _YEAR = (pd.Timedelta(days=days) for days in (1, 7, 365.2425))
_PERIODS = {"day": _DAY, "week": _WEEK, "year": _YEAR}
_LEAST_CYCLES = 2  # With fewer, a phase would only name the date.
_LONGEST_SEASON = 750
_MOST_STEPS = 50_000_000

Integers = NDArray[np.int64]


@dataclass
class Clock:
    """Steps of a pandas frequency, or of a whole number.

    A series may lag the grid by a constant, as weeks that start on different days do.

    Attributes:
        freq: A pandas frequency such as "h", "B" or "ME", or the step between integer times.
        zone: The time zone's name; "" if it has none to save, and None for times without a zone.
        wall: Whether steps follow the wall clock, as days do, or elapsed time, as hours do.
        cycles: Those of the day, the week and the year that the calendar features describe.
    """

    freq: str | int
    zone: str | None
    wall: bool
    cycles: list[str]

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

        closest: tuple[int, Self] | None = None
        for clock in cls._candidates(times, follows, freq):
            _, lags = clock.place(times, clock.grid(times))
            misfits = int(np.count_nonzero((lags[1:] != lags[:-1]) & follows))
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
        return clock

    @property
    def duration(self) -> pd.Timedelta:
        """The mean length of a step between timestamps."""
        steps = pd.date_range("2001-01-01", periods=61, freq=str(self.freq))
        return (steps[-1] - steps[0]) / 60

    def seasons(self) -> list[int]:
        """The steps in a day and a week; or, for steps of a week or more, in a year."""
        periods = [_DAY, _WEEK] if self.duration < _WEEK else [_YEAR]
        lengths = [period / self.duration for period in periods]
        whole = [round(n) for n in lengths if abs(n - round(n)) < 0.01 * n]
        return [n for n in whole if 1 < n <= _LONGEST_SEASON]

    def grid(self, times: pd.Index, ahead: int = 0) -> pd.Index:
        """Every step from the first of `times` to `ahead` steps past the last."""
        plain = self._plain(times)
        first, last = plain.min(), plain.max()
        step: Any = self.freq if isinstance(self.freq, int) else self.duration
        if (last - first) / step > _MOST_STEPS:
            raise ValueError(f"the times {first} to {last} span too many steps of {self.freq}")
        if isinstance(self.freq, int):
            return pd.RangeIndex(first - first % step, last + ahead * step + 1, step)
        offset = to_offset(self.freq)
        # The start must not depend on the other series in the frame.
        fixed = isinstance(offset, pd.offsets.Tick | pd.offsets.Day)
        start = first.floor(step) if fixed else offset.rollback(first.normalize())
        return pd.date_range(start, last + ahead * offset, freq=offset, unit=first.unit)

    def place(self, times: pd.Index, grid: pd.Index) -> tuple[Integers, NDArray[Any]]:
        """Each time's step on the `grid`, and how far it lags that step."""
        plain, steps = self._plain(times).to_numpy(), grid.to_numpy()
        ticks = np.searchsorted(steps, plain, side="right") - 1
        return ticks, plain - steps[ticks]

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
            local = pd.DatetimeIndex(self.restore(grid, self.zone or zone)).tz_localize(None)
        for cycle in self.cycles:
            if cycle == "week":
                features.append(np.eye(7)[local.day_of_week])
            else:
                turns = ((local - pd.Timestamp("2000-01-01")) / _PERIODS[cycle]).to_numpy()
                angles = 2 * np.pi * turns[:, None] * [1, 2]
                features += [np.sin(angles), np.cos(angles)]
        return np.concatenate(features, axis=1, dtype=np.float32)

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
        zone = _zone_name(times.tz)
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


def _zone_name(zone: Any) -> str | None:
    if zone is None:
        return None
    if zone.utcoffset(None) is not None:
        return pd.Timestamp("2000-01-01", tz=zone).isoformat()[-6:]
    return getattr(zone, "key", None) or getattr(zone, "zone", "")


def _kind(dated: bool, zone: Any) -> str:
    if not dated:
        return "integer times"
    return f"timestamps {'without' if zone is None else 'with'} a time zone"
