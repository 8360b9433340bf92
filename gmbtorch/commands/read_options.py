"""Define the `--read.*` options, which control how the commands read a data file."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

from gmbtorch.utils.checks import check_integer

# An `IsText` function takes a column name and returns True if the column must stay text.
IsText = Callable[[str], bool]


@dataclass
class ReadOptions:
    """How to read the data file.

    Args:
        encoding: A text file's encoding, such as cp1252 or utf-16.
        delimiter: The field separator; detected by default.
        decimal: The decimal mark, "." or ",". By default a dot, unless that is ambiguous.
        thousands: The thousands separator, if numbers have one.
        date_format: How dates are written, such as %d/%m/%Y; detected where unambiguous.
        missing: What marks a missing number or date, besides an empty cell.
        skip: How many lines precede the header; detected by default.
        header: Whether the first row names the columns. If not, they are column1, column2, ...
        pad_short_rows: Take the cells that a short row lacks as missing.
        sheet: A workbook's sheet, by name or by its number from 0; the first by default.
    """

    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    date_format: str | None = None
    missing: list[str] = field(
        default_factory=lambda: ["NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]
    )
    skip: int | None = None
    header: bool = True
    pad_short_rows: bool = False
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.delimiter == "\\t":  # A shell passes \t as a backslash and a letter.
            self.delimiter = "\t"
        if self.delimiter is not None and len(self.delimiter) != 1:
            raise ValueError(f"--read.delimiter must be one character, got {self.delimiter!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--read.decimal must be . or , but got {self.decimal!r}")
        if self.thousands and self.thousands == self.decimal:
            raise ValueError(f"--read.decimal and --read.thousands are both {self.decimal!r}")
        check_integer("--read.skip", self.skip, least=0, also=[None])

    @property
    def decimal_mark(self) -> str | None:
        """Return a comma if dots separate thousands, and otherwise the `decimal` option."""
        return "," if self.thousands == "." else self.decimal

    def changed(self) -> dict[str, Any]:
        """Return the options that differ from their defaults."""
        defaults = asdict(ReadOptions())
        return {name: value for name, value in asdict(self).items() if value != defaults[name]}

    def missing_numbers(self) -> list[float]:
        """Return the numeric entries of `missing` as floats, so that -200 also matches -200.0."""
        numbers = pd.to_numeric(pd.Series(self.missing, dtype=str).str.replace(",", "."), "coerce")
        return numbers.dropna().astype(float).tolist()
