"""Put a frame's rows on a clock's grid."""

import numpy as np
import pandas as pd

from gmbtorch.model.series.clock import Clock, Integers, Placement
from gmbtorch.model.series.frames import Layout, Long, name_series

_MOST_SLOTS = 200_000_000
_MOST_SLOTS_PER_ROW = 50


def place_rows(rows: Long, clock: Clock, grid: pd.Index) -> Placement:
    """Where the rows lie on the grid, if they all do."""
    placement = clock.place(rows.times, rows.follows, grid)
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
            f"{rows.times[row + 1]}, which is no whole number of steps of {clock.freq}: "
            "resample it, or fit with another freq"
        )
    return placement


def refuse_too_many_slots(rows: Long, lengths: Integers, clock: Clock) -> None:
    """Raise if series of these `lengths` `[S]` would take far more memory than their rows."""
    if lengths.sum() > max(_MOST_SLOTS, _MOST_SLOTS_PER_ROW * len(rows.times)):
        raise ValueError(
            f"{len(rows.times)} rows are spread over {lengths.sum()} steps of "
            f"{clock.freq}: check the times of {name_series(rows.ids, lengths.argmax())}, "
            "or set freq"
        )


def with_zeros(
    rows: Long, layout: Layout, clock: Clock, grid: pd.Index, placement: Placement
) -> Long:
    """With a zero at each absent step, from a series' first row to the frame's last step."""
    first_ticks = placement.ticks[rows.firsts]
    lengths = placement.ticks.max() - first_ticks + 1
    refuse_too_many_slots(rows, lengths, clock)
    series = np.repeat(np.arange(len(lengths)), lengths)
    shifts = first_ticks - (lengths.cumsum() - lengths)
    steps = grid[np.arange(len(series)) + shifts[series]]
    plain = clock.lagged(steps, placement.lags[series])
    times = clock.restore(plain, getattr(rows.times, "tz", None))

    is_given = np.zeros(len(series), dtype=bool)
    is_given[placement.ticks - shifts[rows.series]] = True
    if layout.future and not is_given.all():
        # Any stand-in would tell the learner which steps are zeros, but only in training.
        row = int(is_given.argmin())
        raise ValueError(
            f"{name_series(rows.ids, series[row])} has no row at {times[row]}, so its "
            f"{layout.future} are unknown there: add such rows, with a zero and the covariates"
        )
    latest_row = is_given.cumsum() - 1
    table = rows.table.iloc[latest_row].reset_index(drop=True)
    table[layout.target] = np.where(is_given, layout.read_target(table), 0)
    for name in layout.past:
        table[name] = table[name].where(is_given)
    return Long(rows.ids, series, times, table)
