"""How far a time lags a step of months, quarters or years.

A lag counts from the start of the step's month, as if every month had 31 days. So the 15th has the
same lag in every month, and a day that a month lacks stands for its last one.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.frequencies import to_offset

_DAY, _LONGEST_MONTH = np.timedelta64(1, "D"), np.timedelta64(31, "D")
_STARTS = pd.offsets.MonthBegin, pd.offsets.QuarterBegin, pd.offsets.YearBegin
_ENDS = pd.offsets.MonthEnd, pd.offsets.QuarterEnd, pd.offsets.YearEnd


def is_monthly(freq: str | int) -> bool:
    """Whether a step is a whole number of months."""
    return isinstance(freq, str) and isinstance(to_offset(freq), _STARTS + _ENDS)


def lags(times: pd.Index, steps: pd.Index, freq: str) -> NDArray[Any]:
    """The lag of each of the `times` `[n]` behind its step `[n]`."""
    dates = pd.DatetimeIndex(times)
    months = dates.to_numpy().astype("M8[M]")
    within_month = dates.to_numpy() - months
    if isinstance(to_offset(freq), _ENDS):  # Then 30 April is a month's end, and no 30th.
        within_month += np.where(dates.is_month_end, 31 - dates.day, 0) * _DAY
    return (months - steps.to_numpy().astype("M8[M]")).astype(int) * _LONGEST_MONTH + within_month


def lagged(steps: pd.Index, lags: NDArray[Any]) -> pd.DatetimeIndex:
    """The times `[n]` that have these `lags` `[n]` behind these `steps` `[n]`."""
    months_later, within_month = np.divmod(lags, _LONGEST_MONTH)
    days, time_of_day = np.divmod(within_month, _DAY)
    months = steps.to_numpy().astype("M8[M]") + months_later
    last_days = (months + 1).astype("M8[D]") - 1
    return pd.DatetimeIndex(np.minimum(months.astype("M8[D]") + days, last_days) + time_of_day)
