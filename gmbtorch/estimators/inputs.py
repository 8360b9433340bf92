"""Users' `X`, `y` and weights, checked and in one form."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gmbtorch.model.columns import as_numbers
from gmbtorch.training.checks import check_weights


class Sample(NamedTuple):
    """Rows with a known target and a positive weight."""

    table: pd.DataFrame
    y: NDArray[np.float64]  # [n, target columns]
    weights: NDArray[np.float64]
    target_names: list[str]

    def take(self, rows: NDArray[np.intp]) -> "Sample":
        return Sample(self.table.iloc[rows], self.y[rows], self.weights[rows], self.target_names)


def has_names(data: Any) -> bool:
    """Whether `data` is a frame with names of its own, and not just numbered columns."""
    return any(isinstance(name, str) for name in getattr(data, "columns", []))


def as_table(data: Any, what: str, names: Sequence[str] | None = None) -> pd.DataFrame:
    """A frame with text for column names. Given `names`, they label the columns by position."""
    if isinstance(data, pd.DataFrame):
        table = data
    elif has_names(data):  # Another library's frame.
        table = pd.DataFrame({name: np.asarray(data[name]) for name in data.columns})
    else:
        array = np.asarray(data, dtype=object if isinstance(data, list | tuple) else None)
        if array.ndim != 2:
            raise ValueError(
                f"{what} must be a data frame or a dense [rows, columns] array, "
                f"got a {type(data).__name__} of shape {list(array.shape)}"
            )
        table = pd.DataFrame(array, copy=False)
    if names is not None and table.shape[1] != len(names):
        raise ValueError(f"{what} must have {len(names)} columns, got {table.shape[1]}")
    table = table.set_axis(list(names or map(str, table.columns)), axis=1)
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()].unique().tolist()
        raise ValueError(f"{what} has more than one column named {repeated}")
    return table


def as_sample(table: pd.DataFrame, y: Any, weights: Any, names: list[str] | None = None) -> Sample:
    """Pair the rows with their targets, whose columns follow `names` if `y` has those."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    if np.ndim(y) == 1:
        y = pd.DataFrame({getattr(y, "name", None) or "y": np.asarray(y)})
    targets = as_table(y, "y")
    if names is not None and set(names) == set(targets.columns):
        targets = targets[names]
    if len(targets) != len(table):
        raise ValueError(f"X has {len(table)} rows, but y has {len(targets)}")
    weights = check_weights(weights, len(table))
    if 0 in table.shape or 0 in targets.shape:
        raise ValueError(f"the data are empty: X is {table.shape} and y is {targets.shape}")

    values = np.column_stack([as_numbers(column) for _, column in targets.items()])
    unknown = np.isnan(values).any(axis=1)
    kept = ~unknown & (weights > 0)
    if not kept.any():
        raise ValueError("y is missing in every row that has weight")
    if unknown.any():
        message = f"left out {unknown.sum()} of {len(table)} rows, where y is missing"
        warnings.warn(message, stacklevel=3)
    return Sample(table[kept], values[kept], weights[kept], list(targets.columns))
