"""What predict and evaluate share: a saved model, and files read as that model needs them."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
from jsonargparse import ArgumentParser, Namespace

from gmbtorch.commands.classes import find_learner
from gmbtorch.commands.console import new_parser
from gmbtorch.commands.read_options import ReadOptions
from gmbtorch.commands.tables import read_chunks, require_columns
from gmbtorch.estimators.base import BoostedEstimator
from gmbtorch.estimators.forecaster import GeoMedForecaster
from gmbtorch.estimators.loading import load
from gmbtorch.estimators.options import resolve_accelerator
from gmbtorch.estimators.table import GeoMedEstimator
from gmbtorch.model.storage import model_file

_CHUNK_CELLS = 2**20

Model = GeoMedEstimator | GeoMedForecaster


def model_parser(command: str, description: str | None) -> ArgumentParser:
    parser = new_parser(command, description)
    parser.add_argument("--model", type=str, required=True, help="The saved model's folder.")
    parser.add_argument("--learner", type=str, help="The class path of a custom learner.")
    parser.add_argument("--horizon", type=int, help="For series: fewer steps than the model's.")
    parser.add_argument("--accelerator", type=str, default="auto", help="auto, cpu or cuda.")
    return parser


def open_model(options: Namespace, series_only: Sequence[str]) -> Model:
    model = load(
        options.model, find_learner(options.learner), resolve_accelerator(options.accelerator)
    )
    if not isinstance(model, BoostedEstimator):
        raise ValueError(f"{options.model} is a bare ensemble, which takes tensors and no table")
    if isinstance(model, GeoMedForecaster):
        if options.horizon is not None and not 1 <= options.horizon <= model.horizon:
            raise ValueError(f"--horizon must be from 1 to the model's {model.horizon}")
        return model
    if given := [name for name in ("horizon", *series_only) if options[name] is not None]:
        raise ValueError(f"--{given[0]} is for series, but {options.model} was trained on a table")
    assert isinstance(model, GeoMedEstimator)
    return model


def read_for(
    model: Model, source: str, options: Namespace, parsed: Sequence[str] = (), whole: bool = True
) -> Iterator[pd.DataFrame]:
    """The file, `whole` or in chunks. All is text but `parsed` and the model's typed columns."""
    columns, reading = model.encoder_.columns, ReadOptions(**options.read)
    typed = {*parsed, *(name for name, column in columns.items() if column.kind != "category")}
    if isinstance(model, GeoMedForecaster):
        typed |= {model.time_column, model.target_column}
    named = isinstance(model, GeoMedForecaster) or hasattr(model, "feature_names_in_")
    n_rows = sys.maxsize if whole else _CHUNK_CELLS // max(len(columns), 16)
    for table in read_chunks(source, reading, lambda name: named and name not in typed, n_rows):
        if isinstance(model, GeoMedForecaster):
            require_columns(table, [model.time_column], source)
        elif named:
            require_columns(table, list(columns), source)
        yield table


def output_path(name: str, options: Namespace) -> Path:
    """A file to write, unless it is one of the inputs."""
    path = Path(name).expanduser()
    inputs = [Path(file).expanduser() for file in (options.data, options.get("future")) if file]
    if path.resolve() in [file.resolve() for file in (*inputs, model_file(options.model))]:
        raise ValueError(f"{path} would overwrite an input")
    return path
