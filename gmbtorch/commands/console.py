"""What the commands have in common: arguments, scores, and errors as a line without a traceback."""

import io
import sys
import warnings
from argparse import ArgumentError
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from jsonargparse import ArgumentParser
from rich.console import Console
from rich.table import Table

from gmbtorch.boosting.history import NoUsableMemberError
from gmbtorch.commands.read_options import ReadOptions
from gmbtorch.data.table.categories import NewLevelsWarning
from gmbtorch.data.table.columns import UnreadableValueError
from gmbtorch.data.table.markers import SuspectMarkerError
from gmbtorch.utils.wording import readable_scores

if TYPE_CHECKING:  # It is slow to import, and --help needs none of it.
    from gmbtorch.evaluation.assessment import Assessment

# Column names and paths are the user's text, not markup.
console = Console(markup=False, highlight=False, emoji=False)

_MAX_COLUMNS = 6  # More would not fit in a terminal, so such a table is turned on its side.
_OR_NO_PARSING = "; or, in training, name the column in --categorical or --drop"
_READ_HINTS = {
    "a number": "Set --read.decimal, --read.thousands or --read.missing, or --read.skip if that is "
    f"the header, or remove any unit{_OR_NO_PARSING}",
    "a date": f"Set --read.date_format or --read.missing{_OR_NO_PARSING}",
}

Command = Callable[[Sequence[str] | None], None]


def new_parser(command: str, description: str | None) -> ArgumentParser:
    parser = ArgumentParser(
        prog=f"python -m gmbtorch.{command}", description=description, exit_on_error=False
    )
    parser.add_argument(
        "--data", type=str, required=True, help="A CSV, TSV, gzip, Parquet or xlsx file."
    )
    parser.add_argument("--traceback", action="store_true", help="Show where an error arose.")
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
    cells, corner = readable_scores(scores), str(scores.index.name or "score")
    if cells.shape[1] > max(len(cells), _MAX_COLUMNS):
        cells, corner = cells.T, ""
    table = Table(corner, *cells.columns, title=title)
    for name, row in cells.iterrows():
        table.add_row(str(name), *row)
    console.print(table)


def print_results(title: str, results: "Assessment") -> None:
    print_scores(title, results.scores)
    for name, scores in results.details.items():
        print_scores(name.capitalize(), scores)
    console.print(str(results.verdict))


def _marker(value: object) -> str:
    """Keep the marker as it was typed. YAML would take ? for syntax, and -200 for a number."""
    return str(value)


def brief_errors(main: Command) -> Callable[..., None]:
    """Make a command print warnings and expected errors as one line each, and exit on an error."""

    @wraps(main)
    def run(argv: Sequence[str] | None = None) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A column's name may not be encodable.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = partial(_print_warning, printed=set())
                main(argv)
        except (Exception, KeyboardInterrupt) as error:
            if "--traceback" in (sys.argv if argv is None else argv):
                raise
            if isinstance(error, KeyboardInterrupt):
                sys.exit(130)
            if (explanation := _explain(error)) is None:
                raise
            sys.exit(f"error: {' '.join(explanation.split())}")

    return run


def _print_warning(message: Warning | str, *_: Any, printed: set[str], **__: Any) -> None:
    if str(message) not in printed:
        print(f"warning: {message}", file=sys.stderr)
        printed.add(str(message))


def _explain(error: Exception) -> str | None:
    """Explain an expected error in the terms of the command line. Return None for a bug."""
    if isinstance(error, UnreadableValueError):
        hints = [hint for kind, hint in _READ_HINTS.items() if error.expected.startswith(kind)]
        return ". ".join([str(error), *hints])
    if isinstance(error, SuspectMarkerError):
        return (
            f"{error.finding}. If it marks a missing value, set --read.missing {error.marker}; "
            "if it is real, set --missing_values []"
        )
    if isinstance(error, NewLevelsWarning):
        return f"{error}: write them as in training, or pass --allow_new_levels"
    # On a CPU, torch has no class for this error.
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate" in str(error):
        return f"out of memory: use a smaller learner, batch_size, context or file ({error})"
    expected = ArgumentError | NoUsableMemberError | OSError | TypeError | ValueError
    return str(error) if isinstance(error, expected) else None
