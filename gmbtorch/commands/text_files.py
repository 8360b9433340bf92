"""Read CSV and TSV files as cells of text.

DuckDB inspects the first lines once, to detect the separator and any title lines. The `csv` module
then parses every line strictly, so a line that does not fit the table raises an error and is never
skipped.
"""

import csv
import gzip
import re
import tempfile
import warnings
from collections.abc import Iterator
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import IO, Any

import duckdb
import pandas as pd
import pyarrow as pa

from gmbtorch.commands.read_options import ReadOptions

_SNIFFED_LINES = 100
_MAX_TITLE_LINES = 10
_BLOCK_ROWS = 4096  # At most this many rows are held as Python objects at one time.
_LONGEST_CELL = 2**31 - 1
_SNIFF = """
    SELECT Delimiter, SkipRows, Columns FROM sniff_csv(
        $file, quote = '"', escape = '"', comment = '', header = true, all_varchar = true{given}
    )
"""


class TextFile:
    """Read a delimited text file, which may be gzipped, as many times as needed.

    Attributes:
        delimiter: The field separator.
        skip: The number of lines above the table.
    """

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.options = path, options
        with self._open() as file:
            lines = _first_lines(islice(file, options.skip, None))
        if not any(line.strip() for line in lines):
            raise ValueError(f"{path} has no rows")
        self.delimiter, title_lines = self._sniff(lines)
        if options.header and options.skip is None:
            title_lines += _count_padded_titles(lines[title_lines:], self.delimiter)
        self._check_title(lines[:title_lines])
        self.skip = (options.skip or 0) + title_lines
        self._skip_spaces = _has_spaced_quotes(lines[title_lines:], self.delimiter)

    def chunks(self, n_rows: int) -> Iterator[pd.DataFrame]:
        """Yield the unconverted cells, `n_rows` rows at a time.

        Columns are named by the header, or numbered from 0 if the file has no header.
        """
        rows = self._rows()
        header = next(rows) if self.options.header else None
        while blocks := [*_blocks(islice(rows, n_rows))]:
            table = pa.concat_tables(blocks).to_pandas()
            yield table.set_axis(header or range(table.shape[1]), axis=1)

    def _open(self) -> IO[str]:
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        return opener(self.path, "rt", encoding=self.options.encoding, newline="")

    def _sniff(self, lines: list[str]) -> tuple[str, int]:
        """Return the separator and the number of title lines at the start of `lines`."""
        options = self.options
        settings = {
            "delim": options.delimiter,
            "decimal_separator": options.decimal_mark,
            "null_padding": options.pad_short_rows,
            "skip": None if options.skip is None else 0,
        }
        given = {name: value for name, value in settings.items() if value is not None}
        query = _SNIFF.format(given="".join(f", {name} = ${name}" for name in given))
        with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
            # Clean the sample, because mixed line endings and lines of spaces confuse DuckDB.
            sample = Path(folder, "sample.csv")
            sample.write_text("\n".join(line.rstrip("\r\n ") for line in lines) + "\n", "utf-8")
            try:
                result = connection.execute(query, {"file": str(sample), **given}).fetchall()
            except duckdb.Error as error:
                if options.delimiter is None:
                    raise ValueError(
                        f"cannot find the separator of {self.path}, since its quotes or its rows "
                        "are uneven: set --read.delimiter to learn which line is at fault"
                    ) from error
                return options.delimiter, 0
        delimiter, title_lines, columns = result[0]
        if len(columns) == 1 and options.delimiter is None:
            # DuckDB sees a single column if rows differ in length. Take the separator from the
            # header, so that `_rows` can report the faulty line.
            in_header = re.search("[;\t|]|,", columns[0]["name"])
            delimiter = in_header[0] if in_header else delimiter
        return delimiter, title_lines

    def _check_title(self, lines: list[str]) -> None:
        """Warn that the title `lines` are skipped, or raise if they could be rows of the table."""
        title = [text for line in lines if (text := line.strip().rstrip(self.delimiter))]
        with_cells = [line for line in title if self.delimiter in line]
        if len(title) > _MAX_TITLE_LINES or len(with_cells) > 1:
            raise ValueError(
                f"the first {len(lines)} lines of {self.path} have fewer fields than the others: "
                f"set --read.skip {len(lines)} if they are a title, or else give all the rows the "
                "same columns"
            )
        if title:
            message = f"skipped {len(title)} title line(s) of {self.path}, from {title[0]!r} on"
            warnings.warn(message, stacklevel=2)

    def _rows(self) -> Iterator[list[str]]:
        """Yield the header and then each row, all with the same number of cells."""
        csv.field_size_limit(_LONGEST_CELL)
        width, last_line = 0, self.skip
        with self._open() as file:
            reader = csv.reader(
                islice(file, self.skip, None),
                delimiter=self.delimiter,
                skipinitialspace=self._skip_spaces,
                strict=True,
            )
            try:
                for cells in reader:
                    line, last_line = last_line + 1, self.skip + reader.line_num
                    if width != 1 and len(cells) <= 1 and not "".join(cells).strip():
                        continue  # Skip a blank line. In a one-column table it is an empty cell.
                    width = width or len(cells)
                    if last_line > line:
                        self._check_line_breaks(cells, line, last_line)
                    yield cells if len(cells) == width else self._resized(cells, width, line)
            except csv.Error as error:
                raise ValueError(
                    f"line {last_line + 1} of {self.path} has a quote that is not closed at the "
                    'end of its cell: put such a cell in quotes, and write each " in it as ""'
                ) from error

    def _resized(self, cells: list[str], width: int, line: int) -> list[str]:
        """Pad or trim a row to `width` cells where that is allowed, and otherwise raise."""
        is_empty = not "".join(cells).strip()
        if len(cells) < width and (self.options.pad_short_rows or is_empty):
            return cells + [""] * (width - len(cells))
        if len(cells) > width and not "".join(cells[width:]).strip():
            return cells[:width]
        advice = "put cells that hold the separator in quotes, and keep one table in a file"
        if len(cells) < width:
            advice = (
                "remove any notes below the data, or set --read.pad_short_rows true if short rows "
                "only lack their last cells"
            )
        raise ValueError(
            f"line {line} of {self.path} has {len(cells)} fields, but the table has {width}: "
            + advice
        )

    def _check_line_breaks(self, cells: list[str], first_line: int, last_line: int) -> None:
        """Warn about a row that spans lines, or raise if its cells seem to contain whole rows.

        Two stray quotes are valid CSV, but they merge all the rows between them into one cell.
        """
        n_breaks = last_line - first_line
        n_separators = "".join(cells).count(self.delimiter)
        if n_breaks > 2 and n_separators >= n_breaks * (len(cells) - 1) > 0:
            raise ValueError(
                f"a quote on line {first_line} of {self.path} is closed only on line {last_line}, "
                'with rows between: put such cells in quotes, and write each " in them as ""'
            )
        message = f"some quoted cells of {self.path} hold line breaks, so a row may span lines"
        warnings.warn(message, stacklevel=2)


def _first_lines(file: Iterator[str]) -> list[str]:
    """Return the first lines of a file, adding more if the sample would end in a quoted cell."""
    lines = list(islice(file, 2 * _SNIFFED_LINES))
    n_quotes = 0
    for number, line in enumerate(lines, start=1):
        n_quotes += line.count('"')
        if number >= _SNIFFED_LINES and n_quotes % 2 == 0:
            return lines[:number]
    return lines


def _count_padded_titles(lines: list[str], delimiter: str) -> int:
    """Count the leading title lines that are padded with separators, such as `Sales,,,`.

    Spreadsheets export titles in this form, and DuckDB mistakes them for rows.
    """
    separator = re.escape(delimiter)
    padded = re.compile(rf'(?:"[^"]*"|[^{separator}]*)(?:{separator}(?:"")?){{2,}}\s*')
    return len(list(takewhile(padded.fullmatch, lines)))


def _has_spaced_quotes(lines: list[str], delimiter: str) -> bool:
    """Return whether separators are followed by a space and some by a quote, as in `1, "a, b"`."""
    first = next((line for line in lines if line.strip()), "")
    is_spaced = first.count(f"{delimiter} ") == first.count(delimiter) > 0
    return is_spaced and any(f'{delimiter} "' in line for line in lines)


def _blocks(rows: Iterator[list[str]]) -> Iterator[pa.Table]:
    while block := list(islice(rows, _BLOCK_ROWS)):
        cells, width = pa.array(chain.from_iterable(block), pa.large_string()), len(block[0])
        yield pa.table({str(position): cells[position::width] for position in range(width)})
