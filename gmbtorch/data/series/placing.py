"""Place the rows of a frame on the time grid, and fill absent steps with zeros on request."""

import numpy as np
import pandas as pd

from gmbtorch.data.series.frames import ColumnRoles, SortedFrame, name_series
from gmbtorch.data.series.marks import CENSORED
from gmbtorch.data.series.time_grid import Integers, Placement, TimeGrid

# A slot stores one step of one series. A frame is refused only if it exceeds both limits.
_MAX_SLOTS = 200_000_000
_MAX_SLOTS_PER_ROW = 50


def place_rows(rows: SortedFrame, time_grid: TimeGrid, grid: pd.Index) -> Placement:
    """Return where the rows lie on `grid`, or raise if any row does not fit the grid."""
    placement = time_grid.place(rows.times, rows.follows, grid)
    if placement.closed.any():
        row = int(placement.closed.argmax())
        raise ValueError(
            f"{name_series(rows.ids, rows.series[row])} has a row at {rows.times[row]}, a time "
            "of the week at which training had none: drop it, or fit on rows that include it"
        )
    if placement.strays.any():
        row = int(placement.strays.argmax())
        raise ValueError(
            f"{name_series(rows.ids, rows.series[row])} goes from {rows.times[row]} to "
            f"{rows.times[row + 1]}, which is no whole number of steps of {time_grid.freq}: "
            "resample it, or fit with another freq"
        )
    return placement


def refuse_too_many_slots(rows: SortedFrame, lengths: Integers, time_grid: TimeGrid) -> None:
    """Raise if series of `lengths` `[S]` steps would take far more memory than their rows do."""
    if lengths.sum() > max(_MAX_SLOTS, _MAX_SLOTS_PER_ROW * len(rows.times)):
        raise ValueError(
            f"{len(rows.times)} rows are spread over {lengths.sum()} steps of "
            f"{time_grid.freq}: check the times of {name_series(rows.ids, lengths.argmax())}, "
            "or set freq"
        )


def with_zeros(
    rows: SortedFrame, roles: ColumnRoles, time_grid: TimeGrid, grid: pd.Index, placement: Placement
) -> SortedFrame:
    """Return the rows with a new row, whose target is zero, at each step that has none.

    Each series is filled from its own first row to the last step of the whole frame. The new rows
    have missing past covariates, and the weight of the row before. Future covariates cannot be
    filled in, so an absent row raises an error if there are any.
    """
    first_ticks = placement.ticks[rows.firsts]
    lengths = placement.ticks.max() - first_ticks + 1
    refuse_too_many_slots(rows, lengths, time_grid)
    series = np.repeat(np.arange(len(lengths)), lengths)
    shifts = first_ticks - (lengths.cumsum() - lengths)
    steps = grid[np.arange(len(series)) + shifts[series]]
    plain = time_grid.lagged(steps, placement.lags[series])
    times = time_grid.restore(plain, getattr(rows.times, "tz", None))

    is_given = np.zeros(len(series), dtype=bool)
    is_given[placement.ticks - shifts[rows.series]] = True
    if roles.future and not is_given.all():
        # A placeholder would leak the target: it would mark the zeros, but only during training.
        row = int(is_given.argmin())
        raise ValueError(
            f"{name_series(rows.ids, series[row])} has no row at {times[row]}, so its "
            f"{roles.future} are unknown there: add such rows, with a zero and the covariates"
        )
    latest_row = is_given.cumsum() - 1
    table = rows.table.iloc[latest_row].reset_index(drop=True)
    table[roles.target] = np.where(is_given, roles.read_target(table), 0)
    for name in roles.past:
        table[name] = table[name].where(is_given)
    if CENSORED in table.columns:
        table[CENSORED] &= is_given
    return SortedFrame(rows.ids, series, times, table)
