"""What the train command does with a table, and with series: read and check, score, then fit.

The scores come from a copy of the model that is trained without some rows. The model that is saved
then trains on all of them.
"""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jsonargparse import Namespace

from gmbtorch.commands.console import console
from gmbtorch.commands.marks import MARKS, read_exposure, read_flags, read_weights
from gmbtorch.commands.read_options import IsText, ReadOptions
from gmbtorch.commands.recipe import COVARIATES, make_estimator, table_kind, time_columns
from gmbtorch.commands.tables import read_table, refuse_totals, require_columns
from gmbtorch.commands.typed_files import INDEX_COLUMNS
from gmbtorch.data.splits import split_test_rows
from gmbtorch.data.table.columns import as_text, is_blank, kind_of, parse_numbers
from gmbtorch.data.table.inputs import Sample, as_sample
from gmbtorch.estimators.config import check_options
from gmbtorch.estimators.forecaster import GeoMedForecaster
from gmbtorch.estimators.table import GeoMedEstimator, checked_target
from gmbtorch.estimators.table_task import read_truth
from gmbtorch.targets import Labels, Steps
from gmbtorch.utils.checks import check_number

if TYPE_CHECKING:  # It is slow to import, and --help needs none of it.
    from gmbtorch.evaluation.assessment import Assessment

# The readers' names for a first column without a header, which holds row numbers.
_ROW_NUMBERS = re.compile(r"column0+|Unnamed: 0")
_MAX_TEST_WINDOWS, _MIN_TRAINING_STEPS = 8, 3
_SAVED_MODEL = "The saved model was then trained on all the rows."


class TableJob:
    """Scores a model on rows of a table that it held out, and trains it on all of them."""

    def __init__(self, recipe: Namespace) -> None:
        if not recipe.target:
            raise ValueError("name the columns to predict in --target, or set --horizon for series")
        if given := [name for name in ("quantiles", "by") if recipe[name] is not None]:
            raise ValueError(f"--{given[0]} is for series, but this is a table: set --horizon")
        are_labels = recipe.kind == Labels.kind
        roles = [recipe[option] for option in (*MARKS, "groups") if recipe[option]]
        as_written = recipe.drop + (recipe.target if are_labels else [])
        table = _read(recipe, lambda name: name == recipe.groups or _matches_any(name, as_written))
        self.columns = [name for name in table.columns if name not in _index_columns(table)]
        targets, dropped = (_select(table, names, recipe) for names in (recipe.target, recipe.drop))
        require_columns(table, roles, recipe.data)
        weights = read_weights(table, recipe.weight, recipe.data) if recipe.weight else None
        exposure = read_exposure(table, recipe.exposure, recipe.data) if recipe.exposure else None
        censored = read_flags(table, recipe.censored, recipe.data) if recipe.censored else None
        features = _usable(table.drop(columns=targets + dropped + roles), recipe)
        y = table[targets]
        if are_labels:
            y = y.apply(_typed_labels, missing=recipe.read.missing)
        groups = table[recipe.groups] if recipe.groups else None
        self.rows = sample = as_sample(
            features, y, weights, None, recipe.missing_values, groups, censored, exposure
        )
        self.model: GeoMedEstimator = make_estimator(recipe, table_kind(recipe, sample.y))
        # Check every row now: a bad one among the held-out rows would only show after training.
        target = checked_target(self.model, sample)
        target.check(read_truth(target, sample))
        check_options(self.model, target)
        _print_columns({str(name): kind_of(column) for name, column in sample.X.items()})
        console.print(f"Predicting {target.kind} from {len(sample.y)} rows")
        if sample.censored is not None:
            _print_censored(int(sample.censored.sum()))
        self.share, self.seed = recipe.test_fraction, recipe.random_state
        self.has_classes = not target.is_numeric

    def hold_out(self, model: GeoMedEstimator, **options: Any) -> None:
        """Train this copy of the model without the test rows, if there are any."""
        self.train, self.test, self.which = split_test_rows(
            self.rows, self.share, self.seed, model.split, self.has_classes
        )
        if n_rows := len(self.test.y):
            hint = "; for other rows, set --split random" if "latest" in self.which else ""
            console.print(f"Training without {n_rows:,} rows {self.which}, to score them{hint}")
            self.scored = _fit_table(model, self.train, **options)

    def fit(self, **options: Any) -> GeoMedEstimator:
        _fit_table(self.model, self.rows, **options)
        if unused := self.model.encoder_.unused_columns():
            console.print(f"Unused, since no value repeats: {', '.join(unused)}")
        return self.model

    def assess(self) -> "Assessment | str":
        """Return the results on the test rows, or why there are none."""
        from gmbtorch.evaluation.assessment import assess_table

        X, y, weights, *_ = self.test
        if not self.share:
            return "--test_fraction is 0, so no rows were held out."
        if not len(y):
            return f"None of the {len(self.rows.y)} rows could be spared for testing."
        origin = f"On {len(y):,} held-out rows {self.which}. {_SAVED_MODEL}"
        results = assess_table(self.scored, X, y, self.train, weights, **self.test.extras)
        return results._replace(origin=origin)


class SeriesJob:
    """Scores a model on the last windows of series, and trains it on all the rows."""

    def __init__(self, recipe: Namespace) -> None:
        if recipe.horizon is None or len(recipe.target) > 1:
            raise ValueError("series need a --horizon, and take one --target")
        if given := [name for name in ("exposure", "groups") if recipe[name]]:
            raise ValueError(f"--{given[0]} is for tables, but these are series")
        patterns = [name for role in ("target", *COVARIATES) for name in recipe[role]]
        marks = [recipe[option] for option in MARKS if recipe[option]]
        parsed = [*patterns, *marks, *time_columns(recipe), *([] if recipe.target else ["y"])]
        self.table = table = _read(
            recipe, lambda name: name == recipe.id_column or not _matches_any(name, parsed)
        )
        self.columns = list(table.columns)
        (target,) = _select(table, recipe.target or ["y"], recipe)[:1]
        require_columns(table, time_columns(recipe), recipe.data, "--time_column")
        self.marks: dict[str, Any] = {
            "sample_weight": recipe.weight or None,
            "censored": recipe.censored or None,
        }
        if recipe.weight:
            table[recipe.weight] = read_weights(table, recipe.weight, recipe.data)
        if recipe.censored:
            table[recipe.censored] = read_flags(table, recipe.censored, recipe.data)
        self.quantiles = recipe.quantiles
        self.hierarchy = recipe.by and _select(table, recipe.by, recipe)
        roles = {role: _select(table, recipe[role], recipe) for role in COVARIATES}
        self.model: GeoMedForecaster = make_estimator(recipe, Steps.kind)
        self.model.set_params(target_column=target, **roles)

        covariates = [name for names in roles.values() for name in names]
        _print_columns({name: kind_of(table[name]) for name in covariates})
        used = [recipe.id_column, *time_columns(recipe), target, *covariates, *marks, *recipe.drop]
        used += self.hierarchy or []
        if unused := [name for name in table.columns if name not in used]:
            console.print(f"Not named as covariates, and so unused: {', '.join(unused)}")
        lengths = table.get(recipe.id_column, pd.Series(0, table.index)).value_counts()
        console.print(f"Forecasting {len(lengths)} series from {len(table)} rows")
        if recipe.censored:
            _print_censored(int(table[recipe.censored].sum()))
        by_default = default_test_windows(table, self.model, recipe.test_fraction)
        self.n_windows = by_default if recipe.n_windows is None else recipe.n_windows
        self.wants_scores = bool(recipe.test_fraction) and recipe.n_windows is None

    def hold_out(self, model: GeoMedForecaster, **options: Any) -> None:
        """Train this copy of the model without the test windows, if there are any."""
        from gmbtorch.evaluation.series_assessment import assess_series

        if not self.n_windows:
            return
        steps = f"the last {self.n_windows * model.horizon:,} steps"
        console.print(f"Training without {steps}, to score them")
        options |= self.marks | {"quantiles": self.quantiles}
        backtest = model.backtest(self.table, self.n_windows, refit=True, **options)
        results = assess_series(backtest, self.table, self.n_windows, self.hierarchy)
        origin = f"On {results.n_rows:,} held-out rows of {steps}. {_SAVED_MODEL}"
        self.results = results._replace(origin=origin)

    def fit(self, **options: Any) -> GeoMedForecaster:
        self.model.fit(self.table, **self.marks, **options)
        tuned = self.model.tuned_params_
        console.print(
            *(f"{name} {tuned[name]}" for name in ("freq", "seasons", "context")), sep=", "
        )
        return self.model

    def assess(self) -> "Assessment | str":
        """Return the results on the test windows, or why there are none."""
        if not self.n_windows and self.wants_scores:
            return "Most series are too short to hold a horizon out: lower --horizon for scores."
        if not self.n_windows:
            return "--n_windows or --test_fraction is 0, so no rows were held out."
        return self.results


def default_test_windows(table: pd.DataFrame, model: GeoMedForecaster, share: float) -> int:
    """Return how many horizons make up this `share` of the median series: one to eight, or none."""
    length = table.get(model.id_column, pd.Series(0, table.index)).value_counts().median()
    if not share or length < model.horizon + _MIN_TRAINING_STEPS:
        return 0
    return int(np.clip(share * length // max(model.horizon, 1), 1, _MAX_TEST_WINDOWS))


def _fit_table(model: GeoMedEstimator, rows: Sample, **options: Any) -> GeoMedEstimator:
    return model.fit(rows.X, rows.y, rows.weights, groups=rows.groups, **rows.extras, **options)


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


def _print_censored(count: int) -> None:
    """Say how the flags were read, since some files mark the complete rows instead."""
    console.print(f"{count:,} rows are censored: their true value is at least the one given")
