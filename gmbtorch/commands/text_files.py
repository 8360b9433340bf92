"""CSV and TSV files, as cells of text.

DuckDB looks at the first lines once, for the separator and any title. The `csv` module then reads
every line strictly, so a line that does not fit the table is an error, and is never skipped.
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
_BLOCK_ROWS = 4096  # Held as Python objects at one time.
_LONGEST_CELL = 2**31 - 1
_SNIFF = """
    SELECT Delimiter, SkipRows, Columns FROM sniff_csv(
        $file, quote = '"', escape = '"', comment = '', header = true, all_varchar = true{given}
    )
"""


class TextFile:
    """A file of delimited text, which can be read more than once.

    Attributes:
        delimiter: The field separator.
        skip: How many lines precede the table.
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
        """The cells as written, `n_rows` at a time. The columns have the header's names, if any."""
        rows = self._rows()
        header = next(rows) if self.options.header else None
        while blocks := [*_blocks(islice(rows, n_rows))]:
            table = pa.concat_tables(blocks).to_pandas()
            yield table.set_axis(header or range(table.shape[1]), axis=1)

    def _open(self) -> IO[str]:
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        return opener(self.path, "rt", encoding=self.options.encoding, newline="")

    def _sniff(self, lines: list[str]) -> tuple[str, int]:
        """The separator, and how many of the `lines` are a title."""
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
            # DuckDB trips on mixed line endings, and on a line of spaces.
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
            # Uneven rows look like one column to DuckDB. Reading will name the line at fault.
            in_header = re.search("[;\t|]|,", columns[0]["name"])
            delimiter = in_header[0] if in_header else delimiter
        return delimiter, title_lines

    def _check_title(self, lines: list[str]) -> None:
        """Say which lines are skipped. Refuse to skip any that could be rows of the table."""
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
        """The header and the rows, all with one number of cells."""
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
                        continue  # A blank line. In a table of one column, it is an empty cell.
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
        """Two stray quotes are valid CSV, and turn the rows between them into one cell."""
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
    """A sample that does not end inside a quoted cell, if a few more lines can avoid it."""
    lines = list(islice(file, 2 * _SNIFFED_LINES))
    n_quotes = 0
    for number, line in enumerate(lines, start=1):
        n_quotes += line.count('"')
        if number >= _SNIFFED_LINES and n_quotes % 2 == 0:
            return lines[:number]
    return lines


def _count_padded_titles(lines: list[str], delimiter: str) -> int:
    """Spreadsheets pad a title with separators, as in `Sales,,,`, so DuckDB takes it for a row."""
    separator = re.escape(delimiter)
    padded = re.compile(rf'(?:"[^"]*"|[^{separator}]*)(?:{separator}(?:"")?){{2,}}\s*')
    return len(list(takewhile(padded.fullmatch, lines)))


def _has_spaced_quotes(lines: list[str], delimiter: str) -> bool:
    """Whether the file has a space after each separator, and then quotes, as in `1, "a, b"`."""
    first = next((line for line in lines if line.strip()), "")
    is_spaced = first.count(f"{delimiter} ") == first.count(delimiter) > 0
    return is_spaced and any(f'{delimiter} "' in line for line in lines)


def _blocks(rows: Iterator[list[str]]) -> Iterator[pa.Table]:
    while block := list(islice(rows, _BLOCK_ROWS)):
        cells, width = pa.array(chain.from_iterable(block), pa.large_string()), len(block[0])
        yield pa.table({str(position): cells[position::width] for position in range(width)})
