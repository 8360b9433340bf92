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
import yaml
from jsonargparse import ArgumentParser, Namespace

from gmbtorch.commands.classes import find_learner
from gmbtorch.commands.console import new_parser
from gmbtorch.commands.marks import MARKS
from gmbtorch.data.table.columns import kind_of
from gmbtorch.estimators.base import ESTIMATORS
from gmbtorch.estimators.config import one_or_list
from gmbtorch.estimators.forecaster import GeoMedForecaster
from gmbtorch.estimators.regressor import GeoMedRegressor
from gmbtorch.learners import LEARNERS
from gmbtorch.maths.surrogates import SURROGATES

COVARIATES = ("static_covariates", "past_covariates", "future_covariates")
# The options that hold one of the user's own names, and those that hold a list of names.
_NAMES = {"data", "out", *MARKS, "groups", "holidays", "pretrained", "id_column", "read.sheet"}
_NAME_LISTS = {
    "target",
    "drop",
    "by",
    "categorical",
    "time_column",
    "read.missing",
    "learner",
    *COVARIATES,
}
_NUMBER_LISTS = {"seasons", "missing_values", "quantiles"}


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
    parser.add_argument("--weight", type=str, help="The column of sample weights.")
    parser.add_argument(
        "--exposure", type=str, help="A column, such as years insured, that the mean scales with."
    )
    parser.add_argument(
        "--censored", type=str, help="A column that is true where the target is only a lower bound."
    )
    parser.add_argument("--groups", type=str, help="A column, such as patients, never to split.")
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
        "--learner", type=str, nargs="+", help=f"Class paths, or any of {', '.join(LEARNERS)}."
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
    add_backtest_options(series)
    series.add_argument("--seasons", type=int, nargs="+", help="Their lengths in steps.")
    series.add_argument(
        "--time_column", default=["ds"], help="One, or several such as date and hour.", **columns
    )
    series.add_argument(
        "--pretrained", type=str, help="A Chronos model to build on: its Hub name, or its folder."
    )
    for role in COVARIATES:
        series.add_argument(f"--{role}", default=[], **columns)
    shared = {field.name for field in fields(GeoMedRegressor)}
    declared = {"horizon", "seasons", "time_column", "target_column", "pretrained", *COVARIATES}
    parser.add_class_arguments(GeoMedForecaster, skip=shared | declared, as_group=False)
    parser.set_defaults(random_state=0)
    if torch.distributed.is_torchelastic_launched():
        here, everywhere = (int(os.environ[name]) for name in ("LOCAL_WORLD_SIZE", "WORLD_SIZE"))
        parser.set_defaults(devices=here, num_nodes=everywhere // here)
    return parser


def add_backtest_options(parser: Any) -> None:
    parser.add_argument(
        "--quantiles",
        type=float,
        nargs="+",
        help="For series: the levels to score, each with its service level. Deciles by default.",
    )
    parser.add_argument(
        "--by",
        type=str,
        nargs="*",
        metavar="COLUMN",
        help="For series: also score the total, and the totals by these columns, widest first.",
    )


def parse_recipe(parser: ArgumentParser, argv: Sequence[str] | None) -> Namespace:
    """Parse the options. Those on the command line override the recipe's, in any order."""
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    finder.add_argument("--config", action="append", default=[])
    found, others = finder.parse_known_args(argv)
    recipes = [f"--config={_read_recipe(_locate(name))}" for name in found.config]
    recipe = parser.parse_args(recipes + others)
    if len(recipe.time_column) == 1:
        recipe.time_column = recipe.time_column[0]
    return recipe


def dump_recipe(parser: ArgumentParser, recipe: Namespace) -> str:
    """Return YAML that gives this recipe again, including the options that were set to null."""
    recipe = recipe.clone()
    recipe.time_column = time_columns(recipe)
    return parser.dump(recipe, skip_unset=False)


def time_columns(recipe: Namespace) -> list[str]:
    return [recipe.time_column] if isinstance(recipe.time_column, str) else recipe.time_column


def table_kind(recipe: Namespace, y: pd.DataFrame) -> str:
    if recipe.kind != "auto":
        return recipe.kind
    if y.shape[1] > 1:
        return "distributions"
    return "labels" if kind_of(y.iloc[:, 0]) == "category" else "outcomes"


def make_estimator(recipe: Namespace, kind: str) -> Any:
    """Return the estimator for this kind of target, with the recipe's options."""
    own = {field.name for field in fields(ESTIMATORS[kind])}
    for other_kind, estimator in ESTIMATORS.items():
        for field in fields(estimator):
            if field.name not in own and recipe.get(field.name) not in (field.default, None, []):
                raise ValueError(f"{field.name} is for {other_kind}, but the target is {kind}")
    # These have no default on the command line, since theirs depends on the kind.
    unset = {name for name in ("learner", "n_bins", "seasons") if recipe[name] is None}
    options = {name: recipe[name] for name in own - unset if name in recipe}
    if "learner" in options:
        options["learner"] = one_or_list([find_learner(name) for name in recipe.learner])
    return ESTIMATORS[kind](**options)


def _read_recipe(path: str) -> str:
    """Return the file's YAML, with single values as lists, and names such as 2024 as text."""
    try:
        document = yaml.compose(Path(path).read_text("utf-8-sig"))
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(document, yaml.MappingNode):
        raise ValueError(f"{path} must hold options, such as target: price")
    _normalise(document, prefix="")
    return yaml.serialize(document)


def _normalise(mapping: yaml.MappingNode, prefix: str) -> None:
    for position, (key, node) in enumerate(mapping.value):
        option = f"{prefix}{key.value}"
        if isinstance(node, yaml.MappingNode):
            _normalise(node, f"{option}.")
        elif not node.tag.endswith(":null"):
            items = node.value if isinstance(node, yaml.SequenceNode) else [node]
            for item in items if option in _NAMES | _NAME_LISTS else []:
                item.tag, item.style = "tag:yaml.org,2002:str", '"'
            if option in _NAME_LISTS | _NUMBER_LISTS:
                mapping.value[position] = key, yaml.SequenceNode("tag:yaml.org,2002:seq", items)


def _locate(name: str) -> str:
    """Return the path of a file, or else of a built-in recipe such as "quickstart"."""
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
