"""Find closures: times of the week, such as nights and Sundays, when no series has a row."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

# A time counts as closed only if it is empty on at least this many days or weeks.
_MIN_CYCLES = 2
_FALSE_ALARM_RATE = 0.05

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]


def find_closures(steps: Integers, has_row: Mask, per_day: int) -> Mask:
    """Return a mask `[7 * per_day]` of the steps of the week that are closed.

    Args:
        steps: `[n]`, every step from the first row to the last, counted from 00:00 on a Monday.
        has_row: `[n]`, whether any series has a row at each step.
        per_day: The number of steps in a day.
    """
    per_week = 7 * per_day
    week = np.arange(per_week)
    closed = np.zeros(per_week, dtype=bool)
    # Test broad patterns first, because they have the most evidence: a time of day, then a weekday,
    # then a time on one weekday. `pattern` assigns each step of the week to a group, and the groups
    # recur every `cycle` steps.
    for pattern, cycle in (week % per_day, per_day), (week // per_day, per_week), (week, per_week):
        is_open = ~closed[steps % per_week]
        groups, cycles = pattern[steps[is_open] % per_week], steps[is_open] // cycle
        closed |= np.isin(pattern, _never_seen(groups, cycles, has_row[is_open]))
    # If other closures were found, a single empty weekend is enough to treat weekends as closed.
    is_weekend = week // per_day >= 5
    weekend_rows = has_row[is_weekend[steps % per_week]]
    if closed.any() and len(weekend_rows) and not weekend_rows.any():
        closed |= is_weekend
    return closed


def outside_business_hours(seen: Integers, per_day: int) -> Mask:
    """Return a mask `[7 * per_day]` of the times of day and weekend days that never occur.

    Args:
        seen: The steps that have a row, counted from 00:00 on a Monday.
        per_day: The number of steps in a day.
    """
    days, hours = np.divmod(np.arange(7 * per_day), per_day)
    seen_days, seen_hours = np.divmod(seen % (7 * per_day), per_day)
    return ~np.isin(hours, seen_hours) | ((days >= 5) & ~np.isin(days, seen_days))


def _never_seen(groups: Integers, cycles: Integers, has_row: Mask) -> pd.Index:
    """Return the groups of steps that are always empty, in more cycles than chance can explain."""
    seen = pd.Series(has_row).groupby([groups, cycles]).any().groupby(level=0)
    n_seen, n_cycles = seen.sum(), seen.size()
    occurs = n_seen > 0
    # Use the rate of the quieter groups, so that a quiet hour is not mistaken for a closed one.
    overall_rate = (n_seen.sum() + 1) / (n_cycles[occurs].sum() + 2)
    rate = min(float(overall_rate), float((n_seen / n_cycles)[occurs].quantile(0.1)))
    chance = len(n_cycles) * (1 - rate) ** n_cycles
    return n_cycles.index[~occurs & (n_cycles >= _MIN_CYCLES) & (chance < _FALSE_ALARM_RATE)]


def as_spans(closed: Mask) -> list[list[int]]:
    """Return `[start, stop]` for each run of consecutive closed steps. `stop` is exclusive."""
    return np.flatnonzero(np.diff(closed, prepend=False, append=False)).reshape(-1, 2).tolist()
