"""Validate and sort a frame in long format, which has one row for each series and time."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gmbtorch.data.series.times import as_times, join_time_parts
from gmbtorch.data.table.columns import as_numbers, refuse_values
from gmbtorch.data.table.levels import factorize_levels


@dataclass
class ColumnRoles:
    """Record which columns of a long-format frame hold the id, time, target and covariates.

    Attributes:
        id: The column that identifies the series. A frame with a single series may lack it.
        time: The time column, or the name given to the joined `time_parts`.
        target: The column to forecast.
        static: The covariates that are constant within a series.
        past: The covariates that are known only before the forecast starts.
        future: The covariates that are also known over the horizon.
        timezone: The time zone that times are converted to, or read in if they have none.
        missing_markers: Sentinel values that stand for a missing target.
        time_parts: The columns that together give the time, if there are several.
        censored: The column that marks the values which are only lower bounds, if there is one.
    """

    id: str
    time: str
    target: str
    static: list[str] = field(default_factory=list)
    past: list[str] = field(default_factory=list)
    future: list[str] = field(default_factory=list)
    timezone: str | None = None
    missing_markers: list[float] = field(default_factory=list)
    time_parts: list[str] = field(default_factory=list)
    censored: str | None = None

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
        """Return the names of the target, all the covariates, and any marks of censoring."""
        marks = [self.censored] if self.censored else []
        return list(dict.fromkeys([self.target, *self.static, *self.past, *self.future, *marks]))

    @property
    def names(self) -> list[str]:
        """Return the names of all the columns that are read."""
        return list(dict.fromkeys([self.id, *(self.time_parts or [self.time]), *self.values]))

    def time_columns_in(self, frame: pd.DataFrame) -> list[str]:
        """Return the names of the columns that hold the time in `frame`.

        The names are the `time_parts`, unless there are none or the frame already has them joined
        into one column, as a forecast does.
        """
        is_joined = self.time in frame.columns and frame[self.time].dtype.kind == "M"
        return self.time_parts if self.time_parts and not is_joined else [self.time]

    def keys_in(self, frame: pd.DataFrame) -> list[str]:
        """Return the names of the id and time columns, leaving out any that `frame` lacks."""
        return [name for name in (self.id, self.time) if name in frame.columns]

    def read_target(self, table: pd.DataFrame) -> NDArray[np.float64]:
        """Return the target as floats `[n]`, with NaN in place of sentinel values."""
        values = as_numbers(table[self.target])
        return np.where(np.isin(values, self.missing_markers), np.nan, values)


class SortedFrame(NamedTuple):
    """Hold the n rows of S series, sorted by series and time, with no time repeated in a series.

    Attributes:
        ids: `[S]`, the series ids in order of appearance, or None for one series without an id.
        series: `[n]`, the position of each row's series in `ids`.
        times: `[n]`, each row's time, as an integer or a timestamp.
        table: The other columns of the rows.
    """

    ids: pd.Index | None
    series: NDArray[np.intp]
    times: pd.Index
    table: pd.DataFrame

    @property
    def follows(self) -> NDArray[np.bool_]:
        """Return a mask `[n - 1]` that is True at i if rows i and i + 1 are in the same series."""
        return self.series[1:] == self.series[:-1]

    @property
    def firsts(self) -> NDArray[np.intp]:
        """Return the position `[S]` of the first row of each series."""
        return np.flatnonzero(np.append(True, ~self.follows))

    def frame(self, roles: ColumnRoles) -> pd.DataFrame:
        """Return the rows as a long-format DataFrame, with the target converted to numbers."""
        ids = {} if self.ids is None else {roles.id: self.ids[self.series]}
        keys: dict[str, Any] = ids | {
            roles.time: self.times,
            roles.target: roles.read_target(self.table),
        }
        return self.table.reset_index(drop=True).assign(**keys)

    def take(self, rows: NDArray[Any]) -> "SortedFrame":
        """Return the selected `rows`, dropping any series that has no row left."""
        series, kept = pd.factorize(self.series[rows])
        ids = None if self.ids is None else self.ids[kept]
        return SortedFrame(ids, series, self.times[rows], self.table.iloc[rows])


def name_series(ids: pd.Index | None, series: Any) -> str:
    """Return a phrase such as "series 'a'" that names series number `series` in a message."""
    return "the series" if ids is None else f"series {str(ids[series])!r}"


def static_table(rows: SortedFrame, names: list[str]) -> pd.DataFrame:
    """Return the value of each of these static covariates, with a row for each series."""
    columns = {}
    for name in names:
        codes, levels = factorize_levels(rows.table[name])
        own = np.maximum.reduceat(codes, rows.firsts)  # A missing value is -1.
        if (changes := (codes >= 0) & (codes != own[rows.series])).any():
            raise ValueError(
                f"static covariate {name!r} changes within "
                f"{name_series(rows.ids, rows.series[changes.argmax()])}: make it a past or "
                "future one"
            )
        columns[name] = pd.Series(levels).reindex(own).reset_index(drop=True)
    return pd.DataFrame(columns, index=range(len(rows.firsts)))


def as_instants(times: pd.Index) -> NDArray[np.int64]:
    """Return the times as integers. Timestamps become microseconds since 1970."""
    return (
        (times.as_unit("us") if isinstance(times, pd.DatetimeIndex) else times)
        .astype("int64")
        .to_numpy()
    )


def tidy(
    frame: pd.DataFrame,
    roles: ColumnRoles,
    columns: list[str],
    what: str,
    freq: str | int | None = None,
) -> SortedFrame:
    """Validate a long-format frame, sort it by series and time, and merge duplicate rows.

    Two rows with the same series and time raise an error if they differ in any of `columns`.

    Args:
        frame: The user's frame.
        roles: The roles of the frame's columns.
        columns: The columns to keep, besides the id and the time.
        what: The name of the frame in error messages.
        freq: The frequency, if known. It decides whether integer times are steps or dates.
    """
    time_columns = roles.time_columns_in(frame)
    if missing := [name for name in [*time_columns, *columns] if name not in frame.columns]:
        raise ValueError(f"{what} lacks the columns {missing}; it has {list(frame.columns[:12])}")
    if frame.empty:
        raise ValueError(f"{what} has no rows")
    frame = frame.reset_index(drop=True)
    ids, series = None, np.zeros(len(frame), dtype=np.intp)
    if roles.id in frame.columns:
        series, ids = factorize_levels(frame[roles.id])
        refuse_values(frame[roles.id], series < 0, "a series' id")
    written = join_time_parts(frame[time_columns]) if time_columns[1:] else frame[roles.time]
    times = as_times(written.rename(roles.time), series, roles.timezone, freq)
    instants = as_instants(times)
    order = np.lexsort((instants, series))
    rows = SortedFrame(ids, series[order], times[order], frame[columns].iloc[order])

    repeats = np.flatnonzero(rows.follows & (instants[order][1:] == instants[order][:-1]))
    if not len(repeats):
        return rows
    _refuse_conflicts(rows, repeats, roles)
    return rows.take(np.delete(np.arange(len(order)), repeats))


def _refuse_conflicts(rows: SortedFrame, repeats: NDArray[np.intp], roles: ColumnRoles) -> None:
    """Raise if a row in `repeats` differs from the next row, which has the same series and time."""
    for name, column in rows.table.items():
        codes, _ = (factorize_levels if column.dtype.kind == "O" else pd.factorize)(column)
        if len(conflicts := repeats[codes[repeats] != codes[repeats + 1]]):
            row, hint = conflicts[0], ""
            if rows.ids is None:
                hint = f". If there are several series, set id_column: {roles.id!r} is not there"
            else:
                hint = ". Ids that differ only in case or spacing are one series"
            if isinstance(rows.times, pd.DatetimeIndex) and rows.times.tz is None:
                hint += ". If the clocks went back then, set timezone"
            raise ValueError(
                f"{name_series(rows.ids, rows.series[row])} has two rows at {rows.times[row]} "
                f"that differ in {name!r}{hint}"
            )
