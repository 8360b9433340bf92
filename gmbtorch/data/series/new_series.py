"""Find the series that are only in `future`, and what is known of a series without a history."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from gmbtorch.data.series.frames import ColumnRoles, SortedFrame, name_series, static_table
from gmbtorch.data.series.marks import CENSORED
from gmbtorch.data.table.features import TableEncoder
from gmbtorch.data.table.levels import factorize_levels, find_levels


class Traits(NamedTuple):
    """The static covariates of S series.

    Attributes:
        groups: `[S, columns]`, the number of each value, for the columns in which a value repeats.
            Unlike the learner's inputs, these tell apart levels that are rare or new.
        numbers: `[S, features]`, the encoded numbers and dates.
    """

    groups: Tensor
    numbers: Tensor

    @classmethod
    def of(cls, rows: SortedFrame, encoder: TableEncoder) -> Self:
        table = static_table(rows, list(encoder.columns))
        codes = [factorize_levels(column)[0] for _, column in table.items()]
        # A blank says nothing, so it is a group of its own.
        codes = [np.where(c < 0, c.max() + (c < 0).cumsum(), c) for c in codes]
        repeating = [c for c in codes if c.max() + 1 < len(c)]
        groups = np.array(repeating, dtype=np.int64).reshape(-1, len(table)).T
        encoded = encoder.encode(table)
        numbers = encoded.features[:, ~np.isin(encoded.owners, list(encoder.categories))]
        return cls(torch.from_numpy(groups), torch.from_numpy(numbers).double())


def find_new_series(history: SortedFrame, future: SortedFrame, roles: ColumnRoles) -> SortedFrame:
    """Return the rows of `future` whose series are not in `history`."""
    if (future.ids is None) != (history.ids is None):
        raise ValueError(f"only one of history and future has {roles.id!r}")
    if future.ids is None or history.ids is None:
        return future.take(future.series < 0)
    return future.take((find_levels(future.ids, history.ids) < 0)[future.series])


def with_launches(
    history: SortedFrame, new: SortedFrame, roles: ColumnRoles, horizon: int
) -> SortedFrame:
    """Return the history with one more row for each `new` series, at its first step to forecast."""
    assert history.ids is not None
    assert new.ids is not None
    if missing := [name for name in roles.static if name not in new.table.columns]:
        raise ValueError(
            f"{name_series(new.ids, 0)} is only in future, so it is forecast from its covariates: "
            f"add the columns {missing} to future, or drop the series from it"
        )
    times = new.times
    if isinstance(times, pd.DatetimeIndex) and times.tz is not None:
        times = times.tz_convert(pd.DatetimeIndex(history.times).tz)
    launches = times[_first_rows_to_forecast(new, history.times.max(), horizon)]

    # The other columns are never read there, but must hold values that can be encoded.
    table = history.table.assign(**{roles.target: roles.read_target(history.table)})
    added = table.iloc[np.zeros(len(launches), dtype=np.intp)].reset_index(drop=True)
    added[roles.target] = np.nan
    added[roles.static] = static_table(new, roles.static)
    if CENSORED in added.columns:
        added[CENSORED] = False
    series = np.append(history.series, len(history.ids) + np.arange(len(launches)))
    table = pd.concat([table, added], ignore_index=True)
    return SortedFrame(history.ids.append(new.ids), series, history.times.append(launches), table)


def _first_rows_to_forecast(new: SortedFrame, end: object, horizon: int) -> NDArray[np.intp]:
    """Return each series' first row `[S]` after the history's `end`.

    A series with no more rows than a horizon asks for just those, whenever they are.
    """
    n_rows = np.bincount(new.series)
    n_skipped = np.bincount(new.series, new.times <= end).astype(np.intp) * (n_rows > horizon)
    if (is_over := n_skipped == n_rows).any():
        raise ValueError(
            f"{name_series(new.ids, is_over.argmax())} is only in future, but has no row there "
            f"after the history ends at {end}: add the rows to forecast, or drop the series"
        )
    return new.firsts + n_skipped
