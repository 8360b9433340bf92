"""Read Parquet files and Excel workbooks, which store a type with their values."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq
from pandas.io.parquet import get_engine  # type: ignore[attr-defined]

from gmbtorch.commands.read_options import ReadOptions

# This key of `DataFrame.attrs` lists the columns that came from a saved index.
INDEX_COLUMNS = "index columns"


def read_parquet(path: Path, n_rows: int) -> Iterator[pd.DataFrame]:
    """Yield the frame that is saved in a Parquet file, `n_rows` rows at a time.

    The saved index becomes ordinary columns, so that command options can refer to it by name.
    `attrs[INDEX_COLUMNS]` of each chunk lists those columns.
    """
    get_engine("pyarrow")  # This registers pandas' own types, such as periods, with Arrow.
    with pq.ParquetFile(path) as file:
        description, start = file.schema_arrow.pandas_metadata or {}, 0
        for batch in file.iter_batches(max(1, min(n_rows, file.metadata.num_rows))):
            yield _as_saved(batch.to_pandas(), description, start)
            start += len(batch)


def _as_saved(table: pd.DataFrame, description: dict[str, Any], start: int) -> pd.DataFrame:
    """Restore a chunk's categorical types, and turn its saved index into columns.

    Args:
        table: The chunk, as Arrow converted it.
        description: The pandas metadata of the Parquet file.
        start: The position of the chunk's first row in the file.
    """
    index = {}
    for level, saved in enumerate(description.get("index_columns", [])):
        if isinstance(saved, str):
            index[saved] = table.index.get_level_values(level)
        elif saved["name"] is not None:  # A RangeIndex is saved as just its start, stop and step.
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
    """Return one sheet of a workbook, with object columns that hold numbers, dates and text."""
    with pd.ExcelFile(path) as workbook:
        names = workbook.sheet_names
        sheets = {str(number): name for number, name in enumerate(names)}
        sheets |= {str(name): name for name in names}  # A name such as 2024 overrides a position.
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
