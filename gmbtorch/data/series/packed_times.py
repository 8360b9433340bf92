"""Read dates that are written as integers, such as 20241231.

If such integers were read as plain step numbers, every month or year would end in a false gap, and
forecasts would continue to 20241232. They are therefore read as dates if the format is unambiguous,
and raise an error if it is not.
"""

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from gmbtorch.data.table.columns import refuse_values

_FORMATS_BY_DIGITS = {
    6: "%Y%m",
    7: "%Y%j",
    8: "%Y%m%d",
    10: "%Y%m%d%H",
    12: "%Y%m%d%H%M",
    14: "%Y%m%d%H%M%S",
}
# These formats are detected only to raise an error. Each maps to its number of digits.
_AMBIGUOUS_FORMATS = {"%y%m%d": 6, "%d%m%Y": 8, "%m%d%Y": 8}
# An integer is read as a date only if the year lies in this range.
_YEARS = 1900, 2099


def unpack_times(numbers: pd.Series, freq: str | int | None) -> pd.Series | None:
    """Return the dates that the integers stand for, or None if they are plain step numbers.

    An integer `freq` means that they are step numbers. A weekly `freq` means that a value such as
    202409 is an ISO week and not a month. Integers that look like dates in an ambiguous format
    raise an error.
    """
    if str(freq).isdigit():
        return None
    distinct = pd.Series(np.unique(numbers), name=numbers.name)
    if (dates := _as_dates(distinct, _is_weekly(freq))) is not None:
        return numbers.map(dates.set_axis(distinct))
    if _look_packed(distinct):
        raise ValueError(
            f"the times in column {numbers.name!r}, {distinct.iloc[0]} to {distinct.iloc[-1]}, "
            "look like dates written as numbers, but their format is unclear: convert them to "
            "dates, or set freq='W' if they are ISO weeks, or freq=1 if they are plain steps"
        )
    return None


def _as_dates(distinct: pd.Series, weekly: bool) -> pd.Series | None:
    """Return the sorted integers as dates if they fit a year-first format, and otherwise None."""
    text = distinct.astype(str)
    digits = len(text.iloc[0])
    if digits != len(text.iloc[-1]) or not text.str[:4].astype(int).between(*_YEARS).all():
        return None
    if digits == 5 and set(distinct % 10) == {1, 2, 3, 4}:
        quarters = pd.PeriodIndex(text.str[:4] + "Q" + text.str[4], freq="Q")
        return pd.Series(quarters.to_timestamp())
    # An ending from 32 to 53 must be a week: no month, day or accounting period exceeds 31.
    if digits == 6 and (weekly or 31 < (distinct % 100).max() <= 53):
        mondays = _parse(text + "1", "%G%V%u")
        refuse_values(distinct, weekly & mondays.isna(), "an ISO week")
        return None if mondays.hasnans else mondays
    if digits not in _FORMATS_BY_DIGITS:
        return None
    dates = _parse(text, _FORMATS_BY_DIGITS[digits])
    if digits >= 8 and dates.notna().mean() > 0.9:
        refuse_values(distinct, dates.isna(), "a date that exists")
    return None if dates.hasnans else dates


def _look_packed(distinct: pd.Series) -> bool:
    """Return whether the sorted integers look like dates.

    They do if they all parse in an ambiguous format, or if their last two digits behave like a
    month, week or day that restarts in each new hundred.
    """
    text, ends = distinct.astype(str), distinct % 100
    for pattern, digits in _AMBIGUOUS_FORMATS.items():
        is_long_enough = text.str.len().max() == digits or distinct.iloc[0] > 1_000_000
        if is_long_enough and _parse(text.str.zfill(digits), pattern).notna().all():
            return True
    if distinct.iloc[0] < 100 or ends.max() > 60 or not (distinct.diff() == 1).any():
        return False
    hundreds = distinct // 100
    starts_again = (hundreds.diff() == 1) & (ends <= 1)
    return bool(starts_again.any() or hundreds.between(*_YEARS).all())


def _parse(text: pd.Series, pattern: str) -> pd.Series:
    """Parse dates, giving NaT unless the text matches `pattern` exactly with a year in `_YEARS`."""
    dates = pd.to_datetime(text, format=pattern, errors="coerce")
    return dates.where((dates.dt.strftime(pattern) == text) & dates.dt.year.between(*_YEARS))


def _is_weekly(freq: str | int | None) -> bool:
    offset = to_offset(str(freq or "D"))
    is_days = isinstance(offset, pd.offsets.Day)
    return isinstance(offset, pd.offsets.Week) or (is_days and offset.n % 7 == 0)
