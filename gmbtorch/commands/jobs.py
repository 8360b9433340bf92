"""What the train command does with a table, and with series: read and check, fit, then score."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jsonargparse import Namespace

from gmbtorch.commands.console import console
from gmbtorch.commands.read_options import IsText, ReadOptions
from gmbtorch.commands.recipe import COVARIATES, make_estimator, table_kind, time_columns
from gmbtorch.commands.tables import read_table, refuse_totals, require_columns
from gmbtorch.commands.typed_files import INDEX_COLUMNS
from gmbtorch.data.splits import split_test_rows
from gmbtorch.data.table.columns import as_text, is_blank, kind_of, parse_numbers
from gmbtorch.data.table.inputs import as_sample
from gmbtorch.estimators.config import check_options
from gmbtorch.estimators.forecaster import GeoMedForecaster
from gmbtorch.estimators.table import GeoMedEstimator, checked_target
from gmbtorch.targets import Labels, Steps
from gmbtorch.utils.checks import check_number

if TYPE_CHECKING:  # It is slow to import, and --help needs none of it.
    from gmbtorch.evaluation.assessment import Assessment

# The readers' names for a first column without a header, which holds row numbers.
_ROW_NUMBERS = re.compile(r"column0+|Unnamed: 0")
_MAX_TEST_WINDOWS = 8


class TableJob:
    """Trains on a table, and scores the model on random rows that it held out."""

    def __init__(self, recipe: Namespace) -> None:
        if not recipe.target:
            raise ValueError("name the columns to predict in --target, or set --horizon for series")
        are_labels = recipe.kind == Labels.kind
        as_written = recipe.drop + (recipe.target if are_labels else [])
        table = _read(recipe, lambda name: _matches_any(name, as_written))
        self.columns = [name for name in table.columns if name not in _index_columns(table)]
        targets, dropped = (_select(table, names, recipe) for names in (recipe.target, recipe.drop))
        features = _usable(table.drop(columns=targets + dropped), recipe)
        y = table[targets]
        if are_labels:
            y = y.apply(_typed_labels, missing=recipe.read.missing)
        sample = as_sample(features, y, markers=recipe.missing_values)
        self.model: GeoMedEstimator = make_estimator(recipe, table_kind(recipe, sample.y))
        # Check every row now: a bad one among the held-out rows would only show after training.
        target = checked_target(self.model, sample.y)
        target.check(target.read(sample.y))
        check_options(self.model, target)
        _print_columns({str(name): kind_of(column) for name, column in sample.X.items()})
        console.print(f"Predicting {target.kind} from {len(sample.y)} rows")
        self.train, self.test = split_test_rows(
            sample, recipe.test_fraction, recipe.random_state, keep_each_class=not target.is_numeric
        )

    def fit(self, **options: Any) -> GeoMedEstimator:
        self.model.fit(self.train.X, self.train.y, **options)
        if unused := self.model.encoder_.unused_columns():
            console.print(f"Unused, since no value repeats: {', '.join(unused)}")
        return self.model

    def assess(self) -> "Assessment | None":
        from gmbtorch.evaluation.assessment import assess_table

        X, y, _ = self.test
        return assess_table(self.model, X, y, baseline=self.train) if len(y) else None


class SeriesJob:
    """Trains on series, and scores the model on their last windows, which it held out."""

    def __init__(self, recipe: Namespace) -> None:
        if recipe.horizon is None or len(recipe.target) > 1:
            raise ValueError("series need a --horizon, and take one --target")
        patterns = [name for role in ("target", *COVARIATES) for name in recipe[role]]
        parsed = [*patterns, *time_columns(recipe), *([] if recipe.target else ["y"])]
        self.table = table = _read(
            recipe, lambda name: name == recipe.id_column or not _matches_any(name, parsed)
        )
        self.columns = list(table.columns)
        (target,) = _select(table, recipe.target or ["y"], recipe)[:1]
        require_columns(table, time_columns(recipe), recipe.data, "--time_column")
        roles = {role: _select(table, recipe[role], recipe) for role in COVARIATES}
        self.model: GeoMedForecaster = make_estimator(recipe, Steps.kind)
        self.model.set_params(target_column=target, **roles)

        covariates = [name for names in roles.values() for name in names]
        _print_columns({name: kind_of(table[name]) for name in covariates})
        used = [recipe.id_column, *time_columns(recipe), target, *covariates, *recipe.drop]
        if unused := [name for name in table.columns if name not in used]:
            console.print(f"Not named as covariates, and so unused: {', '.join(unused)}")
        lengths = table.get(recipe.id_column, pd.Series(0, table.index)).value_counts()
        console.print(f"Forecasting {len(lengths)} series from {len(table)} rows")
        spare = int(recipe.test_fraction * lengths.median()) // max(recipe.horizon, 1)
        by_default = min(spare, _MAX_TEST_WINDOWS)
        self.n_windows = by_default if recipe.n_windows is None else recipe.n_windows

    def fit(self, **options: Any) -> GeoMedForecaster:
        if self.n_windows:
            self.backtest = self.model.backtest(self.table, self.n_windows, refit=True, **options)
            self.model = self.backtest.model
        else:
            self.model.fit(self.table, **options)
        tuned = self.model.tuned_params_
        console.print(
            *(f"{name} {tuned[name]}" for name in ("freq", "seasons", "context")), sep=", "
        )
        return self.model

    def assess(self) -> "Assessment | None":
        from gmbtorch.evaluation.assessment import assess_series

        return assess_series(self.backtest, self.table, self.n_windows) if self.n_windows else None


def _read(recipe: Namespace, is_text: IsText) -> pd.DataFrame:
    check_number("test_fraction", recipe.test_fraction, least=0, below=1)
    table = read_table(
        recipe.data,
        ReadOptions(**recipe.read),
        lambda name: is_text(name) or _matches_any(name, recipe.categorical),
    )
    refuse_totals(table, recipe.data)
    return table.astype(dict.fromkeys(_select(table, recipe.categorical, recipe), "category"))


def _index_columns(table: pd.DataFrame) -> list[str]:
    return table.attrs.get(INDEX_COLUMNS, [])


def _usable(features: pd.DataFrame, recipe: Namespace) -> pd.DataFrame:
    """Drop the columns that can tell nothing about a new row, and print their names."""
    is_empty = np.array(is_blank(features).all(axis=0))
    unused = {
        "they are empty": features.columns[is_empty].tolist(),
        "they only index the rows": [
            name
            for name in features.columns[~is_empty]
            if (_ROW_NUMBERS.fullmatch(name) or name in _index_columns(features))
            and not _matches_any(name, recipe.categorical)
        ],
    }
    for reason, names in unused.items():
        if names:
            console.print(f"Unused, since {reason}: {', '.join(names)}")
    return features.drop(columns=[name for names in unused.values() for name in names])


def _typed_labels(column: pd.Series, missing: list[str]) -> pd.Series:
    """Return labels that are plainly integers as such. Others, such as 01, stay as written."""
    text = as_text(column)
    known = text.mask(text.isin(missing))
    if known.dropna().str.fullmatch(r"-?(0|[1-9]\d{0,14})(\.0+)?").all():
        return parse_numbers(known).astype("Int64")
    return column


def _matches_any(name: str, patterns: list[str]) -> bool:
    return any(_matches(name, pattern) for pattern in patterns)


def _matches(name: str, pattern: str) -> bool:
    # Only * is special: brackets and question marks are common in headers.
    return fnmatchcase(name, re.sub(r"([?[])", r"[\1]", pattern))


def _select(table: pd.DataFrame, patterns: list[str], recipe: Namespace) -> list[str]:
    """Return the columns that these names or patterns stand for."""
    names = []
    for pattern in patterns:
        matching = [name for name in table.columns if _matches(name, pattern)]
        names += [pattern] if pattern in table.columns or not matching else matching
    require_columns(table, names, recipe.data)
    return list(dict.fromkeys(names))


def _print_columns(kinds: Mapping[str, str]) -> None:
    for kind in ("number", "category", "date"):
        if names := [name for name in kinds if kinds[name] == kind]:
            more = f" and {len(names) - 20} more" if len(names) > 20 else ""
            console.print(f"Read as a {kind}: {', '.join(names[:20])}{more}")
