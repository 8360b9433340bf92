"""Convert text cells to numbers and dates, and raise an error if their format is ambiguous."""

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
# A date such as 01/02/03 has a two-digit year, so the order of its fields is ambiguous.
_SHORT_DATE = rf"{_DAY_OR_MONTH}[-/. ]{_DAY_OR_MONTH}[-/. ]\d\d(?:[ T].*)?"
_THOUSANDS_OR_DECIMALS = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
# Formats are guessed or tried on this many cells before the whole column is converted.
_FIRST_CELLS = 20


class _PlainNumbers(NamedTuple):
    """Hold a numeric column both as text and as numbers. Missing cells are null in both."""

    cells: pa.Array
    values: pa.Array


@dataclass
class _Dots:
    """Collect evidence on whether a column's dots are decimal points or thousands separators.

    For example, 1.250 could mean either 1.25 or 1250.

    Attributes:
        unclear: The first number seen with a dot, which the error message quotes.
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
    """Convert the columns of a file from text to numbers and dates.

    A row late in the file can decide a format. So pass all rows to `observe` and call
    `refuse_ambiguity` before calling `parse`.

    Args:
        options: The user's settings for number formats, date formats and missing values.
        is_text: A function that takes a column name and returns True to leave the column as text.
        delimiter: The file's field separator, or None for a workbook.
    """

    def __init__(self, options: ReadOptions, is_text: IsText, delimiter: str | None) -> None:
        self.options, self.is_text, self.delimiter = options, is_text, delimiter
        self._missing = pa.array(["", *options.missing], pa.large_string())
        self._not_plain = _not_plain_pattern(options)
        self._dots = defaultdict[str, _Dots](_Dots)
        self._date_formats: dict[str, list[str]] = {}
        self._unclear_dates: set[str] = set()

    def observe(self, table: pd.DataFrame) -> None:
        """Record which number and date formats the rows of `table` use."""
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
        """Raise if a column's date or number format is still ambiguous after all observed rows."""
        for name in sorted(self._unclear_dates):
            if len(self._date_formats[name]) != 1:
                raise ValueError(
                    f"the dates in column {name!r} can be read in more than one order: "
                    "set --read.date_format, such as %d/%m/%Y or %m/%d/%y"
                )
        if self.options.decimal or self.options.thousands:
            return
        # Two signs suggest that a dot separates thousands: a semicolon delimiter, which usually
        # goes with decimal commas; and 1.250 next to 950, because a program that drops trailing
        # zeros would have written 1.25.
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
        """Return the table with its numeric and date columns converted from text.

        Text columns keep missing-value markers such as NA, which may be the code for Namibia.
        """
        columns = {}
        for name, column in table.items():
            columns[name] = column if self.is_text(str(name)) else self._parse_column(column)
            if isinstance(columns[name].dtype, pd.StringDtype):
                columns[name] = columns[name].mask(columns[name] == "")
        return pd.DataFrame(columns)

    def _plain_numbers(self, column: pd.Series) -> _PlainNumbers | None:
        """Convert a text column quickly if every cell is missing or a plain number such as -1.5.

        Return None for any other column.
        """
        if not isinstance(column.dtype, pd.StringDtype):
            return None
        cells = pa.array(column)
        cells = pc.if_else(pc.is_in(cells, self._missing), None, cells)
        if _any_match(cells, self._not_plain):
            return None
        for kind in (pa.int64(), pa.float64()):
            with suppress(pa.ArrowInvalid):
                cells[:_FIRST_CELLS].cast(kind)  # A failing cast is slow, so try a few first.
                return _PlainNumbers(cells, cells.cast(kind))
        return None

    def _filled_text(self, column: pd.Series) -> pd.Series | None:
        """Return the cells as text with missing-value markers masked, or None if not text."""
        filled = column.mask(as_text(column).isin(self.options.missing))
        is_text = infer_dtype(filled) in ("string", "mixed", "mixed-integer")
        return as_text(filled) if is_text else None

    def _parse_column(self, column: pd.Series) -> pd.Series:
        if plain := self._plain_numbers(column):
            return pd.Series(plain.values.to_numpy(zero_copy_only=False), column.index)
        if (text := self._filled_text(column)) is None:  # A workbook has already typed the cells.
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
        # A remaining dot could be a decimal point or a thousands separator, so it is an error.
        if decimal_mark == ",":
            refuse_values(text, plain.str.contains(".", regex=False, na=False), "a number")
            plain = plain.str.replace(",", ".")
        numbers = parse_numbers(plain)
        refuse_values(text, text.notna() & numbers.isna(), "a number")
        is_whole = plain.str.fullmatch(r"-?\d{1,18}", na=False).all()
        return plain.astype("int64[pyarrow]").astype("int64") if is_whole else numbers

    def _has_date_format(self, text: pd.Series) -> bool:
        """Return whether the first cells match the user's `date_format`.

        This check finds dates that look like numbers or names, such as Jan-24.
        """
        if not self.options.date_format or text.empty:
            return False
        sample = text.head(_FIRST_CELLS)
        dates = _to_dates(sample, self.options.date_format)
        # pandas accepts unpadded fields, so almost any number would parse. Require a round trip.
        if sample.str.isdigit().all():
            return bool((dates.dt.strftime(self.options.date_format) == sample).fillna(False).all())
        return bool(dates.notna().all())

    def _parse_dates(self, text: pd.Series) -> pd.Series:
        """Return the column as timestamps, or as text if the model has to handle it.

        The model reads UTC offsets itself, and reports values that are not dates. This method
        raises only if a given or detected format fits some of the values but not all.
        """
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
        """Keep the formats that fit every date so far, and record whether they are ambiguous."""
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
    """Return a regex for cells that Arrow could read as numbers but may mean something else."""
    patterns = [r"^0\w"]  # A leading zero suggests a code.
    if options.decimal_mark == ",":
        patterns.append(r"\.")  # The dot may separate thousands.
    if options.date_format:
        patterns.append(r"^\d{4,}$")  # The digits may be a date.
    return "|".join(patterns)


def _any_match(cells: pa.Array, pattern: str) -> bool:
    return pc.any(pc.match_substring_regex(cells, pattern), min_count=0).as_py()


def _guess_formats(text: pd.Series) -> list[str]:
    """Return the day-first and month-first formats that pandas guesses for the dates in `text`.

    ISO formats are left out, because ISO dates are parsed without an explicit format.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # pandas warns when it ignores `dayfirst`.
        guesses = {
            guess_datetime_format(date, dayfirst=dayfirst)
            for date in text
            for dayfirst in (False, not re.match(r"\d{4}", date))
        }
    return sorted(guess for guess in guesses if guess and not guess.startswith("%Y-%m"))


def _to_dates(text: pd.Series, pattern: str) -> pd.Series:
    has_zone = "%z" in pattern.lower()
    return pd.to_datetime(text, format=pattern, errors="coerce", utc=has_zone)
