"""The one place where the commands read and write tables."""

import re
import sys
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from gmbtorch.commands.datasets import DATASETS
from gmbtorch.commands.duck import read_parquet, read_text, uneven_rows
from gmbtorch.commands.read_options import IsText, ReadOptions
from gmbtorch.model.columns import kind_of
from gmbtorch.model.storage import replacing

# What a spreadsheet would run as a formula, unless it is a plain number.
_FORMULA = re.compile(r"(?![-+]?\d*\.?\d+$)[-+=@\t\r]")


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
    readers = {".xlsx": _read_workbook, ".parquet": read_parquet}
    try:
        yield from readers.get(path.suffix.lower(), read_text)(path, options, is_text, n_rows)
    except UnicodeError as error:
        raise ValueError(
            f"{source} is not {options.encoding} text: set --read.encoding, "
            "such as cp1252 or utf-16"
        ) from error
    except (duckdb.Error, zipfile.BadZipFile, EOFError, LookupError) as error:
        if "CSV parsing dialect" in str(error):
            raise uneven_rows(path) from error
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


def _as_text(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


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
