"""Turn a table into the standardised matrix that learners take."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gmbtorch.data.table.categories import CategoryEncoder
from gmbtorch.data.table.columns import (
    Kind,
    as_dates,
    as_matrix,
    as_numbers,
    kind_of,
    zone_name,
    zone_offset,
)
from gmbtorch.data.table.level_effects import Floats, LevelEffects, ridge_residuals

Matrix = NDArray[np.floating]

_NORMAL_RANGE = 2.56  # Standard deviations between the first and last decile of a normal.
_WIDE_RATIO = 3  # Last decile over first. Below this, a log is nearly linear and adds nothing.
_DAY = 86_400.0
_PERIODS = [_DAY, 7 * _DAY, 365.2425 * _DAY]


@dataclass
class NumberEncoder:
    """Standardises a number robustly, and compresses its outliers.

    A positive column of wide range also gives its log, which turns products and ratios into sums.
    A column with missing values in training also gives a flag for them.

    Attributes:
        log: For such a column, the least value in training, and the log's centre and scale.
    """

    kind: ClassVar[Kind] = "number"
    centre: float
    scale: float  # Zero for a constant, about which nothing can be learned.
    flag_missing: bool
    log: list[float] | None = None
    missing_markers: list[float] = field(default_factory=list)

    @classmethod
    def fit(cls, column: pd.Series) -> Self:
        values = as_numbers(column)
        present = values[~np.isnan(values)]
        if len(present) == 0:
            return cls(0.0, 0.0, False)
        least, low, centre, high, most = np.quantile(present, [0, 0.1, 0.5, 0.9, 1]).tolist()
        deviation = (high - low) / _NORMAL_RANGE
        if deviation == 0 and most > least:
            deviation = float(np.median(np.abs(present[present != centre] - centre)))
        log = None
        if least > 0 and high > _WIDE_RATIO * low:
            log = [least, math.log(centre), (math.log(high) - math.log(low)) / _NORMAL_RANGE]
        return cls(centre, deviation, len(present) < len(values), log)

    def __call__(self, values: Matrix) -> Matrix:
        """Return the features `[n, features]` of `values` `[n]`."""
        return _encode_numbers([self], values[:, None])[0]


def _encode_numbers(encoders: list[NumberEncoder], values: Matrix) -> tuple[Matrix, list[int]]:
    """Encode all the numeric columns `[n, k]` at once. Also return each feature's column."""
    missing = np.isnan(values)
    logged = [place for place, encoder in enumerate(encoders) if encoder.log]
    flagged = [place for place, encoder in enumerate(encoders) if encoder.flag_missing]
    least, log_centres, log_scales = np.reshape([e.log for e in encoders if e.log], (-1, 3)).T
    plain = (values - [e.centre for e in encoders]) / [e.scale or np.inf for e in encoders]
    logs = (np.log(np.maximum(values[:, logged], least / 2)) - log_centres) / log_scales
    places = [*range(len(encoders)), *logged]
    squashed = np.where(missing[:, places], 0, 3 * np.arcsinh(np.hstack([plain, logs]) / 3))
    return np.hstack([squashed, missing[:, flagged]]), places + flagged


@dataclass
class DateEncoder:
    """Encodes a time as a number, and as its phase in the day, week and year where those vary."""

    kind: ClassVar[Kind] = "date"
    zone: str | None
    trend: NumberEncoder
    periods: list[float]

    def __post_init__(self) -> None:
        if isinstance(self.trend, dict):
            self.trend = NumberEncoder(**self.trend)

    @classmethod
    def fit(cls, column: pd.Series) -> Self:
        zone = None
        if (tz := getattr(column.dtype, "tz", None)) is not None:
            # A zone that has no name to save is kept as its offset.
            zone = zone_name(tz) or zone_offset(tz)
        seconds = _seconds(column, zone)
        span = seconds.max() - seconds.min()
        periods = [p for p in _PERIODS if span >= p and (seconds % p).nunique() > 1]
        return cls(zone, NumberEncoder.fit(seconds), periods)

    def __call__(self, seconds: Matrix) -> Matrix:
        """Return the features `[n, features]` of times `[n]`, in seconds since 1970."""
        phases = 2 * np.pi * seconds[:, None] / self.periods
        waves = np.nan_to_num(np.hstack([np.sin(phases), np.cos(phases)]))
        return np.hstack([self.trend(seconds), waves])

    def shorter_phases(self, n_features: int) -> list[int]:
        """Return which of its `n_features` give the phases in all but the longest period."""
        sines = range(n_features - 2 * len(self.periods), n_features - len(self.periods) - 1)
        return [*sines, *(sine + len(self.periods) for sine in sines)]


ColumnEncoder = NumberEncoder | CategoryEncoder | DateEncoder
_ENCODERS: dict[Kind, type[ColumnEncoder]] = {
    "number": NumberEncoder,
    "category": CategoryEncoder,
    "date": DateEncoder,
}


class EncodedTable(NamedTuple):
    """The n rows of a table of C columns.

    Attributes:
        features: `[n, features]`, in the order of the columns.
        owners: `[features]`, the number of each feature's column.
        numbers: `[n, C]`, each cell as a number. It is NaN if missing or a category.
        is_unknown: `[n, C]`, whether a cell is missing, or is a level without any feature.
    """

    features: NDArray[np.float32]
    owners: NDArray[np.intp]
    numbers: NDArray[np.float64]
    is_unknown: NDArray[np.bool_]

    def with_column_in_order(self, column: int, order: NDArray[np.intp]) -> "EncodedTable":
        """Return the table with the cells of one column taken from the rows in this `order`."""
        is_own = np.arange(self.numbers.shape[1]) == column
        features = np.where(is_own[self.owners], self.features[order], self.features)
        numbers = np.where(is_own, self.numbers[order], self.numbers)
        is_unknown = np.where(is_own, self.is_unknown[order], self.is_unknown)
        return EncodedTable(features, self.owners, numbers, is_unknown)


@dataclass
class TableEncoder:
    """Holds an encoder for each column, by name. An array has the names "0", "1" and so on."""

    columns: dict[str, ColumnEncoder]

    @classmethod
    def fit(cls, table: pd.DataFrame, with_effects: bool = False) -> Self:
        """Choose each column's encoder. If `with_effects`, `fit_effects` may have to follow."""

        def fit_column(column: pd.Series) -> ColumnEncoder:
            if (kind := kind_of(column)) == "category":
                return CategoryEncoder.fit(column, with_effects)
            return _ENCODERS[kind].fit(column)

        encoder = cls({str(name): fit_column(column) for name, column in table.items()})
        if encoder(table.iloc[:1]).size == 0 and not encoder.needs_targets:
            raise ValueError("no column is usable: they are all text, and no value repeats")
        return encoder

    @property
    def needs_targets(self) -> bool:
        """Whether any column is target encoded."""
        return any(getattr(encoder, "wants_effects", False) for encoder in self.columns.values())

    def fit_effects(
        self, table: pd.DataFrame, targets: Floats, weights: Floats, turns: NDArray[np.intp]
    ) -> EncodedTable:
        """Fit the `LevelEffects` of the training rows, and return those rows without any leak."""
        coded = {
            column: (name, encoder)
            for column, (name, encoder) in enumerate(self.columns.items())
            if isinstance(encoder, CategoryEncoder) and encoder.wants_effects
        }
        for _, encoder in coded.values():
            encoder.effects = None
        plain = self.encode(table)
        # What the other columns explain would only be noise in a level's mean.
        residuals = ridge_residuals(
            plain.features[:, ~np.isin(plain.owners, [*coded])], targets, weights
        )
        ordered = {}
        for column, (name, encoder) in coded.items():
            if fitted := LevelEffects.fit(table[name], residuals, weights, turns):
                encoder.effects, ordered[column] = fitted
        encoded = self.encode(table)
        for column, features in ordered.items():
            own = np.flatnonzero(encoded.owners == column)
            encoded.features[:, own[-features.shape[1] :]] = features
            encoded.is_unknown[:, column] = ~encoded.features[:, own].any(1)
        return encoded

    def __call__(self, table: pd.DataFrame) -> NDArray[np.float32]:
        """Return the features `[n, features]`, in the order of the columns."""
        return self.encode(table).features

    def encode(self, table: pd.DataFrame) -> EncodedTable:
        names, encoders = list(self.columns), list(self.columns.values())
        numbers = np.full((len(table), len(names)), np.nan)
        numeric = {c: e for c, e in enumerate(encoders) if isinstance(e, NumberEncoder)}
        columns, wanted = list(numeric), [names[column] for column in numeric]
        # Selecting columns is slow, and so is encoding them one at a time.
        values = as_matrix(table if wanted == table.columns.tolist() else table[wanted])
        for place, encoder in enumerate(numeric.values()):
            if encoder.missing_markers:
                values[np.isin(values[:, place], encoder.missing_markers), place] = np.nan
        block, places = _encode_numbers(list(numeric.values()), values)
        numbers[:, columns] = values
        blocks, owners, is_unknown = [block], [columns[p] for p in places], np.isnan(numbers)

        for column, (name, encode) in enumerate(self.columns.items()):
            if isinstance(encode, NumberEncoder):
                continue
            if isinstance(encode, DateEncoder):
                numbers[:, column] = seconds = _seconds(table[name], encode.zone).to_numpy()
                block, is_unknown[:, column] = encode(seconds), np.isnan(seconds)
            else:
                block, is_unknown[:, column] = encode(table[name])
            blocks.append(block)
            owners += [column] * block.shape[1]
        order = np.argsort(owners, kind="stable")
        features = np.concatenate(blocks, axis=1, dtype=np.float32).take(order, axis=1)
        return EncodedTable(features, np.array(owners, dtype=np.intp)[order], numbers, is_unknown)

    def unused_columns(self) -> list[str]:
        """Return the categorical columns in which no level was common enough to learn from."""
        return [
            name
            for name, e in self.columns.items()
            if isinstance(e, CategoryEncoder) and not (any(e.levels) or e.effects)
        ]

    def check_levels(self, table: pd.DataFrame) -> None:
        """Run `CategoryEncoder.check` on those of the categorical columns that `table` has."""
        for name, encoder in self.columns.items():
            if isinstance(encoder, CategoryEncoder) and name in table.columns:
                encoder.check(table[name])

    def remember_missing(self, markers: Sequence[float]) -> None:
        """Treat these numbers as missing from now on, as they were treated in training."""
        for encoder in self.columns.values():
            if isinstance(encoder, NumberEncoder):
                encoder.missing_markers = sorted({*encoder.missing_markers, *markers})

    def config(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "kind": encoder.kind, "arguments": asdict(encoder)}
            for name, encoder in self.columns.items()
        ]

    @classmethod
    def from_config(cls, config: list[dict[str, Any]]) -> Self:
        return cls({c["name"]: _ENCODERS[c["kind"]](**c["arguments"]) for c in config})


def _seconds(column: pd.Series, zone: str | None) -> pd.Series:
    return (as_dates(column, zone) - pd.Timestamp("1970-01-01").as_unit("s")).dt.total_seconds()
