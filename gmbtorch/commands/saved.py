"""What predict and evaluate share: a saved model, and files read as that model needs them."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
from jsonargparse import ArgumentParser, Namespace

from gmbtorch.commands.classes import find_learner
from gmbtorch.commands.console import new_parser
from gmbtorch.commands.marks import MARKS, read_flags
from gmbtorch.commands.read_options import ReadOptions
from gmbtorch.commands.run_folder import refuse_input
from gmbtorch.commands.tables import read_chunks, refuse_totals, require_columns
from gmbtorch.data.table.categories import CategoryEncoder, NewLevelsWarning
from gmbtorch.data.table.columns import parse_numbers
from gmbtorch.data.table.inputs import are_numbered
from gmbtorch.estimators.base import BoostedEstimator
from gmbtorch.estimators.forecaster import GeoMedForecaster
from gmbtorch.estimators.hardware import resolve_accelerator
from gmbtorch.estimators.loading import load
from gmbtorch.estimators.table import GeoMedEstimator
from gmbtorch.model.storage import model_file

_CHUNK_CELLS = 2**20
_MIN_CHUNK_ROWS = 2048

Model = GeoMedEstimator | GeoMedForecaster


def model_parser(command: str, description: str | None) -> ArgumentParser:
    parser = new_parser(command, description)
    parser.add_argument("--model", type=str, required=True, help="The saved model's folder.")
    parser.add_argument(
        "--learner", type=str, nargs="+", default=[], help="The class paths of custom learners."
    )
    parser.add_argument(
        "--exposure",
        type=str,
        help="For tables: a column or a number; by default training's column.",
    )
    parser.add_argument(
        "--pretrained", type=str, help="For series: a new folder for the pretrained weights."
    )
    parser.add_argument("--horizon", type=int, help="For series: fewer steps than the model's.")
    parser.add_argument(
        "--absent", choices=["zero", "missing"], help="For series: what a step without a row is."
    )
    parser.add_argument(
        "--allow_new_levels",
        action="store_true",
        help="Go on even if hardly any of a column's values were seen in training.",
    )
    parser.add_argument("--accelerator", type=str, default="auto", help="auto, cpu or cuda.")
    return parser


def parse_with_model(
    parser: ArgumentParser,
    argv: Sequence[str] | None,
    series_only: Sequence[str],
    table_only: Sequence[str],
) -> tuple[Namespace, Model]:
    """Return the options and the model. The --read options and the marks default to training's."""
    options = parser.parse_args(argv)
    model = _open_model(options, series_only, table_only)
    remembered = model.training_file_.get("read", {})
    parser.set_defaults({f"read.{name}": value for name, value in remembered.items()})
    parser.set_defaults({name: model.training_file_.get(name) for name in MARKS if name in options})
    options = parser.parse_args(argv)
    if model.ensemble_.target.needs_exposure and not options.exposure:
        raise ValueError("the model needs --exposure: a column, or a number such as 1")
    if kept := [f"--read.{k} {v}" for k, v in remembered.items() if options.read[k] == v]:
        warnings.warn(f"reading as in training, with {' '.join(kept)}", stacklevel=2)
    warnings.simplefilter("error", NewLevelsWarning)
    for encoder in model.encoder_.columns.values():
        if options.allow_new_levels and isinstance(encoder, CategoryEncoder):
            encoder.coverage = 0  # The check only applies if most training values were levels.
    return options, model


def _open_model(options: Namespace, series_only: Sequence[str], table_only: Sequence[str]) -> Model:
    learners = [find_learner(name) for name in options.learner]
    device = resolve_accelerator(options.accelerator)
    model = load(options.model, learners or None, device, options.pretrained)
    if not isinstance(model, BoostedEstimator):
        raise ValueError(f"{options.model} is a bare ensemble, which takes tensors and no table")
    if isinstance(model, GeoMedForecaster):
        names = "exposure", *table_only
        _refuse_options(options, names, f"tables, but {options.model} was trained on series")
        if options.horizon is not None and not 1 <= options.horizon <= model.horizon:
            raise ValueError(f"--horizon must be from 1 to the model's {model.horizon}")
        return model.set_params(absent=options.absent or model.absent)
    names = "horizon", "absent", *series_only
    _refuse_options(options, names, f"series, but {options.model} was trained on a table")
    assert isinstance(model, GeoMedEstimator)
    return model


def _refuse_options(options: Namespace, names: Sequence[str], purpose: str) -> None:
    for name in names:
        if options[name] is not None and options[name] is not False:
            raise ValueError(f"--{name} is for {purpose}")


def read_for(
    model: Model, source: str, options: Namespace, parsed: Sequence[str] = (), whole: bool = True
) -> Iterator[pd.DataFrame]:
    """Yield the file `whole` or in chunks. Only numeric, date and `parsed` columns are parsed."""
    columns = model.encoder_.columns
    marks = [options[name] for name in MARKS if options.get(name)]
    typed = {*parsed, *marks, *(name for name, one in columns.items() if one.kind != "category")}
    flags = None
    if isinstance(model, GeoMedForecaster):
        roles = model.encoder_.roles
        required = roles.time_parts or [roles.time]
        flags = roles.censored
        typed |= {*required, roles.target, *filter(None, [flags])}
        plans = [roles.id, *required, *roles.future]
        headers = [roles.names, plans, [*plans, *roles.static]]
    else:
        required = list(columns) if hasattr(model, "feature_names_in_") else []
        headers = [list(columns), [*columns, *model.target_names_]]
    if trained_on := model.training_file_.get("columns"):
        headers = [trained_on, *headers]
    n_rows = sys.maxsize if whole else _CHUNK_CELLS // max(len(columns), 16)

    def is_text(name: str) -> bool:
        return bool(required) and name not in typed

    reading = ReadOptions(**options.read)
    for table in read_chunks(source, reading, is_text, max(n_rows, _MIN_CHUNK_ROWS), headers):
        require_columns(table, required, source)
        if not required:
            _refuse_row_as_header(table.columns.tolist(), source)
        if whole:
            refuse_totals(table, source)
        if flags and flags in table.columns:  # A file of future covariates has none.
            table[flags] = read_flags(table, flags, source)
        yield table


def _refuse_row_as_header(names: list[str], source: str) -> None:
    """Raise if the header is a row of numbers, which a model of unnamed columns would accept."""
    if not are_numbered(names) and parse_numbers(pd.Series(names)).notna().mean() > 0.5:
        raise ValueError(f"{source} starts with a row of numbers: set --read.header false")


def output_paths(options: Namespace, *names: str) -> list[Path | None]:
    """Return the files that these options name. Raise if one is an input, or is named twice."""
    files = [options.data, options.get("future"), model_file(options.model)]
    inputs = [Path(file).expanduser() for file in files if file]
    paths = [Path(options[name]).expanduser() if options[name] else None for name in names]
    given = [path for path in paths if path]
    for path in given:
        refuse_input(path, inputs)
    if len({path.resolve() for path in given}) < len(given):
        named = [name for name in names if options[name]]
        raise ValueError(f"--{' and --'.join(named)} name the same file")
    return paths
