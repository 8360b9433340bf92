"""Compute how far a time lags behind its step on a monthly, quarterly or yearly time grid.

A lag is measured from the start of the step's month, as if every month had 31 days. The 15th
therefore has the same lag in every month. A day that a month lacks, such as 30 February, stands for
the last day of that month.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.frequencies import to_offset

_DAY, _LONGEST_MONTH = np.timedelta64(1, "D"), np.timedelta64(31, "D")
_STARTS = pd.offsets.MonthBegin, pd.offsets.QuarterBegin, pd.offsets.YearBegin
_ENDS = pd.offsets.MonthEnd, pd.offsets.QuarterEnd, pd.offsets.YearEnd
_BUSINESS_STARTS = pd.offsets.BMonthBegin, pd.offsets.BQuarterBegin, pd.offsets.BYearBegin
ENDS = *_ENDS, pd.offsets.BMonthEnd, pd.offsets.BQuarterEnd, pd.offsets.BYearEnd


def is_monthly(freq: str | int) -> bool:
    """Return whether `freq` steps by the starts or the ends of months, quarters or years."""
    return isinstance(freq, str) and isinstance(to_offset(freq), _STARTS + _ENDS)


def counts_months(freq: str | int) -> bool:
    """Return whether `freq` is monthly, or is so but for moving its dates to business days."""
    return isinstance(freq, str) and isinstance(to_offset(freq), _STARTS + _BUSINESS_STARTS + ENDS)


def lags(times: pd.Index, steps: pd.Index, freq: str) -> NDArray[Any]:
    """Return the lag `[n]` of each of the `times` `[n]` behind its grid step in `steps` `[n]`."""
    dates = pd.DatetimeIndex(times)
    months = dates.to_numpy().astype("M8[M]")
    within_month = dates.to_numpy() - months
    if isinstance(to_offset(freq), _ENDS):  # Count every month end, such as 30 April, as the 31st.
        within_month += np.where(dates.is_month_end, 31 - dates.day, 0) * _DAY
    return (months - steps.to_numpy().astype("M8[M]")).astype(int) * _LONGEST_MONTH + within_month


def lagged(steps: pd.Index, lags: NDArray[Any]) -> pd.DatetimeIndex:
    """Return the times `[n]` that lag the grid `steps` `[n]` by `lags` `[n]`."""
    months_later, within_month = np.divmod(lags, _LONGEST_MONTH)
    days, time_of_day = np.divmod(within_month, _DAY)
    months = steps.to_numpy().astype("M8[M]") + months_later
    last_days = (months + 1).astype("M8[D]") - 1
    return pd.DatetimeIndex(np.minimum(months.astype("M8[D]") + days, last_days) + time_of_day)
