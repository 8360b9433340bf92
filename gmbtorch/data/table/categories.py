"""Encode a categorical column, and notice when new rows do not have its levels."""

import re
import warnings
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gmbtorch.data.table.columns import Kind
from gmbtorch.data.table.level_effects import LevelEffects
from gmbtorch.data.table.levels import LevelIndex, factorize_levels, find_levels, level_names

_MAX_LEVELS = 256
# Among more levels than this, one needs this many rows for a feature of its own.
_MANY_LEVELS, _MIN_ROWS_AMONG_MANY = 64, 30
_MIN_CHECKED_ROWS, _MAX_CHECKED_ROWS = 10, 20_000


class NewLevelsWarning(UserWarning):
    """Hardly any of a column's values are levels that the model was trained on."""


@dataclass
class CategoryEncoder:
    """One-hot encodes the common levels. A column of many levels also gives each level's effect.

    Attributes:
        levels: Those that have a feature of their own.
        coverage: The share of the training values whose level is known and repeats.
        wants_effects: Whether the column has so many levels that it needs `effects`.
        effects: The target encoding, once it has been fitted.
    """

    kind: ClassVar[Kind] = "category"
    levels: list[str]
    coverage: float = 0.0
    wants_effects: bool = False
    effects: LevelEffects | None = None

    def __post_init__(self) -> None:
        if isinstance(self.effects, dict):
            self.effects = LevelEffects(**self.effects)

    @classmethod
    def fit(cls, column: pd.Series, with_effects: bool = False) -> Self:
        codes, values = factorize_levels(column)
        counts = pd.Series(codes).value_counts(sort=False)
        repeated = counts[counts > 1]
        with_effects = with_effects and len(repeated) > _MANY_LEVELS
        common = repeated[repeated >= _MIN_ROWS_AMONG_MANY] if with_effects else repeated
        common = common.nlargest(_MAX_LEVELS)
        names = [*level_names(values), ""]  # The code of a missing value is -1.
        covered = np.isin(codes[codes >= 0], (repeated if with_effects else common).index)
        coverage = covered.sum() / max(len(covered), 1)
        return cls(sorted(names[code] for code in common.index), coverage, with_effects)

    @property
    def known_levels(self) -> list[str]:
        """Every level that has a feature of its own or an effect."""
        return self.effects.levels if self.effects else self.levels

    def locate(self, column: pd.Series) -> Tensor:
        """Return each value's positions `[n, 2]` among the `levels` and the `effects`, or -1."""
        own = find_levels(column, self.levels)
        in_effects = self.effects.index.find(column) if self.effects else np.full_like(own, -1)
        return torch.from_numpy(np.column_stack([own, in_effects]))

    def __call__(self, positions: Tensor) -> Tensor:
        """Return the features `[n, features]` of the values that `locate` found at `positions`."""
        one_hot = (positions[:, :1] == torch.arange(len(self.levels), device="cpu")).float()
        return torch.cat([one_hot, self.effects(positions[:, 1])], 1) if self.effects else one_hot

    def check(self, column: pd.Series) -> None:
        """Raise if the column seems to write the levels another way, and warn if they are new."""
        if len(column) < _MIN_CHECKED_ROWS or self.coverage < 0.5:
            return
        codes, values = factorize_levels(column.iloc[:: 1 + len(column) // _MAX_CHECKED_ROWS])
        index = self.effects.index if self.effects else LevelIndex(self.levels)
        is_known = index.find(values)[codes[codes >= 0]] >= 0
        if len(is_known) < _MIN_CHECKED_ROWS or is_known.mean() > 0.1:
            return
        known, found = [name for name in self.known_levels if name], level_names(values)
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
