"""Draw a line from each row beyond the training range into that range, to read a trend along.

A date's line goes back by whole years, or whole periods of its longest cycle. Every knot is then in
the same season, so that the seasons are not mistaken for a trend.
"""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from gmbtorch.data.chunks import Lines
from gmbtorch.data.table.features import DateEncoder, EncodedTable, TableEncoder
from gmbtorch.data.table.level_effects import ridge_residuals
from gmbtorch.maths.outliers import winsorise

Floats = NDArray[np.float64]

_KNOT_LEVELS = np.linspace(0, 2 / 3, 9)
_MIN_CLOCK_CORRELATION = 0.85
_DATE_BLOCKS, _FAR_BLOCKS = 60, 5
_NORMAL_MEDIAN = 0.6745  # Of the size of a standard normal value.


def fit_knots(table: EncodedTable, encoder: TableEncoder) -> Floats:
    """Return `[C, 2, knots]`: values from each edge inwards, leaving out any that are wild."""
    knots = np.full((len(encoder.columns), 2, len(_KNOT_LEVELS)), np.nan)
    for column, (values, period) in enumerate(zip(table.numbers.T, _periods(encoder), strict=True)):
        present = torch.from_numpy(values[~np.isnan(values)])
        distinct = np.unique(winsorise(present) if len(present) else present)
        if len(distinct) < 2:
            continue
        low, high = distinct[[0, -1]]
        if period:
            depths = period * np.ceil(_KNOT_LEVELS * max(1, (high - low) // period))
            knots[column] = low + depths, high - depths
        else:
            places = np.ceil(_KNOT_LEVELS * (len(distinct) - 1)).astype(np.intp)
            knots[column] = distinct[places], distinct[::-1][places]
    return knots


def fit_drifts(table: EncodedTable, encoder: TableEncoder) -> Floats:
    """Return `[dates, C]`: the slope against each date of any column that follows it closely."""
    dates = np.flatnonzero(_periods(encoder))
    if not len(dates):
        return np.zeros((0, len(encoder.columns)))
    is_known = ~np.isnan(table.numbers)
    centred = np.nan_to_num(table.numbers - np.nansum(table.numbers, 0) / is_known.sum(0).clip(1))
    squares, products = np.square(centred).sum(0), centred[:, dates].T @ centred
    is_clock = products**2 > _MIN_CLOCK_CORRELATION**2 * squares[dates, None] * squares
    return is_clock * products / squares[dates, None]


def fit_diffusions(table: EncodedTable, encoder: TableEncoder, y: Floats | None) -> Floats:
    """Return `[C]`: the variance that the level of `y` gains in a second of each date, or 0.

    Noise adds the same to the change between any two blocks of dates. A random walk adds more the
    further apart they are.
    """
    diffusions, dates = np.zeros(len(encoder.columns)), np.flatnonzero(_periods(encoder))
    if y is None or not len(dates):
        return diffusions
    residuals = pd.Series(ridge_residuals(table.features, y[:, None], np.ones(len(y)))[:, 0])
    for column in dates:
        seconds = table.numbers[:, column]
        blocks, edges = pd.cut(seconds, _DATE_BLOCKS, retbins=True)
        means = residuals.groupby(pd.Series(blocks), observed=False).mean()
        # Medians keep a holiday's peak from looking like a walk.
        near, far = (
            (means.diff(lag).abs().median() / _NORMAL_MEDIAN) ** 2 for lag in (1, _FAR_BLOCKS)
        )
        diffusions[column] = np.fmax(far - near, 0) / ((_FAR_BLOCKS - 1) * (edges[2] - edges[1]))
    return diffusions


def is_beyond(numbers: Tensor, knots: Tensor) -> Tensor:
    """Return which of the cells `[n, C]` lie outside their column's range."""
    return (numbers < knots[:, 0, 0]) | (numbers > knots[:, 1, 0])


def draw_lines(
    features: Tensor,
    numbers: Tensor,
    owners: NDArray[np.intp],
    encoder: TableEncoder,
    knots: Tensor,
    drifts: Tensor,
    diffusions: Tensor,
) -> Lines:
    """Return the lines of m rows that are beyond the range.

    The first three arguments are as in an `EncodedTable`, and the last three as in a
    `TrainingDomain`.
    """
    lows, highs, periods = knots[:, 0, 0], knots[:, 1, 0], torch.from_numpy(_periods(encoder))
    is_out, is_date = is_beyond(numbers, knots), periods > 0
    excess = (numbers - numbers.clamp(lows, highs)).where(is_out, 0)

    # One column leads, by stepping through its knots: a date, or else the one that is furthest out.
    is_above, spans = excess > 0, (knots[..., -1] - knots[..., 0]).abs()
    by_column = (excess.abs() / spans[:, 1].where(is_above, spans[:, 0])).where(is_out, 0)
    has_date = (is_out & is_date).any(1)
    distances, leading = by_column.where(is_date | ~has_date[:, None], 0).max(1)
    along = knots[leading, is_above.long().gather(1, leading[:, None])[:, 0]]
    lengths = along[:, 0] - along[:, -1]  # Negative at a lower edge.
    positions = (along - along[:, :1]) / lengths[:, None]

    # A date starts from the same time in the last cycle that training saw.
    start = (distances % -(periods[leading] / lengths.abs())).where(has_date, 0)
    steps = torch.cat([start[:, None], positions], 1)[..., None]

    # Other columns beyond the range keep pace, and one that tells the time follows the date.
    paces = excess / by_column.maximum(distances[:, None])
    keeping_pace = (numbers - excess)[:, None] + steps * paces[:, None]
    date_numbers = is_date.long().cumsum(0) * is_date  # From 1, since 0 is for the other columns.
    clock_paces = lengths[:, None] * pad(drifts, (0, 0, 1, 0))[date_numbers[leading]]
    as_clocks = numbers[:, None] + (steps - distances[:, None, None]) * clock_paces[:, None]
    is_clock = clock_paces != 0
    values = as_clocks.where(is_clock[:, None], keeping_pace).clamp(lows, highs)
    x = _encode_lines(features, owners, encoder, values, (is_out | is_clock) & ~numbers.isnan())

    # A random walk also leaves the slope in doubt, which matters more the further out the row is.
    walks = ((excess.abs() * diffusions).sum(1) * (1 + distances)).sqrt()
    return Lines(x, start, positions, distances, has_date, walks)


def _encode_lines(
    features: Tensor,
    owners: NDArray[np.intp],
    encoder: TableEncoder,
    values: Tensor,
    is_moved: Tensor,
) -> Tensor:
    """Return `[m, points, features]`: the rows, with moved cells at `values` `[m, points, C]`."""
    encoded, encoded_owners = encoder.encode_numbers(values.flatten(0, 1))
    # Where each feature is in `encoded`. Those of categories are not in it, and never move.
    sources = np.zeros_like(owners)
    sources[np.isin(owners, encoded_owners)] = np.argsort(encoded_owners, kind="stable")
    may_move = np.ones(len(owners), dtype=bool)
    for column, encode in enumerate(encoder.columns.values()):
        if isinstance(encode, DateEncoder):  # A row keeps its weekday and hour all along the line.
            own = np.flatnonzero(owners == column)
            may_move[own[encode.shorter_phases(len(own))]] = False
    moves = is_moved[:, torch.from_numpy(owners)] & torch.from_numpy(may_move)
    moved = encoded[:, torch.from_numpy(sources)].unflatten(0, (-1, values.shape[1]))
    return moved.where(moves[:, None], features[:, None])


def _periods(encoder: TableEncoder) -> Floats:
    """Return the seconds `[C]` in each column's longest cycle, or 0 if it has none."""
    return np.array([max(getattr(e, "periods", []), default=0.0) for e in encoder.columns.values()])
