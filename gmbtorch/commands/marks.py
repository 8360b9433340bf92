"""Read the columns that say how a row counts: its weight, its exposure, and if it is censored."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gmbtorch.commands.tables import require_columns
from gmbtorch.data.table.columns import as_numbers, as_text, parse_numbers, refuse_values

# The train command's options that name such a column. A model remembers them.
MARKS = ("weight", "exposure", "censored")

_YES, _NO = ("true", "t", "yes", "y"), ("false", "f", "no", "n")
_FLAGS = dict.fromkeys(_YES, "1") | dict.fromkeys(_NO, "0")


def read_weights(table: pd.DataFrame, name: str, source: str) -> NDArray[np.float64]:
    """Return the column `name` as sample weights `[n]`."""
    require_columns(table, [name], source, "--weight")
    return _not_negative(table[name], "weights")


def read_exposure(table: pd.DataFrame, name: str, source: str) -> NDArray[np.float64]:
    """Return the column `name` as exposures `[n]`. A number in its place is every row's."""
    if name not in table.columns and (number := parse_numbers(pd.Series([name]))[0]) >= 0:
        return np.full(len(table), number)
    require_columns(table, [name], source, "--exposure to a column, or to a number such as 1")
    return _not_negative(table[name], "exposures")


def read_flags(table: pd.DataFrame, name: str, source: str) -> NDArray[np.float64]:
    """Return the column `name` as 1 for yes, 0 for no, and NaN for a blank `[n]`."""
    require_columns(table, [name], source, "--censored")
    text = as_text(table[name])
    flags = parse_numbers(text.str.lower().replace(_FLAGS))
    refuse_values(text, text.notna() & ~flags.isin([0, 1]), "true or false, yes or no, or 1 or 0")
    return flags.to_numpy()


def _not_negative(column: pd.Series, what: str) -> NDArray[np.float64]:
    if column.dtype.kind == "m":
        raise ValueError(f"the {what} in {column.name!r} must be numbers, but they are times")
    numbers = as_numbers(column)
    if len(bad := np.flatnonzero(~(numbers >= 0))):
        raise ValueError(
            f"the {what} in {column.name!r} must be 0 or more, but {len(bad)} are not, such as "
            f"{numbers[bad[0]]} in row {column.index[bad[0]]}"
        )
    return numbers
