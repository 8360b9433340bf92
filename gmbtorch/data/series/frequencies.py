"""Infer the frequency of a series from the gaps between its timestamps."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.frequencies import to_offset

DAY, WEEK, YEAR = (pd.Timedelta(days=days) for days in (1, 7, 365.2425))


def likely_frequencies(times: pd.DatetimeIndex, follows: NDArray[np.bool_]) -> list[str]:
    """Return the pandas frequencies that fit the most common gap, the most likely first.

    Args:
        times: `[n]`, sorted within each series.
        follows: `[n - 1]`, True at i if times i and i + 1 are in the same series.
    """
    gaps = np.diff(times.to_numpy())[follows]
    step = pd.Timedelta(commonest(np.abs(gaps[gaps != np.timedelta64(0)])))
    if step % DAY:
        return [to_offset(step).freqstr]
    if step == DAY and times.day_of_week.max() < 5 and times.max() - times.min() > 2 * WEEK:
        return ["B"]
    months = round(12 * step / YEAR)
    if not months or abs(step - months * YEAR / 12) > 4 * DAY:
        return [f"{step.days}D"]
    anchors = ["ME", "MS"] if times.is_month_end.all() else ["MS", "BME", "BMS"]
    return [*(f"{months}{anchor}" for anchor in anchors), f"{step.days}D"]


def commonest(values: NDArray[Any]) -> Any:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[counts.argmax()]


def is_fixed(offset: pd.offsets.BaseOffset) -> bool:
    """Return whether all steps of the offset are equally long, as hours are and months are not."""
    return isinstance(offset, pd.offsets.Tick | pd.offsets.Day)
