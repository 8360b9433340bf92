"""What the training table covered, and so where in a new row a network cannot be trusted."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from gmbtorch.data.chunks import Chunk, Lines
from gmbtorch.data.table.features import EncodedTable, TableEncoder
from gmbtorch.data.table.lines import (
    Floats,
    draw_lines,
    fit_diffusions,
    fit_drifts,
    fit_knots,
    is_beyond,
)

_STAND_INS = 32
_MIN_UNKNOWN_ROWS = 20  # From this many, a network learns what a column's unknown cells mean.


class TrainingDomain(NamedTuple):
    """A summary of the training table's C columns.

    Attributes:
        knots: `[C, 2, knots]`, values of each column from its lower edge inwards, and likewise from
            its upper edge. They are NaN for a column that is categorical or constant.
        drifts: `[dates, C]`, how fast a column changes with each date, if it mostly tells the time.
        diffusions: `[C]`, the variance that an outcome's level gains in a second of each date.
        stand_ins: `[32, features]`, encoded rows that stand in for unknown cells. Each column holds
            its quantiles, ordered as in 32 training rows, so that the columns vary together.
        needs_stand_ins: `[C]`, whether a column had too few unknown cells to learn from.
    """

    knots: Tensor
    drifts: Tensor
    diffusions: Tensor
    stand_ins: Tensor
    needs_stand_ins: Tensor

    @classmethod
    def fit(
        cls, table: EncodedTable, encoder: TableEncoder, weights: Floats, outcomes: Floats | None
    ) -> Self:
        """Sum up the training rows. `outcomes` `[n]` is their target, if that is one number."""
        x, rng = table.features, np.random.default_rng(0)
        models = rng.choice(len(x), _STAND_INS, p=weights / weights.sum())
        levels = (np.arange(_STAND_INS) + 0.5) / _STAND_INS
        stand_ins = np.zeros((_STAND_INS, x.shape[1]), dtype=np.float32)
        for column, is_unknown in enumerate(table.is_unknown.T):
            own = table.owners == column
            if own.any() and not is_unknown.all():
                # Any mix of a column's features serves to bring equal values together.
                values = table.numbers[:, column]
                keys = x[:, own] @ rng.random(own.sum()) if np.isnan(values).all() else values
                order = np.flatnonzero(~is_unknown)[keys[~is_unknown].argsort(kind="stable")]
                shares = weights[order].cumsum() / weights[order].sum()
                chosen = order[shares.searchsorted(levels)][keys[models].argsort().argsort()]
                stand_ins[:, own] = x[chosen][:, own]
        knots, drifts = fit_knots(table, encoder), fit_drifts(table, encoder)
        diffusions = fit_diffusions(table, encoder, outcomes)
        is_rare = table.is_unknown.sum(0) < _MIN_UNKNOWN_ROWS
        return cls(*map(torch.from_numpy, (knots, drifts, diffusions, stand_ins, is_rare)))

    def typical_rows(self, encoder: TableEncoder) -> EncodedTable:
        """Return the stand-ins as a table, with about as many missing cells as training had."""
        blank = encoder.encode(pd.DataFrame(None, range(_STAND_INS), list(encoder.columns)))
        features, is_missing = self.stand_ins.numpy(), np.zeros_like(blank.is_unknown)
        # No stand-in is beyond the range, so their numbers are not needed.
        rows = blank._replace(features=features, is_unknown=is_missing.copy())
        for column, own in enumerate(encoder.columns.values()):
            share = getattr(getattr(own, "trend", own), "missing_share", 0)
            if count := round(share * _STAND_INS):
                # Blanking evenly spaced ranks keeps the distribution of the other values.
                by_value = features[:, blank.owners.searchsorted(column)].argsort()
                ranks = ((np.arange(count) + 0.5) / count * _STAND_INS).astype(np.intp)
                is_missing[by_value[ranks], column] = True
        return rows.with_cells(blank, is_missing)

    def unknown_features(self, is_unknown: Tensor, owners: NDArray[np.intp]) -> Tensor:
        """Return which features `[n, features]` need stand-ins, from the unknown cells `[n, C]`."""
        return (is_unknown & self.needs_stand_ins).index_select(1, torch.from_numpy(owners))

    def is_beyond(self, numbers: Tensor) -> Tensor:
        """Return which rows `[n]` have any of their `numbers` `[n, C]` outside the range."""
        return is_beyond(numbers, self.knots).any(1)

    def lines(
        self, x: Tensor, numbers: Tensor, owners: NDArray[np.intp], encoder: TableEncoder
    ) -> Lines:
        """Return the lines of rows that are beyond the range, from their features and numbers."""
        return draw_lines(x, numbers, owners, encoder, self.knots, self.drifts, self.diffusions)


def as_chunk(table: EncodedTable, encoder: TableEncoder, domain: TrainingDomain | None) -> Chunk:
    """Mark the rows' unknown cells, and the rows beyond the range. Format 1 has no `domain`."""
    x = torch.from_numpy(table.features)
    if domain is None:
        return Chunk(x)
    numbers = torch.from_numpy(table.numbers)
    unknown = domain.unknown_features(torch.from_numpy(table.is_unknown), table.owners)
    if not len(rows := domain.is_beyond(numbers).nonzero()[:, 0]):
        return Chunk(x, None, unknown)
    lines = domain.lines(x[rows], numbers[rows], table.owners, encoder)
    return Chunk(x, None, unknown, rows, lines)


def table_chunks(
    table: pd.DataFrame,
    encoder: TableEncoder,
    domain: TrainingDomain | None,
    n_rows: int,
    exposure: Floats | None = None,
) -> Iterator[Chunk]:
    """Yield a table's rows as a `Predictor` takes them, `n_rows` at a time."""
    encoder.check_levels(table)
    for start in range(0, max(len(table), 1), n_rows):
        rows = slice(start, start + n_rows)
        chunk = as_chunk(encoder.encode(table.iloc[rows]), encoder, domain)
        yield (
            chunk if exposure is None else chunk._replace(exposure=torch.from_numpy(exposure[rows]))
        )
