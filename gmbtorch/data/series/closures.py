"""Find the steps of the week at which no series ever has a row, such as nights and Sundays."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_MIN_CYCLES = 2
_FALSE_ALARM_RATE = 0.05

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]


def find_closures(steps: Integers, has_row: Mask, per_day: int) -> Mask:
    """`[7 * per_day]`: which steps of the week are closed.

    Args:
        steps: `[n]`, each step from the first row to the last, counted from a Monday's midnight.
        has_row: `[n]`, whether any series has a row there.
    """
    per_week = 7 * per_day
    week = np.arange(per_week)
    closed = np.zeros(per_week, dtype=bool)
    # Broad patterns come first, since they repeat most often: a time of day, then a weekday, then
    # a time on one weekday. Each has a number for every step of the week, and a cycle's length.
    for pattern, cycle in (week % per_day, per_day), (week // per_day, per_week), (week, per_week):
        is_open = ~closed[steps % per_week]
        groups, cycles = pattern[steps[is_open] % per_week], steps[is_open] // cycle
        closed |= np.isin(pattern, _never_seen(groups, cycles, has_row[is_open]))
    # Where there are opening hours, one empty weekend is enough to show a working week.
    is_weekend = week // per_day >= 5
    weekend_rows = has_row[is_weekend[steps % per_week]]
    if closed.any() and len(weekend_rows) and not weekend_rows.any():
        closed |= is_weekend
    return closed


def outside_business_hours(seen: Integers, per_day: int) -> Mask:
    """`[7 * per_day]`: the hours of the day, and the days of the weekend, with no step `seen`."""
    days, hours = np.divmod(np.arange(7 * per_day), per_day)
    seen_days, seen_hours = np.divmod(seen % (7 * per_day), per_day)
    return ~np.isin(hours, seen_hours) | ((days >= 5) & ~np.isin(days, seen_days))


def _never_seen(groups: Integers, cycles: Integers, has_row: Mask) -> pd.Index:
    """The groups of steps that lack a row in so many cycles that chance cannot explain it."""
    seen = pd.Series(has_row).groupby([groups, cycles]).any().groupby(level=0)
    n_seen, n_cycles = seen.sum(), seen.size()
    occurs = n_seen > 0
    # The rate is that of the quieter groups, so that a quiet hour is not taken for a closed one.
    overall_rate = (n_seen.sum() + 1) / (n_cycles[occurs].sum() + 2)
    rate = min(float(overall_rate), float((n_seen / n_cycles)[occurs].quantile(0.1)))
    chance = len(n_cycles) * (1 - rate) ** n_cycles
    return n_cycles.index[~occurs & (n_cycles >= _MIN_CYCLES) & (chance < _FALSE_ALARM_RATE)]


def as_spans(closed: Mask) -> list[list[int]]:
    """The start and the stop of each run of closed steps."""
    return np.flatnonzero(np.diff(closed, prepend=False, append=False)).reshape(-1, 2).tolist()
