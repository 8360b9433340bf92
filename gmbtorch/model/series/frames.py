"""A long frame, checked and put in order."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from gmbtorch.model.columns import UTC_OFFSET, as_dates, as_numbers, kind_of, refuse_values


@dataclass
class Layout:
    """What a long frame's columns are for. A frame of one series may lack the `id`.

    Attributes:
        timezone: The zone to read times in, if they do not carry it.
        missing_markers: Numbers that stand for a missing target.
    """

    id: str
    time: str
    target: str
    static: list[str] = field(default_factory=list)
    past: list[str] = field(default_factory=list)
    future: list[str] = field(default_factory=list)
    timezone: str | None = None
    missing_markers: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        names = pd.Index([self.time, self.target, *self.past, *self.future, *self.static])
        if names.has_duplicates:
            raise ValueError(f"column {names[names.duplicated()][0]!r} is given more than one role")
        if taken := {self.id, self.time, self.target} & {"mean", "cutoff", "ahead"}:
            raise ValueError(f"rename column {taken.pop()!r}: forecasts have one of that name")
        try:
            pd.Timestamp(0, tz=self.timezone)
        except (KeyError, OSError, ValueError) as error:
            raise ValueError(
                f"timezone must be such as 'Europe/Paris', got {self.timezone!r}"
            ) from error

    @property
    def values(self) -> list[str]:
        return [self.target, *self.static, *self.past, *self.future]

    def keys_in(self, frame: pd.DataFrame) -> list[str]:
        """The id, if the frame has one, and the time."""
        return [name for name in (self.id, self.time) if name in frame.columns]

    def read_target(self, table: pd.DataFrame) -> NDArray[np.float64]:
        values = as_numbers(table[self.target])
        return np.where(np.isin(values, self.missing_markers), np.nan, values)


class Long(NamedTuple):
    """Rows in order of series and time, one for each pair.

    Attributes:
        ids: `[S]`, in order of appearance; None for one series without an id.
        series: `[n]`, each row's place among them.
        times: `[n]`, integers or timestamps.
        table: The rows' other columns.
    """

    ids: pd.Index | None
    series: NDArray[np.intp]
    times: pd.Index
    table: pd.DataFrame

    @property
    def follows(self) -> NDArray[np.bool_]:
        """`[n - 1]`: which rows are of the same series as the one before."""
        return self.series[1:] == self.series[:-1]

    def frame(self, layout: Layout) -> pd.DataFrame:
        """As a long frame again, with the target as numbers."""
        ids = {} if self.ids is None else {layout.id: self.ids[self.series]}
        keys: dict[str, Any] = ids | {
            layout.time: self.times,
            layout.target: layout.read_target(self.table),
        }
        return self.table.reset_index(drop=True).assign(**keys)

    def take(self, rows: NDArray[Any]) -> "Long":
        """These rows, and only the series that they are of."""
        series, kept = pd.factorize(self.series[rows])
        ids = None if self.ids is None else self.ids[kept]
        return Long(ids, series, self.times[rows], self.table.iloc[rows])


def id_keys(ids: pd.Index) -> pd.Index:
    """Ids as they are compared: stray spaces and Unicode forms make no new series."""
    if infer_dtype(ids := ids.astype(object)) != "string":
        return ids
    return ids.str.normalize("NFC").str.replace(r"\s+", " ", regex=True).str.strip()


def name_series(ids: pd.Index | None, series: Any) -> str:
    return "the series" if ids is None else f"series {str(ids[series])!r}"


def as_instants(times: pd.Index) -> NDArray[np.int64]:
    """Integers in the order of the times: microseconds since 1970, for timestamps."""
    return (
        (times.as_unit("us") if isinstance(times, pd.DatetimeIndex) else times)
        .astype("int64")
        .to_numpy()
    )


def tidy(frame: pd.DataFrame, layout: Layout, columns: list[str], what: str) -> Long:
    """The frame's `columns` in order. Rows that repeat exactly are merged."""
    if missing := [name for name in [layout.time, *columns] if name not in frame.columns]:
        raise ValueError(f"{what} lacks the columns {missing}; it has {list(frame.columns[:12])}")
    if frame.empty:
        raise ValueError(f"{what} has no rows")
    ids, series = None, np.zeros(len(frame), dtype=np.intp)
    if layout.id in frame.columns:
        series, ids = pd.factorize(frame[layout.id])
        refuse_values(frame[layout.id], series < 0, "a series' id")
        merged, _ = pd.factorize(id_keys(ids))
        series, ids = merged[series], ids[np.unique(merged, return_index=True)[1]]
    times = _as_times(frame[layout.time], series, layout.timezone)
    instants = as_instants(times)
    order = np.lexsort((instants, series))
    rows = Long(ids, series[order], times[order], frame[columns].iloc[order])

    repeats = np.flatnonzero(rows.follows & (instants[order][1:] == instants[order][:-1]))
    if not len(repeats):
        return rows
    _refuse_conflicts(rows, repeats, layout)
    return rows.take(np.delete(np.arange(len(order)), repeats))


def _refuse_conflicts(rows: Long, repeats: NDArray[np.intp], layout: Layout) -> None:
    for name, column in rows.table.items():
        codes, _ = pd.factorize(column)
        if len(conflicts := repeats[codes[repeats] != codes[repeats + 1]]):
            row, hint = conflicts[0], ""
            if rows.ids is None:
                hint = f". If there are several series, set id_column: {layout.id!r} is not there"
            if isinstance(rows.times, pd.DatetimeIndex) and rows.times.tz is None:
                hint += ". If the clocks went back then, set timezone"
            raise ValueError(
                f"{name_series(rows.ids, rows.series[row])} has two rows at {rows.times[row]} "
                f"that differ in {name!r}{hint}"
            )


def _as_times(column: pd.Series, series: NDArray[np.intp], timezone: str | None) -> pd.Index:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(column.cat.categories.dtype)
    refuse_values(column, column.isna(), "a time")
    if kind_of(column) == "number":
        steps = as_numbers(column)
        refuse_values(column, steps != steps.round(), "a whole number or a date")
        if (dates := _packed_dates(whole := pd.Index(steps.astype(np.int64)))) is None:
            return whole
        column = pd.Series(dates, name=column.name)
    times = pd.DatetimeIndex(column if column.dtype.kind == "M" else _parse(column, timezone))
    if timezone is None:
        return times
    if times.tz is not None:
        return times.tz_convert(timezone)
    # Where the clocks go back, a series' first row at a time is taken as the earlier one.
    earlier = ~pd.MultiIndex.from_arrays([series, times]).duplicated()
    local = times.tz_localize(timezone, ambiguous=earlier, nonexistent="NaT")
    refuse_values(column, local.isna(), f"a time that exists in {timezone}")
    return local


def _packed_dates(numbers: pd.Index) -> pd.DatetimeIndex | None:
    """If they all read as 20241231 or 202412 do. As steps, they would have false gaps."""
    for pattern, year in (("%Y%m%d", 10_000), ("%Y%m", 100)):
        if 1900 * year < numbers.min() and numbers.max() < 2100 * year:
            dates = pd.to_datetime(numbers.astype(str), format=pattern, errors="coerce")
            return None if dates.hasnans else dates
    return None


def _parse(column: pd.Series, timezone: str | None) -> pd.Series:
    """Dates from text or objects, in the zone of their offset if they have one."""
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
