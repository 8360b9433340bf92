"""Parquet files and workbooks, whose cells have types of their own."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq
from pandas.io.parquet import get_engine  # type: ignore[attr-defined]

from gmbtorch.commands.read_options import ReadOptions

INDEX_COLUMNS = "index columns"


def read_parquet(path: Path, n_rows: int) -> Iterator[pd.DataFrame]:
    """The frame that was saved, `n_rows` at a time.

    Its index comes as columns, so that options can name them. `attrs[INDEX_COLUMNS]` lists those.
    """
    get_engine("pyarrow")  # Registers pandas' own types, such as periods, with Arrow.
    with pq.ParquetFile(path) as file:
        description, start = file.schema_arrow.pandas_metadata or {}, 0
        for batch in file.iter_batches(max(1, min(n_rows, file.metadata.num_rows))):
            yield _as_saved(batch.to_pandas(), description, start)
            start += len(batch)


def _as_saved(table: pd.DataFrame, description: dict[str, Any], start: int) -> pd.DataFrame:
    """Restore what Arrow leaves to pandas' `description`, for the rows from number `start` on."""
    index = {}
    for level, saved in enumerate(description.get("index_columns", [])):
        if isinstance(saved, str):
            index[saved] = table.index.get_level_values(level)
        elif saved["name"] is not None:  # A range of numbers, of which only the ends are saved.
            numbers = pd.RangeIndex(saved["start"], saved["stop"], saved["step"])
            index[str(saved["name"])] = numbers[start : start + len(table)]
    table = table.reset_index(drop=True).rename(columns=str)
    categorical = [
        column["field_name"]
        for column in description.get("columns", [])
        if column["pandas_type"] == "categorical" and column["field_name"] in table.columns
    ]
    index = {name: values for name, values in index.items() if name not in table.columns}
    table = table.astype(dict.fromkeys(categorical, "category")).assign(**index)
    table.attrs[INDEX_COLUMNS] = list(index)
    return table


def read_workbook(path: Path, options: ReadOptions) -> pd.DataFrame:
    """One sheet, whose columns hold objects: numbers, dates and text."""
    with pd.ExcelFile(path) as workbook:
        names = workbook.sheet_names
        sheets = {str(number): name for number, name in enumerate(names)}
        sheets |= {str(name): name for name in names}  # A sheet may be named 2024.
        if options.sheet is not None and str(options.sheet) not in sheets:
            raise ValueError(
                f"{path} has no sheet {options.sheet}: set --read.sheet to one of {names}"
            )
        return pd.read_excel(
            workbook,
            names[0] if options.sheet is None else sheets[str(options.sheet)],
            header=0 if options.header else None,
            skiprows=options.skip,
            dtype=object,
            na_values="",
            keep_default_na=False,
        )
