"""The train command's options, from a YAML recipe and the command line."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import fields
from importlib import resources
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from jsonargparse import ArgumentParser, Namespace

from gmbtorch.commands.classes import find_learner
from gmbtorch.commands.console import new_parser
from gmbtorch.estimators.forecaster import GeoMedForecaster
from gmbtorch.estimators.loading import ESTIMATORS
from gmbtorch.estimators.regressor import GeoMedRegressor
from gmbtorch.maths.surrogates import SURROGATES
from gmbtorch.model.columns import kind_of
from gmbtorch.model.learners import LEARNERS

COVARIATES = ("static_covariates", "past_covariates", "future_covariates")


def recipe_parser(description: str | None) -> ArgumentParser:
    parser = new_parser("train", description)
    parser.add_argument("--config", action="config", help="A YAML file, or a built-in recipe.")
    columns: dict[str, Any] = {"type": str, "nargs": "+", "metavar": "COLUMN"}
    parser.add_argument(
        "--target",
        default=[],
        help="The columns to predict; for series, y by default. Patterns such as 'p_*' work.",
        **columns,
    )
    parser.add_argument(
        "--kind",
        choices=["auto", *ESTIMATORS],
        default="auto",
        help="auto: one column of numbers is outcomes, of text labels; several are distributions; "
        "and with a horizon, series.",
    )
    parser.add_argument("--drop", default=[], help="Columns that are not features.", **columns)
    parser.add_argument("--categorical", default=[], help="Columns of codes.", **columns)
    parser.add_argument("--out", type=str, required=True, help="The folder for the model.")
    parser.add_argument("--overwrite", action="store_true", help="Replace a run that is there.")
    parser.add_argument(
        "--test_fraction", type=float, default=0.2, help="The share of rows held out for scores."
    )
    parser.add_argument("--more_rounds", type=int, default=0, help="Add these to the run in --out.")
    spec = "as {class_path: ..., init_args: {...}}."
    parser.add_argument("--logger", type=dict[str, Any] | None, help=f"A Lightning logger, {spec}")
    parser.add_argument(
        "--callbacks",
        type=list[dict[str, Any]],
        default=[],
        help=f"Lightning callbacks, each {spec}",
    )
    # Python also takes code for these two; the commands take names.
    parser.add_argument(
        "--learner", type=str, help=f"A class path, or one of {', '.join(LEARNERS)}."
    )
    parser.add_argument("--surrogate", choices=["log", *SURROGATES], default="log")
    parser.add_class_arguments(
        GeoMedRegressor, skip={"learner", "surrogate", "n_bins"}, as_group=False
    )
    parser.add_argument("--n_bins", type=int, help="For outcomes and series.")
    parser.add_argument("--standardize", type=bool, default=True, help="For vectors.")

    series = parser.add_argument_group("Series")
    series.add_argument("--horizon", type=int, help="How many steps to forecast.")
    series.add_argument("--n_windows", type=int, help="The last horizons to hold out for scores.")
    series.add_argument("--seasons", type=int, nargs="+", help="Their lengths in steps.")
    for role in COVARIATES:
        series.add_argument(f"--{role}", default=[], **columns)
    shared = {field.name for field in fields(GeoMedRegressor)}
    declared = {"horizon", "seasons", "target_column", *COVARIATES}
    parser.add_class_arguments(GeoMedForecaster, skip=shared | declared, as_group=False)
    parser.set_defaults(random_state=0)
    if torch.distributed.is_torchelastic_launched():
        here, everywhere = (int(os.environ[name]) for name in ("LOCAL_WORLD_SIZE", "WORLD_SIZE"))
        parser.set_defaults(devices=here, num_nodes=everywhere // here)
    return parser


def parse_recipe(parser: ArgumentParser, argv: Sequence[str] | None) -> Namespace:
    """Options on the command line override the recipe's, whichever comes first."""
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    finder.add_argument("--config", action="append", default=[])
    found, others = finder.parse_known_args(argv)
    return parser.parse_args([f"--config={_locate(name)}" for name in found.config] + others)


def table_kind(recipe: Namespace, y: pd.DataFrame) -> str:
    if recipe.kind != "auto":
        return recipe.kind
    if y.shape[1] > 1:
        return "distributions"
    return "labels" if kind_of(y.iloc[:, 0]) == "category" else "outcomes"


def make_estimator(recipe: Namespace, kind: str) -> Any:
    """The estimator for this kind of target, with the recipe's options."""
    own = {field.name for field in fields(ESTIMATORS[kind])}
    for other_kind, estimator in ESTIMATORS.items():
        for field in fields(estimator):
            if field.name not in own and recipe.get(field.name) not in (field.default, None, []):
                raise ValueError(f"{field.name} is for {other_kind}, but the target is {kind}")
    # These have no default on the command line, since theirs depends on the kind.
    unset = {name for name in ("learner", "n_bins", "seasons") if recipe[name] is None}
    options = {name: recipe[name] for name in own - unset if name in recipe}
    if "learner" in options:
        options["learner"] = find_learner(recipe.learner)
    return ESTIMATORS[kind](**options)


def _locate(name: str) -> str:
    """A file; or else a built-in recipe, as "quickstart" or "recipes/quickstart.yaml"."""
    path = Path(name).expanduser()
    if path.is_file():
        return str(path)
    built_in = {
        Path(file.name).stem: str(file)
        for file in resources.files("gmbtorch.recipes").iterdir()
        if file.name.endswith(".yaml")
    }
    if path.parent in (Path(), Path("recipes")) and path.stem in built_in:
        return built_in[path.stem]
    raise FileNotFoundError(f"{name} is not a file, nor one of the recipes {sorted(built_in)}")
