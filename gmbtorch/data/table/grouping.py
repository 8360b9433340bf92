"""Find the rows of a table that a split must not separate: copies, groups, and nearby dates.

A model that has trained on a row's copy, or on the same patient or day, scores better on that row
than it will on new ones. It then stops too late, and is too sure of itself.
"""

from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gmbtorch.data.table.columns import as_dates, kind_of
from gmbtorch.data.table.inputs import Sample
from gmbtorch.data.table.levels import factorize_levels

Codes = NDArray[np.intp]
Split = Literal["auto", "random", "rows"]

_MAX_CHANCE = 0.05  # A row that chance would repeat more often than this is not taken for a copy.
_DATE_BLOCKS, _MIN_DATES = 60, 20


def first_copies(sample: Sample, split: Split) -> Codes:
    """Return the position `[n]` of each row's first copy, which for most rows is their own.

    Where the columns take few values, rows also repeat by chance. Those are not copies.
    """
    own = np.arange(len(sample.y))
    if split == "rows":
        return own
    x_codes = [codes for _, column in sample.X.items() if (codes := _codes(column)) is not None]
    y_codes = [pd.factorize(column)[0] for _, column in sample.y.items()]
    y_codes += [
        pd.factorize(part)[0] for part in (sample.censored, sample.exposure) if part is not None
    ]
    inputs, outputs = _joint(x_codes or [own]), _joint(y_codes)
    rows = _joint([inputs, outputs] + ([] if sample.groups is None else [sample.groups]))
    _, firsts = np.unique(rows, return_index=True)
    if len(firsts) == len(rows):
        return own

    def counts(codes: Codes) -> Codes:
        """How many distinct rows share each one's value."""
        return np.bincount(codes[firsts] + 1)[codes[firsts] + 1]

    shares = (counts(codes) / len(firsts) for codes in [*x_codes, outputs])
    expected_repeats = len(firsts) * np.exp(sum(map(np.log, shares)))
    is_chance = (expected_repeats > _MAX_CHANCE) | ((counts(inputs) > 1) & (counts(outputs) > 1))
    # Merging only some of the rows that repeat by chance would change how common each value is.
    is_repeated = np.bincount(rows) > 1
    return own if is_chance[is_repeated].mean() > 0.5 else firsts[rows]


def merge_copies(sample: Sample, firsts: Codes) -> Sample:
    """Return each row once, with the summed weight of its copies."""
    kept = np.flatnonzero(firsts == np.arange(len(firsts)))
    if len(kept) == len(firsts):
        return sample
    summed = np.bincount(firsts, sample.weights, len(firsts)).astype(np.float64)
    return sample._replace(weights=summed).take(kept)


def row_dates(X: pd.DataFrame) -> pd.Series | None:
    """Return the column that dates the rows, if any. Of several, it is the one that is latest."""
    columns = [as_dates(column, None) for _, column in X.items() if kind_of(column) == "date"]
    dated = [dates for dates in columns if dates.notna().mean() > 0.9 and dates.nunique() > 1]
    return max(dated, key=lambda dates: dates.median(), default=None)


def split_groups(sample: Sample, split: Split) -> Codes | None:
    """Return the user's groups `[n]`, or else blocks of consecutive dates, or else None."""
    if sample.groups is not None or split != "auto":
        return sample.groups
    if (dates := row_dates(sample.X)) is None or dates.nunique() < _MIN_DATES:
        return None
    earlier_share = (dates.rank(method="min", na_option="top").to_numpy() - 1) / len(dates)
    blocks = (_DATE_BLOCKS * earlier_share).astype(np.intp)
    return blocks if len(np.unique(blocks)) >= _MIN_DATES else None


def _codes(column: pd.Series) -> Codes | None:
    """Number a column's values. Text that never repeats is an id, which no network reads."""
    if column.dtype.kind != "O":
        return pd.factorize(column)[0]
    codes, levels = factorize_levels(column)
    return None if len(levels) == len(column) and kind_of(column) == "category" else codes


def _joint(columns: list[Any]) -> Codes:
    """Number the distinct combinations of the columns' codes, in order of appearance."""
    joint = np.zeros(len(columns[0]), dtype=np.intp)
    for codes in columns:
        joint = pd.factorize(joint * (codes.max() + 2) + codes)[0]
    return joint
