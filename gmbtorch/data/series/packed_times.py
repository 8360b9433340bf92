"""Dates that are written as whole numbers, such as 20241231.

Read as plain steps, they would have a false gap at the end of each month or year, and forecasts
would go on to 20241232. So they are read as dates where that is unambiguous, and refused otherwise.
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
_AMBIGUOUS_FORMATS = {"%y%m%d": 6, "%d%m%Y": 8, "%m%d%Y": 8}
_YEARS = 1900, 2099


def unpack_times(numbers: pd.Series, freq: str | int | None) -> pd.Series | None:
    """The dates that these integers stand for, or None if they are plain steps.

    An integer `freq` says that they are steps, and a weekly one that 202409 is a week.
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
    text = distinct.astype(str)
    digits = len(text.iloc[0])
    if digits != len(text.iloc[-1]) or not text.str[:4].astype(int).between(*_YEARS).all():
        return None
    if digits == 5 and set(distinct % 10) == {1, 2, 3, 4}:
        quarters = pd.PeriodIndex(text.str[:4] + "Q" + text.str[4], freq="Q")
        return pd.Series(quarters.to_timestamp())
    # No month, day of a month or accounting period is above 31.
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
    """Whether the sorted integers read as dates in some format, or wrap around as dates do."""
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
    """NaT unless the text is exactly a date of our times in this format."""
    dates = pd.to_datetime(text, format=pattern, errors="coerce")
    return dates.where((dates.dt.strftime(pattern) == text) & dates.dt.year.between(*_YEARS))


def _is_weekly(freq: str | int | None) -> bool:
    offset = to_offset(str(freq or "D"))
    is_days = isinstance(offset, pd.offsets.Day)
    return isinstance(offset, pd.offsets.Week) or (is_days and offset.n % 7 == 0)
