"""Text and Parquet files, read in chunks by DuckDB."""

import glob
import gzip
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
from pandas.api.types import infer_dtype

from gmbtorch.commands.read_options import IsText, ReadOptions
from gmbtorch.model.columns import kind_of, refuse_values

_VECTOR_ROWS = 2048  # DuckDB fetches whole vectors.
_STREAMING = "SET memory_limit = '512MB'; SET threads = 2; SET temp_directory = ''"


def _connect() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    return connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")


def _fetch(result: duckdb.DuckDBPyConnection, n_rows: int) -> Iterator[pd.DataFrame]:
    while len(chunk := result.fetch_df_chunk(max(1, n_rows // _VECTOR_ROWS))):
        yield chunk


def read_parquet(path: Path, _: ReadOptions, __: IsText, n_rows: int) -> Iterator[pd.DataFrame]:
    with _connect() as connection:
        query = "SELECT * FROM read_parquet(?, hive_partitioning = false)"
        yield from _fetch(connection.execute(query, [glob.escape(str(path))]), n_rows)


def read_text(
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
                if n_rows < sys.maxsize:  # Or DuckDB would cache all the file that it has read.
                    connection.execute(_STREAMING)
                result = connection.execute(query, {"file": file, **given})
                if (
                    len(result.description) == 1
                    and re.search("[,;\t|]", result.description[0][0])
                    and columns == "*"
                ):
                    raise uneven_rows(path)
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


def uneven_rows(path: Path) -> ValueError:
    return ValueError(
        f"the rows of {path} differ in their number of fields: remove any notes below the data, "
        "or set --read.pad_short_rows true if short rows only lack their last cells"
    )
