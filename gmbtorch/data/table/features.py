"""Turn a table into the standardised matrix that learners take."""

import math
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from gmbtorch.data.table.columns import (
    Kind,
    as_dates,
    as_matrix,
    as_numbers,
    kind_of,
    zone_name,
    zone_offset,
)
from gmbtorch.data.table.levels import factorize_levels, find_levels, level_names

Matrix = NDArray[np.floating]

_MAX_LEVELS = 256
_CHUNK_ROWS = 8192
_MIN_CHECKED_ROWS, _MAX_CHECKED_ROWS = 10, 20_000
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

    def __call__(self, column: pd.Series) -> Matrix:
        return _encode_numbers([self], as_numbers(column)[:, None])[0]


def _encode_numbers(encoders: list[NumberEncoder], values: Matrix) -> tuple[Matrix, list[int]]:
    """Encode all the numeric columns `[n, k]` at once. Also return each feature's column."""
    missing = np.isnan(values)
    for place, encoder in enumerate(encoders):
        if encoder.missing_markers:
            missing[:, place] |= np.isin(values[:, place], encoder.missing_markers)
    logged = [place for place, encoder in enumerate(encoders) if encoder.log]
    flagged = [place for place, encoder in enumerate(encoders) if encoder.flag_missing]
    least, log_centres, log_scales = np.reshape([e.log for e in encoders if e.log], (-1, 3)).T
    plain = (values - [e.centre for e in encoders]) / [e.scale or np.inf for e in encoders]
    logs = (np.log(np.maximum(values[:, logged], least / 2)) - log_centres) / log_scales
    places = [*range(len(encoders)), *logged]
    squashed = np.where(missing[:, places], 0, 3 * np.arcsinh(np.hstack([plain, logs]) / 3))
    return np.hstack([squashed, missing[:, flagged]]), places + flagged


class NewLevelsWarning(UserWarning):
    """Hardly any of a column's values are levels that the model was trained on."""


@dataclass
class CategoryEncoder:
    """One-hot encodes the common levels. A rare or unseen level gives all zeros.

    Attributes:
        coverage: The share of the training values that were among the `levels`.
    """

    kind: ClassVar[Kind] = "category"
    levels: list[str]
    coverage: float = 0.0

    @classmethod
    def fit(cls, column: pd.Series) -> Self:
        codes, values = factorize_levels(column)
        counts = pd.Series(codes).value_counts(sort=False)
        common = counts[counts > 1].nlargest(_MAX_LEVELS).index
        names = [*level_names(values), ""]  # The code of a missing value is -1.
        covered = np.isin(codes[codes >= 0], common)
        return cls(sorted(names[code] for code in common), covered.sum() / max(len(covered), 1))

    def __call__(self, column: pd.Series) -> Matrix:
        positions = find_levels(column, self.levels)
        return (positions[:, None] == np.arange(len(self.levels))).astype(np.float32)

    def check(self, column: pd.Series) -> None:
        """Raise if the column seems to write the levels another way, and warn if they are new."""
        if len(column) < _MIN_CHECKED_ROWS or self.coverage < 0.5:
            return
        codes, values = factorize_levels(column.iloc[:: 1 + len(column) // _MAX_CHECKED_ROWS])
        is_known = find_levels(values, self.levels)[codes[codes >= 0]] >= 0
        if len(is_known) < _MIN_CHECKED_ROWS or is_known.mean() > 0.1:
            return
        known, found = [name for name in self.levels if name], level_names(values)
        message = (
            f"column {column.name!r} holds values such as {found[:3]}, but the model was trained "
            f"on {known[:3]} and the like, and only {is_known.sum()} of {len(is_known)} rows match"
        )
        # New levels are spelled like the old ones. Renamed ones are not, or are exactly as many.
        if len(found) == len(known) > 1 or not _spelling_styles(found) & _spelling_styles(known):
            raise ValueError(f"{message}: write them as in training, or blank them if they are new")
        warnings.warn(message, NewLevelsWarning, stacklevel=2)


def _spelling_styles(names: list[str]) -> set[tuple[bool, bool]]:
    """Return the styles among the names, as pairs (has letters, has digits)."""
    return {(bool(re.search(r"[^\W\d_]", name)), bool(re.search(r"\d", name))) for name in names}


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
        periods = [p for p in _PERIODS if span >= p / 2 and (seconds % p).nunique() > 1]
        return cls(zone, NumberEncoder.fit(seconds), periods)

    def __call__(self, column: pd.Series) -> Matrix:
        seconds = _seconds(column, self.zone)
        phases = 2 * np.pi * seconds.to_numpy()[:, None] / self.periods
        waves = np.nan_to_num(np.hstack([np.sin(phases), np.cos(phases)]))
        return np.hstack([self.trend(seconds), waves])


ColumnEncoder = NumberEncoder | CategoryEncoder | DateEncoder
_ENCODERS: dict[Kind, type[ColumnEncoder]] = {
    "number": NumberEncoder,
    "category": CategoryEncoder,
    "date": DateEncoder,
}


@dataclass
class TableEncoder:
    """Holds an encoder for each column, by name. An array has the names "0", "1" and so on."""

    columns: dict[str, ColumnEncoder]

    @classmethod
    def fit(cls, table: pd.DataFrame) -> Self:
        encoder = cls({str(name): _ENCODERS[kind_of(c)].fit(c) for name, c in table.items()})
        if encoder(table.iloc[:1]).size == 0:
            raise ValueError("no column is usable: they are all text, and no value repeats")
        return encoder

    def __call__(self, table: pd.DataFrame) -> NDArray[np.float32]:
        """Return the features `[n, features]`, in the order of the columns."""
        numbers = {name: e for name, e in self.columns.items() if isinstance(e, NumberEncoder)}
        names = list(numbers)
        numeric = table if names == table.columns.tolist() else table[names]  # Selecting is slow.
        block, places = _encode_numbers(list(numbers.values()), as_matrix(numeric))
        blocks, owners = [block], [names[place] for place in places]
        for name, encode in self.columns.items():
            if name not in numbers:
                blocks.append(encode(table[name]))
                owners += [name] * blocks[-1].shape[1]
        position = {name: place for place, name in enumerate(self.columns)}
        order = np.argsort([position[name] for name in owners], kind="stable")
        return np.concatenate(blocks, axis=1, dtype=np.float32).take(order, axis=1)

    def chunks(self, table: pd.DataFrame) -> Iterator[tuple[Tensor, None]]:
        """Yield the features a chunk at a time, as a `Predictor` takes them, with no scaling."""
        self.check_levels(table)
        for start in range(0, max(len(table), 1), _CHUNK_ROWS):
            yield torch.from_numpy(self(table.iloc[start : start + _CHUNK_ROWS])), None

    def unused_columns(self) -> list[str]:
        """Return the categorical columns in which no level was common enough to learn from."""
        encoders = self.columns.items()
        return [
            name for name, e in encoders if isinstance(e, CategoryEncoder) and not any(e.levels)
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
