"""The one place where the commands read and write tables."""

import glob
import gzip
import re
import sys
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from gmbtorch.commands.datasets import DATASETS
from gmbtorch.model.columns import kind_of, refuse_values
from gmbtorch.model.storage import replacing

# What a spreadsheet would run as a formula, unless it is a plain number.
_FORMULA = re.compile(r"(?![-+]?\d*\.?\d+$)[-+=@\t\r]")
_VECTOR_ROWS = 2048  # DuckDB fetches whole vectors.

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


def read_table(source: str, options: ReadOptions, is_text: IsText) -> pd.DataFrame:
    """A built-in table, or a CSV, TSV, gzip, Parquet or xlsx file with a header.

    Columns whose name passes `is_text` stay as they are written.
    """
    (table,) = read_chunks(source, options, is_text, n_rows=sys.maxsize)
    return table


def read_chunks(
    source: str, options: ReadOptions, is_text: IsText, n_rows: int
) -> Iterator[pd.DataFrame]:
    """`read_table`, about `n_rows` at a time. A workbook comes whole.

    Some faults only show at the end of the file, so keep no result until then.
    """
    blank: list[pd.DataFrame] = []
    empty = True
    for table in _raw_chunks(source, options, is_text, n_rows):
        if markers := options.missing_numbers():
            table = table.mask(table.isin(markers))
        table = table.rename(columns=lambda name: str(name).strip())
        # Spreadsheets save empty rows below the data.
        filled = np.flatnonzero((table.notna() & ~table.isin([""])).any(axis=1))
        end = filled[-1] + 1 if len(filled) else 0
        if end:
            yield from blank
            yield table[:end]
            blank, empty = [], False
        blank += [table[end:]] if end < len(table) else []
    if empty:
        raise ValueError(f"{source} has no rows")


def _raw_chunks(
    source: str, options: ReadOptions, is_text: IsText, n_rows: int
) -> Iterator[pd.DataFrame]:
    if source in DATASETS:
        yield DATASETS[source]()
        return
    path = Path(source).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"{source} is not a file, nor one of {list(DATASETS)}")
    if path.stat().st_size == 0:
        raise ValueError(f"{source} is empty")
    if path.suffix.lower() in (".xls", ".ods"):
        raise ValueError(f"cannot read {path.suffix} workbooks: save {source} as xlsx or CSV")
    readers = {".xlsx": _read_workbook, ".parquet": _read_parquet}
    try:
        yield from readers.get(path.suffix.lower(), _read_text)(path, options, is_text, n_rows)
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


def write_table(table: pd.DataFrame | Iterable[pd.DataFrame], path: Path) -> int:
    """A CSV file, in which text that looks like a formula is marked as text. Counts its rows."""
    n_rows = 0
    with replacing(path) as scratch:
        for chunk in [table] if isinstance(table, pd.DataFrame) else table:
            chunk = chunk.rename(columns=_as_text)
            for position, (_, column) in enumerate(chunk.items()):
                if column.dtype.kind == "O":
                    chunk.isetitem(position, column.map(_as_text).array)
            chunk.to_csv(scratch, index=False, header=not n_rows, mode="a")
            n_rows += len(chunk)
    return n_rows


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


def _fetch(result: duckdb.DuckDBPyConnection, n_rows: int) -> Iterator[pd.DataFrame]:
    while len(chunk := result.fetch_df_chunk(max(1, n_rows // _VECTOR_ROWS))):
        yield chunk


def _read_parquet(path: Path, _: ReadOptions, __: IsText, n_rows: int) -> Iterator[pd.DataFrame]:
    with _connect() as connection:
        query = "SELECT * FROM read_parquet(?, hive_partitioning = false)"
        yield from _fetch(connection.execute(query, [glob.escape(str(path))]), n_rows)


def _read_workbook(
    path: Path, options: ReadOptions, is_text: IsText, _: int
) -> Iterator[pd.DataFrame]:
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
    yield table


def _read_text(
    path: Path, options: ReadOptions, is_text: IsText, n_rows: int
) -> Iterator[pd.DataFrame]:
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
    with _as_utf8(path, options.encoding) as file:

        def read(columns: str, **settings: Any) -> Iterator[pd.DataFrame]:
            given = {name: value for name, value in settings.items() if value is not None}
            arguments = "".join(f", {name} = ${name}" for name in given)
            query = f"SELECT {columns} FROM read_csv($file{arguments})"
            with _connect() as connection:
                result = connection.execute(query, {"file": file, **given})
                if (
                    len(result.description) == 1
                    and re.search("[,;\t|]", result.description[0][0])
                    and columns == "*"
                ):
                    raise _uneven_rows(path)
                yield from _fetch(result, n_rows)

        chunks = read("*", **layout, **spelling)
        if (first := next(chunks, None)) is None:
            return
        # All but the numbers are read again as written: in text, NA may be Namibia.
        positions = {
            name: f"#{position}"
            for position, (name, column) in enumerate(first.items(), start=1)
            if column.dtype.kind not in "iuf" or is_text(str(name).strip())
        }
        texts = read(", ".join(positions.values()), **layout, all_varchar=True) if positions else ()
        orders = defaultdict[str, _DateOrder](_DateOrder)
        for table, written in zip_longest(chain([first], chunks), texts):
            for name in map(str, positions):
                kept = is_text(name.strip())
                if not kept and table[name].dtype.kind == "M" and not options.date_format:
                    orders[name].observe(table[name], written[name])
                if kept or not _is_parsed(table[name], written[name], options):
                    table[name] = written[name]
            yield table
    if unclear := [name for name, order in orders.items() if order.is_unclear]:
        raise ValueError(
            f"the dates in column {unclear[0]!r} can be read in more than one order: "
            "set --read.date_format, such as %d/%m/%Y or %m/%d/%y"
        )


@dataclass
class _DateOrder:
    """What a column's dates say about the order of day, month and year that DuckDB chose."""

    year_last: bool = False
    short_year: bool = False
    late_day: bool = False
    swap_matters: bool = False

    def observe(self, parsed: pd.Series, written: pd.Series) -> None:
        year = written.str.extract(r"^\s*\d\d?[-/. ]\d\d?[-/. ](\d+)", expand=False).dropna()
        dates = parsed.dropna().dt
        self.year_last |= len(year) > 0
        self.short_year |= bool((year.str.len() < 4).any())
        self.late_day |= bool((dates.day > 12).any())
        self.swap_matters |= bool((dates.day != dates.month).any())

    @property
    def is_unclear(self) -> bool:
        return self.short_year or (self.year_last and self.swap_matters and not self.late_day)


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
        # Offsets stay as they are written, since DuckDB would turn them all to UTC.
        return parsed.dt.tz is None or options.date_format is not None
    if kind_of(written.mask(parsed.isna())) == "category":
        return infer_dtype(parsed) == "time"
    if options.decimal == ",":  # Then a dot could be either a decimal mark or for thousands.
        refuse_values(written, parsed.notna() & written.str.contains(".", regex=False), "a number")
    return True
