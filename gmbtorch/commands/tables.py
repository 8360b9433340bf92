"""The one place where the commands read and write tables."""

import glob
import gzip
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
from pandas.api.types import infer_dtype

from gmbtorch.commands.datasets import DATASETS
from gmbtorch.model.columns import kind_of, refuse_values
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
    if path.suffix.lower() in (".xls", ".ods"):
        raise ValueError(f"cannot read {path.suffix} workbooks: save {source} as xlsx or CSV")
    readers = {".xlsx": _read_workbook, ".parquet": _read_parquet}
    try:
        table = readers.get(path.suffix.lower(), _read_text)(path, options, is_text)
    except UnicodeError as error:
        raise ValueError(
            f"{source} is not {options.encoding} text: set --read.encoding, "
            "such as cp1252 or utf-16"
        ) from error
    except (duckdb.Error, zipfile.BadZipFile, EOFError, LookupError) as error:
        if "CSV parsing dialect" in str(error):
            raise _uneven_rows(path) from error
        cause = " ".join(str(error).partition("\n\n")[0].partition("Possible")[0].split())
        raise ValueError(f"cannot read {source}: {cause}") from error
    if markers := options.missing_numbers():
        table = table.mask(table.isin(markers))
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


def require_columns(table: pd.DataFrame, names: list[str], source: str, option: str = "") -> None:
    if missing := [name for name in names if name not in table.columns]:
        found = ", ".join(map(repr, table.columns[:12])) + (", ..." if table.shape[1] > 12 else "")
        raise ValueError(
            f"{source} has no column {', '.join(map(repr, missing[:12]))}; it has {found}. "
            f"{option and f'Set {option}. '}If those are not its columns, set --read.skip to "
            "the number of lines above the header, or --read.delimiter"
        )


def _uneven_rows(path: Path) -> ValueError:
    return ValueError(
        f"the rows of {path} differ in their number of fields: remove any notes below the data, "
        "or set --read.pad_short_rows true if short rows only lack their last cells"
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
    layout = {
        "header": True,
        "sample_size": -1,
        "comment": "",  # Or a row that starts with # would vanish.
        "delim": options.delimiter,
        "skip": options.skip,
        "null_padding": options.pad_short_rows,
    }
    spelling = {
        "decimal_separator": options.decimal,
        "thousands": options.thousands,
        "dateformat": options.date_format,
        "timestampformat": options.date_format,
        "nullstr": ["", *options.missing],
    }
    with _as_utf8(path, options.encoding) as file, _connect() as connection:

        def read(columns: str, **settings: Any) -> pd.DataFrame:
            given = {name: value for name, value in settings.items() if value is not None}
            arguments = "".join(f", {name} = ${name}" for name in given)
            query = f"SELECT {columns} FROM read_csv($file{arguments})"
            return connection.execute(query, {"file": file, **given}).df()

        table = read("*", **layout, **spelling)
        if table.shape[1] == 1 and re.search("[,;\t|]", table.columns[0]):
            raise _uneven_rows(path)
        # All but the numbers are read again as written: in text, NA may be Namibia.
        positions = {
            name: f"#{position}"
            for position, (name, column) in enumerate(table.items(), start=1)
            if column.dtype.kind not in "iuf" or is_text(str(name).strip())
        }
        written = read(", ".join(positions.values()) or "#1", **layout, all_varchar=True)
    for name in positions:
        if is_text(str(name).strip()) or not _is_parsed(table[name], written[name], options):
            table[name] = written[name]
    return table


@contextmanager
def _as_utf8(path: Path, encoding: str) -> Iterator[str]:
    """A plain UTF-8 copy, since DuckDB knows few encodings and trips on a line of spaces."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with tempfile.TemporaryDirectory() as folder, opener(path, "rt", encoding=encoding) as text:
        copy = Path(folder, "table.csv")
        with copy.open("w", encoding="utf-8") as file:
            file.writelines(line if line.strip(" \n") else "\n" for line in text)
        yield str(copy)


def _is_parsed(parsed: pd.Series, written: pd.Series, options: ReadOptions) -> bool:
    """Whether to keep the column as DuckDB parsed it. Raises where DuckDB had to guess."""
    if parsed.dtype.kind == "M":
        year = written.str.extract(r"^\s*\d\d?[-/. ]\d\d?[-/. ](\d+)", expand=False).dropna()
        dates = parsed.dropna().dt
        swappable = (dates.day <= 12).all() and (dates.day != dates.month).any()
        if len(year) and (swappable or year.str.len().min() < 4) and not options.date_format:
            raise ValueError(
                f"the dates in column {parsed.name!r} can be read in more than one order: "
                "set --read.date_format, such as %d/%m/%Y or %m/%d/%y"
            )
        # Offsets stay as they are written, since DuckDB would turn them all to UTC.
        return dates.tz is None or options.date_format is not None
    if kind_of(written.mask(parsed.isna())) == "category":
        return infer_dtype(parsed) == "time"
    if options.decimal == ",":  # Then a dot could be either a decimal mark or for thousands.
        refuse_values(written, parsed.notna() & written.str.contains(".", regex=False), "a number")
    return True
