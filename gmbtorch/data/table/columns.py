"""Detect whether a column holds numbers, categories or dates, and convert its values."""

import re
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api.types import infer_dtype, is_numeric_dtype

Kind = Literal["number", "category", "date"]

# These three sets group the type names that `infer_dtype` returns.
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_DURATIONS = {"timedelta", "timedelta64", "time"}
_DATES = {"date", "datetime", "datetime64", "period"}
# This matches digits with separators, a sign, a currency or a percent: 1.234,5, (12), $3, 5 %.
_WRITTEN_NUMBER = r"[-+\u2212(]?[$€£]?\s*[-+]?[.,]?\d[\d.,'\u2019\s]*(?:[eE][-+]?\d+)?[%$€£)-]?"
_WRITTEN_DATE = (
    r"\d{1,4}([-/. ])(?:\d{1,2}|[A-Za-z]{3,9})\1\d{1,4}(?:[ T].*)?|[A-Za-z]{3,9} \d\d?, \d{4}"
)
UTC_OFFSET = r":\d\d.*?(Z|[-+]\d\d(?::?\d\d)?)$"
_PLAIN_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity))"
# This matches a number with a unit, such as 12.3 kg or 5km/h. If the unit comes first, the number
# must have decimals, as in EUR 12.50, because "Store 12" is a name.
_QUANTITY = r"[-+]?\d[\d.,\s]*([^\d.,\s]\D{0,11}[23]?)|([^\d\s]{1,4})\s?-?\d[\d.,\s]*[.,]\d\d+"
# With at most this many distinct values, such as "36 months" and "60 months", numbers with units
# work well as categories.
_MAX_QUANTITY_LEVELS = 20
_MAX_UNITS = 5
# A code needs at least three digits, because 07 is more often a day or a month.
_ZERO_PADDED = r"0\d\d+"
_SAMPLED_VALUES = 5000


def kind_of(column: pd.Series) -> Kind:
    """Return whether the column holds numbers, categories or dates.

    Booleans and durations count as numbers. A text column counts as numbers or dates if most of
    its distinct values look like numbers or dates.
    """
    held = infer_dtype(column)
    if held == "categorical":
        return "category"
    if held in _NUMBERS | _DURATIONS:
        return "number"
    if held in _DATES:
        return "date"
    text = as_text(column).dropna()
    if len(text) > _SAMPLED_VALUES:
        text = text.sample(_SAMPLED_VALUES, random_state=0)
    if _are_codes(text):
        return "category"
    distinct = text.drop_duplicates().astype(object)  # Arrow's regexes lack backreferences.
    if distinct.str.fullmatch(_WRITTEN_DATE).mean() > 0.5:
        return "date"
    if distinct.str.fullmatch(_WRITTEN_NUMBER).mean() > 0.5 or _truth(distinct).notna().all():
        return "number"
    return "number" if _are_quantities(distinct) else "category"


def _are_codes(text: pd.Series) -> bool:
    """Return whether enough values have leading zeros to be codes, such as postcodes."""
    padded = text.str.fullmatch(_ZERO_PADDED)
    if not padded.any() or not text.str.isalnum().all():
        return False
    has_one_width = text.str.len().nunique() == 1
    return bool(padded.mean() >= (0.02 if has_one_width else 0.1))


def _are_quantities(distinct: pd.Series) -> bool:
    """Return whether there are many `distinct` values and most are numbers with a unit."""
    if len(distinct) <= _MAX_QUANTITY_LEVELS:
        return False
    parts = distinct.str.extract(f"^(?:{_QUANTITY})$")
    units = parts[0].fillna(parts[1])
    return units.notna().mean() > 0.5 and units.nunique() <= _MAX_UNITS


def as_numbers(column: pd.Series) -> NDArray[np.float64]:
    """Return the column as floats `[n]`, with NaN for missing values.

    Booleans become 0 and 1. Durations and times of day become seconds. An infinite, complex or
    unreadable value raises an error.
    """
    if not is_numeric_dtype(column):
        held = infer_dtype(column)
        if held in _DURATIONS:
            column = pd.to_timedelta(as_text(column)).dt.total_seconds()
        elif held not in _NUMBERS:
            text = as_text(column)
            column = parse_numbers(text).fillna(_truth(text))
            refuse_values(text, text.notna() & column.isna(), "a number")
    if column.dtype.kind == "c":
        raise ValueError(f"column {column.name!r} holds complex numbers")
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    refuse_values(column, np.isinf(values), "finite")
    return values


def parse_numbers(text: pd.Series) -> pd.Series:
    """Convert text such as -1.5e3 to correctly rounded floats. Any other text becomes NaN."""
    plain = text.where(text.str.fullmatch(_PLAIN_NUMBER, na=False))
    return plain.astype("float64[pyarrow]").astype(np.float64)


def as_matrix(table: pd.DataFrame) -> NDArray[np.float64]:
    """Return the table as floats `[n, columns]`, converting each column like `as_numbers`."""
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(table.dtypes)):
        values = table.to_numpy(np.float64, copy=True)
        if not np.isinf(values).any():
            return values
    return np.column_stack([as_numbers(column) for _, column in table.items()])


def as_dates(column: pd.Series, zone: str | None) -> pd.Series:
    """Return the column as timestamps without a time zone.

    Values that have a time zone or a UTC offset become local times in `zone`, or in UTC if `zone`
    is None.
    """
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if column.dtype.kind == "M":
        return _to_local_time(column, zone) if column.dt.tz else column
    text = as_text(column)
    dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    refuse_values(text, text.notna() & dates.isna(), "a date such as 2024-12-31")
    has_zone = text.str.count(UTC_OFFSET).fillna(0) > 0
    return _to_local_time(dates, zone).where(has_zone, dates.dt.tz_localize(None))


def as_text(column: pd.Series) -> pd.Series:
    """Return the column as stripped strings, in which blank strings become missing values."""
    text = column.astype("string[pyarrow]").str.strip()
    return text.mask(text == "")


def is_blank(table: pd.DataFrame) -> NDArray[np.bool_]:
    """Return a mask `[n, columns]` of the cells that are missing or hold only whitespace."""
    blank = table.isna().to_numpy(bool, copy=True)
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            blank[:, position] = as_text(table.iloc[:, position]).isna()
    return blank


def without_arrow_types(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with each `ArrowDtype` column converted to the usual pandas type."""
    backed = [name for name, dtype in table.dtypes.items() if isinstance(dtype, pd.ArrowDtype)]
    if backed:
        table = table.copy(deep=False)
    for name in backed:
        table[name] = pa.array(table[name]).to_pandas().array
    return table


def zone_offset(zone: Any) -> str:
    """Return the time zone's offset from UTC on 1 January 2000, such as "+01:00"."""
    return pd.Timestamp("2000-01-01", tz=zone).isoformat()[-6:]


def zone_name(zone: Any) -> str:
    """Return a name that pandas reads back as the same time zone, or "" if there is none."""
    if zone.utcoffset(None) is not None:  # The time zone has a fixed offset.
        return zone_offset(zone)
    # zoneinfo and pytz print the time zone's name, whereas dateutil prints the path of its file.
    name = re.fullmatch(r"(?:tzfile\(.*zoneinfo/)?([-+/\w]+)(?:'\))?", str(zone))
    return name[1] if name else ""


class UnreadableValueError(ValueError):
    """A value cannot be read as the type that its column requires.

    Attributes:
        expected: What the value should have been, such as "a number".
    """

    expected: str


def _to_local_time(instants: pd.Series, zone: str | None) -> pd.Series:
    """Convert timestamps to local time in `zone` (UTC if None), and drop the time zone."""
    return instants.dt.tz_convert(zone or "UTC").dt.tz_localize(None)


def _truth(text: pd.Series) -> pd.Series:
    """Convert "true" and "false", in any case, to 1 and 0. Any other text becomes NaN."""
    return text.str.lower().map({"true": 1.0, "false": 0.0}).astype(float)


def refuse_values(column: pd.Series, bad: Any, expected: str) -> None:
    """Raise `UnreadableValueError` if the mask `bad` `[n]` selects any value of the column.

    The message quotes the first such value and says that it is not `expected`, such as "a number".
    """
    if len(rows := np.flatnonzero(bad)):
        error = UnreadableValueError(
            f"column {column.name!r} holds {str(column.iloc[rows[0]])!r}, which is not "
            f"{expected} ({len(rows)} of {len(column)} values fail)"
        )
        error.expected = expected
        raise error
