"""Detect and mask sentinel values: numbers such as -200 or 9999 that stand for missing data."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gmbtorch.data.table.columns import as_numbers, kind_of

# A suspected sentinel value must occur in at least this many rows and this share of the rows.
_MIN_REPEATS, _MIN_SHARE = 3, 0.002
_MIN_OTHER_VALUES = 5


class SuspectMarkerError(ValueError):
    """The target contains a number that may be a sentinel value for missing data.

    Attributes:
        finding: A description of the evidence, which starts the error message.
        marker: The suspected sentinel value, as text.
    """

    def __init__(self, finding: str, marker: str) -> None:
        super().__init__(finding, marker)
        self.finding, self.marker = finding, marker

    def __str__(self) -> str:
        return (
            f"{self.finding}. If it marks a missing value, set missing_values=[{self.marker}]; "
            "if it is real, set missing_values=[]"
        )


def mask_markers(table: pd.DataFrame, markers: Sequence[float] | None) -> pd.DataFrame:
    """Return the table with the sentinel values `markers` replaced by NaN in numeric columns."""
    if not markers:
        return table
    table = table.copy(deep=False)
    for name, column in table.items():
        if kind_of(column) == "number" and (marked := np.isin(as_numbers(column), markers)).any():
            table[name] = column.mask(marked)
    return table


def refuse_marker(values: NDArray[np.float64], name: str) -> None:
    """Raise if the minimum or maximum of the target `values` `[n]` looks like a sentinel value.

    Such a value repeats, is a non-zero integer or a run of nines, and lies far from all the others.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) <= _MIN_OTHER_VALUES:
        return
    for end in (0, -1):
        extreme, others = distinct[end], np.delete(distinct, end)
        repeats = counts[end] >= max(_MIN_REPEATS, _MIN_SHARE * counts.sum())
        if repeats and _has_sentinel_form(extreme) and _stands_apart(extreme, others):
            marker = f"{extreme:.12g}"
            raise SuspectMarkerError(
                f"{name!r} is {marker} in {counts[end]} of {counts.sum()} rows, and otherwise "
                f"lies between {others[0]:.6g} and {others[-1]:.6g}",
                marker,
            )


def _has_sentinel_form(value: float) -> bool:
    """Return whether the value is an integer such as -200 or a run of nines such as -99.9.

    Zero is excluded, because it is usually a real value.
    """
    return value != 0 and (value.is_integer() or set(f"{value:.6g}") <= set("-9."))


def _stands_apart(value: float, others: NDArray[np.float64]) -> bool:
    """Return whether `value` lies far from the sorted distinct values `others`.

    If `value` is the only negative one, the gap is compared with the typical spacing of `others`.
    Otherwise it is compared with their whole range.
    """
    gap = np.abs(others - value).min()
    if value < 0 <= others[0]:
        return bool(gap > 5 * np.median(np.diff(others)))
    return bool(gap > 2 * (others[-1] - others[0]))
