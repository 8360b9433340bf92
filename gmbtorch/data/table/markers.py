"""Numbers such as -200 or 9999, which instruments and exports write for a missing value."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gmbtorch.data.table.columns import as_numbers, kind_of

_MIN_REPEATS, _MIN_SHARE = 3, 0.002
_MIN_OTHER_VALUES = 5


class SuspectMarkerError(ValueError):
    """A target holds a number that may stand for a missing value."""

    def __init__(self, finding: str, marker: str) -> None:
        super().__init__(finding, marker)
        self.finding, self.marker = finding, marker

    def __str__(self) -> str:
        return (
            f"{self.finding}. If it marks a missing value, set missing_values=[{self.marker}]; "
            "if it is real, set missing_values=[]"
        )


def mask_markers(table: pd.DataFrame, markers: Sequence[float] | None) -> pd.DataFrame:
    """The table with NaN in place of the `markers`, in its columns of numbers."""
    if not markers:
        return table
    table = table.copy(deep=False)
    for name, column in table.items():
        if kind_of(column) == "number" and (marked := np.isin(as_numbers(column), markers)).any():
            table[name] = column.mask(marked)
    return table


def refuse_marker(values: NDArray[np.float64], name: str) -> None:
    """Raise if the least or greatest of a target's `values` `[n]` repeats, far from all others."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) <= _MIN_OTHER_VALUES:
        return
    for end in (0, -1):
        extreme, others = distinct[end], np.delete(distinct, end)
        repeats = counts[end] >= max(_MIN_REPEATS, _MIN_SHARE * counts.sum())
        if repeats and _is_typed_by_hand(extreme) and _stands_apart(extreme, others):
            marker = f"{extreme:.12g}"
            raise SuspectMarkerError(
                f"{name!r} is {marker} in {counts[end]} of {counts.sum()} rows, and otherwise "
                f"lies between {others[0]:.6g} and {others[-1]:.6g}",
                marker,
            )


def _is_typed_by_hand(value: float) -> bool:
    """As -200 and -99.9 are. Zero is too often real."""
    return value != 0 and (value.is_integer() or set(f"{value:.6g}") <= set("-9."))


def _stands_apart(value: float, others: NDArray[np.float64]) -> bool:
    """Whether it lies far from the sorted `others`, or is the one negative value among amounts."""
    gap = np.abs(others - value).min()
    if value < 0 <= others[0]:
        return bool(gap > 5 * np.median(np.diff(others)))
    return bool(gap > 2 * (others[-1] - others[0]))
