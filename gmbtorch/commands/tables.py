"""Read and write tables. The commands do all their table input and output through this module."""

import gzip
import re
import sys
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gmbtorch.commands.cells import CellParser
from gmbtorch.commands.datasets import DATASETS
from gmbtorch.commands.read_options import IsText, ReadOptions
from gmbtorch.commands.text_files import TextFile
from gmbtorch.commands.typed_files import read_parquet, read_workbook
from gmbtorch.data.table.columns import is_blank
from gmbtorch.data.table.names import match_names
from gmbtorch.utils.files import atomic_write

# This matches text that a spreadsheet would run as a formula. Plain numbers are exempt.
_FORMULA = re.compile(r"(?![-+]?\d*\.?\d+$)[-+=@\t\r]")
# The readers raise these errors on a corrupt or truncated file.
_DAMAGE = pa.ArrowInvalid, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, LookupError
# A value counts as a total only if it is the sum of at least this many non-zero values.
_MIN_TOTALLED_ROWS = 5

Headers = Sequence[Sequence[str]]


def read_table(
    source: str, options: ReadOptions, is_text: IsText, headers: Headers = ()
) -> pd.DataFrame:
    """Read a built-in table, or a CSV, TSV, gzip, Parquet or xlsx file.

    Args:
        source: A file path, or the name of a built-in table.
        options: The settings for reading the file.
        is_text: A function that takes a column name and returns True to leave the column as text.
        headers: Alternative lists of the column names to expect. A name in the file that matches
            one loosely takes the expected spelling. A file without a header uses the first list
            that has the right length.
    """
    (table,) = read_chunks(source, options, is_text, sys.maxsize, headers)
    return table


def read_chunks(
    source: str, options: ReadOptions, is_text: IsText, n_rows: int, headers: Headers = ()
) -> Iterator[pd.DataFrame]:
    """Yield the table that `read_table` would return, `n_rows` rows at a time.

    A workbook or a built-in table always comes as a single chunk.
    """
    if source in DATASETS:
        yield DATASETS[source]()
        return
    path, markers, is_empty = _readable_path(source), options.missing_numbers(), True
    try:
        for table in _typed_chunks(path, options, is_text, n_rows, headers):
            is_empty = False
            yield table.mask(table.isin(markers)) if markers else table
    except UnicodeError as error:
        raise ValueError(
            f"{source} is not {options.encoding} text: set --read.encoding, "
            "such as cp1252 or utf-16"
        ) from error
    except _DAMAGE as error:
        raise ValueError(f"cannot read {source}: {error}") from error
    if is_empty:
        raise ValueError(f"{source} has no rows")


def refuse_totals(table: pd.DataFrame, source: str) -> None:
    """Raise if the first or the last row is the sum of the others, like the total in a report."""
    numbers = table.select_dtypes("number", exclude="timedelta")
    values = numbers.to_numpy(float, na_value=0)
    for which, row, others in ("first", values[0], values[1:]), ("last", values[-1], values[:-1]):
        is_total = np.isclose(row, others.sum(axis=0), rtol=1e-3, atol=0)
        # To rule out coincidence, the total must sum several values, clearly exceed each of them,
        # and appear in at least a quarter of the row's non-zero columns.
        is_total &= np.count_nonzero(others, axis=0) >= _MIN_TOTALLED_ROWS
        is_total &= np.abs(row) > 1.5 * np.abs(others).max(axis=0, initial=0)
        if is_total.any() and is_total.sum() >= np.count_nonzero(row) / 4:
            raise ValueError(
                f"the {which} row of {source} is a total, since its "
                f"{numbers.columns[is_total][0]!r} is the sum of the other rows: remove it"
            )


def _readable_path(source: str) -> Path:
    path = Path(source).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"{source} is not a file, nor one of {list(DATASETS)}")
    if path.stat().st_size == 0:
        raise ValueError(f"{source} is empty")
    if path.suffix.lower() in (".xls", ".ods"):
        raise ValueError(f"cannot read {path.suffix} workbooks: save {source} as xlsx or CSV")
    return path


def _typed_chunks(
    path: Path, options: ReadOptions, is_text: IsText, n_rows: int, headers: Headers
) -> Iterator[pd.DataFrame]:
    """Yield the file's chunks with their columns named and their numbers and dates converted."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        for table in read_parquet(path, n_rows):
            yield table.set_axis(_spelled_as(headers, table.columns), axis=1)
        return
    file = None if suffix == ".xlsx" else TextFile(path, options)

    def read_cells() -> Iterator[pd.DataFrame]:
        for table in file.chunks(n_rows) if file else [read_workbook(path, options)]:
            if options.header:
                names = _unique(_spelled_as(headers, table.columns), ignore_case=file is not None)
            else:
                names = list(_stand_in_header(table.shape[1], headers, path))
            yield table.set_axis(names, axis=1)

    # Detecting formats and converting take one pass each. A file that is loaded whole is kept in
    # memory for both passes, and a streamed file is read twice.
    whole = list(read_cells()) if file is None or n_rows == sys.maxsize else None
    parser = CellParser(options, is_text, file.delimiter if file else None)
    for table in whole or read_cells():
        parser.observe(table)
    parser.refuse_ambiguity()
    yield from map(parser.parse, _without_empty_end(whole or read_cells(), path))


def _spelled_as(headers: Headers, names: Iterable[Any]) -> list[str]:
    expected = [name for header in headers for name in header]
    return match_names([str(name).strip() for name in names], expected)


def _unique(names: list[str], ignore_case: bool) -> list[str]:
    """Return unique names: a blank name becomes column0 or similar, and a repeat gets _1, _2."""
    digits, seen, unique = len(str(len(names) - 1)), Counter[str](), []
    key_of = str.lower if ignore_case else str
    for position, name in enumerate(names):
        candidate = name = name or f"column{position:0{digits}}"
        while seen[key_of(candidate)]:
            candidate = f"{name}_{seen[key_of(name)]}"
            seen[key_of(name)] += 1
        seen[key_of(candidate)] = 1
        unique.append(candidate)
    return unique


def _stand_in_header(width: int, headers: Headers, path: Path) -> Sequence[str]:
    """Return column names for a file that has `width` columns and no header."""
    if not headers:
        return [f"column{number}" for number in range(1, width + 1)]
    if fitting := [header for header in headers if len(header) == width]:
        return fitting[0]
    raise ValueError(
        f"{path} has {width} columns and no header: it must have {' or '.join(map(str, headers))}"
    )


def _without_empty_end(tables: Iterable[pd.DataFrame], path: Path) -> Iterator[pd.DataFrame]:
    """Drop the empty rows that spreadsheets save below the data, with a warning."""
    empty: list[pd.DataFrame] = []
    for table in tables:
        end = len(table)
        if is_blank(table[-1:].T).all():
            filled = np.flatnonzero(~is_blank(table).all(axis=1))
            end = filled[-1] + 1 if len(filled) else 0
        if end:
            yield from empty
            yield table[:end]
            empty = []
        empty += [table[end:]] if end < len(table) else []
    if empty:
        message = f"left out {sum(map(len, empty))} empty row(s) at the end of {path}"
        warnings.warn(message, stacklevel=2)


def write_table(table: pd.DataFrame | Iterable[pd.DataFrame], path: Path) -> int:
    """Write a table, or its chunks, to a CSV file and return the number of rows.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    n_rows = 0
    with atomic_write(path) as scratch:
        for chunk in [table] if isinstance(table, pd.DataFrame) else table:
            chunk = chunk.rename(columns=_escape_formula)
            for position, (_, column) in enumerate(chunk.items()):
                if column.dtype.kind == "O":
                    chunk.isetitem(position, column.map(_escape_formula).array)
            chunk.to_csv(scratch, index=False, header=not n_rows, mode="a")
            n_rows += len(chunk)
    return n_rows


def require_columns(table: pd.DataFrame, names: list[str], source: str, option: str = "") -> None:
    """Raise if `table` lacks any of `names`. The message suggests setting `option`, if given."""
    if missing := [name for name in names if name not in table.columns]:
        found = ", ".join(map(repr, table.columns[:12])) + (", ..." if table.shape[1] > 12 else "")
        raise ValueError(
            f"{source} has no column {', '.join(map(repr, missing[:12]))}; it has {found}. "
            f"{option and f'Set {option}. '}If those are not its columns, set --read.skip to "
            "the number of lines above the header, or --read.delimiter, or --read.header false"
        )


def _escape_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
