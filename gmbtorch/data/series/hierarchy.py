"""Group series by columns that are constant within each, such as a shop's region."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from gmbtorch.data.series.frames import ColumnRoles, name_series
from gmbtorch.data.table.inputs import as_table, with_names_matched
from gmbtorch.data.table.levels import factorize_levels, find_levels

Columns = str | Sequence[str] | None


def column_list(columns: Columns) -> list[str]:
    """Return the names in `columns`, which may also be one name or None, each of them once."""
    return [] if columns is None else list(dict.fromkeys(map(str, np.ravel(columns))))


def read_groups(
    frames: dict[str, Any], roles: ColumnRoles, ids: pd.Index | None, by: list[str]
) -> pd.DataFrame:
    """Return the value of each column `by` for each of the series `ids`, with a row for each.

    Args:
        frames: Long frames or None, by the names that errors call them. The first must have the
            columns, and the others may add series or fill in blanks.
        roles: The roles of the frames' columns.
        ids: `[S]`, or None for a single series without an id.
        by: The columns. They need not be covariates, and may include the id.
    """
    if taken := set(by) & {roles.time, roles.target, "mean", "cutoff", "ahead"}:
        raise ValueError(f"by cannot name {taken.pop()!r}: the totals have a column of that name")
    groups = pd.DataFrame(index=range(1 if ids is None else len(ids)))
    if not by:
        return groups
    tables = {
        what: with_names_matched(as_table(frame, what), [roles.id, *by])
        for what, frame in frames.items()
        if frame is not None
    }
    what, first = next(iter(tables.items()))
    if missing := [name for name in by if name not in first.columns]:
        raise ValueError(f"by names the columns {missing}, which {what} lacks")
    owners = {
        what: np.zeros(len(table), dtype=np.intp)
        if ids is None
        else find_levels(table[roles.id], ids)
        for what, table in tables.items()
    }
    for name in by:
        holders = [what for what, table in tables.items() if name in table.columns]
        series = np.concatenate([owners[what] for what in holders])
        column = pd.concat([tables[what][name] for what in holders], ignore_index=True)
        codes, levels = factorize_levels(column[series >= 0])
        series, own = series[series >= 0], np.full(len(groups), -1)  # A missing value is -1.
        np.maximum.at(own, series, codes)
        if (changes := (codes >= 0) & (codes != own[series])).any():
            raise ValueError(
                f"totals need columns that are constant within a series, but {name!r} changes "
                f"within {name_series(ids, series[changes.argmax()])}"
            )
        values = ids if name == roles.id and ids is not None else pd.Series(levels).reindex(own)
        groups[name] = values.array
    return groups


def number_groups(keys: pd.DataFrame) -> tuple[Tensor, pd.DataFrame]:
    """Return the number of each row's group `[n]`, and the distinct rows in sorted order.

    Blanks make a group too, so that the groups' totals add up to the total of everything.
    """
    numbers: NDArray[Any] = np.zeros(len(keys), dtype=np.int64)
    if len(keys.columns):
        numbers = keys.groupby(list(keys.columns), dropna=False, observed=True).ngroup().to_numpy()
    _, firsts = np.unique(numbers, return_index=True)
    return torch.tensor(numbers, device="cpu"), keys.iloc[firsts].reset_index(drop=True)
