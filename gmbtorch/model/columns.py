"""What a table's column holds, and its values in that form."""

import unicodedata
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype, is_numeric_dtype

Kind = Literal["number", "category", "date"]

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_DURATIONS = {"timedelta", "timedelta64", "time"}
_DATES = {"date", "datetime", "datetime64", "period"}
# Digits with separators, a sign, a currency or a percent: 1.234,5 or (12) or $3 or 5 %.
_WRITTEN_NUMBER = r"[-+\u2212(]?[$€£]?\s*[-+]?[.,]?\d[\d.,'\u2019\s]*(?:[eE][-+]?\d+)?[%$€£)-]?"
_WRITTEN_DATE = (
    r"\d{1,4}([-/. ])(?:\d{1,2}|[A-Za-z]{3,9})\1\d{1,4}(?:[ T].*)?|[A-Za-z]{3,9} \d\d?, \d{4}"
)
UTC_OFFSET = r":\d\d.*?(Z|[-+]\d\d(?::?\d\d)?)$"
_CODE = r"0\d\d+"  # Two digits are more often a day or a month.


def kind_of(column: pd.Series) -> Kind:
    """The column's kind. Text that is mostly numbers or dates counts as those, not categories."""
    held = infer_dtype(column)
    if held == "categorical":
        return "category"
    if held in _NUMBERS | _DURATIONS:
        return "number"
    if held in _DATES:
        return "date"
    text = _text(column).dropna()
    if text.str.fullmatch(_CODE).any() and text.str.isalnum().all():
        return "category"  # Leading zeros mark codes, such as postcodes.
    distinct = text.drop_duplicates().astype(object)
    if distinct.str.fullmatch(_WRITTEN_DATE).mean() > 0.5:
        return "date"
    if distinct.str.fullmatch(_WRITTEN_NUMBER).mean() > 0.5 or _truth(distinct).notna().all():
        return "number"
    return "category"


def as_numbers(column: pd.Series) -> NDArray[np.float64]:
    """`[n]`, NaN where missing. Booleans count as 0 and 1, durations and times in seconds."""
    if not is_numeric_dtype(column):
        held = infer_dtype(column)
        if held in _DURATIONS:
            column = pd.to_timedelta(_text(column)).dt.total_seconds()
        elif held not in _NUMBERS:
            text = _text(column)
            column = pd.to_numeric(text, errors="coerce").astype(float).fillna(_truth(text))
            refuse_values(text, text.notna() & column.isna(), "a number")
    if column.dtype.kind == "c":
        raise ValueError(f"column {column.name!r} holds complex numbers")
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    refuse_values(column, np.isinf(values), "finite")
    return values


def as_matrix(table: pd.DataFrame) -> NDArray[np.float64]:
    """`as_numbers` of each column, `[n, columns]`."""
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(table.dtypes)):
        values = table.to_numpy(np.float64, copy=True)
        if not np.isinf(values).any():
            return values
    return np.column_stack([as_numbers(column) for _, column in table.items()])


def as_dates(column: pd.Series, zone: str | None) -> pd.Series:
    """Timestamps without a zone; those that had one, as the clock showed them in `zone`."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if column.dtype.kind == "M":
        return _on_clock(column, zone) if column.dt.tz else column
    text = _text(column)
    dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    refuse_values(text, text.notna() & dates.isna(), "a date such as 2024-12-31")
    has_zone = text.str.count(UTC_OFFSET).fillna(0) > 0
    return _on_clock(dates, zone).where(has_zone, dates.dt.tz_localize(None))


def as_labels(column: pd.Series) -> tuple[NDArray[np.intp], list[str]]:
    """Codes `[n]` into a list of labels. A missing value has the label ""."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    return codes, [_label(value) for value in values]


class UnreadableValueError(ValueError):
    """A value is not of its column's kind."""

    expected: str


def _on_clock(instants: pd.Series, zone: str | None) -> pd.Series:
    return instants.dt.tz_convert(zone or "UTC").dt.tz_localize(None)


def _label(value: Any) -> str:
    # One missing value turns a column of integers into floats; 3.0 must still be category 3.
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    text = "" if pd.isna(value) is True else unicodedata.normalize("NFC", str(value))
    return " ".join(text.split())


def _truth(text: pd.Series) -> pd.Series:
    return text.str.lower().map({"true": 1.0, "false": 0.0}).astype(float)


def _text(column: pd.Series) -> pd.Series:
    return column.astype("string").str.strip().replace({"": pd.NA})


def refuse_values(column: pd.Series, bad: Any, expected: str) -> None:
    """Raise if any of `bad` `[n]` is set, quoting the first such value."""
    if len(rows := np.flatnonzero(bad)):
        error = UnreadableValueError(
            f"column {column.name!r} holds {str(column.iloc[rows[0]])!r}, which is not "
            f"{expected} ({len(rows)} of {len(column)} values fail)"
        )
        error.expected = expected
        raise error
