"""Read the times of a long-format frame, from one column or from several."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gmbtorch.data.series.packed_times import unpack_times
from gmbtorch.data.table.columns import (
    UTC_OFFSET,
    as_dates,
    as_numbers,
    as_text,
    kind_of,
    refuse_values,
)
from gmbtorch.data.table.names import name_key

# Each part of a time, largest first, has a regex for its column name, a minimum and a maximum.
_PARTS = {
    "year": (r"year|yr|yyyy", 1000, 9999),
    "quarter": (r"quarter|qtr|q", 1, 4),
    "month": (r"month|mon|mm", 1, 12),
    "week": (r"week|wk|ww", 1, 53),
    "day": (r"day|dd", 1, 31),
    "hour": (r"hour|hr|hh", 0, 24),
    "minute": (r"minute|min", 0, 59),
    "second": (r"second|sec", 0, 59),
}
# If a column's name does not identify its part, the part of the previous column decides.
_NEXT_PART = {
    None: "year",
    "year": "month",
    "month": "day",
    "day": "hour",
    "date": "hour",
    "hour": "minute",
    "minute": "second",
}
_SECONDS = {"hour": 3600, "minute": 60, "second": 1, "time of day": 1}
_TIME_OF_DAY = r"(\d\d?)[:.](\d\d)(?:[:.](\d\d))? ?([AaPp][Mm])?"


def as_times(
    column: pd.Series, series: NDArray[np.intp], timezone: str | None, freq: str | int | None
) -> pd.Index:
    """Return the time column as integers or timestamps `[n]`.

    Args:
        column: The times as the user wrote them.
        series: `[n]`, the number of each row's series.
        timezone: The time zone that timestamps are converted to, or read in if they have none.
        freq: The frequency, if known. It decides whether integers are steps or dates.
    """
    column = _checked(column)
    if kind_of(column) == "number":
        numbers = _whole_numbers(column, "a whole number or a date")
        if (dates := unpack_times(numbers, freq)) is None:
            return pd.Index(numbers.to_numpy())
        column = dates
    times = pd.DatetimeIndex(column if column.dtype.kind == "M" else _parse(column, timezone))
    if timezone is None:
        return times
    if times.tz is not None:
        return times.tz_convert(timezone)
    # When daylight saving ends, local times repeat. A series' first such row gets the earlier hour.
    earlier = ~pd.MultiIndex.from_arrays([series, times]).duplicated()
    local = times.tz_localize(timezone, ambiguous=earlier, nonexistent="NaT")
    refuse_values(column, local.isna(), f"a time that exists in {timezone}")
    return local


def join_time_parts(table: pd.DataFrame) -> pd.Series:
    """Combine columns such as a date and an hour, or a year and a month, into timestamps.

    Each column's part is recognised from its values or its name. Failing that, the column is taken
    to hold the next smaller part after the previous column, such as the month after the year.
    """
    parts: dict[str, Any] = {}
    for name, column in table.items():
        part, values = _read_part(_checked(column), next(reversed(parts), None))
        if part in parts:
            raise ValueError(f"time column {name!r} gives the {part} a second time")
        parts[part] = values
    seconds = sum(parts.pop(part, 0) * length for part, length in _SECONDS.items())
    if list(parts) == ["date"]:
        dates = parts["date"]
    elif parts.keys() == {"year", "week"}:
        dates = unpack_times((100 * parts["year"] + parts["week"]).rename(table.columns[-1]), "W")
    elif parts.keys() in ({"year", "quarter"}, {"year", "month"}, {"year", "month", "day"}):
        month = parts["month"] if "month" in parts else 3 * parts["quarter"] - 2
        fields = pd.DataFrame({"year": parts["year"], "month": month, "day": parts.get("day", 1)})
        dates = pd.to_datetime(fields, errors="coerce")
        refuse_values(table.iloc[:, -1], dates.isna(), "part of a date that exists")
    else:
        raise ValueError(f"the time columns {list(table.columns)} make no date: got {list(parts)}")
    return dates + pd.to_timedelta(seconds, unit="s")


def _read_part(column: pd.Series, previous: str | None) -> tuple[str, pd.Series]:
    """Return which part of the time the column holds, such as "month", and the parsed values."""
    if (seconds := _seconds_of_day(column)) is not None:
        return "time of day", seconds
    if kind_of(column) == "date":
        return "date", as_dates(column, None) if column.dtype.kind != "M" else column
    if kind_of(column) == "category":
        months = pd.to_datetime(as_text(column).str[:3], format="%b", errors="coerce")
        if months.notna().all():
            return "month", months.dt.month
        column = as_text(column).str.removeprefix("Q")
    numbers = _whole_numbers(column, "a whole number")
    if (numbers > 19_000_000).all() and (dates := unpack_times(numbers, None)) is not None:
        return "date", dates

    name = name_key(str(column.name))
    named = [part for part, (words, _, _) in _PARTS.items() if re.match(rf"({words})s?\b", name)]
    part = named[0] if named else _NEXT_PART.get(previous)
    if part is None or (not named and part == "month" and set(numbers) == {1, 2, 3, 4}):
        raise ValueError(f"cannot tell what time column {column.name!r} is: name it {list(_PARTS)}")
    _, least, most = _PARTS[part]
    refuse_values(column, ~numbers.between(least, most), f"a {part} from {least} to {most}")
    return part, numbers


def _seconds_of_day(column: pd.Series) -> pd.Series | None:
    """Return the seconds since midnight for durations or times such as 6:30 PM, or else None."""
    if column.dtype.kind == "m":
        return column.dt.total_seconds()
    if column.dtype.kind != "O" or not as_text(column).str.fullmatch(_TIME_OF_DAY).all():
        return None
    fields = as_text(column).str.extract(_TIME_OF_DAY)
    hours, minutes, seconds = (fields[place].fillna("0").astype(float) for place in range(3))
    if (hours > 24).any():  # The values are dates such as 31.12.24, not times.
        return None
    half_day = fields[3].str.lower().map({"am": 0, "pm": 12}).astype(float)
    hours = (hours % 12 + half_day).fillna(hours)
    return 3600 * hours + 60 * minutes + seconds


def _checked(column: pd.Series) -> pd.Series:
    """Raise if a time is missing, and return the column without any categorical dtype."""
    refuse_values(column, column.isna(), "a time")
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.astype(column.cat.categories.dtype)
    return column


def _whole_numbers(column: pd.Series, expected: str) -> pd.Series:
    if column.dtype.kind in "iu":  # Converting to float would round nanoseconds since 1970.
        return column.astype(np.int64)
    numbers = as_numbers(column)
    refuse_values(column, numbers != numbers.round(), expected)
    return pd.Series(numbers.astype(np.int64), column.index, name=column.name)


def _parse(column: pd.Series, timezone: str | None) -> pd.Series:
    """Parse timestamps from text or Python objects.

    If the values have UTC offsets, the result has the offset of the first value as its time zone.
    """
    dates, written = as_dates(column, None), column.drop_duplicates().astype(str).str.strip()
    refuse_values(column, dates.isna(), "a time")
    offsets = written.str.extract(UTC_OFFSET, expand=False)
    if offsets.isna().all():
        return dates
    refuse_values(written, offsets.isna(), "written with an offset from UTC, as others are")
    if timezone is None and offsets.nunique() > 1:
        raise ValueError(
            f"the times in column {column.name!r} have several offsets from UTC: set timezone, "
            "such as Europe/Paris"
        )
    return dates.dt.tz_localize("UTC").dt.tz_convert(pd.Timestamp(written.iloc[0]).tz)
