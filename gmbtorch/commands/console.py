"""What the commands have in common: arguments, scores, and errors as a line without a traceback."""

import sys
import warnings
from argparse import ArgumentError
from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd
from jsonargparse import ArgumentParser
from rich.console import Console
from rich.table import Table

from gmbtorch.commands.read_options import ReadOptions
from gmbtorch.model.columns import UnreadableValueError
from gmbtorch.training.rounds import NoUsableMemberError

# Column names and paths are the user's text, not markup.
console = Console(markup=False, highlight=False, emoji=False)

_READ_HINTS = {
    "a number": "Set --read.decimal, --read.thousands or --read.missing; or, in training, name "
    "the column in --categorical or --drop",
    "a date such as 2024-12-31": "Set --read.date_format or --read.missing",
}


def new_parser(command: str, description: str | None) -> ArgumentParser:
    parser = ArgumentParser(
        prog=f"python -m gmbtorch.{command}", description=description, exit_on_error=False
    )
    parser.add_argument(
        "--data", type=str, required=True, help="A CSV, TSV, gzip, Parquet or xlsx file."
    )
    parser.add_class_arguments(ReadOptions, "read", skip={"missing"})
    parser.add_argument(
        "--read.missing",
        nargs="+",
        type=_marker,
        default=ReadOptions().missing,
        help="What marks a missing number or date, besides an empty cell.",
    )
    return parser


def print_scores(title: str, scores: pd.DataFrame) -> None:
    table = Table(str(scores.index.name or "score"), *scores.columns, title=title)
    for name, row in scores.iterrows():
        table.add_row(str(name), *(f"{value:.4g}" for value in row))
    console.print(table)


def _marker(value: object) -> str:
    """As typed: YAML would take ? for syntax, and -200 for a number."""
    return str(value)


@contextmanager
def brief_errors() -> Iterator[None]:
    """Print warnings and expected errors as one line each, and exit on an error."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(
                f"warning: {message}", file=sys.stderr
            )
            yield
    except UnreadableValueError as error:
        sys.exit(f"error: {error}. {_READ_HINTS.get(error.expected, '')}".strip())
    except (ArgumentError, NoUsableMemberError, OSError, TypeError, ValueError) as error:
        sys.exit(f"error: {' '.join(str(error).split())}")
    except KeyboardInterrupt:
        sys.exit(130)
