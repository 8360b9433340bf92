"""What a table's column holds, and its values in that form."""

import re
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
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
_PLAIN_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity))"
# A number with a unit: 12.3 kg or 5km/h. With the unit first it needs decimals, as in EUR 12.50,
# since "Store 12" is a name.
_QUANTITY = r"[-+]?\d[\d.,\s]*([^\d.,\s]\D{0,11}[23]?)|([^\d\s]{1,4})\s?-?\d[\d.,\s]*[.,]\d\d+"
_MAX_QUANTITY_LEVELS = 20  # So few, as in "36 months" and "60 months", work well as categories.
_MAX_UNITS = 5
_ZERO_PADDED = r"0\d\d+"  # Two digits are more often a day or a month.
_SAMPLED_VALUES = 5000


def kind_of(column: pd.Series) -> Kind:
    """The column's kind. Text that is mostly numbers or dates counts as those, not categories."""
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
    distinct = text.drop_duplicates().astype(object)  # Arrow's patterns lack backreferences.
    if distinct.str.fullmatch(_WRITTEN_DATE).mean() > 0.5:
        return "date"
    if distinct.str.fullmatch(_WRITTEN_NUMBER).mean() > 0.5 or _truth(distinct).notna().all():
        return "number"
    return "number" if _are_quantities(distinct) else "category"


def _are_codes(text: pd.Series) -> bool:
    """Leading zeros mark codes, such as postcodes. A stray one among many numbers does not."""
    padded = text.str.fullmatch(_ZERO_PADDED)
    if not padded.any() or not text.str.isalnum().all():
        return False
    has_one_width = text.str.len().nunique() == 1
    return bool(padded.mean() >= (0.02 if has_one_width else 0.1))


def _are_quantities(distinct: pd.Series) -> bool:
    if len(distinct) <= _MAX_QUANTITY_LEVELS:
        return False
    parts = distinct.str.extract(f"^(?:{_QUANTITY})$")
    units = parts[0].fillna(parts[1])
    return units.notna().mean() > 0.5 and units.nunique() <= _MAX_UNITS


def as_numbers(column: pd.Series) -> NDArray[np.float64]:
    """`[n]`, NaN where missing. Booleans count as 0 and 1, durations and times in seconds."""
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
    """Floats from `text` such as -1.5e3, exactly rounded. Any other text gives NaN."""
    plain = text.where(text.str.fullmatch(_PLAIN_NUMBER, na=False))
    return plain.astype("float64[pyarrow]").astype(np.float64)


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
    text = as_text(column)
    dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    refuse_values(text, text.notna() & dates.isna(), "a date such as 2024-12-31")
    has_zone = text.str.count(UTC_OFFSET).fillna(0) > 0
    return _on_clock(dates, zone).where(has_zone, dates.dt.tz_localize(None))


def as_text(column: pd.Series) -> pd.Series:
    """Strings without outer spaces. A blank one is missing."""
    text = column.astype("string[pyarrow]").str.strip()
    return text.mask(text == "")


def is_blank(table: pd.DataFrame) -> NDArray[np.bool_]:
    """`[n, columns]`: which cells are missing, or hold nothing but spaces."""
    blank = table.isna().to_numpy(bool, copy=True)
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            blank[:, position] = as_text(table.iloc[:, position]).isna()
    return blank


def without_arrow_types(table: pd.DataFrame) -> pd.DataFrame:
    """The table, with pandas' usual types in place of those that Arrow backs."""
    backed = [name for name, dtype in table.dtypes.items() if isinstance(dtype, pd.ArrowDtype)]
    if backed:
        table = table.copy(deep=False)
    for name in backed:
        table[name] = pa.array(table[name]).to_pandas().array
    return table


def zone_offset(zone: Any) -> str:
    """The zone's offset from UTC in January, such as "+01:00"."""
    return pd.Timestamp("2000-01-01", tz=zone).isoformat()[-6:]


def zone_name(zone: Any) -> str:
    """A name that pandas reads back as this time zone, or "" if it has none."""
    if zone.utcoffset(None) is not None:  # Its offset never changes.
        return zone_offset(zone)
    # The standard library and pytz print the name, and dateutil the path of the zone's file.
    name = re.fullmatch(r"(?:tzfile\(.*zoneinfo/)?([-+/\w]+)(?:'\))?", str(zone))
    return name[1] if name else ""


class UnreadableValueError(ValueError):
    """A value is not of its column's kind."""

    expected: str


def _on_clock(instants: pd.Series, zone: str | None) -> pd.Series:
    return instants.dt.tz_convert(zone or "UTC").dt.tz_localize(None)


def _truth(text: pd.Series) -> pd.Series:
    return text.str.lower().map({"true": 1.0, "false": 0.0}).astype(float)


def refuse_values(column: pd.Series, bad: Any, expected: str) -> None:
    """Raise if any of `bad` `[n]` is set, quoting the first such value."""
    if len(rows := np.flatnonzero(bad)):
        error = UnreadableValueError(
            f"column {column.name!r} holds {str(column.iloc[rows[0]])!r}, which is not "
            f"{expected} ({len(rows)} of {len(column)} values fail)"
        )
        error.expected = expected
        raise error
