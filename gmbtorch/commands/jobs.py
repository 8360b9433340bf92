"""What the train command does with a table, and with series: read and check, fit, then score."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jsonargparse import Namespace

from gmbtorch.commands.console import console
from gmbtorch.commands.read_options import ReadOptions
from gmbtorch.commands.recipe import COVARIATES, make_estimator, table_kind
from gmbtorch.commands.tables import read_table, require_columns
from gmbtorch.estimators.forecaster import GeoMedForecaster
from gmbtorch.estimators.inputs import Sample, as_sample
from gmbtorch.estimators.table import GeoMedEstimator
from gmbtorch.model.columns import kind_of
from gmbtorch.model.targets import Labels, Steps
from gmbtorch.training.checks import check_number

if TYPE_CHECKING:  # It is slow to import, and --help needs none of it.
    from gmbtorch.commands.assessment import Assessment

# The readers' names for a first column without a header, which holds row numbers.
_ROW_NUMBERS = re.compile(r"column0+|Unnamed: 0")
_MOST_TEST_WINDOWS = 8


class TableJob:
    """Holds out random rows."""

    def __init__(self, recipe: Namespace) -> None:
        if not recipe.target:
            raise ValueError("name the columns to predict in --target, or set --horizon for series")
        table = _read(recipe, as_text=[])
        targets, dropped = (_select(table, names, recipe) for names in (recipe.target, recipe.drop))
        features = table.drop(columns=targets + dropped)
        unused = [
            name
            for name, column in features.items()
            if _ROW_NUMBERS.fullmatch(str(name)) or (column.isna() | (column == "")).all()
        ]
        sample = as_sample(features.drop(columns=unused), table[targets])
        self.model: GeoMedEstimator = make_estimator(recipe, table_kind(recipe, sample.y))
        # Check every row now: a bad one among the held-out rows would only show after training.
        target = self.model.make_target(sample.y)
        self.model.convert_y(sample.y, target)
        self.model.resolve(target)
        _print_columns({str(name): kind_of(column) for name, column in sample.X.items()})
        console.print(f"Predicting {target.kind} from {len(sample.y)} rows")
        self.train, self.test = _split(sample, recipe, isinstance(target, Labels))

    def fit(self, **options: Any) -> GeoMedEstimator:
        return self.model.fit(self.train.X, self.train.y, **options)

    def assess(self) -> "Assessment | None":
        from gmbtorch.commands.assessment import assess_table

        return assess_table(self.model, self.train, self.test) if len(self.test.y) else None


class SeriesJob:
    """Holds out the last windows of each series."""

    def __init__(self, recipe: Namespace) -> None:
        if recipe.horizon is None or len(recipe.target) > 1:
            raise ValueError("series need a --horizon, and take one --target")
        self.table = table = _read(recipe, as_text=[recipe.id_column])
        (target,) = _select(table, recipe.target or ["y"], recipe)[:1]
        require_columns(table, [recipe.time_column], recipe.data, "--time_column")
        roles = {role: _select(table, recipe[role], recipe) for role in COVARIATES}
        self.model: GeoMedForecaster = make_estimator(recipe, Steps.kind)
        self.model.set_params(target_column=target, **roles)

        covariates = [name for names in roles.values() for name in names]
        _print_columns({name: kind_of(table[name]) for name in covariates})
        used = [recipe.id_column, recipe.time_column, target, *covariates, *recipe.drop]
        if unused := [name for name in table.columns if name not in used]:
            console.print(f"Not named as covariates, and so unused: {', '.join(unused)}")
        lengths = table.get(recipe.id_column, pd.Series(0, table.index)).value_counts()
        console.print(f"Forecasting {len(lengths)} series from {len(table)} rows")
        spare = int(recipe.test_fraction * lengths.median()) // max(recipe.horizon, 1)
        by_default = min(spare, _MOST_TEST_WINDOWS)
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
        from gmbtorch.commands.assessment import assess_series

        return assess_series(self.backtest, self.table, self.n_windows) if self.n_windows else None


def _read(recipe: Namespace, as_text: list[str]) -> pd.DataFrame:
    check_number("test_fraction", recipe.test_fraction, least=0, below=1)

    def is_text(name: str) -> bool:
        return any(_matches(name, text) for text in as_text + recipe.drop + recipe.categorical)

    table = read_table(recipe.data, ReadOptions(**recipe.read), is_text)
    return table.astype(dict.fromkeys(_select(table, recipe.categorical, recipe), "category"))


def _matches(name: str, pattern: str) -> bool:
    # Only * is special: brackets and question marks are common in headers.
    return fnmatchcase(name, re.sub(r"([?[])", r"[\1]", pattern))


def _select(table: pd.DataFrame, patterns: list[str], recipe: Namespace) -> list[str]:
    """The columns that these names or patterns stand for."""
    names = []
    for pattern in patterns:
        matching = [name for name in table.columns if _matches(name, pattern)]
        names += [pattern] if pattern in table.columns or not matching else matching
    require_columns(table, names, recipe.data)
    return list(dict.fromkeys(names))


def _split(sample: Sample, recipe: Namespace, is_label: bool) -> tuple[Sample, Sample]:
    order = np.random.default_rng(recipe.random_state).permutation(len(sample.y))
    held_out = np.arange(len(order)) < int(recipe.test_fraction * len(order))
    if is_label:  # Each class keeps a row to train on.
        held_out &= sample.y.iloc[order].duplicated(keep="last").to_numpy()
    return sample.take(order[~held_out]), sample.take(order[held_out])


def _print_columns(kinds: Mapping[str, str]) -> None:
    for kind in ("number", "category", "date"):
        if names := [name for name in kinds if kinds[name] == kind]:
            more = f" and {len(names) - 20} more" if len(names) > 20 else ""
            console.print(f"Read as a {kind}: {', '.join(names[:20])}{more}")
