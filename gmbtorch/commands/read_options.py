"""The options of the readers."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

IsText = Callable[[str], bool]


@dataclass
class ReadOptions:
    """How to read the data file.

    Args:
        encoding: A text file's encoding, such as cp1252 or utf-16.
        delimiter: The field separator; detected by default.
        decimal: The decimal mark, "." or ",".
        thousands: The thousands separator, if numbers have one.
        date_format: How dates are written, such as %d/%m/%Y; detected where unambiguous.
        missing: What marks a missing number or date, besides an empty cell.
        skip: How many lines precede the header; detected by default.
        pad_short_rows: Take the cells that a short row lacks as missing.
        sheet: A workbook's sheet, by name or number.
    """

    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    decimal: str = "."
    thousands: str | None = None
    date_format: str | None = None
    missing: list[str] = field(
        default_factory=lambda: ["NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]
    )
    skip: int | None = None
    pad_short_rows: bool = False
    sheet: int | str = 0

    def missing_numbers(self) -> list[float]:
        """The markers that are numbers, such as -200, which a file may also write as -200.0."""
        numbers = pd.to_numeric(pd.Series(self.missing, dtype=str).str.replace(",", "."), "coerce")
        return numbers.dropna().astype(float).tolist()
