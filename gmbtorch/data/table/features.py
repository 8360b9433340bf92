"""Turn a table into the standardised matrix that learners take.

Only the reading of a table needs pandas. The encoding is in torch, so that it can be exported.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import zip_longest
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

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
from gmbtorch.utils.devices import constant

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
        missing_share: The share of the training values that were missing.
    """

    kind: ClassVar[Kind] = "number"
    centre: float
    scale: float  # Zero for a constant, about which nothing can be learned.
    flag_missing: bool
    log: list[float] | None = None
    missing_markers: list[float] = field(default_factory=list)
    missing_share: float = 0.0

    @classmethod
    def fit(cls, column: pd.Series, wide_ratio: float = _WIDE_RATIO) -> Self:
        values = as_numbers(column)
        present = values[~np.isnan(values)]
        if len(present) == 0:
            return cls(0.0, 0.0, False)
        least, low, centre, high, most = np.quantile(present, [0, 0.1, 0.5, 0.9, 1]).tolist()
        deviation = (high - low) / _NORMAL_RANGE
        if deviation == 0 and most > least:
            deviation = float(np.median(np.abs(present[present != centre] - centre)))
        log = None
        if least > 0 and high > wide_ratio * low:
            log = [least, math.log(centre), (math.log(high) - math.log(low)) / _NORMAL_RANGE]
        missing_share = 1 - len(present) / len(values)
        return cls(centre, deviation, missing_share > 0, log, missing_share=missing_share)


def _standardise(encoders: dict[int, NumberEncoder], numbers: Tensor) -> tuple[Tensor, list[int]]:
    """Encode these columns of `numbers` `[n, C]` at once. Also return each feature's column."""
    logs = {column: encoder.log for column, encoder in encoders.items() if encoder.log}
    flagged = [column for column, encoder in encoders.items() if encoder.flag_missing]
    centres = constant([encoder.centre for encoder in encoders.values()], like=numbers)
    scales = constant([encoder.scale or math.inf for encoder in encoders.values()], like=numbers)
    scores = (numbers[:, [*encoders]] - centres) / scales
    if logs:
        least, log_centres, log_scales = constant([*logs.values()], like=numbers).T
        logged = numbers[:, [*logs]].maximum(least / 2).log()
        scores = torch.cat([scores, (logged - log_centres) / log_scales], 1)
    features = (3 * (scores / 3).asinh()).float().masked_fill(scores.isnan(), 0)
    if flagged:
        features = torch.cat([features, numbers[:, flagged].isnan().float()], 1)
    return features, [*encoders, *logs, *flagged]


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

    def seconds(self, column: pd.Series) -> NDArray[np.float64]:
        """Return the times `[n]` in seconds since 1970, on the clock of the `zone`."""
        return _seconds(column, self.zone).to_numpy()

    def waves(self, seconds: Tensor) -> Tensor:
        """Return the sines and then the cosines `[n, 2 * periods]` of the times `[n]`."""
        phases = seconds[:, None] * constant([math.tau / p for p in self.periods], like=seconds)
        waves = torch.cat([phases.sin(), phases.cos()], 1).float()
        return waves.masked_fill(waves.isnan(), 0)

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

    def take(self, rows: Any) -> "EncodedTable":
        cells = self.numbers[rows], self.is_unknown[rows]
        return EncodedTable(self.features[rows], self.owners, *cells)

    def with_cells(self, other: "EncodedTable", mask: NDArray[np.bool_]) -> "EncodedTable":
        """Return the table with the `other`'s cells where `mask`, `[C]` or `[n, C]`, is true."""
        features = np.where(mask[..., self.owners], other.features, self.features)
        numbers = np.where(mask, other.numbers, self.numbers)
        is_unknown = np.where(mask, other.is_unknown, self.is_unknown)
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

    @property
    def categories(self) -> dict[int, CategoryEncoder]:
        """The encoder of each categorical column, by the column's number."""
        numbered = enumerate(self.columns.values())
        return {column: e for column, e in numbered if isinstance(e, CategoryEncoder)}

    def encode(self, table: pd.DataFrame) -> EncodedTable:
        numbers, positions = self.read(table)
        numbers = self.without_markers(numbers)
        features, owners, is_unknown = self.encode_cells(numbers, positions)
        return EncodedTable(features.numpy(), owners, numbers.numpy(), is_unknown.numpy())

    def read(self, table: pd.DataFrame) -> tuple[Tensor, list[Tensor]]:
        """Return the cells as numbers `[n, C]`, and what `locate` gives for each of `categories`.

        A date's number is in seconds. That of a category or a missing cell is NaN.
        """
        numbers, positions = np.full((len(table), len(self.columns)), np.nan), []
        numeric = {}
        for column, (name, encoder) in enumerate(self.columns.items()):
            if isinstance(encoder, CategoryEncoder):
                positions.append(encoder.locate(table[name]))
            elif isinstance(encoder, DateEncoder):
                numbers[:, column] = encoder.seconds(table[name])
            else:
                numeric[column] = name
        # Selecting columns is slow, and so is converting them one at a time.
        wanted = [*numeric.values()]
        selected = table if wanted == table.columns.tolist() else table[wanted]
        numbers[:, [*numeric]] = as_matrix(selected)
        return torch.from_numpy(numbers), positions

    def without_markers(self, numbers: Tensor) -> Tensor:
        """Return `numbers` `[n, C]`, with NaN for those that mark a missing value."""
        by_column = (getattr(encoder, "missing_markers", []) for encoder in self.columns.values())
        for markers in zip_longest(*by_column, fillvalue=math.nan):
            numbers = numbers.masked_fill(numbers == constant(markers, like=numbers), math.nan)
        return numbers

    def encode_cells(
        self, numbers: Tensor, positions: Sequence[Tensor]
    ) -> tuple[Tensor, NDArray[np.intp], Tensor]:
        """Return the `features`, `owners` and `is_unknown` of an `EncodedTable`, from `read`."""
        block, owners = self.encode_numbers(numbers)
        blocks, is_unknown = [block], numbers.isnan()
        for (column, encode), found in zip(self.categories.items(), positions, strict=True):
            blocks.append(block := encode(found))
            owners += [column] * block.shape[1]
            is_this_column = torch.arange(len(self.columns), device="cpu") == column
            is_unknown = is_unknown & ~(is_this_column & (block != 0).any(1, keepdim=True))
        order = np.argsort(owners, kind="stable")
        features = torch.cat(blocks, 1).index_select(1, torch.from_numpy(order))
        return features, np.array(owners, dtype=np.intp)[order], is_unknown

    def encode_numbers(self, numbers: Tensor) -> tuple[Tensor, list[int]]:
        """Return the features `[n, f]` of the numbers and dates `[n, C]`, and each one's column."""
        numbered = dict(enumerate(self.columns.values()))
        numeric = {c: e for c, e in numbered.items() if isinstance(e, NumberEncoder)}
        dates = {c: e for c, e in numbered.items() if isinstance(e, DateEncoder)}
        features, owners = _standardise(numeric | {c: e.trend for c, e in dates.items()}, numbers)
        for column, encoder in dates.items():
            if encoder.periods:
                features = torch.cat([features, encoder.waves(numbers[:, column])], 1)
                owners += [column] * 2 * len(encoder.periods)
        return features, owners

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
