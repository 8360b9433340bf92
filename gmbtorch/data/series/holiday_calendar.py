"""Encode a country's public holidays as features of each time step, at any frequency."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gmbtorch.data.series.time_grid import TimeGrid

_DURING, _BEFORE, _AFTER = "any holiday", "before a holiday", "after a holiday"


@dataclass
class HolidayCalendar:
    """Counts the holidays within each step. A step shorter than a day counts those of its day.

    Attributes:
        place: A country's ISO code, perhaps with that of a subdivision, as in "BE" or "US-CA".
        features: What is counted: all the holidays, those of the next step, those of the previous
            step, and each holiday by its name. Counts that never varied in training are left out.
    """

    place: str
    features: list[str]

    @classmethod
    def fit(cls, place: Any, times: pd.Index, time_grid: TimeGrid) -> Self:
        """Choose the features for the training rows' `times`."""
        if not isinstance(times, pd.DatetimeIndex):
            raise ValueError("holidays needs dates, but the times are plain integers")
        counts = _count_holidays(place, times.unique(), time_grid)
        return cls(place, counts.columns[counts.nunique() > 1].tolist())

    def __call__(self, times: pd.Index, time_grid: TimeGrid) -> NDArray[np.float32]:
        """Return the features `[n, features]` of the steps at these `times` `[n]`."""
        positions, distinct = times.factorize()
        counts = _count_holidays(self.place, pd.Index(distinct), time_grid)
        return counts.reindex(columns=self.features, fill_value=0).to_numpy(np.float32)[positions]


def _count_holidays(place: Any, times: pd.Index, time_grid: TimeGrid) -> pd.DataFrame:
    """Return every count that could be a feature, with a row for each of the `times`."""
    starts, stops = time_grid.days_spanned(times)
    lengths = stops - starts
    years = pd.DatetimeIndex([(starts - lengths).min(), (stops + lengths).max()]).year
    dates = _dates_by_name(place, range(years[0], years[1] + 1))
    every_date = np.unique(np.concatenate([starts[:0], *dates.values()]))

    def count(days: NDArray[np.datetime64], steps_later: int = 0) -> NDArray[np.intp]:
        shift = steps_later * lengths
        return days.searchsorted(stops + shift) - days.searchsorted(starts + shift)

    counts = {_DURING: count(every_date), _BEFORE: count(every_date, 1)}
    counts[_AFTER] = count(every_date, -1)
    return pd.DataFrame(counts | {name: count(days) for name, days in dates.items()})


def _dates_by_name(place: Any, years: range) -> dict[str, NDArray[np.datetime64]]:
    """Return the sorted dates of each of the place's holidays."""
    import holidays  # Slow to import, and most models have no calendar.

    country, _, subdivision = str(place).partition("-")
    subdivisions = holidays.list_supported_countries().get(country.upper())
    if subdivisions is None:
        raise ValueError(
            "holidays must be the code of a country that the holidays package knows, such as "
            f"'BE', or 'US-CA' with a subdivision, got {place!r}"
        )
    if subdivision and subdivision not in subdivisions:
        raise ValueError(f"holidays is {place!r}, but {country} has the parts {subdivisions}")
    # Without a language, the names would follow the locale of the machine.
    language = holidays.country_holidays(country.upper()).default_language
    calendar = holidays.country_holidays(
        country.upper(), subdivision or None, years, language=language
    )
    dates: dict[str, list[Any]] = {}
    for day in sorted(calendar):
        for name in calendar.get_list(day):
            dates.setdefault(name, []).append(day)
    return {name: np.array(days, dtype="M8[D]") for name, days in dates.items()}
