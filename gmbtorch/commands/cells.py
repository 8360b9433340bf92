"""Turn cells of text into numbers and dates, where there is only one way to read them."""

import re
import warnings
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype
from pandas.tseries.api import guess_datetime_format

from gmbtorch.commands.read_options import IsText, ReadOptions
from gmbtorch.data.table.columns import UTC_OFFSET, as_text, kind_of, parse_numbers, refuse_values

_TIME_OF_DAY = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
_DAY_OR_MONTH = r"(?:0?[1-9]|[12]\d|3[01])"
_SHORT_DATE = rf"{_DAY_OR_MONTH}[-/. ]{_DAY_OR_MONTH}[-/. ]\d\d(?:[ T].*)?"
_THOUSANDS_OR_DECIMALS = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
_FIRST_CELLS = 20


class _PlainNumbers(NamedTuple):
    """A column as text and as numbers, both null where it is missing."""

    cells: pa.Array
    values: pa.Array


@dataclass
class _Dots:
    """What a column's numbers say about their dots: 1.250 could also be a whole number.

    Attributes:
        unclear: A number with a dot, as an example.
        has_decimals: Whether some dot can only be a decimal point, as in 0.5.
        has_whole: Whether some number has no dot.
        has_final_zero: Whether some number with a dot ends in a zero.
    """

    unclear: str | None = None
    has_decimals: bool = False
    has_whole: bool = False
    has_final_zero: bool = False

    def observe(self, cells: pa.Array) -> None:
        if self.has_decimals:
            return
        dotted = cells.filter(pc.match_substring(cells, "."))
        is_unclear = pc.match_substring_regex(dotted, _THOUSANDS_OR_DECIMALS)
        self.has_decimals = not pc.all(is_unclear, min_count=0).as_py()
        if not self.has_decimals:
            self.has_whole |= _any_match(cells, r"^[-+]?[1-9]\d*$")
        if len(dotted):
            self.unclear = self.unclear or dotted[0].as_py()
            self.has_final_zero |= _any_match(dotted, "0$")


class CellParser:
    """Reads a file's columns. A late row can settle a format, so `observe` sees all rows first.

    Args:
        is_text: Whether a column, by its name, stays as it is written.
        delimiter: The file's separator, if it has one.
    """

    def __init__(self, options: ReadOptions, is_text: IsText, delimiter: str | None) -> None:
        self.options, self.is_text, self.delimiter = options, is_text, delimiter
        self._missing = pa.array(["", *options.missing], pa.large_string())
        self._not_plain = _not_plain_pattern(options)
        self._dots = defaultdict[str, _Dots](_Dots)
        self._date_formats: dict[str, list[str]] = {}
        self._unclear_dates: set[str] = set()

    def observe(self, table: pd.DataFrame) -> None:
        """Note how these rows write their numbers and dates."""
        for name, column in table.items():
            if self.is_text(name := str(name)):
                continue
            if plain := self._plain_numbers(column):
                self._dots[name].observe(plain.cells)
            elif (text := self._filled_text(column)) is not None:
                text = text.dropna()
                kind = kind_of(text)
                if kind == "number":
                    self._dots[name].observe(pa.array(text))
                if kind == "date" and self.options.date_format is None:
                    self._observe_dates(name, text.drop_duplicates())

    def refuse_ambiguity(self) -> None:
        """Raise if all the rows together still leave two ways to read a column."""
        for name in sorted(self._unclear_dates):
            if len(self._date_formats[name]) != 1:
                raise ValueError(
                    f"the dates in column {name!r} can be read in more than one order: "
                    "set --read.date_format, such as %d/%m/%Y or %m/%d/%y"
                )
        if self.options.decimal or self.options.thousands:
            return
        # Semicolons go with decimal commas. And a program that writes 950 would write 1.25.
        may_be_european = self.delimiter == ";" and not any(
            dots.has_decimals for dots in self._dots.values()
        )
        for name, dots in self._dots.items():
            is_inconsistent = dots.has_whole and dots.has_final_zero
            if dots.unclear and not dots.has_decimals and (may_be_european or is_inconsistent):
                raise ValueError(
                    f"column {name!r} holds {dots.unclear}, whose dot is ambiguous: set "
                    "--read.thousands . if it separates thousands, or else --read.decimal ."
                )

    def parse(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table with numbers and dates as such. In text, NA stays: it may be Namibia."""
        columns = {}
        for name, column in table.items():
            columns[name] = column if self.is_text(str(name)) else self._parse_column(column)
            if isinstance(columns[name].dtype, pd.StringDtype):
                columns[name] = columns[name].mask(columns[name] == "")
        return pd.DataFrame(columns)

    def _plain_numbers(self, column: pd.Series) -> _PlainNumbers | None:
        """The quick way for most columns: None unless all the cells are like -1.5, or missing."""
        if not isinstance(column.dtype, pd.StringDtype):
            return None
        cells = pa.array(column)
        cells = pc.if_else(pc.is_in(cells, self._missing), None, cells)
        if _any_match(cells, self._not_plain):
            return None
        for kind in (pa.int64(), pa.float64()):
            with suppress(pa.ArrowInvalid):
                cells[:_FIRST_CELLS].cast(kind)  # A failure is slow on many cells.
                return _PlainNumbers(cells, cells.cast(kind))
        return None

    def _filled_text(self, column: pd.Series) -> pd.Series | None:
        """The cells, with markers of missing values left out; None if they are not text."""
        filled = column.mask(as_text(column).isin(self.options.missing))
        is_text = infer_dtype(filled) in ("string", "mixed", "mixed-integer")
        return as_text(filled) if is_text else None

    def _parse_column(self, column: pd.Series) -> pd.Series:
        if plain := self._plain_numbers(column):
            return pd.Series(plain.values.to_numpy(zero_copy_only=False), column.index)
        if (text := self._filled_text(column)) is None:  # A workbook's numbers or dates.
            return column.mask(as_text(column).isin(self.options.missing)).infer_objects()
        kind = kind_of(text)
        if kind == "date" or self._has_date_format(text.dropna()):
            return self._parse_dates(text)
        if kind == "number":
            return self._parse_numbers(text)
        if text.dropna().str.fullmatch(_TIME_OF_DAY).all():
            return pd.to_timedelta(text.where(text.str.count(":") == 2, text + ":00"))
        return column

    def _parse_numbers(self, text: pd.Series) -> pd.Series:
        if text.notna().any() and text.dropna().str.lower().isin(["true", "false"]).all():
            return (text.str.lower() == "true").astype("boolean" if text.hasnans else bool)
        plain, decimal_mark = text, self.options.decimal_mark or "."
        if thousands := self.options.thousands:
            mark = "[ \u00a0\u202f]" if thousands.isspace() else re.escape(thousands)
            whole = rf"[-+]?\d{{1,3}}(?:{mark}\d\d\d?)*{mark}\d\d\d"
            is_grouped = text.str.fullmatch(rf"{whole}(?:[{decimal_mark}]\d*)?", na=False)
            plain = text.mask(is_grouped, text.str.replace(mark, "", regex=True))
        if decimal_mark == ",":  # A dot that is left could be a decimal mark, or for thousands.
            refuse_values(text, plain.str.contains(".", regex=False, na=False), "a number")
            plain = plain.str.replace(",", ".")
        numbers = parse_numbers(plain)
        refuse_values(text, text.notna() & numbers.isna(), "a number")
        is_whole = plain.str.fullmatch(r"-?\d{1,18}", na=False).all()
        return plain.astype("int64[pyarrow]").astype("int64") if is_whole else numbers

    def _has_date_format(self, text: pd.Series) -> bool:
        """Whether a column that looks like numbers or names, as Jan-24 does, is in the format."""
        if not self.options.date_format or text.empty:
            return False
        sample = text.head(_FIRST_CELLS)
        dates = _to_dates(sample, self.options.date_format)
        if sample.str.isdigit().all():  # With fields that are too short, any number could match.
            return bool((dates.dt.strftime(self.options.date_format) == sample).fillna(False).all())
        return bool(dates.notna().all())

    def _parse_dates(self, text: pd.Series) -> pd.Series:
        """Timestamps; or else the text, for the model to read its offsets or name a bad value."""
        formats = self._date_formats.get(str(text.name), [])
        if pattern := self.options.date_format or next(iter(formats), None):
            dates = _to_dates(text, pattern)
            if dates.notna().sum() == text.notna().sum():
                return dates
            if dates.notna().any():
                refuse_values(text, text.notna() & dates.isna(), f"a date in the format {pattern}")
        if text.str.count(UTC_OFFSET).any():
            return text
        dates = _to_dates(text, "ISO8601")
        return dates if dates.notna().sum() == text.notna().sum() else text

    def _observe_dates(self, name: str, text: pd.Series) -> None:
        """Keep the formats that fit all the column's dates, and note if they disagree."""
        if text.empty:
            return
        if name not in self._date_formats:
            self._date_formats[name] = _guess_formats(text.head(_FIRST_CELLS))
        readings = {pattern: _to_dates(text, pattern) for pattern in self._date_formats[name]}
        fitting = {pattern: dates for pattern, dates in readings.items() if not dates.hasnans}
        self._date_formats[name] = list(fitting)
        if text.str.fullmatch(_SHORT_DATE).all():
            self._date_formats[name] = []
            self._unclear_dates.add(name)
        if any(not one.equals(other) for one, other in pairwise(fitting.values())):
            self._unclear_dates.add(name)


def _not_plain_pattern(options: ReadOptions) -> str:
    """Matches cells that Arrow could read as numbers, but that may mean something else."""
    patterns = [r"^0\w"]  # A code.
    if options.decimal_mark == ",":
        patterns.append(r"\.")  # Thousands.
    if options.date_format:
        patterns.append(r"^\d{4,}$")  # A date.
    return "|".join(patterns)


def _any_match(cells: pa.Array, pattern: str) -> bool:
    return pc.any(pc.match_substring_regex(cells, pattern), min_count=0).as_py()


def _guess_formats(text: pd.Series) -> list[str]:
    """What pandas makes of these dates, with the day or the month first. ISO needs no format."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # That it ignored `dayfirst`.
        guesses = {
            guess_datetime_format(date, dayfirst=dayfirst)
            for date in text
            for dayfirst in (False, not re.match(r"\d{4}", date))
        }
    return sorted(guess for guess in guesses if guess and not guess.startswith("%Y-%m"))


def _to_dates(text: pd.Series, pattern: str) -> pd.Series:
    has_zone = "%z" in pattern.lower()
    return pd.to_datetime(text, format=pattern, errors="coerce", utc=has_zone)
