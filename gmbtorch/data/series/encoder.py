"""Read long frames, and lay them out as panels."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from gmbtorch.data.series import gaps
from gmbtorch.data.series.frames import ColumnRoles, SortedFrame, static_table, tidy
from gmbtorch.data.series.holiday_calendar import HolidayCalendar
from gmbtorch.data.series.marks import CENSORED, WEIGHT, with_marks
from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.placing import place_rows, refuse_too_many_slots, with_zeros
from gmbtorch.data.series.time_grid import TimeGrid
from gmbtorch.data.table.features import NumberEncoder, TableEncoder
from gmbtorch.data.table.inputs import as_table, with_names_matched
from gmbtorch.data.table.levels import find_levels
from gmbtorch.data.table.markers import mask_markers
from gmbtorch.utils.checks import check_choice

_ROLES = ("static", "past", "future")
# A future covariate also gives its log at a narrower range than a table's column does, since the
# regression of its effect is linear, and sales tend to be a power of the price.
_WIDE_RATIO = 1.25

Absent = Literal["zero", "missing"] | None


@dataclass
class PanelEncoder:
    """Turns long frames into panels, with the time grid and the encoders of the training frame."""

    roles: ColumnRoles
    time_grid: TimeGrid
    static: TableEncoder
    past: TableEncoder
    future: TableEncoder
    holidays: HolidayCalendar | None = None

    @classmethod
    def fit(
        cls,
        rows: SortedFrame,
        roles: ColumnRoles,
        freq: str | int | None,
        holidays: str | None = None,
    ) -> Self:
        """Find the time grid and the covariates' encoders from the training `rows`."""
        # A static value counts once for each row, so that a level of one series is not rare.
        encoders = [
            TableEncoder.fit(mask_markers(rows.table[names], roles.missing_markers))
            if names
            else TableEncoder({})
            for names in (roles.static, roles.past, roles.future)
        ]
        static, past, future = encoders
        for name, column in future.columns.items():
            if isinstance(column, NumberEncoder):
                values = mask_markers(rows.table[[name]], roles.missing_markers)[name]
                future.columns[name] = NumberEncoder.fit(values, _WIDE_RATIO)
        encoder = cls(roles, TimeGrid.fit(rows.times, rows.follows, freq), static, past, future)
        if holidays is not None:
            encoder.holidays = HolidayCalendar.fit(holidays, rows.times, encoder.time_grid)
        encoder.remember_missing(roles.missing_markers)
        return encoder

    def read(self, frame: Any, absent: Absent, what: str = "history") -> SortedFrame:
        """Return a user's frame sorted, checked and completed. Errors call it `what`."""
        return self.complete(read_series(frame, self.roles, self.time_grid.freq, what), absent)

    def complete(self, rows: SortedFrame, absent: Absent) -> SortedFrame:
        """Check the rows against the time grid, and add any zeros that `absent` stands for."""
        check_choice("absent", absent, [None, "zero", "missing"])
        covariates = rows.table.drop(columns=self.roles.id, errors="ignore")  # Ids may be new.
        for role in _ROLES:
            getattr(self, role).check_levels(covariates)
        grid = self.time_grid.grid(rows.times)
        placement = place_rows(rows, self.time_grid, grid)
        if absent == "zero":
            return with_zeros(rows, self.roles, self.time_grid, grid, placement)
        if not (np.diff(placement.ticks)[rows.follows] > 1).any():
            return rows
        gaps.refuse_coarser_series(rows, placement.ticks, self.time_grid.freq)
        if absent is None:
            season = max(self.time_grid.seasons(), default=0)
            values = self.roles.read_target(rows.table)
            gaps.refuse_hidden_zeros(rows, placement.ticks, values, season)
        return rows

    def __call__(self, rows: SortedFrame, ahead: int) -> Panel:
        """Lay the rows out as a panel, with room for `ahead` steps after each series."""
        grid, firsts = self.time_grid.grid(rows.times, ahead), rows.firsts
        ticks, lags, *_ = place_rows(rows, self.time_grid, grid)
        lengths = np.maximum.reduceat(ticks, firsts) - ticks[firsts] + 1
        refuse_too_many_slots(rows, lengths, self.time_grid)
        ends = (lengths + ahead).cumsum()
        starts = ends - lengths - ahead
        shifts = ticks[firsts] - starts
        slots = ticks - shifts[rows.series]

        def spread(by_row: NDArray[Any], fill: float) -> Tensor:
            by_slot = np.full((ends[-1], *by_row.shape[1:]), fill, dtype=by_row.dtype)
            by_slot[slots] = by_row
            return torch.from_numpy(by_slot)

        zone = getattr(rows.times, "tz", None)
        panel = Panel(
            rows.ids,
            spread(self.roles.read_target(rows.table), np.nan),
            torch.from_numpy(starts),
            torch.from_numpy(starts + lengths),
            torch.from_numpy(self.static(static_table(rows, self.roles.static))),
            spread(self.past(rows.table), 0),
            spread(self.future(rows.table), 0),
            torch.from_numpy(self.time_grid.calendar(grid, zone)),
            torch.from_numpy(shifts),
            self.time_grid,
            grid,
            lags,
            zone,
        )
        if WEIGHT in rows.table.columns and rows.table[WEIGHT].nunique() > 1:
            weights = rows.table[WEIGHT].to_numpy()
            panel.weights = spread(weights / weights[weights > 0].mean(), 0)
        if CENSORED in rows.table.columns:
            panel = panel.with_censoring(spread(rows.table[CENSORED].to_numpy(), False))
        if self.holidays:
            times = panel.times(torch.arange(len(panel.values), device="cpu"))
            holidays = torch.from_numpy(self.holidays(times, self.time_grid))
            panel.future = torch.cat([panel.future, holidays], dim=1)
        return panel

    def read_future(self, future: Any) -> SortedFrame:
        """Return the frame's future covariates, and any static ones, sorted and checked."""
        table = with_names_matched(as_table(future, "future"), self.roles.names)
        names = self.roles.future + [name for name in self.roles.static if name in table.columns]
        return tidy(table, self.roles, names, "future", self.time_grid.freq)

    def add_future(self, panel: Panel, slots: Tensor, rows: SortedFrame | None) -> None:
        """Fill in the future covariates of the panel's `slots` `[n]`, from `future`'s `rows`."""
        names, found = self.roles.future, np.full(len(slots), -1)
        if rows is not None:
            series = rows.series
            if rows.ids is not None and panel.ids is not None:
                series = find_levels(rows.ids, panel.ids)[series]
            given = pd.MultiIndex.from_arrays([series, rows.times])
            wanted = pd.MultiIndex.from_arrays([panel.series_at(slots).numpy(), panel.times(slots)])
            (known,) = np.nonzero(series >= 0)
            found = np.append(known, -1)[given[known].get_indexer(wanted)]
        if rows is None or (found < 0).any():
            raise ValueError(
                f"future must give {names} for each step after a series' last row of history, "
                f"but lacks {panel.describe(slots[int(found.argmin())])}"
            )
        table = rows.table.iloc[found]
        self.future.check_levels(table)
        for name, column in self.future.columns.items():
            needed = isinstance(column, NumberEncoder) and not column.flag_missing
            if needed and (empty := table[name].isna().to_numpy()).any():
                where = panel.describe(slots[int(empty.argmax())])
                raise ValueError(f"future has no value of {name!r} for {where}")
        features = torch.from_numpy(self.future(table))
        panel.future[slots, : features.shape[1]] = features

    @property
    def columns(self) -> dict[str, Any]:
        """The encoder of each covariate, by name."""
        return self.static.columns | self.past.columns | self.future.columns

    def remember_missing(self, markers: Sequence[float]) -> None:
        """Treat these numbers as missing from now on, as they were treated in training."""
        self.roles.missing_markers = sorted({*self.roles.missing_markers, *markers})
        for role in _ROLES:
            getattr(self, role).remember_missing(markers)

    def config(self) -> dict[str, Any]:
        encoders = {role: getattr(self, role).config() for role in _ROLES}
        calendar = {"holidays": asdict(self.holidays)} if self.holidays else {}
        parts = {"roles": asdict(self.roles), "time_grid": asdict(self.time_grid)}
        return parts | encoders | calendar

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        static, past, future = (TableEncoder.from_config(config[role]) for role in _ROLES)
        roles, time_grid = ColumnRoles(**config["roles"]), TimeGrid(**config["time_grid"])
        holidays = HolidayCalendar(**config["holidays"]) if "holidays" in config else None
        return cls(roles, time_grid, static, past, future, holidays)


def read_series(frame: Any, roles: ColumnRoles, freq: str | int | None, what: str) -> SortedFrame:
    """Return a user's long frame, sorted by series and time. Errors call it `what`."""
    table = with_names_matched(as_table(frame, what), roles.names)
    if roles.censored:
        table = with_marks(table, None, roles.censored)
    marks = [name for name in (WEIGHT, CENSORED) if name in table.columns]
    rows = tidy(table, roles, roles.values + marks, what, freq)
    gaps.refuse_stray_time(rows)  # Before a time grid is made that would have to reach it.
    return rows
