"""The train command's options, from a YAML recipe and the command line."""

import argparse
from collections.abc import Sequence
from dataclasses import fields
from importlib import resources
from pathlib import Path
from typing import Any

import pandas as pd
from jsonargparse import ArgumentParser, Namespace

from gmbtorch.commands.console import new_parser
from gmbtorch.estimators.base import GeoMedEstimator
from gmbtorch.estimators.loading import ESTIMATORS
from gmbtorch.estimators.regressor import GeoMedRegressor
from gmbtorch.maths.surrogates import SURROGATES
from gmbtorch.model.columns import kind_of
from gmbtorch.model.learners import DEFAULT_LEARNER, LEARNERS


def recipe_parser(description: str | None) -> ArgumentParser:
    parser = new_parser("train", description)
    parser.add_argument("--config", action="config", help="A YAML file, or a built-in recipe.")
    columns: dict[str, Any] = {"type": str, "nargs": "+", "metavar": "COLUMN"}
    parser.add_argument(
        "--target",
        required=True,
        help="The columns to predict. Patterns such as 'p_*' work.",
        **columns,
    )
    parser.add_argument(
        "--kind",
        choices=["auto", *ESTIMATORS],
        default="auto",
        help="auto: one column of numbers is outcomes, of text labels; several are distributions.",
    )
    parser.add_argument("--drop", default=[], help="Columns that are not features.", **columns)
    parser.add_argument("--categorical", default=[], help="Columns of codes.", **columns)
    parser.add_argument("--out", type=str, required=True, help="The folder for the model.")
    parser.add_argument("--overwrite", action="store_true", help="Replace a run that is there.")
    parser.add_argument(
        "--test_fraction", type=float, default=0.2, help="The share of rows held out for scores."
    )
    # Python also takes code for these two; the commands take names.
    parser.add_argument("--learner", choices=list(LEARNERS), default=DEFAULT_LEARNER)
    parser.add_argument("--surrogate", choices=["log", *SURROGATES], default="log")
    parser.add_class_arguments(GeoMedRegressor, skip={"learner", "surrogate"}, as_group=False)
    parser.add_argument("--standardize", type=bool, default=True, help="For vectors.")
    parser.set_defaults(random_state=0)
    return parser


def parse_recipe(parser: ArgumentParser, argv: Sequence[str] | None) -> Namespace:
    """Options on the command line override the recipe's, whichever comes first."""
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    finder.add_argument("--config", action="append", default=[])
    found, others = finder.parse_known_args(argv)
    return parser.parse_args([f"--config={_locate(name)}" for name in found.config] + others)


def make_estimator(recipe: Namespace, y: pd.DataFrame) -> GeoMedEstimator:
    """The estimator for these targets, with the recipe's options."""
    kind = recipe.kind
    if kind == "auto" and y.shape[1] > 1:
        kind = "distributions"
    elif kind == "auto":
        kind = "labels" if kind_of(y.iloc[:, 0]) == "category" else "outcomes"
    options = {field.name: recipe[field.name] for field in fields(ESTIMATORS[kind])}
    for other_kind, estimator in ESTIMATORS.items():
        for field in fields(estimator):
            if field.name not in options and recipe[field.name] != field.default:
                raise ValueError(f"{field.name} is for {other_kind}, but the target is {kind}")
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
