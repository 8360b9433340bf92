"""Read what a fit is told about each row: its weight, and whether its value is censored."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gmbtorch.data.table.columns import as_numbers, refuse_values
from gmbtorch.data.table.inputs import with_names_matched
from gmbtorch.utils.checks import check_weights

# The columns that carry the marks while the rows are sorted and completed.
WEIGHT, CENSORED = "<sample_weight>", "<censored>"


def with_marks(table: pd.DataFrame, sample_weight: Any, censored: Any) -> pd.DataFrame:
    """Add the marks to a long frame. Each is None, a column's name, or a value for each row."""
    marks: dict[str, Any] = {}
    if sample_weight is not None:
        weights = as_numbers(_as_column(table, sample_weight, "sample_weight"))
        marks[WEIGHT] = check_weights(weights, len(table))
    if censored is not None:
        marks[CENSORED] = as_flags(_as_column(table, censored, "censored"))
    return table.assign(**marks) if marks else table


def column_of(table: pd.DataFrame, mark: Any) -> str | None:
    """Return the name of the table's column that `mark` names, or that it is."""
    if isinstance(mark, str):
        return mark
    name = str(mark.name) if isinstance(mark, pd.Series) else None
    return name if name in table.columns and table[name].array.equals(mark.array) else None


def as_flags(column: pd.Series) -> NDArray[np.bool_]:
    """Return a column of truth values `[n]`. A blank is False."""
    numbers = np.nan_to_num(as_numbers(column))
    refuse_values(column, ~np.isin(numbers, [0, 1]), "true or false")
    return numbers == 1


def _as_column(table: pd.DataFrame, mark: Any, argument: str) -> pd.Series:
    if isinstance(mark, str):
        table = with_names_matched(table, [mark])
        if mark not in table.columns:
            raise ValueError(f"{argument} names the column {mark!r}, which the frame lacks")
        return table[mark]
    if np.shape(mark) != (len(table),):
        raise ValueError(
            f"{argument} must be a column's name, or have a value for each of {len(table)} rows, "
            f"got the shape {list(np.shape(mark))}"
        )
    return pd.Series(np.asarray(mark), name=argument)
