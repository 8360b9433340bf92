"""Check the `X`, `y` and weights that users pass, and turn them into pandas frames."""

import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import issparse

from gmbtorch.data.table.columns import is_blank, without_arrow_types
from gmbtorch.data.table.levels import factorize_levels
from gmbtorch.data.table.markers import mask_markers
from gmbtorch.data.table.names import match_names
from gmbtorch.utils.checks import check_weights

_MIN_FLAGS = 10  # With fewer of either kind, a feature could match the censored rows by chance.


class Sample(NamedTuple):
    """Rows with a known target and a positive weight, and the numbers of any groups.

    `censored` marks the rows whose outcome is at least `y`, and `exposure` is positive.
    """

    X: pd.DataFrame
    y: pd.DataFrame
    weights: NDArray[np.float64]
    groups: NDArray[np.intp] | None = None
    censored: NDArray[np.bool_] | None = None
    exposure: NDArray[np.float64] | None = None

    @property
    def extras(self) -> dict[str, Any]:
        """The keywords that hand the rows' censoring and exposure on to a scoring function."""
        censored = False if self.censored is None else self.censored
        return {"censored": censored, "exposure": self.exposure}

    def take(self, rows: Any) -> "Sample":
        X, y, *arrays = self
        taken: list[Any] = [None if array is None else array[rows] for array in arrays]
        return Sample(X.iloc[rows], y.iloc[rows], *taken)


def join_samples(first: Sample, second: Sample) -> Sample:
    """Return the rows of both samples, without their groups."""
    X, y = pd.concat([first.X, second.X[first.X.columns]]), pd.concat([first.y, second.y])
    flags = [
        np.zeros(len(s.y), bool) if s.censored is None else s.censored for s in (first, second)
    ]
    censored = np.concatenate(flags) if any(part.any() for part in flags) else None
    exposure = None
    if first.exposure is not None and second.exposure is not None:
        exposure = np.append(first.exposure, second.exposure)
    return Sample(X, y, np.append(first.weights, second.weights), None, censored, exposure)


def as_table(data: Any, what: str) -> pd.DataFrame:
    """Return a frame whose column names are text. An array gets "0", "1" and so on."""
    if isinstance(data, pd.DataFrame):
        table = data
    elif hasattr(data, "columns"):  # Another library's frame.
        table = pa.table(data).to_pandas()
    elif issparse(data):
        raise ValueError(f"{what} is sparse, which is not supported: pass {what}.toarray()")
    else:
        array = np.asarray(data, dtype=object if isinstance(data, list | tuple) else None)
        if array.ndim != 2:
            raise ValueError(
                f"{what} must be a data frame or a [rows, columns] array, "
                f"got a {type(data).__name__} of shape {list(array.shape)}. Reshape your data"
            )
        table = pd.DataFrame(array, copy=False)
    table = table.set_axis([str(name) for name in table.columns], axis=1)
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()].unique().tolist()
        raise ValueError(f"{what} has more than one column named {repeated}")
    return without_arrow_types(table)


def match_columns(data: Any, names: list[str], what: str, model: str = "the model") -> pd.DataFrame:
    """Return `data` with the columns `names`, matched by position if either side is an array."""
    table = as_table(data, what)
    found = table.columns.tolist()
    if sorted(found) != sorted(names) and (are_numbered(found) or are_numbered(names)):
        if len(found) != len(names):
            raise ValueError(
                f"{what} has {len(found)} features, but {model} is expecting {len(names)} "
                "features as input"
            )
        return table.set_axis(names, axis=1)
    table = with_names_matched(table, names)
    if missing := [name for name in names if name not in table.columns]:
        raise ValueError(f"{what} lacks the columns {missing}")
    return table


def with_names_matched(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Rename any column that spells one of the `names` another way."""
    found = table.columns.tolist()
    matched = match_names(found, names)
    return table if matched == found else table.set_axis(matched, axis=1)


def are_numbered(names: list[str]) -> bool:
    """Return whether these are the names that an array's columns get."""
    return names == [str(position) for position in range(len(names))]


def refuse_leak(sample: Sample) -> None:
    """Raise if the target was left among the features, where it would only look well predicted."""
    names = sample.y.columns.tolist()
    for name in [] if are_numbered(names) else names:
        # Readers give a repeated column a suffix, such as _1 or .1.
        for feature in sample.X.filter(regex=rf"(?i)^{re.escape(name)}([._]\d)?$"):
            if sample.X[feature].array.equals(sample.y[name].array):
                raise ValueError(f"X still has the target column {feature!r}: drop it")
    if sample.censored is None or min(sample.censored.sum(), (~sample.censored).sum()) < _MIN_FLAGS:
        return
    flags = sample.censored != sample.censored[0]
    for feature, column in sample.X.items():
        if np.array_equal(pd.factorize(column)[0], flags):
            raise ValueError(f"X still has {feature!r}, which tells the censored rows: drop it")


def as_sample(
    X: pd.DataFrame,
    y: Any,
    weights: Any = None,
    names: list[str] | None = None,
    markers: Sequence[float] | None = None,
    groups: Any = None,
    censored: Any = None,
    exposure: Any = None,
) -> Sample:
    """Pair the rows with their targets, and leave out those whose target is missing.

    `names` are the columns that `y` must have. `markers` are numbers that mean a missing value.
    """
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    if isinstance(y, pa.Array | pa.ChunkedArray):
        y = y.to_pandas()
    if not hasattr(y, "shape") and not isinstance(y, list | tuple):
        y = np.asarray(y)
    if np.ndim(y) == 1:
        name = names[0] if names else getattr(y, "name", None) or "y"
        y = pd.DataFrame({str(name): y.array if isinstance(y, pd.Series) else np.asarray(y)})
    targets = as_table(y, "y") if names is None else match_columns(y, names, "y")[names]
    targets = mask_markers(targets, markers)
    if len(targets) != len(X):
        raise ValueError(f"X has {len(X)} rows, but y has {len(targets)}")
    weights = check_weights(weights, len(X))
    for table in (X, targets):
        if not table.shape[1]:
            raise ValueError(
                f"the data are empty: 0 feature(s) (shape={table.shape}) while a minimum of 1 is "
                "required."
            )

    unknown = is_blank(targets).any(axis=1)
    kept = ~unknown & (weights > 0)
    if not kept.any():
        raise ValueError("y is missing in every row that has weight")
    censored = None if censored is None or censored is False else as_flags(censored, kept)
    if exposure is not None:
        exposure = as_exposure(exposure, kept)
        kept = _without_empty_rows(kept, exposure, targets)
    if unknown.any():
        warnings.warn(
            f"left out {unknown.sum()} of {len(X)} rows, where y is missing", stacklevel=3
        )
    numbers = None if groups is None else _group_numbers(groups, len(X))
    return Sample(X, targets, weights, numbers, censored, exposure).take(kept)


def as_flags(censored: Any, is_used: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return `censored` as a mask `[n]`. Only the rows that are used must have a valid flag."""
    flags = _for_each_row(censored, "censored", len(is_used))
    _refuse(is_used & (flags != 0) & (flags != 1), flags, "censored must be True or False")
    return flags == 1


def as_exposure(exposure: Any, is_used: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return `exposure` as numbers `[n]`. Only the rows that are used must have a valid one."""
    numbers = _for_each_row(exposure, "exposure", len(is_used))
    is_valid = np.isfinite(numbers) & (numbers >= 0)
    _refuse(is_used & ~is_valid, numbers, "exposure must be finite and not negative")
    return numbers


def _for_each_row(values: Any, name: str, n_rows: int) -> NDArray[np.float64]:
    """Return a number for each row `[n]`, from one for each or one for all. A gap becomes NaN."""
    rule, array = f"{name} must be a value for each of the {n_rows} rows", np.asarray(values)
    if array.shape not in ((), (n_rows,), (n_rows, 1)):
        raise ValueError(f"{rule}, got the shape {list(array.shape)}")
    if array.dtype.kind in "mM":
        raise ValueError(f"{name} must be numbers, not times: divide it by a unit, such as a year")
    try:
        numbers = np.where(pd.isna(array), np.nan, array).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{rule}, and not text such as {array.flat[0]!r}") from error
    return np.broadcast_to(numbers.ravel(), n_rows).copy()


def _without_empty_rows(
    kept: NDArray[np.bool_], exposure: NDArray[np.float64], y: pd.DataFrame
) -> NDArray[np.bool_]:
    """Return the `kept` rows that have any exposure. The others can only be zero."""
    is_impossible = kept & (exposure == 0) & (y != 0).any(axis=1).to_numpy()
    _refuse(is_impossible, exposure, "exposure must be positive where y is not zero")
    if not (kept := kept & (exposure > 0)).any():
        raise ValueError("exposure is zero in every row")
    return kept


def _refuse(is_bad: NDArray[np.bool_], values: NDArray[np.float64], rule: str) -> None:
    if is_bad.any():
        row, count = is_bad.argmax(), f"{is_bad.sum()} of {len(is_bad)} rows fail"
        raise ValueError(f"{rule}, but row {row} is {values[row]} ({count})")


def _group_numbers(groups: Any, n_rows: int) -> NDArray[np.intp]:
    """Number the groups `[n]`. A row whose group is missing is a group of its own."""
    if np.shape(groups) != (n_rows,):
        raise ValueError(f"groups must be [{n_rows}], a label for each row, got {np.shape(groups)}")
    numbers, labels = factorize_levels(pd.Series(np.asarray(groups)))
    numbers = np.where(numbers < 0, len(labels) + np.arange(n_rows), numbers)
    if n_rows > 1 and (numbers == numbers[0]).all():
        raise ValueError("groups has only one group, so no rows could be held out")
    return numbers
