"""Raise an error for gaps in a series that probably do not stand for unknown values.

A gap may instead come from a wrong time, from a series with a lower frequency, or from zeros that
were left out of the data.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import binom

from gmbtorch.data.series.frames import SortedFrame, as_instants, name_series
from gmbtorch.data.series.time_grid import Integers

# The frequency of a series is judged from this many of its latest gaps.
_RECENT_GAPS = 24
_FALSE_ALARM_RATE = 0.03
_MIN_GAPS, _MIN_ABSENT_SHARE = 5, 0.1
# A series whose standard deviation is a smaller share of its mean, as with temperatures, never
# comes near zero.
_MIN_VARIATION = 1 / 3
_MICROSECONDS_IN_YEAR = 365 * 86_400 * 10**6


def refuse_stray_time(rows: SortedFrame) -> None:
    """Raise if a few rows lie far in time from the rest of their series.

    A default date of 1970 is a typical cause.
    """
    instants = as_instants(rows.times)
    gaps = np.where(rows.follows, np.diff(instants), 0)
    if not gaps.any():
        return
    row, usual_gap = int(gaps.argmax()), np.median(gaps[gaps > 0])
    is_dated = isinstance(rows.times, pd.DatetimeIndex)
    if gaps[row] < max(100 * usual_gap, is_dated * _MICROSECONDS_IN_YEAR):
        return
    in_series = rows.series == rows.series[row]
    before, after = in_series[: row + 1].sum(), in_series[row + 1 :].sum()
    is_few = min(before, after) <= max(1, 0.02 * (before + after))
    if is_few and gaps[row] > 2 * usual_gap * len(pd.unique(instants)):
        raise ValueError(
            f"{name_series(rows.ids, rows.series[row])} jumps from {rows.times[row]} to "
            f"{rows.times[row + 1]}: correct or drop the rows at "
            f"{rows.times[row if before < after else row + 1]}"
        )


def refuse_coarser_series(rows: SortedFrame, ticks: Integers, freq: str | int) -> None:
    """Raise if a series has a lower frequency than the time grid, such as weeks among days.

    Such a series would otherwise get a forecast for every step of the grid.

    Args:
        rows: The rows of all the series.
        ticks: `[n]`, each row's position on the time grid.
        freq: The frequency of the time grid, for the error message.
    """
    gaps = _gaps(rows, ticks).groupby(level=0).tail(_RECENT_GAPS)
    period = gaps.groupby(level=0).transform("median").round()
    slack = (0.11 * period) // 1  # Months differ in length.
    multiple = (gaps / period).round().clip(lower=1) * period
    on_period = ((gaps - multiple).abs() <= slack).groupby(level=0)
    by_chance = ((2 * slack + 1) / period).groupby(level=0).first()
    chance = binom.sf(on_period.sum() - 1, on_period.size(), by_chance)
    is_coarser = (on_period.mean() >= 0.9) & (chance < _FALSE_ALARM_RATE)
    if is_coarser.any():
        series = is_coarser.idxmax()
        raise ValueError(
            f"{name_series(rows.ids, series)} has a row only every "
            f"{period[period.index == series].iloc[0]:.0f} steps of {freq}: forecast it with a "
            "model of its own frequency, or set absent='zero' if its other steps are zeros"
        )


def refuse_hidden_zeros(
    rows: SortedFrame, ticks: Integers, values: NDArray[np.float64], season: int
) -> None:
    """Raise if a positive series has many gaps and almost no zeros, so its gaps may be zeros.

    Gaps may be zeros if the values are counts or widely varying amounts, as in a sales export that
    omits days without sales. They may also be zeros if they recur every season, like the days on
    which one shop is closed.

    Args:
        rows: The rows of all the series.
        ticks: `[n]`, each row's position on the time grid.
        values: `[n]`, each row's target, or NaN if it is unknown.
        season: The length of the season in steps, or 0 if there is no season.
    """
    gaps = _gaps(rows, ticks)
    n_absent, n_steps = (gaps - 1).groupby(level=0).sum(), gaps.groupby(level=0).sum() + 1
    is_gappy = (gaps > 1).groupby(level=0).sum() >= _MIN_GAPS
    is_gappy &= n_absent >= _MIN_ABSENT_SHARE * n_steps
    if not is_gappy.any():
        return
    known = pd.Series(values, rows.series).dropna()
    by_series = known.groupby(level=0)
    are_counts = (known % 1 == 0).groupby(level=0).all()
    are_amounts = by_series.std() > _MIN_VARIATION * by_series.mean()
    # Allow a few exceptions, because a refund can make a day's sales zero or negative.
    lack_zeros = (known == 0).groupby(level=0).mean() < 0.01
    are_positive = (known > 0).groupby(level=0).mean() > 0.9
    is_unclear = (are_counts | are_amounts | _has_seasonal_gaps(rows, ticks, season)) & lack_zeros
    is_unclear &= are_positive
    is_unclear = is_gappy & is_unclear.reindex(is_gappy.index, fill_value=False)
    if is_unclear.any():
        series = is_unclear[is_unclear].index[0]
        raise ValueError(
            f"{name_series(rows.ids, series)} has no row at {n_absent[series]} of its "
            f"{n_steps[series]} steps, and hardly a zero: set absent='zero' if those steps are "
            "zeros, or absent='missing' if their values are unknown"
        )


def _has_seasonal_gaps(rows: SortedFrame, ticks: Integers, season: int) -> pd.Series:
    """Return, for each series, whether over 90% of its gaps start a season from another gap."""
    is_start = rows.follows & (np.diff(ticks) > 1)
    series, starts = rows.series[:-1][is_start], ticks[:-1][is_start]
    places = pd.MultiIndex.from_arrays([series, starts])
    earlier, later = (
        pd.MultiIndex.from_arrays([series, starts + shift]).isin(places)
        for shift in (-season, season)
    )
    repeats = (earlier | later) & (season > 0)
    shares = pd.Series(repeats, series).groupby(level=0).mean()
    return shares.reindex(range(len(rows.firsts))) > 0.9


def _gaps(rows: SortedFrame, ticks: Integers) -> pd.Series:
    """Return the number of steps between consecutive rows of a series, indexed by series number."""
    return pd.Series(np.diff(ticks), rows.series[1:])[rows.follows]
