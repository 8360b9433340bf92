"""The one place where the commands read and write tables."""

import glob
import gzip
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

from gmbtorch.commands.datasets import DATASETS
from gmbtorch.model.columns import kind_of
from gmbtorch.model.storage import replacing

# What a spreadsheet would run as a formula, unless it is a plain number.
_FORMULA = re.compile(r"(?![-+]?\d*\.?\d+$)[-+=@\t\r]")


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
    sheet: int | str = 0


def read_table(source: str, options: ReadOptions, is_text: Callable[[str], bool]) -> pd.DataFrame:
    """A built-in table, or a CSV, TSV, gzip, Parquet or xlsx file with a header.

    Columns whose name passes `is_text` stay as they are written.
    """
    if source in DATASETS:
        return DATASETS[source]()
    path = Path(source).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"{source} is not a file, nor one of {list(DATASETS)}")
    if path.stat().st_size == 0:
        raise ValueError(f"{source} is empty")
    readers = {".xlsx": _read_workbook, ".parquet": _read_parquet}
    try:
        table = readers.get(path.suffix.lower(), _read_text)(path, options, is_text)
    except UnicodeError as error:
        raise ValueError(
            f"{source} is not {options.encoding} text: set --read.encoding, "
            "such as cp1252 or utf-16"
        ) from error
    except (duckdb.Error, zipfile.BadZipFile, EOFError, LookupError) as error:
        cause = " ".join(str(error).partition("\n\n")[0].partition("Possible")[0].split())
        raise ValueError(f"cannot read {source}: {cause}") from error
    # Spreadsheets save empty rows below the data.
    last = table.replace("", None).last_valid_index()
    if last is None:
        raise ValueError(f"{source} has no rows")
    return table.loc[:last].rename(columns=lambda name: str(name).strip())


def write_table(table: pd.DataFrame, path: Path) -> None:
    """A CSV file, in which text that looks like a formula is marked as text."""
    table = table.rename(columns=_as_text)
    for position, (_, column) in enumerate(table.items()):
        if column.dtype.kind == "O":
            table.isetitem(position, column.map(_as_text).array)
    with replacing(path) as scratch:
        table.to_csv(scratch, index=False)


def require_columns(table: pd.DataFrame, names: list[str], source: str) -> None:
    if missing := [name for name in names if name not in table.columns]:
        found = ", ".join(map(repr, table.columns[:12])) + (", ..." if table.shape[1] > 12 else "")
        raise ValueError(
            f"{source} has no column {', '.join(map(repr, missing[:12]))}; it has {found}. "
            "If those are not its columns, set --read.skip or --read.delimiter"
        )


def _as_text(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _connect() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    return connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")


def _read_parquet(path: Path, *_: Any) -> pd.DataFrame:
    with _connect() as connection:
        return connection.read_parquet(glob.escape(str(path)), hive_partitioning=False).df()


def _read_workbook(
    path: Path, options: ReadOptions, is_text: Callable[[str], bool]
) -> pd.DataFrame:
    table = pd.read_excel(
        path,
        options.sheet,
        skiprows=options.skip,
        dtype=object,
        na_values="",
        keep_default_na=False,
    )
    for name, column in table.items():
        cleaned = column.mask(column.astype(str).isin(options.missing))
        if not is_text(str(name).strip()) and kind_of(cleaned) != "category":
            table[name] = cleaned.infer_objects()
    return table


def _read_text(path: Path, options: ReadOptions, is_text: Callable[[str], bool]) -> pd.DataFrame:
    settings: dict[str, Any] = {
        "header": True,
        "sample_size": -1,
        "comment": "",  # Or a row that starts with # would vanish.
        "delim": options.delimiter,
        "decimal_separator": options.decimal,
        "thousands": options.thousands,
        "dateformat": options.date_format,
        "timestampformat": options.date_format,
        "nullstr": ["", *options.missing],
        "skip": options.skip,
    }
    settings = {name: value for name, value in settings.items() if value is not None}
    with tempfile.TemporaryDirectory() as folder, _connect() as connection:
        # DuckDB knows few encodings, so Python's codecs give it UTF-8.
        utf8 = Path(folder, "table.csv")
        opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
        with (
            opener(path, "rt", encoding=options.encoding) as text,
            utf8.open("w", encoding="utf-8") as copy,
        ):
            shutil.copyfileobj(text, copy)

        def call(function: str, **extra: Any) -> pd.DataFrame:
            named = settings | extra
            arguments = "".join(f", {name} = ${name}" for name in named)
            return connection.execute(
                f"FROM {function}($file{arguments})", {"file": str(utf8), **named}
            ).df()

        sniffed = call("sniff_csv").iloc[0]
        types = {
            column["name"]: "VARCHAR" if is_text(column["name"].strip()) else column["type"]
            for column in sniffed["Columns"]
        }
        # A missing marker is for numbers and dates: in text, NA may be Namibia.
        texts = [name for name, held in types.items() if held == "VARCHAR"]
        table = call("read_csv", types=types, **({"force_not_null": texts} if texts else {}))
    for name, column in table.items():
        if not is_text(str(name).strip()):
            _refuse_ambiguity(column, options, sniffed)
    return table


def _refuse_ambiguity(column: pd.Series, options: ReadOptions, sniffed: pd.Series) -> None:
    """Stop where DuckDB had to guess the order of a date, or what a dot in a number means."""
    if column.dtype.kind == "M" and options.date_format is None:
        dates = column.dropna().dt
        for guess in sniffed[["DateFormat", "TimestampFormat"]].dropna():
            swappable = (dates.day <= 12).all() and (dates.day != dates.month).any()
            if "%y" in guess or (swappable and not guess.startswith("%Y")):
                raise ValueError(
                    f"the dates in column {column.name!r} can be read in more than one order: "
                    "set --read.date_format, such as %d/%m/%Y or %m/%d/%y"
                )
    if options.decimal == "," and column.dtype.kind == "O" and kind_of(column) == "number":
        dotted = column[column.str.contains(".", regex=False)]
        if len(dotted):
            raise ValueError(
                f"column {column.name!r} holds {dotted.iloc[0]!r}, but the decimal mark is a "
                "comma: set --read.thousands ."
            )
